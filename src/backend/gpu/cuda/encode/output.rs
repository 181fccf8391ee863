//! The pinned memory that files are downloaded into, and that callers borrow.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::backend::gpu::cuda::driver::Device;
use crate::backend::gpu::cuda::memory::PinnedMemory;
use crate::error::Result;

pub struct OutputPool {
    device: &'static Device,
    max_idle_bytes: u64,
    /// From the smallest.
    idle: Mutex<Vec<PinnedMemory>>,
}

/// Goes back to its pool when it is dropped.
pub struct Output {
    pub memory: PinnedMemory,
    pool: Arc<OutputPool>,
}

impl OutputPool {
    pub fn new(device: &'static Device, max_idle_bytes: u64) -> Arc<Self> {
        Arc::new(Self { device, max_idle_bytes, idle: Mutex::default() })
    }

    /// The smallest buffer that is large enough. If none is, the largest is replaced.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Output> {
        let mut idle = self.idle();
        let fitting = idle.partition_point(|memory| memory.as_ref().len() < bytes);
        let found = if fitting < idle.len() { Some(idle.remove(fitting)) } else { idle.pop() };
        drop(idle);
        let mut memory = found.unwrap_or_else(|| PinnedMemory::empty(self.device));
        memory.reserve(bytes)?;
        Ok(Output { memory, pool: self.clone() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<PinnedMemory>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsRef<[u8]> for Output {
    fn as_ref(&self) -> &[u8] {
        self.memory.as_ref()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let (mut idle, bytes) = (self.pool.idle(), self.memory.as_ref().len());
        if idle.iter().map(|memory| memory.as_ref().len() as u64).sum::<u64>() + bytes as u64
            <= self.pool.max_idle_bytes
        {
            let place = idle.partition_point(|memory| memory.as_ref().len() < bytes);
            idle.insert(
                place,
                std::mem::replace(&mut self.memory, PinnedMemory::empty(self.pool.device)),
            );
        }
    }
}
