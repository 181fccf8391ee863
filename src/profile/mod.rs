//! The profiler. Stages write into a [`Recorder`], which makes a report; rows, summaries and the
//! trace are views of that report. Nothing here knows the codec or CUDA.

mod account;
mod activity;
mod announce;
mod branches;
mod call;
mod closing;
mod details;
mod device_time;
mod emit;
mod failure;
mod job;
mod keys;
mod label;
mod ledger;
mod metrics;
mod nvtx;
mod own_file;
mod per_process;
mod recorder;
mod recording;
mod region;
mod report;
mod row;
mod signals;
mod slices;
mod summary;
mod switches;
mod system;
#[cfg(test)]
mod tests;
mod timeline;
mod trace;
mod upkeep;

pub use activity::Activity;
pub use announce::Announcement;
pub use details::{ActivityTime, Bound, Launch, RanOn, Residency, Verdict};
pub use failure::profile_failure;
pub use job::{JobProfile, JobReport, JobSpan, JobStage};
pub use label::Label;
pub use own_file::{profile_files, trace_path};
pub use per_process::PerProcess;
pub use recorder::{DecodeFacts, EncodeFacts, Reads, Recorder, TranscodeFacts};
pub use region::{Laps, Region};
pub use report::{DecodeReport, EncodeReport, TranscodeReport};
pub use slices::HostSlice;
pub use summary::{KeySummary, Summary, profile_summaries};
pub use switches::{gathers_summaries, profile_is_on};
pub use timeline::{DeviceSpan, DeviceWork};
pub use upkeep::flush_profile;

#[cfg(feature = "internals")]
thread_local! {
    pub static HOOKS_PASSED: std::cell::Cell<[u64; 4]> = const { std::cell::Cell::new([0; 4]) };
    pub static SUSPENDED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

enum Hook {
    Stage,
    Region,
    Task,
    Lap,
}

/// Lets the timing bench count the hooks of a call, to bound what they cost when they are idle.
#[inline]
fn count_hook(_hook: Hook) {
    #[cfg(feature = "internals")]
    {
        let mut passed = HOOKS_PASSED.get();
        passed[_hook as usize] += 1;
        HOOKS_PASSED.set(passed);
    }
}
