//! The job tables that take a group's blocks to quantised samples, and those samples to HT.

use std::ops::Range;

use super::jobs::{MIXED_PLANES, RegroupJob};
use crate::backend::gpu::decode::classic::{ClassicTables, Destination, Output};
use crate::backend::gpu::decode::jobs::{DeviceBlock, Storage, scratch_units};
use crate::backend::gpu::encode::jobs::{BandJob, refinement_units, slot_units};
use crate::backend::gpu::wavelet::{Arena, Plane, Width, padded_width};
use crate::codestream::{CodedBlock, RecodedBlock, Rect};
use crate::error::Result;
use crate::memory;
use crate::plan::{BandPair, Depth, Recoding, SourceBlock, block_size};

/// The base-2 logarithms of a cell size that holds any block.
const ANY_BLOCK_LOG2: [u8; 2] = [10, 10];

#[derive(Default)]
pub struct Tables {
    pub ht: Vec<DeviceBlock>,
    pub has_refinement: bool,
    /// Whether any block has long coefficients.
    pub has_long: bool,
    pub classic: ClassicTables,
    pub regroup: Vec<RegroupJob>,
    pub depths: Vec<[u16; 2]>,
    /// A band job for each coded block of the output, with that one block in it.
    pub encode: Vec<BandJob>,
    /// Whether any output block keeps a SigProp pass.
    pub encodes_refinement: bool,
    /// One for each job in `encode`.
    targets: Vec<Target>,
    pub codestreams: Vec<Placed>,
    pub arena: Arena,
    pub ht_scratch_units: u64,
    pub slot_units: u64,
}

pub struct Placed {
    /// Adding this, with wrapping, turns an offset in the codestream's file into an offset in the
    /// payload.
    pub payload: u64,
    pub targets: Range<usize>,
    /// Any error in making the codestream's jobs. After an error, only some of its jobs may exist.
    pub fault: Result<()>,
}

/// What the kernels have written for all of a group's blocks.
pub struct Coded<'a> {
    pub lengths: &'a [CodedBlock],
    /// Each block's largest magnitude: the lower words of all blocks, and then, if any block is long,
    /// the upper words.
    pub largest: &'a [u32],
    pub planes: &'a [u32],
}

struct Target {
    /// `pair` is the index of the block's subband in its codestream, and `number` that of the block
    /// itself.
    pair: u32,
    number: u32,
    depth: DepthOf,
}

#[derive(Clone, Copy)]
enum DepthOf {
    Source(Depth),
    RegroupJob(u32),
}

impl Tables {
    pub fn new(work: &[&Recoding]) -> Result<Self> {
        let blocks = work.iter().map(|it| it.source_block_count()).sum();
        let pieces = work.iter().map(|it| it.piece_count()).sum();
        let targets = work.iter().map(|it| it.block_count()).sum();
        Ok(Self {
            classic: ClassicTables::with_capacity(blocks, pieces, Output::Quantised)?,
            encode: memory::with_capacity(targets)?,
            targets: memory::with_capacity(targets)?,
            ..Self::default()
        })
    }

    /// Adds the jobs of a codestream. `place` is the offset of its first byte in the payload.
    pub fn add(&mut self, work: &Recoding, place: usize) {
        let payload = (place as u64).wrapping_sub(work.range().start as u64);
        let (first, mut pairs) = (self.targets.len(), (0..).zip(work.band_pairs()));
        let fault = pairs.try_for_each(|(number, pair)| match pair.keeps_blocks() {
            true => self.add_kept_blocks(number, &pair, payload),
            false => self.add_regrouped_blocks(number, &pair, payload),
        });
        self.codestreams.push(Placed { payload, targets: first..self.targets.len(), fault });
    }

    fn add_kept_blocks(&mut self, number: u32, pair: &BandPair, payload: u64) -> Result<()> {
        for cell in pair.source.blocks.points() {
            let Some((block, depth)) = pair.source_block(cell)? else { continue };
            let area = pair.source.block_area(cell);
            let plane = self.arena.plane(area, padded_width(area), Width::whole(pair.is_long()));
            let bits = block.most_bits();
            self.add_source(Some(block), area, plane, payload)?;
            self.add_target(number, pair, cell, plane, bits, DepthOf::Source(depth));
        }
        Ok(())
    }

    fn add_regrouped_blocks(&mut self, number: u32, pair: &BandPair, payload: u64) -> Result<()> {
        let BandPair { source, target, .. } = *pair;
        let plane = self.arena.plane(
            source.extent,
            padded_width(source.extent),
            Width::whole(pair.is_long()),
        );
        let first_depth = self.depths.len() as u32;
        for cell in source.blocks.points() {
            let (block, depth) = pair.source_block(cell)?.unzip();
            let depth = depth.map_or([0; 2], |it| [it.plane as u16, it.passes.into()]);
            memory::push(&mut self.depths, depth)?;
            self.add_source(block, source.block_area(cell), plane, payload)?;
        }
        let cells = source.blocks.cell_points(source.block_log2);
        for cell in target.blocks.points() {
            let (area, job_number) = (target.block_area(cell), self.regroup.len() as u32);
            let job = RegroupJob {
                corner: plane.place([area.x0, area.y0]),
                stride: plane.stride,
                origin: [area.x0 - cells.x0, area.y0 - cells.y0],
                first_depth,
                depths_across: source.blocks.width(),
                size: block_size(area),
                source_log2: source.block_log2,
                reversible: pair.is_reversible().into(),
                is_long: pair.is_long().into(),
            };
            memory::push(&mut self.regroup, job)?;
            let bits = pair.planes() + 1;
            self.add_target(number, pair, cell, plane, bits, DepthOf::RegroupJob(job_number));
        }
        Ok(())
    }

