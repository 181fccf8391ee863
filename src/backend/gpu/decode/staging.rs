//! Lays a group out in a lane's buffers, and writes its job tables into pinned memory.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;

use super::classic::{ClassicTables, Output};
use super::jobs::{DeviceBlock, Results, SCRATCH_UNIT};
use super::layout::{KernelSet, Step, TileBase, TileLayout};
use crate::backend::gpu::copying::{
    Piece, TableWriter, copy_in_parallel, copy_past_the_cache, pieces_into,
};
use crate::backend::gpu::memory::{Places, split_off};
use crate::backend::gpu::timer::with_stamps;
use crate::backend::gpu::wavelet::{
    LAYOUT_BYTES_PER_BAND, Launches, WaveletJob, check_size, too_large,
};
use crate::backend::{Session, Target};
use crate::error::Result;
use crate::memory;
use crate::plan::{Gather, ImageWork, TilePlan};
use crate::profile::Activity;

/// The most block kernels in one submission. HT has four: quads, samples, long samples, and
/// refinement or dequantisation. Part 1 has two: passes and samples.
const BLOCK_KERNELS: usize = 6;
const TILES_PER_THREAD: usize = 32;
const BLOCKS_PER_TASK: usize = 500;
/// Larger outputs would not stay in the cache until the caller reads them. They are written past the
/// cache, which spares reading their lines first.
const MOST_CACHED_BYTES: usize = 8 << 20;

/// Byte offsets that are the same in the pinned buffer and in the device's.
#[derive(Default)]
pub struct Offsets {
    pub results: usize,
    pub blocks: usize,
    pub jobs: usize,
    pub starts: usize,
    /// Pixels on their way to host memory.
    pub outputs: usize,
    /// The pinned buffer ends here.
    pub scratch: usize,
    pub arena: usize,
    pub end: usize,
}

#[derive(Default)]
pub struct GroupLayout {
    tiles: Vec<PlacedTile>,
    pub launches: Launches<Step>,
    pub offsets: Offsets,
    /// Each image's offset from `offsets.outputs`, if its pixels go through that area.
    pub outputs: Vec<usize>,
    /// The number of blocks in the HT table.
    pub block_count: usize,
    pub classic: ClassicTables,
    pub has_refinement: bool,
    pub refines_apart: bool,
    pub has_long: bool,
}

struct PlacedTile {
    layout: Arc<TileLayout>,
    /// The parts of its file that are in the payload.
    gather: Gather,
    base: TileBase,
    /// Whether the tile's blocks are in the HT table. A tile with both HT and Part 1 blocks has all
    /// of them there: the HT kernels run first, and the Part 1 kernels then overwrite their own
    /// blocks.
    is_in_ht_table: bool,
}

/// What a group's layout depends on, besides its images.
pub struct Circumstances<'a> {
    /// Each file's offset in the payload, if the files are on the device already.
    pub prefetched: Option<&'a [usize]>,
    pub kernels: KernelSet,
    pub multiprocessors: u32,
    /// The number of other groups that the GPU has or is about to get.
    pub rivals: usize,
}

/// A range of one tile's bands, whose jobs one task writes. The share with the tile's first band also
/// has the tile's wavelet jobs.
struct Share<'a> {
    plan: &'a TilePlan,
    tile: &'a PlacedTile,
    bands: Range<usize>,
    block_count: usize,
}

impl Share<'_> {
    fn jobs(&self) -> &[WaveletJob] {
        if self.bands.start == 0 { self.tile.layout.jobs.as_slice() } else { &[] }
    }
}

fn tiles_of<'a>(work: &'a [ImageWork]) -> impl Iterator<Item = (usize, &'a TilePlan)> {
    work.iter()
        .enumerate()
        .flat_map(|(image, work)| work.tiles.iter().map(move |tile| (image, tile)))
}

