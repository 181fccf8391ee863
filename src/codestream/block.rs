//! What packet headers say of one code-block: its new passes, and the lengths of their bytes
//! (T.800 B.10.6 and B.10.7). T.814 B.1 to B.3 add the rules for HT sets and placeholder passes.

use std::ops::Range;

use bytemuck::Zeroable;

use super::classic::{Modes, Piece};
use super::header_bits::HeaderBits;
use super::params::{BlockCoder, Style};
use crate::error::Error;
use crate::memory;

/// A number of bit-planes that no block can reach: it exceeds the largest M_b plus the largest ROI
/// shift.
pub(super) const TOO_MANY_PLANES: u16 = 37 + 255 + 1;
pub(super) const FIRST_LENGTH_BITS: u8 = 3;
const TOO_LONG: Fault = "gives an impossible segment length";

/// What is wrong with a packet header.
pub type Fault = &'static str;

/// A code-block as the packet headers have described it so far.
///
/// For an HT block, the fields describe the last HT set that has a cleanup segment. A Part 1 block
/// has no HT sets, and uses `offsets` to store what [`classic`](Self::classic) returns.
#[derive(Debug, Clone, Copy, Default, Zeroable)]
pub struct Block {
    /// File offsets of the cleanup segment, and of the refinement segment's pieces. The refinement
    /// segment has two pieces when SigProp and MagRef come in different layers.
    pub offsets: [u64; 3],
    pub lengths: [u16; 3],
    /// The number of passes in the HT set. It is 0 if there is no set, and the offsets and lengths
    /// then do not describe one.
    pub set_passes: u8,
    /// The number of HT sets before this one, including those of placeholder passes.
    pub earlier_sets: u16,
    pub zero_planes: u16,
    passes_seen: u16,
    /// Lblock, or 0 before the block's first inclusion.
    pub(super) length_bits: u8,
    past_placeholders: bool,
    is_classic: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct ClassicBlock {
    /// The file offset of the block's first byte.
    pub offset: u64,
    pub passes: u16,
    pub last_piece: u32,
}

/// Consecutive passes of one block, with one length in a packet header.
#[derive(Debug, Clone, Copy)]
pub(super) struct Contribution {
    pub block: u32,
    pub length: u32,
    first_pass: u16,
    passes: u8,
}

/// A stretch of a packet's body.
#[derive(Debug, Clone)]
pub(super) enum Share {
    One(Contribution),
    /// The bytes of neighbouring blocks, each of which contributes passes of its first HT set or
    /// nothing. Each block stores its own lengths, and `length` is their sum.
    FirstSets {
        blocks: Range<u32>,
        length: usize,
    },
}

impl Share {
    pub fn length(&self) -> usize {
        match self {
            Self::One(contribution) => contribution.length as usize,
            Self::FirstSets { length, .. } => *length,
        }
    }
}

/// Reads one block's segment lengths from a packet header, and lists them in `shares`.
pub(super) struct Lengths<'a, 'b> {
    pub block: u32,
    pub bits: &'a mut HeaderBits<'b>,
    pub shares: &'a mut Vec<Share>,
}

impl Lengths<'_, '_> {
    /// Reads `count` more low bits of a length.
    #[inline]
    fn extend(&mut self, length: u32, count: u32) -> Result<u32, Fault> {
        let longer = u64::from(length) << count | u64::from(self.bits.bits(count));
        u32::try_from(longer).map_err(|_| TOO_LONG)
    }

    /// Reads the length of a segment of `passes` passes, which has Lblock + ⌊log₂ `passes`⌋ bits
    /// (T.800 B.10.7).
    #[inline]
    fn read(&mut self, length_bits: u8, passes: u16) -> Result<u32, Fault> {
        let high = self.bits.bits(passes.ilog2());
        self.extend(high, length_bits.into())
    }

    #[inline]
    fn note(&mut self, first_pass: u16, passes: u16, length: u32) {
        let (block, passes) = (self.block, passes as u8);
        self.shares.push(Share::One(Contribution { block, length, first_pass, passes }));
    }

    #[inline]
    fn note_ht(&mut self, first_pass: u16, passes: u16, length: u32) -> Result<(), Fault> {
        self.note(first_pass, passes, length);
        if length > u16::MAX.into() {
            Err("gives an HT segment of over 65,535 bytes")
        } else {
            Ok(())
        }
    }
}

impl Block {
    /// The data of a Part 1 block. `None` for an HT block, and for a block without data.
    #[inline]
    pub fn classic(&self) -> Option<ClassicBlock> {
        let [offset, last_piece, passes] = self.offsets;
        let (last_piece, passes) = (last_piece as u32, passes as u16);
        (self.is_classic && passes > 0).then_some(ClassicBlock { offset, passes, last_piece })
    }

