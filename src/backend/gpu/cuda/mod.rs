//! NVIDIA's GPUs, through the driver API alone.

mod allocations;
mod capture;
mod context;
mod driver;
mod graph;
mod handles;
mod kernels;
mod library;
mod pinned;
mod probe;

pub use self::capture::ProfilerCapture;
use self::context::Context;
pub use self::context::{DeviceInfo, devices};
pub use self::pinned::PinnedBuffer;
pub use self::probe::{DeviceProbe, probe_device};
use super::{Gpu, Settings};
use crate::backend::{Backend, Capabilities, DecodeLane, EncodeLane, GpuApi, TranscodeLane};
use crate::error::Result;
use crate::profile::RanOn;

pub struct Cuda(pub Settings);

macro_rules! offers_lanes {
    ($($lane:ty),*) => {$(
        impl GpuApi<$lane> for Cuda {
            fn capabilities(&self) -> Capabilities {
                Capabilities { name: "CUDA", ran_on: RanOn::Cuda, decodes_classic_blocks: true, decodes_deep_samples: true, takes_pixels: true }
            }

            fn has_started(&self, device: usize) -> bool {
                context::has_started(device)
            }

            fn start(&self, device: usize) -> Result<Box<dyn Backend<$lane>>> {
                Ok(Box::new(Gpu::new(Context::get(device)?, self.0)))
            }
        }
    )*};
}

offers_lanes!(dyn DecodeLane, dyn EncodeLane, dyn TranscodeLane);
