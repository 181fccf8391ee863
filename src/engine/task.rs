//! One piece of a call, which runs until it has to wait for a device and goes on from there later.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::fleet::{Fleet, Place};
use super::job::{Abandoned, Group, Job, Seat, Wait};
use super::station::Ticket;
use crate::backend::{Lane, Session, Signal, is_device_failure};
use crate::error::{Error, ErrorKind, Result};
use crate::memory;
use crate::profile::Recorder;
use crate::runtime::{Workers, lock};

pub struct Task<'a, Item> {
    /// The number of its call.
    pub call: u64,
    /// Where it has a lane, if it has one.
    pub lane_at: Option<Place>,
    pub workers: Workers,
    pub wait: Arc<Mutex<Wait>>,
    future: Pin<Box<dyn Future<Output = Ending<Item>> + Send + 'a>>,
}

pub struct Ending<Item> {
    pub recorder: Recorder,
    pub following: Vec<Group<Item>>,
}

pub enum Progress<Item> {
    Waits(Arc<dyn Signal>),
    Ended(Ending<Item>),
    Panicked(Box<dyn Any + Send>),
}

/// A group, and the lane that it has been given.
pub struct Assignment<J: Job> {
    pub group: Group<J::Item>,
    pub place: Place,
    pub ticket: Ticket<J::Lane>,
    pub neighbours: usize,
    pub queued: usize,
    /// The error, if the lane's GPU has already timed out during this call.
    pub timeout: Option<Error>,
}

impl<'a, Item: Send + Sync + 'a> Task<'a, Item> {
    /// A step that needs no lane.
    pub fn without_lane(
        call: u64,
        mut session: Session,
        step: impl FnOnce(&mut Session) -> Vec<Group<Item>> + Send + 'a,
    ) -> Self {
        let workers = session.workers.clone();
        let future = Box::pin(async move {
            let following = session.turn(step);
            Ending { recorder: session.recorder, following }
        });
        Self { call, lane_at: None, workers, wait: Arc::default(), future }
    }

    pub fn of_group<J: Job<Item = Item> + 'a>(
        call: u64,
        session: Session,
        job: Arc<J>,
        fleet: Arc<Fleet<J::Lane>>,
        assignment: Assignment<J>,
    ) -> Self {
        let (workers, wait) = (session.workers.clone(), Arc::<Mutex<Wait>>::default());
        let (lane_at, own_wait) = (Some(assignment.place), wait.clone());
        let future =
            Box::pin(async move { run_group(&*job, &fleet, assignment, session, own_wait).await });
        Self { call, lane_at, workers, wait, future }
    }

    pub fn advance(&mut self) -> Progress<Item> {
        let poll = || self.future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(Poll::Ready(ending)) => Progress::Ended(ending),
            Ok(Poll::Pending) => match std::mem::take(&mut *lock(&self.wait)) {
                Wait::For(signal) => Progress::Waits(signal),
                Wait::None | Wait::Over(_) => unreachable!("a task waits only for its lane"),
            },
            Err(panic) => Progress::Panicked(panic),
        }
    }
}

async fn run_group<J: Job>(
    job: &J,
    fleet: &Fleet<J::Lane>,
    Assignment { group, place, ticket, neighbours, queued, timeout }: Assignment<J>,
    mut session: Session,
    wait: Arc<Mutex<Wait>>,
) -> Ending<J::Item> {
    session.recorder.work();
    let (station, bay) = (fleet.station(place), ticket.bay);
    if group.runs_alone() {
        station.free_idle_lanes();
    }
    let (outcome, abandoned) = match station.redeem(ticket) {
        Err(error) => (Err(error), None),
        Ok(lane) => {
            let mut seat = Seat { lane, session, place, neighbours, queued, wait, abandoned: None };
            let outcome = match timeout.map_or_else(|| seat.session.workers.go_on(), Err) {
                Ok(()) => run_in_lane(job, &group.items, &mut seat).await,
                Err(error) => Err(error),
            };
            if seat.abandoned == Some(Abandoned::Running) {
                job.input_owners(&group.items).into_iter().for_each(|it| seat.lane.keep(it));
            }
            station.park(bay, seat.lane);
            session = seat.session;
            (outcome, seat.abandoned)
        }
    };
    let left_running = abandoned == Some(Abandoned::Running);
    let following = outcome.unwrap_or_else(|error| {
        second_try(fleet, group, place, &error).unwrap_or_else(|items| {
            job.fail(&items, &error, left_running);
            Vec::new()
        })
    });
    session.recorder.pause();
    Ending { recorder: session.recorder, following }
}

async fn run_in_lane<J: Job>(
    job: &J,
    items: &[J::Item],
    seat: &mut Seat<J::Lane>,
) -> Result<Vec<Group<J::Item>>> {
    // The lane may still be running work that an earlier call gave up on. That work uses none of this
    // call's memory.
    seat.lane_is_idle().await.inspect_err(|_| seat.abandoned = None)?;
    seat.lane.reset();
    memory::check_memory_available(0)?;
    let outcome = job.run(items, seat).await;
    if seat.abandoned.is_none() {
        // A step that failed can have left work running that reads the caller's memory.
        let drained = seat.lane_is_idle().await;
        return outcome.and_then(|following| drained.map(|()| following));
    }
    outcome
}

/// After an error, returns the groups in which to retry the items, or the items themselves if a retry
/// cannot help.
fn second_try<L: Lane + ?Sized, Item>(
    fleet: &Fleet<L>,
    mut group: Group<Item>,
    ran_at: Place,
    error: &Error,
) -> std::result::Result<Vec<Group<Item>>, Vec<Item>> {
    // Other users of the device can leave less of its memory than was counted on.
    if error.kind() == ErrorKind::Limit && group.items.len() > 1 {
        let later = Group { items: group.items.split_off(group.items.len() / 2), ..group };
        return Ok(vec![group, later]);
    }
    // The codec's other lanes may be holding the memory, so retry with the back end to this group
    // alone.
    if error.is_out_of_memory() && ran_at != Place::Host && !group.runs_alone() {
        return Ok(vec![Group { most_lanes: 1, ..group }]);
    }
    if let Place::Gpu(position) = ran_at
        && is_device_failure(error)
        && fleet.retire(position, error)
        && group.place == Place::AnyGpu
    {
        return Ok(vec![group]);
    }
    Err(group.items)
}
