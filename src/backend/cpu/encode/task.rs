//! What one thread does with one window.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use bytemuck::cast_slice;

use super::MOST_BLOCK_BYTES;
use super::analysis::{Analyser, Input};
use super::cleanup::BlockEncoder;
use super::coefficients::Quantiser;
use super::long::largest_long_magnitude;
use super::refine::{RefinementStyle, encode_refinement};
use super::windows::Window;
use crate::backend::cpu::filter::Sample;
use crate::backend::cpu::grid::Shared;
use crate::backend::cpu::routines::{Routines, RowRoutines};
use crate::backend::cpu::scratch::{Scratch, prefetch_to_write};
use crate::codestream::{Band, CodedBlock, StuffedBits};
use crate::error::{Error, Result};
use crate::memory;
use crate::plan::{EncodeFault, EncodeWork, HISTOGRAM_BINS};
use crate::profile::{Activity, Laps};

/// How many rows ahead of the one being written a low-pass plane is prefetched.
const PREFETCH_ROWS: usize = 4;

pub struct ImageState {
    pub blocks: Range<usize>,
    pub bytes: AtomicU64,
    pub fault: AtomicU32,
    pub histogram: Vec<AtomicU32>,
}

#[derive(Default)]
pub struct ThreadState {
    integer: Analyser<i32>,
    float: Analyser<f32>,
    long: Analyser<i64>,
    subbands: Scratch<u32>,
    pub coder: Coder,
}

pub struct Coder {
    encoder: Box<BlockEncoder>,
    mel: StuffedBits,
    significant: Vec<bool>,
    pub bytes: Vec<u8>,
    /// The blocks whose segments are in `bytes`, in the same order, each with its number.
    pub coded: Vec<(usize, CodedBlock)>,
}

/// What the tasks of a group share.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub routines: &'a Routines,
    pub refine: bool,
    pub work: &'a [EncodeWork<'a>],
    pub images: &'a [ImageState],
    /// Set when a thread finds too little memory, which ends the work on all images.
    pub shortage: &'a OnceLock<Error>,
}

impl Default for Coder {
    fn default() -> Self {
        let (mel, significant, bytes, coded) = Default::default();
        Self { encoder: bytemuck::zeroed_box(), mel, significant, bytes, coded }
    }
}

pub fn subbands_len(window: &Window) -> usize {
    window.words * window.subbands().len(window.components.len())
}

