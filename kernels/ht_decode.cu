// The HT block decoder's kernels (T.814 clause 7).
#include "ht_narrow.cuh"
#include "ht_serial.cuh"

extern "C" __global__ void __launch_bounds__(QUAD_THREADS) ht_decode_quads(const BlockParams params) {
    __shared__ PhaseMemory shared_phase;
    __shared__ QuadMemory shared_memory;
    const Stopwatch stopwatch(params);
    decode_serial_parts<false>(params, shared_phase, shared_memory);
}

constexpr int SAMPLE_THREADS = 128;

// MagSgn and dequantisation.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS, 12) ht_decode_samples(const BlockParams params) {
    __shared__ uint32_t rings[SAMPLE_THREADS / WARP][MAGSGN_RING_WORDS + REPEATED_WORDS];
    __shared__ NarrowMemory narrow_memories[SAMPLE_THREADS / WARP];
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.count) return;
    const DeviceBlock block = params.blocks[warp];
    if (block.storage == LONG) return;
    const uint8_t *cleanup = params.payload + block.offsets[0];
    // Prefetch the quads' words and the MagSgn bytes. Otherwise each of the loads that follow would
    // wait for memory in turn.
    if (block.passes > 0 && 8 * uint32_t(lane_id()) < BlockShape(block).quad_runs()) prefetch(params.scratch + block.scratch + 8 * lane_id());
    if (block.passes > 0 && 128 * lane_id() < block.lengths[0]) prefetch(cleanup + 128 * lane_id());
    const uint32_t suffix = block.passes > 0 ? suffix_length(cleanup, block.lengths[0]) : 0;
    if (suffix == 0 && block.storage != WIDE) return NarrowColumns<true>(block, params.arena, lane_id()).clear();
    if (suffix == 0) {
        const BlockShape shape(block);
        const QuadWriter writer(block, params.arena);
        for (uint32_t y = 0; y < shape.quads_down; ++y) {
            for (uint32_t x = lane_id(); x < shape.quads_across; x += WARP) writer.write(x, y, {0, 0, 0, 0});
        }
        return;
    }

    MagSgnBits bits(cleanup, block.lengths[0] - suffix, rings[threadIdx.x / WARP]);
    uint32_t fault;
    if (block.storage != WIDE) {
        NarrowMemory &memory = narrow_memories[threadIdx.x / WARP];
        const bool is_plain = block.storage == NARROW && (block.passes == 1 || params.refines_apart);
        fault = is_plain ? decode_narrow<false>(block, params, bits, memory) : decode_narrow<true>(block, params, bits, memory);
    } else if (block.roi_shift > 0 || block.width > 2 * WARP || params.unfused) {
        fault = block.reversible ? decode_samples<true, true>(block, params, bits)
                                 : decode_samples<false, true>(block, params, bits);
    } else if (block.passes > 1) {
        fault = block.reversible ? decode_samples<true, false, true>(block, params, bits)
                                 : decode_samples<false, false, true>(block, params, bits);
    } else {
        fault = block.reversible ? decode_samples<true, false>(block, params, bits)
                                 : decode_samples<false, false>(block, params, bits);
    }
    if (fault != 0 && lane_id() == 0) params.results->report(block, BlockFault(fault));
}

// Adds the refinement bits to narrow blocks, if `refines_apart` has left that to this kernel. A warp
// checks up to 32 blocks at once, since most may not be refined. Its blocks lie far apart in the
// table, which spreads the refined ones evenly over the warps.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS) ht_refine_samples(const BlockParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id(), warps = gridDim.x * (SAMPLE_THREADS / WARP), own = warp + lane_id() * warps;
    const auto is_refined = [&](const DeviceBlock &block) {
        return block.is_narrow() && block.passes > 1 && suffix_length(params.payload + block.offsets[0], block.lengths[0]) > 0;
    };
    uint32_t left = __ballot_sync(ALL_LANES, own < params.count && is_refined(params.blocks[own]));
    for (; left != 0; left &= left - 1) {
        const DeviceBlock block = params.blocks[warp + (__ffs(left) - 1) * warps];
        refine_narrow(block, params);
    }
}

// Dequantisation alone, so that it can be timed.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS) dequantise(const BlockParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.count) return;
    const DeviceBlock block = params.blocks[warp];
    if (block.storage == LONG) return;
    const Dequantiser dequantiser(block);
    for (uint32_t y = 0; y < block.height; ++y) {
        uint32_t *row = params.arena + (block.target + y * block.stride);
        for (uint32_t x = lane_id(); x < block.width; x += WARP) {
            const uint32_t t = row[x] & ~SIGN;
            const bool negative = row[x] & SIGN;
            row[x] = block.reversible ? dequantiser.coefficient<true, true>(t, negative)
                                      : dequantiser.coefficient<false, true>(t, negative);
        }
    }
}
