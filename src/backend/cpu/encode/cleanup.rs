//! The HT cleanup encoder, the inverse of T.814 7.3. No quad depends on how another was coded, so
//! each step is a loop over the whole block. All steps but the table look-ups and the packing of bits
//! are vectorised.
//!
//! The block is kept in two arrays, one for the top samples of its rows of quads and one for the
//! bottom samples. Each row is followed by empty quads as padding. A sample's neighbours are then at
//! fixed distances, and are zero outside the block.

use std::ops::Range;

use bytemuck::Zeroable;

use super::bits::{BitWriter, MelWriter, RawBits};
use super::coefficients::{Coefficients, Quantiser};
use crate::codestream::{ENCODE_TABLES, StuffedBits};

/// Enough for the worst case: 512 rows of 2 quads with their padding, the row above the block, and
/// room for whole vectors.
const MAX_QUADS: usize = 4 * 512 + 32 + 96;
/// With larger exponents a quad's MagSgn bits do not fit in one write.
const PACKED_EXPONENT: u8 = 14;
/// The table index of a padding quad, which has no codeword and no MEL symbol.
const NO_QUAD: u16 = 1;
/// The pairs of quads that are looked up, or skipped, together.
const RUN_PAIRS: usize = 8;

/// One thread's working memory.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct BlockEncoder {
    /// For the top samples and for the bottom samples, column by column: the MagSgn value, the
    /// exponent E, and the number of MagSgn bits.
    values: [[u32; 2 * MAX_QUADS]; 2],
    pub(super) exponents: [[u8; 2 * MAX_QUADS]; 2],
    pub(super) counts: [[u8; 2 * MAX_QUADS]; 2],
    /// For each quad: its index in the VLC table, the entry there, its exponent bound U, and its
    /// residual u.
    pub(super) indices: [u16; MAX_QUADS],
    pub(super) entries: [u16; MAX_QUADS],
    bounds: [u8; MAX_QUADS],
    pub(super) residuals: [u8; MAX_QUADS],
    /// For each pair of quads, its entry in the U-VLC table.
    residual_entries: [u32; MAX_QUADS / 2],
    /// The bits that are to be written next, and their lengths.
    pub(super) codes: [u64; MAX_QUADS],
    pub(super) lengths: [u8; MAX_QUADS],
    vlc: RawBits<{ 4096 + 8 }>,
    pub(super) magsgn: RawBits<{ 32768 + 8 }>,
}

#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub across: usize,
    pub stride: usize,
    /// The index of the block's first quad, the index after its last row, and the number of quads
    /// between the two, rounded up to whole vectors.
    pub first: usize,
    end: usize,
    pub count: usize,
}

impl Grid {
    pub fn new(width: usize, height: usize) -> Self {
        let (across, down) = (width.div_ceil(2), height.div_ceil(2));
        let stride = (across + 1).next_multiple_of(2);
        let first = (stride + 1).next_multiple_of(32);
        Self {
            across,
            stride,
            first,
            end: first + down * stride,
            count: (down * stride).next_multiple_of(64),
        }
    }
}

/// Quantises a block into `encoder`, as MagSgn values and exponents (T.814 7.3.2). The magnitudes
/// have to be below 2^29. The lowest `dropped_planes` bit-planes of float coefficients are left out.
#[inline(always)]
pub fn quantise(
    encoder: &mut BlockEncoder,
    block: Coefficients,
    quantiser: Quantiser,
    dropped_planes: u32,
) {
    let grid = Grid::new(block.width, block.height);
    encoder.clear_exponents(grid);
    for y in 0..block.height {
        let start = 2 * (grid.first + y / 2 * grid.stride);
        let (values, exponents) =
            (&mut encoder.values[y % 2][start..], &mut encoder.exponents[y % 2][start..]);
        match quantiser {
            Quantiser::Integer => {
                quantise_row(block.row(y), Quantiser::Integer, 0, values, exponents)
            }
            Quantiser::Float { scale } => {
                quantise_row(
                    block.row(y),
                    Quantiser::Float { scale },
                    dropped_planes,
                    values,
                    exponents,
                );
            }
        }
    }
}

#[inline(always)]
fn quantise_row(
    row: &[u32],
    quantiser: Quantiser,
    dropped_planes: u32,
    values: &mut [u32],
    exponents: &mut [u8],
) {
    for ((&sample, value), exponent) in row.iter().zip(values).zip(exponents) {
        let odd = 2 * (quantiser.magnitude(sample) >> dropped_planes) as i32 - 1;
        *value = (odd - 1) as u32 | sample >> 31;
        // The exponent comes from a conversion to float. Clearing the bit below the leading one keeps
        // that conversion from rounding up.
        *exponent = ((((odd & !(odd >> 1)) as f32).to_bits() >> 23) as i32 - 126).max(0) as u8;
    }
}

