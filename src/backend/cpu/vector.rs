//! Vectors for the wavelets, whose shuffles the compiler does not find by itself.

use std::mem::replace;

use bytemuck::{Pod, cast, cast_slice, pod_read_unaligned};

/// The number of lanes in the widest vector. Rows are processed in multiples of this.
pub const MOST_LANES: usize = 16;

/// A vector whose lanes have 32 bits, or 64 in [`Long`]. Each operation treats the lanes as integers
/// or as floats.
pub trait Vector: Copy {
    type Lanes: Pod;
    const LANES: usize = size_of::<Self::Lanes>() / size_of::<u32>();

    fn from_lanes(lanes: Self::Lanes) -> Self;
    fn lanes(self) -> Self::Lanes;
    fn splat(bits: u32) -> Self;

    /// Integer addition and subtraction wrap around, since damaged data can overflow.
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    /// Clears the bits that are set in `other`.
    fn without(self, other: Self) -> Self;
    /// An arithmetic shift, which keeps the sign.
    fn shift_right(self, count: u32) -> Self;
    fn add_floats(self, other: Self) -> Self;
    /// `self × factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// Moves each value up by one lane. The first lane gets the last value of the vector from the
    /// previous call with the same `carry`.
    fn delayed(self, carry: &mut Self) -> Self;
    fn interleave(self, odd: Self) -> [Self; 2];
    fn deinterleave(self, next: Self) -> [Self; 2];
    /// Each lane gets the value of the lane that `places` names for it, modulo the number of lanes.
    fn pick(self, places: Self) -> Self;

    /// Loads as many lanes as `values` has, and fills the rest with zeros.
    fn load_padded<T: Pod>(values: &[T]) -> Self;

    /// Loads indices for [`pick`](Self::pick). In wider lanes they are sign-extended.
    #[inline(always)]
    fn load_places(places: &[u32]) -> Self {
        Self::load(places)
    }

    #[inline(always)]
    fn load<T: Pod>(values: &[T]) -> Self {
        Self::from_lanes(pod_read_unaligned(cast_slice(&values[..Self::LANES])))
    }

    #[inline(always)]
    fn store<T: Pod>(self, values: &mut [T]) {
        let target: &mut [u8] = bytemuck::cast_slice_mut(&mut values[..Self::LANES]);
        target.copy_from_slice(bytemuck::bytes_of(&self.lanes()));
    }
}

/// Plain code, which the compiler makes into NEON or SSE.
#[derive(Clone, Copy)]
pub struct Portable([u32; 4]);

impl Portable {
    #[inline(always)]
    fn each(lane: impl Fn(usize) -> u32) -> Self {
        Self([lane(0), lane(1), lane(2), lane(3)])
    }

    #[inline(always)]
    fn float(self, lane: usize) -> f32 {
        f32::from_bits(self.0[lane])
    }
}

