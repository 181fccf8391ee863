//! The two ways to use the scheduler: for a stream of calls, and for one call that borrows.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::fleet::Fleet;
use super::job::Job;
use super::scheduler::{Finished, Scheduler};
use crate::backend::Session;
use crate::profile::Recorder;
use crate::runtime::{Cancellation, Employment, Workers};

/// Submits one job and receives it.
pub fn run_now<J: Job>(job: J, fleet: &Arc<Fleet<J::Lane>>, session: Session) -> (J, Recorder) {
    let workers = session.workers.clone();
    let scheduler = Scheduler::new(fleet.clone(), workers.clone());
    scheduler.submit(job, session);
    let finished =
        workers.employ_during(|helpers| scheduler.serve(helpers), |it| scheduler.receive(it));
    let Finished { job, recorder, .. } = finished.expect("a job was submitted");
    (job, recorder)
}

/// Jobs that own their inputs, and go on while the caller is away. Dropping it cancels them.
pub struct Conveyor<J: Job + 'static> {
    /// `None` only while the conveyor is being dropped.
    running: Option<Running<J>>,
    workers: Workers,
    parent: Option<Cancellation>,
    /// One cancellation for each job that has not been received, oldest first.
    cancellations: VecDeque<Cancellation>,
    process: u32,
}

struct Running<J: Job + 'static> {
    scheduler: Arc<Scheduler<'static, J>>,
    employment: Employment,
}

impl<J: Job + 'static> Conveyor<J> {
    pub fn new(
        fleet: &Arc<Fleet<J::Lane>>,
        workers: &Workers,
        parent: Option<Cancellation>,
    ) -> Self {
        let workers = workers.for_call(None);
        let scheduler = Arc::new(Scheduler::new(fleet.clone(), workers.clone()));
        let served = scheduler.clone();
        let employment = workers.employ(move |helpers| served.serve(helpers));
        let running = Some(Running { scheduler, employment });
        Self {
            running,
            workers,
            parent,
            cancellations: VecDeque::new(),
            process: std::process::id(),
        }
    }

    pub fn len(&self) -> usize {
        self.cancellations.len()
    }

    pub fn submit(&mut self, recorder: Recorder, make_job: impl FnOnce(&mut Session) -> J) {
        let cancellation = Cancellation::within(self.parent.clone());
        let mut session =
            Session { workers: self.workers.for_call(Some(cancellation.clone())), recorder };
        let job = make_job(&mut session);
        let Running { scheduler, employment } = self.running();
        scheduler.submit(job, session);
        scheduler.call_for_help(employment.helpers());
        self.cancellations.push_back(cancellation);
    }

    pub fn receive(&mut self) -> Option<(J, Recorder)> {
        self.cancellations.pop_front()?;
        let Running { scheduler, employment } = self.running();
        let Finished { job, mut recorder, ended } = scheduler.receive(employment.helpers())?;
        recorder.ended_at(ended);
        Some((job, recorder))
    }

    pub fn cancel(&self) {
        self.cancellations.iter().for_each(Cancellation::cancel);
    }

    fn running(&self) -> &Running<J> {
        self.running.as_ref().expect("it has not been dropped")
    }
}

impl<J: Job + 'static> Drop for Conveyor<J> {
    fn drop(&mut self) {
        // The child of a fork lacks the threads that were working, and would wait for them for ever.
        if self.process != std::process::id() {
            return std::mem::forget(self.running.take());
        }
        self.cancel();
        // Discard the results, including any panic from the caller's own code that a job has caught.
        while self.len() > 0 {
            let _ = catch_unwind(AssertUnwindSafe(|| self.receive()));
        }
    }
}