/// Appends the cleanup segment of the block that was last quantised.
#[inline(always)]
pub fn encode_cleanup(
    encoder: &mut BlockEncoder,
    size: [usize; 2],
    mel: &mut StuffedBits,
    out: &mut Vec<u8>,
) {
    let grid = Grid::new(size[0], size[1]);
    let largest_bound = encoder.classify(grid);
    encoder.look_up(grid);

    let start = out.len();
    encoder.write_magsgn(grid, largest_bound, out);
    encoder.write_mel(grid, mel);
    encoder.join_pairs(grid);
    encoder.finish(grid, start, mel, out);
}

#[inline(always)]
fn low_bits(value: u32, count: u8) -> u32 {
    value & !u32::MAX.wrapping_shl(count.into())
}

impl BlockEncoder {
    #[inline(always)]
    pub(super) fn clear_exponents(&mut self, grid: Grid) {
        for exponents in &mut self.exponents {
            exponents[..2 * (grid.first + grid.count)].fill(0);
        }
    }

    /// Completes the segment whose MagSgn bytes begin at `start`, by appending MEL and the pairs' VLC
    /// codes.
    #[inline(always)]
    pub(super) fn finish(
        &mut self,
        grid: Grid,
        start: usize,
        mel: &mut StuffedBits,
        out: &mut Vec<u8>,
    ) {
        // A last MagSgn byte of 0xFF is left out, since a decoder supplies one after the end
        // (T.814 7.1.2).
        out.truncate(out.len() - usize::from(out[start..].last() == Some(&0xFF)));
        let mut vlc = self.vlc.writer();
        // The low half of the first VLC byte is reserved for the suffix length Scup.
        vlc.put(15, 4);
        vlc.put_all(&self.codes[..grid.count / 2], &self.lengths[..grid.count / 2]);
        write_suffix(mel, vlc, out);
    }

    /// Finds each quad's VLC table index, exponent bound U and residual u (T.814 7.3.5 to 7.3.7).
    /// Returns the largest U. The arrays that this fills, and those of later steps, are indexed from
    /// the block's first quad.
    #[inline(always)]
    pub(super) fn classify(&mut self, grid: Grid) -> u8 {
        let count = grid.count;
        let pairs =
            |side: usize, start: usize| &self.exponents[side][start..].as_chunks::<2>().0[..count];
        let (own, above) = (2 * grid.first, 2 * (grid.first - grid.stride));
        let (tops, bottoms, left_tops, left_bottoms) =
            (pairs(0, own), pairs(1, own), pairs(0, own - 2), pairs(1, own - 2));
        let (north_wests, north_easts) = (pairs(1, above - 1), pairs(1, above + 1));
        let indices = &mut self.indices[..count];
        let (bounds, residuals) = (&mut self.bounds[..count], &mut self.residuals[..count]);
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let mut largest_bound = 0;
        for quad in 0..count {
            let ([e0, e2], [e1, e3]) = (tops[quad], bottoms[quad]);
            let (west, east) = (
                north_wests[quad][0].max(north_wests[quad][1]),
                north_easts[quad][0].max(north_easts[quad][1]),
            );
            let rho = flag(e0 != 0, 0x10)
                | flag(e1 != 0, 0x20)
                | flag(e2 != 0, 0x40)
                | flag(e3 != 0, 0x80);
            let kappa =
                flag(rho & rho.wrapping_sub(1) != 0, west.max(east).saturating_sub(1)).max(1);
            let bound = e0.max(e1).max(e2.max(e3)).max(kappa);
            let largest = flag(e0 == bound, 1)
                | flag(e1 == bound, 2)
                | flag(e2 == bound, 4)
                | flag(e3 == bound, 8);
            let context = flag(west != 0, 1)
                | flag(left_tops[quad][1] | left_bottoms[quad][1] != 0, 2)
                | flag(east != 0, 4);
            indices[quad] =
                u16::from(context) << 8 | u16::from(rho | flag(bound != kappa, largest));
            (bounds[quad], residuals[quad]) = (bound, bound.wrapping_sub(kappa));
            largest_bound = largest_bound.max(bound);
        }
        // In the first row, the context comes from the quad on the left alone.
        let mut left_rho = 0;
        for index in &mut indices[..grid.across] {
            *index = *index & 0xFF | (left_rho >> 1 | left_rho & 1) << 8;
            left_rho = *index >> 4 & 15;
        }
        let (rows, after) = indices.split_at_mut(grid.end - grid.first);
        for row in rows.chunks_exact_mut(grid.stride) {
            (row[grid.across], row[grid.stride - 1]) = (NO_QUAD, NO_QUAD);
        }
        after.fill(NO_QUAD);
        largest_bound
    }

