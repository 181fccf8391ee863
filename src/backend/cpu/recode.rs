//! Takes a block of either coder back to its quantised samples, and codes such samples as HT.

use super::classic::ClassicDecoder;
use super::encode::{
    BlockEncoder, Coefficients, MOST_BLOCK_BYTES, Quantiser, RefinementStyle, encode_refinement,
};
use super::grid::BlockRows;
use super::ht::{BlockContext, BlockDecoder};
use super::routines::Routines;
use crate::codestream::{Band, Block, CodedBlock, Piece, RecodedBlock, StuffedBits, TileComponent};
use crate::error::{Error, Result};
use crate::memory;
use crate::plan::{BlockCoding, BlockJob};
use crate::profile::{Activity, Laps};

/// The most that Ccap15 can announce.
const MAX_PLANES: u32 = 74;
const MAX_MAGNITUDE: u32 = (1 << 29) - 1;

/// A subband of the file that is read.
pub struct SourceBand<'a> {
    pub file: &'a [u8],
    pub component: &'a TileComponent,
    pub band: &'a Band,
    pub pieces: &'a [Piece],
}

/// Where a block's passes end.
#[derive(Clone, Copy)]
pub struct Depth {
    /// The bit-plane of the last pass, which is the unit of the samples.
    pub plane: u32,
    /// 1 if that pass is cleanup, 2 if SigProp, 3 if MagRef. After SigProp, the lowest bit of a
    /// magnitude above 1 is only a midpoint.
    pub passes: u8,
}

/// One thread's working memory.
pub struct Recoder {
    /// The block between reading and writing, row by row.
    pub samples: Vec<i32>,
    classic: ClassicDecoder,
    ht: BlockDecoder,
    encoder: Box<BlockEncoder>,
    mel: StuffedBits,
    halved: Vec<i32>,
    significant: Vec<bool>,
}

impl SourceBand<'_> {
    fn coding(&self) -> BlockCoding {
        BlockCoding::new(self.component, self.band, 1.0)
    }

    fn planes(&self) -> u32 {
        u32::from(self.band.magnitude_bits) + u32::from(self.component.roi_shift)
    }
}

impl Default for Recoder {
    fn default() -> Self {
        let (samples, classic, ht, mel, halved, significant) = Default::default();
        Self { samples, classic, ht, encoder: bytemuck::zeroed_box(), mel, halved, significant }
    }
}

impl Recoder {
    /// Fills `samples`, unless the block has no data.
    pub fn read(
        &mut self,
        source: &SourceBand,
        block: &Block,
        size: [u16; 2],
        laps: &mut Laps,
    ) -> Result<Option<Depth>> {
        let coding = source.coding();
        let available = source.planes().saturating_sub(block.zero_planes.into());
        self.samples.clear();
        if let Some(mut job) = coding.classic_job(block, source.pieces)? {
            job.size = size;
            let samples =
                self.classic.quantised(source.file, &job).map_err(|fault| fault.at(job.offset))?;
            // Without the sign above it and the midpoint below.
            let magnitude = |sample: u64| sample << 1 >> 2;
            if samples.iter().fold(0, |all, &sample| all | magnitude(sample)) > i32::MAX as u64 {
                return Err(too_deep().at(job.offset as usize));
            }
            self.samples.extend(
                samples
                    .iter()
                    .map(|&sample| magnitude(sample) as i32 * ((sample as i64 >> 63) as i32 | 1)),
            );
            laps.lap(Activity::Classic);
            let passes = ((job.passes - 1) % 3 + 1) as u8;
            return Ok(Some(Depth { plane: available - job.planes(), passes }));
        }
        let job = coding.job(block).map_err(|fault| fault.at(block.offsets[0]))?;
        if job.passes == 0 {
            return Ok(None);
        }
        let [width, height] = size;
        // Dequantising as integers at plane 0 leaves the magnitudes as they are.
        let job = BlockJob { width, height, plane: 0, roi_shift: 0, reversible: 1, ..job };
        self.samples.resize(usize::from(width) * usize::from(height), 0);
        let mut rows =
            Some(BlockRows::packed(bytemuck::cast_slice_mut(&mut self.samples), width.into()));
        let context =
            BlockContext { file: source.file, routines: Routines::best(), unfused: false };
        let target = |_: &BlockJob| rows.take().expect("one job has one target");
        self.ht
            .decode(context, &[job], target, laps)
            .map_err(|(offset, fault)| fault.at(offset))?;
        let plane = available - 1 - u32::from(block.earlier_sets) - u32::from(job.passes > 1);
        Ok(Some(Depth { plane, passes: job.passes }))
    }

    /// Appends the segments of `samples`, unless they are all zero.
    pub fn write(
        &mut self,
        source: &SourceBand,
        size: [u16; 2],
        depth: Depth,
        out: &mut Vec<u8>,
    ) -> Result<RecodedBlock> {
        let (routines, [width, height]) = (Routines::best(), size.map(usize::from));
        let view = |samples| Coefficients { samples, stride: width, width, height };
        let (whole, refined) = (view(bytemuck::cast_slice(&self.samples)), depth.passes > 1);
        let mut cleanup = whole;
        if refined {
            self.halved.clear();
            self.halved.extend(self.samples.iter().map(|sample| sample / 2));
            cleanup = view(bytemuck::cast_slice(&self.halved));
        }
        // SigProp finds samples only beside significant ones, so it has none here either.
        let largest = (routines.largest_magnitude)(cleanup, Quantiser::Integer);
        if largest == 0 {
            return Ok(RecodedBlock::default());
        }
        let zero_planes = source.planes() - 1 - depth.plane - u32::from(refined);
        if !is_decodable(source, zero_planes, refined, largest) {
            return Err(too_deep());
        }

        memory::reserve(out, MOST_BLOCK_BYTES)?;
        let start = out.len();
        (routines.quantise)(&mut self.encoder, cleanup, Quantiser::Integer, 0);
        (routines.encode_cleanup)(&mut self.encoder, [width, height], &mut self.mel, out);
        let (middle, has_magref) = (out.len(), depth.passes == 3);
        if refined {
            let style = RefinementStyle { has_magref, causal: source.component.style.causal() };
            encode_refinement(whole, Quantiser::Integer, style, &mut self.significant, out);
        }
        let lengths = CodedBlock {
            cleanup: (middle - start) as u16,
            refinement: (out.len() - middle) as u16,
        };
        Ok(RecodedBlock { lengths, zero_planes: zero_planes as u8, has_magref })
    }
}

/// Whether the HT decoder takes a block with this largest magnitude in its cleanup pass.
fn is_decodable(source: &SourceBand, zero_planes: u32, refined: bool, largest: u32) -> bool {
    let mut block = Block::default();
    (block.zero_planes, block.set_passes) = (zero_planes as u16, 1 + u8::from(refined));
    block.lengths = [2, refined.into(), 0];
    let fits = |job: BlockJob| (2 * largest - 1).ilog2() < job.max_exponent.into();
    zero_planes < MAX_PLANES
        && largest <= MAX_MAGNITUDE
        && source.coding().job(&block).is_ok_and(fits)
}

pub fn too_deep() -> Error {
    Error::unsupported(
        "a code-block too deep for the HT coder, which holds 29 bit-planes",
        "keep the file as it is, or decode it and encode the pixels",
    )
}
