//! The conversion from YCbCr to RGB. sYCC has the matrix of BT.601, over the full range.

use super::depth::Depth;
use crate::image::colour::{YccCoding, YccMatrix};

/// In 256ths of the range: where studio luma starts, and how far luma and chroma extend.
const STUDIO_BLACK: f64 = 16.0;
const STUDIO_LUMA: f64 = 219.0;
const STUDIO_CHROMA: f64 = 224.0;

/// Converts the first three samples of each pixel, which has `count` samples in all. The result is
/// unsigned, and as deep as the luma.
pub fn to_rgb(row: &mut [i32], count: usize, depths: [Depth; 3], coding: YccCoding) {
    let span = f64::from(depths[0].span());
    if !coding.has_studio_range && count == 3 && depths.iter().all(|it| it.bits == depths[0].bits) {
        // The usual case needs no scaling, which would take most of the time.
        return convert(row, 3, depths, coding.matrix, |samples| samples);
    }
    let studio_unit = |depth: Depth| f64::from(depth.span() + 1) / 256.0;
    let [_, cb_extent, cr_extent] = depths.map(|depth| match coding.has_studio_range {
        true => STUDIO_CHROMA * studio_unit(depth),
        false => f64::from(depth.span()),
    });
    convert(row, count, depths, coding.matrix, |[mut luma, cb, cr]| {
        if coding.has_studio_range {
            luma = (luma / studio_unit(depths[0]) - STUDIO_BLACK) * span / STUDIO_LUMA;
        }
        [luma, cb * span / cb_extent, cr * span / cr_extent]
    });
}

/// `scale` brings luma and centred chroma to the luma's full range.
#[inline(always)]
fn convert(
    row: &mut [i32],
    count: usize,
    depths: [Depth; 3],
    matrix: YccMatrix,
    scale: impl Fn([f64; 3]) -> [f64; 3],
) {
    // The shares of red and blue in luma.
    let (red_weight, blue_weight) = match matrix {
        YccMatrix::Bt601 => (0.299, 0.114),
        YccMatrix::Bt709 => (0.2126, 0.0722),
        YccMatrix::Bt2020 => (0.2627, 0.0593),
    };
    let middle = |depth: Depth| depth.lowest() + (1 << (depth.bits - 1));
    let (zeros, span) =
        ([depths[0].lowest(), middle(depths[1]), middle(depths[2])], depths[0].span());
    for pixel in row.chunks_exact_mut(count) {
        let [luma, cb, cr] = scale([0, 1, 2].map(|index| f64::from(pixel[index] - zeros[index])));
        let red = luma + 2.0 * (1.0 - red_weight) * cr;
        let blue = luma + 2.0 * (1.0 - blue_weight) * cb;
        let green =
            (luma - red_weight * red - blue_weight * blue) / (1.0 - red_weight - blue_weight);
        for (sample, value) in pixel.iter_mut().zip([red, green, blue]) {
            *sample = ((value + 0.5) as i32).max(0).min(span);
        }
    }
}
