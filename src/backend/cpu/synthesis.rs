//! From the subbands to the stored samples, for one window of a group of components.

use bytemuck::cast_slice_mut;

use super::filter::Sample;
use super::grid::{Readable, Ring, Shared};
use super::routines::RowRoutines;
use super::scratch::{Scratch, prefetch};
use super::wavelet::{LevelStream, Source, row_length};
use crate::codestream::{Orientation, Rect};
use crate::error::Result;
use crate::image::SampleWidth;
use crate::plan::{ComponentJob, LevelJob, TilePlan};
use crate::profile::{Activity, Laps};

/// Rows that go through the last level, the colour transform and the store together, in cache.
const CHUNK_ROWS: u32 = 8;

/// The decoded subbands of a group of components, and where its samples go.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub tile: &'a TilePlan,
    pub components: &'a [ComponentJob],
    pub coefficients: Readable<'a>,
    /// For each band of the components.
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

/// The steps that make `window` of a component, from the largest level down.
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
            for (component, state) in group.components.iter().zip(&self.components) {
                for y in area.rows() {
                    let row = &state.chunk[place(y)..][..area.width() as usize];
                    // SAFETY: the row is in `window`.
                    unsafe {
                        store(routines, group, component, row, [area.x0, y], &mut self.stored_row)
                    };
                }
            }
            laps.lap(Activity::Store);
        }
        Ok(())
    }

    /// Runs all levels but the last, and starts that.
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
            let output = self.spare.at_least(stride * rows as usize)?;
            state.stream.fill(routines, &bands, cast_slice_mut(output));
            std::mem::swap(&mut state.lower, &mut self.spare);
            state.lower_ring = Some(Ring { offset: 0, stride, rows, origin });
        }
        Ok(())
    }
}

/// # Safety
/// No other thread may be writing the samples of `row`, which starts at `[x, y]`.
unsafe fn store<T: Sample>(
    routines: &RowRoutines<T>,
    group: Group,
    component: &ComponentJob,
    row: &[T],
    [x, y]: [u32; 2],
    buffer: &mut Scratch<u8>,
) {
    let (placement, size) = (component.store.placement, group.sample_width.bytes());
    let first = placement.first
        + (y - component.window.y0) as usize * placement.row_stride
        + (x - component.window.x0) as usize * placement.sample_stride;
    // SAFETY: only the row's own samples are asked for.
    let samples = |first: usize, count: usize| unsafe {
        group.output.slice(first * size..(first + count) * size)
    };
    if placement.sample_stride == 1 {
        let output = samples(first, row.len());
        prefetch(
            output.as_ptr().wrapping_add(CHUNK_ROWS as usize * placement.row_stride * size),
            output.len(),
        );
        return (routines.store)(row, &component.store, group.sample_width, output);
    }
    let stored = buffer.rows(row.len() * size);
    (routines.store)(row, &component.store, group.sample_width, stored);
    let places = (first..).step_by(placement.sample_stride);
    match group.sample_width {
        SampleWidth::Bits8 => {
            places.zip(&*stored).for_each(|(place, &byte)| samples(place, 1)[0] = byte);
        }
        SampleWidth::Bits16 => {
            let pairs = stored.as_chunks::<2>().0;
            places.zip(pairs).for_each(|(place, pair)| samples(place, 1).copy_from_slice(pair));
        }
    }
}
