//! Times the passes of a submission by timestamp queries, and ties those to the host's clock.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wgpu::{Buffer, BufferUsages, CommandEncoder, ComputePassTimestampWrites, MapMode, QuerySet};

use super::buffers;
use super::context::{Context, Mappings};
use crate::backend::WAIT_LIMIT;
use crate::backend::gpu::timer::Span;
use crate::error::{Error, ErrorKind, Phrase, Remedy, Result, Setting};
use crate::runtime::{Workers, lock};

/// Enough for two queries for each pass of the largest round: the copies, the block decoder, and the
/// 32 levels and the stores of both wavelets.
const MOST_QUERIES: u32 = 256;
/// The most of a gap between two passes that counts towards the first. The GPU takes some
/// microseconds to flush what that pass wrote, and the rest of a longer gap is a wait for other
/// programs.
const MOST_BARRIER: Duration = Duration::from_micros(10);

/// A pass's start and end, in ticks.
type Stamps = [u64; 2];

/// Converts the GPU's timestamps to host times. wgpu cannot read both clocks at once. But no pass
/// starts before it is submitted, or ends after its timestamps have been read, and the first of those
/// bounds is tight on an idle GPU.
pub struct Clock {
    nanos_per_tick: f64,
    /// The last timestamp that was converted, and the earliest host time that it can stand for.
    anchor: Mutex<Option<(u64, Instant)>>,
}

pub struct Timer {
    context: Arc<Context>,
    queries: QuerySet,
    readings: Buffer,
    arrival: Mappings,
}

impl Timer {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let device = &context.device;
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            let other = ("choose a ", Setting::Device, " that can time");
            return Err(fault("this adapter has no timestamp queries", other));
        }
        context.checked(|| {
            let (label, ty) = (None, wgpu::QueryType::Timestamp);
            let queries = device.create_query_set(&wgpu::QuerySetDescriptor {
                label,
                ty,
                count: MOST_QUERIES,
            });
            let readings = device.create_buffer(&wgpu::BufferDescriptor {
                label,
                size: (MOST_QUERIES * wgpu::QUERY_SIZE).into(),
                usage: BufferUsages::QUERY_RESOLVE | BufferUsages::MAP_READ,
                mapped_at_creation: false,
            });
            let arrival = Mappings::new(context.clone());
            Ok(Self { context: context.clone(), queries, readings, arrival })
        })
    }

    pub fn around(&self, pass: usize) -> ComputePassTimestampWrites<'_> {
        ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(2 * pass as u32),
            end_of_pass_write_index: Some(2 * pass as u32 + 1),
        }
    }

    /// Ends a submission with a copy of its timestamps, and returns the buffer that has to be mapped.
    /// Apple's GPUs can give zeros until the work has completed, so on those it returns `None`, and
    /// [`read`](Self::read) makes the copy later.
    pub fn resolve_early(&self, encoder: &mut CommandEncoder, passes: usize) -> Option<&Buffer> {
        (!self.context.is_apple).then(|| self.resolve(encoder, passes))
    }

    fn resolve(&self, encoder: &mut CommandEncoder, passes: usize) -> &Buffer {
        encoder.resolve_query_set(&self.queries, 0..2 * passes as u32, &self.readings, 0);
        &self.readings
    }

    /// The spans of a submission that has completed. After an error the timer must not be used again.
    pub fn read(&self, passes: usize, submitted: Instant, workers: &Workers) -> Result<Vec<Span>> {
        let context = &self.context;
        let stamps = context.checked(|| {
            if context.is_apple {
                let mut encoder = context.device.create_command_encoder(&Default::default());
                let readings = self.resolve(&mut encoder, passes);
                self.arrival.submit(encoder, [(readings, MapMode::Read)]);
            }
            if !self.arrival.wait(|| workers.go_on())? {
                let cause = format!("the timestamps were not back in {} s", WAIT_LIMIT.as_secs());
                return Err(fault(cause, "see what else is using the GPU"));
            }
            let own = ..passes * size_of::<Stamps>();
            buffers::read(&self.readings, |bytes| Ok(bytemuck::pod_collect_to_vec(&bytes[own])))
        })?;
        context.clock.spans(&stamps, [submitted, Instant::now()])
    }
}

fn fault(cause: impl Into<Phrase>, remedy: impl Into<Phrase>) -> Error {
    Error::new(ErrorKind::Wgpu, cause, Remedy::new(remedy).or("update the GPU's driver"))
}

