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
    /// Every image has Part 1 blocks, which only the CPU decodes.
    pub const CLASSIC: Self = Self { on_gpu: false, reason: "classic_blocks" };
    /// The images with such blocks ran on the CPU, and the others on the GPU.
    pub const SPLIT: Self = Self { on_gpu: true, reason: "classic_on_cpu" };

    pub fn repays_starting(samples: u64) -> bool {
        samples >= REPAYS_STARTING
    }

    /// `samples` are those of the images that the GPU can decode, if there are any.
    pub fn choose(
        backend: Backend,
        stays_on_device: bool,
        samples: Option<u64>,
        start_is_paid: bool,
    ) -> Self {
        if backend == Backend::Auto && samples.is_none() {
            return Self::CLASSIC;
        }
        let samples = samples.unwrap_or(0);
        let (on_gpu, reason) = match backend {
            Backend::Cpu => (false, "requested"),
            Backend::Cuda => (true, "requested"),
            Backend::Auto if stays_on_device => (true, "device_output"),
            Backend::Auto if samples < REPAYS_COPYING => (false, "small"),
            Backend::Auto if !start_is_paid && !Self::repays_starting(samples) => {
                (false, "cuda_startup")
            }
            Backend::Auto => (true, "large"),
        };
        Self { on_gpu, reason }
    }
}
