//! The steps by which the engine drives a lane. Unless a step says otherwise, it begins only once the
//! signal of the step before has come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Fence, Session};
use crate::codestream::{Assembly, CodedBlock, RecodedBlock};
use crate::error::{Error, Result};
use crate::image::{DeviceMemory, Encoded, Image, Owner, Pitch};
use crate::plan::{EncodeFault, EncodeWork, Goal, Histogram, ImageWork, Recoding};

/// How long to wait for a device that finishes no work. The drivers' own waits have no time limit,
/// which is why devices are polled.
pub const WAIT_LIMIT: Duration = Duration::from_secs(30);

/// Tells when a device has done a lane's work.
pub trait Signal: Send + Sync {
    fn has_come(&self) -> Result<bool>;

    /// When the device last finished any work. Given only if this lane's work queues behind that of
    /// other lanes.
    fn last_answer(&self) -> Option<Instant> {
        None
    }

    /// Whether the device has finished no work for longer than [`WAIT_LIMIT`], in a wait that began
    /// at `start`.
    fn is_overdue(&self, start: Instant) -> bool {
        self.last_answer().map_or(start, |answer| answer.max(start)).elapsed() > WAIT_LIMIT
    }

    /// The error for a device that is overdue.
    fn no_answer(&self) -> Error {
        super::no_answer(WAIT_LIMIT.as_secs())
    }
}

pub trait Lane: Send + 'static {
    /// The signal for the lane's unfinished work, or `None` if none can still be running. While work
    /// may be running, the lane keeps alive the owners of all device memory that it was given.
    fn pending(&self) -> Option<Arc<dyn Signal>> {
        None
    }

    /// Keeps `owner` alive until the next [`reset`](Self::reset).
    fn keep(&mut self, _owner: Owner) {}

    /// Forgets the last group, whether or not its steps were completed.
    fn reset(&mut self) {}

    /// Has the device wait for `fence` before the work of the next step.
    fn follow(&mut self, _fence: Fence) {}
}

/// Where an image's pixels go.
pub enum Target<'a> {
    Host(&'a mut [u8], Pitch),
    Device(&'a DeviceMemory),
}

/// The steps of decoding. If a target is in the back end's own memory, its plan includes the target's
/// pitch, and the lane writes it directly. If the pixels have to be copied between host and device,
/// the plan has no pitch, and the copy applies it.
pub trait DecodeLane: Lane {
    /// Starts copying files to the device while their packet headers are still being read, and
    /// returns each file's offset there. `start` may be called before the copy is done.
    fn prefetch(&mut self, _files: &[&[u8]], _session: &mut Session) -> Result<Vec<usize>> {
        unreachable!("the back end's capacity asks for no prefetching")
    }

    /// Starts decoding a group. `prefetched` has the offsets that `prefetch` returned, if it was
    /// called. `rivals` is the number of other groups that the back end has or is about to get.
    fn start(
        &mut self,
        work: &[ImageWork],
        targets: &mut [Target],
        prefetched: Option<&[usize]>,
        rivals: usize,
        session: &mut Session,
    ) -> Result<()>;

    /// Returns each image's outcome. `targets` and `work` are those that `start` was given, but
    /// `work` no longer has its tiles.
    fn finish(
        &mut self,
        work: &[ImageWork],
        targets: &mut [Target],
        session: &mut Session,
    ) -> Result<Vec<Result<()>>>;

    /// Copies pixels that the host has decoded to the lane's device. It is followed by `finish` with
    /// an empty `work`.
    fn upload(
        &mut self,
        _images: &[(&Image, &DeviceMemory)],
        _session: &mut Session,
    ) -> Result<()> {
        unreachable!("a back end without a device is given nothing to upload")
    }
}

/// The result of coding a group's blocks.
pub struct Coded<'a> {
    /// The blocks' lengths, image by image and tile by tile.
    pub blocks: &'a [CodedBlock],
    pub faults: Vec<Option<EncodeFault>>,
}

/// Selects one of an encoding lane's two sets of buffers. With two, the lane can keep a group's
/// coefficients while it tries whether lossless coding fits a target size.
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

    /// Each image's histogram. Call it after `start` with [`Goal::Measure`].
    fn histograms(&mut self, space: Workspace, session: &mut Session) -> Result<Vec<Histogram>>;

    /// Codes the kept coefficients with the steps that `work` has now.
    fn recode(
        &mut self,
        space: Workspace,
        work: &[EncodeWork],
        session: &mut Session,
    ) -> Result<()>;

    /// The blocks' lengths and the images' faults. Call it after `start` with [`Goal::Code`], or
    /// after `recode`.
    fn coded(&mut self, space: Workspace, session: &mut Session) -> Result<Coded<'_>>;

    /// Moves the blocks to their offsets in the files. An image whose entry in `files` is `None` is
    /// skipped.
    fn assemble(
        &mut self,
        space: Workspace,
        files: &[Option<Assembly>],
        session: &mut Session,
    ) -> Result<()>;

    /// Writes the headers, and returns a file for each entry of `files` that is not `None`.
    fn finish(
        &mut self,
        space: Workspace,
        files: Vec<Option<Assembly>>,
        session: &mut Session,
    ) -> Result<Vec<Encoded>>;
}

pub trait TranscodeLane: Lane {
    /// Decodes the blocks and codes them again. `rivals` means the same as for a [`DecodeLane`].
    fn start(&mut self, work: &[&Recoding], rivals: usize, session: &mut Session) -> Result<()>;

    /// For each codestream, what its packet headers are to say of each block.
    fn coded(
        &mut self,
        work: &[&Recoding],
        session: &mut Session,
    ) -> Result<Vec<Result<Vec<RecodedBlock>>>>;

    /// Starts moving the blocks to their offsets in the new codestreams. Each of `files` comes with
    /// its index in `work`.
    fn assemble(&mut self, _files: &[(usize, Assembly)], _session: &mut Session) -> Result<()> {
        Ok(())
    }

    /// Returns the bytes of each codestream in `files`.
    fn finish(
        &mut self,
        files: &[(usize, Assembly)],
        session: &mut Session,
    ) -> Vec<Result<Vec<u8>>>;
}
