//! The choice of back end. It never depends on timings or on profiling.

/// What the caller allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Auto,
    Host,
    Gpu,
}

/// From this many samples on, the GPU is faster even though the pixels have to be copied back.
const REPAYS_COPYING: u64 = 1 << 21;
/// The samples that the processor decodes in about the half second that a GPU takes to start.
const REPAYS_STARTING: u64 = 1 << 28;

/// The CPU decodes this many HT samples in the time that it needs for one byte of Part 1 data.
const SAMPLES_PER_CLASSIC_BYTE: u64 = 20;

/// What an image gives the block decoders to do, going by its main header.
#[derive(Clone, Copy)]
pub struct Work {
    pub samples: u64,
    pub classic_bytes: u64,
}

impl Work {
    /// The number of HT samples that would take the CPU about as long as these images.
    pub fn equivalent_samples(images: impl ExactSizeIterator<Item = Self>) -> u64 {
        // A single image counts its Part 1 bytes half. A GPU needs milliseconds for one long Part 1
        // block, and one image gives it little else to do meanwhile.
        let per_byte = SAMPLES_PER_CLASSIC_BYTE / if images.len() == 1 { 2 } else { 1 };
        let own = |it: Self| it.classic_bytes.saturating_mul(per_byte).saturating_add(it.samples);
        images.map(own).fold(0, u64::saturating_add)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    pub on_gpu: bool,
    /// One word for the report.
    pub reason: &'static str,
}

impl Route {
    pub const NO_GPU: Self = Self { on_gpu: false, reason: "no_gpu" };

    /// The route to report, given where the images actually ran. Images that would exceed the memory
    /// budget on a GPU run on the host instead.
    pub fn as_it_ran(self, on_host: bool, on_gpu: bool) -> Self {
        match (self.on_gpu && on_host, on_gpu) {
            (false, _) => self,
            (true, true) => Self { on_gpu, reason: "largest_on_cpu" },
            (true, false) => Self { on_gpu, reason: "too_large" },
        }
    }

    pub fn repays_starting(samples: u64) -> bool {
        samples >= REPAYS_STARTING
    }

    /// `samples` stand for the work: see [`Work::equivalent_samples`].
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
