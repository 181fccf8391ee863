//! Ties a GPU's clock to the host's.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::driver::Driver;
use crate::error::Result;
use crate::runtime::lock;

/// Event times are 32-bit floats and the two clocks drift, so an anchor serves only for so long.
const LIFETIME: Duration = Duration::from_secs(1);
/// An event on an idle stream happens within microseconds, unless the GPU is stuck.
const PATIENCE: Duration = Duration::from_millis(1);

/// Lanes that are busy at the same time share an anchor, which keeps their times comparable.
pub struct Clock<D: Driver> {
    driver: D,
    /// The newest is the last. Those that no lane holds are used again.
    anchors: Mutex<Vec<Arc<Anchor<D>>>>,
}

/// An event whose moment is known on the host's clock.
pub struct Anchor<D: Driver> {
    pub event: D::Event,
    pub recorded: Instant,
    /// A kernel's stamp, and the earliest and the latest moment that it can stand for.
    stamp: Mutex<Option<(u64, [Instant; 2])>>,
}

impl<D: Driver> Clock<D> {
    pub fn new(driver: D) -> Self {
        Self { driver, anchors: Mutex::default() }
    }

    /// One that all later work on `stream` follows. The stream has to be idle, so that a new
    /// anchor happens as soon as it is recorded.
    pub fn anchor(&self, stream: &D::Stream) -> Result<Arc<Anchor<D>>> {
        let mut anchors = lock(&self.anchors);
        let serves = |anchor: &&Arc<Anchor<D>>| {
            Arc::strong_count(anchor) > 1 && anchor.recorded.elapsed() < LIFETIME
        };
        if let Some(anchor) = anchors.last().filter(serves) {
            while !self.driver.has_happened(&anchor.event) && anchor.recorded.elapsed() < PATIENCE {
            }
            return Ok(anchor.clone());
        }
        let unused = anchors.iter().position(|anchor| Arc::strong_count(anchor) == 1);
        let event = match unused.and_then(|place| Arc::into_inner(anchors.remove(place))) {
            Some(anchor) => anchor.event,
            None => self.driver.new_timed_event()?,
        };
        let recorded = Instant::now();
        self.driver.record(&event, stream)?;
        let anchor = Arc::new(Anchor { event, recorded, stamp: Mutex::default() });
        anchors.push(anchor.clone());
        Ok(anchor)
    }
}

impl<D: Driver> Anchor<D> {
    /// The moment of the stamp `now`, which the events around it put within `bounds`. Those are
    /// wide if the kernels had to wait, so earlier stamps narrow them.
    pub fn place(&self, now: u64, bounds: [Instant; 2]) -> Instant {
        let mut stamp = lock(&self.stamp);
        let known = stamp.map_or(bounds, |(then, moments)| {
            moments.map(|moment| {
                let apart = Duration::from_nanos(now.abs_diff(then));
                let moved =
                    if now < then { moment.checked_sub(apart) } else { moment.checked_add(apart) };
                moved.unwrap_or(moment).clamp(bounds[0], bounds[1])
            })
        });
        *stamp = Some((now, known));
        known[0] + (known[1] - known[0]) / 2
    }
}
