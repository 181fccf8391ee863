//! One level of the forward wavelet for one window: from pixels, or from the level before, to four
//! subbands (T.800 F.4).

use bytemuck::{cast_slice, cast_slice_mut};

use super::rows::SampleFormat;
use crate::backend::cpu::filter::Sample;
use crate::backend::cpu::lifting::lead;
use crate::backend::cpu::routines::RowRoutines;
use crate::backend::cpu::scratch::{Scratch, prefetch};
use crate::backend::cpu::vector::MOST_LANES;
use crate::backend::cpu::wavelet::mirror;
use crate::codestream::Rect;
use crate::profile::{Activity, Laps};

/// Rows that go through loading, the colour transform and the wavelet together, in cache.
const CHUNK_ROWS: i64 = 8;

/// One component's samples, starting at the top left corner of the resolution.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Pixels {
        bytes: &'a [u8],
        row_stride: usize,
        format: SampleFormat,
    },
    /// The low-pass subband of the level before. Each coefficient takes `words` elements of
    /// `samples`, and `stride` counts coefficients.
    Lower {
        samples: &'a [u32],
        stride: usize,
        words: usize,
    },
}

/// Where a window's subbands lie in its buffer: LL, HL, LH and HH for each component in turn.
#[derive(Debug, Clone, Copy)]
pub struct Subbands {
    /// The coordinates of the first coefficient of each subband.
    pub origin: [u32; 2],
    pub stride: usize,
    rows: usize,
    per_component: usize,
}

/// One thread's working memory.
#[derive(Default)]
pub struct Analyser<T> {
    chunks: [Scratch<T>; 3],
    columns: [Scratch<T>; 3],
    /// The indices in a row that lie outside the extent, each with the index of the sample that it
    /// mirrors.
    mirrored: Vec<(usize, usize)>,
}

impl Subbands {
    /// Without the wavelet, the window itself is the only subband.
    pub fn of(window: Rect, transformed: bool) -> Self {
        let area = if transformed { window.cells([1, 1]) } else { window };
        let (stride, rows) =
            ((area.width() as usize).next_multiple_of(MOST_LANES), area.height() as usize);
        Self {
            origin: [area.x0, area.y0],
            stride,
            rows,
            per_component: if transformed { 4 } else { 1 },
        }
    }

    pub fn len(&self, components: usize) -> usize {
        components * self.per_component * self.rows * self.stride
    }

    pub fn place(&self, component: usize, band: usize, [x, y]: [u32; 2]) -> usize {
        let row =
            (component * self.per_component + band) * self.rows + (y - self.origin[1]) as usize;
        row * self.stride + (x - self.origin[0]) as usize
    }

    /// Row `row` of each of two consecutive subbands. With `None`, both slices are empty.
    #[inline(always)]
    fn rows_of_two<'a, T>(
        &self,
        two: &'a mut [T],
        row: Option<usize>,
    ) -> (&'a mut [T], &'a mut [T]) {
        let (first, second) = two.split_at_mut(two.len() / 2);
        let range = row.map_or(0..0, |row| row * self.stride..(row + 1) * self.stride);
        (&mut first[range.clone()], &mut second[range])
    }
}

impl Input<'_> {
    fn prefetch(self, [x, y]: [usize; 2], count: usize) {
        match self {
            Self::Pixels { bytes, row_stride, format } => {
                let start = y
                    .wrapping_mul(row_stride)
                    .wrapping_add(x * format.stride)
                    .wrapping_mul(format.width.bytes());
                prefetch(
                    bytes.as_ptr().wrapping_add(start),
                    count * format.stride.min(4) * format.width.bytes(),
                );
            }
            Self::Lower { samples, stride, words } => {
                let start = samples.as_ptr().wrapping_add(words * (y * stride + x));
                prefetch(start, words * count * size_of::<u32>());
            }
        }
    }

    fn load<T: Sample>(self, routines: &RowRoutines<T>, [x, y]: [usize; 2], row: &mut [T]) -> bool {
        match self {
            Self::Pixels { bytes, row_stride, format } => (routines.load)(
                &bytes[(y * row_stride + x * format.stride) * format.width.bytes()..],
                format,
                row,
            ),
            Self::Lower { samples, stride, .. } => {
                let words = &samples[T::WORDS * (y * stride + x)..][..T::WORDS * row.len()];
                row.copy_from_slice(cast_slice(words));
                true
            }
        }
    }
}

/// Like [`mirror`], except in a range of one sample. That sample is repeated at every position, and
/// is negated at the even positions if its own position is odd, which gives the results that the
/// standard prescribes. Returns the source position, and whether to negate.
fn extend(position: i64, range: std::ops::Range<u32>) -> (u32, bool) {
    mirror(position, range.clone())
        .map_or((range.start, range.start % 2 == 1), |source| (source, false))
}

