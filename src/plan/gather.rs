//! The byte ranges of a file that a tile's blocks need, for a backend that has to copy them.

use std::ops::Range;

use super::tile::TilePlan;

/// Copying a gap this small is cheaper than starting another range.
const SMALL_GAP: usize = 256;

/// Ranges of a file, laid end to end.
#[derive(Debug, Default)]
pub struct Gather {
    /// In file order, each with its place in the gathered bytes.
    pub pieces: Vec<(Range<usize>, usize)>,
    pub len: usize,
}

impl Gather {
    pub fn of(tile: &TilePlan) -> Self {
        let mut gather = Self::default();
        let all_bytes: usize = tile.bodies.iter().map(Range::len).sum();
        if tile.payload_bytes as usize >= all_bytes - all_bytes / 8 {
            tile.bodies.iter().for_each(|body| gather.push(body.clone()));
            return gather;
        }
        // Neighbouring blocks mostly follow each other in the file, which leaves few runs to sort.
        let mut runs: Vec<Range<usize>> = Vec::with_capacity(tile.bands.len());
        for block in tile.blocks.iter().filter(|block| block.set_passes > 0) {
            for (offset, length) in block.offsets.into_iter().zip(block.lengths) {
                let segment = offset as usize..offset as usize + usize::from(length);
                match runs.last_mut() {
                    _ if length == 0 => {}
                    Some(last) if last.end == segment.start => last.end = segment.end,
                    _ => runs.push(segment),
                }
            }
        }
        runs.sort_unstable_by_key(|run| run.start);
        runs.into_iter().for_each(|run| gather.push(run));
        gather
    }

    /// The place in the gathered bytes of a file offset within one of the ranges.
    #[inline]
    pub fn locate(&self, offset: u64) -> u64 {
        let after = self.pieces.partition_point(|(range, _)| range.start as u64 <= offset);
        let (range, place) = &self.pieces[after - 1];
        offset - range.start as u64 + *place as u64
    }

    /// The inverse of [`locate`](Self::locate).
    pub fn file_offset(&self, place: u64) -> u64 {
        let after = self.pieces.partition_point(|&(_, start)| start as u64 <= place);
        let (range, start) = &self.pieces[after - 1];
        place - *start as u64 + range.start as u64
    }

    fn push(&mut self, range: Range<usize>) {
        match self.pieces.last_mut() {
            Some((last, _)) if range.start <= last.end + SMALL_GAP => {
                self.len += range.end - last.end;
                last.end = range.end;
            }
            _ => {
                self.pieces.push((range.clone(), self.len));
                self.len += range.len();
            }
        }
    }
}
