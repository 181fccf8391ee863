//! Ties a GPU's clock to the host's.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::driver::Driver;
use crate::error::Result;
use crate::runtime::lock;

/// How long an anchor is used. Event times are 32-bit floats and the two clocks drift, so an older
/// anchor would be inexact.
const LIFETIME: Duration = Duration::from_secs(1);
/// How long to wait for a shared anchor's event. An event on an idle stream happens within
/// microseconds, unless the GPU is stuck.
const PATIENCE: Duration = Duration::from_millis(1);

/// Hands out [`Anchor`]s. Lanes that are busy at the same time share one, which keeps their times
/// comparable.
pub struct Clock<D: Driver> {
    driver: D,
    /// The newest anchor is last. The events of anchors that no lane holds are reused.
    anchors: Mutex<Vec<Arc<Anchor<D>>>>,
}

/// An event whose time is known on the host's clock.
pub struct Anchor<D: Driver> {
    pub event: D::Event,
    pub recorded: Instant,
    /// The last kernel timestamp that was placed, with the earliest and the latest host time that it
    /// can stand for.
    stamp: Mutex<Option<(u64, [Instant; 2])>>,
}

impl<D: Driver> Clock<D> {
    pub fn new(driver: D) -> Self {
        Self { driver, anchors: Mutex::default() }
    }

    /// An anchor that precedes all later work on `stream`. The stream has to be idle, so that a new
    /// anchor's event happens as soon as it is recorded.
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
    /// Converts the kernel timestamp `now` to a host time. The events around the kernel show that it
    /// lies within `bounds`. The bounds are wide if the kernels had to wait, so what is known of
    /// earlier timestamps narrows them.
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
