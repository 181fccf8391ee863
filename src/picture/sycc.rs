//! The conversion from sYCC, which is full-range YCbCr, to RGB.

use super::depth::Depth;

/// The shares of red and blue in luma.
const RED_WEIGHT: f64 = 0.299;
const BLUE_WEIGHT: f64 = 0.114;

/// Converts the first three samples of `pixel`. The result is unsigned, and as deep as the luma.
pub fn to_rgb(pixel: &mut [i32], depths: [Depth; 3]) {
    let span = f64::from(depths[0].span());
    let luma = f64::from(pixel[0] - depths[0].lowest());
    let [cb, cr] = [1, 2].map(|index| {
        let depth = depths[index];
        let centred = pixel[index] - depth.lowest() - (1 << (depth.bits - 1));
        f64::from(centred) * span / f64::from(depth.span())
    });
    let red = luma + 2.0 * (1.0 - RED_WEIGHT) * cr;
    let blue = luma + 2.0 * (1.0 - BLUE_WEIGHT) * cb;
    let green = (luma - RED_WEIGHT * red - BLUE_WEIGHT * blue) / (1.0 - RED_WEIGHT - BLUE_WEIGHT);
    for (sample, value) in pixel.iter_mut().zip([red, green, blue]) {
        *sample = (value.clamp(0.0, span) + 0.5) as i32;
    }
}
