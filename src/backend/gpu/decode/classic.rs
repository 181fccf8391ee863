//! The tables for a group's Part 1 blocks, which `kernels/classic_jobs.cuh` mirrors.
//!
//! A block is decoded by one lane of a warp, decision by decision. The lanes of a warp wait for each
//! other, so a warp gets blocks of similar length, and the longest blocks share their warps with few
//! others.

use bytemuck::{Pod, Zeroable, cast_slice};

use super::jobs::BlockParams;
use super::tables::Tables;
use crate::backend::gpu::command::Command;
use crate::backend::gpu::copying::copy_past_the_cache;
use crate::backend::gpu::kernels::{Kernel, WARP};
use crate::backend::gpu::memory::Places;
use crate::backend::gpu::wavelet::{Plane, Width, too_large};
use crate::codestream::classic_tables;
use crate::error::Result;
use crate::memory;
use crate::plan::ClassicJob;
use crate::profile::Activity;

/// Up to this many warps run on a multiprocessor almost as fast as one does alone.
const UNHINDERED_WARPS_PER_MULTIPROCESSOR: u64 = 8;
/// The driver has this many queues to the hardware, however many streams there are.
const MOST_KERNELS_AT_ONCE: usize = 8;
/// If a warp's blocks are n times shorter than the longest block, it can take n^`LANES_FOR_SLACK`
/// times as many blocks and still finish no later.
const LANES_FOR_SLACK: f32 = 1.5;
/// The model of a block's effort: about how many MQ decisions a byte holds, and the further cost, in
/// decisions, of one pass over a *patch* of 4×4 samples.
const DECISIONS_PER_BYTE: u64 = 11;
const DECISIONS_PER_PATCH: u64 = 2;
/// A block's scratch memory has this many layers of state, and then a layer for each bit-plane. A
/// layer has a word for each patch.
const STATE_LAYERS: u64 = 2;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct ClassicBlock {
    /// The file offset to report if the block is faulty.
    file_offset: u64,
    first_piece: u32,
    piece_count: u32,
    /// As in a [`DeviceBlock`](super::jobs::DeviceBlock).
    target: u32,
    stride: u32,
    /// The index of the block's first scratch word. The blocks of a warp interleave their words, so a
    /// block's words lie `lanes` apart.
    scratch: u32,
    image: u32,
    scale: f32,
    width: u16,
    height: u16,
    /// 0 for a block without data.
    passes: u8,
    planes: u8,
    modes: u8,
    /// The index of the block's table of significance contexts.
    contexts: u8,
    plane: u8,
    roi_shift: u8,
    /// What the kernel writes: 0 for 9/7 coefficients, 1 for 5/3 coefficients, and 2 for
    /// [quantised](Output::Quantised) samples. The long (64-bit) forms of 1 and 2 are 3 and 4.
    output: u8,
    /// The number of blocks in this block's warp.
    lanes: u8,
}

