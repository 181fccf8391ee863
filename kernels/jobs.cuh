// The tables and parameters that the host writes. They mirror src/plan/block.rs and
// src/cuda/jobs.rs, where their fields are explained.
#pragma once

#include <stdint.h>

struct __align__(8) DeviceBlock {
    uint64_t offsets[3];
    uint16_t lengths[3];
    uint8_t passes;
    uint8_t max_exponent;
    uint32_t corner[2];
    uint16_t width;
    uint16_t height;
    float scale;
    uint8_t plane;
    uint8_t roi_shift;
    uint8_t reversible;
    uint8_t causal;
    uint32_t unused;
    uint32_t target;
    uint32_t stride;
    uint32_t scratch;
    uint32_t image;
};
static_assert(sizeof(DeviceBlock) == 72, "the host's layout");

enum BlockFault : uint32_t {
    FAULT_SUFFIX_LENGTH = 1,
    FAULT_VLC_OVERRUN = 2,
    FAULT_STUFFING = 3,
    FAULT_MAGSGN_OVERRUN = 4,
    FAULT_EXPONENT = 5,
};

struct Results {
    unsigned long long cleanup_cycles;
    unsigned long long refinement_cycles;

    __device__ void report(const DeviceBlock &block, BlockFault fault) {
        auto *statuses = reinterpret_cast<unsigned long long *>(this + 1);
        atomicMin(statuses + block.image, static_cast<unsigned long long>(block.offsets[0] << 3 | fault));
    }
};

struct DecodeTables;

struct BlockParams {
    const DeviceBlock *blocks;
    const uint8_t *payload;
    const DecodeTables *tables;
    uint4 *scratch;
    uint32_t *arena;
    Results *results;
    uint32_t count;
    uint32_t blocks_per_warp;
    uint32_t has_refinement;
    uint32_t unused;
};

struct Rect {
    int x0, y0, x1, y1;
};

struct __align__(16) SynthesisJob {
    Rect support;
    Rect window;
    uint32_t sources[4];
    uint64_t output;
    uint64_t output_stride;
    uint32_t source_stride;
    uint32_t sample_stride;
    int level_shift;
    uint8_t bit_depth;
    uint8_t bytes_per_sample;
    uint8_t reversible;
    uint8_t unused;
};
static_assert(sizeof(SynthesisJob) == 80, "the host's layout");

struct JobStart {
    uint32_t first_warp;
    uint32_t job;
};

struct SynthesisParams {
    const SynthesisJob *jobs;
    const JobStart *starts;
    uint32_t *arena;
    uint32_t count;
    uint32_t warps;
    uint32_t rows;
    uint32_t unused;
};
