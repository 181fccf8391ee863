//! Lays a sub-batch out in a slot's buffers, and writes what is uploaded into pinned memory.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::jobs::{BandJob, SLOT_UNIT};
use super::layout::{ImageBase, ImageLayout, Step};
use crate::backend::gpu::cuda::memory::{Places, split_off};
use crate::backend::gpu::cuda::slot::COPY_CHUNK;
use crate::backend::gpu::cuda::timer::with_stamps;
use crate::backend::gpu::cuda::wavelet::{JobStart, Launches, WaveletJob, check_size, too_large};
use crate::error::Result;
use crate::image::{Buffer, Pixels};
use crate::plan::{EncodeWork, Goal, Histogram, Session};
use crate::profile::Activity;

/// At most: quantisation, and coding or counting.
const BLOCK_KERNELS: usize = 2;
const IMAGES_PER_THREAD: usize = 16;

/// Byte offsets that are the same in the pinned buffer and in the device's.
#[derive(Default)]
pub struct Offsets {
    pub jobs: usize,
    pub starts: usize,
    pub bands: usize,
    /// A fault for each image, and then the blocks' lengths or the images' histograms.
    pub results: usize,
    /// Of the blocks in the files.
    pub places: usize,
    /// Those that come from host memory.
    pub pixels: usize,
    /// The pinned buffer ends here.
    pub records: usize,
    pub slots: usize,
    pub arena: usize,
    pub end: usize,
}

#[derive(Default)]
pub struct BatchLayout {
    pub images: Vec<(ImageLayout, ImageBase)>,
    pub launches: Launches<Step>,
    pub offsets: Offsets,
    pub block_count: usize,
    pub band_count: usize,
    /// For each image, the number of each buffer's first byte after `offsets.pixels`, if it is in
    /// host memory. Buffers that overlap, as the planes of interleaved pixels do, go up once.
    uploads: Vec<Vec<usize>>,
}

enum Task<'a> {
    Tables(usize, &'a mut [WaveletJob], &'a mut [BandJob]),
    Copy(&'a [u8], &'a mut [u8]),
}

/// Places an image's host buffers. Calls `copy` for the bytes that no earlier buffer has.
fn place_buffers<'a>(
    pixels: &Pixels<'a>,
    end: &mut usize,
    mut copy: impl FnMut(&'a [u8], usize),
) -> Vec<usize> {
    let (mut places, mut covered) = (Vec::new(), 0..0);
    for buffer in &pixels.buffers {
        let Buffer::Host(bytes) = *buffer else { continue };
        let start = bytes.as_ptr().addr();
        if !covered.contains(&start)
            || !(start - covered.start).is_multiple_of(pixels.format.bytes_per_sample())
        {
            (covered, *end) = (start..start, end.next_multiple_of(size_of::<u128>()));
        }
        places.push(*end - (covered.end - start));
        let new = bytes.get(covered.end - start..).unwrap_or_default();
        copy(new, *end);
        (covered.end, *end) = (covered.end + new.len(), *end + new.len());
    }
    places
}

