//! Decodes a Part 1 or HT block to its quantised samples, and codes such samples as an HT block.

use bytemuck::{cast_slice, cast_slice_mut};

use super::classic::ClassicDecoder;
use super::encode::{
    BlockEncoder, Coefficients, MOST_BLOCK_BYTES, Quantiser, RefinementStyle, encode_refinement,
    largest_long_magnitude,
};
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
    samples: Vec<i32>,
    /// Used in place of `samples` for a subband of long (64-bit) coefficients.
    long_samples: Vec<i64>,
    classic: ClassicDecoder,
    ht: BlockDecoder,
    encoder: Box<BlockEncoder>,
    mel: StuffedBits,
    halved: Vec<i32>,
    significant: Vec<bool>,
}

impl Default for Recoder {
    fn default() -> Self {
        let (samples, long_samples, classic, ht, mel, halved, significant) = Default::default();
        Self {
            samples,
            long_samples,
            classic,
            ht,
            encoder: bytemuck::zeroed_box(),
            mel,
            halved,
            significant,
        }
    }
}

impl Recoder {
    /// The samples of the block that was last read.
    pub fn samples(&self) -> impl Iterator<Item = i64> {
        self.samples.iter().map(|&sample| sample.into()).chain(self.long_samples.iter().copied())
    }

    /// Sets the samples that [`write`](Self::write) will code.
    pub fn set_samples(
        &mut self,
        pair: &BandPair,
        samples: impl Iterator<Item = i64>,
    ) -> Result<()> {
        self.clear();
        for sample in samples {
            match pair.is_long() {
                true => self.long_samples.push(sample),
                false => self.samples.push(sample.try_into().map_err(|_| too_deep())?),
            }
        }
        Ok(())
    }

    fn clear(&mut self) {
        self.samples.clear();
        self.long_samples.clear();
    }

    /// Decodes an input block into `samples`, and returns where its passes end. `None` if it has no
    /// data.
    pub fn read(
        &mut self,
        file: &[u8],
        pair: &BandPair,
        cell: [u32; 2],
        laps: &mut Laps,
    ) -> Result<Option<Depth>> {
        let Some((block, depth)) = pair.source_block(cell)? else { return Ok(None) };
        self.clear();
        match block {
            SourceBlock::Classic(job) => self.read_classic(file, &job, laps)?,
            SourceBlock::Ht(job) => self.read_ht(file, &job, pair.is_long(), laps)?,
        }
        Ok(Some(depth))
    }

    fn read_classic(&mut self, file: &[u8], job: &ClassicJob, laps: &mut Laps) -> Result<()> {
        let samples = self.classic.quantised(file, job).map_err(|fault| fault.at(job.offset))?;
        // The shifts drop the sign bit at the top and the midpoint at the bottom.
        let magnitude = |sample: u64| sample << 1 >> 2;
        let signed = |&sample: &u64| magnitude(sample) as i64 * (sample as i64 >> 63 | 1);
        if job.is_long {
            self.long_samples.extend(samples.iter().map(signed));
        } else if samples.iter().fold(0, |all, &sample| all | magnitude(sample)) <= i32::MAX as u64
        {
            self.samples.extend(samples.iter().map(|sample| signed(sample) as i32));
        } else {
            return Err(too_deep().at(job.offset as usize));
        }
        laps.lap(Activity::Classic);
        Ok(())
    }

    fn read_ht(
        &mut self,
        file: &[u8],
        job: &BlockJob,
        is_long: bool,
        laps: &mut Laps,
    ) -> Result<()> {
        let count = usize::from(job.width) * usize::from(job.height);
        let words = if is_long {
            self.long_samples.resize(count, 0);
            cast_slice_mut(&mut self.long_samples)
        } else {
            self.samples.resize(count, 0);
            cast_slice_mut(&mut self.samples)
        };
        let context = BlockContext { is_long, ..BlockContext::of(file) };
        self.ht.decode_one(context, job, words, laps).map_err(|(offset, fault)| fault.at(offset))
    }

    /// Codes `samples`, and appends the segments to `out`. If all samples are zero, nothing is
    /// appended.
    pub fn write(
        &mut self,
        pair: &BandPair,
        size: [u16; 2],
        depth: Depth,
        out: &mut Vec<u8>,
    ) -> Result<RecodedBlock> {
        let (start, is_refined) = (out.len(), depth.passes > 1);
        let [width, height] = size.map(usize::from);
        let entry = match pair.is_long() {
            true => self.write_long_cleanup(pair, [width, height], depth, out)?,
            false => self.write_cleanup(pair, [width, height], depth, out)?,
        };
        // If the cleanup pass is empty, so is SigProp, which codes only the neighbours of significant
        // samples.
        let Some(entry) = entry else { return Ok(RecodedBlock::default()) };
        let middle = out.len();
        if is_refined {
            let whole =
                Coefficients { samples: cast_slice(&self.samples), stride: width, width, height };
            let style = RefinementStyle {
                has_magref: entry.has_magref,
                causal: pair.component.style.causal(),
            };
            encode_refinement(whole, Quantiser::Integer, style, &mut self.significant, out);
        }
        let lengths = CodedBlock {
            cleanup: (middle - start) as u16,
            refinement: (out.len() - middle) as u16,
        };
        Ok(RecodedBlock { lengths, ..entry })
    }

    /// Appends the cleanup segment. Returns `None` if that pass has no significant sample.
    fn write_cleanup(
        &mut self,
        pair: &BandPair,
        [width, height]: [usize; 2],
        depth: Depth,
        out: &mut Vec<u8>,
    ) -> Result<Option<RecodedBlock>> {
        let (routines, mut samples) = (Routines::best(), &self.samples);
        if depth.passes > 1 {
            self.halved.clear();
            self.halved.extend(samples.iter().map(|sample| sample / 2));
            samples = &self.halved;
        }
        let block = Coefficients { samples: cast_slice(samples), stride: width, width, height };
        let largest = (routines.largest_magnitude)(block, Quantiser::Integer);
        if largest == 0 {
            return Ok(None);
        }
        let entry = pair.entry(depth, largest.into())?;
        memory::reserve(out, MOST_BLOCK_BYTES)?;
        (routines.quantise)(&mut self.encoder, block, Quantiser::Integer, 0);
        (routines.encode_cleanup)(&mut self.encoder, [width, height], &mut self.mel, out);
        Ok(Some(entry))
    }

    /// Like `write_cleanup`, for long coefficients. If the block is refined, it leaves 32-bit
    /// stand-ins in `samples` for the refinement encoder.
    fn write_long_cleanup(
        &mut self,
        pair: &BandPair,
        [width, height]: [usize; 2],
        depth: Depth,
        out: &mut Vec<u8>,
    ) -> Result<Option<RecodedBlock>> {
        if depth.passes > 1 {
            // A stand-in keeps the sign, the lowest bit, and whether any other bit is set.
            let stand_in = |sample: i64| (2 * (sample / 2).signum() + sample % 2) as i32;
            self.samples.extend(self.long_samples.iter().copied().map(stand_in));
            self.long_samples.iter_mut().for_each(|sample| *sample /= 2);
        }
        let block = Coefficients { samples: &self.long_samples, stride: width, width, height };
        let largest = largest_long_magnitude(block);
        if largest == 0 {
            return Ok(None);
        }
        let entry = pair.entry(depth, largest)?;
        memory::reserve(out, MOST_BLOCK_BYTES)?;
        (Routines::best().encode_long)(&mut self.encoder, block, &mut self.mel, out);
        Ok(Some(entry))
    }
}
