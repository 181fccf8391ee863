// The HT block encoder for long coefficients, of 64 bits, with a warp for each block. It is the
// inverse of T.814 clause 7.
#include "ht_encode_cleanup.cuh"
#include "ht_encode_refinement.cuh"

constexpr int THREADS = 128;

// Codes the blocks that ht_encode and ht_encode_refined leave out, with results like theirs. The
// upper words of the largest magnitudes follow the lower words of all blocks.
extern "C" __global__ void __launch_bounds__(THREADS) ht_encode_long(const EncodeParams params) {
    __shared__ CleanupMemory memories[THREADS / WARP];
    __shared__ PatchMemory patches[THREADS / WARP];
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.block_count) return;
    const Block block(params, warp);
    const BandJob &band = *block.band;
    if (!band.is_long) return;
    RefinementEncoder refiner(patches[threadIdx.x / WARP], block.width, block.height, band.causal);
    // Refinement needs only the sign, the lowest bit, and whether any other is set.
    const bool is_refined = band.passes > 1 && refiner.load([&](uint32_t x, uint32_t y) {
        const uint64_t sample = block.long_sample(x, y), magnitude = long_magnitude(sample);
        return uint32_t(sample >> 63 << 31 | (magnitude > 1 ? 2 : 0) | (magnitude & 1));
    });

    const uint32_t slot = band.first_slot + block.index * band.slot_units, units = band.slot_units - band.refinement_units;
    auto *start = reinterpret_cast<uint8_t *>(params.slots + slot), *middle = start + units * sizeof(uint4);
    CleanupMemory &memory = memories[threadIdx.x / WARP];
    BlockEncoder encoder(*params.tables, memory, start, middle);
    const uint64_t largest = encoder.code_long(block, is_refined);
    const bool is_refused = largest >> band.magnitude_bits != 0;
    uint2 cleanup = make_uint2(0, 0), refinement = make_uint2(0, 0);
    if (largest != 0 && !is_refused) cleanup = encoder.finish();
    __syncwarp();
    if (is_refined) refinement = refiner.code(band.passes > 2, memory.writers, middle, middle + band.refinement_units * sizeof(uint4));

    if (lane_id() != 0) return;
    if (is_refused) atomicMax(params.results + band.image, uint32_t(FAULT_MAGNITUDE));
    if (params.largest) params.largest[warp] = uint32_t(largest), params.largest[params.block_count + warp] = uint32_t(largest >> 32);
    params.records[warp] = {slot, units, cleanup.x, cleanup.y};
    if (params.has_refinement) params.records[params.block_count + warp] = {slot + units, band.refinement_units, refinement.x, refinement.y};
    params.results[params.image_count + warp] = (cleanup.x + cleanup.y) | (refinement.x + refinement.y) << 16;
}
