//! One level of wavelet synthesis, as a stream of row pairs (T.800 F.3).

use std::ops::Range;

use super::filter::Sample;
use super::grid::{Readable, Ring};
use super::lifting::{BandRow, Columns, NO_COLUMN};
use super::routines::RowRoutines;
use super::scratch::Scratch;
use super::vector::MOST_LANES;
use crate::plan::LevelJob;

/// How many rows ahead of the one being lifted a subband is prefetched.
const PREFETCH_ROWS: usize = 2;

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
    /// For the low-pass and the high-pass subbands: `held` has the columns within the job's support,
    /// and `columns` those that are lifted.
    held: [Range<u32>; 2],
    columns: [Columns; 2],
    state: Scratch<T>,
}

/// The position within `range` that symmetric extension repeats at `position` (T.800 F.3.7). In a
/// range of one sample, positions of the other parity give `None` and read as zero, which gives the
/// results that the standard prescribes.
#[inline]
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
    ((columns.end - (columns.start & !1)) as usize).next_multiple_of(2 * MOST_LANES)
}

impl<T: Sample> LevelStream<T> {
    pub fn start(&mut self, job: LevelJob) {
        let reach = T::REACH as i64;
        (self.job, self.stride) = (job, row_length(job.window.columns()));
        self.next_pair = i64::from(job.window.y0 / 2) - reach;
        let first = i64::from(job.window.x0 / 2) + reach - MOST_LANES as i64;
        let needed =
            i64::from(job.window.x0 / 2) - reach..i64::from(job.window.x1.div_ceil(2)) + reach;
        for (parity, (columns, held)) in self.columns.iter_mut().zip(&mut self.held).enumerate() {
            *held = job.support.deinterleaved([parity as u32, 0]).columns();
            let place = |pair: i64| {
                let pair = pair.clamp(needed.start, needed.end - 1);
                let column = mirror(2 * pair + parity as i64, job.support.columns());
                column.map_or(NO_COLUMN, |column| column / 2 - held.start)
            };
            columns.first = (first - i64::from(held.start)) as isize;
            // Only the entries near the two ends of a row are ever read, so only those are filled in.
            let count = MOST_LANES + self.stride / 2;
            columns.places.resize(count, 0);
            let near_the_end = count.saturating_sub(3 * MOST_LANES).max(2 * MOST_LANES);
            for index in (0..2 * MOST_LANES).chain(near_the_end..count) {
                columns.places[index] = place(first + index as i64);
            }
        }
        self.state.rows(2 * T::REACH * self.stride);
    }

    /// Fills `output` with the next rows. The first call starts at the even row at or before the
    /// window's top. `bands` are LL, HL, LH and HH.
    pub fn fill(&mut self, routines: &RowRoutines<T>, bands: &[Source; 4], output: &mut [T]) {
        let first_output = i64::from(self.job.window.y0 / 2) + T::REACH as i64;
        for rows in output.chunks_exact_mut(2 * self.stride) {
            loop {
                let even = mirror(2 * self.next_pair, self.job.support.rows());
                let odd = mirror(2 * self.next_pair + 1, self.job.support.rows());
                let band_rows = [
                    self.band_row(&bands[0], 0, even),
                    self.band_row(&bands[1], 1, even),
                    self.band_row(&bands[2], 0, odd),
                    self.band_row(&bands[3], 1, odd),
                ];
                (routines.synthesise)(&band_rows, &self.columns, &mut self.state, rows);
                self.next_pair += 1;
                if self.next_pair > first_output {
                    break;
                }
            }
        }
    }

    #[inline(always)]
    fn band_row<'a>(&self, source: &Source<'a>, parity: usize, y: Option<u32>) -> BandRow<'a, T> {
        let (Source { memory, ring }, held) = (source, &self.held[parity]);
        let samples = match y {
            Some(y) if !held.is_empty() => ring.row(*memory, held.start, y / 2, held.len()),
            _ => &[],
        };
        BandRow { samples, ahead: PREFETCH_ROWS * ring.stride }
    }
}
