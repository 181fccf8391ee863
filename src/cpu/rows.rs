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
    let width = low.len();
    let high = &mut high[..width];
    let (last_high, state) = state.split_at_mut(width);
    let (last_low, state) = state.split_at_mut(width);
    let (older_high, state) = state.split_at_mut(width);
    let older_low = &mut state[..width];
    for x in 0..width {
        let new_low = low[x].unlift(0, last_high[x], high[x]);
        let mut even = last_low[x];
        let mut odd = last_high[x].unlift(1, even, new_low);
        (last_high[x], last_low[x]) = (high[x], new_low);
        if T::REACH == 2 {
            let newer_low = even.unlift(2, older_high[x], odd);
            even = older_low[x];
            let finished = older_high[x].unlift(3, even, newer_low);
            (older_high[x], older_low[x]) = (odd, newer_low);
            odd = finished;
        }
        (low[x], high[x]) = (even, odd);
    }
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
