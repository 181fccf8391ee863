//! Lays a group out in a lane's buffers, and writes its job tables into pinned memory.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;

use super::jobs::{BandJob, SLOT_UNIT};
use super::layout::{ImageBase, ImageLayout, Step};
use crate::backend::Session;
use crate::backend::gpu::copying::{Piece, TableWriter, write_table};
use crate::backend::gpu::memory::{Places, split_off};
use crate::backend::gpu::timer::with_stamps;
use crate::backend::gpu::wavelet::{Launches, WaveletJob, check_size, too_large};
use crate::error::Result;
use crate::image::Pixels;
use crate::plan::{EncodeWork, Goal, Histogram};
use crate::profile::Activity;

/// The most block kernels in one submission: quantisation, coding or counting the histograms, and
/// coding of long coefficients.
const BLOCK_KERNELS: usize = 3;
const IMAGES_PER_TASK: usize = 8;
const IMAGES_PER_THREAD: usize = 32;

/// Byte offsets that are the same in the pinned buffer and in the device's.
#[derive(Default)]
pub struct Offsets {
    pub jobs: usize,
    pub starts: usize,
    pub bands: usize,
    /// A fault for each image, and then the blocks' lengths or the images' histograms.
    pub results: usize,
    /// The table of the blocks' offsets in the files.
    pub places: usize,
    /// The pinned buffer ends here.
    pub records: usize,
    pub slots: usize,
    pub arena: usize,
    pub end: usize,
}

#[derive(Default)]
pub struct GroupLayout {
    pub images: Vec<(Arc<ImageLayout>, ImageBase)>,
    pub launches: Launches<Step>,
    pub offsets: Offsets,
    pub block_count: usize,
    pub band_count: usize,
    pub has_long: bool,
    /// For each image, the payload offset of each of its host buffers. Buffers that overlap, as the
    /// planes of interleaved pixels do, are uploaded once.
    uploads: Vec<Vec<usize>>,
}

/// Returns the payload offset of each of an image's host buffers. Adds their bytes to `payload`,
/// except where a buffer overlaps the ones just before it.
fn place_buffers<'a>(
    pixels: &'a Pixels,
    end: &mut usize,
    payload: &mut Vec<Piece<'a>>,
) -> Vec<usize> {
    let (mut places, mut covered) = (Vec::new(), 0..0);
    for buffer in pixels.buffers() {
        let Some(bytes) = buffer.on_host() else { continue };
        let start = bytes.as_ptr().addr();
        if !covered.contains(&start)
            || !(start - covered.start).is_multiple_of(pixels.format.bytes_per_sample())
        {
            (covered, *end) = (start..start, end.next_multiple_of(size_of::<u128>()));
        }
        places.push(*end - (covered.end - start));
        let new = bytes.get(covered.end - start..).unwrap_or_default();
        payload.push((new, *end));
        (covered.end, *end) = (covered.end + new.len(), *end + new.len());
    }
    places
}

