//! The quantisation of each subband.

use crate::codestream::{ComponentSize, Quantisation, Wavelet};
use crate::plan::StepSizes;

/// The largest exponent of a lossy step. Coefficients then stay below 2^28, which every decoder's
/// 32-bit path accepts.
const MAX_EXPONENT: i32 = 27;
const LARGEST_WRITTEN_EXPONENT: u8 = 31;
/// Shallower samples get the bit-planes of this depth, because rounding in the 5/3 wavelet can add
/// about as much as their own range.
const LEAST_LOSSLESS_DEPTH: u8 = 5;

/// The energies of the 9/7 low-pass and high-pass synthesis vectors, level by level from the first.
/// They assume that a high-pass band's range is twice the samples'. Each level beyond the table
/// doubles them.
const ENERGIES: [[f64; 2]; 7] = [
    [1.965_907, 2.080_872],
    [4.122_410, 3.868_863],
    [8.416_744, 8.317_022],
    [16.935_572, 17.201_929],
    [33.924_927, 34.746_896],
    [67.877_165, 69.675_396],
    [135.768_047, 139.443_144],
];

/// The visual weights of the JPEG committee's Qfactor (Zeng, Daly and Lei) for Y, Cb and Cr. Each
/// level, from the first, has the weight of HH and then the weight of LH and HL.
const WEIGHTS: [[[f64; 2]; 5]; 3] = [
    [[0.0901, 0.2758], [0.7018, 0.8378], [1.0, 1.0], [1.0, 1.0], [1.0, 1.0]],
    [[0.0263, 0.0863], [0.1362, 0.2564], [0.3346, 0.4691], [0.5444, 0.6523], [0.7078, 0.7797]],
    [[0.0773, 0.1835], [0.2598, 0.4130], [0.5040, 0.6464], [0.7220, 0.8254], [0.8769, 0.9424]],
];
/// The norms of the inverse ICT's columns.
const COLOUR_NORMS: [f64; 3] = [1.7321, 1.8051, 1.5734];

/// How an image's steps are chosen.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Steps {
    Lossless,
    /// A base step, given as a fraction of the samples' range.
    Base(f64),
    Quality(u8),
}

impl StepSizes for Steps {
    fn wavelet(&self) -> Wavelet {
        if *self == Self::Lossless { Wavelet::Reversible53 } else { Wavelet::Irreversible97 }
    }

    fn quantisation(
        &self,
        component: &ComponentSize,
        channel: Option<usize>,
        levels: u8,
    ) -> Quantisation {
        quantisation(*self, component, channel, levels)
    }
}

fn quantisation(
    steps: Steps,
    component: &ComponentSize,
    channel: Option<usize>,
    levels: u8,
) -> Quantisation {
    // Each subband's level, and whether it is high-pass across and down.
    let details =
        (1..=levels).rev().flat_map(|level| [[1, 0], [0, 1], [1, 1]].map(|parity| (level, parity)));
    let bands = std::iter::once((levels, [0, 0])).chain(details);
    let (base, weighting) = match steps {
        Steps::Lossless => {
            // With two guard bits, this depth covers the wavelet's largest gain over any number of
            // levels.
            let depth =
                (component.bit_depth + u8::from(channel.is_some())).max(LEAST_LOSSLESS_DEPTH);
            // An exponent has only five bits, so any excess goes into further guard bits.
            let excess = (depth + 2).saturating_sub(LARGEST_WRITTEN_EXPONENT);
            let exponents = bands.map(|(_, [x, y])| (depth + (x + y) as u8 - excess, 0));
            return Quantisation::new(2 + excess, exponents);
        }
        Steps::Base(step) => (step, 0.0),
        Steps::Quality(quality) => {
            let (step, weighting) = quality_curve(quality, component.bit_depth);
            (step * COLOUR_NORMS[0] / COLOUR_NORMS[channel.unwrap_or(0)], weighting)
        }
    };
    let step = |(level, parity): (u8, [usize; 2])| {
        let norm = (energy(level, parity[0]) * energy(level, parity[1])).sqrt();
        let weight = if weighting > 0.0 {
            visual_weight(channel, component.subsampling, level, parity)
        } else {
            1.0
        };
        exponent_and_mantissa(base / (norm * weight.powf(weighting)))
    };
    Quantisation::new(1, bands.map(step))
}

