//! The job for a code-block of Part 1.

use crate::codestream::{Block, Modes, Orientation, Piece};

/// Twice a magnitude plus its midpoint has to fit in an `i64`.
pub(super) const MAX_PLANES: u32 = 62;

/// `scale`, `plane` and `roi_shift` mean what they do in a [`BlockJob`](super::BlockJob).
#[derive(Debug, Clone, Copy)]
pub struct ClassicJob<'a> {
    /// Of the block's first byte.
    pub offset: u64,
    /// Of all passes, the first is a cleanup pass. So if a division by 3 leaves 1, the last one is
    /// too; 2 is significance propagation, and 0 magnitude refinement.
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

    /// The bit-planes that the block has any pass of.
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

/// The passes that fit in so many bit-planes, of which the first has only a cleanup pass.
pub(super) fn passes_in(planes: i32) -> u16 {
    (3 * planes - 2).max(0) as u16
}

/// How many of a tile's blocks count as Part 1's. If any has such data, the empty ones count too.
pub fn count_classic(blocks: &[Block]) -> u64 {
    if !blocks.iter().any(|block| block.classic().is_some()) {
        return 0;
    }
    blocks.iter().filter(|block| block.classic().is_some() || block.set_passes == 0).count() as u64
}
