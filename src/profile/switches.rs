//! The two environment variables, read once per process.

use std::path::PathBuf;
use std::sync::LazyLock;

use super::{announce, row};

const ROWS: &[&str] = &["1", "true", "t", "yes", "y", "on", "enable", "enabled"];
const SUMMARIES: &[&str] = &["summary", "summaries", "aggregate", "aggregates"];
const OFF: &[&str] = &["0", "false", "f", "no", "n", "off", "disable", "disabled"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lines {
    Off,
    Rows,
    Summaries,
}

pub(super) struct Switches {
    pub lines: Lines,
    /// Still holds its `%p`, which a forked child expands anew.
    pub trace: Option<PathBuf>,
}

pub(super) static SWITCHES: LazyLock<Switches> =
    LazyLock::new(|| Switches { lines: read_lines(), trace: read_trace() });

/// Whether a switch or a `tracing` subscriber has every call profiled. If not, labels are of use only
/// to a codec with the `profile` option.
pub fn profile_is_on() -> bool {
    SWITCHES.lines != Lines::Off || SWITCHES.trace.is_some() || announce::reports_are_wanted()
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

fn read_trace() -> Option<PathBuf> {
    let given = std::env::var_os("J2K_CUDA_TRACE")?;
    let path = given.to_str().map_or_else(|| PathBuf::from(&given), |text| text.trim().into());
    (!path.as_os_str().is_empty()).then_some(path)
}
