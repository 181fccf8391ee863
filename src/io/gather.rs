//! Ranges of a file laid end to end, and conversion between file offsets and offsets in the result.

use std::ops::Range;

/// Ranges of a file, laid end to end.
#[derive(Debug, Default)]
pub struct Gather {
    /// The ranges in file order, each with its offset in the gathered bytes.
    pub pieces: Vec<(Range<usize>, usize)>,
    pub len: usize,
}

impl Gather {
    /// `ranges` must be sorted by their starts. Ranges that are at most `gap` bytes apart become one
    /// piece, together with the bytes between them.
    pub fn merging(ranges: impl IntoIterator<Item = Range<usize>>, gap: usize) -> Self {
        let mut gather = Self::default();
        for range in ranges {
            match gather.pieces.last_mut() {
                Some((last, _)) if range.start <= last.end.saturating_add(gap) => {
                    gather.len += range.end.saturating_sub(last.end);
                    last.end = last.end.max(range.end);
                }
                _ => {
                    gather.pieces.push((range.clone(), gather.len));
                    gather.len += range.len();
                }
            }
        }
        gather
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.pieces.iter().map(|(range, _)| range.clone())
    }

    /// Converts a file offset, which must lie in one of the ranges, to an offset in the gathered bytes.
    #[inline]
    pub fn locate(&self, offset: u64) -> u64 {
        let after = self.pieces.partition_point(|(range, _)| range.start as u64 <= offset);
        let (range, place) = &self.pieces[after - 1];
        offset - range.start as u64 + *place as u64
    }

    /// The inverse of [`locate`](Self::locate).
    pub fn file_offset(&self, place: u64) -> u64 {
        let (range, start) = &self.pieces[self.piece_at(place as usize)];
        place - *start as u64 + range.start as u64
    }

    /// The ranges of the file that make up this part of the gathered bytes.
    pub fn file_ranges(&self, places: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let pieces = self.pieces[self.piece_at(places.start)..].iter();
        pieces.take_while(move |(_, start)| *start < places.end).map(move |(range, start)| {
            let within = places.start.saturating_sub(*start)..range.len().min(places.end - start);
            range.start + within.start..range.start + within.end
        })
    }

    fn piece_at(&self, place: usize) -> usize {
        self.pieces.partition_point(|&(_, start)| start <= place) - 1
    }
}