impl GroupLayout {
    /// Replaces this layout by that of `work`, and returns the pixels that have to go to the device.
    pub fn lay_out<'a>(
        &mut self,
        work: &[EncodeWork<'a>],
        goal: Goal,
        [fused, refine]: [bool; 2],
        multiprocessors: u32,
        Session { workers, recorder }: &mut Session,
    ) -> Result<Vec<Piece<'a>>> {
        work.iter().try_for_each(|work| check_size(&work.pixels.format))?;
        let (last, kept) = (self.images.last().map(|(layout, _)| layout), goal == Goal::Measure);
        let alike =
            |a: &EncodeWork, b: &EncodeWork| Arc::ptr_eq(&a.plan, &b.plan) && a.planes == b.planes;
        let runs = Vec::from_iter(work.chunk_by(alike));
        let layouts = recorder.region_of(Activity::Flatten, |region| {
            workers.try_map(region, &runs, IMAGES_PER_THREAD, |run, laps| {
                let known = last.filter(|last| last.serves(&run[0], kept)).cloned();
                let layout = known.map_or_else(
                    || ImageLayout::new(&run[0], fused, refine, kept).map(Arc::new),
                    Ok,
                );
                laps.lap(Activity::Flatten);
                layout
            })
        })?;
        recorder.host(Activity::Flatten, || {
            let (images, uploads) =
                (Vec::with_capacity(work.len()), Vec::with_capacity(work.len()));
            *self = Self { images, uploads, ..Self::default() };
            let (group, mut arena, mut slots) = (self, 0, 0);
            let (mut payload, mut payload_end) = (Vec::new(), 0);
            let layouts = layouts
                .into_iter()
                .zip(runs)
                .flat_map(|(it, run)| std::iter::repeat_n(it, run.len()));
            for (layout, work) in layouts.zip(work) {
                let (image, block) = (group.images.len() as u32, group.block_count as u32);
                let base = ImageBase { image, arena: arena as u32, slot: slots as u32, block };
                (arena, slots) = (arena + layout.arena.len, slots + layout.slot_units);
                group.block_count += work.block_count();
                group.has_long |= work.is_long();
                group.band_count += layout.band_count();
                group.uploads.push(place_buffers(work.pixels, &mut payload_end, &mut payload));
                group.images.push((layout, base));
            }
            if arena.max(slots) > u32::MAX.into() {
                return Err(too_large());
            }
            group.launches = Launches::new(
                group.images.iter().map(|(layout, _)| &layout.jobs),
                multiprocessors,
            )?;
            let mut places = Places::default();
            group.offsets = Offsets {
                jobs: places.take(group.launches.job_count * size_of::<WaveletJob>()),
                starts: places.take(size_of_val(&group.launches.starts[..])),
                bands: places.take(group.band_count * size_of::<BandJob>()),
                results: places
                    .take(group.download(Goal::Code).len().max(group.download(goal).len())),
                places: places.take(group.block_count * size_of::<u64>()),
                records: places.take((1 + usize::from(refine)) * group.block_count * SLOT_UNIT),
                // One more unit, because `gather_blocks` reads a word past a slot's end.
                slots: places.take((slots as usize + 1) * SLOT_UNIT),
                arena: places.take(arena as usize * size_of::<u32>()),
                end: places.len,
            };
            Ok(payload)
        })
    }

    pub fn faults(&self) -> Range<usize> {
        self.offsets.results..self.offsets.results + self.images.len() * size_of::<u32>()
    }

    /// The faults, and what the kernel for `goal` writes after them.
    pub fn results(&self, goal: Goal) -> Range<usize> {
        let length = match goal {
            Goal::Code => self.block_count * size_of::<u32>(),
            Goal::Measure => self.images.len() * size_of::<Histogram>(),
        };
        self.offsets.results..self.faults().end + length
    }

    /// The results and the kernels' stamps.
    pub fn download(&self, goal: Goal) -> Range<usize> {
        let Range { start, end } = self.results(goal);
        start..with_stamps(end, BLOCK_KERNELS + self.launches.count())
    }

    /// Writes the tables. `payload` is the device address of the pixels that come from the host.
    pub fn fill(
        &self,
        work: &[EncodeWork],
        payload: u64,
        pinned: &mut [u8],
        Session { workers, recorder }: &mut Session,
    ) -> Result<()> {
        let (offsets, mut rest) = (&self.offsets, pinned);
        let jobs = split_off(&mut rest, offsets.starts);
        let mut jobs: &mut [WaveletJob] =
            cast_slice_mut(&mut jobs[..self.launches.job_count * size_of::<WaveletJob>()]);
        let starts = split_off(&mut rest, offsets.bands - offsets.starts);
        let mut bands = cast_slice_mut(split_off(&mut rest, offsets.results - offsets.bands));
        let tasks = (0..work.len()).step_by(IMAGES_PER_TASK).map(|first| {
            let images = first..work.len().min(first + IMAGES_PER_TASK);
            let layouts = || self.images[images.clone()].iter().map(|(layout, _)| layout);
            let jobs = split_off(&mut jobs, layouts().map(|it| it.jobs.count()).sum());
            let bands = split_off(&mut bands, layouts().map(|it| it.band_count()).sum());
            (images, jobs, bands)
        });
        let mut writers = TableWriter::for_threads(work.len().div_ceil(IMAGES_PER_THREAD));
        recorder.region_of(Activity::Flatten, |region| {
            self.launches.write_starts(starts);
            workers.run(region, &mut writers, tasks, |(images, jobs, bands), writer, laps| {
                let add_jobs = |rows: &mut Vec<WaveletJob>| {
                    images.clone().for_each(|it| self.add_jobs(it, &work[it], payload, rows));
                };
                let add_bands =
                    |rows: &mut Vec<BandJob>| self.add_bands(work, images.clone(), rows);
                writer.write((jobs, add_jobs), (bands, add_bands));
                laps.lap(Activity::Flatten);
            });
        });
        writers.into_iter().try_for_each(|writer| writer.outcome)
    }

    /// Writes the band jobs again, with the steps that `work` has now.
    pub fn rewrite_bands(&self, work: &[EncodeWork], pinned: &mut [u8]) -> Result<()> {
        let bands = &mut cast_slice_mut(&mut pinned[self.offsets.bands..self.offsets.results])
            [..self.band_count];
        write_table(bands, &mut Vec::new(), |rows| self.add_bands(work, 0..work.len(), rows))
    }

    fn add_jobs(&self, image: usize, work: &EncodeWork, payload: u64, rows: &mut Vec<WaveletJob>) {
        let (layout, base) = &self.images[image];
        rows.extend(layout.jobs.as_slice().iter().map(|job| {
            let buffer = job.image as usize;
            let pixels = match work.pixels.buffers()[buffer].on_device() {
                Some(memory) => memory.address,
                None => payload + self.uploads[image][buffer] as u64,
            };
            WaveletJob { image: base.image, ..job.moved(base.arena, pixels) }
        }));
    }

    fn add_bands(&self, work: &[EncodeWork], images: Range<usize>, rows: &mut Vec<BandJob>) {
        for (work, (layout, base)) in work[images.clone()].iter().zip(&self.images[images]) {
            layout.add_bands(work, *base, rows);
        }
    }
}
