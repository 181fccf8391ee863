//! The steps by which a lane is driven. Each begins only when the last one's signal has come,
//! unless it says otherwise.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Fence, Session};
use crate::codestream::{Assembly, CodedBlock, RecodedBlock};
use crate::error::{Error, Result};
use crate::image::{DeviceMemory, Encoded, Image, Owner, Pitch};
use crate::plan::{EncodeFault, EncodeWork, Goal, Histogram, ImageWork, Recoding};

/// How long a device may be silent. The drivers' own waits have no limit, which is why they are polled.
pub const WAIT_LIMIT: Duration = Duration::from_secs(30);

/// Tells when a device has done a lane's work.
pub trait Signal: Send + Sync {
    fn has_come(&self) -> Result<bool>;

    /// When the device last finished any work, if this lane's work queues behind that of others.
    fn last_answer(&self) -> Option<Instant> {
        None
    }

    /// Whether a wait that began at `start` has met silence for longer than [`WAIT_LIMIT`].
    fn is_overdue(&self, start: Instant) -> bool {
        self.last_answer().map_or(start, |answer| answer.max(start)).elapsed() > WAIT_LIMIT
    }

    /// The error for a device that is overdue.
    fn no_answer(&self) -> Error {
        super::no_answer(WAIT_LIMIT.as_secs())
    }
}

pub trait Lane: Send + 'static {
    /// `None` if no work of the lane can still be running. Until then, the lane keeps alive the
    /// owners of all device memory that it was given.
    fn pending(&self) -> Option<Arc<dyn Signal>> {
        None
    }

    /// Keeps `owner` alive until the next [`reset`](Self::reset).
    fn keep(&mut self, _owner: Owner) {}

    /// Forgets the last group, however far it came.
    fn reset(&mut self) {}

    /// Has the device wait for `fence` before the work of the next step.
    fn follow(&mut self, _fence: Fence) {}
}

/// Where an image's pixels go.
pub enum Target<'a> {
    Host(&'a mut [u8], Pitch),
    Device(&'a DeviceMemory),
}

/// A lane writes the memory of its own back end as the plans say, pitch and all. For a target on
/// the other side of the link, the plan has no pitch, and the copy applies it.
pub trait DecodeLane: Lane {
    /// Starts copying files to the device while their packet headers are still being read, and
    /// gives their places there. `start` need not wait for it.
    fn prefetch(&mut self, _files: &[&[u8]], _session: &mut Session) -> Result<Vec<usize>> {
        unreachable!("the back end's capacity asks for no prefetching")
    }

    /// `prefetched` has the place of each image's file, if `prefetch` gave them. `rivals` are
    /// the other groups that the back end has or is about to get.
    fn start(
        &mut self,
        work: &[ImageWork],
        targets: &mut [Target],
        prefetched: Option<&[usize]>,
        rivals: usize,
        session: &mut Session,
    ) -> Result<()>;

    /// Gives each image's outcome. It takes the targets of `start`, and its work without the tiles.
    fn finish(
        &mut self,
        work: &[ImageWork],
        targets: &mut [Target],
        session: &mut Session,
    ) -> Result<Vec<Result<()>>>;

    /// Copies pixels that the host has decoded to the lane's device. `finish` follows, without work.
    fn upload(
        &mut self,
        _images: &[(&Image, &DeviceMemory)],
        _session: &mut Session,
    ) -> Result<()> {
        unreachable!("a back end without a device is given nothing to upload")
    }
}

/// What coding a group gave.
pub struct Coded<'a> {
    /// Image by image and tile by tile.
    pub blocks: &'a [CodedBlock],
    pub faults: Vec<Option<EncodeFault>>,
}

/// An encoding lane has two, so that it can keep a group's coefficients while it tries whether
/// lossless coding would fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Workspace {
    Main,
    Trial,
}

pub trait EncodeLane: Lane {
    fn start(
        &mut self,
        space: Workspace,
        work: &[EncodeWork],
        goal: Goal,
        session: &mut Session,
    ) -> Result<()>;

    /// After [`Goal::Measure`].
    fn histograms(&mut self, space: Workspace, session: &mut Session) -> Result<Vec<Histogram>>;

    /// Codes the kept coefficients with the steps that `work` has now.
    fn recode(
        &mut self,
        space: Workspace,
        work: &[EncodeWork],
        session: &mut Session,
    ) -> Result<()>;

    /// After [`Goal::Code`] or `recode`.
    fn coded(&mut self, space: Workspace, session: &mut Session) -> Result<Coded<'_>>;

    /// Moves the blocks to their places, for the images that have a file.
    fn assemble(
        &mut self,
        space: Workspace,
        files: &[Option<Assembly>],
        session: &mut Session,
    ) -> Result<()>;

    /// The files that there are, with their headers written.
    fn finish(
        &mut self,
        space: Workspace,
        files: Vec<Option<Assembly>>,
        session: &mut Session,
    ) -> Result<Vec<Encoded>>;
}

pub trait TranscodeLane: Lane {
    /// Decodes the blocks and codes them again. `rivals` are as for a [`DecodeLane`].
    fn start(&mut self, work: &[&Recoding], rivals: usize, session: &mut Session) -> Result<()>;

    /// For each codestream, what its packet headers are to say of each block.
    fn coded(
        &mut self,
        work: &[&Recoding],
        session: &mut Session,
    ) -> Result<Vec<Result<Vec<RecodedBlock>>>>;

    /// Starts moving the blocks to their places. Each new codestream comes with its place in `work`.
    fn assemble(&mut self, _files: &[(usize, Assembly)], _session: &mut Session) -> Result<()> {
        Ok(())
    }

    /// Gives those codestreams.
    fn finish(
        &mut self,
        files: &[(usize, Assembly)],
        session: &mut Session,
    ) -> Vec<Result<Vec<u8>>>;
}
