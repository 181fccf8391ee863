//! Runs phases of tasks in order, without making every thread wait at the end of each.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Workers, pause};
use crate::profile::{Laps, Region};

/// Counts a task as done even if it panics, so that no other thread waits for ever.
struct Done<'a>(&'a AtomicUsize);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}

impl Workers {
    /// Runs the tasks of up to `at_once` consecutive phases together: a task starts only when every
    /// phase at least `at_once` before its own is done. Each thread has one of `states` to itself.
    pub fn run_phases<T: Sync, S: Send>(
        &self,
        region: &Region,
        states: &mut [S],
        phases: &[Vec<T>],
        at_once: usize,
        work: impl Fn(&T, &mut S, &mut Laps) + Sync,
    ) {
        let counters = |tasks: &Vec<T>| [0, tasks.len()].map(AtomicUsize::new);
        let counters: Vec<_> = phases.iter().map(counters).collect();
        self.run(region, states, 0..states.len(), |_, state, laps| {
            for (phase, (tasks, [taken, left])) in phases.iter().zip(&counters).enumerate() {
                if let Some([_, awaited]) = phase.checked_sub(at_once).map(|at| &counters[at]) {
                    let mut looks = 0;
                    while awaited.load(Ordering::Acquire) > 0 {
                        if pause(&mut looks) {
                            self.is_cancelled();
                        }
                        laps.skip();
                    }
                }
                while let Some(task) = tasks.get(taken.fetch_add(1, Ordering::Relaxed)) {
                    let _done = Done(left);
                    work(task, state, laps);
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn each_task_runs_once_and_after_the_phases_that_are_far_enough_back() {
        let phases: Vec<_> = (0..400).map(|phase| vec![phase; phase % 5]).collect();
        let done: Vec<_> = phases.iter().map(|_| AtomicUsize::new(0)).collect();
        let are_done =
            |count| (0..count).all(|at: usize| done[at].load(SeqCst) == phases[at].len());
        Workers::new(4).run_phases(&Region::DISABLED, &mut [(); 4], &phases, 3, |&phase, (), _| {
            assert!(are_done(phase.saturating_sub(2)), "phase {phase}");
            std::thread::yield_now();
            done[phase].fetch_add(1, SeqCst);
        });
        assert!(are_done(phases.len()));
    }
}
