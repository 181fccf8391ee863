//! What a back end can do, and how the engine drives it.
//!
//! A back end offers *lanes*. A lane takes one group of images at a time through a few steps, and
//! keeps its memory for the next group. A step may return while a device still works on it.

pub mod cpu;
mod device_image;
pub mod gpu;
mod lanes;

use std::any::Any;
use std::sync::Arc;

pub use self::cpu::{drop_faulty_blocks, time_each_block};
pub use self::device_image::{DeviceImage, Surface};
#[cfg(feature = "wgpu")]
use self::lanes::WAIT_LIMIT;
pub use self::lanes::{
    Coded, DecodeLane, EncodeLane, Lane, Signal, Target, TranscodeLane, Workspace,
};
use crate::error::{Error, ErrorKind, Phrase, Remedy, Result, Setting};
use crate::image::PixelFormat;
use crate::profile::{RanOn, Recorder};
use crate::runtime::Workers;

/// What every step of a lane needs.
pub struct Session {
    pub workers: Workers,
    pub recorder: Recorder,
}

impl Session {
    /// Runs `urgent` on this thread and `other` beside it. With one thread, `other` comes first.
    pub fn join<A, B: Send>(
        &mut self,
        urgent: impl FnOnce(&mut Self) -> A,
        other: impl FnOnce(&mut Self) -> B + Send,
    ) -> (A, B) {
        if self.workers.count() == 1 {
            let other = other(self);
            return (urgent(self), other);
        }
        let [mut own, mut beside] = [self.branch(), self.branch()];
        let results = self.workers.join(|| own.turn(urgent), || beside.turn(other));
        self.recorder.join(vec![own.recorder, beside.recorder]);
        results
    }

    /// A session for a part of the work that runs beside other parts. [`Recorder::join`] merges its
    /// records back.
    pub fn branch(&self) -> Self {
        Self { workers: self.workers.clone(), recorder: self.recorder.branch() }
    }

    /// Runs a branch's work in one stretch, and records that time as working time. It is for work
    /// that never has to pause and wait.
    pub fn turn<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        self.recorder.work();
        let result = work(self);
        self.recorder.pause();
        result
    }
}

/// A point in the work of one of the caller's streams. Only the device that made the fence can
/// interpret it.
pub type Fence = Arc<dyn Any + Send + Sync>;

/// What a kind of GPU can do beyond decoding HT blocks. It is known before any such GPU starts. The
/// CPU back end can do everything.
#[derive(Debug, Clone, Copy)]
pub struct Capabilities {
    /// The back end's name in messages.
    pub name: &'static str,
    /// The back end's name in reports.
    pub ran_on: RanOn,
    /// Whether it reads the code-blocks of Part 1.
    pub decodes_classic_blocks: bool,
    /// Whether it decodes floats, and samples of over 16 bits.
    pub decodes_deep_samples: bool,
    /// Whether pixels can be [copied to it](DecodeLane::upload).
    pub takes_pixels: bool,
}

/// How much work a back end takes at once.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    /// The number of groups that can be under way at once, so that host work, copies and kernels
    /// overlap.
    pub lanes: usize,
    /// The number of lanes for images that are large enough to be a group each, and so take much
    /// memory.
    pub lanes_for_large_images: usize,
    /// A group of fewer samples leaves some of the hardware idle.
    pub least_samples: u64,
    /// The number of images that are assumed to hold `least_samples`, as long as they have not been
    /// opened.
    pub least_images: u64,
    /// A group of more samples is no faster, and takes more memory.
    pub most_samples: u64,
    /// About the memory that a sample takes in a lane, counting all the forms in which it is stored.
    pub bytes_per_sample: u64,
    /// The size from which it pays to [prefetch](DecodeLane::prefetch) a file.
    pub least_prefetched_bytes: usize,
    /// The most memory that all lanes together may take. The codec's own budget applies as well.
    pub memory: u64,
}

/// Hardware that offers lanes of the kind `L`: for decoding, encoding or transcoding.
pub trait Backend<L: ?Sized>: Send + Sync {
    fn capacity(&self) -> Capacity;

    /// `number` tells the codec's lanes apart in reports.
    fn new_lane(&self, number: u32) -> Result<Box<L>>;

    /// The back end's GPU, or `None` if it works in host memory.
    fn device(&self) -> Option<&dyn Device> {
        None
    }
}

/// The memory of a back end's GPU.
pub trait Device: Sync {
    /// Makes an image for each format. A lane has to write their samples.
    fn new_images(&self, formats: &[&PixelFormat]) -> Vec<Result<DeviceImage>>;

    /// Makes a fence after the work that is now queued on `stream`, which is the stream of some
    /// [`DeviceMemory`](crate::image::DeviceMemory).
    fn fence(&self, stream: usize, workers: &Workers) -> Result<Fence>;
}

/// A kind of GPU. Starting one is slow, so the engine does that only when a call needs it.
pub trait GpuApi<L: ?Sized>: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Whether this process has started that device already, so that using it has no start-up cost.
    fn has_started(&self, device: usize) -> bool;

    fn start(&self, device: usize) -> Result<Box<dyn Backend<L>>>;
}

/// Whether the device is to blame, so that another one may succeed with the same images.
pub fn is_device_failure(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Cuda | ErrorKind::Wgpu)
}

#[cold]
pub fn no_answer(seconds: u64) -> Error {
    let cause = format!("the GPU has not answered for {seconds} s");
    let remedy = Remedy::new("see with nvidia-smi what else is using it").or(use_the_cpu());
    Error::new(ErrorKind::Cuda, cause, remedy)
}

/// The alternative that ends most remedies for a GPU's failure.
pub fn use_the_cpu() -> Phrase {
    ("use ", Setting::Backend.choice("cpu")).into()
}
