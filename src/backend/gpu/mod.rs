//! Runs the plan's jobs on a GPU. The layout and staging code here serves both `cuda` and `wgpu`. The
//! lanes and the timing serve only an API that has device addresses, and so can implement
//! [`Driver`](driver::Driver).
//!
//! A group's *payload* is its uploaded input: coded bytes, or pixels to encode. Its *arena* is the
//! device memory that holds its coefficients. These are *narrow* if two share a 32-bit word, and
//! *long* if each takes two words.

mod clock;
mod command;
mod copying;
pub mod cuda;
mod decode;
mod driver;
mod encode;
mod kernels;
mod memory;
mod payload;
mod queue;
mod surfaces;
mod timer;
mod transcode;
mod wavelet;
#[cfg_attr(not(feature = "wgpu"), path = "wgpu/left_out.rs")]
pub mod wgpu;

use std::sync::Arc;

use self::clock::Clock;
use self::decode::GpuDecodeLane;
use self::driver::Driver;
use self::encode::{GpuEncodeLane, OutputPool};
use self::surfaces::SurfacePool;
use self::transcode::GpuTranscodeLane;
use super::{Backend, Capacity, DecodeLane, Device, DeviceImage, EncodeLane, Fence, TranscodeLane};
use crate::error::Result;
use crate::image::PixelFormat;
use crate::runtime::Workers;

const LANES: usize = 32;
const LANES_FOR_LARGE_IMAGES: usize = 16;
/// Encoding uses fewer lanes. Groups that share the GPU all finish late, and the link has nothing to
/// download until the first has finished.
const LANES_FOR_ENCODING_LARGE_IMAGES: usize = 8;
const LEAST_SAMPLES: u64 = 6 << 20;
const LEAST_IMAGES: u64 = 32;
const MOST_SAMPLES: u64 = 192 << 20;
/// A smaller file is not prefetched: uploading it takes less time than the host needs for a separate
/// submission.
const LEAST_PREFETCHED_BYTES: usize = 1 << 20;
/// The device memory that a sample takes in decoding: as a coefficient, in the intermediate wavelet
/// levels, and as coded bytes.
const DECODING_BYTES_PER_SAMPLE: u64 = 7;
/// The device memory that a sample takes in encoding. It is more than in decoding, since each block
/// has room for its worst case.
const ENCODING_BYTES_PER_SAMPLE: u64 = 12;
/// The device memory that a sample takes in transcoding: as a quantised sample, and as decoded
/// bit-planes, whose memory the encoder then reuses for its output.
const TRANSCODING_BYTES_PER_SAMPLE: u64 = 7;

/// The options of a codec that concern its GPUs.
#[derive(Clone, Copy)]
pub struct Settings {
    pub max_memory: u64,
    pub unfused: bool,
    /// Whether encoded blocks get SigProp and MagRef passes.
    pub refine: bool,
}

/// One GPU, and what a codec's lanes share on it.
#[derive(Clone)]
struct Gpu<D: Driver> {
    driver: D,
    fused: bool,
    refine: bool,
    clock: Arc<Clock<D>>,
    surfaces: Arc<SurfacePool<D>>,
    outputs: Arc<OutputPool<D>>,
}

impl<D: Driver> Gpu<D> {
    fn new(driver: D, Settings { max_memory, unfused, refine }: Settings) -> Self {
        Self {
            driver,
            fused: !unfused,
            refine,
            clock: Arc::new(Clock::new(driver)),
            surfaces: SurfacePool::new(driver, max_memory),
            outputs: OutputPool::new(driver, max_memory),
        }
    }

    fn capacity_at(&self, bytes_per_sample: u64) -> Capacity {
        Capacity {
            lanes: LANES,
            lanes_for_large_images: LANES_FOR_LARGE_IMAGES,
            least_samples: LEAST_SAMPLES,
            least_images: LEAST_IMAGES,
            most_samples: MOST_SAMPLES,
            bytes_per_sample,
            least_prefetched_bytes: LEAST_PREFETCHED_BYTES,
            // The other half is left for the pixels, and for other users of the device.
            memory: self.driver.properties().memory_bytes / 2,
        }
    }
}

impl<D: Driver> Backend<dyn DecodeLane> for Gpu<D> {
    fn capacity(&self) -> Capacity {
        self.capacity_at(DECODING_BYTES_PER_SAMPLE)
    }

    fn new_lane(&self, number: u32) -> Result<Box<dyn DecodeLane>> {
        Ok(Box::new(GpuDecodeLane::new(self.clone(), number)?))
    }

    fn device(&self) -> Option<&dyn Device> {
        Some(self)
    }
}

impl<D: Driver> Backend<dyn EncodeLane> for Gpu<D> {
    fn capacity(&self) -> Capacity {
        Capacity {
            lanes_for_large_images: LANES_FOR_ENCODING_LARGE_IMAGES,
            ..self.capacity_at(ENCODING_BYTES_PER_SAMPLE)
        }
    }

    fn new_lane(&self, number: u32) -> Result<Box<dyn EncodeLane>> {
        Ok(Box::new(GpuEncodeLane::new(self.clone(), number)?))
    }

    fn device(&self) -> Option<&dyn Device> {
        Some(self)
    }
}

impl<D: Driver> Backend<dyn TranscodeLane> for Gpu<D> {
    fn capacity(&self) -> Capacity {
        self.capacity_at(TRANSCODING_BYTES_PER_SAMPLE)
    }

    fn new_lane(&self, number: u32) -> Result<Box<dyn TranscodeLane>> {
        Ok(Box::new(GpuTranscodeLane::new(self.clone(), number)?))
    }
}

impl<D: Driver> Device for Gpu<D> {
    fn new_images(&self, formats: &[&PixelFormat]) -> Vec<Result<DeviceImage>> {
        let sizes = Vec::from_iter(formats.iter().map(|format| format.byte_len() as usize));
        let surfaces = self.surfaces.take(&sizes).zip(formats);
        surfaces.map(|(surface, &format)| Ok(DeviceImage::new(format.clone(), surface?))).collect()
    }

    fn fence(&self, stream: usize, workers: &Workers) -> Result<Fence> {
        // SAFETY: whoever made the device memory vouched for its stream.
        Ok(Arc::new(unsafe { self.driver.mark_when_possible(stream, || workers.go_on())? }))
    }
}
