//! The device memory of decoded images, which is kept so that a warm call allocates none.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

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

/// An idle allocation. It keeps its weak reference to the pool, so that threads which take many
/// allocations at once do not contend for the pool's reference count.
struct Spare<D: Driver> {
    memory: Allocation<D>,
    reuse: Reuse<D>,
    pool: Weak<SurfacePool<D>>,
}

struct Idle<D: Driver> {
    by_size: BTreeMap<usize, Vec<Spare<D>>>,
    bytes: u64,
}

/// When memory may be given to another image.
enum Reuse<D: Driver> {
    AtOnce,
    After(D::Event),
    /// The memory is freed instead. The driver then waits for any work that still uses it.
    Never,
}

struct PooledSurface<D: Driver> {
    driver: D,
    memory: Allocation<D>,
    reuse: Mutex<Reuse<D>>,
    pool: Weak<SurfacePool<D>>,
}

impl<D: Driver> SurfacePool<D> {
    pub fn new(driver: D, max_idle_bytes: u64) -> Arc<Self> {
        let idle = Mutex::new(Idle { by_size: BTreeMap::new(), bytes: 0 });
        Arc::new(Self { driver, max_idle_bytes, idle })
    }

    /// A surface for each of `sizes`.
    pub fn take(
        self: &Arc<Self>,
        sizes: &[usize],
    ) -> impl Iterator<Item = Result<Arc<dyn Surface>>> {
        let mut idle = lock(&self.idle);
        let spares =
            Vec::from_iter(sizes.iter().map(|&bytes| idle.take(size_class(bytes), self.driver)));
        drop(idle);
        spares.into_iter().zip(sizes).map(|(spare, &bytes)| {
            let (memory, pool) = match spare {
                Some(Spare { memory, pool, .. }) => (memory, pool),
                None => {
                    let mut memory = Allocation::empty(self.driver);
                    self.with_room(|| memory.reserve(bytes.max(1)))?;
                    (memory, Arc::downgrade(self))
                }
            };
            let reuse = Mutex::new(Reuse::AtOnce);
            Ok(Arc::new(PooledSurface { driver: self.driver, memory, reuse, pool }) as _)
        })
    }

    /// If `allocate` runs out of memory, frees what is idle and tries once more.
    pub fn with_room(&self, mut allocate: impl FnMut() -> Result<()>) -> Result<()> {
        match allocate() {
            Err(error) if error.kind() == ErrorKind::Limit && self.free_idle() => allocate(),
            outcome => outcome,
        }
    }

    /// Frees the idle allocations, and returns whether there were any.
    fn free_idle(&self) -> bool {
        let empty = Idle { by_size: BTreeMap::new(), bytes: 0 };
        let idle = std::mem::replace(&mut *lock(&self.idle), empty);
        idle.bytes > 0
    }
}

impl<D: Driver> Idle<D> {
    fn take(&mut self, bytes: usize, driver: D) -> Option<Spare<D>> {
        let list = self.by_size.get_mut(&bytes)?;
        let is_free = |spare: &Spare<D>| match &spare.reuse {
            Reuse::AtOnce => true,
            Reuse::After(event) => driver.has_happened(event),
            Reuse::Never => false,
        };
        let spare = list.swap_remove(list.iter().rposition(is_free)?);
        self.bytes -= bytes as u64;
        Some(spare)
    }
}

impl<D: Driver> PooledSurface<D> {
    fn copy_to(&self, target: CopyTarget, consumers: &[usize]) -> Result<()> {
        let driver = self.driver;
        let _entered = driver.enter()?;
        // SAFETY: the image's user vouched for the stream, and each side holds the image.
        unsafe {
            let after = consumers.iter().map(|&it| driver.mark_when_possible(it, || Ok(())));
            driver.copy(self.memory.address, target, &Result::<Vec<_>>::from_iter(after)?)
        }
    }
}

impl<D: Driver> Surface for PooledSurface<D> {
    fn device(&self) -> usize {
        self.driver.properties().index
    }

    fn address(&self) -> Option<u64> {
        Some(self.memory.address)
    }

    fn download(&self, bytes: &mut [u8], consumers: &[usize]) -> Result<()> {
        assert!(bytes.len() <= self.memory.len);
        self.copy_to(CopyTarget::Host(bytes), consumers)
    }

    fn duplicate(&self, bytes: usize, consumers: &[usize]) -> Result<Arc<dyn Surface>> {
        assert!(bytes <= self.memory.len);
        let pool = self.pool.upgrade().unwrap_or_else(|| SurfacePool::new(self.driver, 0));
        let copy = pool.take(&[bytes]).next().expect("one was asked for")?;
        let address = copy.address().expect("a driver's memory has an address");
        self.copy_to(CopyTarget::Device { address, bytes }, consumers)?;
        Ok(copy)
    }

    fn reuse_after(&self, consumer: usize) {
        let mut reuse = lock(&self.reuse);
        if !matches!(*reuse, Reuse::Never) {
            // SAFETY: the image's user vouched for the stream.
            let event = unsafe { self.driver.mark(consumer) };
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
        let Some(home) = self.pool.upgrade().filter(|_| !matches!(reuse, Reuse::Never)) else {
            return;
        };
        let (mut idle, bytes) = (lock(&home.idle), self.memory.len);
        if idle.bytes + bytes as u64 <= home.max_idle_bytes {
            let memory = std::mem::replace(&mut self.memory, Allocation::empty(self.driver));
            let pool = std::mem::take(&mut self.pool);
            idle.bytes += bytes as u64;
            idle.by_size.entry(bytes).or_default().push(Spare { memory, reuse, pool });
        }
    }
}