    /// The ranges of the file that an HT block's data is in.
    #[inline]
    pub fn ht_segments(&self) -> impl Iterator<Item = Range<usize>> {
        let has_data = self.set_passes > 0;
        let segments = self.offsets.into_iter().zip(self.lengths);
        let segments = segments.filter(move |&(_, length)| has_data && length > 0);
        segments.map(|(offset, length)| offset as usize..offset as usize + usize::from(length))
    }

    /// Updates the block's offsets after its data has been copied elsewhere. For a Part 1 block, the
    /// caller has to update the offsets of its pieces too.
    pub fn relocate(&mut self, locate: impl Fn(u64) -> u64) {
        if self.classic().is_some() {
            self.offsets[0] = locate(self.offsets[0]);
        } else if self.set_passes > 0 {
            for (offset, length) in self.offsets.iter_mut().zip(self.lengths) {
                *offset = if length > 0 { locate(*offset) } else { 0 };
            }
        }
    }

    /// Copies a Part 1 block's pieces from the list `from` to the list `to`, and points the block at
    /// the copies.
    #[inline]
    pub(super) fn move_pieces(&mut self, from: &[Piece], to: &mut Vec<Piece>) -> Result<(), Error> {
        let Some(ClassicBlock { last_piece, .. }) = self.classic() else { return Ok(()) };
        self.offsets[1] = to.len() as u64;
        let mut next = Some(last_piece);
        while let Some(piece) = next.map(|place| from[place as usize]) {
            next = piece.previous;
            memory::push(to, Piece { previous: next.map(|_| to.len() as u32 + 1), ..piece })?;
        }
        Ok(())
    }

    /// The fast path for an HT block in its first packet, if it has one HT set and no placeholder
    /// passes, as most do. Reads the lengths and returns their sum. For any other block it consumes
    /// no bits and returns `None`, and [`read_lengths`](Self::read_lengths) has to be used.
    #[inline(always)]
    pub(super) fn read_first_set(&mut self, bits: &mut HeaderBits) -> Option<u32> {
        // The header has the number of passes, a 1 for each bit that Lblock grows by, a 0, and then
        // the lengths. If Lblock grew by more than this, the first length would not fit in `window`.
        const MOST_GROWTH: u32 = 12;
        let window = bits.peek();
        let (passes, pass_bits) = match window >> 28 {
            0b0000..=0b0111 => (1, 1),
            0b1000..=0b1011 => (2, 2),
            0b1100 => (3, 4),
            _ => return None,
        };
        let growth = (window << pass_bits).leading_ones();
        if growth > MOST_GROWTH {
            return None;
        }
        let (lead, length_bits) = (pass_bits + growth + 1, u32::from(FIRST_LENGTH_BITS) + growth);
        let cleanup = window << lead >> (32 - length_bits);
        if passes > 1 && cleanup == 0 {
            return None;
        }
        bits.skip(lead + length_bits);
        // A length that covers two passes has one more bit.
        let refinement = if passes > 1 { bits.bits(length_bits + passes - 2) } else { 0 };
        (self.length_bits, self.lengths) =
            (length_bits as u8, [cleanup as u16, refinement as u16, 0]);
        (self.passes_seen, self.past_placeholders) = (passes as u16, cleanup > 0);
        Some(cleanup + refinement)
    }

    /// Locates the segments whose lengths [`read_first_set`](Self::read_first_set) read, at the start
    /// of `there`. A segment that does not lie wholly in `there` is dropped. Returns the offset after
    /// the segments, or `None` if any was dropped.
    #[inline(always)]
    pub(super) fn accept_first_set(&mut self, there: Range<u64>) -> Option<u64> {
        let refinement = there.start + u64::from(self.lengths[0]);
        let end = refinement + u64::from(self.lengths[1]);
        if end > there.end {
            self.lengths[1] = 0;
            (self.offsets[0], self.set_passes) = (there.start, (refinement <= there.end).into());
            return None;
        }
        self.set_passes = if self.past_placeholders { self.passes_seen as u8 } else { 0 };
        self.offsets = [there.start, if self.set_passes > 1 { refinement } else { 0 }, 0];
        Some(end)
    }

