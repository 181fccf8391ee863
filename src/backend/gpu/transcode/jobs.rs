//! The tables that only transcoding has. `kernels/regroup.cu` mirrors them.

use bytemuck::{Pod, Zeroable};

use crate::backend::gpu::decode::tables::{TABLES, Tables};
use crate::codestream::{ENCODE_TABLES, EncodeTables};

/// In place of a new block's bit-plane: its 9/7 samples end at several.
pub const MIXED_PLANES: u32 = u32::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BothTables {
    decode: Tables,
    pub encode: EncodeTables,
}

pub static BOTH_TABLES: BothTables = BothTables { decode: TABLES, encode: ENCODE_TABLES };

/// A block of the output whose edges are not those of a block of the input.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RegroupJob {
    /// The place of its first sample in the arena, and the distance between its rows.
    pub corner: u32,
    pub stride: u32,
    /// Of its first sample, from the corner of the input band's first cell.
    pub origin: [u32; 2],
    /// The input band's blocks, row by row, in the table of depths.
    pub first_depth: u32,
    pub depths_across: u32,
    pub size: [u16; 2],
    pub source_log2: [u8; 2],
    pub reversible: u8,
    pub is_long: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RegroupParams {
    pub jobs: u64,
    /// The bit-plane and the passes of each block of the input.
    pub depths: u64,
    pub arena: u64,
    /// Where each job's bit-plane goes.
    pub planes: u64,
    pub count: u64,
}
