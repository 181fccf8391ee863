//! One report's timeline, for callers that draw it themselves.

use super::report::{DecodeReport, EncodeReport, TranscodeReport};
use super::timeline::{AttachedTimeline, SpanKind, nanos};
use super::trace;

/// A stretch of one thread's work during a call.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostSlice {
    /// The thread that did the work. 0 is the caller, and the workers that took part are numbered from
    /// 1.
    pub thread: usize,
    /// The stages that ran in it, joined by `+`.
    pub name: String,
    /// When the slice began, measured from the start of the call.
    pub start_ns: u64,
    /// How long it took.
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
            /// What each host thread did, and when. Empty for a report that was deserialised.
            pub fn host_slices(&self) -> Vec<HostSlice> {
                host_slices(&self.timeline)
            }

            /// A Chrome trace of this operation alone, as JSON.
            pub fn chrome_trace(&self) -> String {
                self.with_operation($path, |operation| trace::alone(&operation))
            }
        }
    )*};
}

readers! {
    DecodeReport "decode_batch",
    EncodeReport "encode_batch",
    TranscodeReport "transcode",
}
