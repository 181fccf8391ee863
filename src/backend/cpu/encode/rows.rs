//! The encoder's loops over rows of samples, written so that the compiler vectorises them.

use crate::backend::cpu::filter::Sample;
use crate::image::SampleWidth::{self, Bits8, Bits16, Bits32};
use crate::image::float::{complement_negative, narrow_single};

/// How a component's samples are stored.
#[derive(Debug, Clone, Copy)]
pub struct SampleFormat {
    pub width: SampleWidth,
    pub stride: usize,
    pub bit_depth: u8,
    pub signed: bool,
    pub float: bool,
}

/// Fills `row` with level-shifted samples. Returns whether all are within their depth.
#[inline(always)]
pub fn load<T: Sample>(source: &[u8], format: SampleFormat, row: &mut [T]) -> bool {
    if format.float || format.width == Bits32 {
        return load_deep(source, format, row);
    }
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
        _ => each_at_stride(source, row, &mut convert, format),
    }
    seen >> format.bit_depth == 0
}

/// Does what [`load`] does, for floats and for samples of four bytes.
#[inline(always)]
fn load_deep<T: Sample>(source: &[u8], format: SampleFormat, row: &mut [T]) -> bool {
    let (SampleFormat { width, bit_depth, .. }, mut seen) = (format, 0);
    let half = 1i32 << (bit_depth - 1);
    let shift = if format.signed { 0 } else { half };
    let mut convert = |target: &mut T, raw: i32| {
        let value = match (format.float, width, bit_depth) {
            (false, ..) => raw.wrapping_sub(shift),
            (true, Bits32, 16) => match narrow_single(raw as u32) {
                Some(narrowed) => complement_negative((narrowed as i16).into(), 16),
                None => i32::MAX,
            },
            (true, Bits32, _) => complement_negative(raw, 32),
            (true, ..) => complement_negative((raw as i16).into(), 16),
        };
        seen |= value.wrapping_add(half);
        *target = T::from_integer(value);
    };
    match (width, format.stride) {
        (Bits16, 1) => each::<T, 2>(source, row, &mut convert, Bits16),
        (Bits32, 1) => each::<T, 4>(source, row, &mut convert, Bits32),
        _ => each_at_stride(source, row, &mut convert, format),
    }
    u64::from(seen as u32) >> bit_depth == 0
}

#[inline(always)]
fn each_at_stride<T>(
    source: &[u8],
    row: &mut [T],
    convert: &mut impl FnMut(&mut T, i32),
    format: SampleFormat,
) {
    let SampleFormat { width, stride, .. } = format;
    for (target, sample) in row.iter_mut().zip(source.chunks(width.bytes() * stride)) {
        convert(target, raw(sample, width));
    }
}

/// The bits of the sample that `bytes` starts with.
#[inline(always)]
fn raw(bytes: &[u8], width: SampleWidth) -> i32 {
    match width {
        Bits8 => bytes[0].into(),
        Bits16 => u16::from_ne_bytes([bytes[0], bytes[1]]).into(),
        Bits32 => i32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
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
