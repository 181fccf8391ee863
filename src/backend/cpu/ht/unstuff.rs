//! Removes the stuffed bits from a block's streams, so that the decoders can read from any bit
//! position (T.814 7.1).

/// The bytes taken in one step. Together with up to 7 bits left over from the step before, they fit a
/// 64-bit word.
pub const STEP: usize = 7;
const EACH_BYTE: u64 = 0x0001_0101_0101_0101;
const TOP_BITS: u64 = 0x80 * EACH_BYTE;

/// Bytes taken at once where none of them is stuffed, which is the usual case.
const STRIDE: usize = 4 * STEP;
/// The bytes that one stride looks at: its own, the two before them, and padding so that four whole
/// words can be read from its first byte or from the byte before.
const VIEW: usize = 34;

/// Room that an output needs beyond the length of its input.
pub const SLACK: usize = 16;

/// Packs bits, least significant first. Each write stores eight bytes, padded with zeros after the
/// last bit.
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

    /// Appends [`STRIDE`] bytes. `words` holds them, and `earlier` holds the same bytes starting one
    /// byte sooner. None of the bytes may have a stuffed bit, nor may the byte before them.
    #[inline(always)]
    fn push_plain(&mut self, words: [u64; 4], earlier: [u64; 4]) {
        let filled = self.bits % 8;
        let mut shifted = [0; 4];
        for index in 0..4 {
            shifted[index] = (words[index] << filled | earlier[index] >> (8 - filled)).to_le();
        }
        self.output[self.bits / 8..][..32].copy_from_slice(bytemuck::bytes_of(&shifted));
        self.bits += 8 * STRIDE;
    }

    /// Restores `pending` after [`Self::push_plain`]. `last` is the last byte that was appended.
    #[inline(always)]
    fn resume(&mut self, last: u8) {
        self.pending = u64::from(last) >> (8 - self.bits % 8);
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

/// Sets the top bit of each byte that is over 0x8F, and clears it in the others. The remaining bits
/// are arbitrary.
#[inline(always)]
pub fn over_8f(word: u64) -> u64 {
    word & ((word & (0x70 * EACH_BYTE)) + 0x70 * EACH_BYTE)
}

/// Unstuffs MagSgn or SigProp bytes, and appends one `fill` byte. Returns the number of bits, and
/// whether any stuffed bit was 1, as it is in a marker code.
#[inline(always)]
pub fn forward(bytes: &[u8], fill: u8, output: &mut [u8]) -> (usize, bool) {
    let mut packer = Packer { output, bits: 0, pending: 0 };
    let (mut done, mut set_stuffing) = (0, 0);
    let mut push = |packer: &mut Packer, word: u64, last: u8, count: usize, checked: usize| {
        let before = word << 8 | u64::from(last);
        let stuffed = low_seven_set(before) & before & low_bytes(count);
        set_stuffing |= stuffed & word & low_bytes(checked);
        packer.push(word, count, stuffed);
    };
    let before = |place: usize| bytes.get(place.wrapping_sub(1)).copied().unwrap_or(0);
    while let Some(&eight) = bytes[done..].first_chunk() {
        push(&mut packer, u64::from_le_bytes(eight) & low_bytes(STEP), before(done), STEP, STEP);
        done += STEP;
        while let Some(view) = bytes[done - 2..].first_chunk::<VIEW>()
            && !any(&view[..32], |byte| byte == 0xFF)
        {
            let words = |start: usize| words(&view[start..]).map(u64::from_le);
            packer.push_plain(words(2), words(1));
            packer.resume(view[STRIDE + 1]);
            done += STRIDE;
        }
    }
    if let rest @ [_, ..] = &bytes[done..] {
        let word = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        push(&mut packer, word, before(done), rest.len(), rest.len());
    }
    push(&mut packer, fill.into(), before(bytes.len()), 1, 0);
    (packer.bits, set_stuffing != 0)
}

/// Unstuffs VLC or MagRef bytes: `first`, and then `bytes` in reverse order. Returns the number of
/// bits.
#[inline(always)]
pub fn backward(first: u8, bytes: &[u8], output: &mut [u8]) -> usize {
    let mut packer = Packer { output, bits: 0, pending: 0 };
    let push = |packer: &mut Packer, word: u64, last: u8, count: usize| {
        packer.push(word, count, low_seven_set(word) & over_8f(word << 8 | u64::from(last)));
    };
    push(&mut packer, first.into(), 0xFF, 1);
    let (mut left, at) = (bytes.len(), |place: usize| bytes.get(place).copied().unwrap_or(first));
    while let Some(&eight) = bytes[..left].last_chunk() {
        push(&mut packer, u64::from_be_bytes(eight) & low_bytes(STEP), at(left), STEP);
        left -= STEP;
        while let Some(view) = bytes[..left + 2].last_chunk::<VIEW>()
            && !any(&view[2..], |byte| byte & 0x7F == 0x7F)
        {
            let words = |start: usize| {
                let [a, b, c, d] = words(&view[start..]);
                [u64::from_be(d), u64::from_be(c), u64::from_be(b), u64::from_be(a)]
            };
            packer.push_plain(words(0), words(1));
            packer.resume(view[VIEW - 2 - STRIDE]);
            left -= STRIDE;
        }
    }
    if left > 0 {
        let word = bytes[..left].iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        push(&mut packer, word, at(left), left);
    }
    packer.bits
}

#[inline(always)]
pub fn words(bytes: &[u8]) -> [u64; 4] {
    bytemuck::pod_read_unaligned(&bytes[..32])
}

/// Whether `test` holds for any byte. It has no early exit, so that it is vectorised.
#[inline(always)]
pub fn any(bytes: &[u8], test: impl Fn(u8) -> bool) -> bool {
    bytes.iter().fold(false, |found, &byte| found | test(byte))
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
        for length in (1..200).cycle().take(4000) {
            let rarity = [5, 40, 400][length % 3];
            let mut next = || {
                seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let special = [0xFF, 0x7F, 0x8F, 0x90].get((seed >> 20) as usize % rarity);
                special.copied().unwrap_or((seed >> 8) as u8)
            };
            let bytes: Vec<u8> = (0..length).map(|_| next()).collect();
            let mut stream = [0; 264];
            let read = |stream: &[u8; 264], count| {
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
