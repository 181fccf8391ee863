//! Runs the groups of one or more calls side by side, on the caller's thread and the pool's.
//!
//! A thread takes one group as far as it can without waiting for a device, and then another. So
//! the host prepares some groups while the GPU works on others, with any number of threads.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::agenda::{Agenda, Call, Waiting};
use super::fleet::Fleet;
use super::job::{Abandoned, Job, Wait};
use super::task::{Progress, Task};
use crate::backend::Session;
use crate::error::Error;
use crate::profile::{Activity, Announcement, Recorder};
use crate::runtime::{Helpers, Workers, lock, pause};

/// Work that is cancelled usually ends within this time, and then leaves nothing running.
const CANCELLATION_GRACE: Duration = Duration::from_millis(200);
/// After spinning for this long, a thread sleeps between checks, which no longer adds noticeably to the
/// wait.
const SPIN_LIMIT: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_micros(200);

pub struct Scheduler<'a, J: Job> {
    fleet: Arc<Fleet<J::Lane>>,
    workers: Workers,
    agenda: Mutex<Agenda<'a, J>>,
    /// Counts the changes of the agenda, so that idle threads can watch it without its lock.
    changes: AtomicU64,
    /// The number of tasks that wait for a device. It changes only under the agenda's lock.
    waiting: AtomicUsize,
}

/// A call whose work is done.
pub struct Finished<J> {
    pub job: J,
    pub recorder: Recorder,
    /// When its last group ended, if it is profiled.
    pub ended: Instant,
}

#[derive(Clone, Copy)]
enum Role<'a> {
    /// Stays until the oldest call, which has these workers, has ended.
    Receiver(&'a Workers),
    /// Stays for as long as it is needed.
    Helper,
}

