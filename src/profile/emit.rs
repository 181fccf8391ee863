//! Hands a report to the outputs that the environment variables ask for.

use std::time::Duration;

use super::details::RanOn;
use super::keys::{Keys, Value};
use super::switches::{Lines, SWITCHES};
use super::timeline::Timeline;
use super::{metrics, recording, row, summary, trace};

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Decode,
    Encode,
    Transcode,
}

impl Direction {
    pub fn of_path(path: &str) -> Self {
        match path.trim_end_matches("_batch") {
            "encode" => Self::Encode,
            "transcode" => Self::Transcode,
            _ => Self::Decode,
        }
    }

    pub fn op(self, backend: RanOn) -> &'static str {
        match (backend, self) {
            (RanOn::Cpu, Self::Decode) => "cpu_htj2k",
            (RanOn::Cpu, Self::Encode) => "cpu_htj2k_encode",
            (RanOn::Cpu, Self::Transcode) => "cpu_htj2k_transcode",
            (RanOn::Cuda, Self::Decode) => "cuda_htj2k",
            (RanOn::Cuda, Self::Encode) => "cuda_htj2k_encode",
            (RanOn::Cuda, Self::Transcode) => "cuda_htj2k_transcode",
            (RanOn::Wgpu, Self::Decode) => "wgpu_htj2k",
            (RanOn::Wgpu, Self::Encode) => "wgpu_htj2k_encode",
            (RanOn::Wgpu, Self::Transcode) => "wgpu_htj2k_transcode",
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub name: &'static str,
    pub us: u64,
    /// Drawn inside the stage before it, whose dispatch it shares.
    pub nested: bool,
}

impl Stage {
    pub fn new(name: &'static str, us: u64) -> Self {
        Self { name, us, nested: false }
    }

    pub fn within_previous(name: &'static str, us: u64) -> Self {
        Self { name, us, nested: true }
    }
}

/// Any kind of report, as the outputs see it.
pub(super) struct Operation<'a> {
    pub direction: Direction,
    pub backend: RanOn,
    pub path: &'a str,
    pub keys: Keys,
    pub wall_us: u64,
    pub stages: &'a [Stage],
    /// `None` for a report that was filled in by its user or read from JSON.
    pub timeline: Option<&'a Timeline>,
}

impl Operation<'_> {
    pub fn op(&self) -> &'static str {
        self.direction.op(self.backend)
    }

    /// Recomputes the `totals` keys as the sum of `stages`, so that the row stays consistent when the
    /// report's user has set or changed a stage.
    pub fn with_sum_of(mut self, stages: &[Stage], totals: &[&str]) -> Self {
        let sum = stages.iter().map(|stage| stage.us).fold(0, u64::saturating_add);
        for (_, value) in self.keys.iter_mut().filter(|(key, _)| totals.contains(key)) {
            *value = Value::Integer(sum);
        }
        self
    }

    pub fn emit(&self) {
        let is_slow_enough = SWITCHES.is_slow_enough(Duration::from_micros(self.wall_us));
        match SWITCHES.lines {
            Lines::Rows if is_slow_enough => {
                row::print(row::format(self.op(), self.path, &self.keys))
            }
            Lines::Summaries => summary::add(self),
            Lines::Rows | Lines::Off => {}
        }
        metrics::add(self);
        recording::add(|| row::format(self.op(), self.path, &self.keys));
        if let Some(pattern) = &SWITCHES.trace {
            trace::append(pattern, self, is_slow_enough);
        }
    }
}