    #[inline(always)]
    pub(super) fn look_up(&mut self, grid: Grid) {
        self.look_up_pairs(0, 0..grid.stride / 2);
        // After the first row, pairs are looked up in runs of a fixed length. A run in which no quad
        // has a codeword is skipped.
        let whole = (grid.stride / 2).next_multiple_of(RUN_PAIRS);
        self.look_up_pairs(1, grid.stride / 2..whole);
        for start in (whole..grid.count / 2).step_by(RUN_PAIRS) {
            let indices = &self.indices[2 * start..][..2 * RUN_PAIRS];
            if indices.iter().fold(0, |any, index| any | index) > NO_QUAD {
                self.look_up_pairs(1, start..start + RUN_PAIRS);
            } else {
                self.entries[2 * start..][..2 * RUN_PAIRS].fill(0);
                self.residual_entries[start..][..RUN_PAIRS].fill(0);
            }
        }
    }

    #[inline(always)]
    fn look_up_pairs(&mut self, table: usize, pairs: Range<usize>) {
        let indices = &self.indices.as_chunks::<2>().0[pairs.clone()];
        let residuals = &self.residuals.as_chunks::<2>().0[pairs.clone()];
        let entries = &mut self.entries.as_chunks_mut::<2>().0[pairs.clone()];
        let residual_entries = &mut self.residual_entries[pairs];
        for pair in 0..indices.len() {
            for quad in 0..2 {
                entries[pair][quad] =
                    ENCODE_TABLES.quad[table][usize::from(indices[pair][quad]) % 2048];
            }
            let [first, second] = residuals[pair].map(usize::from);
            residual_entries[pair] = ENCODE_TABLES.residual[table][(32 * first + second) % 1024];
        }
    }

    /// Makes each pair's VLC bits.
    #[inline(always)]
    fn join_pairs(&mut self, grid: Grid) {
        let count = grid.count / 2;
        let (entries, residuals) =
            (&self.entries.as_chunks::<2>().0[..count], &self.residual_entries[..count]);
        let (codes, lengths) = (&mut self.codes[..count], &mut self.lengths[..count]);
        for pair in 0..count {
            let both = u32::from_le(bytemuck::cast(entries[pair].map(u16::to_le)));
            let (first, second) = (both & 15, both >> 16 & 15);
            codes[pair] =
                (both >> 8 & 0xFF | (both >> 24 | residuals[pair] >> 8 << second) << first).into();
            lengths[pair] = (first + second + (residuals[pair] & 0xFF)) as u8;
        }
    }

    #[inline(always)]
    pub(super) fn write_mel(&mut self, grid: Grid, bits: &mut StuffedBits) {
        let is_event = |index: u16| index < 256 && index != NO_QUAD;
        let mut mel = MelWriter::new(bits);
        // In the first row, a pair in which both quads have a residual has one more MEL symbol, after
        // those of its quads.
        let first_row = self.indices[..grid.stride].as_chunks::<2>().0.chunks(16);
        for (pairs, residuals) in first_row.zip(self.residuals.as_chunks::<2>().0.chunks(16)) {
            let (mut events, mut ones) = (0, 0);
            for (&[first, second], &[u0, u1]) in pairs.iter().zip(residuals).rev() {
                let three = |flags: [bool; 3]| {
                    u64::from(flags[0]) | u64::from(flags[1]) << 1 | u64::from(flags[2]) << 2
                };
                events = events << 3 | three([is_event(first), is_event(second), u0.min(u1) > 0]);
                ones = ones << 3 | three([first > NO_QUAD, second > NO_QUAD, u0.min(u1) > 2]);
            }
            mel.code(events, events & ones);
        }
        self.indices[..grid.stride].fill(NO_QUAD);
        for (flags, &index) in self.lengths[..grid.count].iter_mut().zip(&self.indices) {
            *flags = u8::from(is_event(index)) | u8::from(index > NO_QUAD) << 1;
        }
        for flags in self.lengths[..grid.count].as_chunks::<64>().0 {
            // The multiplication gathers the lowest bit of each of eight bytes.
            let gather = |bit: u32| {
                let eight = |&bytes: &[u8; 8]| {
                    (u64::from_le_bytes(bytes) >> bit & 0x0101_0101_0101_0101)
                        .wrapping_mul(0x0102_0408_1020_4080)
                        >> 56
                };
                flags.as_chunks().0.iter().rev().fold(0, |mask, bytes| mask << 8 | eight(bytes))
            };
            if let events @ 1.. = gather(0) {
                mel.code(events, events & gather(1));
            }
        }
        mel.finish();
    }

