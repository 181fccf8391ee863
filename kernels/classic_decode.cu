// The kernels that decode the code-blocks of Part 1 (T.800 Annexes C and D).
#include "classic_passes.cuh"

// In bypass mode, the passes before this one still use the MQ coder (T.800 D.6).
constexpr uint32_t FIRST_RAW_PASS = 10;
constexpr uint32_t SEGMENT_MARK = 0b1010;

// A pass's kind is its number modulo 3.
enum PassKind : uint32_t { CLEANUP, SIGNIFICANCE, REFINEMENT };

// The first pass after the codeword segment that starts with `pass` (T.800 D.4, D.6).
__device__ __forceinline__ uint32_t segment_end(uint32_t modes, uint32_t pass, bool is_raw) {
    if (modes & MODE_TERMINATE_ALL) return pass + 1;
    if (is_raw) return pass + 2;
    return modes & MODE_BYPASS ? max(FIRST_RAW_PASS, pass + 1) : 0xFFFFu;
}

// Decodes all passes of the blocks, with one lane for each block. The host decides how many lanes of
// a warp get one. Every loop is bounded by the block's size and its number of passes, whatever its
// bytes are.
extern "C" __global__ void __launch_bounds__(CLASSIC_THREADS, 12) classic_passes(const ClassicParams params) {
    __shared__ ClassicTables shared_tables;
    __shared__ uint32_t all_contexts[CONTEXT_COUNT * CLASSIC_THREADS];
    const Stopwatch stopwatch(params);
    ClassicTables &tables = *kept_in_a_register(&shared_tables);
    uint32_t *const contexts = kept_in_a_register(all_contexts + threadIdx.x);
    load_table(tables, *params.tables);
    __syncthreads();
    const uint32_t number = warp_id();
    if (number >= params.warp_count) return;
    const ClassicWarp warp = params.warps[number];
    if (lane_id() >= warp.lanes) return;

    const ClassicBlock &block = params.blocks[warp.first_block + lane_id()];
    const uint32_t modes = block.modes, count = block.passes;
    Decisions decisions(SegmentBytes(block, params), tables, contexts);
    Passes passes(block, params.scratch, tables, decisions);
    // Blocks of similar length have about as much to do in a given bit-plane. So a block with fewer
    // planes starts late, and all lanes work on the same plane.
    const uint32_t idle_turns = 3 * (warp.planes - block.planes);
    uint32_t next_segment = 0;
    for (uint32_t turn = 0; turn < 3u * warp.planes - 2; ++turn) {
        const uint32_t pass = turn - idle_turns, kind = turn % 3, plane = warp.planes - 1 - (turn + 2) / 3;
        if (pass >= count) continue;
        const bool is_raw = (modes & MODE_BYPASS) && pass >= FIRST_RAW_PASS && kind != CLEANUP;
        if (pass == 0 || (modes & MODE_RESET)) decisions.reset_contexts();
        if (pass == next_segment) {
            next_segment = min(segment_end(modes, pass, is_raw), count);
            decisions.start_segment(pass, next_segment, is_raw);
        }
        if (kind == SIGNIFICANCE) {
            is_raw ? passes.propagate_significance<true>(plane) : passes.propagate_significance<false>(plane);
        } else if (kind == REFINEMENT) {
            is_raw ? passes.refine_magnitudes<true>(plane) : passes.refine_magnitudes<false>(plane);
        } else {
            passes.clean_up(plane);
            // OpenJPEG can truncate a block a little before its last segmentation symbol (T.800 D.5)
            // is complete, so that symbol may be wrong.
            if ((modes & MODE_SEGMENT_MARKS) && decisions.uniform_bits(4) != SEGMENT_MARK && (pass + 1 < count || block.plane == 0)) {
                atomicMin(&params.results->statuses(block.image).classic, static_cast<unsigned long long>(block.file_offset));
            }
        }
    }
}

// Dequantises a sample with the same arithmetic as the CPU. `t` is twice the magnitude plus a
// midpoint.
__device__ __forceinline__ uint32_t coefficient(const ClassicBlock &block, uint64_t t, bool negative) {
    if (block.output == QUANTISED) {
        // A magnitude that does not fit saturates, and the host then refuses the block.
        const uint32_t magnitude = t >> 1 < SIGN ? uint32_t(t >> 1) : ~SIGN;
        return negative ? 0 - magnitude : magnitude;
    }
    uint32_t plane = block.plane;
    if (block.roi_shift > 0 && t >> block.roi_shift > 1) {
        t = t >> block.roi_shift | 1;
        plane = 0;
    }
    if (block.output == INTEGERS) {
        const uint32_t magnitude = uint32_t(t << plane >> 1);
        return negative ? 0 - magnitude : magnitude;
    }
    const float factor = __fmul_rn(block.scale, __uint_as_float((127 + plane) << 23));
    return __float_as_uint(__fmul_rn(float(t), factor)) | (negative ? SIGN : 0);
}

__device__ __forceinline__ uint64_t long_coefficient(const ClassicBlock &block, uint64_t t, bool negative) {
    uint64_t magnitude = t >> 1;
    if (block.output == LONG_INTEGERS) {
        magnitude = block.roi_shift > 0 && t >> block.roi_shift > 1 ? t >> block.roi_shift >> 1 : t << block.plane >> 1;
    }
    return negative ? 0 - magnitude : magnitude;
}

constexpr int SAMPLE_THREADS = 256;

// From bit-planes to coefficients, with a warp for each block and a lane for each column of a stripe.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS) classic_samples(const ClassicParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.block_count) return;
    const ClassicBlock block = params.blocks[warp];
    const Patches patches(block, params.scratch);
    const bool ends_with_significance = (block.passes + 2) % 3 == SIGNIFICANCE;
    for (uint32_t column = lane_id(); column < block.width * patches.stripes; column += WARP) {
        const uint32_t stripe = column / block.width, x = column % block.width;
        const uint32_t place = stripe * patches.stripe_step + x / 4 * patches.step, shift = 8 * (x % 4);
        uint64_t magnitudes[4] = {0, 0, 0, 0};
#pragma unroll 4
        for (uint32_t plane = block.planes; plane-- > 0;) {
            const uint32_t bits = __ldg(patches.bits(plane) + place) >> shift;
#pragma unroll
            for (int row = 0; row < 4; ++row) magnitudes[row] = 2 * magnitudes[row] + (bits >> row & 1);
        }
        const uint32_t signs = block.passes > 0 ? __ldg(patches.signs + place) >> shift : 0;
        // The midpoint is a plane higher for the samples that the last plane's passes did not reach.
        const uint32_t reached = ends_with_significance ? __ldg(patches.marks() + place) >> shift : 15;
#pragma unroll
        for (uint32_t row = 0; row < 4; ++row) {
            const uint32_t y = 4 * stripe + row;
            const uint64_t t = signs >> row & 1 ? 2 * magnitudes[row] + 2 - (reached >> row & 1) : 0;
            if (y >= block.height) continue;
            const uint32_t line = block.target + y * block.stride;
            const bool negative = signs >> (4 + row) & 1;
            if (block.output < LONG_INTEGERS) params.arena[line + x] = coefficient(block, t, negative);
            else *long_at(params.arena, line + 2 * x) = long_coefficient(block, t, negative);
        }
    }
}
