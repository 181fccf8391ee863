//! A block's coefficients, and what is measured of them before they are coded.

use crate::plan::{Histogram, histogram_bin};

const SIGN: u32 = 1 << 31;

/// A block's coefficients, as the bits of integers or floats, or as long integers.
#[derive(Clone, Copy)]
pub struct Coefficients<'a, T = u32> {
    pub samples: &'a [T],
    pub stride: usize,
    pub width: usize,
    pub height: usize,
}

/// Turns a coefficient into its quantised magnitude.
#[derive(Clone, Copy)]
pub enum Quantiser {
    Integer,
    Float { scale: f32 },
}

impl<'a, T> Coefficients<'a, T> {
    #[inline(always)]
    pub fn row(&self, y: usize) -> &'a [T] {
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
    match quantiser {
        Quantiser::Integer => largest_of(block, |sample| (sample as i32).unsigned_abs()),
        Quantiser::Float { .. } => quantiser.magnitude(largest_of(block, |sample| sample & !SIGN)),
    }
}

/// The largest `measure` of any sample. It keeps a maximum for each column, so that a vector's lanes
/// are compared with each other only once, at the end.
#[inline(always)]
fn largest_of(block: Coefficients, measure: impl Fn(u32) -> u32) -> u32 {
    let mut columns = [0; 64];
    for y in 0..block.height {
        for part in block.row(y).chunks(columns.len()) {
            columns
                .iter_mut()
                .zip(part)
                .for_each(|(most, &sample)| *most = measure(sample).max(*most));
        }
    }
    columns.into_iter().fold(0, u32::max)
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