impl GroupLayout {
    /// `needs_room` says of each image whether its pixels need room in the lane's output area.
    pub fn new(
        work: &[ImageWork],
        needs_room: impl Fn(usize) -> bool,
        Circumstances { prefetched, kernels, multiprocessors, rivals }: Circumstances,
        Session { workers, recorder }: &mut Session,
    ) -> Result<Self> {
        work.iter().try_for_each(|work| check_size(&work.plan.format))?;
        let plans = memory::collect(tiles_of(work))?;
        let tiles = recorder.region_of(Activity::Flatten, |region| {
            workers.try_map(region, &plans, TILES_PER_THREAD, |&(image, plan), laps| {
                memory::expect(plan.bands.len() as u64 * LAYOUT_BYTES_PER_BAND)?;
                let layout = TileLayout::of(plan, &work[image].plan.format, kernels);
                let gather = match prefetched {
                    Some(_) => Gather::merging(std::iter::once(0..work[image].file.len()), 0),
                    None => Gather::of(plan)?,
                };
                let is_in_ht_table = plan.classic_block_count() < plan.block_count as u64;
                laps.lap(Activity::Flatten);
                Ok(PlacedTile { layout, gather, base: TileBase::default(), is_in_ht_table })
            })
        })?;
        recorder.host(Activity::Flatten, || {
            let mut group = Self { tiles, ..Self::default() };
            let (mut payload, mut arena, mut scratch) = (0, 0, 0);
            for (tile, &(image, plan)) in group.tiles.iter_mut().zip(&plans) {
                tile.base = TileBase {
                    payload: prefetched.map_or(payload, |places| places[image]) as u64,
                    arena: arena as u32,
                    scratch: scratch as u32,
                    image: image as u32,
                };
                payload += tile.gather.len;
                arena += tile.layout.arena.len;
                if tile.is_in_ht_table {
                    scratch += tile.layout.scratch_units;
                    group.block_count += plan.block_count;
                }
                group.has_long |= tile.layout.has_long;
                group.has_refinement |= plan.has_refinement;
                group.refines_apart |= plan.has_refinement && tile.layout.has_small_narrow_blocks;
            }
            if arena.max(scratch) > u32::MAX.into() {
                return Err(too_large());
            }
            group.launches =
                Launches::new(group.tiles.iter().map(|tile| &tile.layout.jobs), multiprocessors)?;
            group.classic = classic_tables(&plans, &group.tiles)?;
            group.classic.share_out(multiprocessors, 1 + rivals)?;
            // The HT kernels finish before the Part 1 kernels begin, so both use the same scratch
            // memory.
            let scratch = group.classic.scratch_bytes().max(scratch as usize * SCRATCH_UNIT);
            group.place(work, needs_room, [scratch, arena as usize * size_of::<u32>()]);
            Ok(group)
        })
    }

    fn place(
        &mut self,
        work: &[ImageWork],
        needs_room: impl Fn(usize) -> bool,
        [scratch, arena]: [usize; 2],
    ) {
        let (mut places, mut outputs) = (Places::default(), Places::default());
        self.outputs.extend(work.iter().enumerate().map(|(image, work)| match needs_room(image) {
            true => outputs.take(work.plan.format.byte_len() as usize),
            false => 0,
        }));
        let results = Results::len(work.len());
        self.offsets = Offsets {
            results: places.take(with_stamps(results, BLOCK_KERNELS + self.launches.count())),
            blocks: places.take(self.block_count * size_of::<DeviceBlock>()),
            jobs: places.take(self.launches.job_count * size_of::<WaveletJob>()),
            starts: places.take(size_of_val(&self.launches.starts[..])),
            outputs: {
                self.classic.place(&mut places);
                places.take(outputs.len)
            },
            scratch: places.take(scratch),
            arena: places.take(arena),
            end: places.len,
        };
    }

    #[cfg(feature = "wgpu")]
    pub fn payload_len(&self) -> usize {
        self.tiles.last().map_or(0, |tile| tile.base.payload as usize + tile.gather.len)
    }