fn energy(level: u8, parity: usize) -> f64 {
    let Some(index) = usize::from(level).checked_sub(1) else { return 1.0 };
    let known = index.min(ENERGIES.len() - 1);
    ENERGIES[known][parity] * 2f64.powi((index - known) as i32)
}

/// The base step, and the power to which the visual weights are raised.
fn quality_curve(quality: u8, bit_depth: u8) -> (f64, f64) {
    let multiplier =
        |quality: f64| if quality < 50.0 { 50.0 / quality } else { 2.0 - quality / 50.0 };
    let own = multiplier(quality.into());
    // Weighting fades out between the qualities 65 and 97.
    let weighting = ((own / multiplier(97.0)).ln() / (multiplier(65.0) / multiplier(97.0)).ln())
        .clamp(0.0, 1.0);
    let slope = 0.1 * 0.4f64.powf(weighting);
    (slope * own + 0.5f64.sqrt() / 2f64.powi(bit_depth.into()), weighting)
}

fn visual_weight(
    channel: Option<usize>,
    subsampling: [u8; 2],
    level: u8,
    parity: [usize; 2],
) -> f64 {
    if parity == [0, 0] {
        return 1.0;
    }
    // Chroma that is subsampled in both directions starts a level further down the table. If it is
    // subsampled in one direction, it starts half a level down.
    let half_levels = 2 * usize::from(level) - 1 - parity[0] * parity[1]
        + subsampling.iter().filter(|&&step| step > 1).count();
    WEIGHTS[channel.unwrap_or(0)].as_flattened().get(half_levels).copied().unwrap_or(1.0)
}

/// The exponent and mantissa for which `2^-exponent × (1 + mantissa / 2048)` is nearest to `step`.
/// The coarsest possible result quantises every coefficient to 0.
fn exponent_and_mantissa(step: f64) -> (u8, u16) {
    let exponent = (-step.log2().floor() as i32).clamp(1, MAX_EXPONENT);
    let mantissa = ((step * 2f64.powi(exponent) - 1.0) * 2048.0).round();
    (exponent as u8, mantissa.clamp(0.0, 2047.0) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    const EIGHT_BITS: ComponentSize =
        ComponentSize { bit_depth: 8, signed: false, float: false, subsampling: [1, 1] };

    #[test]
    fn a_base_step_gives_the_steps_that_openjph_writes() {
        let written: [u16; 16] = [
            0x59A9, 0x598B, 0x598B, 0x596E, 0x5199, 0x5199, 0x5186, 0x49CB, 0x49CB, 0x49DA, 0x4242,
            0x4242, 0x4296, 0x3A20, 0x3A20, 0x39D8,
        ];
        let ours = quantisation(Steps::Base(0.02), &EIGHT_BITS, Some(0), 5);
        for (ours, theirs) in ours.steps.iter().zip(written) {
            assert!(ours.abs_diff(theirs) <= 1, "{ours:04X} is not {theirs:04X}");
        }
    }

    #[test]
    fn the_quality_curve_passes_through_its_defining_points() {
        let floor = 0.5f64.sqrt() / 256.0;
        for (quality, step, weighting) in
            [(25, 0.08, 1.0), (65, 0.028, 1.0), (97, 0.006, 0.0), (100, 0.0, 0.0)]
        {
            let found = quality_curve(quality, 8);
            assert!(
                (found.0 - step - floor).abs() < 1e-9 && (found.1 - weighting).abs() < 1e-9,
                "{quality}"
            );
        }
    }

    #[test]
    fn subsampled_chroma_moves_down_the_table() {
        assert_eq!(visual_weight(Some(1), [1, 1], 1, [1, 1]), 0.0263);
        assert_eq!(visual_weight(Some(1), [2, 1], 1, [1, 1]), 0.0863);
        assert_eq!(visual_weight(Some(1), [2, 2], 1, [0, 1]), 0.2564);
    }
}
