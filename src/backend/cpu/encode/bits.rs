//! Writes the bit streams of an HT block (T.814 7.1). Each is first written without bit stuffing, and
//! then stuffed a word at a time.

use bytemuck::Zeroable;

use crate::backend::cpu::ht::unstuff::{STEP, any, low_bytes, low_seven_set, over_8f, peek, words};
use crate::codestream::StuffedBits;
use crate::codestream::ht_tables::MEL_EXPONENTS;

/// A buffer for unstuffed bits, least significant bit first. It holds `N - 8` bytes, which has to be
/// a power of two.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct RawBits<const N: usize>([u8; N]);

pub struct BitWriter<'a, const N: usize> {
    bytes: &'a mut [u8; N],
    count: usize,
    pending: u64,
}

impl<const N: usize> RawBits<N> {
    #[inline(always)]
    pub fn writer(&mut self) -> BitWriter<'_, N> {
        BitWriter { bytes: &mut self.0, count: 0, pending: 0 }
    }
}

impl<const N: usize> BitWriter<'_, N> {
    /// Appends `count` bits, at most 56.
    #[inline(always)]
    pub fn put(&mut self, bits: u64, count: u32) {
        let filled = self.count % 8;
        self.pending |= bits << filled;
        self.bytes[self.count / 8 % (N - 8)..][..8].copy_from_slice(&self.pending.to_le_bytes());
        self.pending >>= (filled + count as usize) & 56;
        self.count += count as usize;
    }

    /// Appends the codes, whose number has to be a multiple of 4. Four codes often have so few bits
    /// that one write takes them all.
    #[inline(always)]
    pub fn put_all(&mut self, codes: &[u64], lengths: &[u8]) {
        for (codes, &lengths) in codes.as_chunks::<4>().0.iter().zip(lengths.as_chunks::<4>().0) {
            let ends = u32::from_le_bytes(lengths).wrapping_mul(0x0101_0101);
            if ends >> 24 <= 56 {
                let placed = |index: usize| codes[index].wrapping_shl(ends >> (8 * index - 8));
                self.put(codes[0] | placed(1) | placed(2) | placed(3), ends >> 24);
            } else {
                codes.iter().zip(lengths).for_each(|(&code, length)| self.put(code, length.into()));
            }
        }
    }

    /// Copies the stream to `out` 32 bytes at a time. Stops at a chunk in which `may_stuff` holds for
    /// some byte, or when few bits are left before `end`. Returns whether it copied anything.
    #[inline(always)]
    fn copy_plain(
        &self,
        position: &mut usize,
        end: usize,
        out: &mut Vec<u8>,
        may_stuff: impl Fn(u8) -> bool,
    ) -> bool {
        let (start, shift) = (*position, *position % 8);
        while *position + 256 < end {
            let source = &self.bytes[*position / 8..][..33];
            let (mut shifted, later) = (words(source), words(&source[1..]));
            for (word, later) in shifted.iter_mut().zip(later) {
                *word = (u64::from_le(*word) >> shift | u64::from_le(later) << (8 - shift)).to_le();
            }
            if any(bytemuck::bytes_of(&shifted), &may_stuff) {
                break;
            }
            out.extend_from_slice(bytemuck::bytes_of(&shifted));
            *position += 256;
        }
        *position > start
    }

    /// Appends the stream as MagSgn or SigProp bytes, the last one padded with bits of `fill`.
    #[inline(always)]
    pub fn stuff_forward(mut self, fill: u8, out: &mut Vec<u8>) {
        let end = self.count;
        self.put(fill.into(), 8);
        let (mut position, mut after_ff) = (0, 0);
        while position < end {
            if after_ff == 0 {
                self.copy_plain(&mut position, end, out, |byte| byte == 0xFF);
            }
            let mut word = peek(self.bytes, position);
            if after_ff == 1 {
                word = word & 0x7F | word >> 7 << 8;
            }
            let first_ff = (low_seven_set(word) & word).trailing_zeros() as usize / 8;
            let bytes = (first_ff + 1).min(STEP).min((end - position + after_ff).div_ceil(8));
            append(out, word, bytes);
            position += 8 * bytes - after_ff;
            after_ff = usize::from(first_ff < bytes);
        }
    }

    /// Appends the whole bytes of a VLC or MagRef stream, in reverse order. Returns the unfinished
    /// byte that goes before them, and how many of its bits are in use.
    #[inline(always)]
    pub fn stuff_backward(mut self, out: &mut Vec<u8>) -> (u8, u32) {
        let (end, start) = (self.count, out.len());
        self.put(0, 8);
        let (mut position, mut last) = (0, 0xFF);
        loop {
            if self.copy_plain(&mut position, end, out, |byte| byte & 0x7F == 0x7F) {
                last = out[out.len() - 1].into();
            }
            let left = end - position;
            let mut word = peek(self.bytes, position) & ((1 << left.min(8 * STEP)) - 1);
            let stuffed = low_seven_set(word) & over_8f(word << 8 | last);
            let (mut bytes, mut bits) = ((left / 8).min(STEP), (left & !7).min(8 * STEP));
            if stuffed != 0 {
                bits = stuffed.trailing_zeros() as usize;
                (word, bytes) = (word & !(1 << bits), bits / 8 + 1);
            } else if bytes == 0 {
                out[start..].reverse();
                return (word as u8, left as u32);
            }
            append(out, word, bytes);
            (position, last) = (position + bits, (word & low_bytes(bytes)) >> (8 * bytes - 8));
        }
    }
}

#[inline(always)]
fn append(out: &mut Vec<u8>, word: u64, bytes: usize) {
    let length = out.len() + bytes;
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(length);
}

/// The MEL run-length coder (T.814 7.3.3).
pub struct MelWriter<'a> {
    bits: &'a mut StuffedBits,
    state: usize,
    zeros: u32,
}

impl<'a> MelWriter<'a> {
    #[inline(always)]
    pub fn new(bits: &'a mut StuffedBits) -> Self {
        bits.bytes.clear();
        Self { bits, state: 0, zeros: 0 }
    }

    /// Codes a symbol for each set bit of `events`, from the lowest. The symbol is 1 if that bit is
    /// also set in `ones`.
    #[inline(always)]
    pub fn code(&mut self, mut events: u64, mut ones: u64) {
        while ones != 0 {
            let through = ones ^ (ones - 1);
            let full_runs = self.add_zeros((events & through).count_ones() - 1);
            let length = u32::from(MEL_EXPONENTS[self.state]) + 1;
            self.bits
                .put(((1 << full_runs) - 1) << length | u64::from(self.zeros), full_runs + length);
            (self.zeros, self.state) = (0, self.state.saturating_sub(1));
            (events, ones) = (events & !through, ones & !through);
        }
        let full_runs = self.add_zeros(events.count_ones());
        self.bits.put((1 << full_runs) - 1, full_runs);
    }

    #[inline(always)]
    pub fn finish(self) {
        self.bits.put((self.zeros > 0).into(), (self.zeros > 0).into());
    }

    /// Adds `zeros` zero symbols to the current run. Returns the number of full runs that this
    /// completes.
    #[inline(always)]
    fn add_zeros(&mut self, zeros: u32) -> u32 {
        self.zeros += zeros;
        let mut full_runs = 0;
        while self.zeros >> MEL_EXPONENTS[self.state] != 0 {
            self.zeros -= 1 << MEL_EXPONENTS[self.state];
            (self.state, full_runs) = ((self.state + 1).min(12), full_runs + 1);
        }
        full_runs
    }
}