/// Defines methods that are always inlined, each from one expression.
macro_rules! methods {
    ($(fn $name:ident($($arguments:tt)*) -> $result:ty = $body:expr;)*) => {
        $(#[inline(always)] fn $name($($arguments)*) -> $result { $body })*
    };
}

impl Vector for Portable {
    type Lanes = [u32; 4];

    methods! {
        fn from_lanes(lanes: [u32; 4]) -> Self = Self(lanes);
        fn lanes(self) -> [u32; 4] = self.0;
        fn splat(bits: u32) -> Self = Self([bits; 4]);
        fn add(self, other: Self) -> Self = Self::each(|at| self.0[at].wrapping_add(other.0[at]));
        fn sub(self, other: Self) -> Self = Self::each(|at| self.0[at].wrapping_sub(other.0[at]));
        fn without(self, other: Self) -> Self = Self::each(|at| self.0[at] & !other.0[at]);
        fn shift_right(self, count: u32) -> Self = Self::each(|at| (self.0[at] as i32 >> count) as u32);
        fn add_floats(self, other: Self) -> Self = Self::each(|at| cast(self.float(at) + other.float(at)));
        fn mul_add(self, factor: Self, addend: Self) -> Self =
            Self::each(|at| cast(self.float(at).mul_add(factor.float(at), addend.float(at))));
        fn delayed(self, carry: &mut Self) -> Self = Self([replace(carry, self).0[3], self.0[0], self.0[1], self.0[2]]);
        fn interleave(self, odd: Self) -> [Self; 2] = interleave_fours(self.0, odd.0).map(Self);
        fn deinterleave(self, next: Self) -> [Self; 2] = deinterleave_fours(self.0, next.0).map(Self);
        fn pick(self, places: Self) -> Self = Self::each(|at| self.0[places.0[at] as usize % 4]);
    }

    #[inline(always)]
    fn load_padded<T: Pod>(values: &[T]) -> Self {
        Self::each(|at| values.get(at).map_or(0, |&value| cast(value)))
    }
}

/// Lanes of 64 bits, in plain code that the compiler vectorises for each instruction set.
#[derive(Clone, Copy)]
pub struct Long([i64; 4]);

impl Long {
    #[inline(always)]
    fn each(lane: impl Fn(usize) -> i64) -> Self {
        Self([lane(0), lane(1), lane(2), lane(3)])
    }
}

impl Vector for Long {
    type Lanes = [i64; 4];
    const LANES: usize = 4;

    methods! {
        fn from_lanes(lanes: [i64; 4]) -> Self = Self(lanes);
        fn lanes(self) -> [i64; 4] = self.0;
        fn splat(bits: u32) -> Self = Self([bits.into(); 4]);
        fn add(self, other: Self) -> Self = Self::each(|at| self.0[at].wrapping_add(other.0[at]));
        fn sub(self, other: Self) -> Self = Self::each(|at| self.0[at].wrapping_sub(other.0[at]));
        fn without(self, other: Self) -> Self = Self::each(|at| self.0[at] & !other.0[at]);
        fn shift_right(self, count: u32) -> Self = Self::each(|at| self.0[at] >> count);
        fn add_floats(self, _: Self) -> Self = unreachable!("only the 5/3 wavelet has long coefficients");
        fn mul_add(self, _: Self, _: Self) -> Self = unreachable!("only the 5/3 wavelet has long coefficients");
        fn delayed(self, carry: &mut Self) -> Self = Self([replace(carry, self).0[3], self.0[0], self.0[1], self.0[2]]);
        fn interleave(self, odd: Self) -> [Self; 2] = interleave_fours(self.0, odd.0).map(Self);
        fn deinterleave(self, next: Self) -> [Self; 2] = deinterleave_fours(self.0, next.0).map(Self);
        fn pick(self, places: Self) -> Self = Self::each(|at| self.0[places.0[at] as usize % 4]);
        fn load_places(places: &[u32]) -> Self = Self::each(|at| (places[at] as i32).into());
    }

    #[inline(always)]
    fn load_padded<T: Pod>(values: &[T]) -> Self {
        Self::each(|at| values.get(at).map_or(0, |&value| cast(value)))
    }
}

#[inline(always)]
fn interleave_fours<T>([a, c, e, g]: [T; 4], [b, d, f, h]: [T; 4]) -> [[T; 4]; 2] {
    [[a, b, c, d], [e, f, g, h]]
}

#[inline(always)]
fn deinterleave_fours<T>([a, b, c, d]: [T; 4], [e, f, g, h]: [T; 4]) -> [[T; 4]; 2] {
    [[a, c, e, g], [b, d, f, h]]
}

/// Only the table of routines for an instruction set may use that set's vector type. The table is
/// handed out only if the processor has the set, which is what makes these methods sound.
#[cfg(target_arch = "x86_64")]
pub mod x86 {
    use std::arch::x86_64::*;

    use super::{Pod, Vector, cast, replace};

    #[derive(Clone, Copy)]
    pub struct Avx2(__m256i);

    #[derive(Clone, Copy)]
    pub struct Avx512(__m512i);

    macro_rules! intrinsics {
        ($(fn $name:ident($($arguments:tt)*) -> $result:ty = $body:expr;)*) => {
            // SAFETY: the processor has the instructions, as the module says.
            methods! { $(fn $name($($arguments)*) -> $result = unsafe { $body };)* }
        };
    }

    impl Vector for Avx2 {
        type Lanes = __m256i;

        methods! {
            fn from_lanes(lanes: __m256i) -> Self = Self(lanes);
            fn lanes(self) -> __m256i = self.0;
        }

        intrinsics! {
            fn splat(bits: u32) -> Self = Self(_mm256_set1_epi32(bits as i32));
            fn add(self, other: Self) -> Self = Self(_mm256_add_epi32(self.0, other.0));
            fn sub(self, other: Self) -> Self = Self(_mm256_sub_epi32(self.0, other.0));
            fn without(self, other: Self) -> Self = Self(_mm256_andnot_si256(other.0, self.0));
            fn shift_right(self, count: u32) -> Self = Self(_mm256_srav_epi32(self.0, Self::splat(count).0));
            fn add_floats(self, other: Self) -> Self = Self(cast(_mm256_add_ps(cast(self.0), cast(other.0))));
            fn mul_add(self, factor: Self, addend: Self) -> Self =
                Self(cast(_mm256_fmadd_ps(cast(self.0), cast(factor.0), cast(addend.0))));
            fn delayed(self, carry: &mut Self) -> Self = {
                let rotated = self.pick(Self(_mm256_setr_epi32(7, 0, 1, 2, 3, 4, 5, 6)));
                Self(_mm256_blend_epi32::<1>(rotated.0, replace(carry, rotated).0))
            };
            fn interleave(self, odd: Self) -> [Self; 2] = {
                let (low, high) = (_mm256_unpacklo_epi32(self.0, odd.0), _mm256_unpackhi_epi32(self.0, odd.0));
                [Self(_mm256_permute2x128_si256::<0x20>(low, high)), Self(_mm256_permute2x128_si256::<0x31>(low, high))]
            };
            fn deinterleave(self, next: Self) -> [Self; 2] = {
                let even = _mm256_shuffle_ps::<0x88>(cast(self.0), cast(next.0));
                let odd = _mm256_shuffle_ps::<0xDD>(cast(self.0), cast(next.0));
                [Self(_mm256_permute4x64_epi64::<0xD8>(cast(even))), Self(_mm256_permute4x64_epi64::<0xD8>(cast(odd)))]
            };
            fn pick(self, places: Self) -> Self = Self(_mm256_permutevar8x32_epi32(self.0, places.0));
        }

        #[inline(always)]
        fn load_padded<T: Pod>(values: &[T]) -> Self {
            let values: &[i32] = bytemuck::cast_slice(values);
            let count = Self::splat(values.len().min(Self::LANES) as u32);
            // SAFETY: as above, and the mask leaves out the lanes past the end.
            unsafe {
                let inside = _mm256_cmpgt_epi32(count.0, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
                Self(_mm256_maskload_epi32(values.as_ptr(), inside))
            }
        }
    }

    impl Vector for Avx512 {
        type Lanes = __m512i;

        methods! {
            fn from_lanes(lanes: __m512i) -> Self = Self(lanes);
            fn lanes(self) -> __m512i = self.0;
        }

        intrinsics! {
            fn splat(bits: u32) -> Self = Self(_mm512_set1_epi32(bits as i32));
            fn add(self, other: Self) -> Self = Self(_mm512_add_epi32(self.0, other.0));
            fn sub(self, other: Self) -> Self = Self(_mm512_sub_epi32(self.0, other.0));
            fn without(self, other: Self) -> Self = Self(_mm512_andnot_si512(other.0, self.0));
            fn shift_right(self, count: u32) -> Self = Self(_mm512_srav_epi32(self.0, Self::splat(count).0));
            fn add_floats(self, other: Self) -> Self = Self(cast(_mm512_add_ps(cast(self.0), cast(other.0))));
            fn mul_add(self, factor: Self, addend: Self) -> Self =
                Self(cast(_mm512_fmadd_ps(cast(self.0), cast(factor.0), cast(addend.0))));
            fn delayed(self, carry: &mut Self) -> Self = Self(_mm512_alignr_epi32::<15>(self.0, replace(carry, self).0));
            fn interleave(self, odd: Self) -> [Self; 2] = {
                let low = Self(_mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23));
                let high = low.add(Self::splat(8));
                [Self(_mm512_permutex2var_epi32(self.0, low.0, odd.0)), Self(_mm512_permutex2var_epi32(self.0, high.0, odd.0))]
            };
            fn deinterleave(self, next: Self) -> [Self; 2] = {
                let even = Self(_mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30));
                let odd = even.add(Self::splat(1));
                [Self(_mm512_permutex2var_epi32(self.0, even.0, next.0)), Self(_mm512_permutex2var_epi32(self.0, odd.0, next.0))]
            };
            fn pick(self, places: Self) -> Self = Self(_mm512_permutexvar_epi32(places.0, self.0));
        }

        #[inline(always)]
        fn load_padded<T: Pod>(values: &[T]) -> Self {
            let values: &[i32] = bytemuck::cast_slice(values);
            let inside = (1u32 << values.len().min(Self::LANES)) - 1;
            // SAFETY: as above, and the mask leaves out the lanes past the end.
            Self(unsafe { _mm512_maskz_loadu_epi32(inside as u16, values.as_ptr()) })
        }
    }
}
