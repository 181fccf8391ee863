//! One back end of a codec, and the lanes that it keeps between calls.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use crate::backend::{Backend, Capacity, Lane};
use crate::error::{Error, Result};
use crate::runtime::lock;

/// How often the clean-up thread checks whether GPU work that outlived its codec has ended.
const REAPING_INTERVAL: Duration = Duration::from_millis(10);

pub struct Station<L: Lane + ?Sized> {
    pub capacity: Capacity,
    /// The error for which this GPU was retired. It then gets no work that another GPU can do.
    pub failure: OnceLock<Error>,
    /// `None` only while the station is dropped.
    backend: Option<Box<dyn Backend<L>>>,
    first_lane_number: u32,
    /// A slot for each lane, with the bytes of the largest group that the lane has run and so has
    /// memory for. The sizes only guide the choice of a lane, since a group of unopened images has to
    /// guess its size.
    bays: Mutex<Vec<(Bay<L>, u64)>>,
}

enum Bay<L: ?Sized> {
    Empty,
    Lent,
    Parked(Box<L>),
}

/// The right to use one bay's lane.
pub struct Ticket<L: ?Sized> {
    pub bay: usize,
    lane: Option<Box<L>>,
}

impl<L: Lane + ?Sized> Station<L> {
    /// `position` is the GPU's index among the codec's GPUs.
    pub fn new(backend: Box<dyn Backend<L>>, position: usize) -> Self {
        let capacity = backend.capacity();
        Self {
            capacity,
            failure: OnceLock::new(),
            backend: Some(backend),
            first_lane_number: (position * capacity.lanes) as u32,
            bays: Mutex::new((0..capacity.lanes).map(|_| (Bay::Empty, 0)).collect()),
        }
    }

    pub fn backend(&self) -> &dyn Backend<L> {
        self.backend.as_deref().expect("the station has not been dropped")
    }

    /// The free lane that best fits a group of `bytes`, since growing one takes milliseconds. The lane
    /// may still be running work that a call has given up on.
    pub fn lend(&self, bytes: u64) -> Ticket<L> {
        let mut bays = lock(&self.bays);
        let preference = |(bay, room): &(Bay<L>, u64)| match bay {
            Bay::Parked(lane) if lane.pending().is_none() => {
                Some((u8::from(*room < bytes), room.abs_diff(bytes)))
            }
            Bay::Empty => Some((2, 0)),
            Bay::Parked(_) => Some((3, 0)),
            Bay::Lent => None,
        };
        let free =
            bays.iter().enumerate().filter_map(|(index, bay)| Some((preference(bay)?, index)));
        // Add a bay if none is free: each stream of a codec may use as many lanes as the back end
        // declares.
        let bay = free.min().map_or(bays.len(), |(_, index)| index);
        if bay == bays.len() {
            bays.push((Bay::Empty, 0));
        }
        bays[bay].1 = bays[bay].1.max(bytes);
        let lane = match std::mem::replace(&mut bays[bay].0, Bay::Lent) {
            Bay::Parked(lane) => Some(lane),
            Bay::Empty | Bay::Lent => None,
        };
        Ticket { bay, lane }
    }

    /// Makes the lane if the bay has none yet. The lane has to be [parked](Self::park) afterwards.
    pub fn redeem(&self, Ticket { bay, lane }: Ticket<L>) -> Result<Box<L>> {
        let new = || self.backend().new_lane(self.first_lane_number + bay as u32);
        lane.map_or_else(new, Ok).inspect_err(|_| lock(&self.bays)[bay] = (Bay::Empty, 0))
    }

    pub fn park(&self, bay: usize, mut lane: Box<L>) {
        if lane.pending().is_none() {
            lane.reset();
        }
        lock(&self.bays)[bay].0 = Bay::Parked(lane);
    }

    pub fn free_idle_lanes(&self) {
        let take_if_idle = |bay: &mut (Bay<L>, u64)| {
            let is_idle = matches!(&bay.0, Bay::Parked(lane) if lane.pending().is_none());
            is_idle.then(|| std::mem::replace(bay, (Bay::Empty, 0)))
        };
        // Freeing can block, so the lanes are dropped after the lock is released.
        let _idle = Vec::from_iter(lock(&self.bays).iter_mut().filter_map(take_if_idle));
    }

    /// Lets go of what was kept alive for abandoned work, if that work has ended by now.
    pub fn release_finished(&self) {
        let take_if_pending = |(index, (bay, _)): (usize, &mut (Bay<L>, u64))| {
            let Bay::Parked(lane) = bay else { return None };
            let signal = lane.pending()?;
            let Bay::Parked(lane) = std::mem::replace(bay, Bay::Lent) else { return None };
            Some((index, lane, signal))
        };
        let pending =
            Vec::from_iter(lock(&self.bays).iter_mut().enumerate().filter_map(take_if_pending));
        for (bay, lane, signal) in pending {
            // An error shows again when the lane is next used.
            let _ = signal.has_come();
            self.park(bay, lane);
        }
    }
}

impl<L: Lane + ?Sized> Drop for Station<L> {
    /// While a GPU is stuck, freeing any of its memory would block. So if work is still running, a
    /// separate thread waits for it and frees the lanes.
    fn drop(&mut self) {
        let (bays, backend) = (std::mem::take(&mut *lock(&self.bays)), self.backend.take());
        let is_running = |(bay, _): &(Bay<L>, u64)| match bay {
            Bay::Parked(lane) => lane.pending().is_some_and(|it| it.has_come() == Ok(false)),
            Bay::Empty | Bay::Lent => false,
        };
        if bays.iter().any(is_running) {
            // If no thread can be started, the lanes are dropped here, and the driver blocks.
            let _ = std::thread::Builder::new().name("htscope-reaper".into()).spawn(move || {
                while bays.iter().any(is_running) {
                    std::thread::sleep(REAPING_INTERVAL);
                }
                drop((bays, backend));
            });
        }
    }
}
