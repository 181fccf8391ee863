// The arithmetic of the reversible and the irreversible path (T.800 Annexes F and G).
// src/backend/cpu/filter.rs does the same operations in the same order, so both back ends give the
// same pixels.
#pragma once

#include <stdint.h>

// The 5/3 wavelet and RCT. Sums are unsigned, because damaged data can overflow.
template <typename Unsigned, typename Signed> struct Reversible {
    using Sample = Unsigned;
    // The number of pairs of lifting steps. An output also depends on this many pairs of samples
    // ahead of it.
    static constexpr int REACH = 1;

    // Undoes one lifting step. Even steps change low-pass samples, odd ones high-pass samples.
    static __device__ __forceinline__ Sample unlift(int step, Sample own, Sample before, Sample after) {
        return step == 0 ? own - (Signed(before + after + 2) >> 2) : own + (Signed(before + after) >> 1);
    }

    // Does one lifting step. Even steps change high-pass samples, odd ones low-pass samples.
    static __device__ __forceinline__ Sample lift(int step, Sample own, Sample before, Sample after) {
        return step == 0 ? own - (Signed(before + after) >> 1) : own + (Signed(before + after + 2) >> 2);
    }

    static __device__ __forceinline__ Sample negated(Sample sample) { return 0 - sample; }

    static __device__ __forceinline__ void to_ycbcr(Sample &red, Sample &green, Sample &blue) {
        const Sample cb = blue - green, cr = red - green;
        red = green + (Signed(cb + cr) >> 2), green = cb, blue = cr;
    }

    static __device__ __forceinline__ void to_rgb(Sample &y, Sample &cb, Sample &cr) {
        const Sample green = y - (Signed(cb + cr) >> 2), blue = green + cb;
        y = green + cr, cb = green, cr = blue;
    }
};

using Long = Reversible<uint64_t, int64_t>;

struct Integer : Reversible<uint32_t, int> {
    static __device__ __forceinline__ Sample from_bits(uint32_t bits) { return bits; }
    static __device__ __forceinline__ uint32_t to_bits(Sample sample) { return sample; }

    // Extracts an unsigned sample from `packed`, and subtracts `shift`. `field` is a __byte_perm
    // selector: it takes the sample's bytes from `packed`, and the other bytes from the same
    // positions of the second operand.
    static __device__ __forceinline__ Sample from_field(uint32_t packed, uint32_t field, int shift) {
        return __byte_perm(packed, 0, field) - shift;
    }

    static __device__ __forceinline__ Sample from_narrow(int16_t value, float) { return int(value); }
    static __device__ __forceinline__ uint32_t to_narrow(Sample sample, float) { return sample; }

    // The nearest integer within the bounds, plus `shift`, which has to be even. Only the result's
    // low 16 bits are valid.
    static __device__ __forceinline__ uint32_t round(Sample sample, int low, int high, int shift) {
        return min(max(int(sample), low), high) + shift;
    }
};

// The 9/7 wavelet and ICT.
struct Float {
    using Sample = float;
    static constexpr int REACH = 2;
    // 1.5 * 2^23. Adding it leaves the nearest integer in the low bits.
    static constexpr float ROUNDER = 12582912.0f;

    static __device__ __forceinline__ Sample from_bits(uint32_t bits) { return __uint_as_float(bits); }
    static __device__ __forceinline__ uint32_t to_bits(Sample sample) { return __float_as_uint(sample); }

    static __device__ __forceinline__ float weight(int step) {
        return step == 0 ? -1.5861343f : step == 1 ? -0.052980117f : step == 2 ? 0.8829111f : 0.44350687f;
    }

    static __device__ __forceinline__ Sample unlift(int step, Sample own, Sample before, Sample after) {
        return __fmaf_rn(__fadd_rn(before, after), -weight(3 - step), own);
    }

    static __device__ __forceinline__ Sample lift(int step, Sample own, Sample before, Sample after) {
        return __fmaf_rn(__fadd_rn(before, after), weight(step), own);
    }

    // The sample is inserted as the low bits of ROUNDER's mantissa, which is faster than a
    // conversion.
    static __device__ __forceinline__ Sample from_field(uint32_t packed, uint32_t field, int shift) {
        return __fadd_rn(__uint_as_float(__byte_perm(packed, __float_as_uint(ROUNDER), field)), -(ROUNDER + float(shift)));
    }

    static __device__ __forceinline__ Sample from_narrow(int16_t value, float scale) { return __fmul_rn(float(value), scale); }

    // Quantises to 16 bits. A value that does not fit saturates, and so is still too large for its
    // subband.
    static __device__ __forceinline__ uint32_t to_narrow(Sample sample, float scale) {
#ifdef __CUDA_ARCH__
        int16_t quantised;
        asm("cvt.rzi.s16.f32 %0, %1;" : "=h"(quantised) : "f"(__fmul_rn(sample, scale)));
        return uint16_t(quantised);
#else
        return max(INT16_MIN, min(INT16_MAX, __float2int_rz(__fmul_rn(sample, scale))));
#endif
    }

    static __device__ __forceinline__ Sample negated(Sample sample) { return -sample; }

    static __device__ __forceinline__ void to_ycbcr(Sample &red, Sample &green, Sample &blue) {
        const Sample y = __fmaf_rn(blue, 0.114f, __fmaf_rn(green, 0.587f, __fmul_rn(red, 0.299f)));
        green = __fmul_rn(__fsub_rn(blue, y), 0.5643341f), blue = __fmul_rn(__fsub_rn(red, y), 0.7132668f), red = y;
    }

    static __device__ __forceinline__ void to_rgb(Sample &y, Sample &cb, Sample &cr) {
        const Sample green = __fmaf_rn(cr, -0.7141363f, __fmaf_rn(cb, -0.3441363f, y));
        const Sample blue = __fmaf_rn(cb, 1.772f, y);
        y = __fmaf_rn(cr, 1.402f, y), cb = green, cr = blue;
    }

    static __device__ __forceinline__ uint32_t round(Sample sample, int low, int high, int shift) {
        return __float_as_uint(__fadd_rn(fminf(fmaxf(sample, float(low)), float(high)), ROUNDER + float(shift)));
    }
};
