//! Lays a sub-batch out in a slot's buffers, and writes what is uploaded into pinned memory.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::jobs::{Cycles, DeviceBlock, NO_FAULT, SCRATCH_UNIT};
use super::layout::{Step, TileBase, TileLayout};
use crate::backend::gpu::cuda::memory::{Places, split_off};
use crate::backend::gpu::cuda::slot::COPY_CHUNK;
use crate::backend::gpu::cuda::timer::with_stamps;
use crate::backend::gpu::cuda::wavelet::{JobStart, Launches, WaveletJob, check_size, too_large};
use crate::error::Result;
use crate::plan::{ImageWork, TilePlan};
use crate::profile::{Activity, Recorder};
use crate::runtime::Workers;

/// At most: quads, samples and dequantisation.
const BLOCK_KERNELS: usize = 3;
const TILES_PER_THREAD: usize = 16;
const BLOCKS_PER_TASK: usize = 1000;
/// Kernels read whole aligned vectors, which can reach a little past a block's bytes.
const PAYLOAD_SLACK: usize = 16;

/// Byte offsets that are the same in the pinned buffer and in the device's.
#[derive(Default)]
pub struct Offsets {
    pub results: usize,
    pub blocks: usize,
    pub jobs: usize,
    pub starts: usize,
    pub payload: usize,
    /// Pixels on their way to host memory.
    pub outputs: usize,
    /// The pinned buffer ends here.
    pub scratch: usize,
    pub arena: usize,
    pub end: usize,
}

#[derive(Default)]
pub struct BatchLayout {
    pub tiles: Vec<(TileLayout, TileBase)>,
    pub launches: Launches<Step>,
    pub offsets: Offsets,
    /// For each image that goes to host memory, its place after `offsets.outputs`.
    pub outputs: Vec<usize>,
    pub block_count: usize,
    pub payload_bytes: usize,
}

enum Task<'a> {
    Flatten(
        &'a TilePlan,
        &'a TileLayout,
        TileBase,
        Range<usize>,
        &'a mut [DeviceBlock],
        &'a mut [WaveletJob],
    ),
    Copy(&'a [u8], &'a mut [u8]),
}

fn tiles_of<'a>(work: &'a [ImageWork]) -> impl Iterator<Item = (usize, &'a TilePlan)> {
    work.iter()
        .enumerate()
        .flat_map(|(image, work)| work.tiles.iter().map(move |tile| (image, tile)))
}

impl BatchLayout {
    pub fn new(
        work: &[ImageWork],
        to_host: bool,
        fused: bool,
        multiprocessors: u32,
        workers: &Workers,
        recorder: &mut Recorder,
    ) -> Result<Self> {
        work.iter().try_for_each(|work| check_size(&work.plan.format))?;
        let tiles: Vec<_> = tiles_of(work).collect();
        let layouts = recorder.region_of(Activity::Flatten, |region| {
            workers.map(region, &tiles, TILES_PER_THREAD, |&(image, tile), laps| {
                let layout =
                    TileLayout::new(tile, work[image].plan.format.bytes_per_sample(), fused);
                laps.lap(Activity::Flatten);
                layout
            })
        });
        recorder.host(Activity::Flatten, || {
            let mut batch = Self::default();
            let (mut arena, mut scratch) = (0, 0);
            for (layout, &(image, tile)) in layouts.into_iter().zip(&tiles) {
                let payload = batch.payload_bytes as u64;
                let base = TileBase {
                    payload,
                    arena: arena as u32,
                    scratch: scratch as u32,
                    image: image as u32,
                    output: 0,
                };
                (arena, scratch) = (arena + layout.arena.len, scratch + layout.scratch_units);
                batch.payload_bytes += layout.gather.len;
                batch.block_count += tile.block_count;
                batch.tiles.push((layout, base));
            }
            if arena.max(scratch) > u32::MAX.into() {
                return Err(too_large());
            }
            batch.launches =
                Launches::new(batch.tiles.iter().map(|(layout, _)| &layout.jobs), multiprocessors);
            batch.place(
                work,
                to_host,
                scratch as usize * SCRATCH_UNIT,
                arena as usize * size_of::<u32>(),
            );
            Ok(batch)
        })
    }

