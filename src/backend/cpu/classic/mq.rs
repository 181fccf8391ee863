//! The two sources of a Part 1 block's decisions: the MQ decoder (T.800 C.3) and raw bits (D.6).

use std::hint::select_unpredictable;

use super::contexts::{self, RUN, UNIFORM};

/// Table C.2: Qe, the next state after a more and a less probable symbol, and whether the latter
/// swaps the two.
#[rustfmt::skip]
const ESTIMATES: [(u16, u8, u8, u8); 47] = [
    (0x5601, 1, 1, 1), (0x3401, 2, 6, 0), (0x1801, 3, 9, 0), (0x0AC1, 4, 12, 0),
    (0x0521, 5, 29, 0), (0x0221, 38, 33, 0), (0x5601, 7, 6, 1), (0x5401, 8, 14, 0),
    (0x4801, 9, 14, 0), (0x3801, 10, 14, 0), (0x3001, 11, 17, 0), (0x2401, 12, 18, 0),
    (0x1C01, 13, 20, 0), (0x1601, 29, 21, 0), (0x5601, 15, 14, 1), (0x5401, 16, 14, 0),
    (0x5101, 17, 15, 0), (0x4801, 18, 16, 0), (0x3801, 19, 17, 0), (0x3401, 20, 18, 0),
    (0x3001, 21, 19, 0), (0x2801, 22, 19, 0), (0x2401, 23, 20, 0), (0x2201, 24, 21, 0),
    (0x1C01, 25, 22, 0), (0x1801, 26, 23, 0), (0x1601, 27, 24, 0), (0x1401, 28, 25, 0),
    (0x1201, 29, 26, 0), (0x1101, 30, 27, 0), (0x0AC1, 31, 28, 0), (0x09C1, 32, 29, 0),
    (0x08A1, 33, 30, 0), (0x0521, 34, 31, 0), (0x0441, 35, 32, 0), (0x02A1, 36, 33, 0),
    (0x0221, 37, 34, 0), (0x0141, 38, 35, 0), (0x0111, 39, 36, 0), (0x0085, 40, 37, 0),
    (0x0049, 41, 38, 0), (0x0025, 42, 39, 0), (0x0015, 43, 40, 0), (0x0009, 44, 41, 0),
    (0x0005, 45, 42, 0), (0x0001, 45, 43, 0), (0x5601, 46, 46, 0),
];

/// The registers keep their 16 working bits at the top of a word, and later code bits below.
const BELOW: u32 = 48;

/// A context's state: Qe at the top, and at the bottom twice its row plus the likelier symbol.
const fn state(row: u8, likelier: u8) -> u64 {
    (ESTIMATES[row as usize].0 as u64) << BELOW | (2 * row + likelier) as u64
}

/// By the low byte of a state, what follows its more and its less probable symbol.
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

/// The state of each context. A power of two of them, so that a mask proves an index.
pub struct States([u64; 32]);

impl Default for States {
    /// Table D.7.
    fn default() -> Self {
        let mut states = [state(0, 0); 32];
        states[usize::from(contexts::NO_NEIGHBOUR)] = state(4, 0);
        states[usize::from(RUN)] = state(3, 0);
        states[usize::from(UNIFORM)] = state(46, 0);
        Self(states)
    }
}

/// `Copy`, so that a pass can keep one in registers.
pub trait Decisions: Copy {
    /// Whether a sign is coded as its difference from a prediction.
    const PREDICTS_SIGNS: bool;

    fn next(&mut self, states: &mut States, context: u8) -> bool;
}

#[derive(Clone, Copy)]
pub struct MqDecoder<'a> {
    code: u64,
    interval: u64,
    /// The low bits of `code` that no byte has reached yet.
    unfilled: u32,
    /// Starts with the last byte that was taken.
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

    /// A number of `count` bits, in the context that does not adapt.
    #[inline(always)]
    pub fn uniform_bits(&mut self, states: &mut States, count: u8) -> u8 {
        (0..count).fold(0, |number, _| 2 * number + u8::from(self.next(states, UNIFORM)))
    }

    #[inline(always)]
    fn refill(&mut self) {
        while self.unfilled >= 8 {
            let (byte, width) = match *self.bytes {
                [last, next, ..] if last != 0xFF || next <= 0x8F => {
                    self.bytes = &self.bytes[1..];
                    (next, 8 - u32::from(last == 0xFF))
                }
                // A marker, or the end: the code goes on with ones.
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
        let after = SUCCESSORS[usize::from(before as u8)][usize::from(less_probable)];
        *state = select_unpredictable(shift > 0, after, before);
        (self.interval, self.code) = (interval << shift, code << shift);
        self.unfilled += shift;
        if self.unfilled > BELOW {
            self.refill();
        }
        less_probable != (before & 1 != 0)
    }
}

/// The passes that bypass the MQ coder: 7 bits follow a 0xFF byte, and ones follow the end.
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
