//! Counts and times the reads by range that one call makes, on any thread.

use std::sync::Mutex;
use std::time::Instant;

use crate::profile::{JobProfile, JobStage, Reads};
use crate::runtime::lock;

pub struct ReadMeter {
    /// The calling thread's job profile. It is kept here because the pool's threads have none.
    job: JobProfile,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    reads: Reads,
    under_way: usize,
    /// When the first of the reads that now overlap began.
    busy_since: Option<Instant>,
}

impl ReadMeter {
    pub fn for_this_thread() -> Self {
        Self { job: JobProfile::current(), state: Mutex::default() }
    }

    /// `None` if nothing was read by range.
    pub fn reads(&self) -> Option<Reads> {
        Some(lock(&self.state).reads).filter(|reads| reads.count > 0)
    }

    pub(super) fn measure<T>(&self, ranges: usize, bytes: usize, read: impl FnOnce() -> T) -> T {
        let _stage = self.job.enter(JobStage::Read, None);
        {
            let mut state = lock(&self.state);
            state.under_way += 1;
            state.busy_since.get_or_insert_with(Instant::now);
        }
        let outcome = read();
        let state = &mut *lock(&self.state);
        state.reads.count += ranges as u64;
        state.reads.bytes += bytes as u64;
        state.under_way -= 1;
        if state.under_way == 0 {
            state.reads.time +=
                state.busy_since.take().map_or_else(Default::default, |it| it.elapsed());
        }
        outcome
    }
}
