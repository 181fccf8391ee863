//! Host threads and GPU streams at their true times, with arrows from a submit to its work.

use std::time::Instant;

use serde::{Serialize, Serializer};
use serde_json::json;

use super::event::{Event, Events, Time, Track, WithKeys};
use super::lanes::{Lanes, Owner};
use crate::profile::activity::Activity;
use crate::profile::emit::Operation;
use crate::profile::timeline::{DeviceSpan, DeviceWork, HostSpan, SpanKind, Timeline};

#[derive(Default)]
pub struct TimelineTracks {
    lanes: Lanes,
    operations: u64,
    arrows: u64,
}

impl TimelineTracks {
    /// Forgets the tracks, so that a new file gets their names again. The numbering of operations and
    /// arrows continues.
    pub fn forget_lanes(&mut self) {
        self.lanes = Lanes::default();
    }

    pub fn draw(
        &mut self,
        operation: &Operation,
        timeline: &Timeline,
        epoch: Instant,
        events: &mut Events,
    ) {
        self.operations += 1;
        let mut drawing = Drawing { tracks: self, timeline, epoch, events };
        let caller = drawing.call(operation);

        // Stable sorts, which keep each thread's spans in their order.
        let mut host: Vec<_> = timeline.host.iter().collect();
        host.sort_by_key(|span| span.thread.number);
        for spans in host.chunk_by(|a, b| a.thread.number == b.thread.number) {
            drawing.thread(spans, caller);
        }
        let mut device: Vec<_> = timeline.device.iter().collect();
        device.sort_by_key(|span| (span.stream, span.start));
        for spans in device.chunk_by(|a, b| a.stream == b.stream) {
            drawing.stream(spans, caller);
        }
    }
}

/// The arguments of most slices. A map would cost several allocations for each.
#[derive(Serialize)]
struct OfOperation {
    operation: u64,
}

/// The state for drawing one operation into the trace.
struct Drawing<'a> {
    tracks: &'a mut TimelineTracks,
    timeline: &'a Timeline,
    epoch: Instant,
    events: &'a mut Events,
}

impl Drawing<'_> {
    fn time(&self, moment: Instant) -> Time {
        Time::from_duration(moment.saturating_duration_since(self.epoch))
    }

    fn claim(&mut self, owner: Owner, name: Option<&str>, start: Instant, end: Instant) -> Track {
        let extent = (self.time(start), self.time(end));
        self.tracks.lanes.claim(owner, name, extent, self.events)
    }

    /// Draws the slice that encloses all of the calling thread's work.
    fn call(&mut self, operation: &Operation) -> Track {
        let Timeline { caller, start, end, .. } = self.timeline;
        let track = self.claim(Owner::Thread(caller.number), caller.name.as_deref(), *start, *end);
        let (start, end) = (self.time(*start), self.time(*end));
        let others = json!({ "operation": self.tracks.operations, "op": operation.op() });
        let slice = Event::slice(operation.path, "operation", track, start, end.since(start));
        self.events.push(slice.with(WithKeys { others, keys: &operation.keys }));
        track
    }

    fn thread(&mut self, spans: &[&HostSpan], caller: Track) {
        let HostSpan { thread, start, end, .. } = spans[0];
        let track = if thread.number == self.timeline.caller.number {
            caller
        } else {
            let end = spans.iter().map(|span| span.end).fold(*end, Instant::max);
            self.claim(Owner::Thread(thread.number), thread.name.as_deref(), *start, end)
        };
        for span in spans {
            let name = match span.kind {
                SpanKind::Work(activities) => activities.names().collect::<Vec<_>>().join("+"),
                SpanKind::Region => "parallel region".into(),
            };
            let (start, end) = (self.time(span.start), self.time(span.end));
            let args = OfOperation { operation: self.tracks.operations };
            let slice = Event::slice(&name, "host", track, start, end.since(start));
            self.events.push(slice.with(args));
        }
    }

    fn stream(&mut self, spans: &[&DeviceSpan], caller: Track) {
        let first = spans[0];
        let last_end = spans.iter().map(|span| span.end()).fold(first.start, Instant::max);
        let track = self.claim(Owner::Stream(first.stream), None, first.start, last_end);
        let mut reached = Time::default();
        for span in spans {
            // A stream runs in order, so an overlap is only the coarseness of the device's timer.
            let start = self.time(span.start).max(reached);
            reached = self.time(span.end()).max(start);
            let category = if span.is_kernel() { "kernel" } else { "copy" };
            let slice = Event::slice(span.name, category, track, start, reached.since(start));
            self.events.push(slice.with(OfDeviceWork::new(span, self.tracks.operations)));

            // The clocks are matched to some microseconds only, and an arrow cannot point back.
            let submitted = self.time(span.submitted).min(start);
            if (self.time(self.timeline.start)..self.time(self.timeline.end)).contains(&submitted) {
                self.tracks.arrows += 1;
                for point in Event::arrow(self.tracks.arrows, (caller, submitted), (track, start)) {
                    self.events.push(point);
                }
            }
        }
    }
}

/// The arguments of a kernel's or a copy's slice.
#[derive(Serialize)]
struct OfDeviceWork<'a> {
    #[serde(flatten)]
    work: DeviceWork,
    operation: u64,
    stage: &'static str,
    #[serde(skip_serializing_if = "<[_]>::is_empty", serialize_with = "by_name")]
    split: &'a [(Activity, f64)],
}

impl<'a> OfDeviceWork<'a> {
    fn new(span: &'a DeviceSpan, operation: u64) -> Self {
        Self { work: span.work, operation, stage: span.activity.name(), split: &span.split }
    }
}

fn by_name<S: Serializer>(shares: &[(Activity, f64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(shares.iter().map(|(activity, share)| (activity.name(), share)))
}
