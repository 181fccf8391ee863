//! TIFF's predictors, which make a row easier to compress. In each function, `spare` is scratch memory.

use super::packing::ByteOrder;

/// Each sample becomes its difference from the one to its left (TIFF 6.0, section 14).
pub fn difference(row: &mut [u8], channels: usize, sample_bytes: usize, spare: &mut Vec<u8>) {
    fn subtract<const SIZE: usize>(
        later: &mut [u8],
        earlier: &[u8],
        less: impl Fn([u8; SIZE], [u8; SIZE]) -> [u8; SIZE],
    ) {
        for (own, &left) in later.as_chunks_mut().0.iter_mut().zip(earlier.as_chunks().0) {
            *own = less(*own, left);
        }
    }
    row.clone_into(spare);
    let later = &mut row[channels * sample_bytes..];
    match sample_bytes {
        1 => subtract(later, spare, |[own], [left]| [own.wrapping_sub(left)]),
        2 => subtract(later, spare, |own, left| {
            u16::from_ne_bytes(own).wrapping_sub(u16::from_ne_bytes(left)).to_ne_bytes()
        }),
        _ => subtract(later, spare, |own, left| {
            u32::from_ne_bytes(own).wrapping_sub(u32::from_ne_bytes(left)).to_ne_bytes()
        }),
    }
}

/// The predictor for floats (Adobe's TIFF Technical Note 3). The row's bytes are sorted by their
/// significance, the highest first, and then each becomes its difference from the one to its left.
pub fn difference_floats(
    row: &mut [u8],
    channels: usize,
    sample_bytes: usize,
    spare: &mut Vec<u8>,
) {
    row.clone_into(spare);
    for (rank, plane) in row.chunks_mut(spare.len() / sample_bytes).enumerate() {
        let bytes = spare[place_of(rank, sample_bytes)..].iter().step_by(sample_bytes);
        plane.iter_mut().zip(bytes).for_each(|(to, &from)| *to = from);
    }
    difference(row, channels, 1, spare);
}

/// Undoes [`difference_floats`], and puts the samples into `native` in the host's byte order.
pub fn restore_floats(row: &[u8], channels: usize, sample_bytes: usize, native: &mut Vec<u8>) {
    native.resize(row.len(), 0);
    let mut sums = vec![0u8; channels];
    for (rank, plane) in row.chunks(row.len() / sample_bytes).enumerate() {
        let places = native[place_of(rank, sample_bytes)..].iter_mut().step_by(sample_bytes);
        for ((place, &byte), channel) in places.zip(plane).zip((0..channels).cycle()) {
            sums[channel] = sums[channel].wrapping_add(byte);
            *place = sums[channel];
        }
    }
}

/// The offset, within a sample in memory, of the byte with this `rank`. Rank 0 is the most significant.
fn place_of(rank: usize, sample_bytes: usize) -> usize {
    if ByteOrder::NATIVE == ByteOrder::Big { rank } else { sample_bytes - 1 - rank }
}