impl<T: Sample> Analyser<T> {
    /// Loads `window` of `extent` without a wavelet transform. Returns whether all samples are within
    /// their depth.
    pub fn copy(
        routines: &RowRoutines<T>,
        inputs: &[Input],
        extent: Rect,
        window: Rect,
        output: &mut [u32],
        laps: &mut Laps,
    ) -> bool {
        let (bands, mut in_range) = (Subbands::of(window, false), true);
        let output: &mut [T] = cast_slice_mut(&mut output[..T::WORDS * bands.len(inputs.len())]);
        for (component, input) in inputs.iter().enumerate() {
            for y in window.rows() {
                let row = &mut output[bands.place(component, 0, [window.x0, y])..]
                    [..window.width() as usize];
                in_range &= input.load(
                    routines,
                    [window.x0 - extent.x0, y - extent.y0].map(|at| at as usize),
                    row,
                );
            }
        }
        laps.lap(Activity::Deinterleave);
        if inputs.len() == 3 {
            let (red, rest) = output.split_at_mut(bands.len(1));
            let (green, blue) = rest.split_at_mut(bands.len(1));
            (routines.to_ycbcr)(red, green, blue);
            laps.lap(Activity::Mct);
        }
        in_range
    }

    /// Transforms `window` of `extent`. Returns whether all samples are within their depth.
    pub fn run(
        &mut self,
        routines: &RowRoutines<T>,
        inputs: &[Input],
        extent: Rect,
        window: Rect,
        output: &mut [u32],
        laps: &mut Laps,
    ) -> bool {
        let (bands, pairs, reach) =
            (Subbands::of(window, true), window.cells([1, 1]), 2 * T::REACH as i64);
        let (length, output) = (2 * (bands.stride + MOST_LANES), cast_slice_mut::<_, T>(output));
        for (chunk, state) in self.chunks.iter_mut().zip(&mut self.columns).take(inputs.len()) {
            chunk.rows(CHUNK_ROWS as usize * length);
            state.rows(2 * T::REACH * length).fill(T::default());
        }

        let columns = 2 * i64::from(pairs.x0) - reach..2 * i64::from(pairs.x1) + reach;
        let held = columns.start.max(extent.x0.into())..columns.end.min(extent.x1.into());
        let place = |x: i64| (x - 2 * i64::from(pairs.x0) + lead::<T>() as i64) as usize;
        self.mirrored.clear();
        self.mirrored.extend((columns.start..held.start).chain(held.end..columns.end).map(|x| {
            let source = extend(x, extent.columns()).0;
            (place(x), place(i64::from(source).clamp(held.start, held.end - 1)))
        }));
        let (mirrored, negates_even) = (&self.mirrored, extend(columns.start, extent.columns()).1);
        // Clear the margins. Stale values there would be transformed again and again, and shrink to
        // subnormal floats, which are slow.
        for chunk in &mut self.chunks[..inputs.len()] {
            for row in chunk.chunks_exact_mut(length).take(CHUNK_ROWS as usize) {
                row[..place(columns.start)].fill(T::default());
                row[place(columns.end)..].fill(T::default());
            }
        }

        let from_pixels = matches!(inputs[0], Input::Pixels { .. });
        let (rows, mut in_range) =
            (2 * i64::from(pairs.y0) - reach - 1..2 * i64::from(pairs.y1) + reach + 1, true);
        for top in rows.clone().step_by(CHUNK_ROWS as usize) {
            let used = (rows.end - top).min(CHUNK_ROWS) as usize * length;
            for (input, chunk) in inputs.iter().zip(&mut self.chunks) {
                for (y, row) in (top..).zip(chunk[..used].chunks_exact_mut(length)) {
                    let corner = [
                        held.start - i64::from(extent.x0),
                        (extend(y, extent.rows()).0 - extent.y0).into(),
                    ];
                    in_range &= input.load(
                        routines,
                        corner.map(|at| at as usize),
                        &mut row[place(held.start)..place(held.end)],
                    );
                    mirrored.iter().for_each(|&(to, from)| row[to] = row[from]);
                }
            }
            laps.lap(if from_pixels { Activity::Deinterleave } else { Activity::Dwt });
            if from_pixels && inputs.len() == 3 {
                let [red, green, blue] = self.chunks.each_mut().map(|chunk| &mut chunk[..used]);
                (routines.to_ycbcr)(red, green, blue);
                laps.lap(Activity::Mct);
            }
            for (component, (chunk, state)) in
                self.chunks.iter_mut().zip(&mut self.columns).take(inputs.len()).enumerate()
            {
                for (y, two_rows) in
                    (top..).step_by(2).zip(chunk[..used].chunks_exact_mut(2 * length))
                {
                    if extend(y + 1, extent.rows()).1 {
                        two_rows[length..].iter_mut().for_each(|sample| *sample = sample.negated());
                    }
                    for ahead in [0, 1].map(|row| y + row + CHUNK_ROWS - i64::from(extent.y0)) {
                        let corner =
                            [held.start - i64::from(extent.x0), ahead].map(|at| at as usize);
                        inputs[component].prefetch(corner, (held.end - held.start) as usize);
                    }
                    let own = &mut output[bands.len(component)..bands.len(component + 1)];
                    let (even_bands, odd_bands) = own.split_at_mut(own.len() / 2);
                    let finished = |y: i64| {
                        let row = u32::try_from(y - reach).ok();
                        let row = row.filter(|y| window.rows().contains(y));
                        row.map(|y| (y / 2 - pairs.y0) as usize)
                    };
                    let (ll, hl) = bands.rows_of_two(even_bands, finished(y + 1));
                    let (lh, hh) = bands.rows_of_two(odd_bands, finished(y));
                    (routines.analyse)(two_rows, state, negates_even, [ll, hl, lh, hh]);
                }
            }
            laps.lap(Activity::Dwt);
        }
        in_range
    }
}
