//! From the subbands to the stored samples, for one window of a group of components.

use bytemuck::cast_slice_mut;

use super::filter::Sample;
use super::grid::{Readable, Ring, Shared};
use super::routines::RowRoutines;
use super::scratch::{Scratch, prefetch_to_write};
use super::wavelet::{LevelStream, Source, row_length};
use crate::codestream::{Orientation, Rect};
use crate::error::Result;
use crate::image::{Placement, SampleWidth};
use crate::plan::{ComponentJob, LevelJob, TilePlan};
use crate::profile::{Activity, Laps};

/// Rows that go through the last level, the colour transform and the store together, in cache.
const CHUNK_ROWS: u32 = 4;
/// How many rows ahead of the one being stored the output is prefetched.
const PREFETCH_ROWS: usize = 4;

/// The decoded subbands of a group of components, and where its samples go.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub tile: &'a TilePlan,
    pub components: &'a [ComponentJob],
    pub coefficients: Readable<'a>,
    /// The ring that holds each subband of the components.
    pub rings: &'a [Ring],
    pub output: Shared<'a, u8>,
    pub sample_width: SampleWidth,
}

/// One thread's working memory.
#[derive(Default)]
pub struct Synthesiser<T> {
    components: [ComponentState<T>; 3],
    levels: Vec<LevelJob>,
    spare: Scratch<u32>,
    stored_row: Scratch<u8>,
}

#[derive(Default)]
struct ComponentState<T> {
    stream: LevelStream<T>,
    /// The output of the level before, if there is one.
    lower: Scratch<u32>,
    lower_ring: Option<Ring>,
    chunk: Scratch<T>,
}

impl<'a> Group<'a> {
    fn band(&self, component: &ComponentJob, band: usize) -> Source<'a> {
        let ring = self.rings[component.bands.start - self.components[0].bands.start + band];
        Source { memory: self.coefficients, ring }
    }

    fn sources(
        &self,
        component: &ComponentJob,
        level: usize,
        lower: (&'a [u32], Option<Ring>),
    ) -> [Source<'a>; 4] {
        let detail = |index| self.band(component, 3 * level + index);
        let ll = lower.1.map_or_else(
            || self.band(component, 0),
            |ring| Source { memory: Readable::new(lower.0), ring },
        );
        [ll, detail(1), detail(2), detail(3)]
    }
}

/// The level jobs that produce `window` of a component, from the largest level down.
pub fn levels_for(
    tile: &TilePlan,
    component: &ComponentJob,
    mut window: Rect,
) -> impl Iterator<Item = LevelJob> {
    tile.levels[component.levels.clone()].iter().rev().map(move |planned| {
        let level = LevelJob::new(window, planned.support, component.wavelet);
        window = level.reads(Orientation::Ll);
        level
    })
}

impl<T: Sample> Synthesiser<T> {
    /// # Safety
    /// No other thread may be writing the output samples of `window`.
    pub unsafe fn run(
        &mut self,
        routines: &RowRoutines<T>,
        group: Group,
        window: Rect,
        laps: &mut Laps,
    ) -> Result<()> {
        for (index, component) in group.components.iter().enumerate() {
            self.start_component(routines, group, component, index, window)?;
        }
        let stride = row_length(window.columns());
        for top in (window.y0 & !1..window.y1).step_by(CHUNK_ROWS as usize) {
            let area =
                Rect { y0: top, y1: top.saturating_add(CHUNK_ROWS), ..window }.intersect(window);
            let length = (area.y1 - top).next_multiple_of(2) as usize * stride;
            let place = |y: u32| (y - top) as usize * stride + window.x0 as usize % 2;
            for (component, state) in group.components.iter().zip(&mut self.components) {
                let chunk = state.chunk.rows(length);
                if let Some(level) = component.levels.len().checked_sub(1) {
                    let bands = group.sources(component, level, (&state.lower, state.lower_ring));
                    state.stream.fill(routines, &bands, chunk);
                    continue;
                }
                let (Source { memory, ring }, width) =
                    (group.band(component, 0), area.width() as usize);
                for y in area.rows() {
                    chunk[place(y)..][..width].copy_from_slice(ring.row(memory, area.x0, y, width));
                }
            }
            let transformed = group.components.iter().any(|each| !each.levels.is_empty());
            laps.lap(if transformed { Activity::Idwt } else { Activity::Store });
            if group.components.len() == 3 {
                let [y, cb, cr] =
                    self.components.each_mut().map(|state| &mut state.chunk[..length]);
                (routines.to_rgb)(y, cb, cr);
                laps.lap(Activity::Mct);
            }
            for y in area.rows() {
                let row = |index: usize| {
                    &self.components[index].chunk[place(y)..][..area.width() as usize]
                };
                // SAFETY: the row is in `window`.
                unsafe { store(routines, group, row, [area.x0, y], &mut self.stored_row) };
            }
            laps.lap(Activity::Store);
        }
        Ok(())
    }

