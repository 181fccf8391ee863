//! The scheduler's state: which calls are under way, and what each of their groups waits for.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::fleet::{Fleet, Place};
use super::job::{Group, Job};
use super::task::{Assignment, Ending, Task};
use crate::backend::{Session, Signal};
use crate::error::Error;
use crate::profile::Recorder;

/// A group that waits for a lane, with the number of its call.
type Queued<Item> = (u64, Group<Item>);

pub struct Agenda<'a, J: Job> {
    fleet: Arc<Fleet<J::Lane>>,
    /// The calls that have not been received, oldest first. The first has the number `first_call`.
    calls: VecDeque<Call<J>>,
    first_call: u64,
    queued: BTreeMap<Place, VecDeque<Queued<J::Item>>>,
    lanes_in_use: BTreeMap<Place, usize>,
    /// The back ends on which a group is [running alone](Group::runs_alone).
    reserved: BTreeSet<Place>,
    /// Tasks that wait for a thread.
    pub ready: VecDeque<Task<'a, J::Item>>,
    /// Tasks that wait for a device, except for those that a thread has taken out to poll.
    pub waiting: Vec<Waiting<'a, J::Item>>,
    /// The number of threads that are watching the agenda and not running a task.
    pub attendants: usize,
}

pub struct Call<J> {
    pub job: Arc<J>,
    pub session: Session,
    pub branches: Vec<Recorder>,
    pub panic: Option<Box<dyn Any + Send>>,
    /// When its last group ended.
    pub ended: Instant,
    /// The number of its tasks and queued groups that have not ended.
    unfinished: usize,
    /// The GPUs that have timed out during this call. The call's later groups fail there at once,
    /// instead of each waiting for another timeout.
    timeouts: Vec<(Place, Error)>,
}

pub struct Waiting<'a, Item> {
    pub task: Task<'a, Item>,
    pub signal: Arc<dyn Signal>,
    pub since: Instant,
    pub cancelled: Option<Instant>,
}

impl<J> Call<J> {
    fn branch(&self) -> Session {
        let Session { workers, recorder } = self.session.branch();
        Session { workers: workers.ranked_last(), recorder }
    }
}

impl<'a, J: Job + 'a> Agenda<'a, J> {
    pub fn new(fleet: Arc<Fleet<J::Lane>>) -> Self {
        let (calls, queued, lanes_in_use, reserved, ready, waiting) = Default::default();
        Self {
            fleet,
            calls,
            first_call: 0,
            queued,
            lanes_in_use,
            reserved,
            ready,
            waiting,
            attendants: 0,
        }
    }

    pub fn add_call(&mut self, job: J, session: Session) {
        let (job, (branches, panic, timeouts)) = (Arc::new(job), Default::default());
        let ended = Instant::now();
        let call =
            Call { job: job.clone(), session, branches, panic, ended, unfinished: 1, timeouts };
        let number = self.first_call + self.calls.len() as u64;
        self.ready.push_back(Task::without_lane(number, call.branch(), move |it| job.begin(it)));
        self.calls.push_back(call);
    }

    pub fn oldest(&self) -> Option<&Call<J>> {
        self.calls.front()
    }

    pub fn oldest_has_ended(&self) -> bool {
        self.oldest().is_none_or(|call| call.unfinished == 0)
    }

    /// The oldest call's job, with a session for one more step. [`end`](Self::end) has to follow.
    pub fn reopen_oldest(&mut self) -> Option<(u64, Arc<J>, Session)> {
        let call = self.calls.front_mut().filter(|call| call.panic.is_none())?;
        call.unfinished += 1;
        Some((self.first_call, call.job.clone(), call.branch()))
    }

    pub fn remove_oldest(&mut self) -> Option<Call<J>> {
        let call = self.calls.pop_front()?;
        self.first_call += 1;
        Some(call)
    }

    /// Notes that a task has ended, and gives lanes to the groups that can have one now.
    pub fn end(
        &mut self,
        number: u64,
        lane_at: Option<Place>,
        ending: std::result::Result<Ending<J::Item>, Box<dyn Any + Send>>,
    ) {
        let call = &mut self.calls[(number - self.first_call) as usize];
        call.unfinished -= 1;
        if let Some(place) = lane_at {
            *self.lanes_in_use.entry(place).or_default() -= 1;
            self.reserved.remove(&place);
        }
        match ending {
            Err(panic) => call.panic = Some(panic),
            Ok(Ending { recorder, following }) => {
                call.branches.extend(recorder.enabled().then_some(recorder));
                call.unfinished += following.len();
                for group in following {
                    let queue = self.queued.entry(group.place).or_default();
                    let after_older_calls = queue.partition_point(|&(other, _)| other <= number);
                    queue.insert(after_older_calls, (number, group));
                }
            }
        }
        if call.unfinished == 0 && call.session.recorder.enabled() {
            call.ended = Instant::now();
        }
        self.assign_lanes();
    }

    pub fn note_timeout(&mut self, place: Place, error: &Error) {
        self.calls.iter_mut().for_each(|call| call.timeouts.push((place, error.clone())));
    }

    /// The GPUs are served first, so that they work while the host does.
    fn assign_lanes(&mut self) {
        let mut queued = std::mem::take(&mut self.queued);
        for (&wanted, queue) in queued.iter_mut().rev() {
            while let Some((_, first)) = queue.front()
                && let Some(place) = self.free_place(wanted, first.most_lanes)
                && let Some((number, group)) = queue.pop_front()
            {
                self.assign(number, group, place, queue.len());
            }
        }
        self.queued = queued;
    }

    /// The least busy back end of those that `wanted` allows, if it has a lane to spare.
    fn free_place(&self, wanted: Place, most_lanes: usize) -> Option<Place> {
        let in_use = |place: &Place| self.lanes_in_use.get(place).copied().unwrap_or(0);
        let has_lane = |place: &Place| {
            in_use(place) < self.fleet.station(*place).capacity.lanes.min(most_lanes)
                && !self.reserved.contains(place)
        };
        if wanted != Place::AnyGpu {
            return Some(wanted).filter(has_lane);
        }
        let gpus = (0..self.fleet.gpu_stations().len()).map(Place::Gpu);
        let working = gpus.filter(|&place| self.fleet.station(place).failure.get().is_none());
        working.filter(has_lane).min_by_key(in_use)
    }

    fn assign(&mut self, number: u64, group: Group<J::Item>, place: Place, queued: usize) {
        let call = &self.calls[(number - self.first_call) as usize];
        let in_use = self.lanes_in_use.entry(place).or_default();
        *in_use += 1;
        self.reserved.extend(group.runs_alone().then_some(place));
        let assignment = Assignment {
            ticket: self.fleet.station(place).lend(group.bytes),
            group,
            place,
            neighbours: *in_use - 1,
            queued,
            timeout: call.timeouts.iter().find(|(at, _)| *at == place).map(|it| it.1.clone()),
        };
        let (job, fleet) = (call.job.clone(), self.fleet.clone());
        self.ready.push_back(Task::of_group(number, call.branch(), job, fleet, assignment));
    }
}
