//! One level of either wavelet, for two rows at a time, across and down in one pass.
//!
//! Lifting is the same pipeline along both axes: a pair of samples goes in, and the finished pair
//! from `T::REACH` pairs before comes out. Down a column its state is kept in memory. Across a row,
//! each lane takes the state from the lane before.

use super::filter::Sample;
use super::scratch::prefetch_line;
use super::vector::{MOST_LANES, Vector};

/// In a table of columns, a place that reads as 0.
pub const NO_COLUMN: u32 = 1 << 31;

/// A row of a subband.
#[derive(Clone, Copy)]
pub struct BandRow<'a, T> {
    /// The coefficients that there are. Without any, the row reads as zeros.
    pub samples: &'a [T],
    /// How many samples further on a later row lies, which is worth fetching.
    pub ahead: usize,
}

/// Which samples of a subband's rows are lifted, from [`MOST_LANES`] before the one that finishes
/// the first pair of the output.
#[derive(Default)]
pub struct Columns {
    /// The place of the first of them in a row, which may be before its start.
    pub first: isize,
    /// The place of each, mirrored into the row, or [`NO_COLUMN`].
    pub places: Vec<u32>,
}

/// Runs one pair through the steps. `last(stage, new)` gives the pair before `new` in that stage.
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
        |slot, new| new.after(std::mem::replace(&mut state[slot], new)),
    )
}

/// `state` has a vector for each step.
#[inline(always)]
fn lift_down<T: Sample, V: Vector, const FORWARD: bool>(pair: [V; 2], state: &mut [T]) -> [V; 2] {
    lift_pair::<T, V, FORWARD>(
        pair,
        #[inline(always)]
        |slot, new| {
            let last = V::load(&state[slot * V::LANES..]);
            new.store(&mut state[slot * V::LANES..]);
            last
        },
    )
}

impl<T: Sample> BandRow<'_, T> {
    /// `index` counts from the first of `columns`.
    #[inline(always)]
    fn vector<V: Vector>(&self, columns: &Columns, index: usize) -> V {
        let start = columns.first + index as isize;
        prefetch_line(self.samples.as_ptr().wrapping_offset(start).wrapping_add(self.ahead));
        let length = self.samples.len();
        if (start as usize) < length.saturating_sub(V::LANES - 1) {
            return V::load(&self.samples[start as usize..]);
        }
        let start = (start.max(0) as usize).min(length.saturating_sub(V::LANES));
        let near = match length < V::LANES {
            true => V::load(&padded(self.samples)),
            false => V::load(&self.samples[start..]),
        };
        let places = V::load(&columns.places[index..]);
        near.pick(places.sub(V::splat(start as u32))).without(places.shift_right(31))
    }
}

#[inline(never)]
fn padded<T: Sample>(samples: &[T]) -> [T; MOST_LANES] {
    let mut padded = [T::default(); MOST_LANES];
    padded[..samples.len()].copy_from_slice(samples);
    padded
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
    let (bands, mut across) = (*bands, [[V::splat(0); 4]; 2]);
    synthesise_across(&bands, columns, MOST_LANES - V::LANES, &mut across);
    let (top, bottom) = output.split_at_mut(output.len() / 2);
    let outputs = top.chunks_exact_mut(2 * V::LANES).zip(bottom.chunks_exact_mut(2 * V::LANES));
    let states = state.chunks_exact_mut(4 * T::REACH * V::LANES);
    for (number, ((top, bottom), state)) in outputs.zip(states).enumerate() {
        let [low, high] =
            synthesise_across(&bands, columns, MOST_LANES + number * V::LANES, &mut across);
        let (even_state, odd_state) = state.split_at_mut(2 * T::REACH * V::LANES);
        let even = lift_down::<T, V, false>([low[0], high[0]], even_state);
        let odd = lift_down::<T, V, false>([low[1], high[1]], odd_state);
        for (row, target) in [top, bottom].into_iter().enumerate() {
            let [left, right] = even[row].interleave(odd[row]);
            left.store(target);
            right.store(&mut target[V::LANES..]);
        }
    }
}