    fn place(
        &mut self,
        work: &[ImageWork],
        to_host: bool,
        scratch_bytes: usize,
        arena_bytes: usize,
    ) {
        let (mut places, mut outputs) = (Places::default(), Places::default());
        if to_host {
            self.outputs
                .extend(work.iter().map(|work| outputs.take(work.plan.format.byte_len() as usize)));
        }
        let results = size_of::<Cycles>() + work.len() * size_of::<u64>();
        self.offsets = Offsets {
            results: places.take(with_stamps(results, BLOCK_KERNELS + self.launches.count())),
            blocks: places.take(self.block_count * size_of::<DeviceBlock>()),
            jobs: places.take(self.launches.job_count * size_of::<WaveletJob>()),
            starts: places.take(size_of_val(&self.launches.starts[..])),
            payload: places.take(self.payload_bytes + PAYLOAD_SLACK),
            outputs: places.take(outputs.len),
            scratch: places.take(scratch_bytes),
            arena: places.take(arena_bytes),
            end: places.len,
        };
    }

    /// Writes the tables and the payload. `targets` has the device address of each image.
    pub fn fill(
        &self,
        work: &[ImageWork],
        targets: &[u64],
        pinned: &mut [u8],
        workers: &Workers,
        recorder: &mut Recorder,
    ) {
        let (offsets, mut rest) = (&self.offsets, pinned);
        let results: &mut [u64] = cast_slice_mut(split_off(&mut rest, offsets.blocks));
        let blocks = split_off(&mut rest, offsets.jobs - offsets.blocks);
        let mut blocks = cast_slice_mut(&mut blocks[..self.block_count * size_of::<DeviceBlock>()]);
        let jobs = split_off(&mut rest, offsets.starts - offsets.jobs);
        let mut jobs =
            cast_slice_mut(&mut jobs[..self.launches.job_count * size_of::<WaveletJob>()]);
        let starts: &mut [JobStart] =
            cast_slice_mut(split_off(&mut rest, offsets.payload - offsets.starts));

        let tasks = recorder.host(Activity::Flatten, || {
            results.fill(NO_FAULT);
            results[..size_of::<Cycles>() / size_of::<u64>()].fill(0);
            starts[..self.launches.starts.len()].copy_from_slice(&self.launches.starts);
            let mut tasks = Vec::with_capacity(2 * self.tiles.len());
            for ((image, tile), (layout, base)) in tiles_of(work).zip(&self.tiles) {
                let base = TileBase { output: targets[image], ..*base };
                let mut jobs = split_off(&mut jobs, layout.jobs.count());
                let (mut first, mut left) = (0, tile.block_count);
                while first < tile.bands.len() {
                    let (mut end, mut count) = (tile.bands.len(), left);
                    if left > 2 * BLOCKS_PER_TASK {
                        let done = tile.block_count - left;
                        end = tile
                            .bands
                            .partition_point(|band| band.first_job < done + BLOCKS_PER_TASK);
                        count = tile.bands.get(end).map_or(left, |next| next.first_job - done);
                    }
                    let (blocks, jobs) = (split_off(&mut blocks, count), std::mem::take(&mut jobs));
                    tasks.push(Task::Flatten(tile, layout, base, first..end, blocks, jobs));
                    (first, left) = (end, left - count);
                }
                for (range, _) in &layout.gather.pieces {
                    let chunks = work[image].file[range.clone()].chunks(COPY_CHUNK);
                    tasks.extend(
                        chunks.map(|chunk| Task::Copy(chunk, split_off(&mut rest, chunk.len()))),
                    );
                }
            }
            tasks
        });
        let threads = 1 + self.payload_bytes / COPY_CHUNK + self.block_count / BLOCKS_PER_TASK;
        recorder.region_of(Activity::Staging, |region| {
            workers.run(region, &mut vec![(); threads], tasks.into_iter(), |task, (), laps| {
                match task {
                    Task::Flatten(tile, layout, base, bands, blocks, jobs) => {
                        layout.write_blocks(tile, bands, base, blocks);
                        layout.write_jobs(base, jobs);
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

    /// The file offset of a byte of the payload.
    pub fn file_offset(&self, place: u64) -> u64 {
        let (layout, base) =
            &self.tiles[self.tiles.partition_point(|(_, base)| base.payload <= place) - 1];
        layout.gather.file_offset(place - base.payload)
    }
}
