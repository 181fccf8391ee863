//! Lays a sub-batch out in a slot's buffers, and writes what is uploaded into pinned memory.

use std::collections::BTreeMap;

use bytemuck::cast_slice_mut;

use super::jobs::{Cycles, DeviceBlock, JobStart, NO_FAULT, SCRATCH_UNIT, SynthesisJob};
use super::layout::{Step, TileBase, TileLayout};
use super::memory::Places;
use crate::error::{Error, ErrorKind, Result};
use crate::plan::{ImageWork, TilePlan};
use crate::profile::{Activity, Recorder};
use crate::workers::Workers;

/// One thread copies at a quarter of the link's speed, so several share the copying.
pub const COPY_CHUNK: usize = 256 << 10;
const TILES_PER_THREAD: usize = 16;
const BLOCKS_PER_THREAD: usize = 2048;
/// Kernels read whole aligned vectors, which can reach a little past a block's bytes.
const PAYLOAD_SLACK: usize = 16;
/// Taller strips repeat less of the wavelet's work; shorter ones give more warps.
const STRIP_ROWS: [u32; 4] = [64, 32, 16, 8];
const WANTED_WARPS_PER_MULTIPROCESSOR: u32 = 24;
/// Keeps the kernels' signed coordinates from overflowing.
const MAX_SIDE: u32 = 1 << 29;

/// One launch of a synthesis kernel.
pub struct SynthesisLaunch {
    pub step: Step,
    /// Its entries among the sub-batch's [`JobStart`]s.
    pub first: usize,
    pub count: u32,
    pub warps: u32,
    pub rows: u32,
}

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
    pub launches: Vec<SynthesisLaunch>,
    pub offsets: Offsets,
    /// For each image that goes to host memory, its place after `offsets.outputs`.
    pub outputs: Vec<usize>,
    pub block_count: usize,
    pub payload_bytes: usize,
    job_count: usize,
    starts: Vec<JobStart>,
}

enum Task<'a> {
    Flatten(&'a TilePlan, &'a TileLayout, TileBase, &'a mut [DeviceBlock], &'a mut [SynthesisJob]),
    Copy(&'a [u8], &'a mut [u8]),
}

fn tiles_of<'a>(work: &'a [ImageWork]) -> impl Iterator<Item = (usize, &'a TilePlan)> {
    work.iter()
        .enumerate()
        .flat_map(|(image, work)| work.tiles.iter().map(move |tile| (image, tile)))
}

fn split_off<'a, T>(rest: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    rest.split_off_mut(..count).expect("the buffer was sized for its parts")
}

fn too_large() -> Error {
    let remedy = "decode it in parts with --region, or use --backend cpu";
    Error::new(ErrorKind::Limit, "the image is too large for the CUDA backend", remedy)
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
        if work.iter().any(|work| work.plan.format.width.max(work.plan.format.height) > MAX_SIDE) {
            return Err(too_large());
        }
        let tiles: Vec<_> = tiles_of(work).collect();
        let layouts = recorder.region(|region| {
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
                (arena, scratch) = (arena + layout.arena, scratch + layout.scratch_units);
                batch.payload_bytes += layout.gather.len;
                batch.block_count += tile.block_count;
                batch.tiles.push((layout, base));
            }
            if arena.max(scratch) > u32::MAX.into() {
                return Err(too_large());
            }
            batch.plan_launches(multiprocessors);
            batch.place(
                work,
                to_host,
                scratch as usize * SCRATCH_UNIT,
                arena as usize * size_of::<u32>(),
            );
            Ok(batch)
        })
    }

    fn plan_launches(&mut self, multiprocessors: u32) {
        let mut steps = BTreeMap::<Step, Vec<(u32, [u32; 2])>>::new();
        for (step, job) in self.tiles.iter().flat_map(|(layout, _)| &layout.jobs) {
            if let Some(step) = step {
                steps.entry(*step).or_default().push((self.job_count as u32, job.extent()));
            }
            self.job_count += 1;
        }
        for (step, jobs) in steps.into_iter().rev() {
            let warps_of = |[across, down]: [u32; 2], rows: u32| across * down.div_ceil(rows);
            let total = |rows| jobs.iter().map(|&(_, extent)| warps_of(extent, rows)).sum::<u32>();
            let enough =
                |&rows: &u32| total(rows) >= WANTED_WARPS_PER_MULTIPROCESSOR * multiprocessors;
            let rows =
                STRIP_ROWS.into_iter().find(enough).unwrap_or(STRIP_ROWS[STRIP_ROWS.len() - 1]);
            let (first, mut warps) = (self.starts.len(), 0);
            for &(job, extent) in &jobs {
                self.starts.push(JobStart { first_warp: warps, job });
                warps += warps_of(extent, rows);
            }
            self.launches.push(SynthesisLaunch {
                step,
                first,
                count: jobs.len() as u32,
                warps,
                rows,
            });
        }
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
        self.offsets = Offsets {
            results: places.take(size_of::<Cycles>() + work.len() * size_of::<u64>()),
            blocks: places.take(self.block_count * size_of::<DeviceBlock>()),
            jobs: places.take(self.job_count * size_of::<SynthesisJob>()),
            starts: places.take(size_of_val(&self.starts[..])),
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
        let mut jobs = cast_slice_mut(&mut jobs[..self.job_count * size_of::<SynthesisJob>()]);
        let starts: &mut [JobStart] =
            cast_slice_mut(split_off(&mut rest, offsets.payload - offsets.starts));

        let tasks = recorder.host(Activity::Flatten, || {
            results.fill(NO_FAULT);
            results[..size_of::<Cycles>() / size_of::<u64>()].fill(0);
            starts[..self.starts.len()].copy_from_slice(&self.starts);
            let mut tasks = Vec::with_capacity(2 * self.tiles.len());
            for ((image, tile), (layout, base)) in tiles_of(work).zip(&self.tiles) {
                let tables = (
                    split_off(&mut blocks, tile.block_count),
                    split_off(&mut jobs, layout.jobs.len()),
                );
                let base = TileBase { output: targets[image], ..*base };
                tasks.push(Task::Flatten(tile, layout, base, tables.0, tables.1));
                for (range, _) in &layout.gather.pieces {
                    let chunks = work[image].file[range.clone()].chunks(COPY_CHUNK);
                    tasks.extend(
                        chunks.map(|chunk| Task::Copy(chunk, split_off(&mut rest, chunk.len()))),
                    );
                }
            }
            tasks
        });
        let threads = 1 + self.payload_bytes / COPY_CHUNK + self.block_count / BLOCKS_PER_THREAD;
        recorder.region(|region| {
            workers.run(region, &mut vec![(); threads], tasks.into_iter(), |task, (), laps| {
                match task {
                    Task::Flatten(tile, layout, base, blocks, jobs) => {
                        layout.write(tile, base, blocks, jobs);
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
