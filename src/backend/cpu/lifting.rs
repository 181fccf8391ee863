//! One level of either wavelet, for two rows at a time (T.800 F.3 and F.4).
//!
//! Lifting is the same pipeline along both axes: a pair of samples goes in, and the finished pair
//! from `T::REACH` pairs before comes out. Down a column, the pipeline's state is kept in memory.
//! Across a row, each vector lane takes the state from the lane before. The vertical and horizontal
//! directions have separate loops, since a processor cannot overlap enough iterations of one loop
//! that does both.

use super::filter::Sample;
use super::scratch::prefetch_line;
use super::vector::{MOST_LANES, Vector};

/// An entry of [`Columns::places`] for a column that reads as 0.
pub const NO_COLUMN: u32 = 1 << 31;

/// A row of a subband.
#[derive(Clone, Copy)]
pub struct BandRow<'a, T> {
    /// The row's coefficients. If there are none, the row reads as zeros.
    pub samples: &'a [T],
    /// The distance, in samples, to a later row that is worth prefetching.
    pub ahead: usize,
}

/// The columns of a subband's rows that go into the lifting pipeline. They start [`MOST_LANES`]
/// columns before the one that completes the output's first pair.
#[derive(Default)]
pub struct Columns {
    /// The index of the first column in a row. It is negative if that column lies before the row's
    /// start.
    pub first: isize,
    /// The index of each column after mirroring it into the row, or [`NO_COLUMN`].
    pub places: Vec<u32>,
}

/// Runs one pair through the lifting steps. `last(slot, new)` stores `new` in a slot of the
/// pipeline's state, and returns the previous pair's value for that slot.
#[inline(always)]
fn lift_pair<T: Sample, V: Vector, const FORWARD: bool>(
    [mut first, mut second]: [V; 2],
    mut last: impl FnMut(usize, V) -> V,
) -> [V; 2] {
    for stage in 0..T::REACH {
        let last_second = last(2 * stage, second);
        let new_first = T::lift::<V, FORWARD>(2 * stage, first, last_second, second);
        first = last(2 * stage + 1, new_first);
        second = T::lift::<V, FORWARD>(2 * stage + 1, last_second, first, new_first);
    }
    [first, second]
}

#[inline(always)]
fn lift_across<T: Sample, V: Vector, const FORWARD: bool>(
    pair: [V; 2],
    state: &mut [V; 4],
) -> [V; 2] {
    lift_pair::<T, V, FORWARD>(
        pair,
        #[inline(always)]
        |slot, new| new.delayed(&mut state[slot]),
    )
}

/// Lifts two rows vertically, and replaces them by the finished rows from `T::REACH` pairs before.
/// `state` has room for `T::REACH` pairs of rows.
#[inline(always)]
fn lift_down<T: Sample, V: Vector, const FORWARD: bool>(rows: &mut [T], state: &mut [T]) {
    let (upper, lower) = rows.split_at_mut(rows.len() / 2);
    let columns = upper.chunks_exact_mut(V::LANES).zip(lower.chunks_exact_mut(V::LANES));
    for ((upper, lower), state) in columns.zip(state.chunks_exact_mut(2 * T::REACH * V::LANES)) {
        let finished = lift_pair::<T, V, FORWARD>(
            [V::load(upper), V::load(lower)],
            #[inline(always)]
            |slot, new| {
                let last = V::load(&state[slot * V::LANES..]);
                new.store(&mut state[slot * V::LANES..]);
                last
            },
        );
        finished[0].store(upper);
        finished[1].store(lower);
    }
}

impl<T: Sample> BandRow<'_, T> {
    /// The row's samples from column `index` of `columns` on. Empty if that column lies outside the
    /// row.
    #[inline(always)]
    fn from(&self, columns: &Columns, index: usize) -> &[T] {
        self.samples.get(index.wrapping_add_signed(columns.first)..).unwrap_or_default()
    }

    /// The vector that starts at column `index` of `columns`, with columns outside the row mirrored
    /// into it.
    #[inline(always)]
    fn mirrored<V: Vector>(&self, columns: &Columns, index: usize) -> V {
        let last_start = self.samples.len().saturating_sub(V::LANES);
        let start = index.saturating_add_signed(columns.first).min(last_start);
        prefetch_line(self.samples.as_ptr().wrapping_add(start + self.ahead));
        prefetch_line(self.samples.as_ptr().wrapping_add(start + self.ahead + V::LANES));
        let near = V::load_padded(&self.samples[start..]);
        let places = V::load_places(&columns.places[index..]);
        near.pick(places.sub(V::splat(start as u32))).without(places.shift_right(31))
    }
}

