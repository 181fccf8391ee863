// The HT decoder's look-up tables, which src/backend/gpu/decode/tables.rs derives and explains, and
// the scratch memory through which its kernels pass their results.
#pragma once

#include "jobs.cuh"

constexpr uint32_t MEL_STEP_BITS = 6;

struct __align__(16) CleanupTables {
    uint32_t quad[2][1024];
    uint32_t residual_prefixes[6 * 64], residual_suffixes[6 * 64];
    uint2 mel[13 << MEL_STEP_BITS];
};

struct __align__(16) RefinementTables {
    uint16_t sigprop[4096];
    uint16_t deposit[256];
};

struct DecodeTables {
    CleanupTables cleanup;
    RefinementTables refinement;
};

template <typename Entry> __device__ __forceinline__ uint32_t at_byte(const Entry *table, uint32_t offset) {
    return *reinterpret_cast<const Entry *>(reinterpret_cast<const uint8_t *>(table) + offset);
}

constexpr uint32_t U_OFF = 1 << 8;
constexpr uint32_t CONTEXT_SHIFT = 9;
constexpr uint32_t PAIR_BOTH = 3;
constexpr uint32_t PAIR_FIRST_ROW_BOTH = 4;

// A block's scratch has a vector for each run of eight quads, row by row. Each quad has a 16-bit
// word: bits 0 to 3 are e_k; bits 4 to 7 are e_1 where e_k is set, and rho elsewhere; and the upper
// byte is the residual u.
//
// If the block is refined, a vector for each 16x4 samples follows, with a word for each 4x4 group:
// the bit that SigProp or MagRef gave each sample, then the signs of the newly significant ones.
// Both masks have a nibble for each column, top row lowest.
struct BlockShape {
    uint32_t width, height;
    uint32_t quads_across, quads_down, runs_across;

    __device__ explicit BlockShape(const DeviceBlock &block)
        : width(block.width), height(block.height), quads_across((width + 1) / 2),
          quads_down((height + 1) / 2), runs_across((width + 15) / 16) {}

    __device__ uint32_t quad_runs() const { return runs_across * quads_down; }
};

// The suffix length Scup: the length of a cleanup segment's MEL and VLC bytes (T.814 7.1.1). Returns
// 0 if the segment states an impossible length.
__device__ __forceinline__ uint32_t suffix_length(const uint8_t *cleanup, uint32_t length) {
    const uint32_t suffix = __ldg(cleanup + length - 1) << 4 | (__ldg(cleanup + length - 2) & 15);
    return suffix >= 2 && suffix <= min(length, 4079u) ? suffix : 0;
}
