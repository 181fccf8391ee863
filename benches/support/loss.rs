//! How far a decoded image is from its original.

use htscope::Image;

/// The mean squared error over all samples of two planar images, which must have the same format.
pub fn mean_squared_error(decoded: &Image, original: &Image) -> f64 {
    assert_eq!(decoded.format(), original.format());
    let (mut sum, mut count) = (0, 0);
    for index in 0..original.format().components.len() {
        let [a, b] = [decoded, original].map(|image| image.plane(index).unwrap().to_i32());
        sum += a.iter().zip(&b).map(|(a, b)| u64::from(a.abs_diff(*b)).pow(2)).sum::<u64>();
        count += a.len();
    }
    sum as f64 / count as f64
}

/// The decibels by which one error is worse than another.
pub fn decibels_worse(error: f64, reference: f64) -> f64 {
    if error == reference { 0.0 } else { 10.0 * (error / reference).log10() }
}
