//! The encoder's loops over rows of samples, written so that the compiler vectorises them.

use crate::backend::cpu::filter::Sample;
use crate::backend::cpu::rows::{Stencil, lift_columns};
use crate::image::SampleWidth::{self, Bits8, Bits16};

/// How a component's samples are stored.
#[derive(Debug, Clone, Copy)]
pub struct SampleFormat {
    pub width: SampleWidth,
    pub stride: usize,
    pub bit_depth: u8,
    pub signed: bool,
}

/// Fills `row` with level-shifted samples. Returns whether all are within their depth.
#[inline(always)]
pub fn load<T: Sample>(source: &[u8], format: SampleFormat, row: &mut [T]) -> bool {
    let half = 1 << (format.bit_depth - 1);
    let sign = if format.signed { 1 << (8 * format.width.bytes() - 1) } else { 0 };
    let shift = if format.signed { sign } else { half };
    let mut seen = 0;
    let mut convert = |target: &mut T, raw: i32| {
        let value = (raw ^ sign).wrapping_sub(shift);
        seen |= value.wrapping_add(half);
        *target = T::from_integer(value);
    };
    // The common strides have loops of their own, which are vectorised.
    match (format.width, format.stride) {
        (Bits8, 1) => each::<T, 1>(source, row, &mut convert, Bits8),
        (Bits8, 3) => each::<T, 3>(source, row, &mut convert, Bits8),
        (Bits8, 4) => each::<T, 4>(source, row, &mut convert, Bits8),
        (Bits16, 1) => each::<T, 2>(source, row, &mut convert, Bits16),
        (Bits16, 3) => each::<T, 6>(source, row, &mut convert, Bits16),
        (width, stride) => {
            for (target, sample) in row.iter_mut().zip(source.chunks(width.bytes() * stride)) {
                convert(target, raw(sample, width));
            }
        }
    }
    seen >> format.bit_depth == 0
}

/// The bits of the sample that `bytes` starts with.
#[inline(always)]
fn raw(bytes: &[u8], width: SampleWidth) -> i32 {
    match width {
        Bits8 => bytes[0].into(),
        Bits16 => u16::from_ne_bytes([bytes[0], bytes[1]]).into(),
    }
}

#[inline(always)]
fn each<T, const STEP: usize>(
    source: &[u8],
    row: &mut [T],
    convert: &mut impl FnMut(&mut T, i32),
    width: SampleWidth,
) {
    let (pixels, rest) = source.as_chunks::<STEP>();
    for (target, pixel) in row.iter_mut().zip(pixels) {
        convert(target, raw(pixel, width));
    }
    // The buffer can end right after the last sample.
    if let Some(target) = row.get_mut(pixels.len()) {
        convert(target, raw(rest, width));
    }
}

#[inline(always)]
pub fn to_ycbcr<T: Sample>(first: &mut [T], second: &mut [T], third: &mut [T]) {
    for ((red, green), blue) in first.iter_mut().zip(second).zip(third) {
        [*red, *green, *blue] = T::to_ycbcr([*red, *green, *blue]);
    }
}

/// Takes the next odd and even rows through the vertical lifting steps, and leaves in their place
/// the finished rows from `T::REACH` pairs before. `state` has a row for each step.
#[inline(always)]
pub fn analyse_columns<T: Sample>(odd: &mut [T], even: &mut [T], state: &mut [T]) {
    lift_columns::<T, true>(odd, even, state);
}

/// Lifts a row horizontally into its low-pass and high-pass halves. `row` starts `T::REACH` pairs
/// before the first of `low`, and is 16 samples longer than both; `spare` is as long.
#[inline(always)]
pub fn analyse_row<T: Sample>(row: &[T], spare: &mut [T], low: &mut [T], high: &mut [T]) {
    let pairs = low.len();
    let (even, odd) = spare.split_at_mut(pairs + 8);
    for ((even, odd), &[first, second]) in even.iter_mut().zip(&mut *odd).zip(row.as_chunks().0) {
        (*even, *odd) = (first, second);
    }
    let (stencil, high) = (Stencil::<T, true>::new(odd, even, pairs), &mut high[..pairs]);
    for index in 0..pairs {
        [_, low[index], high[index]] = stencil.at(index);
    }
}
