//! What the project's own benches need from inside. No compatibility promise covers it.

use std::hint::black_box;
use std::sync::atomic::Ordering;

use crate::profile::{self, Activity, Announcement, Recorder, Region};

/// Makes every decoder in the process ignore SigProp and MagRef, as if the stream had none.
pub fn leave_out_refinement(left_out: bool) {
    crate::plan::REFINEMENT_LEFT_OUT.store(left_out, Ordering::Relaxed);
}

/// Turns profiling off for this thread's calls, so that one codec can be timed both ways.
pub fn suspend_profiling(suspended: bool) {
    profile::SUSPENDED.set(suspended);
}

/// How many spans and how many laps this thread has recorded.
pub fn hooks_passed() -> [u64; 2] {
    profile::HOOKS_PASSED.get()
}

/// Passes what a call passes once while profiling is off.
pub fn pass_idle_call() {
    let _call = black_box(Announcement::of_call("decode"));
    black_box(Recorder::start(profile::switched_on()));
}

/// Passes an idle host stage, region and task, which cost more than any one span.
pub fn pass_idle_spans() {
    let mut recorder = Recorder::start(false);
    black_box(&mut recorder).host(Activity::Parse, || ());
    black_box(&mut recorder).region(|region| black_box(region).laps().dispatched(Activity::Parse));
}

pub fn pass_idle_laps(count: u32) {
    let region = Region::DISABLED;
    let mut laps = region.laps();
    (0..count).for_each(|_| black_box(&mut laps).lap(Activity::Parse));
}
