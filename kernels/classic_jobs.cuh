// What the kernels for Part 1 blocks read. It mirrors src/backend/gpu/decode/classic.rs and
// src/codestream/classic_tables.rs, where the fields are explained.
#pragma once

#include "jobs.cuh"
#include "warp.cuh"

enum Mode : uint32_t {
    MODE_BYPASS = 0x01,
    MODE_RESET = 0x02,
    MODE_TERMINATE_ALL = 0x04,
    MODE_CAUSAL = 0x08,
    MODE_SEGMENT_MARKS = 0x20,
};

enum Output : uint8_t { FLOATS, INTEGERS, QUANTISED, LONG_INTEGERS, LONG_QUANTISED };

struct __align__(16) ClassicTables {
    uint2 successors[94];
    uint32_t first_states[20];
    uint8_t significance[3][512];
    uint8_t sign[256];
};

struct __align__(16) ClassicPiece {
    uint64_t offset;
    uint32_t length;
    uint32_t first_pass;
};

struct __align__(16) ClassicBlock {
    uint64_t file_offset;
    uint32_t first_piece;
    uint32_t piece_count;
    uint32_t target;
    uint32_t stride;
    uint32_t scratch;
    uint32_t image;
    float scale;
    uint16_t width;
    uint16_t height;
    uint8_t passes;
    uint8_t planes;
    uint8_t modes;
    uint8_t contexts;
    uint8_t plane;
    uint8_t roi_shift;
    Output output;
    uint8_t lanes;
};
static_assert(sizeof(ClassicBlock) == 48, "the host's layout");

struct __align__(8) ClassicWarp {
    uint32_t first_block;
    uint16_t lanes;
    uint16_t planes;
};

struct ClassicParams : Timed {
    const ClassicBlock *blocks;
    const ClassicWarp *warps;
    const ClassicPiece *pieces;
    const uint8_t *payload;
    const ClassicTables *tables;
    uint32_t *scratch;
    uint32_t *arena;
    Results *results;
    uint32_t warp_count;
    uint32_t block_count;
};

// A block's decoding state in scratch memory. It has several layers, each with a word for every patch
// of 4×4 samples. A word has a byte for each column, and each nibble of that byte has a bit for each
// row. So the order of the bits is the order in which the samples are coded.
//
// The blocks of a warp interleave their words, so that the lanes' loads coalesce.
struct Patches {
    // The first layer. Low nibbles say which samples are significant, and high nibbles which are
    // negative.
    uint32_t *signs;
    uint32_t across, stripes;
    // The distances in words between patches, stripes and layers.
    uint32_t step, stripe_step, layer_step;

    __device__ __forceinline__ Patches(const ClassicBlock &block, uint32_t *scratch)
        : signs(scratch + block.scratch), across((block.width + 3) / 4), stripes((block.height + 3) / 4),
          step(block.lanes), stripe_step(step * across), layer_step(stripe_step * stripes) {}

    // The second layer. Low nibbles say which samples this bit-plane's significance pass has coded,
    // and high nibbles which have been refined before.
    __device__ __forceinline__ uint32_t *marks() const { return signs + layer_step; }

    // The layer for one bit-plane of the magnitudes. `plane` counts from the lowest bit-plane in
    // which the block has a pass.
    __device__ __forceinline__ uint32_t *bits(uint32_t plane) const { return signs + (2 + plane) * layer_step; }
};
