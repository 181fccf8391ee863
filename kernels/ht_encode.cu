// The HT block encoder's kernels, the inverse of T.814 clause 7, with a warp for each block. They
// write the same bytes as src/backend/cpu/encode/.
#include "ht_encode_cleanup.cuh"
#include "ht_encode_refinement.cuh"

constexpr int THREADS = 128;
constexpr int HISTOGRAM_BINS = 256;
constexpr uint64_t NO_PLACE = ~0ull;

__device__ __forceinline__ uint2 finish_cleanup(BlockEncoder &encoder, const Block &block, const EncodeParams &params) {
    uint32_t largest = encoder.largest_magnitude;
    for (int distance = 1; distance < WARP; distance *= 2) largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
    if (lane_id() == 0) {
        if (largest >> block.band->magnitude_bits != 0) atomicMax(params.results + block.band->image, uint32_t(FAULT_MAGNITUDE));
        if (params.largest) params.largest[block.band->first_warp + block.index] = largest;
    }
    return largest != 0 ? encoder.finish() : make_uint2(0, 0);
}

// Codes each block's cleanup pass. `results` has a fault for each image, and then a length for each
// block.
extern "C" __global__ void __launch_bounds__(THREADS, 7) ht_encode(const EncodeParams params) {
    __shared__ CleanupMemory memories[THREADS / WARP];
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.block_count) return;
    const Block block(params, warp);
    if (block.band->is_long) return;
    const uint32_t units = block.band->slot_units, slot = block.band->first_slot + block.index * units;
    auto *start = reinterpret_cast<uint8_t *>(params.slots + slot);
    BlockEncoder encoder(*params.tables, memories[threadIdx.x / WARP], start, start + units * sizeof(uint4));
    const bool integer = block.band->reversible || params.quantised;
    block.is_narrow ? encoder.code<true>(block, integer, 0) : encoder.code<false>(block, integer, 0);

    const uint2 lengths = finish_cleanup(encoder, block, params);
    if (lane_id() == 0) {
        params.records[warp] = {slot, units, lengths.x, lengths.y};
        params.results[params.image_count + warp] = lengths.x + lengths.y;
    }
}

// Like ht_encode, for blocks whose lowest bit-plane may be coded by SigProp and MagRef. The
// refinement segment's length is the upper half of a block's result. The refinement segments' records
// follow those of all cleanup segments.
extern "C" __global__ void __launch_bounds__(THREADS, 5) ht_encode_refined(const EncodeParams params) {
    __shared__ CleanupMemory memories[THREADS / WARP];
    __shared__ PatchMemory patches[THREADS / WARP];
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.block_count) return;
    const Block block(params, warp);
    const BandJob &band = *block.band;
    if (band.is_long) return;
    const bool integer = band.reversible || params.quantised;
    const float scale = band.scale;
    RefinementEncoder refiner(patches[threadIdx.x / WARP], block.width, block.height, band.causal);
    const bool is_refined = band.passes > 1 && refiner.load([&](uint32_t x, uint32_t y) {
        const uint32_t sample = __ldg(block.corner + (y * block.stride + x));
        return (sample & SIGN) | min(integer ? uint32_t(abs(int(sample))) : float_magnitude(sample, scale), ~SIGN);
    });

    const uint32_t slot = band.first_slot + block.index * band.slot_units, units = band.slot_units - band.refinement_units;
    auto *start = reinterpret_cast<uint8_t *>(params.slots + slot), *middle = start + units * sizeof(uint4);
    CleanupMemory &memory = memories[threadIdx.x / WARP];
    BlockEncoder encoder(*params.tables, memory, start, middle);
    encoder.code<false>(block, integer, is_refined);
    const uint2 cleanup = finish_cleanup(encoder, block, params);
    __syncwarp();
    uint2 refinement = make_uint2(0, 0);
    if (is_refined) refinement = refiner.code(band.passes > 2, memory.writers, middle, middle + band.refinement_units * sizeof(uint4));

    if (lane_id() != 0) return;
    params.records[warp] = {slot, units, cleanup.x, cleanup.y};
    params.records[params.block_count + warp] = {slot + units, band.refinement_units, refinement.x, refinement.y};
    params.results[params.image_count + warp] = (cleanup.x + cleanup.y) | (refinement.x + refinement.y) << 16;
}

