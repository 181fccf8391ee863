//! Runs the plan's jobs on an NVIDIA GPU, through the driver API alone.

mod capture;
mod decode;
mod driver;
mod encode;
mod graph;
mod kernels;
mod memory;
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
pub use probe::{DeviceProbe, probe_device};
pub use slot::SLOTS;
pub use surface::{DeviceBuffer, DeviceImage};
