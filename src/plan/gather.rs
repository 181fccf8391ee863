//! The byte ranges that hold a tile's blocks, for code that has to copy or fetch them.

use std::ops::Range;

use super::tile::TilePlan;
use crate::codestream::Piece;
use crate::error::Result;
use crate::io::Gather;
use crate::limits::BYTES_PER_BLOCK;
use crate::memory;

/// Copying a gap this small is cheaper than starting another range.
const SMALL_GAP: usize = 256;

impl Gather {
    /// The bytes of a tile's blocks.
    pub fn of(tile: &TilePlan) -> Result<Self> {
        let all_bytes: usize = tile.bodies.iter().map(Range::len).sum();
        if tile.payload_bytes as usize >= all_bytes - all_bytes / 8 {
            memory::expect(tile.bodies.len() as u64 * BYTES_PER_BLOCK)?;
            return Ok(Self::merging(tile.bodies.iter().cloned(), SMALL_GAP));
        }
        let pieces = tile.pieces.iter().map(Piece::range).filter(|range| !range.is_empty());
        Self::of_ht_blocks_and(tile, pieces)
    }

    /// The ranges of a tile's HT blocks, merged with `others`. Unlike `of`, this always goes block by
    /// block, even where taking the whole packets would waste little.
    pub(super) fn of_ht_blocks_and(
        tile: &TilePlan,
        others: impl Iterator<Item = Range<usize>>,
    ) -> Result<Self> {
        // Each block and each piece can need a range of its own.
        memory::expect((tile.blocks.len() + tile.pieces.len()) as u64 * BYTES_PER_BLOCK)?;
        // Neighbouring blocks mostly follow each other in the file, which leaves few runs to sort.
        let mut runs: Vec<Range<usize>> = Vec::with_capacity(tile.bands.len());
        for block in &tile.blocks {
            block.ht_segments().for_each(|segment| match runs.last_mut() {
                Some(last) if last.end == segment.start => last.end = segment.end,
                _ => runs.push(segment),
            });
        }
        runs.extend(others);
        runs.sort_unstable_by_key(|run| run.start);
        Ok(Self::merging(runs, SMALL_GAP))
    }
}
