//! The bit stream of a packet header: most significant bit first, with 7 bits after a 0xFF byte.

/// Gives zeros after the end of its bytes; [`finish`](Self::finish) tells whether it had to.
#[derive(Clone, Copy)]
pub struct HeaderBits<'a> {
    bytes: &'a [u8],
    position: usize,
    /// Unread bits, from the most significant.
    buffer: u64,
    available: u32,
    after_ff: bool,
}

impl<'a> HeaderBits<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, buffer: 0, available: 0, after_ff: false }
    }

    #[inline]
    pub fn bit(&mut self) -> bool {
        self.bits(1) != 0
    }

    /// Up to 32 bits.
    #[inline]
    pub fn bits(&mut self, count: u32) -> u32 {
        let bits = (u64::from(self.peek()) << count >> 32) as u32;
        self.skip(count);
        bits
    }

    /// The next 32 bits.
    #[inline]
    pub fn peek(&mut self) -> u32 {
        while self.available < 32 {
            for _ in 0..3 {
                let (byte, stuffed) = (self.byte(self.position), u32::from(self.after_ff));
                self.buffer |= u64::from(byte) << (56 + stuffed) >> self.available;
                self.available += 8 - stuffed;
                self.position += 1;
                self.after_ff = byte == 0xFF;
            }
        }
        (self.buffer >> 32) as u32
    }

    /// Passes bits that [`peek`](Self::peek) has shown.
    #[inline]
    pub fn skip(&mut self, count: u32) {
        self.buffer <<= count;
        self.available -= count;
    }

    /// The header's length in bytes, or `None` if it is longer than the bytes there are.
    pub fn finish(&self) -> Option<usize> {
        let follows_ff = |position: usize| position > 0 && self.byte(position - 1) == 0xFF;
        let (mut end, mut unread) = (self.position, self.available);
        while end > 0
            && let Some(rest) = unread.checked_sub(8 - u32::from(follows_ff(end - 1)))
        {
            (end, unread) = (end - 1, rest);
        }
        Some(end + usize::from(follows_ff(end))).filter(|&end| end <= self.bytes.len())
    }

    #[inline]
    fn byte(&self, position: usize) -> u8 {
        self.bytes.get(position).copied().unwrap_or(0)
    }
}
