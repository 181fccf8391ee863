//! The choice of back end. It never depends on timings or on profiling.

/// What the caller allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Auto,
    Host,
    Gpu,
}

/// The samples for which the GPU wins although the pixels have to come back.
const REPAYS_COPYING: u64 = 1 << 21;
/// The samples that the processor decodes in about the half second that a GPU takes to start.
const REPAYS_STARTING: u64 = 1 << 28;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    pub on_gpu: bool,
    /// One word for the report.
    pub reason: &'static str,
}

impl Route {
    pub const NO_GPU: Self = Self { on_gpu: false, reason: "no_gpu" };
    /// Every image needs more memory on a GPU than it may have there.
    pub const TOO_LARGE: Self = Self { on_gpu: false, reason: "too_large" };
    /// Such images ran on the CPU, and the others on the GPU.
    pub const SPLIT: Self = Self { on_gpu: true, reason: "largest_on_cpu" };

    /// Refinement passes were asked for, which only the CPU writes.
    pub const REFINE: Self = Self { on_gpu: false, reason: "refine" };

    pub fn repays_starting(samples: u64) -> bool {
        samples >= REPAYS_STARTING
    }

    /// `samples` stand for the work: they are those of HT images that take the CPU as long.
    pub fn choose(
        policy: Policy,
        stays_on_device: bool,
        samples: u64,
        start_is_paid: impl FnOnce() -> bool,
    ) -> Self {
        let (on_gpu, reason) = match policy {
            Policy::Host => (false, "requested"),
            Policy::Gpu => (true, "requested"),
            Policy::Auto if stays_on_device => (true, "device_output"),
            Policy::Auto if samples < REPAYS_COPYING => (false, "small"),
            Policy::Auto if !start_is_paid() => (false, "cuda_startup"),
            Policy::Auto => (true, "large"),
        };
        Self { on_gpu, reason }
    }
}