    /// Finds the number of each sample's MagSgn bits (T.814 7.3.8).
    #[inline(always)]
    pub(super) fn count_magsgn(&mut self, grid: Grid) {
        let (count, columns) = (grid.count, 2 * grid.first..2 * (grid.first + grid.count));
        let (bounds, entries) = (&self.bounds[..count], &self.entries[..count]);
        for side in 0..2 {
            let exponents = &self.exponents[side][columns.clone()].as_chunks().0[..count];
            let counts = &mut self.counts[side].as_chunks_mut().0[..count];
            for quad in 0..count {
                // A byte for the left sample and one for the right. Exponents are below 128.
                let significant =
                    (u16::from_le_bytes(exponents[quad]).wrapping_add(0x7F7F)) >> 7 & 0x0101;
                let known = (entries[quad] >> (4 + side) & 5).wrapping_mul(0x41) & 0x0101;
                counts[quad] =
                    significant.wrapping_mul(bounds[quad].into()).wrapping_sub(known).to_le_bytes();
            }
        }
    }

    #[inline(always)]
    fn write_magsgn(&mut self, grid: Grid, largest_bound: u8, out: &mut Vec<u8>) {
        self.count_magsgn(grid);
        let (count, columns) = (grid.count, 2 * grid.first..2 * (grid.first + grid.count));
        let ([top, bottom], [top_counts, bottom_counts]) = (&mut self.values, &mut self.counts);
        let (top, bottom) = (&mut top[columns.clone()][..2 * count], &bottom[columns][..2 * count]);
        let (top_counts, bottom_counts) =
            (&mut top_counts[..2 * count], &bottom_counts[..2 * count]);
        let mut writer = self.magsgn.writer();
        if largest_bound > PACKED_EXPONENT {
            for column in 0..2 * count {
                writer.put(
                    low_bits(top[column], top_counts[column]).into(),
                    top_counts[column].into(),
                );
                writer.put(
                    low_bits(bottom[column], bottom_counts[column]).into(),
                    bottom_counts[column].into(),
                );
            }
            return writer.stuff_forward(0xFF, out);
        }
        for column in 0..2 * count {
            let lower = low_bits(bottom[column], bottom_counts[column])
                .wrapping_shl(top_counts[column].into());
            top[column] = low_bits(top[column], top_counts[column]) | lower;
            top_counts[column] = top_counts[column].wrapping_add(bottom_counts[column]);
        }
        let (quads, counts) =
            (&top.as_chunks::<2>().0[..count], &top_counts.as_chunks::<2>().0[..count]);
        let (codes, lengths) = (&mut self.codes[..count], &mut self.lengths[..count]);
        for quad in 0..count {
            let (both, counts) = (
                u64::from_le(bytemuck::cast(quads[quad].map(u32::to_le))),
                u16::from_le_bytes(counts[quad]),
            );
            codes[quad] = both & 0xFFFF_FFFF | (both >> 32) << (counts & 31);
            lengths[quad] = counts.wrapping_add(counts >> 8) as u8;
        }
        writer.put_all(codes, lengths);
        writer.stuff_forward(0xFF, out);
    }
}

/// Ends the MEL and VLC streams, and writes their total length Scup (T.814 7.1.1). The two unfinished
/// bytes are merged into one if their bits agree.
#[inline(always)]
fn write_suffix<const N: usize>(mel: &mut StuffedBits, vlc: BitWriter<N>, out: &mut Vec<u8>) {
    let start = out.len();
    let (mel_byte, mel_bits) = mel.take_partial();
    out.extend_from_slice(&mel.bytes);
    let middle = out.len();
    let (vlc_byte, vlc_bits) = vlc.stuff_backward(out);
    let (mel_mask, vlc_mask, both) =
        (!(0xFF >> mel_bits), !(0xFF << vlc_bits), mel_byte | vlc_byte);
    let agree = both & mel_mask == mel_byte && both & vlc_mask == vlc_byte;
    let joint: &[u8] = match (mel_bits, vlc_bits) {
        (0, 0) => &[],
        _ if agree && both != 0xFF && out.len() > middle => &[both],
        _ => &[mel_byte, vlc_byte],
    };
    out.splice(middle..middle, joint.iter().copied());
    let length = out.len() + 1 - start;
    out[start + length - 2] &= 0xF0 | length as u8;
    out.push((length >> 4) as u8);
}
