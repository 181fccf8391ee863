//! Takes the caller's bytes to the device: coded blocks to decode, or pixels to encode.

use std::ops::Range;

use super::Gpu;
use super::command::Command;
use super::copying::{Piece, copy_in_parallel, copy_past_the_cache, pieces_into};
use super::driver::Driver;
use super::memory::Mirror;
use super::queue::{Part, Queue};
use crate::backend::Session;
use crate::error::Result;
use crate::memory;
use crate::profile::Activity;

/// A pinned piece of this size or more is uploaded from where it lies. For a smaller one, a separate
/// upload costs more than staging it with the rest.
const LEAST_DIRECT_BYTES: usize = 256 << 10;
/// Kernels read whole aligned vectors, which can reach a little past the last byte.
const SLACK: usize = 16;
/// The most parts that [`Payload::send`] uploads in. More parts would start the link sooner, but each
/// costs the host a submission, which undoes that gain.
const MOST_EARLY_UPLOADS: usize = 2;
const LEAST_EARLY_BYTES: usize = 2 << 20;

pub struct Payload<D: Driver> {
    buffers: Mirror<D>,
}

/// How a list of pieces, sorted by their offsets, gets to the device.
struct Route<'a> {
    /// Pieces that are in pinned memory already.
    direct: Vec<Piece<'a>>,
    staged: Vec<Piece<'a>>,
    /// The stretches of the payload that the staged pieces lie in.
    stretches: Vec<Range<usize>>,
}

impl<'a> Route<'a> {
    fn of(pieces: &[Piece<'a>], driver: impl Driver) -> Result<Self> {
        let (direct, stretches) = Default::default();
        let mut route = Self { direct, staged: memory::with_capacity(pieces.len())?, stretches };
        let mut follows_staged = false;
        for &(bytes, place) in pieces {
            if bytes.len() >= LEAST_DIRECT_BYTES && driver.is_pinned(bytes) {
                route.direct.push((bytes, place));
                follows_staged = false;
                continue;
            }
            route.staged.push((bytes, place));
            match route.stretches.last_mut().filter(|_| follows_staged) {
                Some(stretch) => stretch.end = place + bytes.len(),
                None => route.stretches.push(place..place + bytes.len()),
            }
            follows_staged = true;
        }
        Ok(route)
    }

    fn staged_end(&self) -> usize {
        self.stretches.last().map_or(0, |stretch| stretch.end)
    }
}

impl<D: Driver> Payload<D> {
    pub fn new(driver: D) -> Self {
        Self { buffers: Mirror::empty(driver) }
    }

    /// The payload's device address. Valid after [`stage`](Self::stage) or [`send`](Self::send).
    pub fn address(&self) -> u64 {
        self.buffers.address(0)
    }

    /// Stages the pieces, and returns the commands that upload them. The pieces have to stay valid
    /// until those commands have run.
    pub fn stage(
        &mut self,
        gpu: &Gpu<D>,
        pieces: &[Piece],
        session: &mut Session,
    ) -> Result<Vec<Command>> {
        let route = self.make_room(gpu, pieces, session)?;
        self.copy(&route.staged, session)?;
        let staged = route
            .stretches
            .iter()
            .map(|it| self.buffers.upload(Activity::PayloadUpload, it.clone()));
        Ok(self.direct_uploads(&route).chain(staged).collect())
    }

    /// Stages the pieces and submits their uploads, in a few parts, so that the link is at work
    /// while the later ones are staged.
    ///
    /// # Safety
    /// The pieces must outlive the queue's work.
    pub unsafe fn send(
        &mut self,
        gpu: &Gpu<D>,
        pieces: &[Piece],
        queue: &mut Queue<D>,
        session: &mut Session,
    ) -> Result<()> {
        let route = self.make_room(gpu, pieces, session)?;
        let end = route.staged_end();
        let parts = (end / LEAST_EARLY_BYTES).clamp(1, MOST_EARLY_UPLOADS);
        let mut uploads = Vec::from_iter(self.direct_uploads(&route));
        for part in 0..parts {
            let share = end * part / parts..end * (part + 1) / parts;
            let within = |range: Range<usize>| {
                Some(range.start.max(share.start)..range.end.min(share.end))
                    .filter(|it| !it.is_empty())
            };
            let own = route.staged.iter().filter_map(|&(bytes, place)| {
                let range = within(place..place + bytes.len())?;
                Some((&bytes[range.start - place..range.end - place], range.start))
            });
            self.copy(&memory::collect(own)?, session)?;
            let stretches = route.stretches.iter().cloned().filter_map(within);
            uploads.extend(stretches.map(|it| self.buffers.upload(Activity::PayloadUpload, it)));
            // SAFETY: the buffers are kept, and the caller vouches for the direct pieces.
            unsafe {
                queue.submit(Part::EarlyUpload(part), uploads.drain(..), &mut session.recorder)?
            };
        }
        Ok(())
    }

    fn make_room<'a>(
        &mut self,
        gpu: &Gpu<D>,
        pieces: &[Piece<'a>],
        session: &mut Session,
    ) -> Result<Route<'a>> {
        session.recorder.host(Activity::Alloc, || {
            let route = Route::of(pieces, gpu.driver)?;
            let end = pieces.last().map_or(0, |(bytes, place)| place + bytes.len());
            self.buffers.host.reserve(route.staged_end())?;
            gpu.surfaces.with_room(|| self.buffers.device.reserve(end + SLACK))?;
            Ok(route)
        })
    }

    fn direct_uploads(&self, route: &Route) -> impl Iterator<Item = Command> {
        route.direct.iter().map(|&(bytes, place)| {
            let (host, device) = (bytes.as_ptr().expose_provenance(), self.buffers.address(place));
            Command::upload(Activity::PayloadUpload, host, device, bytes.len())
        })
    }

    fn copy(&mut self, pieces: &[Piece], session: &mut Session) -> Result<()> {
        copy_in_parallel(
            pieces_into(pieces, self.buffers.host.bytes_mut()),
            copy_past_the_cache,
            session,
        )
    }
}
