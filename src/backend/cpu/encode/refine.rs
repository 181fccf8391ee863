//! Writes the SigProp and MagRef passes of a block's lowest bit-plane, the inverse of T.814 7.4 and
//! 7.5. Few codestreams have these passes, so the code simply follows the standard, sample by sample.

use super::bits::RawBits;
use super::coefficients::{Coefficients, Quantiser};

#[derive(Clone, Copy)]
pub struct RefinementStyle {
    pub has_magref: bool,
    /// Whether SigProp ignores the stripe below.
    pub causal: bool,
}

impl RefinementStyle {
    pub const BOTH_PASSES: Self = Self { has_magref: true, causal: false };
}

/// Appends the refinement segment. `significant` is working memory.
pub fn encode_refinement(
    block: Coefficients,
    quantiser: Quantiser,
    style: RefinementStyle,
    significant: &mut Vec<bool>,
    out: &mut Vec<u8>,
) {
    let Coefficients { width, height, .. } = block;
    let magnitude = |x: usize, y: usize| quantiser.magnitude(block.row(y)[x]);
    // `significant` has a border of one sample around the block.
    let stride = width + 2;
    significant.clear();
    significant.resize(stride * (height + 2), false);
    for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
        significant[(y + 1) * stride + x + 1] = magnitude(x, y) > 1;
    }

    let mut raw: [RawBits<{ 2048 + 8 }>; 2] = bytemuck::Zeroable::zeroed();
    let [mut sigprop, mut magref] = raw.each_mut().map(RawBits::writer);
    for (left, top) in
        (0..height).step_by(4).flat_map(|top| (0..width).step_by(4).map(move |left| (left, top)))
    {
        let (mut signs, mut sign_count) = (0, 0);
        for (x, y) in (left..width.min(left + 4))
            .flat_map(|x| (top..height.min(top + 4)).map(move |y| (x, y)))
        {
            let magnitude = magnitude(x, y);
            let mut rows = y..y + 3 - usize::from(style.causal && y % 4 == 3);
            if magnitude > 1 {
                if style.has_magref {
                    magref.put((magnitude & 1).into(), 1);
                }
            } else if rows.any(|row| significant[row * stride + x..][..3].contains(&true)) {
                sigprop.put(magnitude.into(), 1);
                significant[(y + 1) * stride + x + 1] = magnitude == 1;
                signs |= u64::from(block.row(y)[x] >> 31 & magnitude) << sign_count;
                sign_count += magnitude;
            }
        }
        sigprop.put(signs, sign_count);
    }

    let start = out.len();
    sigprop.stuff_forward(0, out);
    if out[start..].last() == Some(&0xFF) {
        out.push(0);
    }
    let middle = out.len();
    if let (byte, 1..) = magref.stuff_backward(out) {
        out.insert(middle, byte);
    }
}
