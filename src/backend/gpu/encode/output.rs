//! The pinned memory that files are downloaded into, and that callers borrow.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::backend::gpu::driver::Driver;
use crate::backend::gpu::memory::Pinned;
use crate::error::Result;
use crate::runtime::lock;

pub struct OutputPool<D: Driver> {
    driver: D,
    max_idle_bytes: u64,
    /// The buffers that are not in use, sorted from the smallest.
    idle: Mutex<Vec<Pinned<D>>>,
}

/// A buffer that goes back to its pool when it is dropped.
pub struct Output<D: Driver> {
    pub memory: Pinned<D>,
    pool: Arc<OutputPool<D>>,
}

impl<D: Driver> OutputPool<D> {
    pub fn new(driver: D, max_idle_bytes: u64) -> Arc<Self> {
        Arc::new(Self { driver, max_idle_bytes, idle: Mutex::default() })
    }

    /// Takes the smallest idle buffer that is large enough. If there is none, the largest is replaced
    /// by a new one.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Output<D>> {
        let mut idle = self.idle();
        let fitting = idle.partition_point(|memory| memory.bytes().len() < bytes);
        let found = if fitting < idle.len() { Some(idle.remove(fitting)) } else { idle.pop() };
        drop(idle);
        let mut memory = found.unwrap_or_else(|| Pinned::empty(self.driver));
        memory.reserve(bytes)?;
        Ok(Output { memory, pool: self.clone() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Pinned<D>>> {
        lock(&self.idle)
    }
}

impl<D: Driver> AsRef<[u8]> for Output<D> {
    fn as_ref(&self) -> &[u8] {
        self.memory.bytes()
    }
}

impl<D: Driver> Drop for Output<D> {
    fn drop(&mut self) {
        let (mut idle, bytes) = (self.pool.idle(), self.memory.bytes().len());
        if idle.iter().map(|memory| memory.bytes().len() as u64).sum::<u64>() + bytes as u64
            <= self.pool.max_idle_bytes
        {
            let place = idle.partition_point(|memory| memory.bytes().len() < bytes);
            idle.insert(
                place,
                std::mem::replace(&mut self.memory, Pinned::empty(self.pool.driver)),
            );
        }
    }
}