    /// The pieces of the files that hold the blocks, each with its offset in the payload.
    pub fn payload<'a>(&self, work: &'a [ImageWork]) -> Result<Vec<Piece<'a>>> {
        let pieces = self.tiles.iter().flat_map(|PlacedTile { gather, base, .. }| {
            let (file, start) = (&work[base.image as usize].file, base.payload as usize);
            gather.pieces.iter().map(move |(range, place)| (&file[range.clone()], start + place))
        });
        memory::collect(pieces)
    }

    /// Writes the tables. `outputs` has the device address of each image.
    pub fn fill(
        &self,
        work: &[ImageWork],
        outputs: &[u64],
        pinned: &mut [u8],
        Session { workers, recorder }: &mut Session,
    ) -> Result<()> {
        let (offsets, mut rest) = (&self.offsets, pinned);
        let results = split_off(&mut rest, offsets.blocks);
        let blocks = split_off(&mut rest, offsets.jobs - offsets.blocks);
        let mut blocks = cast_slice_mut(&mut blocks[..self.block_count * size_of::<DeviceBlock>()]);
        let jobs = split_off(&mut rest, offsets.starts - offsets.jobs);
        let mut jobs =
            cast_slice_mut(&mut jobs[..self.launches.job_count * size_of::<WaveletJob>()]);
        let later_tables = split_off(&mut rest, offsets.outputs - offsets.starts);

        let shares = recorder.host(Activity::Flatten, || {
            Results::clear(results);
            self.launches.write_starts(later_tables);
            self.classic.write(later_tables, offsets.starts);
            let shares = tiles_of(work).zip(&self.tiles).flat_map(|((_, plan), tile)| {
                runs_of_bands(plan).map(move |(bands, block_count)| Share {
                    plan,
                    tile,
                    bands,
                    block_count: if tile.is_in_ht_table { block_count } else { 0 },
                })
            });
            memory::collect(shares)
        })?;
        let task_count = self.block_count.div_ceil(BLOCKS_PER_TASK).max(1);
        let tasks = shares.chunks(shares.len().div_ceil(task_count).max(1)).map(|shares| {
            let blocks = split_off(&mut blocks, shares.iter().map(|it| it.block_count).sum());
            (shares, blocks, split_off(&mut jobs, shares.iter().map(|it| it.jobs().len()).sum()))
        });
        let mut writers = TableWriter::for_threads(task_count.min(workers.count()));
        recorder.region_of(Activity::Flatten, |region| {
            workers.run(region, &mut writers, tasks, |(shares, blocks, jobs), writer, laps| {
                let add_blocks = |rows: &mut Vec<DeviceBlock>| {
                    for Share { plan, tile, bands, .. } in
                        shares.iter().filter(|it| it.block_count > 0)
                    {
                        tile.layout.add_blocks(plan, bands.clone(), &tile.gather, tile.base, rows);
                    }
                };
                let add_jobs = |rows: &mut Vec<WaveletJob>| {
                    for share in shares {
                        let TileBase { arena, image, .. } = share.tile.base;
                        let output = outputs[image as usize];
                        rows.extend(share.jobs().iter().map(|job| job.moved(arena, output)));
                    }
                };
                writer.write((blocks, add_blocks), (jobs, add_jobs));
                laps.lap(Activity::Flatten);
            });
        });
        writers.into_iter().try_for_each(|writer| writer.outcome)
    }

    /// Copies the outputs, which have been downloaded into `pixels`, to their targets.
    pub fn deliver(
        &self,
        pixels: &[u8],
        work: &[ImageWork],
        targets: &mut [Target],
        session: &mut Session,
    ) -> Result<()> {
        let mut copies = Vec::new();
        for ((work, target), &place) in work.iter().zip(targets).zip(&self.outputs) {
            let Target::Host(bytes, pitch) = target else { continue };
            let mut runs = memory::collect(pitch.runs(&work.plan.format, &pixels[place..]))?;
            runs.sort_unstable_by_key(|&(_, start)| start);
            memory::reserve(&mut copies, runs.len())?;
            copies.extend(pieces_into(&runs, bytes));
        }
        let is_large = pixels.len() > MOST_CACHED_BYTES;
        let copy = if is_large { copy_past_the_cache } else { <[u8]>::copy_from_slice };
        copy_in_parallel(copies, copy, session)
    }

    /// The file offset of a byte of the payload.
    pub fn file_offset(&self, place: u64) -> u64 {
        let tile = &self.tiles[self.tiles.partition_point(|it| it.base.payload <= place) - 1];
        tile.gather.file_offset(place - tile.base.payload)
    }
}

fn classic_tables(plans: &[(usize, &TilePlan)], placed: &[PlacedTile]) -> Result<ClassicTables> {
    let tiles = plans.iter().map(|&(_, plan)| plan).zip(placed).filter(|it| it.0.has_classic);
    let count = |of: fn(&TilePlan) -> usize| tiles.clone().map(|(plan, _)| of(plan)).sum();
    let mut tables = ClassicTables::with_capacity(
        count(|it| it.block_count),
        count(TilePlan::piece_count),
        Output::Coefficients,
    )?;
    for (plan, PlacedTile { layout, gather, base, .. }) in tiles {
        layout.add_classic_blocks(plan, gather, *base, &mut tables);
    }
    Ok(tables)
}

/// Cuts a tile's bands into ranges that are each large enough for a task. Each range comes with its
/// number of blocks.
fn runs_of_bands(tile: &TilePlan) -> impl Iterator<Item = (Range<usize>, usize)> {
    let (mut first, mut done) = (0, 0);
    std::iter::from_fn(move || {
        let end = match tile.block_count - done {
            _ if first == tile.bands.len() => return None,
            left if left <= 2 * BLOCKS_PER_TASK => tile.bands.len(),
            _ => tile.bands.partition_point(|band| band.first_job < done + BLOCKS_PER_TASK),
        };
        let count = tile.bands.get(end).map_or(tile.block_count, |next| next.first_job) - done;
        done += count;
        Some((std::mem::replace(&mut first, end)..end, count))
    })
}
