//! The parts that all reports share.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The backend that an operation ran on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RanOn {
    /// The host's processor.
    #[default]
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
    /// Any GPU, through wgpu.
    Wgpu,
}

/// Where the pixels were made and left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Residency {
    /// Left in host memory.
    #[default]
    Host,
    /// Decoded on the GPU and left there.
    CudaResidentDecode,
    /// Decoded on the CPU, then uploaded.
    CpuStagedCudaUpload,
    /// Decoded through wgpu and left on its GPU.
    WgpuResidentDecode,
}

/// The unrounded times of one stage, or of one kind of host work outside the stages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ActivityTime {
    /// The name of the stage: its key in the profile row, without `_us`.
    pub name: Cow<'static, str>,
    /// Its share of the operation's wall time on the host.
    pub host_ns: u64,
    /// The time that host threads spent in it, summed over the threads.
    pub thread_ns: u64,
    /// The time that the device spent in it, summed over the streams.
    pub device_ns: u64,
    /// The number of kernel launches or CPU tasks whose first stage this was.
    pub dispatch_count: u64,
}

/// One kernel or copy, as the device timed it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Launch {
    /// The kernel's name, or what was copied.
    pub name: Cow<'static, str>,
    /// The first stage that it runs.
    pub stage: Cow<'static, str>,
    /// Which of the operation's streams it ran on.
    pub stream: u32,
    /// When the host submitted it, from the start of the operation.
    pub submitted_ns: u64,
    /// When the device began it, from the start of the operation.
    pub start_ns: u64,
    /// How long the device took.
    pub duration_ns: u64,
    /// A kernel's thread blocks.
    pub grid: Option<[u32; 3]>,
    /// A kernel's threads per block.
    pub block: Option<[u32; 3]>,
    /// A copy's size.
    pub bytes: Option<u64>,
}

/// What limited an operation that used the GPU. The three times make up its wall time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Verdict {
    /// Which of the three times is the largest.
    pub bound: Bound,
    /// The time in which at least one kernel was running.
    pub kernel_us: u64,
    /// The time in which a copy was running, but no kernel.
    pub transfer_only_us: u64,
    /// The time in which the GPU had no work from this operation.
    pub gpu_idle_us: u64,
}

/// The part of the machine that took most of an operation's wall time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Bound {
    /// The GPU's kernels.
    Kernels,
    /// Copies that did not overlap with any kernel.
    Transfers,
    /// The host, for which the GPU waited.
    #[default]
    Host,
}
