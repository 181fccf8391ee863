//! Runs the plan's jobs on an NVIDIA GPU, through the driver API alone.

mod decode;
mod driver;
mod graph;
mod jobs;
mod kernels;
mod layout;
mod memory;
mod queue;
mod staging;
mod stream;
mod surface;

pub use decode::{CudaDecoder, Pending, SLOTS};
pub use driver::{Current, DeviceInfo, devices, has_started};
pub use surface::{DeviceBuffer, DeviceImage};
