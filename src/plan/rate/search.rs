//! Finds the base step that fills a target size.
//!
//! A histogram of the quads' largest coefficients predicts the size at any step. Each trial then
//! corrects the prediction's scale, so two are usually enough.

use crate::plan::{HISTOGRAM_BINS, Histogram, histogram_bin_start};

/// The base step with which a histogram's coefficients are scaled.
pub const REFERENCE_STEP: f64 = 1.0 / 4096.0;
const FINEST_STEP: f64 = 2e-6;
/// A step so coarse that it quantises every coefficient to 0.
const COARSEST_STEP: f64 = 1e11;

/// The size model: the bits that a significant quad costs, the bits that each doubling of its largest
/// coefficient adds, and the bits that each halving of the share of significant quads adds. They are
/// a least-squares fit over eleven photographs from 0.06 bits per pixel up, with an RMS error of 4%.
const QUAD_BITS: f64 = 5.5;
const BITS_PER_OCTAVE: f64 = 4.73;
const BITS_OF_RARITY: f64 = 0.38;

/// The fraction of the target size from which a result is accepted, and the fraction that trials aim
/// for.
const ACCEPTED: f64 = 0.982;
const AIM: f64 = 0.991;
/// The trials whose steps come from the size model. If these miss, the size is moving in jumps, and
/// bisection is more reliable.
const PREDICTED_TRIALS: u32 = 4;
const MAX_TRIALS: u32 = 14;

pub struct Search {
    /// For each bin that has quads: its start and end, in octaves above the reference step, and its
    /// number of quads.
    bins: Vec<(f64, f64, f64)>,
    all_quads: f64,
    target: f64,
    /// The size of the file if no block has data.
    smallest: f64,
    /// The step to try, or once settled, the answer.
    pub step: f64,
    too_fine: f64,
    /// The finest step known to fit.
    fitting: f64,
    trials: u32,
}

impl Search {
    pub fn new(histogram: &Histogram, target: u64, smallest: u64) -> Self {
        let bin = |index| {
            (
                histogram_bin_start(index),
                histogram_bin_start(index + 1),
                f64::from(histogram[index]),
            )
        };
        let bins = (1..HISTOGRAM_BINS).filter(|&index| histogram[index] > 0).map(bin).collect();
        let (target, smallest) = (target as f64, smallest as f64);
        let mut search = Self {
            bins,
            all_quads: histogram.iter().copied().map(f64::from).sum(),
            target,
            smallest,
            step: 0.0,
            too_fine: FINEST_STEP,
            fitting: COARSEST_STEP,
            trials: 0,
        };
        search.step = search.predicted_step(1.0);
        search
    }

    /// Whether lossless coding is worth trying. It is not if even a step of 8 sample values, which is
    /// much coarser than lossless, is predicted to give four times the target size.
    pub fn lossless_may_fit(&self, bit_depth: u8) -> bool {
        self.predicted_bytes(8.0 / 2f64.powi(bit_depth.into())) < 4.0 * self.target
    }

    /// Records the size that `step` gave, and returns whether `step` is the answer. If not, `step`
    /// becomes the next one to try.
    pub fn settles_at(&mut self, size: u64) -> bool {
        let size = size as f64;
        self.trials += 1;
        let fits = size <= self.target;
        *(if fits { &mut self.fitting } else { &mut self.too_fine }) = self.step;
        let exhausted = self.trials >= MAX_TRIALS || self.fitting < self.too_fine * 1.001;
        if fits && (size >= ACCEPTED * self.target || exhausted) {
            return true;
        }
        let correction = (size - self.smallest).max(1.0) / self.predicted_bytes(self.step).max(1.0);
        self.step = if exhausted {
            self.fitting
        } else if self.trials < PREDICTED_TRIALS {
            self.predicted_step(correction)
        } else {
            (self.too_fine * self.fitting).sqrt().clamp(self.step / 4.0, self.step * 4.0)
        };
        false
    }

    fn predicted_step(&self, correction: f64) -> f64 {
        let wanted = (AIM * self.target - self.smallest).max(0.0) / correction;
        let (mut fine, mut coarse) = (self.too_fine, self.fitting);
        while coarse > fine * 1.0005 {
            let middle = (fine * coarse).sqrt();
            *(if self.predicted_bytes(middle) > wanted { &mut fine } else { &mut coarse }) = middle;
        }
        coarse
    }

    fn predicted_bytes(&self, step: f64) -> f64 {
        let threshold = (step / REFERENCE_STEP).log2();
        let (mut significant, mut octaves) = (0.0, 0.0);
        for &(start, end, quads) in self.bins.iter().rev().take_while(|bin| bin.1 > threshold) {
            let from = start.max(threshold);
            let quads = quads * (end - from) / (end - start);
            significant += quads;
            octaves += quads * ((from + end) / 2.0 - threshold);
        }
        let rarity = (self.all_quads / f64::max(significant, 1.0)).log2();
        (significant * (QUAD_BITS + BITS_OF_RARITY * rarity) + octaves * BITS_PER_OCTAVE) / 8.0
    }
}
