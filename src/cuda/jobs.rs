//! The tables and parameters that the decoding kernels read. `kernels/jobs.cuh` mirrors them.

use bytemuck::{Pod, Zeroable};

use crate::codestream::Rect;
use crate::plan::BlockJob;

/// The output columns of a warp in the synthesis kernels: four for each lane but the outer two.
pub const STRIP_COLUMNS: u32 = 120;
/// The bytes that hold the words of eight quads, or the refinement of 16×4 samples.
pub const SCRATCH_UNIT: usize = 16;
/// An image's status if no block has a fault. Otherwise: payload offset × 8 + the fault's code.
pub const NO_FAULT: u64 = u64::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceBlock {
    /// Its offsets are into the sub-batch's payload.
    pub job: BlockJob,
    /// The place of its first coefficient in the arena, and the distance between its rows.
    pub target: u32,
    pub stride: u32,
    /// In units of [`SCRATCH_UNIT`].
    pub scratch: u32,
    pub image: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BlockParams {
    pub blocks: u64,
    pub payload: u64,
    pub tables: u64,
    pub scratch: u64,
    pub arena: u64,
    /// [`Cycles`], and then each image's status.
    pub results: u64,
    pub count: u32,
    /// The blocks of a warp in `ht_decode_quads`. With few blocks, more warps finish sooner.
    pub blocks_per_warp: u32,
    pub has_refinement: u32,
    pub unused: u32,
}

/// The cycles that the warps of `ht_decode_quads` spent in each phase, if any block is refined.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Cycles {
    pub cleanup: u64,
    pub refinement: u64,
}

/// One component's part in a synthesis kernel. Those of a colour transform follow each other.
///
/// Coordinates are relative to an origin that is a multiple of 4. Places are those that the
/// origin has in its buffer, so they can lie before it and wrap around.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SynthesisJob {
    pub support: Rect,
    pub window: Rect,
    /// LL, HL, LH and HH in the arena. Kernels without a wavelet read the first alone.
    pub sources: [u32; 4],
    /// The address of the output samples, or a place in the arena.
    pub output: u64,
    /// In samples, as is `sample_stride`.
    pub output_stride: u64,
    pub source_stride: u32,
    pub sample_stride: u32,
    pub level_shift: i32,
    pub bit_depth: u8,
    pub bytes_per_sample: u8,
    pub reversible: u8,
    pub unused: u8,
}

/// Tells a launch's warps their job.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct JobStart {
    pub first_warp: u32,
    pub job: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SynthesisParams {
    pub jobs: u64,
    pub starts: u64,
    pub arena: u64,
    pub count: u32,
    pub warps: u32,
    /// The output rows of a warp.
    pub rows: u32,
    pub unused: u32,
}

impl SynthesisJob {
    /// The strips across its window, and the rows of the pairs that it touches.
    pub fn extent(&self) -> [u32; 2] {
        let Rect { x0, y0, x1, y1 } = self.window;
        [(x1 - (x0 & !3)).div_ceil(STRIP_COLUMNS), y1 - (y0 & !1)]
    }
}

/// The scratch units of a block of this size.
pub fn scratch_units(width: u32, height: u32, refined: bool) -> u32 {
    width.div_ceil(16) * (height.div_ceil(2) + if refined { height.div_ceil(4) } else { 0 })
}