/// The even and the odd columns of the low-pass row, and those of the high-pass row.
#[inline(always)]
fn synthesise_across<T: Sample, V: Vector>(
    [ll, hl, lh, hh]: &[BandRow<T>; 4],
    [lows, highs]: &[Columns; 2],
    index: usize,
    [low_state, high_state]: &mut [[V; 4]; 2],
) -> [[V; 2]; 2] {
    [
        lift_across::<T, V, false>([ll.vector(lows, index), hl.vector(highs, index)], low_state),
        lift_across::<T, V, false>([lh.vector(lows, index), hh.vector(highs, index)], high_state),
    ]
}

/// The samples of an input row of [`analyse`] that come before the first low-pass one.
pub const fn lead<T: Sample>() -> usize {
    2 * (MOST_LANES - 1 - T::REACH) + 1
}

/// Takes the next odd and even rows, and gives the finished rows from `T::REACH` pairs before: the
/// odd one to LH and HH, and the even one to LL and HL. An input row has [`MOST_LANES`] pairs more than
/// those, and `state` has room for `T::REACH` inputs. With `negates_even`, the even columns change
/// their sign between the two directions.
#[inline(always)]
pub fn analyse<T: Sample, V: Vector>(
    input: &[T],
    state: &mut [T],
    negates_even: bool,
    bands: [&mut [T]; 4],
) {
    /// So many pairs bring the pipeline across a row into its state.
    const WARM_UP: usize = 8;
    let (odd_row, even_row) = input.split_at(input.len() / 2);
    let inputs = odd_row.chunks_exact(2 * V::LANES).zip(even_row.chunks_exact(2 * V::LANES));
    let mut inputs = inputs.zip(state.chunks_exact_mut(4 * T::REACH * V::LANES));
    let mut analysis =
        Analysis { across: [[V::splat(0); 4]; 2], lows: [V::splat(0); 2], negates_even };
    for input in inputs.by_ref().take(MOST_LANES / V::LANES).skip((MOST_LANES - WARM_UP) / V::LANES)
    {
        analysis.lift(input);
    }
    let [ll, hl, lh, hh] = bands.map(|band| band.chunks_exact_mut(V::LANES));
    for (input, ((ll, hl), (lh, hh))) in inputs.zip(ll.zip(hl).zip(lh.zip(hh))) {
        let finished = analysis.lift(input);
        finished[0].store(ll);
        finished[1].store(hl);
        finished[2].store(lh);
        finished[3].store(hh);
    }
}

/// What passes from one vector of the two rows to the next.
struct Analysis<V> {
    across: [[V; 4]; 2],
    lows: [V; 2],
    negates_even: bool,
}

impl<V: Vector> Analysis<V> {
    /// Gives a vector of each subband.
    #[inline(always)]
    fn lift<T: Sample>(
        &mut self,
        ((odd_row, even_row), state): ((&[T], &[T]), &mut [T]),
    ) -> [V; 4] {
        let upper = V::load(odd_row).deinterleave(V::load(&odd_row[V::LANES..]));
        let lower = V::load(even_row).deinterleave(V::load(&even_row[V::LANES..]));
        let (odd_state, even_state) = state.split_at_mut(2 * T::REACH * V::LANES);
        let odd = lift_down::<T, V, true>([upper[0], lower[0]], odd_state);
        let even = lift_down::<T, V, true>([upper[1], lower[1]], even_state);
        let mut finished = [V::splat(0); 4];
        for row in 0..2 {
            let even = if self.negates_even { T::negated_lanes(even[row]) } else { even[row] };
            let [high, low] = lift_across::<T, V, true>([odd[row], even], &mut self.across[row]);
            // The high-pass sample that comes out is the one before the low-pass one.
            finished[2 - 2 * row] = low.after(std::mem::replace(&mut self.lows[row], low));
            finished[3 - 2 * row] = high;
        }
        finished
    }
}
