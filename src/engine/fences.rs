//! Orders a call's work after the work that the caller has queued for its device memory.

use super::fleet::{Fleet, Place};
use crate::backend::{Fence, Lane, Session};
use crate::error::{Error, Result};
use crate::image::DeviceMemory;
use crate::profile::Activity;

/// One fence for each of the caller's streams. They are made on the calling thread at the time of the
/// call.
#[derive(Default)]
pub struct Fences(Vec<Entry>);

struct Entry {
    device: Option<usize>,
    stream: Option<usize>,
    found: Result<(Place, Option<Fence>)>,
}

impl Fences {
    /// Starts the GPUs, unless `memories` is empty.
    pub fn new<'a, L: Lane + ?Sized>(
        memories: impl Iterator<Item = &'a DeviceMemory>,
        fleet: &Fleet<L>,
        Session { workers, recorder }: &mut Session,
    ) -> Self {
        let mut fences = Self::default();
        for memory in memories {
            if fences.position(memory).is_some() {
                continue;
            }
            let &DeviceMemory { device, stream, .. } = memory;
            let found = fleet.start_gpus(true, recorder).and_then(|_| {
                let place = fleet.place_of(device)?;
                let fence = |stream| {
                    recorder.host(Activity::Submit, || fleet.device(place).fence(stream, workers))
                };
                Ok((place, stream.map(fence).transpose()?))
            });
            fences.0.push(Entry { device, stream, found });
        }
        fences
    }

    /// The GPU that has to work on the memory.
    pub fn place_of(&self, memory: &DeviceMemory) -> Result<Place> {
        let entry = &self.0[self.position(memory).expect("every memory was given to `new`")];
        entry.found.as_ref().map(|&(place, _)| place).map_err(Error::clone)
    }

    pub fn hold_back<'a, L: Lane + ?Sized>(
        &self,
        lane: &mut L,
        memories: impl Iterator<Item = &'a DeviceMemory>,
    ) {
        let mut is_needed = vec![false; self.0.len()];
        memories.filter_map(|memory| self.position(memory)).for_each(|at| is_needed[at] = true);
        for (entry, _) in self.0.iter().zip(is_needed).filter(|&(_, is_needed)| is_needed) {
            if let Ok((_, Some(fence))) = &entry.found {
                lane.follow(fence.clone());
            }
        }
    }

    fn position(&self, memory: &DeviceMemory) -> Option<usize> {
        self.0.iter().position(|it| (it.device, it.stream) == (memory.device, memory.stream))
    }
}

/// The error for an image whose work is still queued on the GPU. If any of `memories` has no owner to
/// keep it alive, the message says that it is still in use.
pub fn while_in_use<'a>(
    error: &Error,
    mut memories: impl Iterator<Item = &'a DeviceMemory>,
) -> Error {
    match memories.any(|memory| memory.owner.is_none()) {
        true => error.clone().prefixed(
            "the device memory is still in use by queued work, so keep it until the GPU is idle: ",
        ),
        false => error.clone(),
    }
}
