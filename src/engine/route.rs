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
    /// Every image has Part 1 blocks, which only the CPU decodes.
    pub const CLASSIC: Self = Self { on_gpu: false, reason: "classic_blocks" };
    /// The images with such blocks ran on the CPU, and the others on the GPU.
    pub const SPLIT: Self = Self { on_gpu: true, reason: "classic_on_cpu" };

    /// Refinement passes were asked for, which only the CPU writes.
    pub const REFINE: Self = Self { on_gpu: false, reason: "refine" };

    pub fn repays_starting(samples: u64) -> bool {
        samples >= REPAYS_STARTING
    }

    /// `samples` are those of the images that the GPU can decode, if there are any.
    pub fn choose(
        policy: Policy,
        stays_on_device: bool,
        samples: Option<u64>,
        start_is_paid: impl FnOnce() -> bool,
    ) -> Self {
        if policy == Policy::Auto && samples.is_none() {
            return Self::CLASSIC;
        }
        let samples = samples.unwrap_or(0);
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
