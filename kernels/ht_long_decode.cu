// The HT block decoder's kernels (T.814 clause 7) for a group that has long coefficients, of 64 bits.
#include "ht_magsgn.cuh"
#include "ht_serial.cuh"

// Runs in place of ht_decode_quads, for all blocks of such a group.
extern "C" __global__ void __launch_bounds__(QUAD_THREADS) ht_decode_long_quads(const BlockParams params) {
    __shared__ PhaseMemory shared_phase;
    __shared__ QuadMemory shared_memory;
    const Stopwatch stopwatch(params);
    decode_serial_parts<true>(params, shared_phase, shared_memory);
}

constexpr int SAMPLE_THREADS = 128;

// Like read_quad, for long coefficients. `kappa_above` is the position of the highest set bit among
// the neighbouring MagSgn values in the row above.
__device__ __forceinline__ void read_long_quad(MagSgnBits &bits, uint32_t word, int kappa_above, uint32_t max_exponent,
                                               uint32_t &largest_bound, uint64_t (&values)[4]) {
    const uint32_t known = word & 15, rho = (word | word >> 4) & 15, top_bits = word >> 4 & known;
    const uint32_t kappa = (rho & (rho - 1)) != 0 ? max(kappa_above, 1) : 1;
    largest_bound = max(largest_bound, kappa + (word >> 8));
    const uint32_t bound = min(kappa + (word >> 8), max_exponent);

    const uint32_t total = __popc(rho) * bound - __popc(known), end = running_sum(total);
    uint32_t start = bits.position + end - total;
    bits.position += __shfl_sync(ALL_LANES, end, WARP - 1);
    bits.fill_to(bits.position);
#pragma unroll
    for (int sample = 0; sample < 4; ++sample) {
        const uint32_t count = (rho >> sample & 1) * bound - (known >> sample & 1);
        const uint2 window = bits.long_window(start);
        const uint64_t top = 1ull << count;
        values[sample] = ((uint64_t(window.y) << 32 | window.x) & (top - 1)) | (top_bits >> sample & 1 ? top : 0);
        start += count;
    }
}

// Refines and dequantises a sample. Bit 0 of `refinement` is the sample's bit from SigProp or MagRef,
// and bit 16 is its sign if it is newly significant.
__device__ __forceinline__ uint64_t finish_sample(const DeviceBlock &block, bool is_significant, uint64_t value, uint32_t refinement) {
    const uint32_t bit = refinement & 1;
    uint64_t t = is_significant ? (value | 1) + 2 : 3 * bit;
    if (is_significant && block.passes > 1) t = 2 * t + 2 * bit - (block.passes == 3);
    const bool is_of_interest = block.roi_shift > 0 && t >> block.roi_shift > 1;
    const uint64_t magnitude = is_of_interest ? t >> block.roi_shift >> 1 : t << block.plane >> 1;
    return (is_significant ? value : refinement >> 16) & 1 ? 0 - magnitude : magnitude;
}

__device__ __forceinline__ uint32_t decode_long_samples(const DeviceBlock &block, const BlockParams &params, MagSgnBits &bits) {
    const BlockShape shape(block);
    const uint4 *scratch = params.scratch + block.scratch;
    const auto *words = reinterpret_cast<const uint16_t *>(scratch);
    const auto *groups = reinterpret_cast<const uint32_t *>(scratch + shape.quad_runs());
    const uint32_t lane = lane_id(), chunks = (shape.quads_across + WARP - 1) / WARP;

    // For each chunk of 32 quads: the position of the highest set bit in the bottom left and bottom
    // right MagSgn values of this lane's quad in the row above.
    int above[512 / WARP][2];
    for (uint32_t chunk = 0; chunk < chunks; ++chunk) above[chunk][0] = above[chunk][1] = 0;
    uint32_t largest_bound = 0;
    for (uint32_t y = 0; y < shape.quads_down; ++y) {
        int chunk_before = 0;
        for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
            const uint32_t x = WARP * chunk + lane;
            const bool is_inside = x < shape.quads_across;
            const uint32_t word = is_inside ? __ldg(words + (8 * y * shape.runs_across + x)) : 0;
            const uint32_t group = is_inside && block.passes > 1 ? __ldg(groups + (y / 2 * 4 * shape.runs_across + x / 2)) : 0;

            const int own_left = above[chunk][0], own_right = above[chunk][1], chunk_after = chunk + 1 < chunks ? above[chunk + 1][0] : 0;
            const int left = __shfl_sync(ALL_LANES, lane == WARP - 1 ? chunk_before : own_right, lane + WARP - 1);
            const int right = __shfl_sync(ALL_LANES, lane == 0 ? chunk_after : own_left, lane + 1);
            uint64_t values[4];
            read_long_quad(bits, word, max(max(left, own_left), max(own_right, right)), block.max_exponent, largest_bound, values);
            chunk_before = own_right;
            above[chunk][0] = top_bit(values[1]), above[chunk][1] = top_bit(values[3]);
#pragma unroll
            for (int sample = 0; sample < 4; ++sample) {
                const uint32_t column = 2 * x + sample / 2, row = 2 * y + sample % 2;
                if (column >= block.width || row >= block.height) continue;
                *long_at(params.arena, block.target + row * block.stride + 2 * column) =
                    finish_sample(block, (word | word >> 4) >> sample & 1, values[sample], group >> (column % 4 * 4 + row % 4));
            }
        }
    }
    return bits.finish(largest_bound > block.max_exponent);
}

// MagSgn and dequantisation, for the blocks that ht_decode_samples leaves out.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS) ht_decode_long_samples(const BlockParams params) {
    __shared__ uint32_t rings[SAMPLE_THREADS / WARP][MAGSGN_RING_WORDS + REPEATED_WORDS];
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.count) return;
    const DeviceBlock block = params.blocks[warp];
    if (block.storage != LONG) return;
    const uint8_t *cleanup = params.payload + block.offsets[0];
    const uint32_t suffix = block.passes > 0 ? suffix_length(cleanup, block.lengths[0]) : 0;
    if (suffix == 0) {
        for (uint32_t y = 0; y < block.height; ++y) {
            for (uint32_t x = lane_id(); x < block.width; x += WARP) *long_at(params.arena, block.target + y * block.stride + 2 * x) = 0;
        }
        return;
    }
    // Prefetch the whole segment. Otherwise each refill would wait for memory in turn.
    for (uint32_t offset = 128 * lane_id(); offset < block.lengths[0]; offset += 128 * WARP) prefetch(cleanup + offset);
    MagSgnBits bits(cleanup, block.lengths[0] - suffix, rings[threadIdx.x / WARP]);
    const uint32_t fault = decode_long_samples(block, params, bits);
    if (fault != 0 && lane_id() == 0) params.results->report(block, BlockFault(fault));
}