/// Takes the next rows of LL, HL, LH and HH, and fills `output` with the two finished rows from
/// `T::REACH` pairs before. `state` has room for `T::REACH` such outputs.
#[inline(always)]
pub fn synthesise<T: Sample, V: Vector>(
    bands: &[BandRow<T>; 4],
    columns: &[Columns; 2],
    state: &mut [T],
    output: &mut [T],
) {
    let (top, bottom) = output.split_at_mut(output.len() / 2);
    synthesise_across::<T, V>(&bands[0], &bands[1], columns, top);
    synthesise_across::<T, V>(&bands[2], &bands[3], columns, bottom);
    lift_down::<T, V, false>(output, state);
}

#[inline(always)]
fn synthesise_across<T: Sample, V: Vector>(
    low: &BandRow<T>,
    high: &BandRow<T>,
    [lows, highs]: &[Columns; 2],
    output: &mut [T],
) {
    let (mut state, mut index) = ([V::splat(0); 4], MOST_LANES - V::LANES);
    let pair = [low.mirrored(lows, index), high.mirrored(highs, index)];
    lift_across::<T, V, false>(pair, &mut state);
    index += V::LANES;
    let ahead = [low.ahead, high.ahead];
    while let Some(rest @ [_, ..]) = output.get_mut(2 * (index - MOST_LANES)..) {
        let low_vectors = low.from(lows, index).chunks_exact(V::LANES);
        let inside = low_vectors.zip(high.from(highs, index).chunks_exact(V::LANES));
        for ((low, high), target) in inside.zip(rest.chunks_exact_mut(2 * V::LANES)) {
            prefetch_line(low.as_ptr().wrapping_add(ahead[0]));
            prefetch_line(high.as_ptr().wrapping_add(ahead[1]));
            finish_across([V::load(low), V::load(high)], &mut state, target);
            index += V::LANES;
        }
        if let Some(target @ [_, ..]) = output.get_mut(2 * (index - MOST_LANES)..) {
            let pair = [low.mirrored(lows, index), high.mirrored(highs, index)];
            finish_across(pair, &mut state, target);
            index += V::LANES;
        }
    }
}

#[inline(always)]
fn finish_across<T: Sample, V: Vector>(pair: [V; 2], state: &mut [V; 4], target: &mut [T]) {
    let [even, odd] = lift_across::<T, V, false>(pair, state);
    let [left, right] = even.interleave(odd);
    left.store(target);
    right.store(&mut target[V::LANES..]);
}

/// The number of samples in an input row of [`analyse`] that come before the first low-pass one.
pub const fn lead<T: Sample>() -> usize {
    2 * (MOST_LANES - 1 - T::REACH) + 1
}

/// Takes the next odd row and the even row after it, and overwrites them. Writes the finished rows
/// from `T::REACH` pairs before: the odd one to `lh` and `hh`, and the even one to `ll` and `hl`.
/// Outputs that are empty slices are skipped.
///
/// An input row has [`MOST_LANES`] more pairs than an output row has samples, and `state` has room
/// for `T::REACH` inputs. With `negates_even`, the even columns are negated between the vertical and
/// the horizontal lifting.
#[inline(always)]
pub fn analyse<T: Sample, V: Vector>(
    input: &mut [T],
    state: &mut [T],
    negates_even: bool,
    [ll, hl, lh, hh]: [&mut [T]; 4],
) {
    lift_down::<T, V, true>(input, state);
    if negates_even {
        input.iter_mut().skip(1).step_by(2).for_each(|sample| *sample = sample.negated());
    }
    let (odd_row, even_row) = input.split_at(input.len() / 2);
    analyse_across::<T, V>(odd_row, lh, hh);
    analyse_across::<T, V>(even_row, ll, hl);
}

#[inline(always)]
fn analyse_across<T: Sample, V: Vector>(row: &[T], lows: &mut [T], highs: &mut [T]) {
    /// The number of pairs that have to go through the pipeline before its state is valid.
    const WARM_UP: usize = 8;
    let (lead, row) = row.split_at(2 * MOST_LANES);
    let (mut state, mut last_low) = ([V::splat(0); 4], V::splat(0));
    for pairs in lead[2 * (MOST_LANES - WARM_UP.max(V::LANES))..].chunks_exact(2 * V::LANES) {
        let pair = V::load(pairs).deinterleave(V::load(&pairs[V::LANES..]));
        lift_across::<T, V, true>(pair, &mut state)[1].delayed(&mut last_low);
    }
    let targets = lows.chunks_exact_mut(V::LANES).zip(highs.chunks_exact_mut(V::LANES));
    for (pairs, (lows, highs)) in row.chunks_exact(2 * V::LANES).zip(targets) {
        let pair = V::load(pairs).deinterleave(V::load(&pairs[V::LANES..]));
        let [high, low] = lift_across::<T, V, true>(pair, &mut state);
        // The pipeline pairs each low-pass sample with the high-pass sample before it. Delaying the
        // low-pass samples by one aligns the two subbands.
        low.delayed(&mut last_low).store(lows);
        high.store(highs);
    }
}
