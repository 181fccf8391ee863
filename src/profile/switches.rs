//! The environment variables, read once per process.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use super::{announce, row};

const ROWS: &[&str] = &["1", "true", "t", "yes", "y", "on", "enable", "enabled"];
const SUMMARIES: &[&str] = &["summary", "summaries", "aggregate", "aggregates"];
const OFF: &[&str] = &["0", "false", "f", "no", "n", "off", "disable", "disabled"];
/// The valid values of `HTSCOPE_PROFILE_INTERVAL`. A longer interval could overflow the clock that it
/// is added to.
const INTERVALS: Range<Duration> = Duration::from_millis(1)..Duration::from_secs(1 << 32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lines {
    Off,
    Rows,
    Summaries,
}

pub(super) struct Switches {
    pub lines: Lines,
    /// The `trace` and `metrics` paths still contain any `%p`, so that a forked child expands it to its
    /// own id.
    pub trace: Option<PathBuf>,
    pub metrics: Option<PathBuf>,
    /// The folder of `htscope record`.
    pub record: Option<PathBuf>,
    /// In bytes.
    pub trace_limit: Option<u64>,
    pub interval: Option<Duration>,
    slow: Option<Duration>,
}

pub(super) static SWITCHES: LazyLock<Switches> = LazyLock::new(|| {
    let switches = Switches {
        lines: read_lines(),
        trace: read_path("J2K_CUDA_TRACE"),
        metrics: read_path("HTSCOPE_METRICS"),
        record: read_path("HTSCOPE_RECORD"),
        trace_limit: read("HTSCOPE_TRACE_LIMIT", "a size above 0, such as 100MB or 1GiB", |text| {
            parse_size::parse_size(text).ok().filter(|&bytes| bytes > 0)
        }),
        interval: read("HTSCOPE_PROFILE_INTERVAL", "seconds from 0.001, such as 60", |text| {
            duration(text, 1.0).filter(|interval| INTERVALS.contains(interval))
        }),
        slow: read("HTSCOPE_PROFILE_SLOW", "milliseconds, such as 50", |text| duration(text, 1e-3)),
    };
    if switches.interval.is_some() && switches.lines == Lines::Off {
        row::print(
            "htscope: warning: HTSCOPE_PROFILE_INTERVAL has no summaries to print; \
                    set J2K_PROFILE_STAGES=summary too"
                .into(),
        );
    }
    switches
});

impl Switches {
    /// Whether rows and the trace keep something that has taken this long.
    pub fn is_slow_enough(&self, time: Duration) -> bool {
        self.slow.is_none_or(|slow| time > slow)
    }
}

/// Whether an environment variable or a `tracing` subscriber has turned on profiling for every call. If
/// not, labels matter only to a codec with the `profile` option.
pub fn profile_is_on() -> bool {
    let Switches { lines, trace, metrics, record, .. } = &*SWITCHES;
    *lines != Lines::Off
        || [trace, metrics, record].iter().any(|path| path.is_some())
        || announce::reports_are_wanted()
}

/// Whether `J2K_PROFILE_STAGES` asks for summaries. They are printed when the process exits, so a
/// program that ends without running C's exit handlers has to call [`flush_profile`](crate::flush_profile).
pub fn gathers_summaries() -> bool {
    SWITCHES.lines == Lines::Summaries
}

fn read_lines() -> Lines {
    let given = std::env::var_os("J2K_PROFILE_STAGES").unwrap_or_default();
    match given.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        value if ROWS.contains(&value) => Lines::Rows,
        value if SUMMARIES.contains(&value) => Lines::Summaries,
        value if value.is_empty() || OFF.contains(&value) => Lines::Off,
        _ => {
            let [rows, summaries, off] = [ROWS, SUMMARIES, OFF].map(|values| values.join(", "));
            row::print(format!(
                "htscope: warning: J2K_PROFILE_STAGES={given:?} is not understood, so it is off; \
                 use one of {rows} for rows; {summaries} for summaries; {off} for neither"
            ));
            Lines::Off
        }
    }
}

/// `None` if the variable is unset or empty, or, with a warning, if `parse` refuses it.
fn read<T>(name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let given = std::env::var_os(name)?;
    let text = given.to_string_lossy();
    let value = parse(Some(text.trim()).filter(|text| !text.is_empty())?);
    if value.is_none() {
        row::print(format!(
            "htscope: warning: {name}={given:?} is not understood, so it is off; give {expected}"
        ));
    }
    value
}

fn duration(number: &str, unit_seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit_seconds).ok()
}

fn read_path(name: &str) -> Option<PathBuf> {
    let given = std::env::var_os(name)?;
    let path = given.to_str().map_or_else(|| PathBuf::from(&given), |text| text.trim().into());
    (!path.as_os_str().is_empty()).then_some(path)
}
