//! Takes a block of either coder back to its quantised samples, and codes such samples as HT.

use super::classic::ClassicDecoder;
use super::encode::{
    BlockEncoder, Coefficients, MOST_BLOCK_BYTES, Quantiser, RefinementStyle, encode_refinement,
};
use super::grid::BlockRows;
use super::ht::{BlockContext, BlockDecoder};
use super::routines::Routines;
use crate::codestream::{CodedBlock, RecodedBlock, StuffedBits};
use crate::error::Result;
use crate::memory;
use crate::plan::{BandPair, BlockJob, ClassicJob, Depth, SourceBlock, too_deep};
use crate::profile::{Activity, Laps};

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
        file: &[u8],
        pair: &BandPair,
        cell: [u32; 2],
        laps: &mut Laps,
    ) -> Result<Option<Depth>> {
        let Some((block, depth)) = pair.source_block(cell)? else { return Ok(None) };
        self.samples.clear();
        match block {
            SourceBlock::Classic(job) => self.read_classic(file, &job, laps)?,
            SourceBlock::Ht(job) => self.read_ht(file, job, laps)?,
        }
        Ok(Some(depth))
    }

    fn read_classic(&mut self, file: &[u8], job: &ClassicJob, laps: &mut Laps) -> Result<()> {
        let samples = self.classic.quantised(file, job).map_err(|fault| fault.at(job.offset))?;
        // Without the sign above it and the midpoint below.
        let magnitude = |sample: u64| sample << 1 >> 2;
        if samples.iter().fold(0, |all, &sample| all | magnitude(sample)) > i32::MAX as u64 {
            return Err(too_deep().at(job.offset as usize));
        }
        let signed = |&sample: &u64| magnitude(sample) as i32 * ((sample as i64 >> 63) as i32 | 1);
        self.samples.extend(samples.iter().map(signed));
        laps.lap(Activity::Classic);
        Ok(())
    }

    fn read_ht(&mut self, file: &[u8], job: BlockJob, laps: &mut Laps) -> Result<()> {
        let width = usize::from(job.width);
        self.samples.resize(width * usize::from(job.height), 0);
        let mut rows = Some(BlockRows::packed(bytemuck::cast_slice_mut(&mut self.samples), width));
        let context = BlockContext { file, routines: Routines::best(), unfused: false };
        let target = |_| rows.take().expect("one job has one target");
        self.ht
            .decode(context, std::iter::once(&job), target, laps)
            .map_err(|(offset, fault)| fault.at(offset))
    }

    /// Appends the segments of `samples`, unless they are all zero.
    pub fn write(
        &mut self,
        pair: &BandPair,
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
        let entry = pair.entry(depth, largest)?;

        memory::reserve(out, MOST_BLOCK_BYTES)?;
        let start = out.len();
        (routines.quantise)(&mut self.encoder, cleanup, Quantiser::Integer, 0);
        (routines.encode_cleanup)(&mut self.encoder, [width, height], &mut self.mel, out);
        let (middle, has_magref) = (out.len(), entry.has_magref);
        if refined {
            let style = RefinementStyle { has_magref, causal: pair.component.style.causal() };
            encode_refinement(whole, Quantiser::Integer, style, &mut self.significant, out);
        }
        let lengths = CodedBlock {
            cleanup: (middle - start) as u16,
            refinement: (out.len() - middle) as u16,
        };
        Ok(RecodedBlock { lengths, ..entry })
    }
}
