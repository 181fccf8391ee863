//! The HT block decoder (T.814 clause 7).
//!
//! MEL and VLC are decoded first, to a 16-bit *word* for each quad, which [`quads`] describes. MagSgn
//! then turns the words into samples. SigProp and MagRef refine the samples, and need only the words
//! to read their bits.

pub mod dequantise;
pub mod long;
pub mod magsgn;
#[cfg(target_arch = "x86_64")]
pub mod magsgn_avx2;
#[cfg(target_arch = "x86_64")]
pub mod magsgn_avx512;
mod mel;
pub mod quads;
#[cfg(target_arch = "x86_64")]
pub mod quads_avx512;
pub mod refine;
pub mod unstuff;

use self::magsgn::{MagSgn, Output};
use self::quads::{QuadGrid, QuadLane, Suffix};
use self::refine::Refinement;
use super::grid::BlockRows;
use super::routines::Routines;
use crate::plan::{BlockFault, BlockJob};
use crate::profile::{Activity, Laps};

/// How many blocks' MEL and VLC streams are decoded together.
pub const LANES: usize = 16;
const MAX_SUFFIX: usize = 4079;
/// The worst case: a block of 4×1024 samples, with its rows padded to 8.
const MAX_PADDED_SAMPLES: usize = 8192;

/// A block's fault, after the file offset of its bytes. Of several failures, the one that sorts first
/// is reported.
pub type Failure = (u64, BlockFault);

/// One thread's working memory.
pub struct BlockDecoder {
    lanes: Box<[QuadLane; LANES]>,
    magsgn: Box<MagSgn>,
    refinement: Box<Refinement>,
    samples: Vec<u32>,
    /// Like `samples`, for long (64-bit) coefficients. Empty until a block needs it.
    long_samples: Vec<u64>,
}

/// What a run of blocks needs besides its jobs.
#[derive(Clone, Copy)]
pub struct BlockContext<'a> {
    pub file: &'a [u8],
    pub routines: &'a Routines,
    /// Whether to dequantise in a loop of its own, so that it can be timed.
    pub unfused: bool,
    /// Whether the coefficients have 64 bits, and so two words each in a block's rows.
    pub is_long: bool,
}

impl<'a> BlockContext<'a> {
    pub fn of(file: &'a [u8]) -> Self {
        Self { file, routines: Routines::best(), unfused: false, is_long: false }
    }
}

impl Default for BlockDecoder {
    fn default() -> Self {
        Self {
            lanes: bytemuck::zeroed_box(),
            magsgn: bytemuck::zeroed_box(),
            refinement: bytemuck::zeroed_box(),
            samples: vec![0; MAX_PADDED_SAMPLES],
            long_samples: Vec::new(),
        }
    }
}

impl BlockDecoder {
    /// Decodes each job into the rows that `target` gives for the job's index. If several blocks are
    /// faulty, returns the fault that comes first in the file. It is fastest if blocks of similar
    /// size follow each other.
    pub fn decode<'j, 't>(
        &mut self,
        context: BlockContext,
        jobs: impl Iterator<Item = &'j BlockJob>,
        mut target: impl FnMut(usize) -> BlockRows<'t>,
        laps: &mut Laps,
    ) -> Result<(), Failure> {
        let (mut jobs, mut least) = (jobs.enumerate().peekable(), None::<Failure>);
        let mut note = |job: &BlockJob, fault| {
            let failure = (job.offsets[0], fault);
            least = Some(least.map_or(failure, |earlier| earlier.min(failure)));
        };
        while let Some(&(_, first)) = jobs.peek() {
            let (mut coded, mut suffixes) =
                ([(0, first, &[][..]); LANES], [Suffix::default(); LANES]);
            let mut count = 0;
            while count < LANES
                && let Some((place, job)) = jobs.next()
            {
                if job.passes == 0 {
                    target(place).clear();
                } else if let Some((prefix, bytes)) = split_cleanup(context.file, job) {
                    let grid = QuadGrid::new(job.width.into(), job.height.into());
                    (coded[count], suffixes[count]) =
                        ((place, job, prefix), Suffix { bytes, grid });
                    count += 1;
                } else {
                    note(job, BlockFault::SuffixLength);
                }
            }
            let Routines { quads, long_quads, .. } = context.routines;
            let decode_quads = if context.is_long { long_quads } else { quads };
            decode_quads(&mut self.lanes, &suffixes[..count]);
            for (lane, &(place, job, prefix)) in coded[..count].iter().enumerate() {
                let outcome = match context.is_long {
                    true => self.finish_long_block(context, lane, prefix, job, target(place), laps),
                    false => self.finish_block(context, lane, prefix, job, target(place), laps),
                };
                outcome.unwrap_or_else(|fault| note(job, fault));
            }
        }
        laps.lap(Activity::HtCleanup);
        least.map_or(Ok(()), Err)
    }