impl<'a, J: Job + 'a> Scheduler<'a, J> {
    pub fn new(fleet: Arc<Fleet<J::Lane>>, workers: Workers) -> Self {
        let agenda = Mutex::new(Agenda::new(fleet.clone()));
        Self { fleet, workers, agenda, changes: 0.into(), waiting: 0.into() }
    }

    /// Nothing runs until a thread [serves](Self::serve) or [receives](Self::receive).
    pub fn submit(&self, job: J, session: Session) {
        self.fleet.gpu_stations().iter().for_each(|station| station.release_finished());
        lock(&self.agenda).add_call(job, session);
        self.changes.fetch_add(1, SeqCst);
    }

    /// Invites helper threads, so that the work goes on while the caller is away.
    pub fn call_for_help(&self, helpers: &Helpers) {
        let wanted = self.threads_wanted(&lock(&self.agenda));
        helpers.invite(wanted);
    }

    /// The work of a helper thread. It returns when there is nothing left to do.
    pub fn serve(&self, helpers: &Helpers) {
        self.attend(Role::Helper, helpers);
    }

    /// Works until the oldest call is done, and hands it over. `None` if there is no call.
    pub fn receive(&self, helpers: &Helpers) -> Option<Finished<J>> {
        let workers = lock(&self.agenda).oldest()?.session.workers.clone();
        loop {
            self.attend(Role::Receiver(&workers), helpers);
            if !self.revisit_oldest() {
                break;
            }
        }
        let Call { job, session, branches, panic, ended, .. } =
            lock(&self.agenda).remove_oldest()?;
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
        let (job, mut recorder) = (Arc::into_inner(job), session.recorder);
        recorder.join(branches);
        Some(Finished { job: job.expect("the call's tasks have been dropped"), recorder, ended })
    }

    /// Returns whether the call has more to do.
    fn revisit_oldest(&self) -> bool {
        let job = lock(&self.agenda).oldest().map(|call| call.job.clone());
        if !job.is_some_and(|job| job.has_second_thoughts()) {
            return false;
        }
        let Some((number, job, session)) = lock(&self.agenda).reopen_oldest() else { return false };
        self.run(Task::without_lane(number, session, move |session| job.revisit(session)));
        true
    }

    fn attend(&self, role: Role, helpers: &Helpers) {
        lock(&self.agenda).attendants += 1;
        loop {
            if self.has_waiting() {
                let _announced = Announcement::of(Activity::Wait);
                self.poll_devices();
            }
            let mut agenda = lock(&self.agenda);
            let is_done = match role {
                Role::Receiver(_) => agenda.oldest_has_ended(),
                Role::Helper => {
                    let has_watch = self.has_waiting() && agenda.attendants == 1;
                    agenda.ready.is_empty() && !has_watch
                }
            };
            let task = if is_done { None } else { agenda.ready.pop_front() };
            if !is_done && task.is_none() {
                let seen = self.changes.load(SeqCst);
                drop(agenda);
                self.idle(role, seen);
                continue;
            }
            agenda.attendants -= 1;
            let wanted = self.threads_wanted(&agenda);
            drop(agenda);
            helpers.invite(wanted);
            let Some(task) = task else { return };
            self.run(task);
            lock(&self.agenda).attendants += 1;
        }
    }

    fn run(&self, mut task: Task<'a, J::Item>) {
        let (call, lane_at) = (task.call, task.lane_at);
        let ending = match task.advance() {
            Progress::Waits(signal) => {
                let waiting = Waiting { task, signal, since: Instant::now(), cancelled: None };
                return self.change(|agenda| {
                    agenda.waiting.push(waiting);
                    self.waiting.fetch_add(1, SeqCst);
                });
            }
            Progress::Ended(ending) => Ok(ending),
            Progress::Panicked(panic) => Err(panic),
        };
        // The receiver takes the job as soon as it sees the end, so the task has to release its
        // reference first.
        drop(task);
        self.change(|agenda| agenda.end(call, lane_at, ending));
    }

    /// Watches the devices and helps with other tasks' regions, until the agenda changes.
    fn idle(&self, role: Role, seen: u64) {
        let (mut since, mut looks, mut announced) = (Instant::now(), 0, None);
        while self.changes.load(SeqCst) == seen {
            if let Role::Receiver(workers) = role {
                // Only this thread may run the check of a cancellation.
                workers.is_cancelled();
            }
            if self.workers.help() {
                since = Instant::now();
                continue;
            }
            if self.has_waiting() {
                announced.get_or_insert_with(|| Announcement::of(Activity::Wait));
                self.poll_devices();
            }
            if since.elapsed() > SPIN_LIMIT {
                std::thread::sleep(NAP);
            } else {
                pause(&mut looks);
            }
        }
    }

    /// Moves the tasks whose wait is over to the ready queue. They go before new tasks, as they hold
    /// lanes.
    fn poll_devices(&self) {
        let mut waiting = std::mem::take(&mut lock(&self.agenda).waiting);
        if waiting.is_empty() {
            return;
        }
        let mut timeouts = Vec::new();
        let over = Vec::from_iter(waiting.extract_if(.., |waiting| {
            let Some(outcome) = outcome_of(waiting) else { return false };
            if let Err((error, Abandoned::Running)) = &outcome
                && waiting.cancelled.is_none()
            {
                timeouts.extend(waiting.task.lane_at.map(|place| (place, error.clone())));
            }
            *lock(&waiting.task.wait) = Wait::Over(outcome);
            true
        }));
        let mut agenda = lock(&self.agenda);
        waiting.append(&mut agenda.waiting);
        agenda.waiting = waiting;
        if over.is_empty() {
            return;
        }
        self.waiting.fetch_sub(over.len(), SeqCst);
        timeouts.iter().for_each(|(place, error)| agenda.note_timeout(*place, error));
        over.into_iter().rev().for_each(|waiting| agenda.ready.push_front(waiting.task));
        self.changes.fetch_add(1, SeqCst);
    }

    fn has_waiting(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }

    /// How many more threads could be kept busy. One thread watches all the devices.
    fn threads_wanted(&self, agenda: &Agenda<'a, J>) -> usize {
        (agenda.ready.len() + usize::from(self.has_waiting())).saturating_sub(agenda.attendants)
    }

    fn change(&self, change: impl FnOnce(&mut Agenda<'a, J>)) {
        let mut agenda = lock(&self.agenda);
        change(&mut agenda);
        self.changes.fetch_add(1, SeqCst);
    }
}

/// `None` while the task has to go on waiting.
fn outcome_of<Item>(waiting: &mut Waiting<Item>) -> Option<Result<(), (Error, Abandoned)>> {
    match waiting.signal.has_come() {
        Ok(true) => return Some(Ok(())),
        Err(error) => return Some(Err((error, Abandoned::Failed))),
        Ok(false) => {}
    }
    let error = match waiting.task.workers.go_on() {
        Err(cancelled) => {
            let since = waiting.cancelled.get_or_insert_with(Instant::now);
            (since.elapsed() > CANCELLATION_GRACE).then_some(cancelled)?
        }
        Ok(()) => waiting.signal.is_overdue(waiting.since).then(|| waiting.signal.no_answer())?,
    };
    Some(Err((error, Abandoned::Running)))
}
