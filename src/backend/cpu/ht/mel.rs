//! The MEL run-length decoder.

use crate::codestream::ht_tables::MEL_EXPONENTS;

/// The longest codeword.
const MAX_CODE_BITS: u32 = 6;

/// Decodes ahead into a queue of symbols, so that the VLC loop takes them without a branch.
pub struct Mel<'a> {
    /// The MEL and VLC bytes, without the last, which holds only their length.
    bytes: &'a [u8],
    after_ff: bool,
    /// Unread bits, from the most significant.
    bits: u64,
    bit_count: u32,
    state: usize,
    /// Decoded symbols, from the least significant.
    queue: u128,
    queued: u32,
}

impl<'a> Mel<'a> {
    #[inline(always)]
    pub fn new(suffix: &'a [u8]) -> Self {
        let bytes = &suffix[..suffix.len() - 1];
        Self { bytes, after_ff: false, bits: 0, bit_count: 0, state: 0, queue: 0, queued: 0 }
    }

    /// The next `count` symbols, up to 48, with a 1 above them.
    #[inline(always)]
    pub fn peek(&mut self, count: u32) -> u64 {
        while self.queued < count {
            self.decode_run();
        }
        (self.queue as u64 & ((1 << count) - 1)) | 1 << count
    }

    #[inline(always)]
    pub fn skip(&mut self, count: u32) {
        self.queue >>= count;
        self.queued -= count;
    }

    #[inline(always)]
    fn decode_run(&mut self) {
        if self.bit_count < MAX_CODE_BITS {
            self.refill();
        }
        let exponent = u32::from(MEL_EXPONENTS[self.state]);
        let full_run = self.bits >> 63 != 0;
        let zeros = (self.bits >> (63 - exponent)) as u32;
        let pick = |full, short| std::hint::select_unpredictable(full_run, full, short);
        self.queue |= u128::from(!full_run) << ((self.queued + zeros) & 127);
        self.queued += pick(1 << exponent, zeros + 1);
        let state = self.state as u32;
        self.state = pick((state + 1).min(12), state.saturating_sub(1)) as usize;
        let used = pick(1, exponent + 1);
        self.bits <<= used;
        self.bit_count -= used;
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
