// The HT block decoder's kernels.
#include "ht_narrow.cuh"
#include "ht_refine.cuh"

// MEL, VLC, SigProp and MagRef: all that is serial within a block.
extern "C" __global__ void __launch_bounds__(QUAD_THREADS) ht_decode_quads(const BlockParams params) {
    __shared__ union {
        CleanupTables cleanup;
        RefinementMemory refinement;
    } shared_phase;
    __shared__ QuadMemory shared_memory;
    static_assert(sizeof shared_phase + sizeof shared_memory == 34560, "the host counts on it");
    const Stopwatch stopwatch(params);
    const long long started = clock64();
    auto &phase = *kept_in_a_register(&shared_phase);
    QuadMemory &memory = *kept_in_a_register(&shared_memory);
    load_table(phase.cleanup, params.tables->cleanup);

    const uint32_t index = warp_id() * params.blocks_per_warp + lane_id();
    const bool has_block = lane_id() < int(params.blocks_per_warp) && index < params.count;
    const DeviceBlock &block = params.blocks[has_block ? index : 0];
    const uint8_t *cleanup = params.payload + block.offsets[0];
    const uint32_t length = block.lengths[0], passes = has_block ? block.passes : 0;
    const uint32_t suffix = passes > 0 ? suffix_length(cleanup, length) : 0;
    const BlockShape shape(block);
    const bool has_whole_runs = __all_sync(ALL_LANES, suffix == 0 || shape.quads_across % 8 == 0);
    __syncthreads();

    uint4 *scratch = params.scratch + block.scratch;
    if (suffix > 0) {
        QuadDecoder decoder(cleanup + (length - suffix), suffix, phase.cleanup, memory);
        const bool is_intact = has_whole_runs ? decoder.decode<true>(shape, scratch) : decoder.decode<false>(shape, scratch);
        if (!is_intact) params.results->report(block, FAULT_VLC_OVERRUN);
    } else if (passes > 0) {
        params.results->report(block, FAULT_SUFFIX_LENGTH);
    }
    if (!params.has_refinement) return;

    __syncthreads();
    const long long cleaned = clock64();
    load_table(phase.refinement.tables, params.tables->refinement);
    __syncthreads();
    if (suffix > 0 && passes > 1) Refiner(block, params.payload, memory, phase.refinement).refine(scratch);
    __syncwarp();
    if (lane_id() != 0) return;
    params.results->cleanup.add(cleaned - started);
    params.results->all.add(clock64() - started);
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
    const uint8_t *cleanup = params.payload + block.offsets[0];
    // The loads that follow would each wait for memory in turn.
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

// Adds the refinement of narrow blocks, where `refines_apart` has left it out. A warp looks at up to
// 32 blocks at once, since most may have none. They lie far apart, which shares the rest out evenly.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS) ht_refine_samples(const BlockParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id(), warps = gridDim.x * (SAMPLE_THREADS / WARP), own = warp + lane_id() * warps;
    const auto is_refined = [&](const DeviceBlock &block) {
        return block.storage != WIDE && block.passes > 1 && suffix_length(params.payload + block.offsets[0], block.lengths[0]) > 0;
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
