// The part of CUDA C++ that htscope's kernels use, for a host compiler.
#pragma once

#include <math.h>
#include <stdint.h>

#include <type_traits>

#include "kernel.h"
#include "scalar_intrinsics.h"
#include "warp_intrinsics.h"

#define SIM_VECTORS(name, T)                                                   \
    struct alignas(2 * sizeof(T)) name##2 {                                    \
        T x, y;                                                                \
    };                                                                         \
    struct alignas(4 * sizeof(T)) name##4 {                                    \
        T x, y, z, w;                                                          \
    };                                                                         \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                 \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

SIM_VECTORS(char, signed char)
SIM_VECTORS(uchar, unsigned char)
SIM_VECTORS(short, short)
SIM_VECTORS(ushort, unsigned short)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)
SIM_VECTORS(float, float)

using sim::global_time;

// These come after every include, since system headers use some of the same words.
#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
// Defined away, because other fibers write through such pointers while this one waits at a barrier.
#define __restrict__
// Blocks run one at a time, so they can share static variables. shared_memory.ld gathers those into one
// section, which is poisoned before each block.
#define __shared__ static
#define clock() static_cast<uint32_t>(sim::thread_clock())
#define clock64() static_cast<long long>(sim::thread_clock())
