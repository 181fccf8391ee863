//! Converts between floats and the integers that stand for them in a codestream.
//! `kernels/deep_samples.cuh` does the same on CUDA.

const HALF_INFINITY: u32 = 0x7C00;
const SINGLE_INFINITY: u32 = 0x7F80_0000;
/// How many more mantissa bits a single float has than a half float.
const MORE_MANTISSA: u32 = 13;
/// The difference between the two formats' exponent biases, shifted to a single float's exponent
/// field.
const MORE_BIAS: u32 = (127 - 15) << 23;
const LEAST_NORMAL_HALF: u32 = 0x400;
/// The half floats below the least normal one are the multiples of 2⁻²⁴.
const SUBNORMALS_PER_UNIT: f32 = (1 << 24) as f32;

/// The non-linear transform of type 3 (T.801 K.2.3), which is its own inverse. It turns the
/// sign-extended bits of a float into an integer, and keeps the floats' order.
#[inline(always)]
pub fn complement_negative(value: i32, bit_depth: u8) -> i32 {
    value ^ (value >> 31 & i32::MAX >> (32 - bit_depth))
}

/// Converts a half float's bits to those of the equal single float. Unlike the processor's
/// conversion, it keeps every bit of a NaN.
#[inline(always)]
pub fn widen_half(half: u16) -> u32 {
    let (sign, magnitude) = (u32::from(half >> 15) << 31, u32::from(half & 0x7FFF));
    sign | match magnitude {
        ..LEAST_NORMAL_HALF => (magnitude as f32 / SUBNORMALS_PER_UNIT).to_bits(),
        LEAST_NORMAL_HALF..HALF_INFINITY => (magnitude << MORE_MANTISSA) + MORE_BIAS,
        _ => magnitude << MORE_MANTISSA | SINGLE_INFINITY,
    }
}

/// Undoes [`widen_half`]. `None` if no half float widens to these bits.
#[inline(always)]
pub fn narrow_single(single: u32) -> Option<u16> {
    let magnitude = single & 0x7FFF_FFFF;
    let narrowed = if magnitude >= SINGLE_INFINITY {
        magnitude >> MORE_MANTISSA
    } else if magnitude >= MORE_BIAS + (LEAST_NORMAL_HALF << MORE_MANTISSA) {
        (magnitude - MORE_BIAS) >> MORE_MANTISSA
    } else {
        (f32::from_bits(magnitude) * SUBNORMALS_PER_UNIT) as u32
    };
    let half = (single >> 31 << 15 | narrowed & 0x7FFF) as u16;
    (widen_half(half) == single).then_some(half)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_float_widens_to_its_value_and_back() {
        for half in 0..=u16::MAX {
            let (exponent, mantissa) = (i32::from(half >> 10 & 31), f64::from(half & 1023));
            let single = f32::from_bits(widen_half(half));
            let size = match exponent {
                0 => mantissa * 2f64.powi(-24),
                31 if mantissa == 0.0 => f64::INFINITY,
                31 => f64::NAN,
                _ => (1024.0 + mantissa) * 2f64.powi(exponent - 25),
            };
            assert!(f64::from(single.abs()) == size || single.is_nan() && size.is_nan());
            assert_eq!(single.is_sign_negative(), half >= 0x8000);
            assert_eq!(narrow_single(single.to_bits()), Some(half));
            assert_eq!(narrow_single(single.to_bits() + 1), None);
        }
        assert_eq!(narrow_single(65536f32.to_bits()), None);
    }

    #[test]
    fn the_integers_keep_the_order_of_the_floats() {
        let floats = [f32::NEG_INFINITY, -2.5, -f32::MIN_POSITIVE, -0.0, 0.0, 1e-40, 1.0, f32::MAX];
        let integers = floats.map(|float| complement_negative(float.to_bits() as i32, 32));
        assert!(integers.is_sorted_by(|a, b| a < b));
        assert_eq!(integers[3..5], [-1, 0]);
        assert_eq!(complement_negative(i16::MIN.into(), 16), -1);
    }
}