    #[inline(never)]
    pub(super) fn read_lengths(
        &mut self,
        style: &Style,
        mut lengths: Lengths,
    ) -> Result<(), Fault> {
        let mut pass = self.passes_seen;
        let end = pass + read_pass_count(lengths.bits);
        if end > 3 * TOO_MANY_PLANES {
            return Err("gives a block more passes than it can have");
        }
        self.passes_seen = end;
        let growth = lengths.bits.peek().leading_ones();
        self.length_bits += growth as u8;
        if self.length_bits > 32 {
            return Err(TOO_LONG);
        }
        lengths.bits.skip(growth + 1);
        if !self.past_placeholders {
            let coder = style.block_coder();
            if self.is_classic || coder == BlockCoder::Classic {
                return self.read_classic_lengths(Modes(style.block_modes), pass, lengths);
            }
            pass = self.read_first_length(coder == BlockCoder::Mixed, pass, &mut lengths)?;
        }
        while pass < end {
            let passes = if pass % 3 == 1 { (end - pass).min(2) } else { 1 };
            let length = lengths.read(self.length_bits, passes)?;
            lengths.note_ht(pass, passes, length)?;
            pass += passes;
        }
        Ok(())
    }

    /// Reads the first length of a block that has had no bytes yet. Returns the number of the first
    /// pass that this length does not cover.
    #[inline]
    fn read_first_length(
        &mut self,
        mixed: bool,
        pass: u16,
        lengths: &mut Lengths,
    ) -> Result<u16, Fault> {
        // Of the new passes, only the last cleanup pass can be the first real one, and its length
        // then covers the placeholders before it too. Otherwise one length covers all the passes.
        let end = self.passes_seen;
        let cleanup = (end - 1) / 3 * 3;
        let covered = if cleanup >= pass { cleanup + 1 - pass } else { end - pass };
        let length = lengths.read(self.length_bits, covered)?;
        // In a mixed codestream, an HT block identifies itself by raising Lblock further than its
        // first length needs (T.814 A.4).
        let marked = || {
            let top_bit = u32::from(self.length_bits) + covered.ilog2() - 1;
            self.length_bits > FIRST_LENGTH_BITS && length > 1 && length.ilog2() < top_bit
        };
        if cleanup >= pass && length > 0 && (!mixed || marked()) {
            self.past_placeholders = true;
            lengths.note_ht(cleanup, 1, length)?;
            return Ok(cleanup + 1);
        }
        match lengths.extend(length, (end - pass).ilog2() - covered.ilog2())? {
            0 => {}
            length if mixed => {
                self.is_classic = true;
                lengths.note(pass, end - pass, length);
            }
            _ => return Err("gives bytes to placeholder passes"),
        }
        Ok(end)
    }

    fn read_classic_lengths(
        &mut self,
        modes: Modes,
        mut pass: u16,
        mut lengths: Lengths,
    ) -> Result<(), Fault> {
        self.is_classic = true;
        while pass < self.passes_seen {
            let passes = modes.segment_end(pass).min(self.passes_seen) - pass;
            let length = lengths.read(self.length_bits, passes)?;
            lengths.note(pass, passes, length);
            pass += passes;
        }
        Ok(())
    }

    /// Records a contribution whose bytes are at `offset`.
    #[inline]
    pub(super) fn accept(&mut self, new: Contribution, offset: u64, pieces: &mut Vec<Piece>) {
        let Contribution { length, first_pass, passes, .. } = new;
        let (set, piece) = (first_pass / 3, usize::from(first_pass % 3));
        if self.is_classic {
            let earlier = self.classic();
            let first = earlier.map_or(offset, |earlier| earlier.offset);
            self.offsets = [first, pieces.len() as u64, u64::from(first_pass) + u64::from(passes)];
            let previous = earlier.map(|earlier| earlier.last_piece);
            pieces.push(Piece { offset, length, first_pass, previous });
        } else if piece == 0 && length > 0 {
            (self.earlier_sets, self.set_passes) = (set, 1);
            (self.offsets, self.lengths) = ([offset, 0, 0], [length as u16, 0, 0]);
        } else if piece > 0 && set == self.earlier_sets {
            self.set_passes += passes;
            (self.offsets[piece], self.lengths[piece]) = (offset, length as u16);
        }
    }
}

/// Reads the codeword for the number of new passes (T.800 B.10.6).
#[inline]
fn read_pass_count(bits: &mut HeaderBits) -> u16 {
    let mut count = 1;
    for width in [1, 1, 2, 5] {
        let value = bits.bits(width);
        count += value;
        if value < (1 << width) - 1 {
            return count as u16;
        }
    }
    (count + bits.bits(7)) as u16
}
