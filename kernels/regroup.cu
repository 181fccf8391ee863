// Prepares decoded samples for code-blocks of another size, as src/backend/cpu/transcode/blocks.rs
// does. The tables mirror src/backend/gpu/transcode/jobs.rs.
#include "stopwatch.cuh"
#include "warp.cuh"

constexpr uint32_t MIXED_PLANES = ~0u;

struct __align__(8) RegroupJob {
    uint32_t corner, stride;
    uint32_t x0, y0;
    uint32_t first_depth, depths_across;
    uint16_t width, height;
    uint8_t source_log2[2];
    uint8_t reversible;
    uint8_t is_long;
};
static_assert(sizeof(RegroupJob) == 32, "the host's layout");

struct Depth {
    uint16_t plane, passes;
};

struct RegroupParams : Timed {
    const RegroupJob *jobs;
    const Depth *depths;
    uint32_t *arena;
    uint32_t *planes;
    uint64_t count;
};

// `Word` is unsigned, and as wide as the block's coefficients.
template <typename Word> __device__ __forceinline__ void regroup(const RegroupParams &params, const RegroupJob &job, uint32_t warp) {
    constexpr Word TOP = Word(1) << (8 * sizeof(Word) - 1);
    // A magnitude that is known down to the bit-plane `plane`, in units of that bit-plane.
    struct Known {
        Word magnitude;
        uint32_t plane;
    };
    const auto for_each_sample = [&](auto visit) {
        for (uint32_t index = lane_id(); index < uint32_t(job.width) * job.height; index += WARP) {
            const uint32_t x = index % job.width, y = index / job.width;
            Word &sample = reinterpret_cast<Word *>(params.arena + (job.corner + y * job.stride))[x];
            if (sample == 0) continue;
            const uint32_t column = (job.x0 + x) >> job.source_log2[0], row = (job.y0 + y) >> job.source_log2[1];
            const Depth depth = params.depths[job.first_depth + row * job.depths_across + column];
            const Word magnitude = sample & TOP ? 0 - sample : sample;
            // After SigProp, the lowest bit of a magnitude above 1 has not been coded, and is only
            // the reconstruction midpoint.
            const uint32_t unknown = depth.passes == 2 && magnitude > 1;
            visit(sample, Known{magnitude >> unknown, depth.plane + unknown});
        }
    };

    uint32_t lowest = MIXED_PLANES, highest = 0;
    for_each_sample([&](Word &, Known known) {
        lowest = min(lowest, known.plane);
        highest = max(highest, known.plane);
    });
    for (int distance = 1; distance < WARP; distance *= 2) {
        lowest = min(lowest, __shfl_xor_sync(ALL_LANES, lowest, distance));
        highest = max(highest, __shfl_xor_sync(ALL_LANES, highest, distance));
    }
    const bool are_mixed = lowest < highest;
    if (lane_id() == 0) params.planes[warp] = !are_mixed ? highest : job.reversible ? 0 : MIXED_PLANES;
    for_each_sample([&](Word &sample, Known known) {
        Word magnitude = known.magnitude;
        if (are_mixed) {
            // Use the integer that a decoder reconstructs for the 5/3 wavelet: the midpoint of the
            // possible values. If that does not fit, it saturates, and the host then refuses the
            // block.
            const bool fits = top_bit(magnitude) + known.plane + 2 < 8 * sizeof(Word);
            magnitude = fits ? (2 * magnitude + 1) << known.plane >> 1 : TOP - 1;
        }
        sample = sample & TOP ? 0 - magnitude : magnitude;
    });
}

// Brings all samples of each new block to one bit-plane, and writes that plane to `planes`. A 9/7
// block for which this is impossible gets MIXED_PLANES.
extern "C" __global__ void __launch_bounds__(128) regroup_blocks(const RegroupParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.count) return;
    const RegroupJob job = params.jobs[warp];
    job.is_long ? regroup<uint64_t>(params, job, warp) : regroup<uint32_t>(params, job, warp);
}