    /// Adds the job that decodes `block` into `area`. Without a block, the job clears the area.
    fn add_source(
        &mut self,
        block: Option<SourceBlock>,
        area: Rect,
        plane: Plane,
        payload: u64,
    ) -> Result<()> {
        let (target, stride) = (plane.place([area.x0, area.y0]), plane.stride);
        let (image, locate) = (self.codestreams.len() as u32, |at| payload.wrapping_add(at));
        let classic = match block {
            Some(SourceBlock::Ht(mut job)) => {
                if plane.width == Width::Long {
                    job.storage = Storage::Long as u32;
                }
                let segments = job.offsets.iter_mut().zip(job.lengths);
                segments.for_each(|(at, length)| *at = if length > 0 { locate(*at) } else { 0 });
                let (scratch, is_refined) = (self.ht_scratch_units as u32, job.passes > 1);
                self.ht_scratch_units +=
                    u64::from(scratch_units(area.width(), area.height(), is_refined));
                self.has_refinement |= is_refined;
                let block = DeviceBlock { job, target, stride, scratch, image };
                return memory::push(&mut self.ht, block);
            }
            Some(SourceBlock::Classic(job)) => Some(job),
            None => None,
        };
        self.classic.add(block_size(area), classic, Destination { target, plane, image }, locate);
        Ok(())
    }

    fn add_target(
        &mut self,
        pair_number: u32,
        pair: &BandPair,
        cell: [u32; 2],
        plane: Plane,
        bits: u32,
        depth: DepthOf,
    ) {
        let area = pair.target.block_area(cell);
        let (width, height) = (area.width(), area.height());
        let passes = if let DepthOf::Source(depth) = depth { depth.passes } else { 1 };
        let magnitude_bits = bits.min(pair.most_recoded_bits() + u32::from(passes > 1)) as u8;
        let refinement_units = if passes > 1 { refinement_units(width, height) } else { 0 };
        let slot_units = slot_units(width, height, magnitude_bits) + refinement_units;
        self.encode.push(BandJob {
            first_block: self.encode.len() as u32,
            blocks_across: 1,
            corner: plane.place([area.x0, area.y0]),
            stride: plane.stride,
            extent: Rect { x0: 0, y0: 0, x1: width, y1: height },
            first_slot: self.slot_units as u32,
            slot_units,
            block_log2: ANY_BLOCK_LOG2,
            magnitude_bits,
            reversible: true.into(),
            refinement_units,
            passes,
            causal: pair.component.style.causal().into(),
            is_long: pair.is_long().into(),
            ..BandJob::default()
        });
        self.slot_units += u64::from(slot_units);
        self.has_long |= pair.is_long();
        self.encodes_refinement |= passes > 1;
        let number = pair.block_number(cell) as u32;
        self.targets.push(Target { pair: pair_number, number, depth });
    }

    /// The number of words in [`Coded::largest`].
    pub fn largest_words(&self) -> usize {
        self.encode.len() << u8::from(self.has_long)
    }

    /// For each of a codestream's coded blocks, its number among all blocks of that codestream.
    pub fn block_numbers(&self, codestream: usize) -> impl Iterator<Item = usize> {
        let targets = &self.targets[self.codestreams[codestream].targets.clone()];
        targets.iter().map(|target| target.number as usize)
    }

    /// What the packet headers of a codestream are to say.
    pub fn blocks(
        &self,
        codestream: usize,
        work: &Recoding,
        coded: &Coded,
    ) -> Result<Vec<RecodedBlock>> {
        let mut blocks = memory::filled(RecodedBlock::default(), work.block_count())?;
        let mut own = self.codestreams[codestream].targets.clone().peekable();
        for (number, pair) in (0..).zip(work.band_pairs()) {
            while let Some(index) = own.next_if(|&index| self.targets[index].pair == number) {
                let depth = match self.targets[index].depth {
                    DepthOf::Source(depth) => depth,
                    DepthOf::RegroupJob(job) => match coded.planes[job as usize] {
                        MIXED_PLANES => return Err(pair.mixed_planes()),
                        plane => Depth { plane, passes: 1 },
                    },
                };
                let upper =
                    if pair.is_long() { coded.largest[self.encode.len() + index] } else { 0 };
                let largest = (u64::from(upper) << 32 | u64::from(coded.largest[index]))
                    >> u32::from(depth.passes > 1);
                if largest > 0 {
                    let entry = pair.entry(depth, largest)?;
                    blocks[self.targets[index].number as usize] =
                        RecodedBlock { lengths: coded.lengths[index], ..entry };
                }
            }
        }
        Ok(blocks)
    }
}
