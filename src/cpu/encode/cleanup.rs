//! The HT cleanup encoder. No quad depends on how another was coded, so each step is a loop over
//! the whole block, and all but the packing of bits are vectorised.
//!
//! The block is kept as the top and the bottom samples of its rows of quads, each row followed by
//! an empty quad. A sample's neighbours are then at fixed distances, and zero outside the block.

use bytemuck::Zeroable;

use super::bits::{BitWriter, RawBits, encode_mel};
use crate::codestream::{ENCODE_TABLES, StuffedBits};
use crate::plan::{Histogram, histogram_bin};

/// 2 × 512 or 512 × 2 quads with their empty ones, an empty row above, and a vector after.
const MAX_QUADS: usize = 3 * 513 + 1 + 64;
/// With larger exponents a quad's MagSgn bits do not fit in one write.
const PACKED_EXPONENT: u8 = 14;
const SIGN: u32 = 1 << 31;

/// A block's coefficients, as the bits of integers or floats.
#[derive(Clone, Copy)]
pub struct Coefficients<'a> {
    pub samples: &'a [u32],
    pub stride: usize,
    pub width: usize,
    pub height: usize,
}

/// From a coefficient to its magnitude.
#[derive(Clone, Copy)]
pub enum Quantiser {
    Integer,
    Float { scale: f32 },
}

/// One thread's working memory.
#[derive(Zeroable)]
pub struct BlockEncoder {
    /// Of the top and the bottom samples, by column: the MagSgn value and the exponent E.
    values: [[u32; 2 * MAX_QUADS]; 2],
    exponents: [[u8; 2 * MAX_QUADS]; 2],
    /// By quad: the index into the VLC table, U, u, and ε_k in the high nibble.
    indices: [u16; MAX_QUADS],
    bounds: [u8; MAX_QUADS],
    residuals: [u8; MAX_QUADS],
    embedded: [u8; MAX_QUADS],
    /// The MagSgn bits of each top and bottom sample.
    counts: [[u8; 2 * MAX_QUADS]; 2],
    mel_symbols: [u8; 2048 + 16],
    vlc: RawBits<{ 2048 + 8 }>,
    magsgn: RawBits<{ 16384 + 8 }>,
}

#[derive(Clone, Copy)]
struct Grid {
    across: usize,
    down: usize,
    stride: usize,
    /// The first quad, and the one after the last row.
    first: usize,
    end: usize,
}

impl Grid {
    fn new(width: usize, height: usize) -> Self {
        let (across, down) = (width.div_ceil(2), height.div_ceil(2));
        let (stride, first) = (across + 1, across + 2);
        Self { across, down, stride, first, end: first + down * stride }
    }
}

impl<'a> Coefficients<'a> {
    #[inline(always)]
    pub fn row(&self, y: usize) -> &'a [u32] {
        &self.samples[y * self.stride..][..self.width]
    }
}

impl Quantiser {
    #[inline(always)]
    pub fn magnitude(self, sample: u32) -> u32 {
        match self {
            Self::Integer => (sample as i32).unsigned_abs(),
            Self::Float { scale } => {
                const LIMIT: f32 = (1u32 << 30) as f32;
                let scaled = f32::from_bits(sample & !SIGN) * scale.abs();
                // SAFETY: the value is from 0 to 2^30. A checked conversion is not vectorised.
                unsafe {
                    (if scaled < LIMIT { scaled } else { LIMIT }).to_int_unchecked::<i32>() as u32
                }
            }
        }
    }
}

#[inline(always)]
pub fn largest_magnitude(block: Coefficients, quantiser: Quantiser) -> u32 {
    let mut largest = 0;
    for y in 0..block.height {
        let row = block.row(y).iter();
        largest = match quantiser {
            Quantiser::Integer => {
                row.fold(largest, |most, &sample| most.max((sample as i32).unsigned_abs()))
            }
            Quantiser::Float { .. } => row.fold(largest, |most, &sample| most.max(sample & !SIGN)),
        };
    }
    if matches!(quantiser, Quantiser::Integer) { largest } else { quantiser.magnitude(largest) }
}

