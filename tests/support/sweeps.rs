//! Long sweeps run a fixed sample of their cases, unless `HTSCOPE_WHOLE_SWEEPS` is set.

use std::cell::Cell;

/// Whether to run every case. If not, the running test says so, once.
pub fn are_whole() -> bool {
    thread_local!(static HAS_SAID_SO: Cell<bool> = const { Cell::new(false) });
    let are_whole = std::env::var_os("HTSCOPE_WHOLE_SWEEPS").is_some();
    if !are_whole && !HAS_SAID_SO.replace(true) {
        super::skip("all but a sample of its cases; HTSCOPE_WHOLE_SWEEPS=1 runs them all");
    }
    are_whole
}

/// All the cases in a whole sweep, and otherwise one case in every `stride`.
pub fn sampled<T>(cases: impl IntoIterator<Item = T>, stride: usize) -> impl Iterator<Item = T> {
    cases.into_iter().step_by(if are_whole() { 1 } else { stride })
}

/// How many random cases to run: as many as `variable` says, if it is set.
pub fn random_cases(variable: &str, in_sample: u64, in_whole: u64) -> u64 {
    match std::env::var(variable) {
        Ok(count) => count.parse().unwrap(),
        Err(_) if are_whole() => in_whole,
        Err(_) => in_sample,
    }
}
