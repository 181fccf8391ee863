//! Dequantisation as a loop of its own, for blocks that are refined or have an ROI shift (T.800 E.1,
//! H.1).

use super::magsgn::Output;
use crate::backend::cpu::grid::BlockRows;
use crate::plan::BlockJob;

const SIGN: u32 = 1 << 31;

/// `samples` holds each sample's sign and `t` (see [`BlockJob`]), in rows padded to a multiple of 8.
#[inline(always)]
pub fn dequantise(samples: &[u32], job: &BlockJob, rows: &mut BlockRows) {
    let (output, shift) = (Output::of(job), u32::from(job.roi_shift));
    let of_interest = Output::of(&BlockJob { plane: 0, ..*job });
    for (y, source) in samples.chunks_exact(usize::from(job.width).next_multiple_of(8)).enumerate()
    {
        let pairs = rows.row(y).iter_mut().zip(source);
        match output {
            _ if shift > 0 => pairs.for_each(|(target, &sample)| {
                *target = match (sample & !SIGN) >> shift {
                    0 | 1 => output.convert(sample & !SIGN, sample & SIGN),
                    shifted => of_interest.convert(shifted | 1, sample & SIGN),
                }
            }),
            // Floats and integers have separate arms, so that each loop is vectorised without a
            // branch in it.
            Output::Float { factor } => pairs.for_each(|(target, &sample)| {
                *target = Output::Float { factor }.convert(sample & !SIGN, sample & SIGN);
            }),
            _ => pairs.for_each(|(target, &sample)| {
                let plane = job.plane.into();
                *target = Output::Integer { plane }.convert(sample & !SIGN, sample & SIGN);
            }),
        }
    }
}
