//! The tables and parameters that the decoding kernels read. `kernels/jobs.cuh` mirrors them.

use bytemuck::{Pod, Zeroable};

use crate::backend::gpu::driver::Properties;
use crate::backend::gpu::kernels::{Kernel, WARP};
use crate::codestream::classic_tables::{DEVICE_TABLES, DeviceTables};
use crate::codestream::ht_tables::{DECODE_TABLES, DecodeTables};
use crate::plan::BlockJob;

/// The bytes that hold the words of eight quads, or the refinement of 16×4 samples.
pub const SCRATCH_UNIT: usize = 16;
pub const NO_FAULT: u64 = u64::MAX;
/// What limits the thread blocks of `ht_decode_quads` on a multiprocessor.
const QUAD_SHARED_BYTES: u32 = 30_976;

/// The kernels' constant tables.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tables {
    ht: DecodeTables,
    pub classic: DeviceTables,
}

pub static TABLES: Tables = Tables { ht: DECODE_TABLES, classic: DEVICE_TABLES };

/// An image's first faulty block of each kind, or [`NO_FAULT`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Statuses {
    /// Its offset in the payload × 8 + the fault's code.
    pub ht: u64,
    /// Its offset in the file.
    pub classic: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceBlock {
    /// Its offsets are into the group's payload.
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
    /// [`Cycles`], and then each image's [`Statuses`].
    pub results: u64,
    pub count: u32,
    /// The blocks of a warp in `ht_decode_quads`. With few blocks, more warps finish sooner.
    pub blocks_per_warp: u32,
    pub has_refinement: u32,
    /// Whether dequantisation is left to its own kernel.
    pub unfused: u32,
}

/// The cycles of `ht_decode_quads` up to the end of cleanup and in all, if any block is refined:
/// each of the slowest warp, and of all warps together.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Cycles {
    cleanup: [u64; 2],
    all: [u64; 2],
}

impl Cycles {
    /// The share of the kernel's time that it would not take without SigProp and MagRef.
    pub fn refinement_share(self, device: Properties) -> Option<f64> {
        let blocks_at_once =
            device.multiprocessors * (device.shared_memory_bytes / QUAD_SHARED_BYTES).max(1);
        let warps_at_once = u64::from(blocks_at_once * Kernel::DecodeQuads.threads() / WARP);
        // The slowest warp sets the time, unless there are so many that they have to queue.
        let [cleanup, all] =
            [self.cleanup, self.all].map(|[slowest, sum]| slowest.max(sum / warps_at_once));
        // At least a cycle, since a row's 0 means that no block is refined.
        (all > 0).then(|| all.saturating_sub(cleanup).max(1) as f64 / all as f64)
    }
}

/// The scratch units of a block of this size.
pub fn scratch_units(width: u32, height: u32, refined: bool) -> u32 {
    width.div_ceil(16) * (height.div_ceil(2) + if refined { height.div_ceil(4) } else { 0 })
}
