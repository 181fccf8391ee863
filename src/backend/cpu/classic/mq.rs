//! The two sources of a Part 1 block's decisions: the MQ decoder (T.800 C.3) and raw bits (D.6).

use std::hint::select_unpredictable;

use crate::codestream::classic_tables::{ESTIMATES, UNIFORM, first_row};

/// The C and A registers keep their 16 working bits at the top of a 64-bit word. This many bits lie
/// below those, and in C they hold code bits that have been read ahead.
const BELOW: u32 = 48;
/// A decision uses up to 15 code bits. With at most this many bits unfilled, there are enough for two
/// decisions.
const MOST_UNFILLED: u32 = BELOW - 15;

/// Packs a context's state: Qe at the top, and at the bottom twice its row in table C.2 plus the more
/// probable symbol.
const fn state(row: u8, likelier: u8) -> u64 {
    (ESTIMATES[row as usize].0 as u64) << BELOW | (2 * row + likelier) as u64
}

/// Indexed by the low byte of a state: the next state after the more probable symbol, and after the
/// less probable one.
static SUCCESSORS: [[u64; 2]; 256] = {
    let mut table = [[0; 2]; 256];
    let mut index = 0;
    while index < 2 * ESTIMATES.len() {
        let ((_, more, less, swaps), likelier) = (ESTIMATES[index / 2], index as u8 & 1);
        table[index] = [state(more, likelier), state(less, likelier ^ swaps)];
        index += 1;
    }
    table
};

/// The state of each context. The length is a power of two, so that masking an index removes the
/// bounds check.
pub struct States([u64; 32]);

impl Default for States {
    fn default() -> Self {
        Self(std::array::from_fn(|context| state(first_row(context as u8), 0)))
    }
}

/// A source of binary decisions. It is `Copy` so that a pass can keep it in registers.
pub trait Decisions: Copy {
    /// Whether a sign is coded as its difference from a prediction.
    const PREDICTS_SIGNS: bool;

    /// Refills the code register if needed. At most two decisions may follow each call. The CUDA
    /// kernel refills at the same points and takes the same bytes, because in a damaged block the
    /// result depends on when a carry arrives.
    fn top_up(&mut self) {}

    fn next(&mut self, states: &mut States, context: u8) -> bool;
}

#[derive(Clone, Copy)]
pub struct MqDecoder<'a> {
    code: u64,
    interval: u64,
    /// The number of low bits of `code` that have not been filled from a byte yet.
    unfilled: u32,
    /// The rest of the segment, starting with the last byte that was taken.
    bytes: &'a [u8],
}

impl<'a> MqDecoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let unfilled = u64::BITS - 9;
        let code = u64::from(bytes.first().copied().unwrap_or(0xFF)) << unfilled;
        let mut decoder = Self { code, interval: 1 << 63, unfilled, bytes };
        decoder.refill();
        decoder
    }

    /// Decodes a number of up to four bits in the uniform context. Each bit uses up to two code bits,
    /// which leaves enough for one more decision.
    #[inline(always)]
    pub fn uniform_bits(&mut self, states: &mut States, count: u8) -> u8 {
        self.top_up();
        (0..count).fold(0, |number, _| 2 * number + u8::from(self.next(states, UNIFORM)))
    }

    /// Like [`next`](Decisions::next), for a context that nearly always gives its more probable
    /// symbol without changing state. A branch is then cheaper than waiting for the new state.
    #[inline(always)]
    pub fn next_of_steady(&mut self, states: &mut States, context: u8) -> bool {
        let state = states.0[usize::from(context % 32)];
        let lower = state >> BELOW << BELOW;
        let upper = self.interval.wrapping_sub(lower);
        if self.code < lower || upper < 1 << 63 {
            return self.next(states, context);
        }
        (self.interval, self.code) = (upper, self.code - lower);
        state & 1 != 0
    }

    /// Adds four bytes to the code register (T.800 C.3.4).
    #[inline(always)]
    fn refill(&mut self) {
        if let Some(&[last, a, b, c, d]) = self.bytes.first_chunk()
            && ![last, a, b, c].contains(&0xFF)
        {
            (self.bytes, self.unfilled) = (&self.bytes[4..], self.unfilled - 32);
            self.code |= u64::from(u32::from_be_bytes([a, b, c, d])) << self.unfilled;
            return;
        }
        for _ in 0..4 {
            let (byte, width) = match *self.bytes {
                [last, next, ..] if last != 0xFF || next <= 0x8F => {
                    self.bytes = &self.bytes[1..];
                    (next, 8 - u32::from(last == 0xFF))
                }
                // After a marker or the end of the segment, the code continues with ones.
                _ => (0xFF, 8),
            };
            self.unfilled -= width;
            self.code = self.code.wrapping_add(u64::from(byte) << self.unfilled);
        }
    }
}

impl Decisions for MqDecoder<'_> {
    const PREDICTS_SIGNS: bool = true;

    #[inline(always)]
    fn top_up(&mut self) {
        if self.unfilled > MOST_UNFILLED {
            self.refill();
        }
    }

    #[inline(always)]
    fn next(&mut self, states: &mut States, context: u8) -> bool {
        let state = &mut states.0[usize::from(context % 32)];
        let before = *state;
        let lower = before >> BELOW << BELOW;
        let upper = self.interval.wrapping_sub(lower);
        let in_lower = self.code < lower;
        // The smaller part of the interval belongs to the less probable symbol.
        let less_probable = in_lower != (upper < lower);
        let interval = select_unpredictable(in_lower, lower, upper);
        let code = select_unpredictable(in_lower, self.code, self.code.wrapping_sub(lower));
        let shift = (interval | 1).leading_zeros();
        let [more, less] = SUCCESSORS[usize::from(before as u8)];
        let after = select_unpredictable(less_probable, less, more);
        *state = select_unpredictable(shift > 0, after, before);
        (self.interval, self.code) = (interval << shift, code << shift);
        self.unfilled += shift;
        less_probable != (before & 1 != 0)
    }
}

/// Reads the bits of the passes that bypass the MQ coder. A byte after 0xFF has only 7 bits, and ones
/// follow the end of the segment.
#[derive(Clone, Copy)]
pub struct RawBits<'a> {
    bytes: &'a [u8],
    byte: u8,
    left: u8,
}

impl<'a> RawBits<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, byte: 0, left: 0 }
    }
}

impl Decisions for RawBits<'_> {
    const PREDICTS_SIGNS: bool = false;

    #[inline(always)]
    fn next(&mut self, _: &mut States, _: u8) -> bool {
        if self.left == 0 {
            self.left = 8 - u8::from(self.byte == 0xFF);
            self.byte = self.bytes.split_off_first().copied().unwrap_or(0xFF);
        }
        self.left -= 1;
        self.byte >> self.left & 1 != 0
    }
}
