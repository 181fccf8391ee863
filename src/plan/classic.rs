//! The job for a code-block of Part 1.

use crate::codestream::{Block, Modes, Orientation, Piece};

/// The most bit-planes that a block may code. Twice a magnitude plus its midpoint has to fit in an
/// `i64`.
pub(super) const MAX_PLANES: u32 = 62;

/// `scale`, `plane` and `roi_shift` mean what they do in a [`BlockJob`](super::BlockJob).
#[derive(Debug, Clone, Copy)]
pub struct ClassicJob<'a> {
    /// The file offset of the block's first byte.
    pub offset: u64,
    /// The number of passes. The first is always a cleanup pass, so `passes % 3` gives the kind of
    /// the last: 1 for cleanup, 2 for significance propagation, and 0 for magnitude refinement.
    pub passes: u16,
    pub size: [u16; 2],
    pub modes: Modes,
    pub orientation: Orientation,
    pub scale: f32,
    pub plane: u8,
    pub roi_shift: u8,
    pub reversible: bool,
    pub is_long: bool,
    pub(super) last_piece: u32,
    pub(super) tile_pieces: &'a [Piece],
}

impl ClassicJob<'_> {
    #[cfg(test)]
    pub fn without_bytes(size: [u16; 2]) -> Self {
        Self {
            offset: 0,
            passes: 1,
            size,
            modes: Modes(0),
            orientation: Orientation::Ll,
            scale: 1.0,
            plane: 0,
            roi_shift: 0,
            reversible: true,
            is_long: false,
            last_piece: 0,
            tile_pieces: &[],
        }
    }

    /// The number of bit-planes in which the block has at least one pass.
    pub fn planes(&self) -> u32 {
        planes_of(self.passes)
    }

    pub fn pieces_from_last(&self) -> impl Iterator<Item = Piece> {
        let piece = |place: u32| self.tile_pieces[place as usize];
        std::iter::successors(Some(piece(self.last_piece)), move |last| last.previous.map(piece))
    }
}

pub(super) fn planes_of(passes: u16) -> u32 {
    (u32::from(passes) + 4) / 3
}

/// The number of passes in `planes` bit-planes. The first bit-plane has only a cleanup pass.
pub(super) fn passes_in(planes: i32) -> u16 {
    (3 * planes - 2).max(0) as u16
}

/// The number of a tile's blocks that count as Part 1 blocks. If any block has Part 1 data, the
/// blocks without data count too.
pub fn count_classic(blocks: &[Block]) -> u64 {
    if !blocks.iter().any(|block| block.classic().is_some()) {
        return 0;
    }
    blocks.iter().filter(|block| block.classic().is_some() || block.set_passes == 0).count() as u64
}
