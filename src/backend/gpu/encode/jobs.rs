//! The tables and parameters that the block encoder's kernels read. `kernels/jobs.cuh` mirrors them.

use bytemuck::{Pod, Zeroable};

use crate::codestream::Rect;

/// The unit, in bytes, in which slots and records are counted. A block is coded into its *slot*, and
/// its *record* says where in the slot its bytes are.
pub const SLOT_UNIT: usize = 16;
/// The file offset of a block that is not to be written.
pub const NO_PLACE: u64 = u64::MAX;

/// The blocks of one subband. Each warp works out its own block's position and size from this.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct BandJob {
    pub first_block: u32,
    pub blocks_across: u32,
    /// The arena index of the corner of the first block's cell in the block partition. `extent` is
    /// relative to that corner.
    pub corner: u32,
    pub stride: u32,
    pub extent: Rect,
    /// Each block is coded into a slot with room for its worst case.
    pub first_slot: u32,
    pub slot_units: u32,
    pub scale: f32,
    pub image: u32,
    pub block_log2: [u8; 2],
    pub magnitude_bits: u8,
    pub reversible: u8,
    /// The units at the end of each slot that hold SigProp and MagRef.
    pub refinement_units: u32,
    /// For the kernel that can refine: 1 for cleanup, 2 with SigProp, 3 with MagRef too. A block
    /// whose magnitudes are all below 2 gets cleanup alone.
    pub passes: u8,
    pub causal: u8,
    /// Whether the coefficients are quantised already, two to a word. Only `ht_encode` reads such
    /// coefficients.
    pub is_narrow: u16,
    /// Whether the coefficients take two words each. Only `ht_encode_long` reads such coefficients.
    pub is_long: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct EncodeParams {
    pub bands: u64,
    pub tables: u64,
    pub arena: u64,
    pub slots: u64,
    pub records: u64,
    /// A fault for each image, and then the blocks' lengths or the images' histograms.
    pub results: u64,
    /// The address at which each block's largest magnitude is written, or 0 for none. For long
    /// coefficients, the upper words follow the lower words of all blocks.
    pub largest: u64,
    pub band_count: u32,
    pub block_count: u32,
    pub image_count: u32,
    /// Whether the 9/7 coefficients have been turned into integers.
    pub quantised: u16,
    /// As in [`GatherParams`].
    pub has_refinement: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct GatherParams {
    pub records: u64,
    pub slots: u64,
    pub places: u64,
    pub files: u64,
    pub block_count: u32,
    /// Whether the blocks' records are followed by as many again, for their refinement segments.
    pub has_refinement: u32,
}

/// The slot units that a block's cleanup segment can need. Besides MagSgn, a quad can take 15 VLC
/// bits and 2 MEL bits, and 4 more if its residual can have an extension. Bit stuffing and the bytes
/// that end the streams are added to that.
pub fn slot_units(width: u32, height: u32, magnitude_bits: u8) -> u32 {
    let quads = width.div_ceil(2).next_multiple_of(2) * height.div_ceil(2);
    let bits = width * height * (u32::from(magnitude_bits) + 1)
        + quads * if magnitude_bits > 30 { 22 } else { 18 };
    (bits.div_ceil(7) + 8).div_ceil(SLOT_UNIT as u32)
}

/// The slot units that a block's refinement segment can need. It has at most two bits for each
/// sample.
pub fn refinement_units(width: u32, height: u32) -> u32 {
    ((2 * width * height).div_ceil(7) + 4).div_ceil(SLOT_UNIT as u32)
}
