//! One subband of a transcode, in the input's block partition and in the output's.

use super::block::{BlockCoding, BlockJob, MAX_LONG_EXPONENT};
use super::classic::ClassicJob;
use super::recode::{RELAYOUT_REMEDY, RecodeRequest};
use crate::codestream::{Band, Block, Piece, RecodedBlock, Rect, TileComponent, Wavelet};
use crate::error::{Error, Result};

/// The most magnitude bits that the cleanup encoder takes, unless the coefficients are long (64-bit).
const MOST_RECODED_BITS: u32 = 29;
/// The most bit-planes that Ccap15 can announce.
const MAX_PLANES: u32 = 74;

#[derive(Clone, Copy)]
pub struct BandPair<'a> {
    pub component: &'a TileComponent,
    pub source: &'a Band,
    pub target: &'a Band,
    pub(super) coding: BlockCoding,
    /// All blocks of the input's tile, and not only those of this subband.
    pub(super) source_blocks: &'a [Block],
    pub(super) pieces: &'a [Piece],
    /// The number of blocks in the output's earlier tiles.
    pub(super) blocks_before: usize,
    pub(super) request: &'a RecodeRequest,
}

/// The job that gives a block's quantised samples.
pub enum SourceBlock<'a> {
    Classic(ClassicJob<'a>),
    Ht(BlockJob),
}

/// Where a block's passes end.
#[derive(Clone, Copy)]
pub struct Depth {
    /// The bit-plane of the last pass, which is the unit of the samples.
    pub plane: u32,
    /// The kind of the last pass: 1 for cleanup, 2 for SigProp, 3 for MagRef. After SigProp, the
    /// lowest bit of a magnitude above 1 has not been coded, and is only the reconstruction midpoint.
    pub passes: u8,
}

pub fn block_size(area: Rect) -> [u16; 2] {
    [area.width() as u16, area.height() as u16]
}

pub fn too_deep() -> Error {
    Error::unsupported(
        "a code-block too deep for the HT coder, which holds 29 bit-planes \
         (47 for samples of over 24 bits)",
        "keep the file as it is, or decode it and encode the pixels",
    )
}

impl SourceBlock<'_> {
    /// The most bits that any of the block's magnitudes can have, unless decoding finds a fault.
    pub fn most_bits(&self) -> u32 {
        match self {
            Self::Classic(job) => job.planes(),
            Self::Ht(job) => u32::from(job.max_exponent) + u32::from(job.passes > 1),
        }
    }
}

impl<'a> BandPair<'a> {
    /// Whether the output has the same partition into blocks.
    pub fn keeps_blocks(&self) -> bool {
        self.source.block_log2 == self.target.block_log2
    }

    /// Whether the subband's tile has any Part 1 blocks.
    pub fn is_classic(&self) -> bool {
        !self.pieces.is_empty()
    }

    pub fn is_reversible(&self) -> bool {
        self.component.style.wavelet == Wavelet::Reversible53
    }

    pub fn is_long(&self) -> bool {
        self.component.is_long
    }

    /// The most magnitude bits that the cleanup encoder takes in this subband.
    pub fn most_recoded_bits(&self) -> u32 {
        if self.is_long() { MAX_LONG_EXPONENT as u32 - 1 } else { MOST_RECODED_BITS }
    }

    /// The subband's bit-planes: M_b plus the ROI shift.
    pub fn planes(&self) -> u32 {
        u32::from(self.source.magnitude_bits) + u32::from(self.component.roi_shift)
    }

    /// The number of an output block among all blocks of the output codestream.
    pub fn block_number(&self, cell: [u32; 2]) -> usize {
        self.blocks_before + self.target.block_number(cell)
    }

    /// The job for an input block, and where its passes end. `None` if the block has no data.
    pub fn source_block(&self, cell: [u32; 2]) -> Result<Option<(SourceBlock<'a>, Depth)>> {
        let block = &self.source_blocks[self.source.block_number(cell)];
        let size @ [width, height] = block_size(self.source.block_area(cell));
        let available = self.planes().saturating_sub(block.zero_planes.into());
        if let Some(mut job) = self.coding.classic_job(block, self.pieces)? {
            job.size = size;
            let passes = ((job.passes - 1) % 3 + 1) as u8;
            let depth = Depth { plane: available - job.planes(), passes };
            return Ok(Some((SourceBlock::Classic(job), depth)));
        }
        let job = self.coding.job(block).map_err(|fault| fault.at(block.offsets[0]))?;
        Ok((job.passes > 0).then(|| {
            let plane = available - 1 - u32::from(block.earlier_sets) - u32::from(job.passes > 1);
            // Dequantising as integers at plane 0 leaves the magnitudes as they are.
            let job = BlockJob { width, height, plane: 0, roi_shift: 0, reversible: 1, ..job };
            (SourceBlock::Ht(job), Depth { plane, passes: job.passes })
        }))
    }

    /// The packet header entry for an output block, with its lengths still 0. Fails if our HT decoder
    /// would refuse such a block. `largest` is the largest magnitude in the cleanup pass, and must
    /// not be 0.
    pub fn entry(&self, Depth { plane, passes }: Depth, largest: u64) -> Result<RecodedBlock> {
        let is_refined = passes > 1;
        let zero_planes = self.planes() - 1 - plane - u32::from(is_refined);
        let mut block = Block::default();
        (block.zero_planes, block.set_passes) = (zero_planes as u16, 1 + u8::from(is_refined));
        block.lengths = [2, is_refined.into(), 0];
        let fits = |job: BlockJob| (2 * largest - 1).ilog2() < job.max_exponent.into();
        let is_decodable = zero_planes < MAX_PLANES
            && largest >> self.most_recoded_bits() == 0
            && self.coding.job(&block).is_ok_and(fits);
        let (zero_planes, has_magref) = (zero_planes as u8, passes == 3);
        is_decodable
            .then(|| RecodedBlock { zero_planes, has_magref, ..RecodedBlock::default() })
            .ok_or_else(too_deep)
    }

    /// The error for a 9/7 subband in which a new block would mix coefficients that end at different
    /// bit-planes.
    pub fn mixed_planes(&self) -> Error {
        let effect = " would alter samples: a new code-block would hold coefficients that end at different bit-planes";
        Error::invalid((self.request.partition_settings(), effect), RELAYOUT_REMEDY)
    }
}
