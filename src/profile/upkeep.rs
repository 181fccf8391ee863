//! Gets the summaries and metrics out of the process: at intervals, at exit, and before a signal
//! ends it.

use std::ffi::c_int;
use std::sync::Once;
use std::time::{Duration, Instant};

use super::per_process::PerProcess;
use super::signals::{self, Watch};
use super::switches::SWITCHES;
use super::{metrics, row, summary};
use crate::memory;

const METRICS_INTERVAL: Duration = Duration::from_secs(1);

/// Prints the summaries on stderr and starts them afresh, and brings the metrics' file up to date.
/// A normal exit does the same.
pub fn flush_profile() {
    metrics::write();
    summary::print_and_empty();
}

/// Sets up flushing at intervals, at exit and on signals. Each process that has something to flush has
/// to call this.
pub(super) fn start() {
    static HAS_STARTED: PerProcess<bool> = PerProcess::new();
    if std::mem::replace(&mut *HAS_STARTED.lock(), true) {
        return;
    }
    flush_at_exit();
    let started = Watch::new().and_then(|(watch, catcher)| {
        if !memory::start_spare_thread("htscope-profile".into(), move || keep_up(&watch)) {
            return Err(std::io::ErrorKind::OutOfMemory.into());
        }
        // Catch signals only now that there is a thread to flush and end the process.
        catcher.catch_unhandled();
        Ok(())
    });
    if let Err(error) = started {
        row::print(format!(
            "htscope: warning: the profile is flushed only at a normal exit, as its thread cannot \
             start: {error}; raise the limits on threads, memory and open files"
        ));
    }
}

struct Chore {
    work: fn(),
    interval: Duration,
    due: Instant,
}

fn keep_up(watch: &Watch) {
    let (now, mut chores) = (Instant::now(), Vec::new());
    if SWITCHES.metrics.is_some() {
        chores.push(Chore { work: metrics::write, interval: METRICS_INTERVAL, due: now });
    }
    if let Some(interval) = SWITCHES.interval {
        chores.push(Chore { work: summary::print_and_empty, interval, due: now + interval });
    }
    loop {
        watch.wait_until(chores.iter().map(|chore| chore.due).min());
        signals::end_if_received(flush_profile);
        let now = Instant::now();
        for chore in chores.iter_mut().filter(|chore| chore.due <= now) {
            (chore.work)();
            chore.due = now + chore.interval;
        }
    }
}

fn flush_at_exit() {
    // SAFETY: this is the C standard's declaration, and any function of that type may be passed.
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> c_int;
    }
    extern "C" fn flush() {
        // A signal that has been held back must still decide the exit status.
        signals::end_if_received(flush_profile);
        flush_profile();
    }
    // A forked child inherits the registration.
    static REGISTRATION: Once = Once::new();
    REGISTRATION.call_once(|| _ = atexit(flush));
}