// Quantisation alone, so that it can be timed.
extern "C" __global__ void __launch_bounds__(THREADS) quantise(const EncodeParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.block_count) return;
    const Block block(params, warp);
    if (block.band->reversible) return;
    for (uint32_t y = 0; y < block.height; ++y) {
        uint32_t *row = block.corner + y * block.stride;
        for (uint32_t x = lane_id(); x < block.width; x += WARP) {
            const uint32_t magnitude = min(float_magnitude(row[x], block.band->scale), 1u << 30);
            row[x] = row[x] & SIGN ? 0 - magnitude : magnitude;
        }
    }
}

// Counts quads by their largest scaled coefficient, in the bins of src/plan/encode.rs. `results` has
// a fault for each image, and then a histogram for each image.
extern "C" __global__ void __launch_bounds__(THREADS) count_quads(const EncodeParams params) {
    __shared__ uint32_t histograms[THREADS / WARP][HISTOGRAM_BINS];
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.block_count) return;
    const Block block(params, warp);
    const float scale = block.band->scale;
    uint32_t *histogram = histograms[threadIdx.x / WARP];
    for (int bin = lane_id(); bin < HISTOGRAM_BINS; bin += WARP) histogram[bin] = 0;
    __syncwarp();
    for (PairCursor cursor(block); cursor.number < cursor.count; cursor.advance()) {
        const Pair pair = PairCursor::pair_of<false>(cursor.load<false>());
#pragma unroll
        for (uint32_t q = 0; q < 2; ++q) {
            const uint32_t(&quad)[4] = pair.samples[q];
            const uint32_t largest = max(max(quad[0] & ~SIGN, quad[1] & ~SIGN), max(quad[2] & ~SIGN, quad[3] & ~SIGN));
            const int bin = int(__float_as_uint(__fmul_rn(__uint_as_float(largest), scale)) >> 20) - ((127 - 8) << 3);
            if (cursor.has_quad(q)) atomicAdd(histogram + max(0, min(bin, HISTOGRAM_BINS - 1)), 1u);
        }
    }
    __syncwarp();
    uint32_t *total = params.results + params.image_count + HISTOGRAM_BINS * block.band->image;
    for (int bin = lane_id(); bin < HISTOGRAM_BINS; bin += WARP) {
        if (histogram[bin] != 0) atomicAdd(total + bin, histogram[bin]);
    }
}

// Copies whole words where it can. It may read up to the end of the word after the last byte.
__device__ __forceinline__ void copy_bytes(uint8_t *to, const uint8_t *from, uint32_t count) {
    const uint32_t head = min(count, uint32_t(0 - reinterpret_cast<uintptr_t>(to)) % 4), words = (count - head) / 4;
    const uint32_t tail = head + 4 * words + lane_id(), skipped = reinterpret_cast<uintptr_t>(from + head) % 4;
    if (uint32_t(lane_id()) < head) to[lane_id()] = __ldg(from + lane_id());
    if (tail < count) to[tail] = __ldg(from + tail);
    const auto *source = reinterpret_cast<const uint32_t *>(from + head - skipped);
#pragma unroll 4
    for (uint32_t i = lane_id(); i < words; i += WARP) {
        reinterpret_cast<uint32_t *>(to + head)[i] = __funnelshift_r(__ldg(source + i), __ldg(source + i + 1), 8 * skipped);
    }
}

// Moves each block to its place in its file.
extern "C" __global__ void __launch_bounds__(THREADS) gather_blocks(const GatherParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.block_count) return;
    const uint64_t place = params.places[warp];
    if (place == NO_PLACE) return;
    uint8_t *to = params.files + place;
    for (uint32_t segment = 0; segment <= params.has_refinement; ++segment) {
        const BlockRecord record = params.records[segment * params.block_count + warp];
        const uint4 *slot = params.slots + record.slot;
        copy_bytes(to, reinterpret_cast<const uint8_t *>(slot), record.prefix);
        copy_bytes(to + record.prefix, reinterpret_cast<const uint8_t *>(slot + record.slot_units) - record.suffix, record.suffix);
        to += record.prefix + record.suffix;
    }
}