impl Context<'_> {
    /// Transforms a window, and codes its blocks unless its subbands are `kept`.
    pub fn run(
        &self,
        window: &Window,
        lower: &[u32],
        output: Shared<u32>,
        kept: Option<&mut [u32]>,
        state: &mut ThreadState,
        laps: &mut Laps,
    ) {
        let (work, image) = (&self.work[window.image], &self.images[window.image]);
        if image.fault.load(Relaxed) != 0 || self.shortage.get().is_some() {
            return;
        }
        laps.dispatched(if window.reads_pixels() { Activity::Deinterleave } else { Activity::Dwt });
        let is_kept = kept.is_some();
        let subbands = kept.map_or_else(|| state.subbands.at_least(subbands_len(window)), Ok);
        let Some(subbands) = self.unless_short(subbands) else { return };
        let inputs =
            [0, 1, 2].map(|index| window.input(work, lower, index % window.components.len()));
        let inputs = &inputs[..window.components.len()];
        let in_range = match work.is_reversible() {
            true if work.is_long() => transform(
                &mut state.long,
                &self.routines.long,
                inputs,
                work,
                window,
                subbands,
                laps,
            ),
            true => transform(
                &mut state.integer,
                &self.routines.integer,
                inputs,
                work,
                window,
                subbands,
                laps,
            ),
            false => transform(
                &mut state.float,
                &self.routines.float,
                inputs,
                work,
                window,
                subbands,
                laps,
            ),
        };
        if !in_range {
            image.fault.fetch_max(EncodeFault::SampleRange as u32, Relaxed);
            return;
        }
        if let Some(planes) = window.output.filter(|_| !window.low_pass_area().is_empty()) {
            let (area, layout) = (window.low_pass_area(), window.subbands());
            for (index, y) in
                (0..inputs.len()).flat_map(|index| area.rows().map(move |y| (index, y)))
            {
                let (start, width) =
                    (planes.place(index, [area.x0, y]), window.words * area.width() as usize);
                // SAFETY: the windows of a level do not overlap.
                let row = unsafe { output.slice(start..start + width) };
                let ahead = PREFETCH_ROWS * window.words * planes.extent.width() as usize;
                prefetch_to_write(row.as_ptr().wrapping_add(ahead), size_of_val(row));
                row.copy_from_slice(
                    &subbands[window.words * layout.place(index, 0, [area.x0, y])..][..width],
                );
            }
            laps.lap(Activity::Dwt);
        }
        if is_kept {
            self.measure(window, subbands, laps)
        } else {
            self.code(window, subbands, &mut state.coder, laps)
        }
    }

    #[inline]
    fn unless_short<T>(&self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.shortage.get_or_init(|| error)).ok()
    }

    fn measure(&self, window: &Window, subbands: &[u32], laps: &mut Laps) {
        let mut histogram = [0; HISTOGRAM_BINS];
        window.for_each_block(&self.work[window.image], subbands, |_, _, quantiser, block| {
            if let Quantiser::Float { scale } = quantiser {
                (self.routines.count_quads)(block, scale, &mut histogram);
            }
        });
        for (total, count) in self.images[window.image]
            .histogram
            .iter()
            .zip(histogram)
            .filter(|&(_, count)| count > 0)
        {
            total.fetch_add(count, Relaxed);
        }
        laps.lap(Activity::Quantize);
    }

    /// Whether a block with this largest magnitude is to be coded. If so, this has made room for it
    /// in `coder`. A magnitude that is too large for the subband is recorded as the image's fault.
    #[inline(always)]
    fn admits(&self, largest: u64, band: &Band, image: &ImageState, coder: &mut Coder) -> bool {
        if largest >> band.magnitude_bits != 0 {
            image.fault.fetch_max(EncodeFault::Magnitude as u32, Relaxed);
            return false;
        }
        let Coder { bytes, coded, .. } = coder;
        let mut make_room =
            || memory::reserve(bytes, MOST_BLOCK_BYTES).and(memory::reserve(coded, 1));
        largest > 0 && self.unless_short(make_room()).is_some()
    }

    pub fn code(&self, window: &Window, subbands: &[u32], coder: &mut Coder, laps: &mut Laps) {
        let (work, image) = (&self.work[window.image], &self.images[window.image]);
        let quantising = if work.is_reversible() { Activity::HtEncode } else { Activity::Quantize };
        let (before, elsewhere) = (coder.bytes.len(), image.bytes.load(Relaxed));
        let is_within =
            |coder: &Coder| elsewhere + (coder.bytes.len() - before) as u64 <= work.byte_limit;
        if work.is_long() {
            window.for_each_block(work, cast_slice(subbands), |number, band, _, block| {
                if is_within(coder)
                    && self.admits(largest_long_magnitude(block), band, image, coder)
                {
                    let Coder { encoder, mel, bytes, coded, .. } = coder;
                    let start = bytes.len();
                    (self.routines.encode_long)(encoder, block, mel, bytes);
                    coded.push((
                        number,
                        CodedBlock { cleanup: (bytes.len() - start) as u16, refinement: 0 },
                    ));
                }
            });
        } else {
            window.for_each_block(work, subbands, |number, band, quantiser, block| {
                if !is_within(coder) {
                    return;
                }
                let largest = (self.routines.largest_magnitude)(block, quantiser);
                if self.admits(largest.into(), band, image, coder) {
                    let Coder { encoder, mel, significant, bytes, coded } = coder;
                    let (start, refined) = (bytes.len(), self.refine && largest > 1);
                    (self.routines.quantise)(encoder, block, quantiser, refined.into());
                    laps.lap(quantising);
                    (self.routines.encode_cleanup)(
                        encoder,
                        [block.width, block.height],
                        mel,
                        bytes,
                    );
                    let middle = bytes.len();
                    if refined {
                        encode_refinement(
                            block,
                            quantiser,
                            RefinementStyle::BOTH_PASSES,
                            significant,
                            bytes,
                        );
                    }
                    let (cleanup, refinement) =
                        ((middle - start) as u16, (bytes.len() - middle) as u16);
                    coded.push((number, CodedBlock { cleanup, refinement }));
                    laps.lap(Activity::HtEncode);
                }
            });
        }
        laps.lap(quantising);
        let own = (coder.bytes.len() - before) as u64;
        if image.bytes.fetch_add(own, Relaxed) + own > work.byte_limit {
            image.fault.fetch_max(EncodeFault::OverLimit as u32, Relaxed);
        }
    }
}

fn transform<T: Sample>(
    analyser: &mut Analyser<T>,
    routines: &RowRoutines<T>,
    inputs: &[Input],
    work: &EncodeWork,
    window: &Window,
    subbands: &mut [u32],
    laps: &mut Laps,
) -> bool {
    match window.is_transformed() {
        true => analyser.run(routines, inputs, window.extent(work), window.area, subbands, laps),
        false => Analyser::copy(routines, inputs, window.extent(work), window.area, subbands, laps),
    }
}
