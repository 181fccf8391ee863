//! The arithmetic of the reversible path (integers, with the 5/3 wavelet and RCT) and of the
//! irreversible path (floats, with the 9/7 wavelet and ICT), from T.800 Annexes F and G.
//! `kernels/filters.cuh` does the same operations in the same order.

use bytemuck::Pod;

use super::vector::Vector;

pub trait Sample: Pod + Default + Send + Sync {
    /// The number of pairs of lifting steps. An output also depends on this many pairs of samples
    /// ahead of it.
    const REACH: usize;
    /// The size of a sample in 32-bit words, which are the unit of working memory.
    const WORDS: usize = size_of::<Self>() / size_of::<u32>();

    /// Does one lifting step if `FORWARD`, and otherwise undoes one. Even steps change the high-pass
    /// samples in the forward direction, and the low-pass samples in the inverse direction.
    fn lift<V: Vector, const FORWARD: bool>(step: usize, own: V, before: V, after: V) -> V;

    fn to_rgb(ycbcr: [Self; 3]) -> [Self; 3];

    fn to_ycbcr(rgb: [Self; 3]) -> [Self; 3];

    fn from_integer(value: i32) -> Self;

    fn negated(self) -> Self;

    /// Rounds to the nearest integer from `low` to `high`. The bounds may have up to 16 bits.
    fn round(self, low: i32, high: i32) -> i32;

    /// Like [`round`](Self::round), for bounds of up to 32 bits.
    fn round_deep(self, low: i32, high: i32) -> i32;

    /// The lowest 32 bits of an integer sample, without clamping.
    fn wrapped(self) -> i32;
}

// The arithmetic wraps, because damaged data can overflow and must not cause a panic.
macro_rules! integer_sample {
    ($integer:ty) => {
        impl Sample for $integer {
            const REACH: usize = 1;

            #[inline(always)]
            fn lift<V: Vector, const FORWARD: bool>(step: usize, own: V, before: V, after: V) -> V {
                let (sum, changes_high_pass) = (before.add(after), FORWARD == (step == 0));
                let amount = if changes_high_pass {
                    sum.shift_right(1)
                } else {
                    sum.add(V::splat(2)).shift_right(2)
                };
                if step == 0 { own.sub(amount) } else { own.add(amount) }
            }

            #[inline(always)]
            fn to_rgb([y, cb, cr]: [Self; 3]) -> [Self; 3] {
                let green = y.wrapping_sub(cb.wrapping_add(cr) >> 2);
                [green.wrapping_add(cr), green, green.wrapping_add(cb)]
            }

            #[inline(always)]
            fn to_ycbcr([red, green, blue]: [Self; 3]) -> [Self; 3] {
                let (cb, cr) = (blue.wrapping_sub(green), red.wrapping_sub(green));
                [green.wrapping_add(cb.wrapping_add(cr) >> 2), cb, cr]
            }

            #[inline(always)]
            fn from_integer(value: i32) -> Self {
                value as Self
            }

            #[inline(always)]
            fn negated(self) -> Self {
                self.wrapping_neg()
            }

            #[inline(always)]
            fn round(self, low: i32, high: i32) -> i32 {
                self.max(low as Self).min(high as Self) as i32
            }

            #[inline(always)]
            fn round_deep(self, low: i32, high: i32) -> i32 {
                self.round(low, high)
            }

            #[inline(always)]
            fn wrapped(self) -> i32 {
                self as i32
            }
        }
    };
}

integer_sample!(i32);
integer_sample!(i64);

/// δ, γ, β and α of the 9/7 wavelet.
const LIFTING: [f32; 4] = [0.443_506_87, 0.882_911_1, -0.052_980_117, -1.586_134_3];
/// Adding this leaves a float's nearest integer in the low bits of its mantissa.
const ROUNDER: f32 = 12_582_912.0;

impl Sample for f32 {
    const REACH: usize = 2;

    #[inline(always)]
    fn lift<V: Vector, const FORWARD: bool>(step: usize, own: V, before: V, after: V) -> V {
        let weight = if FORWARD { LIFTING[3 - step] } else { -LIFTING[step] };
        before.add_floats(after).mul_add(V::splat(weight.to_bits()), own)
    }

    #[inline(always)]
    fn to_rgb([y, cb, cr]: [Self; 3]) -> [Self; 3] {
        let green = cr.mul_add(-0.714_136_3, cb.mul_add(-0.344_136_3, y));
        [cr.mul_add(1.402, y), green, cb.mul_add(1.772, y)]
    }

    #[inline(always)]
    fn to_ycbcr([red, green, blue]: [Self; 3]) -> [Self; 3] {
        let y = blue.mul_add(0.114, green.mul_add(0.587, red * 0.299));
        [y, (blue - y) * 0.564_334_1, (red - y) * 0.713_266_8]
    }

    #[inline(always)]
    fn from_integer(value: i32) -> Self {
        value as f32
    }

    #[inline(always)]
    fn negated(self) -> Self {
        -self
    }

    #[inline(always)]
    fn round(self, low: i32, high: i32) -> i32 {
        let (low, high) = (low as f32, high as f32);
        let raised = if self > low { self } else { low };
        let clamped = if raised < high { raised } else { high };
        (clamped + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32
    }

    #[inline(always)]
    fn round_deep(self, low: i32, high: i32) -> i32 {
        (self.max(low as f32).round_ties_even() as i32).min(high)
    }

    #[inline(always)]
    fn wrapped(self) -> i32 {
        self as i32
    }
}
