//! The bit stream of a packet header: most significant bit first, with 7 bits after a 0xFF byte
//! (T.800 B.10.1).

/// Fetches the byte at a position beyond the slice that the reader was given. Returns 0 past the end
/// of the data.
pub type LaterByte<'a> = &'a dyn Fn(usize) -> u8;

#[derive(Clone, Copy)]
pub struct HeaderBits<'a> {
    bytes: &'a [u8],
    later: LaterByte<'a>,
    position: usize,
    /// Unread bits, from the most significant.
    buffer: u64,
    available: u32,
    /// The bits to leave out of the next byte: 1 after a 0xFF byte, and otherwise 0.
    stuffed: u32,
}

impl<'a> HeaderBits<'a> {
    /// `bytes` need not hold the whole header, whose length is known only once it has been read.
    /// `later` supplies the rest.
    pub fn new(bytes: &'a [u8], later: LaterByte<'a>) -> Self {
        Self { bytes, later, position: 0, buffer: 0, available: 0, stuffed: 0 }
    }

    #[inline(always)]
    pub fn bit(&mut self) -> bool {
        self.bits(1) != 0
    }

    /// Reads `count` bits, at most 32.
    #[inline(always)]
    pub fn bits(&mut self, count: u32) -> u32 {
        let bits = (u64::from(self.peek()) << count >> 32) as u32;
        self.skip(count);
        bits
    }

    /// The next 32 bits, without consuming them.
    #[inline(always)]
    pub fn peek(&mut self) -> u32 {
        if self.available < 32 {
            self.out_of_line(refill_out_of_line);
        }
        (self.buffer >> 32) as u32
    }

    /// Consumes bits that [`peek`](Self::peek) has returned.
    #[inline(always)]
    pub fn skip(&mut self, count: u32) {
        self.buffer <<= count;
        self.available -= count;
    }

    /// Loads as many bytes as fit in the buffer. [`peek`](Self::peek) does so when it must, but a
    /// loop that calls this in every iteration spares the processor a branch that it cannot predict.
    #[inline(always)]
    pub fn refill(&mut self) {
        if let Some(next) = self.bytes.get(self.position..self.position + 8) {
            let room = (63 - self.available) & !7;
            let next = u64::from_be_bytes(next.try_into().expect("eight bytes were taken"));
            let taken = next & !(u64::MAX >> room);
            if self.stuffed == 0 && !has_ff(taken) {
                self.buffer |= taken >> self.available;
                self.available += room;
                self.position += room as usize / 8;
                return;
            }
        }
        while self.available < 56 {
            let byte = self.byte(self.position);
            self.buffer |= u64::from(byte) << (56 + self.stuffed) >> self.available;
            self.available += 8 - self.stuffed;
            self.position += 1;
            self.stuffed = (byte == 0xFF).into();
        }
    }

    /// Runs `read`, which is not inlined, on a copy of the reader. Passing it a reference to `self`
    /// would force the fields from registers into memory throughout the caller's loop.
    #[inline(always)]
    pub fn out_of_line<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let mut copy = *self;
        let outcome = read(&mut copy);
        *self = Self { bytes: self.bytes, later: self.later, ..copy };
        outcome
    }

    /// The header's length in bytes. If the header is cut short, this exceeds the bytes that exist.
    pub fn finish(&self) -> usize {
        let follows_ff = |position: usize| position > 0 && self.byte(position - 1) == 0xFF;
        let (mut end, mut unread) = (self.position, self.available);
        while end > 0
            && let Some(rest) = unread.checked_sub(8 - u32::from(follows_ff(end - 1)))
        {
            (end, unread) = (end - 1, rest);
        }
        end + usize::from(follows_ff(end))
    }

    #[inline]
    fn byte(&self, position: usize) -> u8 {
        self.bytes.get(position).copied().unwrap_or_else(|| later_byte(self.later, position))
    }
}

#[cold]
#[inline(never)]
fn later_byte(later: LaterByte, position: usize) -> u8 {
    later(position)
}

#[cold]
#[inline(never)]
fn refill_out_of_line(bits: &mut HeaderBits) {
    bits.refill();
}

#[inline(always)]
fn has_ff(word: u64) -> bool {
    const ONES: u64 = u64::MAX / 0xFF;
    (!word).wrapping_sub(ONES) & word & ONES << 7 != 0
}