impl Clock {
    pub fn new(nanos_per_tick: f32) -> Self {
        Self { nanos_per_tick: nanos_per_tick.into(), anchor: Mutex::default() }
    }

    /// Converts the passes' timestamps to spans. `bounds` are a host time before the passes and one
    /// after them.
    fn spans(&self, passes: &[Stamps], bounds: [Instant; 2]) -> Result<Vec<Span>> {
        if passes.as_flattened().contains(&0) {
            return Err(fault("the GPU gave a timestamp of zero", "run again"));
        }
        let ends_in_order = passes.is_sorted_by_key(|&[_, end]| end);
        if !ends_in_order || passes.iter().any(|[start, end]| start > end) {
            return Err(fault("the GPU gave timestamps that are out of order", "run again"));
        }
        let (Some(&[first, _]), Some(&[_, last])) = (passes.first(), passes.last()) else {
            return Ok(Vec::new());
        };
        // Allow some excess, since the two clocks' rates differ a little.
        let (window, whole) = (bounds[1] - bounds[0], self.duration(last - first));
        if whole > window + window / 8 {
            return Err(fault("the GPU gave timestamps that span more than the call", "run again"));
        }
        let origin = self.place(first, [bounds[0], bounds[0] + window.saturating_sub(whole)]);
        let mut reached = first;
        let span = |(index, &[start, end]): (usize, &Stamps)| {
            // A GPU may stamp a pass's start while the pass still waits for the one before.
            let start = start.max(std::mem::replace(&mut reached, end));
            let gap = passes.get(index + 1).map_or(0, |[next, _]| next.saturating_sub(end));
            let duration = self.duration(end - start) + self.duration(gap).min(MOST_BARRIER);
            // Some clocks tick only once a microsecond, and a duration of 0 would mean that the pass
            // did not run.
            (origin + self.duration(start - first), duration.max(Duration::from_nanos(1)))
        };
        Ok(passes.iter().enumerate().map(span).collect())
    }

    fn duration(&self, ticks: u64) -> Duration {
        Duration::from_nanos((ticks as f64 * self.nanos_per_tick).round() as u64)
    }

    /// The host time of a timestamp: the anchor's time plus the ticks between the two, clamped to the
    /// bounds. The result becomes the new anchor.
    fn place(&self, stamp: u64, [earliest, latest]: [Instant; 2]) -> Instant {
        let mut anchor = lock(&self.anchor);
        let expected =
            anchor.and_then(|(then, moment)| match self.duration(stamp.abs_diff(then)) {
                apart if stamp < then => moment.checked_sub(apart),
                apart => moment.checked_add(apart),
            });
        anchor.insert((stamp, expected.unwrap_or(earliest).clamp(earliest, latest))).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn micros(spans: Result<Vec<Span>>, since: Instant) -> Vec<[u128; 2]> {
        let of = |(start, duration): Span| [(start - since).as_micros(), duration.as_micros()];
        spans.unwrap().into_iter().map(of).collect()
    }

    #[test]
    fn ticks_are_scaled_and_no_time_is_counted_twice() {
        let (clock, now) = (Clock::new(500.0), Instant::now());
        let at = |micros| now + Duration::from_micros(micros);
        let first =
            clock.spans(&[[100, 120], [110, 160], [170, 180], [240, 250]], [at(0), at(900)]);
        assert_eq!(micros(first, now), [[0, 10], [10, 25], [35, 15], [70, 5]]);
        // This pass was submitted early, and had to queue.
        assert_eq!(micros(clock.spans(&[[300, 320]], [at(5), at(900)]), now), [[100, 10]]);
        // This pass cannot have started before it was submitted.
        assert_eq!(micros(clock.spans(&[[500, 520]], [at(207), at(900)]), now), [[207, 10]]);
    }

    #[test]
    fn impossible_stamps_are_refused() {
        let now = Instant::now();
        for (passes, cause) in [
            ([[5, 6], [0, 0]], "zero"),
            ([[5, 6], [8, 7]], "out of order"),
            ([[5, 9], [6, 7]], "out of order"),
            ([[5, 6], [7, u64::MAX]], "more than the call"),
        ] {
            let error = Clock::new(1.0).spans(&passes, [now, now + Duration::from_secs(1)]);
            assert!(error.unwrap_err().to_string().contains(cause), "{passes:?}");
        }
    }
}
