//! The loops over rows of samples. They are written so that the compiler vectorises them for each
//! instruction set that `routines` builds them for.

use super::filter::Sample;
use crate::image::SampleWidth;
use crate::plan::StoreJob;

/// A row's samples of both parities, each from several places on, for lifting in one pass.
///
/// Working out the neighbours' lifting steps again costs less than passing them between lanes.
pub struct Stencil<'a, T, const FORWARD: bool> {
    /// The samples that the first step changes. `first[k]` lies between `second[k]` and the next.
    first: [&'a [T]; 4],
    second: [&'a [T]; 5],
}

impl<'a, T: Sample, const FORWARD: bool> Stencil<'a, T, FORWARD> {
    #[inline(always)]
    pub fn new(first: &'a [T], second: &'a [T], pairs: usize) -> Self {
        // Hidden, or the compiler would carry each load to the next pair, through slow shuffles.
        let from =
            |samples: &'a [T], start: usize| &std::hint::black_box(samples)[start..][..pairs];
        let (last_first, last_second) = (2 * T::REACH - 1, 2 * T::REACH);
        Self {
            first: [
                from(first, 0),
                from(first, 1),
                from(first, last_first.min(2)),
                from(first, last_first),
            ],
            second: [
                from(second, 0),
                from(second, 1),
                from(second, 2),
                from(second, last_second.min(3)),
                from(second, last_second),
            ],
        }
    }

    /// The finished sample in the middle, between its finished neighbours.
    #[inline(always)]
    pub fn at(&self, index: usize) -> [T; 3] {
        let lift = if FORWARD { T::lift } else { T::unlift };
        let first = |k: usize| {
            lift(self.first[k][index], 0, self.second[k][index], self.second[k + 1][index])
        };
        let (a, b) = (first(0), first(1));
        let left = lift(self.second[1][index], 1, a, b);
        if T::REACH == 1 {
            return [a, left, b];
        }
        let (c, d) = (first(2), first(3));
        let (middle, right) =
            (lift(self.second[2][index], 1, b, c), lift(self.second[3][index], 1, c, d));
        let (before, after) = (lift(b, 2, left, middle), lift(c, 2, middle, right));
        [before, lift(middle, 3, before, after), after]
    }
}

/// Lifts a row horizontally and interleaves it into `output`. `low` and `high` start `T::REACH`
/// pairs before it, and go on for as many after.
#[inline(always)]
pub fn synthesise_row<T: Sample>(low: &[T], high: &[T], output: &mut [T]) {
    let pairs = output.as_chunks_mut::<2>().0;
    let stencil = Stencil::<T, false>::new(&low[1..], high, pairs.len());
    #[expect(clippy::needless_range_loop, reason = "an iterator leaves a bounds check in the loop")]
    for index in 0..pairs.len() {
        let [even, odd, _] = stencil.at(index);
        pairs[index] = [even, odd];
    }
}

/// Takes the next low-pass and high-pass rows through the vertical lifting steps, and leaves in
/// their place the finished rows from `T::REACH` pairs before. `state` has a row for each step.
#[inline(always)]
pub fn synthesise_columns<T: Sample>(low: &mut [T], high: &mut [T], state: &mut [T]) {
    lift_columns::<T, false>(low, high, state);
}

/// Either direction of the vertical lifting. `first` is the row that the first step changes.
#[inline(always)]
pub fn lift_columns<T: Sample, const FORWARD: bool>(
    first: &mut [T],
    second: &mut [T],
    state: &mut [T],
) {
    let width = first.len();
    let second = &mut second[..width];
    let (last_second, state) = state.split_at_mut(width);
    let (last_first, state) = state.split_at_mut(width);
    let (older_second, state) = state.split_at_mut(width);
    let older_first = &mut state[..width];
    for x in 0..width {
        let mut pair = [first[x], second[x]];
        lift_pair::<T, FORWARD>(0, &mut pair, &mut last_first[x], &mut last_second[x]);
        if T::REACH == 2 {
            lift_pair::<T, FORWARD>(2, &mut pair, &mut older_first[x], &mut older_second[x]);
        }
        [first[x], second[x]] = pair;
    }
}

#[inline(always)]
fn lift_pair<T: Sample, const FORWARD: bool>(
    step: usize,
    pair: &mut [T; 2],
    last_first: &mut T,
    last_second: &mut T,
) {
    let lift = if FORWARD { T::lift } else { T::unlift };
    let [first, second] = *pair;
    let new_first = lift(first, step, *last_second, second);
    *pair = [*last_first, lift(*last_second, step + 1, *last_first, new_first)];
    (*last_first, *last_second) = (new_first, second);
}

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
        SampleWidth::Bits16 => {
            for (target, sample) in output.as_chunks_mut::<2>().0.iter_mut().zip(row) {
                *target = ((sample.round(low, high) + shift) as u16).to_ne_bytes();
            }
        }
    }
}
