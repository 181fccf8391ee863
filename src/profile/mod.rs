//! The profiler. Stages write into a [`Recorder`], which makes a report; rows, summaries and the
//! trace are views of that report. Nothing here knows the codec or CUDA.

mod activity;
mod details;
mod device_time;
mod emit;
mod keys;
mod ledger;
mod per_process;
mod recorder;
mod region;
mod report;
mod row;
mod summary;
mod switches;
#[cfg(test)]
mod tests;
mod timeline;
mod trace;

pub use activity::Activity;
pub use details::{ActivityTime, Bound, Launch, RanOn, Residency, Verdict};
pub use recorder::{DecodeFacts, EncodeFacts, Recorder};
pub use region::{Laps, Region};
pub use report::{DecodeReport, EncodeReport};
pub use summary::{KeySummary, Summary, flush_profile, profile_summaries};
pub use switches::switched_on;
pub use timeline::{DeviceSpan, DeviceWork};
