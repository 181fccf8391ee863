//! Converts CIELab from the ranges that a JPX file states (T.801 M.11.7.4) to those of ICC profiles.

use super::depth::Depth;
use crate::image::colour::LabAxis;

/// For each of L, a and b, the factor and the offset that convert a sample.
#[derive(Clone, Copy)]
pub struct LabScaling {
    axes: [(f64, f64); 3],
    highest: f64,
}

impl LabScaling {
    /// `to` is unsigned, and of 8 or 16 bits.
    pub fn new(stated: Option<[LabAxis; 3]>, depths: [Depth; 3], to: Depth) -> Self {
        let eighths = |depth: Depth, count: u32| (count << depth.bits) / 8;
        let stated = stated.unwrap_or([
            LabAxis { range: 100, offset: 0 },
            LabAxis { range: 170, offset: eighths(depths[1], 4) },
            LabAxis { range: 200, offset: eighths(depths[2], 3) },
        ]);
        let highest = f64::from(to.span());
        let chroma = ((highest + 1.0) / 256.0, (highest + 1.0) / 2.0);
        let units_and_zeros = [(highest / 100.0, 0.0), chroma, chroma];
        let axes = std::array::from_fn(|axis| {
            let (LabAxis { range, offset }, (unit, zero)) = (stated[axis], units_and_zeros[axis]);
            let factor = f64::from(range) / f64::from(depths[axis].span()) * unit;
            (factor, zero - (f64::from(offset) + f64::from(depths[axis].lowest())) * factor)
        });
        Self { axes, highest }
    }

    /// Converts the first three samples of `pixel`.
    pub fn apply(&self, pixel: &mut [i32]) {
        for (sample, (factor, term)) in pixel.iter_mut().zip(self.axes) {
            *sample = ((f64::from(*sample) * factor + term).clamp(0.0, self.highest) + 0.5) as i32;
        }
    }
}
