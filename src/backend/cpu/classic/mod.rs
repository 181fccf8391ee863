//! The block decoder of JPEG 2000 Part 1 (T.800 Annexes C and D).

mod mq;
mod passes;

use std::ops::Range;

use self::mq::{MqDecoder, RawBits, States};
use self::passes::MINUS;
pub use self::passes::{Passes, Shape};
use super::grid::BlockRows;
use super::ht::long;
use super::routines::Routines;
use crate::codestream::{Modes, Piece, classic_tables};
use crate::plan::{BlockFault, ClassicJob};

const SEGMENT_MARK: u8 = 0b1010;

/// One thread's working memory. It is allocated on first use, so HT images never pay for it.
#[derive(Default)]
pub struct ClassicDecoder {
    passes: Option<Passes>,
    pieces: Vec<Piece>,
    joined: Vec<u8>,
}

impl ClassicDecoder {
    /// Gives the block's quantised samples, row by row: the sign in the top bit, and below it
    /// twice the magnitude plus a midpoint, in units of the bit-plane of its last pass.
    ///
    /// The lowest set bit is the midpoint, and so shows where a sample's known bits end. It is bit 0,
    /// or bit 1 for a sample that the passes of the last bit-plane did not reach.
    pub fn quantised(&mut self, file: &[u8], job: &ClassicJob) -> Result<&[u64], BlockFault> {
        let (modes, [width, height]) = (job.modes, job.size.map(usize::from));
        let contexts = classic_tables::for_significance(job.orientation);
        let shape = Shape { width, height, causal: modes.has(Modes::CAUSAL), contexts };
        let passes = self.passes.get_or_insert_with(|| Passes::new(shape));
        passes.start(shape);
        self.pieces.clear();
        self.pieces.extend(job.pieces_from_last());

        let mut first = 0;
        while first < job.passes {
            let end = modes.segment_end(first).min(job.passes);
            let earlier = self.pieces.partition_point(|piece| piece.first_pass >= end);
            let bytes = join(file, &self.pieces[earlier..], &mut self.joined);
            self.pieces.truncate(earlier);
            (Routines::best().classic_segment)(passes, bytes, first..end, job)?;
            first = end;
        }
        Ok(&passes.samples[..width * height])
    }

    /// Decodes and dequantises a block.
    pub fn decode(
        &mut self,
        file: &[u8],
        job: &ClassicJob,
        rows: &mut BlockRows,
    ) -> Result<(), BlockFault> {
        let samples = self.quantised(file, job)?;
        match job.is_long {
            true => long::dequantise(samples, job.size[0].into(), [job.plane, job.roi_shift], rows),
            false => (Routines::best().classic_dequantise)(samples, job, rows),
        }
        Ok(())
    }
}

/// Joins the pieces of one codeword segment. `pieces` lists them from the last to the first.
fn join<'a>(file: &'a [u8], pieces: &[Piece], joined: &'a mut Vec<u8>) -> &'a [u8] {
    if let [only] = pieces {
        return &file[only.range()];
    }
    joined.clear();
    pieces.iter().rev().for_each(|piece| joined.extend_from_slice(&file[piece.range()]));
    joined
}

/// Decodes the passes `numbers`, which make up one codeword segment (T.800 D.4).
#[inline(always)]
pub fn decode_segment(
    passes: &mut Passes,
    bytes: &[u8],
    numbers: Range<u16>,
    job: &ClassicJob,
) -> Result<(), BlockFault> {
    let (mut coded, mut raw) = (MqDecoder::new(bytes), RawBits::new(bytes));
    for number in numbers {
        let plane = job.planes() - 1 - u32::from(number.div_ceil(3));
        match (number % 3, job.modes.is_raw(number)) {
            (1, false) => passes.propagate_significance(&mut coded, plane),
            (1, true) => passes.propagate_significance(&mut raw, plane),
            (2, false) => passes.refine_magnitudes(&mut coded, plane),
            (2, true) => passes.refine_magnitudes(&mut raw, plane),
            _ => {
                passes.clean_up(&mut coded, plane);
                // OpenJPEG can truncate a block a little before its last segmentation symbol
                // (T.800 D.5) is complete, so that symbol may be wrong.
                let is_cut_here = number + 1 == job.passes && job.plane > 0;
                if job.modes.has(Modes::SEGMENT_MARKS)
                    && coded.uniform_bits(&mut passes.states, 4) != SEGMENT_MARK
                    && !is_cut_here
                {
                    return Err(BlockFault::SegmentMark);
                }
            }
        }
        if job.modes.has(Modes::RESET) {
            passes.states = States::default();
        }
    }
    Ok(())
}

/// Dequantises with the same arithmetic as for an HT block, so that transcoding a block changes no
/// pixel.
#[inline(always)]
pub fn dequantise(samples: &[u64], job: &ClassicJob, rows: &mut BlockRows) {
    let integer = |t: u64, plane: u8, minus: bool| {
        let magnitude = (t << plane >> 1) as u32;
        if minus { magnitude.wrapping_neg() } else { magnitude }
    };
    let float = |t: u64, plane: u8, minus: bool| {
        let factor = job.scale * f32::from_bits((127 + u32::from(plane)) << 23);
        (t as i64 as f32 * factor).to_bits() | u32::from(minus) << 31
    };
    match job.reversible {
        true => convert_rows(samples, job, rows, integer),
        false => convert_rows(samples, job, rows, float),
    }
}

#[inline(always)]
fn convert_rows(
    samples: &[u64],
    job: &ClassicJob,
    rows: &mut BlockRows,
    convert: impl Fn(u64, u8, bool) -> u32,
) {
    for (y, source) in samples.chunks_exact(job.size[0].into()).enumerate() {
        let pairs = rows.row(y).iter_mut().zip(source);
        if job.roi_shift == 0 {
            pairs.for_each(|(to, &from)| *to = convert(from & !MINUS, job.plane, from >= MINUS));
            continue;
        }
        for (to, &from) in pairs {
            *to = match (from & !MINUS) >> job.roi_shift {
                0 | 1 => convert(from & !MINUS, job.plane, from >= MINUS),
                of_interest => convert(of_interest | 1, 0, from >= MINUS),
            };
        }
    }
}
