// MEL, VLC, SigProp and MagRef (T.814 7.3.3 to 7.3.6, 7.4 and 7.5): all the decoding that is serial
// within a block, with a thread for each block.
#pragma once

#include "ht_refine.cuh"

union PhaseMemory {
    CleanupTables cleanup;
    RefinementMemory refinement;
};
static_assert(sizeof(PhaseMemory) + sizeof(QuadMemory) == 34560, "the host counts on it");

template <bool MAY_BE_LONG>
__device__ __forceinline__ void decode_serial_parts(const BlockParams &params, PhaseMemory &shared_phase, QuadMemory &shared_memory) {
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
        QuadDecoder<MAY_BE_LONG> decoder(cleanup + (length - suffix), suffix, phase.cleanup, memory, block.storage == LONG);
        const bool is_intact = !MAY_BE_LONG && has_whole_runs ? decoder.template decode<true>(shape, scratch) : decoder.template decode<false>(shape, scratch);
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
