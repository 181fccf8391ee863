// Small helpers for warps and bits.
#pragma once

#include <stdint.h>

constexpr int WARP = 32;
constexpr uint32_t ALL_LANES = 0xFFFFFFFFu;
constexpr uint32_t SIGN = 1u << 31;
// Masks of the low four bits of each byte, and of the lowest bit of each byte.
constexpr uint32_t NIBBLES = 0x0F0F0F0Fu;
constexpr uint32_t BYTES = 0x01010101u;

__device__ __forceinline__ int lane_id() { return threadIdx.x % WARP; }

// The warp's number in the grid. All lanes have to call this together. The shuffle tells the compiler
// that all lanes get the same number, so it emits no code for divergence.
__device__ __forceinline__ uint32_t warp_id() {
    return __shfl_sync(ALL_LANES, blockIdx.x * (blockDim.x / WARP) + threadIdx.x / WARP, 0);
}

// A mask of the low `count` bits. `count` has to be below 32.
__device__ __forceinline__ uint32_t low_bits(uint32_t count) { return (1u << count) - 1; }

// Shifts by the low five bits of `count`, which saves masking a table entry.
__device__ __forceinline__ uint32_t shift_right(uint32_t value, uint32_t count) {
    return __funnelshift_r(value, 0u, count);
}

// The 32-bit `top_bit`, `at_most_one` and `running_sum` use inline PTX to get one instruction for
// each step. From plain C++ the compiler makes two to four.

// The position of the highest bit that is set, or -1 if none is.
__device__ __forceinline__ int top_bit(uint32_t value) {
#ifdef __CUDA_ARCH__
    asm("bfind.u32 %0, %0;" : "+r"(value));
    return value;
#else
    return 31 - __clz(value);
#endif
}

__device__ __forceinline__ int top_bit(uint64_t value) { return 63 - __clzll(value); }

__device__ __forceinline__ uint32_t at_most_one(uint32_t value) {
#ifdef __CUDA_ARCH__
    asm("min.u32 %0, %0, 1;" : "+r"(value));
    return value;
#else
    return min(value, 1u);
#endif
}

// The sum over this lane and those before it.
__device__ __forceinline__ uint32_t running_sum(uint32_t value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
#ifdef __CUDA_ARCH__
        asm volatile("{ .reg .u32 before; .reg .pred exists; shfl.sync.up.b32 before|exists, %0, %1, 0, -1; @exists add.u32 %0, %0, before; }"
                     : "+r"(value) : "r"(distance));
#else
        const uint32_t before = __shfl_up_sync(ALL_LANES, value, distance);
        if (lane_id() >= distance) value += before;
#endif
    }
    return value;
}

// The index of the last of `entries` whose `first_warp` is not after `warp`. The lanes search
// together.
template <typename Entry> __device__ __forceinline__ uint32_t find_own(const Entry *entries, uint32_t count, uint32_t warp) {
    uint32_t first = 0;
    while (count > 1) {
        const uint32_t step = (count + WARP - 1) / WARP, offset = lane_id() * step;
        const bool reached = offset < count && __ldg(&entries[first + offset].first_warp) <= warp;
        const uint32_t skipped = (__popc(__ballot_sync(ALL_LANES, reached)) - 1) * step;
        first += skipped;
        count = min(step, count - skipped);
    }
    return first;
}

// A byte of 0 or 1 for each bit of a nibble.
__device__ __forceinline__ uint32_t spread_nibble(uint32_t nibble) { return nibble * 0x00204081u & 0x01010101u; }

// A pointer to the long (64-bit) coefficient at the arena index `place`, which counts words.
__device__ __forceinline__ uint64_t *long_at(uint32_t *arena, uint32_t place) { return reinterpret_cast<uint64_t *>(arena + place); }

__device__ __forceinline__ uint64_t long_magnitude(uint64_t coefficient) { return int64_t(coefficient) < 0 ? 0 - coefficient : coefficient; }

