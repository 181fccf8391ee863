//! The MEL run-length decoder (T.814 7.1.3, 7.3.3).

use crate::codestream::ht_tables::{MEL_STEP_BITS, MEL_STEPS};

/// Decodes ahead into a queue of symbols, so that the VLC loop takes them without a branch.
#[derive(Clone, Copy)]
pub struct Mel<'a> {
    /// The unread MEL and VLC bytes. The segment's last byte is left out, since it holds only Scup.
    bytes: &'a [u8],
    after_ff: bool,
    /// Unread bits, from the most significant.
    bits: u64,
    bit_count: u32,
    /// The index of the current state's first entry in [`MEL_STEPS`].
    state: u32,
    /// Decoded symbols, from the least significant.
    queue: u64,
    queued: u32,
}

impl<'a> Mel<'a> {
    pub const EMPTY: Self =
        Self { bytes: &[], after_ff: false, bits: 0, bit_count: 0, state: 0, queue: 0, queued: 0 };

    #[inline(always)]
    pub fn new(suffix: &'a [u8]) -> Self {
        Self { bytes: &suffix[..suffix.len() - 1], ..Self::EMPTY }
    }

    /// The next 32 symbols, from the least significant bit, without consuming them.
    #[inline(always)]
    pub fn peek(&mut self) -> u32 {
        while self.queued < u32::BITS {
            if self.bit_count < MEL_STEP_BITS {
                self.refill();
            }
            let [symbols, step] =
                MEL_STEPS[(self.state | (self.bits >> (64 - MEL_STEP_BITS)) as u32) as usize];
            self.queue |= u64::from(symbols) << self.queued;
            (self.queued, self.state) = (self.queued + (step >> 8 & 255), step >> 16);
            (self.bits, self.bit_count) = (self.bits << (step & 63), self.bit_count - (step & 63));
        }
        self.queue as u32
    }

    #[inline(always)]
    pub fn skip(&mut self, count: u32) {
        self.queue >>= count;
        self.queued -= count;
    }

    fn refill(&mut self) {
        while self.bit_count <= 56 {
            let byte = match self.bytes {
                [] => 0xFF,
                [shared_with_length] => shared_with_length | 15,
                [byte, ..] => *byte,
            };
            self.bytes = self.bytes.get(1..).unwrap_or_default();
            let stuffed = u32::from(self.after_ff);
            self.bits |= u64::from(byte) << (56 + stuffed) >> self.bit_count;
            self.bit_count += 8 - stuffed;
            self.after_ff = byte == 0xFF;
        }
    }
}
