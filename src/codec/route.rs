//! The choice of backend. It never depends on timings or on profiling.

use super::options::Backend;

/// The samples for which the GPU wins although the pixels have to come back.
const REPAYS_COPYING: u64 = 1 << 21;
/// The samples that the processor decodes in about the half second that CUDA takes to start.
const REPAYS_STARTING: u64 = 1 << 28;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    pub on_gpu: bool,
    /// One word for the report.
    pub reason: &'static str,
}

impl Route {
    pub const NO_GPU: Self = Self { on_gpu: false, reason: "no_gpu" };

    pub fn choose(
        backend: Backend,
        stays_on_device: bool,
        samples: u64,
        cuda_started: bool,
    ) -> Self {
        let (on_gpu, reason) = match backend {
            Backend::Cpu => (false, "requested"),
            Backend::Cuda => (true, "requested"),
            Backend::Auto if stays_on_device => (true, "device_output"),
            Backend::Auto if samples < REPAYS_COPYING => (false, "small"),
            Backend::Auto if samples < REPAYS_STARTING && !cuda_started => (false, "cuda_startup"),
            Backend::Auto => (true, "large"),
        };
        Self { on_gpu, reason }
    }
}