/// Adds the quads of a block of floats to a histogram.
#[inline(always)]
pub fn count_quads(block: Coefficients, scale: f32, histogram: &mut Histogram) {
    let mut bins = [0; 512];
    for y in (0..block.height).step_by(2) {
        let (top, bottom) = (
            block.row(y).as_chunks::<2>(),
            block.row((y + 1).min(block.height - 1)).as_chunks::<2>(),
        );
        let bin = |samples: [u32; 4]| {
            histogram_bin(
                f32::from_bits(samples.iter().fold(0, |most, s| (s & !SIGN).max(most))) * scale,
            )
        };
        for ((slot, &[a, b]), &[c, d]) in bins.iter_mut().zip(top.0).zip(bottom.0) {
            *slot = bin([a, b, c, d]);
        }
        if let (&[a], &[c]) = (top.1, bottom.1) {
            bins[block.width / 2] = bin([a, a, c, c]);
        }
        bins[..block.width.div_ceil(2)].iter().for_each(|&bin| histogram[usize::from(bin)] += 1);
    }
}

/// Takes in a block whose magnitudes are below 2^29, less its `dropped_planes` lowest bit-planes.
#[inline(always)]
pub fn quantise(
    encoder: &mut BlockEncoder,
    block: Coefficients,
    quantiser: Quantiser,
    dropped_planes: u32,
) {
    let grid = Grid::new(block.width, block.height);
    encoder.exponents.iter_mut().for_each(|exponents| exponents[..2 * grid.end + 64].fill(0));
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
        // With the bit below the leading one cleared, the conversion cannot round up.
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
    let BlockEncoder {
        values,
        exponents,
        indices,
        bounds,
        residuals,
        embedded,
        counts,
        mel_symbols,
        vlc,
        magsgn,
    } = encoder;

    let mut quads = QuadCoder { vlc: vlc.writer(), mel_symbols, symbol_count: 0 };
    // The low half of the first byte belongs to the length.
    quads.vlc.put(15, 4);
    for y in 0..grid.down {
        let row = grid.first + y * grid.stride..grid.first + y * grid.stride + grid.across;
        match y {
            0 => quads.row::<true>(
                &indices[row.clone()],
                &residuals[row.clone()],
                &mut embedded[row],
            ),
            _ => quads.row::<false>(
                &indices[row.clone()],
                &residuals[row.clone()],
                &mut embedded[row],
            ),
        }
    }

    let (quad_range, columns) = (grid.first..grid.end, 2 * grid.first..2 * grid.end);
    for side in 0..2 {
        let inputs =
            exponents[side][columns.clone()].as_chunks().0.iter().zip(&bounds[quad_range.clone()]);
        let outputs = counts[side][columns.clone()]
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(&embedded[quad_range.clone()]);
        for ((&[left, right], &bound), (counts, &known)) in inputs.zip(outputs) {
            let count = |exponent: u8, bit: u8| {
                if exponent == 0 { 0 } else { bound.wrapping_sub((known & bit != 0).into()) }
            };
            *counts = [count(left, 0x10 << side), count(right, 0x40 << side)];
        }
    }
    let ([top, bottom], [top_counts, bottom_counts]) = (values, counts);
    let samples = (&mut top[columns.clone()], &mut top_counts[columns.clone()]);
    let mut writer = magsgn.writer();
    write_magsgn(
        samples,
        (&bottom[columns.clone()], &bottom_counts[columns]),
        largest_bound,
        &mut writer,
    );
    let start = out.len();
    writer.stuff_forward(0xFF, out);
    // A decoder reads 0xFF after the end.
    out.truncate(out.len() - usize::from(out[start..].last() == Some(&0xFF)));

    mel.bytes.clear();
    encode_mel(quads.mel_symbols, quads.symbol_count, mel);
    write_suffix(mel, quads.vlc, out);
}

impl BlockEncoder {
    /// Finds each quad's table index, U and u. Returns the largest U.
    #[inline(always)]
    fn classify(&mut self, grid: Grid) -> u8 {
        let count = (grid.end - grid.first).next_multiple_of(32);
        let pairs =
            |side: usize, start: usize| &self.exponents[side][start..].as_chunks::<2>().0[..count];
        let (own, above) = (2 * grid.first, 2 * (grid.first - grid.stride));
        let (tops, bottoms, left_tops, left_bottoms) =
            (pairs(0, own), pairs(1, own), pairs(0, own - 2), pairs(1, own - 2));
        let (north_wests, north_easts) = (pairs(1, above - 1), pairs(1, above + 1));
        let indices = &mut self.indices[grid.first..][..count];
        let (bounds, residuals) =
            (&mut self.bounds[grid.first..][..count], &mut self.residuals[grid.first..][..count]);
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
        largest_bound
    }
}