    /// Runs all of a component's levels but the last, and prepares the last to stream its rows.
    fn start_component(
        &mut self,
        routines: &RowRoutines<T>,
        group: Group,
        component: &ComponentJob,
        index: usize,
        window: Rect,
    ) -> Result<()> {
        let state = &mut self.components[index];
        self.levels.clear();
        self.levels.extend(levels_for(group.tile, component, window));
        state.lower_ring = None;
        for (level, &job) in self.levels.iter().rev().enumerate() {
            if job.window.is_empty() {
                continue;
            }
            state.stream.start(job);
            if level + 1 == self.levels.len() {
                break;
            }
            let origin = [job.window.x0 & !1, job.window.y0 & !1];
            let (stride, rows) =
                (state.stream.stride, (job.window.y1 - origin[1]).next_multiple_of(2));
            let bands = group.sources(component, level, (&state.lower, state.lower_ring));
            let output = self.spare.at_least(T::WORDS * stride * rows as usize)?;
            state.stream.fill(routines, &bands, cast_slice_mut(output));
            std::mem::swap(&mut state.lower, &mut self.spare);
            state.lower_ring = Some(Ring { offset: 0, stride, rows, origin });
        }
        Ok(())
    }
}

/// Stores one row of each component, from the point `[x, y]` on. `row` gives a component's samples by
/// its index.
///
/// # Safety
/// No other thread may be writing those samples.
unsafe fn store<'a, T: Sample>(
    routines: &RowRoutines<T>,
    group: Group,
    row: impl Fn(usize) -> &'a [T],
    [x, y]: [u32; 2],
    buffer: &mut Scratch<u8>,
) {
    let (width, count) = (group.sample_width, row(0).len());
    let first_of = |component: &ComponentJob| {
        let placement = component.store.placement;
        placement.first
            + (y - component.window.y0) as usize * placement.row_stride
            + (x - component.window.x0) as usize * placement.sample_stride
    };
    let Placement { row_stride, sample_stride, .. } = group.components[0].store.placement;
    // SAFETY: only the row's own samples are asked for.
    let output = |first, count| unsafe { output_row(group, first, count, row_stride) };
    let components = group.components.iter().enumerate();
    if sample_stride == 1 {
        return components.for_each(|(index, component)| {
            (routines.store)(
                row(index),
                &component.store,
                width,
                output(first_of(component), count),
            )
        });
    }
    let planes = buffer.rows(group.components.len() * count * width.bytes());
    for ((index, component), plane) in components.zip(planes.chunks_mut(count * width.bytes())) {
        (routines.store)(row(index), &component.store, width, plane);
    }
    if sample_stride == 3 && group.components.len() == 3 {
        return (routines.interleave)(
            planes,
            width,
            output(first_of(&group.components[0]), 3 * count),
        );
    }
    for (component, plane) in group.components.iter().zip(planes.chunks(count * width.bytes())) {
        // SAFETY: as above.
        unsafe { scatter(plane, group, (first_of(component)..).step_by(sample_stride)) };
    }
}

/// The bytes of `count` output samples from `first` on. The same part of a later row is prefetched.
///
/// # Safety
/// No other thread may be writing those samples.
#[inline(always)]
unsafe fn output_row<'a>(
    group: Group<'a>,
    first: usize,
    count: usize,
    row_stride: usize,
) -> &'a mut [u8] {
    let size = group.sample_width.bytes();
    // SAFETY: the caller vouches for them.
    let bytes = unsafe { group.output.slice(first * size..(first + count) * size) };
    prefetch_to_write(bytes.as_ptr().wrapping_add(PREFETCH_ROWS * row_stride * size), bytes.len());
    bytes
}

/// # Safety
/// No other thread may be writing the samples at `places`.
unsafe fn scatter(stored: &[u8], group: Group, places: impl Iterator<Item = usize>) {
    let output = group.output;
    // SAFETY: the caller vouches for them.
    unsafe {
        match group.sample_width {
            SampleWidth::Bits8 => scatter_units::<1>(stored, output, places),
            SampleWidth::Bits16 => scatter_units::<2>(stored, output, places),
            SampleWidth::Bits32 => scatter_units::<4>(stored, output, places),
        }
    }
}

/// # Safety
/// As for [`scatter`].
unsafe fn scatter_units<const SIZE: usize>(
    stored: &[u8],
    output: Shared<u8>,
    places: impl Iterator<Item = usize>,
) {
    for (place, sample) in places.zip(stored.as_chunks::<SIZE>().0) {
        // SAFETY: the caller vouches for it.
        unsafe { output.slice(place * SIZE..(place + 1) * SIZE) }.copy_from_slice(sample);
    }
}
