//! Totals and percentiles by `op` and `path`, merged over all threads in bounded memory.

use std::collections::BTreeMap;
use std::fmt;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::emit::Operation;
use super::keys::Value;
use super::per_process::PerProcess;
use super::{row, upkeep};

const SIGNIFICANT_DIGITS: u8 = 3;
/// Twelve days. Bounds a histogram's size.
const LONGEST_US: u64 = 1 << 40;

/// All operations of one `op` and `path`. It displays as the `j2k_profile_summary` line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Summary {
    /// The backend and direction, as in the row.
    pub op: String,
    /// The label that the reports were emitted under, as in the row.
    pub path: String,
    /// The number of operations.
    pub count: u64,
    /// Each integer key of the row.
    pub keys: BTreeMap<String, KeySummary>,
}

/// The statistics of one row key, over the operations that measured it. Only times have an average and
/// percentiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeySummary {
    /// The sum, which stops at `u64::MAX`.
    pub sum: u64,
    /// The mean, rounded down.
    pub avg: Option<u64>,
    /// The median, to three significant digits.
    pub p50: Option<u64>,
    /// The 99th percentile, to three significant digits.
    pub p99: Option<u64>,
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (op, path) = (row::word(&self.op), row::word(&self.path));
        write!(out, "j2k_profile_summary codec=j2k op={op} path={path} count={}", self.count)?;
        for (key, figures) in &self.keys {
            write!(out, " {key}_sum={}", figures.sum)?;
            if let Some(avg) = figures.avg {
                write!(out, " {key}_avg={avg}")?;
            }
        }
        for (key, figures) in &self.keys {
            if let (Some(p50), Some(p99)) = (figures.p50, figures.p99) {
                write!(out, " {key}_p50={p50} {key}_p99={p99}")?;
            }
        }
        Ok(())
    }
}

/// The summaries since the last [`flush_profile`](crate::flush_profile), sorted by `op`, then `path`.
///
/// They are gathered only under `J2K_PROFILE_STAGES=summary`. Reading them changes nothing.
pub fn profile_summaries() -> Vec<Summary> {
    summarise(&GROUPS.lock())
}

pub(super) fn print_and_empty() {
    // An exit must not cut short the lines that another thread is printing.
    static PRINTING: PerProcess<()> = PerProcess::new();
    let _printing = PRINTING.lock();
    let groups = std::mem::take(&mut *GROUPS.lock());
    for summary in summarise(&groups) {
        row::print(summary.to_string());
    }
}

type Groups = BTreeMap<(&'static str, String), Group>;

static GROUPS: PerProcess<Groups> = PerProcess::new();

#[derive(Default)]
struct Group {
    count: u64,
    keys: BTreeMap<&'static str, Tally>,
}

struct Tally {
    sum: u64,
    largest: u64,
    times: Option<Histogram<u64>>,
}

impl Tally {
    fn new(key: &str) -> Self {
        let times = key.ends_with("_us").then(|| Histogram::new(SIGNIFICANT_DIGITS).ok()).flatten();
        Self { sum: 0, largest: 0, times }
    }

    fn add(&mut self, value: u64) {
        self.sum = self.sum.saturating_add(value);
        self.largest = self.largest.max(value);
        if let Some(times) = &mut self.times {
            // The histogram grows on demand, so recording cannot fail.
            let _ = times.record(value.min(LONGEST_US));
        }
    }

    fn summary(&self) -> KeySummary {
        let times = self.times.as_ref();
        // A histogram returns the top of a bucket, which can be more than any operation took.
        let quantile = |q| times.map(|times| times.value_at_quantile(q).min(self.largest));
        let avg = times.and_then(|times| self.sum.checked_div(times.len()));
        KeySummary { sum: self.sum, avg, p50: quantile(0.5), p99: quantile(0.99) }
    }
}

pub(super) fn add(operation: &Operation) {
    let label = (operation.op(), row::word(operation.path));
    let mut groups = GROUPS.lock();
    if groups.is_empty() {
        upkeep::start();
    }
    let group = groups.entry(label).or_default();
    group.count += 1;
    for (key, value) in &operation.keys {
        if let Value::Integer(value) = value {
            group.keys.entry(key).or_insert_with(|| Tally::new(key)).add(*value);
        }
    }
}

fn summarise(groups: &Groups) -> Vec<Summary> {
    let summaries = groups.iter().map(|((op, path), group)| Summary {
        op: op.to_string(),
        path: path.clone(),
        count: group.count,
        keys: group.keys.iter().map(|(key, tally)| (key.to_string(), tally.summary())).collect(),
    });
    summaries.collect()
}
