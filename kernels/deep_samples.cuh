// Converts between floats and the integers that stand for them in a codestream (T.801 K.2.3).
// src/image/float.rs explains the constants and functions.
#pragma once

#include <stdint.h>

constexpr uint32_t HALF_INFINITY = 0x7C00, SINGLE_INFINITY = 0x7F800000u;
constexpr uint32_t MORE_MANTISSA = 13, MORE_BIAS = (127 - 15) << 23, LEAST_NORMAL_HALF = 0x400;
constexpr float SUBNORMALS_PER_UNIT = 1 << 24;

__device__ __forceinline__ int highest_of(uint32_t bit_depth) { return INT32_MAX >> (32 - bit_depth); }

__device__ __forceinline__ int complement_negative(int value, uint32_t bit_depth) { return value ^ (value >> 31 & highest_of(bit_depth)); }

__device__ __forceinline__ uint32_t widen_half(uint32_t half) {
    const uint32_t sign = (half & 0x8000) << 16, magnitude = half & 0x7FFF;
    if (magnitude < LEAST_NORMAL_HALF) return sign | __float_as_uint(__fmul_rn(float(magnitude), 1 / SUBNORMALS_PER_UNIT));
    return sign | (magnitude < HALF_INFINITY ? (magnitude << MORE_MANTISSA) + MORE_BIAS : magnitude << MORE_MANTISSA | SINGLE_INFINITY);
}

// Undoes `widen_half`. The result is meaningless if no half float widens to these bits.
__device__ __forceinline__ uint32_t narrow_single(uint32_t single) {
    const uint32_t magnitude = single & INT32_MAX;
    uint32_t narrowed = __float2uint_rz(__fmul_rn(__uint_as_float(magnitude), SUBNORMALS_PER_UNIT));
    if (magnitude >= MORE_BIAS + (LEAST_NORMAL_HALF << MORE_MANTISSA)) narrowed = (magnitude - MORE_BIAS) >> MORE_MANTISSA;
    if (magnitude >= SINGLE_INFINITY) narrowed = magnitude >> MORE_MANTISSA;
    return single >> 31 << 15 | (narrowed & 0x7FFF);
}
