//! The bit streams of an HT block. They are written plain, and stuffed afterwards a word at a time.

use bytemuck::Zeroable;

use crate::codestream::StuffedBits;
use crate::codestream::ht_tables::MEL_EXPONENTS;
use crate::cpu::ht::unstuff::{STEP, low_bytes, low_seven_set, over_8f, peek};

/// Room for `N - 8` bytes, a power of two, least significant bit first.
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
    /// Up to 56 bits.
    #[inline(always)]
    pub fn put(&mut self, bits: u64, count: u32) {
        let filled = self.count % 8;
        self.pending |= bits << filled;
        self.bytes[self.count / 8 % (N - 8)..][..8].copy_from_slice(&self.pending.to_le_bytes());
        self.pending >>= (filled + count as usize) & 56;
        self.count += count as usize;
    }

    /// Appends the stream as MagSgn or SigProp bytes, the last one padded with bits of `fill`.
    #[inline(always)]
    pub fn stuff_forward(mut self, fill: u8, out: &mut Vec<u8>) {
        let end = self.count;
        self.put(fill.into(), 8);
        let (mut position, mut after_ff) = (0, 0);
        while position < end {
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

    /// Appends the whole bytes of a VLC or MagRef stream, last one first. Returns the unfinished
    /// byte that goes before them, and the number of its bits in use.
    #[inline(always)]
    pub fn stuff_backward(mut self, out: &mut Vec<u8>) -> (u8, u32) {
        let (end, start) = (self.count, out.len());
        self.put(0, 8);
        let (mut position, mut last) = (0, 0xFF);
        loop {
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

/// Codes the first `count` of `symbols`, which are 0 or 1 and have 8 bytes of room after them.
#[inline(always)]
pub fn encode_mel(symbols: &mut [u8], count: usize, bits: &mut StuffedBits) {
    symbols[count] = 1;
    let (mut state, mut next) = (0, 0);
    loop {
        let mut one = next;
        loop {
            let word: u64 = bytemuck::pod_read_unaligned(&symbols[one..][..8]);
            one += u64::from_le(word).trailing_zeros() as usize / 8;
            if word != 0 {
                break;
            }
        }
        let mut zeros = one - next;
        while zeros >= 1 << MEL_EXPONENTS[state] {
            zeros -= 1 << MEL_EXPONENTS[state];
            state = (state + 1).min(12);
            bits.put(1, 1);
        }
        if one == count {
            return bits.put((zeros > 0).into(), (zeros > 0).into());
        }
        bits.put(zeros as u64, u32::from(MEL_EXPONENTS[state]) + 1);
        (state, next) = (state.saturating_sub(1), one + 1);
    }
}
