//! Runs the plan's jobs on an NVIDIA GPU, through the driver API alone.

mod capture;
mod decode;
mod driver;
mod encode;
mod graph;
mod kernels;
mod memory;
#[cfg(feature = "cli")]
mod probe;
mod queue;
mod slot;
mod stream;
mod surface;
mod timer;
mod wavelet;

pub use capture::ProfilerCapture;
pub use decode::{CudaDecoder, Pending};
pub use driver::{Current, DeviceInfo, devices, has_started};
pub use encode::CudaEncoder;
#[cfg(feature = "cli")]
pub use probe::probe;
pub use slot::SLOTS;
pub use surface::{DeviceBuffer, DeviceImage};
