//! What the scheduler needs to know of a call, and what it gives each group of images to work with.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use super::fleet::Place;
use crate::backend::{Lane, Session, Signal};
use crate::error::{Error, Result};
use crate::image::Owner;
use crate::runtime::lock;

/// The work of one call. It keeps its own results, since its groups run on any thread.
pub trait Job: Send + Sync {
    type Lane: Lane + ?Sized;
    /// What a group is made of: usually an image.
    type Item: Send + Sync;

    /// Looks at the inputs, and cuts them into groups.
    fn begin(&self, session: &mut Session) -> Vec<Group<Self::Item>>;

    /// Takes a group through a lane's steps, and gives the groups that have to follow it. After an
    /// error the same items may be run again, in halves or on another GPU.
    fn run(
        &self,
        items: &[Self::Item],
        seat: &mut Seat<Self::Lane>,
    ) -> impl Future<Output = Result<Vec<Group<Self::Item>>>> + Send;

    /// Gives `error` to the items that have no result yet. With `left_running`, the GPU may still
    /// come to use their memory.
    fn fail(&self, items: &[Self::Item], error: &Error, left_running: bool);

    /// What keeps the items' input in host memory, where the job owns it. A GPU reads pinned input
    /// where it lies, so that has to outlive work which the call gives up on.
    fn input_owners(&self, _items: &[Self::Item]) -> Vec<Owner> {
        Vec::new()
    }

    /// Whether anything has to be done again before the results are handed over.
    fn has_second_thoughts(&self) -> bool {
        false
    }

    /// The groups that do it again.
    fn revisit(&self, _session: &mut Session) -> Vec<Group<Self::Item>> {
        Vec::new()
    }
}

/// Images that share a lane, and with it their launches and memory.
pub struct Group<Item> {
    pub place: Place,
    /// About what it takes in its lane.
    pub bytes: u64,
    /// It waits until fewer lanes than this are in use there, which bounds their memory.
    pub most_lanes: usize,
    pub items: Vec<Item>,
}

impl<Item> Group<Item> {
    /// Whether it has its back end to itself, with all of the memory.
    pub fn runs_alone(&self) -> bool {
        self.most_lanes == 1
    }

    /// A group that takes little memory in its lane.
    pub fn of(place: Place, item: Item) -> Self {
        Self { place, bytes: 0, most_lanes: usize::MAX, items: vec![item] }
    }
}

/// A group's lane, for as long as the group runs.
pub struct Seat<L: ?Sized> {
    pub lane: Box<L>,
    pub session: Session,
    /// Where the lane is. Never [`Place::AnyGpu`].
    pub place: Place,
    /// The other groups that had a lane there when it got its own.
    pub neighbours: usize,
    /// Those that were still waiting for one.
    pub queued: usize,
    pub(super) wait: Arc<Mutex<Wait>>,
    /// Set by a wait that ended before the lane's signal came.
    pub(super) abandoned: Option<Abandoned>,
}

/// What passes between a group that waits and the scheduler.
#[derive(Default)]
pub(super) enum Wait {
    #[default]
    None,
    For(Arc<dyn Signal>),
    Over(std::result::Result<(), (Error, Abandoned)>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Abandoned {
    /// The device reported an error, which ends its work.
    Failed,
    /// The wait took too long, or was cancelled.
    Running,
}

impl<L: Lane + ?Sized> Seat<L> {
    /// Leaves the thread to other groups until the device has done the lane's work.
    pub async fn lane_is_idle(&mut self) -> Result<()> {
        let Some(signal) = self.lane.pending() else { return Ok(()) };
        *lock(&self.wait) = Wait::For(signal);
        self.session.recorder.pause();
        let wait = &self.wait;
        let outcome = poll_fn(|_| {
            let mut wait = lock(wait);
            match std::mem::take(&mut *wait) {
                Wait::Over(outcome) => Poll::Ready(outcome),
                unfinished => {
                    *wait = unfinished;
                    Poll::Pending
                }
            }
        });
        let outcome = outcome.await;
        self.session.recorder.work();
        outcome.map_err(|(error, abandoned)| {
            self.abandoned = Some(abandoned);
            error
        })
    }
}