/// A piece of a codeword segment, at its offset in the payload. It has at least one byte.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ClassicPiece {
    offset: u64,
    length: u32,
    first_pass: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ClassicWarp {
    first_block: u32,
    lanes: u16,
    /// The most bit-planes that any of the warp's blocks has.
    planes: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ClassicParams {
    blocks: u64,
    warps: u64,
    pieces: u64,
    payload: u64,
    tables: u64,
    scratch: u64,
    arena: u64,
    /// As in [`BlockParams`].
    results: u64,
    warp_count: u32,
    block_count: u32,
}

/// Where a block's coefficients go.
#[derive(Clone, Copy)]
pub struct Destination {
    pub target: u32,
    /// The plane of the arena that `target` lies in.
    pub plane: Plane,
    pub image: u32,
}

#[derive(Clone, Copy, Default)]
pub enum Output {
    #[default]
    Coefficients,
    /// Signed integers, in units of the block's last bit-plane.
    Quantised,
}

#[derive(Default)]
pub struct ClassicTables {
    output: Output,
    /// The offsets of the three tables in the lane's buffers.
    offsets: [usize; 3],
    blocks: Vec<ClassicBlock>,
    pieces: Vec<ClassicPiece>,
    warps: Vec<ClassicWarp>,
    scratch_words: u64,
    /// For each block, its estimated number of decisions and its index in `blocks`.
    efforts: Vec<(u32, u32)>,
}

impl ClassicBlock {
    fn patches(&self) -> u64 {
        u64::from(self.width.div_ceil(4)) * u64::from(self.height.div_ceil(4))
    }

    fn scratch_words(&self) -> u64 {
        (STATE_LAYERS + u64::from(self.planes)) * self.patches()
    }
}

impl ClassicTables {
    pub fn with_capacity(blocks: usize, pieces: usize, output: Output) -> Result<Self> {
        Ok(Self {
            output,
            blocks: memory::with_capacity(blocks)?,
            pieces: memory::with_capacity(pieces)?,
            efforts: memory::with_capacity(blocks)?,
            ..Self::default()
        })
    }

    /// Adds a block. If `coded` is `None`, the kernel fills the block with zeros. `locate` turns a
    /// file offset into an offset in the payload.
    pub fn add(
        &mut self,
        [width, height]: [u16; 2],
        coded: Option<ClassicJob>,
        Destination { target, plane, image }: Destination,
        locate: impl Fn(u64) -> u64,
    ) {
        let output = match self.output {
            Output::Coefficients => coded.is_none_or(|job| job.reversible).into(),
            Output::Quantised => 2,
        } + 2 * u8::from(plane.width == Width::Long);
        let mut block = ClassicBlock {
            target,
            stride: plane.stride,
            image,
            width,
            height,
            output,
            ..Default::default()
        };
        let mut effort = 0;
        if let Some(job) = coded {
            let first_piece = self.pieces.len();
            let pieces = job.pieces_from_last().filter(|piece| piece.length > 0);
            self.pieces.extend(pieces.map(|piece| ClassicPiece {
                offset: locate(piece.offset),
                length: piece.length,
                first_pass: piece.first_pass.into(),
            }));
            let own = &mut self.pieces[first_piece..];
            own.reverse();
            block = ClassicBlock {
                file_offset: job.offset,
                first_piece: first_piece as u32,
                piece_count: own.len() as u32,
                scale: job.scale,
                passes: job.passes as u8,
                planes: job.planes() as u8,
                modes: job.modes.0,
                contexts: classic_tables::device_significance(job.orientation),
                plane: job.plane,
                roi_shift: job.roi_shift,
                ..block
            };
            let bytes: u64 = own.iter().map(|piece| u64::from(piece.length)).sum();
            let visits = block.patches() * u64::from(job.passes);
            effort = DECISIONS_PER_BYTE * bytes + DECISIONS_PER_PATCH * visits;
        }
        self.efforts.push((effort.try_into().unwrap_or(u32::MAX), self.blocks.len() as u32));
        self.blocks.push(block);
    }

    /// Assigns the blocks to warps, and gives them their scratch memory. `sharers` is the number of
    /// groups, including this one, that are on the GPU at once.
    pub fn share_out(&mut self, multiprocessors: u32, sharers: usize) -> Result<()> {
        let mut efforts = std::mem::take(&mut self.efforts);
        efforts.sort_unstable_by(|a, b| b.cmp(a));
        let mut sorted = memory::with_capacity(efforts.len())?;
        sorted.extend(efforts.iter().map(|&(_, place)| self.blocks[place as usize]));
        self.blocks = sorted;
        efforts.truncate(efforts.partition_point(|&(effort, _)| effort > 0));
        let Some(&(longest, _)) = efforts.first() else { return Ok(()) };

        let all: u64 = efforts.iter().map(|&(effort, _)| u64::from(effort)).sum();
        let room = UNHINDERED_WARPS_PER_MULTIPROCESSOR * u64::from(multiprocessors);
        let demand = all * sharers.min(MOST_KERNELS_AT_ONCE) as u64;
        let least_lanes = (demand as f32 / (room * u64::from(longest)) as f32).max(1.0);
        let mut first = 0;
        while let Some(&(effort, _)) = efforts.get(first) {
            let lanes = least_lanes * (longest as f32 / effort as f32).powf(LANES_FOR_SLACK);
            let lanes = (lanes as usize).min(WARP as usize);
            let end = efforts.len().min(first + lanes);
            self.add_warp(first..end)?;
            first = end;
        }
        Ok(())
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch_words as usize * size_of::<u32>()
    }

    /// Gives the tables their offsets in a lane's buffers.
    pub fn place(&mut self, places: &mut Places) {
        self.offsets = self.bytes().map(|table| places.take(table.len()));
    }

    /// Copies the tables into `pinned`, which is the lane's pinned buffer from offset `start` on.
    pub fn write(&self, pinned: &mut [u8], start: usize) {
        for (offset, table) in self.offsets.into_iter().zip(self.bytes()) {
            copy_past_the_cache(&mut pinned[offset - start..][..table.len()], table);
        }
    }

    /// The launches that decode the blocks. `buffer` is the address of the lane's device buffer,
    /// which holds these tables. All other addresses are taken from `ht`, the HT kernels' parameters.
    pub fn commands(&self, buffer: u64, ht: BlockParams) -> [Command; 2] {
        let BlockParams { payload, tables, scratch, arena, results, .. } = ht;
        let [blocks, pieces, warps] = self.offsets.map(|offset| buffer + offset as u64);
        let params = ClassicParams {
            blocks,
            warps,
            pieces,
            payload,
            tables: tables + std::mem::offset_of!(Tables, classic) as u64,
            scratch,
            arena,
            results,
            warp_count: self.warps.len() as u32,
            block_count: self.blocks.len() as u32,
        };
        [
            Command::launch(Activity::Classic, Kernel::ClassicPasses, params.warp_count, params),
            Command::launch(Activity::Classic, Kernel::ClassicSamples, params.block_count, params),
        ]
    }

    fn bytes(&self) -> [&[u8]; 3] {
        [cast_slice(&self.blocks), cast_slice(&self.pieces), cast_slice(&self.warps)]
    }

    fn add_warp(&mut self, blocks: std::ops::Range<usize>) -> Result<()> {
        let (first_block, lanes) = (blocks.start as u32, blocks.len());
        let (blocks, start) = (&mut self.blocks[blocks], self.scratch_words);
        let words = blocks.iter().map(ClassicBlock::scratch_words).max().unwrap_or(0);
        self.scratch_words += words * lanes as u64;
        if self.scratch_words > u32::MAX.into() {
            return Err(too_large());
        }
        for (block, scratch) in blocks.iter_mut().zip(start as u32..) {
            (block.scratch, block.lanes) = (scratch, lanes as u8);
        }
        let planes = blocks.iter().map(|block| block.planes.into()).max().unwrap_or(0);
        memory::push(&mut self.warps, ClassicWarp { first_block, lanes: lanes as u16, planes })
    }
}
