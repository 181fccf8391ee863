//! The loops over rows of samples. They are written so that the compiler vectorises them for each
//! instruction set that `routines` builds them for.

use super::filter::Sample;
use crate::plan::StoreJob;

/// Lifts a row horizontally and interleaves it into `output`. `low` and `high` start `T::REACH`
/// pairs before it, and are at least 8 longer than half of it.
#[inline(always)]
pub fn synthesise_row<T: Sample>(low: &mut [T], high: &mut [T], output: &mut [T]) {
    let pairs = output.len() / 2;
    if T::REACH == 2 {
        unlift(0, &mut low[1..][..pairs + 7], high);
        unlift(1, &mut high[1..][..pairs + 6], &low[1..]);
    }
    let step = 2 * T::REACH - 2;
    unlift(step, &mut low[T::REACH..][..pairs + 4], &high[T::REACH - 1..]);
    let (low, high) = (&low[T::REACH..][..pairs + 1], &high[T::REACH..][..pairs]);
    for (index, pair) in output.as_chunks_mut::<2>().0.iter_mut().enumerate() {
        *pair = [low[index], high[index].unlift(step + 1, low[index], low[index + 1])];
    }
}

#[inline(always)]
fn unlift<T: Sample>(step: usize, targets: &mut [T], others: &[T]) {
    let (before, after) = (&others[..targets.len()], &others[1..][..targets.len()]);
    for ((target, &before), &after) in targets.iter_mut().zip(before).zip(after) {
        *target = target.unlift(step, before, after);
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

/// Rounds, clamps and level-shifts a row into samples of one or two bytes.
#[inline(always)]
pub fn store<T: Sample>(row: &[T], job: &StoreJob, output: &mut [u8]) {
    let ((low, high), shift) = (job.bounds(), job.level_shift());
    if output.len() == row.len() {
        for (target, sample) in output.iter_mut().zip(row) {
            *target = (sample.round(low, high) + shift) as u8;
        }
    } else {
        for (target, sample) in output.as_chunks_mut::<2>().0.iter_mut().zip(row) {
            *target = ((sample.round(low, high) + shift) as u16).to_ne_bytes();
        }
    }
}
