//! The loops over rows of samples. They are written so that the compiler vectorises them for each
//! instruction set that `routines` builds them for.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::filter::Sample;
use crate::image::SampleWidth;
use crate::image::float::{complement_negative, widen_half};
use crate::plan::StoreJob;

#[inline(always)]
pub fn to_rgb<T: Sample>(first: &mut [T], second: &mut [T], third: &mut [T]) {
    for ((y, cb), cr) in first.iter_mut().zip(second).zip(third) {
        [*y, *cb, *cr] = T::to_rgb([*y, *cb, *cr]);
    }
}

/// Rounds, clamps and level-shifts a row into samples of that width.
#[inline(always)]
pub fn store<T: Sample>(row: &[T], job: &StoreJob, width: SampleWidth, output: &mut [u8]) {
    let ((low, high), shift) = (job.bounds(), job.level_shift());
    match width {
        SampleWidth::Bits8 => {
            for (target, sample) in output.iter_mut().zip(row) {
                *target = (sample.round(low, high) + shift) as u8;
            }
        }
        SampleWidth::Bits16 if job.float => store_each(row, output, |it| {
            (complement_negative(it.round(low, high), 16) as u16).to_ne_bytes()
        }),
        SampleWidth::Bits32 if job.wraps => {
            store_each(row, output, |it| it.wrapped().wrapping_add(shift).to_ne_bytes())
        }
        SampleWidth::Bits32 if job.float && job.bit_depth == 16 => store_each(row, output, |it| {
            widen_half(complement_negative(it.round(low, high), 16) as u16).to_ne_bytes()
        }),
        SampleWidth::Bits32 if job.float => store_each(row, output, |it| {
            complement_negative(it.round_deep(low, high), 32).to_ne_bytes()
        }),
        SampleWidth::Bits32 => {
            store_each(row, output, |it| it.round_deep(low, high).wrapping_add(shift).to_ne_bytes())
        }
        SampleWidth::Bits16 => {
            store_each(row, output, |it| ((it.round(low, high) + shift) as u16).to_ne_bytes())
        }
    }
}

#[inline(always)]
fn store_each<T: Copy, const SIZE: usize>(
    row: &[T],
    output: &mut [u8],
    bytes: impl Fn(T) -> [u8; SIZE],
) {
    for (target, &sample) in output.as_chunks_mut().0.iter_mut().zip(row) {
        *target = bytes(sample);
    }
}

/// Interleaves three rows of finished samples into pixels. The rows follow each other in `planes`.
#[inline(always)]
pub fn interleave(planes: &[u8], width: SampleWidth, output: &mut [u8]) {
    match width {
        SampleWidth::Bits8 => interleave_units::<u8>(planes, output),
        SampleWidth::Bits16 => {
            interleave_units::<UnalignedPair>(cast_slice(planes), cast_slice_mut(output))
        }
        SampleWidth::Bits32 => {
            interleave_units::<[u8; 4]>(cast_slice(planes), cast_slice_mut(output))
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct UnalignedPair(u16);

#[inline(always)]
fn interleave_units<Unit: Copy>(planes: &[Unit], output: &mut [Unit]) {
    let pixels = output.as_chunks_mut::<3>().0;
    let (first, rest) = planes.split_at(pixels.len());
    let (second, third) = rest.split_at(pixels.len());
    for (pixel, ((&first, &second), &third)) in
        pixels.iter_mut().zip(first.iter().zip(second).zip(third))
    {
        *pixel = [first, second, third];
    }
}
