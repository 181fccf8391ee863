//! Decodes HT images on any GPU, through Vulkan, Metal or Direct3D 12.
//!
//! wgpu has one queue for a device, and runs its submissions one after the other, so only large
//! groups keep a GPU busy. There are therefore few lanes: enough for one lane's host work to overlap
//! another's submission.

mod adapters;
mod buffers;
mod context;
mod dispatches;
mod images;
mod info;
mod lane;
mod passes;
mod round;
mod shaders;
mod staging;
mod timer;

use std::sync::{Arc, Mutex};

use wgpu::DeviceType;

pub use self::adapters::adapters;
use self::context::Context;
use self::images::{OutputPool, WgpuSurface};
pub use self::info::AdapterInfo;
use self::lane::WgpuLane;
use self::round::Workspace;
use super::{MOST_SAMPLES, Settings};
use crate::backend::{
    Backend, Capabilities, Capacity, DecodeLane, Device, DeviceImage, Fence, GpuApi,
};
use crate::error::{Error, Remedy, Result, Setting};
use crate::image::PixelFormat;
use crate::profile::RanOn;
use crate::runtime::Workers;

const LANES: usize = 4;
/// Small images have about 70 blocks each, and a GPU wants tens of thousands at once.
const LEAST_IMAGES: u64 = 256;
/// The memory that a sample takes: as a coefficient, in the intermediate wavelet levels, and as coded
/// bytes, which are both in staging memory and on the device.
const BYTES_PER_SAMPLE: u64 = 8;

struct Wgpu(Settings);

/// One GPU, and what a codec's lanes share on it.
#[derive(Clone)]
struct WgpuGpu {
    context: Arc<Context>,
    fused: bool,
    workspace: Arc<Mutex<Workspace>>,
    outputs: Arc<OutputPool>,
}

/// A GPU's size and memory. wgpu reports neither, so they are guessed from the kind of GPU.
struct Size {
    multiprocessors: u32,
    least_samples: u64,
    most_samples: u64,
    memory: u64,
}

impl Size {
    fn of(kind: DeviceType) -> Self {
        let (multiprocessors, most_samples) = match kind {
            DeviceType::DiscreteGpu => (128, MOST_SAMPLES),
            DeviceType::Cpu => (1, MOST_SAMPLES / 32),
            _ => (16, MOST_SAMPLES / 4),
        };
        let memory = LANES as u64 * most_samples * BYTES_PER_SAMPLE;
        Self { multiprocessors, least_samples: most_samples / 2, most_samples, memory }
    }
}

pub fn decoding_api(settings: Settings) -> Result<Box<dyn GpuApi<dyn DecodeLane>>> {
    Ok(Box::new(Wgpu(settings)))
}

impl GpuApi<dyn DecodeLane> for Wgpu {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "wgpu",
            ran_on: RanOn::Wgpu,
            decodes_classic_blocks: false,
            decodes_deep_samples: false,
            takes_pixels: false,
        }
    }

    /// Only `Backend::Auto` asks this, and it never chooses wgpu.
    fn has_started(&self, _device: usize) -> bool {
        false
    }

    fn start(&self, device: usize) -> Result<Box<dyn Backend<dyn DecodeLane>>> {
        let (context, Settings { max_memory, unfused, .. }) = (Context::get(device)?, self.0);
        let outputs = OutputPool::new(context.clone(), max_memory);
        Ok(Box::new(WgpuGpu { context, fused: !unfused, workspace: Arc::default(), outputs }))
    }
}

impl Backend<dyn DecodeLane> for WgpuGpu {
    fn capacity(&self) -> Capacity {
        let Size { least_samples, most_samples, memory, .. } = Size::of(self.context.kind);
        Capacity {
            lanes: LANES,
            lanes_for_large_images: LANES,
            least_samples,
            least_images: LEAST_IMAGES,
            most_samples,
            bytes_per_sample: BYTES_PER_SAMPLE,
            least_prefetched_bytes: usize::MAX,
            memory,
        }
    }

    fn new_lane(&self, number: u32) -> Result<Box<dyn DecodeLane>> {
        Ok(Box::new(WgpuLane::new(self.clone(), number)))
    }

    fn device(&self) -> Option<&dyn Device> {
        Some(self)
    }
}

impl Device for WgpuGpu {
    /// The images have no memory yet. The lane gives them parts of one buffer, since a dispatch can
    /// write only one.
    fn new_images(&self, formats: &[&PixelFormat]) -> Vec<Result<DeviceImage>> {
        let surface = || Arc::new(WgpuSurface::new(self.context.clone()));
        formats.iter().map(|&format| Ok(DeviceImage::new(format.clone(), surface()))).collect()
    }

    fn fence(&self, _stream: usize, _workers: &Workers) -> Result<Fence> {
        Err(no_raw_pointers())
    }
}

fn no_raw_pointers() -> Error {
    let remedy = Remedy::new("let the decoder make the images")
        .or(("use ", Setting::Backend.choice("cuda")));
    Error::unsupported("raw pointers to device memory on wgpu", remedy)
}
