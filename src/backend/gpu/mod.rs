//! Runs the plan's jobs on a GPU. The layout, staging and timing here serve any API that can be a
//! [`Driver`](driver::Driver).

mod clock;
mod command;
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
mod wavelet;

use std::sync::Arc;

use self::clock::Clock;
use self::decode::GpuDecodeLane;
use self::driver::Driver;
use self::encode::{GpuEncodeLane, OutputPool};
use self::surfaces::SurfacePool;
use super::{Backend, Capacity, DecodeLane, Device, DeviceImage, EncodeLane, Fence};
use crate::error::Result;
use crate::image::PixelFormat;
use crate::runtime::Workers;

pub fn tune(name: &str, default: usize) -> usize {
    std::env::var(name).ok().and_then(|it| it.parse().ok()).unwrap_or(default)
}

const LANES: usize = 8;
const LEAST_SAMPLES: u64 = 8 << 20;
const MOST_SAMPLES: u64 = 192 << 20;
/// As a coefficient, in the levels between, and coded.
const DECODING_BYTES_PER_SAMPLE: u64 = 7;
/// The same, with room for each block's worst case.
const ENCODING_BYTES_PER_SAMPLE: u64 = 12;

/// What a codec's options say to its GPUs.
#[derive(Clone, Copy)]
pub struct Settings {
    pub max_memory: u64,
    pub unfused: bool,
}

/// One GPU, and what a codec's lanes share on it.
#[derive(Clone)]
struct Gpu<D: Driver> {
    driver: D,
    fused: bool,
    clock: Arc<Clock<D>>,
    surfaces: Arc<SurfacePool<D>>,
    outputs: Arc<OutputPool<D>>,
}

impl<D: Driver> Gpu<D> {
    fn new(driver: D, Settings { max_memory, unfused }: Settings) -> Self {
        Self {
            driver,
            fused: !unfused,
            clock: Arc::new(Clock::new(driver)),
            surfaces: SurfacePool::new(driver, max_memory),
            outputs: OutputPool::new(driver, max_memory),
        }
    }

    fn capacity_at(&self, bytes_per_sample: u64) -> Capacity {
        Capacity {
            lanes: tune("T_LANES", LANES),
            least_samples: tune("T_LEAST", LEAST_SAMPLES as usize) as u64,
            most_samples: MOST_SAMPLES,
            bytes_per_sample,
            // The rest is left for the pixels, and for other users of the device.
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
        self.capacity_at(ENCODING_BYTES_PER_SAMPLE)
    }

    fn new_lane(&self, number: u32) -> Result<Box<dyn EncodeLane>> {
        Ok(Box::new(GpuEncodeLane::new(self.clone(), number)?))
    }

    fn device(&self) -> Option<&dyn Device> {
        Some(self)
    }
}

impl<D: Driver> Device for Gpu<D> {
    fn new_image(&self, format: PixelFormat) -> Result<DeviceImage> {
        let surface = self.surfaces.take(format.byte_len() as usize)?;
        Ok(DeviceImage::new(format, surface))
    }

    fn fence(&self, stream: usize, workers: &Workers) -> Result<Fence> {
        // SAFETY: whoever made the device memory vouched for its stream.
        Ok(Arc::new(unsafe { self.driver.mark_when_possible(stream, || workers.go_on())? }))
    }
}
