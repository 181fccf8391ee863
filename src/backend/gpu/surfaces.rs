//! The device memory of decoded images, which is kept so that a warm call allocates none.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::driver::{CopyTarget, Driver};
use super::memory::{Allocation, size_class};
use crate::backend::Surface;
use crate::error::{ErrorKind, Result};
use crate::runtime::lock;

pub struct SurfacePool<D: Driver> {
    driver: D,
    max_idle_bytes: u64,
    idle: Mutex<Idle<D>>,
}

type Spare<D> = (Allocation<D>, Reuse<D>);

struct Idle<D: Driver> {
    by_size: BTreeMap<usize, Vec<Spare<D>>>,
    bytes: u64,
}

/// When memory may be given to another image.
enum Reuse<D: Driver> {
    AtOnce,
    After(D::Event),
    /// It is freed instead, for which the driver itself waits.
    Never,
}

struct PooledSurface<D: Driver> {
    memory: Allocation<D>,
    reuse: Mutex<Reuse<D>>,
    pool: Arc<SurfacePool<D>>,
}

impl<D: Driver> SurfacePool<D> {
    pub fn new(driver: D, max_idle_bytes: u64) -> Arc<Self> {
        let idle = Mutex::new(Idle { by_size: BTreeMap::new(), bytes: 0 });
        Arc::new(Self { driver, max_idle_bytes, idle })
    }

    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Arc<dyn Surface>> {
        let (bytes, mut memory) = (size_class(bytes), Allocation::empty(self.driver));
        match self.take_idle(bytes) {
            Some(idle) => memory = idle,
            None => self.with_room(|| memory.reserve(bytes))?,
        }
        Ok(Arc::new(PooledSurface { memory, reuse: Mutex::new(Reuse::AtOnce), pool: self.clone() }))
    }

    /// If `allocate` runs out of memory, frees what is idle and tries once more.
    pub fn with_room(&self, mut allocate: impl FnMut() -> Result<()>) -> Result<()> {
        match allocate() {
            Err(error) if error.kind() == ErrorKind::Limit && self.free_idle() => allocate(),
            outcome => outcome,
        }
    }

    /// Returns whether there was any.
    fn free_idle(&self) -> bool {
        let empty = Idle { by_size: BTreeMap::new(), bytes: 0 };
        let idle = std::mem::replace(&mut *lock(&self.idle), empty);
        idle.bytes > 0
    }

    fn take_idle(&self, bytes: usize) -> Option<Allocation<D>> {
        let mut idle = lock(&self.idle);
        let list = idle.by_size.get_mut(&bytes)?;
        let is_free = |(_, reuse): &Spare<D>| match reuse {
            Reuse::AtOnce => true,
            Reuse::After(event) => self.driver.has_happened(event),
            Reuse::Never => false,
        };
        let (memory, _) = list.swap_remove(list.iter().rposition(is_free)?);
        idle.bytes -= bytes as u64;
        Some(memory)
    }
}

impl<D: Driver> PooledSurface<D> {
    fn copy_to(&self, target: CopyTarget, consumer: Option<usize>) -> Result<()> {
        let driver = self.pool.driver;
        let _entered = driver.enter()?;
        // SAFETY: the image's user vouched for the stream, and each side holds the image.
        unsafe {
            let after = consumer.map(|stream| driver.mark_when_possible(stream, || Ok(())));
            driver.copy(self.memory.address, target, after.transpose()?.as_ref())
        }
    }
}

impl<D: Driver> Surface for PooledSurface<D> {
    fn device(&self) -> usize {
        self.pool.driver.properties().index
    }

    fn address(&self) -> u64 {
        self.memory.address
    }

    fn download(&self, bytes: &mut [u8], consumer: Option<usize>) -> Result<()> {
        assert!(bytes.len() <= self.memory.len);
        self.copy_to(CopyTarget::Host(bytes), consumer)
    }

    fn duplicate(&self, bytes: usize, consumer: Option<usize>) -> Result<Arc<dyn Surface>> {
        assert!(bytes <= self.memory.len);
        let copy = self.pool.take(bytes)?;
        self.copy_to(CopyTarget::Device { address: copy.address(), bytes }, consumer)?;
        Ok(copy)
    }

    fn reuse_after(&self, consumer: usize) {
        let mut reuse = lock(&self.reuse);
        if !matches!(*reuse, Reuse::Never) {
            // SAFETY: the image's user vouched for the stream.
            let event = unsafe { self.pool.driver.mark(consumer) };
            *reuse = event.ok().flatten().map_or(Reuse::Never, Reuse::After);
        }
    }

    fn never_reuse(&self) {
        *lock(&self.reuse) = Reuse::Never;
    }
}

impl<D: Driver> Drop for PooledSurface<D> {
    fn drop(&mut self) {
        let reuse = std::mem::replace(&mut *lock(&self.reuse), Reuse::Never);
        let (mut idle, bytes) = (lock(&self.pool.idle), self.memory.len);
        if !matches!(reuse, Reuse::Never) && idle.bytes + bytes as u64 <= self.pool.max_idle_bytes {
            let memory = std::mem::replace(&mut self.memory, Allocation::empty(self.pool.driver));
            idle.bytes += bytes as u64;
            idle.by_size.entry(bytes).or_default().push((memory, reuse));
        }
    }
}
