//! What the scheduler needs to know of a call, and what it gives each group of images to work with.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use super::fleet::Place;
use crate::backend::{Lane, Session, Signal};
use crate::error::{Error, Result};
use crate::image::Owner;
use crate::runtime::lock;

/// The work of one call. It keeps its own results, since its groups run on any thread. To *settle* an
/// image is to store its result.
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

    /// The owners of the items' input in host memory, if the job owns that input. A GPU reads pinned
    /// input in place, so the input has to outlive any work that the call gives up on.
    fn input_owners(&self, _items: &[Self::Item]) -> Vec<Owner> {
        Vec::new()
    }

    /// Whether anything has to be done again before the results are handed over.
    fn has_second_thoughts(&self) -> bool {
        false
    }

    /// The groups that redo the work which [`has_second_thoughts`](Self::has_second_thoughts) found.
    fn revisit(&self, _session: &mut Session) -> Vec<Group<Self::Item>> {
        Vec::new()
    }
}

/// Images that share a lane, and with it their launches and memory.
pub struct Group<Item> {
    pub place: Place,
    /// About how much memory the group needs in its lane.
    pub bytes: u64,
    /// The group waits until its back end has fewer lanes than this in use, which bounds the lanes'
    /// memory.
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
    /// How many other groups had a lane on this back end when this group got its own.
    pub neighbours: usize,
    /// How many groups were still waiting for a lane at that time.
    pub queued: usize,
    pub(super) wait: Arc<Mutex<Wait>>,
    /// Set by a wait that ended before the lane's signal came.
    pub(super) abandoned: Option<Abandoned>,
}

/// The state of a group's wait for its device, shared between the group and the scheduler.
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
