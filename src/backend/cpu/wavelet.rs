//! One level of wavelet synthesis, as a stream of row pairs.

use std::ops::Range;

use super::filter::Sample;
use super::grid::{Readable, Ring};
use super::routines::RowRoutines;
use super::scratch::{Scratch, prefetch};
use crate::plan::LevelJob;

/// Rows are worked on in whole vectors of this many samples.
const ROW_ALIGNMENT: usize = 16;
/// How many rows of a subband lie between the one that is lifted and the one that is fetched.
const PREFETCH_ROWS: usize = 1;

/// A subband's coefficients.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub memory: Readable<'a>,
    pub ring: Ring,
}

/// The state of a level between two of its row pairs.
#[derive(Default)]
pub struct LevelStream<T> {
    job: LevelJob,
    /// The length of an output row, which starts at the even column at or before the window.
    pub stride: usize,
    /// The next pair of rows to read.
    next_pair: i64,
    /// For low-pass and high-pass columns: how to fill the row that is lifted.
    fills: [Fill; 2],
    /// The low-pass and high-pass halves of that row.
    halves: [Scratch<T>; 2],
    columns: Scratch<T>,
}

/// Which of a subband's columns go where.
#[derive(Default)]
struct Fill {
    columns: Range<u32>,
    place: usize,
    /// Places beyond the support, each with the column that is mirrored there, from the first.
    mirrored: Vec<(usize, Option<usize>)>,
}

/// The position within `range` that symmetric extension repeats at `position`. A lone sample has
/// zeros of the other parity around it, which gives the results that the standard prescribes.
pub fn mirror(position: i64, range: Range<u32>) -> Option<u32> {
    let (start, last) = (i64::from(range.start), i64::from(range.end) - 1);
    if (start..=last).contains(&position) {
        return Some(position as u32);
    }
    if start == last {
        return ((position - start) % 2 == 0).then_some(range.start);
    }
    let period = 2 * (last - start);
    let phase = (position - start).rem_euclid(period);
    Some((start + phase.min(period - phase)) as u32)
}

/// The length of the output rows of a level with these columns.
pub fn row_length(columns: Range<u32>) -> usize {
    ((columns.end - (columns.start & !1)) as usize).next_multiple_of(ROW_ALIGNMENT)
}

impl<T: Sample> LevelStream<T> {
    pub fn start(&mut self, job: LevelJob) {
        let reach = T::REACH as i64;
        (self.job, self.stride) = (job, row_length(job.window.columns()));
        self.next_pair = i64::from(job.window.y0 / 2) - reach;
        let pairs =
            i64::from(job.window.x0 / 2) - reach..i64::from(job.window.x1.div_ceil(2)) + reach;
        for (parity, fill) in self.fills.iter_mut().enumerate() {
            let held = job.support.deinterleaved([parity as u32, 0]).columns();
            let (start, end) = (pairs.start.max(held.start.into()), pairs.end.min(held.end.into()));
            (fill.columns, fill.place) = (held.clone(), (start - pairs.start) as usize);
            fill.mirrored.clear();
            for pair in (pairs.start..start).chain(end.max(start)..pairs.end) {
                let column = mirror(2 * pair + parity as i64, job.support.columns());
                let column = column.map(|column| (column / 2 - held.start) as usize);
                fill.mirrored.push(((pair - pairs.start) as usize, column));
            }
        }
        self.halves.iter_mut().for_each(|half| _ = half.rows(self.stride / 2 + 2 * T::REACH));
        self.columns.rows(4 * self.stride);
    }

    /// Fills `output` with the next rows, which start at the even one at or before the window.
    /// `bands` are LL, HL, LH and HH.
    pub fn fill(&mut self, routines: &RowRoutines<T>, bands: &[Source; 4], output: &mut [T]) {
        let first_output = i64::from(self.job.window.y0 / 2) + T::REACH as i64;
        for rows in output.chunks_exact_mut(2 * self.stride) {
            let (low, high) = rows.split_at_mut(self.stride);
            loop {
                self.synthesise_row(routines, bands, 2 * self.next_pair, low);
                self.synthesise_row(routines, bands, 2 * self.next_pair + 1, high);
                (routines.synthesise_columns)(low, high, &mut self.columns);
                self.next_pair += 1;
                if self.next_pair > first_output {
                    break;
                }
            }
        }
    }

    fn synthesise_row(
        &mut self,
        routines: &RowRoutines<T>,
        bands: &[Source; 4],
        y: i64,
        output: &mut [T],
    ) {
        let Some(y) = mirror(y, self.job.support.rows()) else { return output.fill(T::default()) };
        let bands = &bands[2 * (y as usize % 2)..];
        for ((half, fill), band) in self.halves.iter_mut().zip(&self.fills).zip(bands) {
            let row: &[T] = match fill.columns.len() {
                0 => &[],
                length => band.ring.row(band.memory, fill.columns.start, y / 2, length),
            };
            prefetch(row.as_ptr().wrapping_add(PREFETCH_ROWS * band.ring.stride), size_of_val(row));
            half[fill.place..][..row.len()].copy_from_slice(row);
            for &(place, column) in &fill.mirrored {
                half[place] = column.map_or_else(T::default, |column| row[column]);
            }
        }
        let [low, high] = &self.halves;
        (routines.synthesise_row)(low, high, output);
    }
}