struct QuadCoder<'a> {
    vlc: BitWriter<'a, { 2048 + 8 }>,
    mel_symbols: &'a mut [u8; 2048 + 16],
    symbol_count: usize,
}

impl QuadCoder<'_> {
    #[inline(always)]
    fn row<const FIRST: bool>(&mut self, indices: &[u16], residuals: &[u8], embedded: &mut [u8]) {
        if indices.iter().fold(0, |any, index| any | index) == 0 {
            self.mel_symbols[self.symbol_count..][..indices.len()].fill(0);
            self.symbol_count += indices.len();
            return;
        }
        let (indices, residuals, embedded) =
            (indices.as_chunks(), residuals.as_chunks(), embedded.as_chunks_mut());
        for ((&[first, second], &residuals), embedded) in
            indices.0.iter().zip(residuals.0).zip(embedded.0)
        {
            let entries = [self.quad::<FIRST>(first), self.quad::<FIRST>(second)];
            self.pair::<FIRST>(entries, residuals);
            *embedded = [entries[0] as u8, entries[1] as u8];
        }
        if let (&[index], &[residual], [embedded]) = (indices.1, residuals.1, embedded.1) {
            let entry = self.quad::<FIRST>(index);
            self.pair::<FIRST>([entry, 0], [residual, 0]);
            *embedded = entry as u8;
        }
    }

    #[inline(always)]
    fn quad<const FIRST: bool>(&mut self, index: u16) -> u32 {
        let entry = ENCODE_TABLES.quad[usize::from(!FIRST)][usize::from(index) % 2048];
        self.mel_symbols[self.symbol_count % 2048] = (entry >> 16) as u8;
        self.symbol_count += (entry >> 24) as usize;
        entry
    }

    #[inline(always)]
    fn pair<const FIRST: bool>(&mut self, [first, second]: [u32; 2], [u0, u1]: [u8; 2]) {
        if FIRST && u0.min(u1) > 0 {
            self.mel_symbols[self.symbol_count % 2048] = (u0.min(u1) > 2).into();
            self.symbol_count += 1;
        }
        let residuals = ENCODE_TABLES.residual[usize::from(!FIRST)]
            [(32 * usize::from(u0) + usize::from(u1)) % 1024];
        let later = second >> 8 & 0xFF | residuals >> 8 << (second & 15);
        self.vlc.put(
            (first >> 8 & 0xFF | later << (first & 15)).into(),
            (first & 15) + (second & 15) + (residuals & 0xFF),
        );
    }
}

#[inline(always)]
fn write_magsgn<const N: usize>(
    (top, top_counts): (&mut [u32], &mut [u8]),
    (bottom, bottom_counts): (&[u32], &[u8]),
    largest_bound: u8,
    writer: &mut BitWriter<N>,
) {
    let low = |value: u32, count: u8| value & !u32::MAX.wrapping_shl(count.into());
    let columns = top.iter_mut().zip(&mut *top_counts).zip(bottom.iter().zip(bottom_counts));
    if largest_bound > PACKED_EXPONENT {
        for ((&mut top, &mut top_count), (&bottom, &bottom_count)) in columns {
            writer.put(low(top, top_count).into(), top_count.into());
            writer.put(low(bottom, bottom_count).into(), bottom_count.into());
        }
        return;
    }
    for ((top, top_count), (&bottom, &bottom_count)) in columns {
        *top = low(*top, *top_count) | low(bottom, bottom_count).wrapping_shl((*top_count).into());
        *top_count = top_count.wrapping_add(bottom_count);
    }
    let join = |&[left, right]: &[u32; 2], &[left_count, right_count]: &[u8; 2]| {
        (
            u64::from(left) | u64::from(right).wrapping_shl(left_count.into()),
            u32::from(left_count) + u32::from(right_count),
        )
    };
    // At low rates, most runs of four quads have no bits.
    let (fours, counts) =
        (top.as_chunks::<2>().0.as_chunks::<4>(), top_counts.as_chunks::<2>().0.as_chunks::<4>());
    for (quads, counts) in fours.0.iter().zip(counts.0) {
        if bytemuck::cast::<_, u64>(*counts) == 0 {
            continue;
        }
        for (quad, counts) in quads.iter().zip(counts) {
            let (bits, count) = join(quad, counts);
            writer.put(bits, count);
        }
    }
    for (quad, counts) in fours.1.iter().zip(counts.1) {
        let (bits, count) = join(quad, counts);
        writer.put(bits, count);
    }
}

/// Ends the MEL and VLC streams, in one byte if their bits agree, and writes their length.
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
