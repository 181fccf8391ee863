//! What the project's own benches need from inside. No compatibility promise covers it.

use std::hint::black_box;
use std::sync::atomic::Ordering;

use crate::profile::{self, Activity, Announcement, Recorder};

/// Makes every decoder in the process ignore SigProp and MagRef, as if the stream had none.
pub fn leave_out_refinement(left_out: bool) {
    crate::plan::REFINEMENT_LEFT_OUT.store(left_out, Ordering::Relaxed);
}

/// How many of the profiler's hooks this thread has passed while they were recording.
pub fn hooks_passed() -> u64 {
    profile::HOOKS_PASSED.get()
}

/// Passes what a call passes once while profiling is off.
pub fn pass_idle_call() {
    let _call = black_box(Announcement::of_call("decode"));
    black_box(Recorder::start(profile::switched_on()));
}

/// Passes an idle hook of each kind that [`hooks_passed`] counts, so it costs more than any one.
pub fn pass_idle_hooks() {
    let mut recorder = Recorder::start(false);
    black_box(&mut recorder).host(Activity::Parse, || ());
    black_box(&mut recorder).region(|region| {
        let mut laps = black_box(region).laps();
        black_box(&mut laps).dispatched(Activity::Parse);
        black_box(&mut laps).lap(Activity::Parse);
    });
}
