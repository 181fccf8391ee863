//! The bit stream of a packet header: most significant bit first, with 7 bits after a 0xFF byte.

/// Gives zeros after the end of its bytes; [`finish`](Self::finish) tells whether it had to.
pub struct HeaderBits<'a> {
    bytes: &'a [u8],
    position: usize,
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
        while self.available < count {
            let byte = self.bytes.get(self.position).copied().unwrap_or(0);
            let width = 8 - u32::from(self.after_ff);
            self.buffer = self.buffer << width | u64::from(byte) & ((1 << width) - 1);
            self.available += width;
            self.position += 1;
            self.after_ff = byte == 0xFF;
        }
        self.available -= count;
        (self.buffer >> self.available & ((1 << count) - 1)) as u32
    }

    /// The header's length in bytes, or `None` if it is longer than the bytes there are.
    pub fn finish(&self) -> Option<usize> {
        Some(self.position + usize::from(self.after_ff)).filter(|&end| end <= self.bytes.len())
    }
}