// Turns an address into a pointer to global memory. Telling the compiler so spares each access the
// check for other address spaces.
template <typename T> __device__ __forceinline__ T *global(uint64_t address) {
#ifdef __CUDA_ARCH__
    return static_cast<T *>(__cvta_global_to_generic(address));
#else
    return reinterpret_cast<T *>(address);
#endif
}

// Makes the compiler keep a pointer to shared memory in a register. All lanes have to call this
// together. The assembler would otherwise recompute the address at each use, from a special register
// that takes tens of cycles to read.
template <typename T> __device__ __forceinline__ T *kept_in_a_register(T *shared) {
#ifdef __CUDA_ARCH__
    return static_cast<T *>(__cvta_shared_to_generic(__shfl_sync(ALL_LANES, uint32_t(__cvta_generic_to_shared(shared)), lane_id())));
#else
    return shared;
#endif
}

// Loads WORDS words with one instruction. `address` has to be aligned to their total size.
template <int WORDS> __device__ __forceinline__ void load_words(uint32_t *words, const void *address) {
    if constexpr (WORDS == 4) {
        const uint4 vector = __ldg(static_cast<const uint4 *>(address));
        words[0] = vector.x, words[1] = vector.y, words[2] = vector.z, words[3] = vector.w;
    } else if constexpr (WORDS == 2) {
        const uint2 vector = __ldg(static_cast<const uint2 *>(address));
        words[0] = vector.x, words[1] = vector.y;
    } else {
        words[0] = __ldg(static_cast<const uint32_t *>(address));
    }
}

// Starts fetching a line into the L2 cache. It costs no register, unlike an early load.
__device__ __forceinline__ void prefetch(const void *address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#else
    (void)address;
#endif
}

// All threads of the thread block copy a table into shared memory.
template <typename Table> __device__ __forceinline__ void load_table(Table &to, const Table &from) {
    static_assert(sizeof(Table) % sizeof(uint4) == 0, "copied in vectors");
#pragma unroll 8
    for (uint32_t i = threadIdx.x; i < sizeof(Table) / sizeof(uint4); i += blockDim.x) {
        reinterpret_cast<uint4 *>(&to)[i] = __ldg(reinterpret_cast<const uint4 *>(&from) + i);
    }
}

// A U-VLC suffix of this value or more is followed by a four-bit extension, which counts in units of
// 4 (T.814 7.3.6).
constexpr uint32_t LEAST_EXTENDED_SUFFIX = 28;

// The exponent of the MEL coder's run length in each of its 13 states (T.814 7.3.3).
__device__ __forceinline__ uint32_t mel_exponent(int state) { return uint32_t(05433222111000ull >> (3 * state)) & 7; }

// The top bit of each byte whose other bits are all set.
__device__ __forceinline__ uint32_t low_seven_set(uint32_t word) {
    return ((word & 0x7F7F7F7Fu) + 0x01010101u) & 0x80808080u;
}

// The stuffed bits of a word of MagSgn or SigProp: the top bit of each byte that follows 0xFF.
// `before` has the byte before each of the word's bytes.
__device__ __forceinline__ uint32_t stuffed_forwards(uint32_t before) { return low_seven_set(before) & before; }

// The stuffed bits of a word of VLC or MagRef: the top bit of each byte that has its other bits set
// and follows a byte over 0x8F.
__device__ __forceinline__ uint32_t stuffed_backwards(uint32_t word, uint32_t before) {
    return low_seven_set(word) & before & ((before & 0x70707070u) + 0x70707070u);
}

// Takes the bits that are set in `stuffed` out of `word`, and closes the gaps.
__device__ __forceinline__ uint32_t remove_bits(uint32_t word, uint32_t stuffed) {
    while (stuffed != 0) {
        const uint32_t below = low_bits(top_bit(stuffed));
        word = (word & below) | (word >> 1 & ~below);
        stuffed &= below;
    }
    return word;
}
