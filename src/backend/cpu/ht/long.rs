//! MagSgn, refinement and dequantisation for a block of long coefficients, which have 64 bits
//! (T.814 7.3.8, 7.4 and 7.5).

use bytemuck::cast_slice_mut;

use super::quads::QuadGrid;
use super::{BlockContext, BlockDecoder, dequantising_stage, segment};
use crate::backend::cpu::grid::BlockRows;
use crate::plan::{BlockFault, BlockJob};
use crate::profile::{Activity, Laps};

pub const SIGN: u64 = 1 << 63;

impl BlockDecoder {
    pub(super) fn finish_long_block(
        &mut self,
        BlockContext { file, routines, unfused, .. }: BlockContext,
        lane: usize,
        prefix: &[u8],
        job: &BlockJob,
        mut target: BlockRows,
        laps: &mut Laps,
    ) -> Result<(), BlockFault> {
        let quads = self.lanes[lane].quads(QuadGrid::new(job.width.into(), job.height.into()))?;
        let mut decode = |plane, rows: &mut BlockRows| {
            (routines.long_magsgn)(
                &mut self.magsgn,
                prefix,
                quads,
                job.max_exponent.into(),
                plane,
                rows,
            )
        };
        if job.passes == 1 && job.roi_shift == 0 && !unfused {
            return decode(Some(job.plane), &mut target);
        }

        let (width, samples) = (usize::from(job.width).next_multiple_of(8), &mut self.long_samples);
        samples.clear();
        samples.resize(width * usize::from(job.height), 0);
        decode(None, &mut BlockRows::packed(cast_slice_mut(samples), 2 * width))?;
        laps.lap(Activity::HtCleanup);
        if job.passes > 1 {
            // Refinement doubles a significant `t` and adds a term that does not depend on its size.
            // So the 32-bit routine can run on stand-ins whose `t` is 1, and the rest is added
            // afterwards.
            let stand_ins = &mut self.samples[..samples.len()];
            for (stand_in, &sample) in stand_ins.iter_mut().zip(&*samples) {
                *stand_in = (sample >> 63 << 31) as u32 | u32::from(sample != 0);
            }
            let pieces = [segment(file, job, 1), segment(file, job, 2)];
            (routines.refine)(&mut self.refinement, pieces, quads, job, stand_ins);
            for (sample, &refined) in samples.iter_mut().zip(&*stand_ins) {
                let rest = 2 * (*sample & !SIGN).saturating_sub(1);
                *sample = u64::from(refined >> 31) << 63 | (rest + u64::from(refined << 1 >> 1));
            }
            laps.lap(Activity::HtRefine);
        }
        dequantise(samples, width, [job.plane, job.roi_shift], &mut target);
        laps.lap(dequantising_stage(job, unfused));
        Ok(())
    }
}

/// The coefficient for a `t` (see [`BlockJob`]).
#[inline(always)]
pub fn coefficient(t: u64, plane: u8, is_negative: bool) -> i64 {
    let magnitude = (t << plane >> 1) as i64;
    if is_negative { magnitude.wrapping_neg() } else { magnitude }
}

/// `samples` holds each sample's sign and `t`, from the HT decoder or the Part 1 decoder.
pub fn dequantise(
    samples: &[u64],
    stride: usize,
    [plane, roi_shift]: [u8; 2],
    rows: &mut BlockRows,
) {
    for (y, source) in samples.chunks_exact(stride).enumerate() {
        for (target, &sample) in cast_slice_mut(rows.row(y)).iter_mut().zip(source) {
            let (t, is_negative) = (sample & !SIGN, sample >= SIGN);
            *target = match t >> roi_shift {
                of_interest @ 2.. if roi_shift > 0 => coefficient(of_interest | 1, 0, is_negative),
                _ => coefficient(t, plane, is_negative),
            };
        }
    }
}