    /// Decodes a block into the start of `samples`, in rows without gaps.
    pub fn decode_one(
        &mut self,
        context: BlockContext,
        job: &BlockJob,
        samples: &mut [u32],
        laps: &mut Laps,
    ) -> Result<(), Failure> {
        let width = usize::from(job.width) << u8::from(context.is_long);
        let mut rows =
            Some(BlockRows::packed(&mut samples[..width * usize::from(job.height)], width));
        let target = |_| rows.take().expect("one job has one target");
        self.decode(context, std::iter::once(job), target, laps)
    }

    fn finish_block(
        &mut self,
        BlockContext { file, routines, unfused, .. }: BlockContext,
        lane: usize,
        prefix: &[u8],
        job: &BlockJob,
        mut target: BlockRows,
        laps: &mut Laps,
    ) -> Result<(), BlockFault> {
        let quads = self.lanes[lane].quads(QuadGrid::new(job.width.into(), job.height.into()))?;
        let mut decode = |output, rows: &mut BlockRows| {
            (routines.magsgn)(
                &mut self.magsgn,
                prefix,
                quads,
                job.max_exponent.into(),
                output,
                rows,
            )
        };
        if job.passes == 1 && job.roi_shift == 0 && !unfused {
            return decode(Output::of(job), &mut target);
        }

        let (width, height) = (usize::from(job.width).next_multiple_of(8), usize::from(job.height));
        let samples = &mut self.samples[..width * height];
        decode(Output::SignMagnitude, &mut BlockRows::packed(samples, width))?;
        laps.lap(Activity::HtCleanup);
        if job.passes > 1 {
            let pieces = [segment(file, job, 1), segment(file, job, 2)];
            (routines.refine)(&mut self.refinement, pieces, quads, job, samples);
            laps.lap(Activity::HtRefine);
        }
        (routines.dequantise)(samples, job, &mut target);
        laps.lap(dequantising_stage(job, unfused));
        Ok(())
    }
}

/// The stage that a separate dequantisation loop is timed under. Without refinement the cleanup pass
/// would dequantise as it goes, so for a refined block the extra loop counts as a cost of refinement.
fn dequantising_stage(job: &BlockJob, unfused: bool) -> Activity {
    match job.passes {
        _ if unfused => Activity::Dequant,
        ..=1 => Activity::HtCleanup,
        _ => Activity::HtRefine,
    }
}

fn segment<'a>(file: &'a [u8], job: &BlockJob, piece: usize) -> &'a [u8] {
    &file[job.offsets[piece] as usize..][..job.lengths[piece].into()]
}

/// Splits a cleanup segment into its MagSgn bytes and its MEL and VLC bytes (T.814 7.1.1). `None` if
/// the suffix length Scup is impossible.
fn split_cleanup<'a>(file: &'a [u8], job: &BlockJob) -> Option<(&'a [u8], &'a [u8])> {
    let cleanup = segment(file, job, 0);
    let length = cleanup.len();
    let suffix = usize::from(cleanup[length - 1]) << 4 | usize::from(cleanup[length - 2] & 15);
    (2..=length.min(MAX_SUFFIX)).contains(&suffix).then(|| cleanup.split_at(length - suffix))
}
