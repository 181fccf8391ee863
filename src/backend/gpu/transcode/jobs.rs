//! The tables that only transcoding has. `kernels/regroup.cu` mirrors them.

use bytemuck::{Pod, Zeroable};

use crate::backend::gpu::decode::tables::{TABLES, Tables};
use crate::codestream::{ENCODE_TABLES, EncodeTables};

/// Written in place of a new block's bit-plane if its 9/7 samples end at different bit-planes.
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
    /// The arena index of the block's first sample, and the distance between its rows.
    pub corner: u32,
    pub stride: u32,
    /// The position of the block's first sample, relative to the corner of the input band's first
    /// cell.
    pub origin: [u32; 2],
    /// The index of the input band's first block in the table of depths, where its blocks follow row
    /// by row.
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
    /// The address of the table of depths, which has the bit-plane and the passes of each input
    /// block.
    pub depths: u64,
    pub arena: u64,
    /// Where each job's bit-plane goes.
    pub planes: u64,
    pub count: u64,
}
