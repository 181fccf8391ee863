//! One report's timeline, for a reader that draws it itself.

use super::report::{DecodeReport, EncodeReport};
use super::timeline::{AttachedTimeline, SpanKind, nanos};
use super::trace;

pub struct HostSlice {
    /// 0 is the caller.
    pub thread: usize,
    pub name: String,
    pub start_ns: u64,
    pub duration_ns: u64,
}

fn host_slices(timeline: &AttachedTimeline) -> Vec<HostSlice> {
    let Some(timeline) = &timeline.0 else { return Vec::new() };
    let mut workers: Vec<_> = timeline.host.iter().map(|span| span.thread.number).collect();
    workers.retain(|&number| number != timeline.caller.number);
    workers.sort_unstable();
    workers.dedup();
    let slices = timeline.host.iter().filter_map(|span| {
        let SpanKind::Work(activities) = span.kind else { return None };
        Some(HostSlice {
            thread: workers.binary_search(&span.thread.number).map_or(0, |place| place + 1),
            name: activities.names().collect::<Vec<_>>().join("+"),
            start_ns: nanos(span.start.saturating_duration_since(timeline.start)),
            duration_ns: nanos(span.end.saturating_duration_since(span.start)),
        })
    });
    slices.collect()
}

macro_rules! readers {
    ($($report:ident $path:literal,)*) => {$(
        impl $report {
            pub(crate) fn host_slices(&self) -> Vec<HostSlice> {
                host_slices(&self.timeline)
            }

            /// A Chrome trace of this operation alone.
            pub(crate) fn trace(&self) -> serde_json::Value {
                self.with_operation($path, |operation| trace::alone(&operation))
            }
        }
    )*};
}

readers! {
    DecodeReport "decode_batch",
    EncodeReport "encode_batch",
}
