// Intrinsics that concern one thread, with the GPU's results at the edges of their ranges.
#pragma once

#include <math.h>
#include <stdint.h>

#include <type_traits>

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }

inline unsigned __brev(unsigned x) {
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    x = (x & 0x0F0F0F0F) << 4 | (x >> 4 & 0x0F0F0F0F);
    return __builtin_bswap32(x);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    uint64_t bytes = uint64_t{high} << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) {
        result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
    }
    return result;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
    return (uint64_t{high} << 32 | low) << (shift < 32 ? shift : 32) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
    return (uint64_t{high} << 32 | low) >> (shift < 32 ? shift : 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return __funnelshift_lc(low, high, shift & 31);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return __funnelshift_rc(low, high, shift & 31);
}

template <class T>
inline T __ldg(const T* address) {
    return *address;
}

// Mixed signs compare as unsigned, as in CUDA's overloads.
template <class A, class B>
inline auto min(A a, B b) {
    decltype(a + b) x = a, y = b;
    if constexpr (std::is_floating_point_v<decltype(x)>) return fmin(x, y);
    else return x < y ? x : y;
}
template <class A, class B>
inline auto max(A a, B b) {
    decltype(a + b) x = a, y = b;
    if constexpr (std::is_floating_point_v<decltype(x)>) return fmax(x, y);
    else return x > y ? x : y;
}

// Threads switch only at barriers and warp intrinsics, so these are atomic as they stand.
#define SIM_ATOMIC(name, result)                             \
    template <class T>                                       \
    inline T name(T* address, std::common_type_t<T> value) { \
        static_assert(sizeof(T) >= 4);                       \
        T old = *address;                                    \
        *address = result;                                   \
        return old;                                          \
    }
SIM_ATOMIC(atomicAdd, old + value)
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicAnd, old & value)
SIM_ATOMIC(atomicMin, min(old, value))
SIM_ATOMIC(atomicMax, max(old, value))
SIM_ATOMIC(atomicExch, value)
#undef SIM_ATOMIC

inline float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __int2float_rn(int x) { return static_cast<float>(x); }
inline float __uint2float_rn(unsigned x) { return static_cast<float>(x); }

// The GPU saturates, and turns NaN into 0.
inline int __float2int_rz(float x) {
    if (x != x) return 0;
    return x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? INT32_MIN : static_cast<int>(x);
}
inline unsigned __float2uint_rz(float x) {
    return x >= 0x1p32f ? UINT32_MAX : x > 0 ? static_cast<unsigned>(x) : 0;
}
inline int __float2int_rn(float x) { return __float2int_rz(__builtin_rintf(x)); }
inline unsigned __float2uint_rn(float x) { return __float2uint_rz(__builtin_rintf(x)); }

inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
