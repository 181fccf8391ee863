//! The stored report. Every later release must read it: never rename or remove a field, and give a
//! new one a default. Times are microseconds, as in the rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::analysis::format::{Crowding, Suspect, records, words};
use crate::document::sketch::Slice;

pub const FORMAT: &str = "htscope-report";
pub const VERSION: u32 = 1;

words! {
    /// The kind of source that a group's figures were read from.
    pub enum Origin { Rows, Summaries, Trace, Profile }
}

records! {
    pub struct Report {
        pub format: String,
        pub version: u32,
        pub htscope: String,
        pub title: String,
        /// The program that was run. Only `record` fills this in.
        pub program: Option<Program>,
        /// `None` unless the calls say when they started.
        pub clock: Option<Clock>,
        /// The job lines, by `path`.
        pub jobs: Vec<Group>,
        /// The groups of calls. This list and the next four have the costliest entry first.
        pub groups: Vec<Group>,
        pub slowest: Vec<Call>,
        pub files: Vec<LabelCost>,
        pub failures: Vec<Failures>,
        pub suspects: Vec<Suspect>,
        pub timeline: Vec<Slice>,
        pub warnings: Vec<String>,
    }

    pub struct Program {
        /// Microseconds since 1970.
        pub started_us: u64,
        pub wall_us: u64,
        /// The exit status, as a shell gives it.
        pub status: u8,
        pub crowding: Option<Crowding>,
    }

    pub struct Clock {
        /// The first call's start: since 1970, or since the start of a trace that has no clock time.
        pub first_us: u64,
        /// The time from the first call's start to the last call's end.
        pub span_us: u64,
        /// The time in which at least one call was in progress.
        pub inside_us: u64,
        pub processes: usize,
        pub threads: usize,
        /// The time from each thread's first call to its last, summed over the threads.
        /// `threads_inside_us` is the part of it that was spent in calls.
        pub threads_span_us: u64,
        pub threads_inside_us: u64,
    }

    /// All operations of one kind.
    pub struct Group {
        pub codec: String,
        pub op: String,
        pub path: String,
        pub origin: Origin,
        pub count: u64,
        /// Each integer key, as a summary line gives it.
        pub keys: BTreeMap<String, Figures>,
        /// How many calls had each `route_reason`.
        pub routes: BTreeMap<String, u64>,
        pub periods: Vec<Period>,
        /// The label of one of the group's calls.
        pub example: String,
    }

    #[derive(Copy, Default)]
    pub struct Figures {
        pub sum: u64,
        pub avg: Option<u64>,
        pub p50: Option<u64>,
        pub p99: Option<u64>,
    }

    /// The wall times of the calls in one stretch of a log. The percentiles have two significant digits.
    pub struct Period {
        /// The period's start time. If the calls have no clock times, the number of its first call.
        pub from: String,
        pub count: u64,
        pub p50: u64,
        pub p99: u64,
        pub longest: u64,
    }

    pub struct Call {
        pub wall_us: u64,
        pub op: String,
        pub path: String,
        pub label: String,
        pub started: String,
        pub thread: String,
        pub images: u64,
        pub longest_stage: String,
    }

    /// The calls that had one label.
    #[derive(Default)]
    pub struct LabelCost {
        pub label: String,
        /// The index in `groups` of the group that its first call belongs to.
        pub group: usize,
        pub calls: u64,
        pub images: u64,
        pub pixels: u64,
        pub wall_us: u64,
        /// The work per pixel in its cheapest call, as a multiple of its group's median.
        pub times_median: Option<f64>,
    }

    pub struct Failures {
        pub kind: String,
        pub count: u64,
        /// The labels of the first few failures.
        pub labels: Vec<String>,
    }
}

/// Time keys that are not stages: totals, parts of a stage, and other clocks.
const NOT_STAGES: [&str; 11] = [
    "wall_total",
    "total",
    "elapsed",
    "stage_sum",
    "cpu",
    "queue",
    "gpu_busy",
    "gpu_span",
    "table_upload",
    "payload_upload",
    "job_upload",
];

pub fn stage_of(key: &str) -> Option<&str> {
    key.strip_suffix("_us").filter(|name| !NOT_STAGES.contains(name))
}

impl Group {
    pub fn sum(&self, key: &str) -> u64 {
        self.keys.get(key).map_or(0, |figures| figures.sum)
    }

    /// The figures of the wall time. For an encode, and for most rows of j2k-cuda, that is `total_us`.
    pub fn wall(&self) -> Figures {
        let mut keys = ["wall_total_us", "total_us", "elapsed_us"].into_iter();
        keys.find_map(|key| self.keys.get(key)).copied().unwrap_or_default()
    }

    /// The stages that took any time, the costliest first.
    pub fn stages(&self) -> Vec<(&str, Figures)> {
        // Two keys both time Part 1 blocks, so only the larger is kept.
        let is_tier1_enough = self.sum("classic_tier1_us") > self.sum("classic_us");
        let repeated = if is_tier1_enough { "classic" } else { "classic_tier1" };
        let stages = self.keys.iter().filter_map(|(key, figures)| Some((stage_of(key)?, *figures)));
        let mut stages =
            Vec::from_iter(stages.filter(|(name, it)| it.sum > 0 && *name != repeated));
        stages.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.sum));
        stages
    }

    pub fn is_on_cpu(&self) -> bool {
        self.op.starts_with("cpu")
    }

    pub fn is_on_gpu(&self) -> bool {
        ["cuda", "wgpu"].iter().any(|api| self.op.starts_with(api))
    }
}

/// A key's sum over several groups.
pub fn total(groups: &[Group], key: &str) -> f64 {
    groups.iter().map(|group| group.sum(key) as f64).sum()
}

impl Report {
    /// The wall times of all calls, added.
    pub fn calls_us(&self) -> f64 {
        self.groups.iter().map(|group| group.wall().sum as f64).sum()
    }

    /// Whether runs of the `htscope` command take up most of the callers' time, so that little other
    /// code ran.
    pub fn is_of_jobs(&self) -> bool {
        let callers_us = self.clock.as_ref().map_or(0.0, |clock| clock.threads_span_us as f64);
        !self.jobs.is_empty()
            && 2.0 * total(&self.jobs, "wall_total_us") >= self.calls_us().max(callers_us)
    }
}

impl Clock {
    /// The share of their time that the callers spent between calls. It is the larger of two measures,
    /// since each can miss such time. Measured per thread, a thread that lives for one call has no gaps.
    /// Measured over all threads, one thread's calls hide the gaps of another.
    pub fn callers_share(&self) -> f64 {
        let outside = |inside: u64, span: u64| 1.0 - inside.max(1) as f64 / span.max(1) as f64;
        outside(self.inside_us, self.span_us)
            .max(outside(self.threads_inside_us, self.threads_span_us))
    }
}
