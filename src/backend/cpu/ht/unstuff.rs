//! Removes the stuffed bits from a block's streams, so that the decoders can read at any bit.

/// Bytes taken in one step: with the 7 bits that can be left over, they fill a word.
pub const STEP: usize = 7;
const EACH_BYTE: u64 = 0x0001_0101_0101_0101;
const TOP_BITS: u64 = 0x80 * EACH_BYTE;

/// Room that an output needs beyond the length of its input.
pub const SLACK: usize = 16;

/// Packs bits from the least significant on. The eight bytes from the last bit are padded with 0.
struct Packer<'a> {
    output: &'a mut [u8],
    bits: usize,
    pending: u64,
}

impl Packer<'_> {
    /// Appends the low `bytes` of `word`, less the bits that are set in `stuffed`.
    #[inline(always)]
    fn push(&mut self, mut word: u64, bytes: usize, mut stuffed: u64) {
        let mut count = 8 * bytes;
        while stuffed != 0 {
            let below = (1 << stuffed.ilog2()) - 1;
            word = word & below | word >> 1 & !below;
            stuffed &= below;
            count -= 1;
        }
        let filled = self.bits % 8;
        self.pending |= word << filled;
        self.output[self.bits / 8..][..8].copy_from_slice(&self.pending.to_le_bytes());
        self.pending >>= (filled + count) & !7;
        self.bits += count;
    }
}

#[inline(always)]
pub fn low_bytes(count: usize) -> u64 {
    (1 << (8 * count)) - 1
}

/// The top bit of each byte whose other bits are all set.
#[inline(always)]
pub fn low_seven_set(word: u64) -> u64 {
    ((word & (0x7F * EACH_BYTE)) + EACH_BYTE) & TOP_BITS
}

/// Has the top bit set in each byte that is over 0x8F.
#[inline(always)]
pub fn over_8f(word: u64) -> u64 {
    word & ((word & (0x70 * EACH_BYTE)) + 0x70 * EACH_BYTE)
}

/// Unstuffs MagSgn or SigProp bytes, followed by one of `fill`. Returns the number of bits, and
/// whether a stuffed bit was set, as in a marker code.
#[inline(always)]
pub fn forward(bytes: &[u8], fill: u8, output: &mut [u8]) -> (usize, bool) {
    let mut packer = Packer { output, bits: 0, pending: 0 };
    let (mut last, mut set_stuffing) = (0, 0);
    let mut push = |word: u64, count: usize, checked: usize| {
        let before = word << 8 | last;
        let stuffed = low_seven_set(before) & before & low_bytes(count);
        set_stuffing |= stuffed & word & low_bytes(checked);
        packer.push(word, count, stuffed);
        last = word >> (8 * (count - 1));
    };
    let mut rest = bytes;
    while let Some(&eight) = rest.first_chunk() {
        push(u64::from_le_bytes(eight) & low_bytes(STEP), STEP, STEP);
        rest = &rest[STEP..];
    }
    if !rest.is_empty() {
        let word = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        push(word, rest.len(), rest.len());
    }
    push(fill.into(), 1, 0);
    (packer.bits, set_stuffing != 0)
}

/// Unstuffs VLC or MagRef bytes: `first`, and then `bytes` from the last. Returns the number of bits.
#[inline(always)]
pub fn backward(first: u8, bytes: &[u8], output: &mut [u8]) -> usize {
    let mut packer = Packer { output, bits: 0, pending: 0 };
    let mut last = 0xFF;
    let mut push = |word: u64, count: usize| {
        packer.push(word, count, low_seven_set(word) & over_8f(word << 8 | last));
        last = word >> (8 * (count - 1));
    };
    push(first.into(), 1);
    let mut rest = bytes;
    while let Some(&eight) = rest.last_chunk() {
        push(u64::from_be_bytes(eight) & low_bytes(STEP), STEP);
        rest = &rest[..rest.len() - STEP];
    }
    if !rest.is_empty() {
        push(rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), rest.len());
    }
    packer.bits
}

/// At least 57 bits of an unstuffed stream, from bit `position` on. `N - 8` is a power of two.
#[inline(always)]
pub fn peek<const N: usize>(stream: &[u8; N], position: usize) -> u64 {
    let mut word = [0; 8];
    word.copy_from_slice(&stream[position / 8 % (N - 8)..][..8]);
    u64::from_le_bytes(word) >> (position % 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The standard's rules, a byte at a time.
    fn bit_by_bit(
        bytes: impl Iterator<Item = u8>,
        mut last: u8,
        short: fn(u8, u8) -> bool,
    ) -> Vec<bool> {
        let mut bits = Vec::new();
        for byte in bytes {
            bits.extend((0..8 - u8::from(short(last, byte))).map(|bit| byte >> bit & 1 != 0));
            last = byte;
        }
        bits
    }

    #[test]
    fn both_directions_follow_the_byte_rules() {
        let mut seed = 1u32;
        for length in (1..40).cycle().take(4000) {
            let mut next = || {
                seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                [0xFF, 0x7F, 0x8F, 0x90, (seed >> 8) as u8][(seed >> 20) as usize % 5]
            };
            let bytes: Vec<u8> = (0..length).map(|_| next()).collect();
            let mut stream = [0; 72];
            let read = |stream: &[u8; 72], count| {
                (0..count).map(|at| peek(stream, at) & 1 != 0).collect::<Vec<_>>()
            };

            let (count, marker) = forward(&bytes, 0xFF, &mut stream);
            let filled = bytes.iter().copied().chain([0xFF]);
            assert_eq!(read(&stream, count), bit_by_bit(filled, 0, |last, _| last == 0xFF));
            assert_eq!(marker, bytes.windows(2).any(|pair| pair[0] == 0xFF && pair[1] > 0x7F));

            let count = backward(bytes[length - 1], &bytes[..length - 1], &mut stream);
            let short = |last, byte| last > 0x8F && byte & 0x7F == 0x7F;
            assert_eq!(read(&stream, count), bit_by_bit(bytes.iter().rev().copied(), 0xFF, short));
        }
    }
}
