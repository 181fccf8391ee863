//! Internals that the project's own benches need. No compatibility promise covers them.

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

/// How many host stages, regions, tasks and laps this thread has recorded.
pub fn hooks_passed() -> [u64; 4] {
    profile::HOOKS_PASSED.get()
}

/// Runs the profiling hooks that every call passes once, as they run while profiling is off.
pub fn pass_idle_call() {
    let _call = black_box(Announcement::of_call("decode"));
    let _stage = black_box(profile::JobSpan::in_current_job(profile::JobStage::Codec));
    black_box(Recorder::start(profile::profile_is_on()));
}

/// For each kind of hook that [`hooks_passed`] counts, a function that runs that hook a given number of
/// times with profiling off.
pub const IDLE_HOOKS: [fn(u32); 4] = [pass_stages, pass_regions, pass_tasks, pass_laps];

fn pass_stages(count: u32) {
    let mut recorder = Recorder::start(false);
    (0..count).for_each(|_| black_box(&mut recorder).host(Activity::Parse, || ()));
}

fn pass_regions(count: u32) {
    let mut recorder = Recorder::start(false);
    for _ in 0..count {
        black_box(&mut recorder)
            .region_of(Activity::Parse, |region| drop(black_box(region).laps()));
    }
}

fn pass_tasks(count: u32) {
    let region = Region::DISABLED;
    let mut laps = region.laps();
    (0..count).for_each(|_| black_box(&mut laps).dispatched(Activity::Parse));
}

fn pass_laps(count: u32) {
    let region = Region::DISABLED;
    let mut laps = region.laps();
    (0..count).for_each(|_| black_box(&mut laps).lap(Activity::Parse));
}
