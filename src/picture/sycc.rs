//! The conversion from YCbCr to RGB. sYCC has the matrix of BT.601, over the full range.

use super::depth::Depth;
use crate::image::colour::{YccCoding, YccMatrix};

/// In 256ths of the range: where studio luma starts, and how far luma and chroma extend.
const STUDIO_BLACK: f64 = 16.0;
const STUDIO_LUMA: f64 = 219.0;
const STUDIO_CHROMA: f64 = 224.0;

/// Converts the first three samples of `pixel`. The result is unsigned, and as deep as the luma.
pub fn to_rgb(pixel: &mut [i32], depths: [Depth; 3], coding: YccCoding) {
    // The shares of red and blue in luma.
    let (red_weight, blue_weight) = match coding.matrix {
        YccMatrix::Bt601 => (0.299, 0.114),
        YccMatrix::Bt709 => (0.2126, 0.0722),
        YccMatrix::Bt2020 => (0.2627, 0.0593),
    };
    let span = f64::from(depths[0].span());
    let studio_unit = |depth: Depth| f64::from(depth.span() + 1) / 256.0;
    let mut luma = f64::from(pixel[0] - depths[0].lowest());
    if coding.has_studio_range {
        luma = (luma / studio_unit(depths[0]) - STUDIO_BLACK) * span / STUDIO_LUMA;
    }
    let [cb, cr] = [1, 2].map(|index| {
        let depth = depths[index];
        let centred = pixel[index] - depth.lowest() - (1 << (depth.bits - 1));
        let extent = match coding.has_studio_range {
            true => STUDIO_CHROMA * studio_unit(depth),
            false => f64::from(depth.span()),
        };
        f64::from(centred) * span / extent
    });
    let red = luma + 2.0 * (1.0 - red_weight) * cr;
    let blue = luma + 2.0 * (1.0 - blue_weight) * cb;
    let green = (luma - red_weight * red - blue_weight * blue) / (1.0 - red_weight - blue_weight);
    for (sample, value) in pixel.iter_mut().zip([red, green, blue]) {
        *sample = (value.clamp(0.0, span) + 0.5) as i32;
    }
}