impl BatchLayout {
    pub fn new(
        work: &[EncodeWork],
        goal: Goal,
        fused: bool,
        multiprocessors: u32,
        session: &mut Session,
    ) -> Result<Self> {
        work.iter().try_for_each(|work| check_size(&work.pixels.format))?;
        let Session { workers, recorder } = session;
        let layouts = recorder.region_of(Activity::Flatten, |region| {
            workers.map(region, work, IMAGES_PER_THREAD, |work, laps| {
                let layout = ImageLayout::new(work, fused, goal == Goal::Measure);
                laps.lap(Activity::Flatten);
                layout
            })
        });
        recorder.host(Activity::Flatten, || {
            let (mut batch, mut arena, mut slots, mut pixels) = (Self::default(), 0, 0, 0);
            for (layout, work) in layouts.into_iter().zip(work) {
                let (image, block) = (batch.images.len() as u32, batch.block_count as u32);
                let base = ImageBase { image, arena: arena as u32, slot: slots as u32, block };
                (arena, slots) = (arena + layout.arena.len, slots + layout.slot_units);
                batch.block_count += work.block_count();
                batch.band_count += layout.band_count();
                batch.uploads.push(place_buffers(work.pixels, &mut pixels, |_, _| {}));
                batch.images.push((layout, base));
            }
            if arena.max(slots) > u32::MAX.into() {
                return Err(too_large());
            }
            batch.launches =
                Launches::new(batch.images.iter().map(|(layout, _)| &layout.jobs), multiprocessors);
            let mut places = Places::default();
            batch.offsets = Offsets {
                jobs: places.take(batch.launches.job_count * size_of::<WaveletJob>()),
                starts: places.take(size_of_val(&batch.launches.starts[..])),
                bands: places.take(batch.band_count * size_of::<BandJob>()),
                results: places
                    .take(batch.download(Goal::Code).len().max(batch.download(goal).len())),
                places: places.take(batch.block_count * size_of::<u64>()),
                pixels: places.take(pixels),
                records: places.take(batch.block_count * SLOT_UNIT),
                // The gathering reads a word past a slot's end.
                slots: places.take((slots as usize + 1) * SLOT_UNIT),
                arena: places.take(arena as usize * size_of::<u32>()),
                end: places.len,
            };
            Ok(batch)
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

    /// Writes the tables and the pixels. `device` is the address of the device's buffer.
    pub fn fill(
        &self,
        work: &[EncodeWork],
        device: u64,
        pinned: &mut [u8],
        Session { workers, recorder }: &mut Session,
    ) {
        let (offsets, mut rest) = (&self.offsets, pinned);
        let jobs = split_off(&mut rest, offsets.starts);
        let mut jobs =
            cast_slice_mut(&mut jobs[..self.launches.job_count * size_of::<WaveletJob>()]);
        let starts: &mut [JobStart] =
            cast_slice_mut(split_off(&mut rest, offsets.bands - offsets.starts));
        let mut bands = cast_slice_mut(split_off(&mut rest, offsets.results - offsets.bands));
        split_off(&mut rest, offsets.pixels - offsets.results);

        let (mut tasks, mut end, mut taken) = (Vec::new(), 0, 0);
        recorder.host(Activity::Flatten, || {
            starts[..self.launches.starts.len()].copy_from_slice(&self.launches.starts);
            for (index, (work, (layout, _))) in work.iter().zip(&self.images).enumerate() {
                tasks.push(Task::Tables(
                    index,
                    split_off(&mut jobs, layout.jobs.count()),
                    split_off(&mut bands, layout.band_count()),
                ));
                place_buffers(work.pixels, &mut end, |bytes, place| {
                    split_off(&mut rest, place - taken);
                    tasks.extend(
                        bytes
                            .chunks(COPY_CHUNK)
                            .map(|chunk| Task::Copy(chunk, split_off(&mut rest, chunk.len()))),
                    );
                    taken = place + bytes.len();
                });
            }
        });
        let threads = 1 + end / COPY_CHUNK + work.len() / IMAGES_PER_THREAD;
        recorder.region_of(Activity::Staging, |region| {
            workers.run(region, &mut vec![(); threads], tasks.into_iter(), |task, (), laps| {
                match task {
                    Task::Tables(index, jobs, bands) => {
                        let (layout, base) = &self.images[index];
                        for (written, job) in jobs.iter_mut().zip(layout.jobs.iter()) {
                            let pixels = match work[index].pixels.buffers[job.image as usize] {
                                Buffer::Host(_) => {
                                    device
                                        + (offsets.pixels + self.uploads[index][job.image as usize])
                                            as u64
                                }
                                Buffer::Device { address, .. } => address,
                            };
                            *written =
                                WaveletJob { image: base.image, ..job.moved(base.arena, pixels) };
                        }
                        layout.write_bands(&work[index], *base, bands);
                        laps.lap(Activity::Flatten);
                    }
                    Task::Copy(from, to) => {
                        to.copy_from_slice(from);
                        laps.lap(Activity::Staging);
                    }
                }
            });
        });
    }

    /// Writes the band jobs again, with the steps that `work` has now.
    pub fn rewrite_bands(&self, work: &[EncodeWork], pinned: &mut [u8]) {
        let mut bands = cast_slice_mut(&mut pinned[self.offsets.bands..self.offsets.results]);
        for (work, (layout, base)) in work.iter().zip(&self.images) {
            layout.write_bands(work, *base, split_off(&mut bands, layout.band_count()));
        }
    }
}
