// MagSgn (T.814 7.3.7 and 7.3.8) for narrow blocks, whose coefficients are stored in 16 bits, as most
// are. A lane keeps the two samples of a quad's row in one word, with the left one in the low half,
// and works on both at once.
#pragma once

#include "ht_magsgn.cuh"

// The lowest bit of each 16-bit half of a word.
constexpr uint32_t HALVES = 0x00010001u;
constexpr uint32_t NARROW_RUNS_ACROSS = 4;

// A copy of a block's scratch memory. A narrow block has at most 64x64 samples.
struct NarrowMemory {
    uint4 quads[WARP][NARROW_RUNS_ACROSS], groups[WARP / 2][NARROW_RUNS_ACROSS];
};

// One lane's two columns of a block.
template <bool MAY_STRADDLE> class NarrowColumns {
public:
    __device__ NarrowColumns(const DeviceBlock &block, uint32_t *arena, uint32_t quad)
        : arena_(arena), top_(block.target + quad), stride_(block.stride), rows_(2 * quad < block.width ? block.height : 0),
          straddles_(MAY_STRADDLE && block.storage == NARROW_FROM_ODD), has_right_(2 * quad + 1 < block.width) {}

    __device__ __forceinline__ bool has_row(uint32_t y) const { return y < rows_; }

    // Whole words may be written even if the right column is missing. A block that starts in an even
    // column and has an odd width is the last in its row, so only padding follows it.
    template <uint32_t ROWS> __device__ __forceinline__ void write(uint32_t top, const uint32_t (&pairs)[ROWS]) const {
        if (!straddles_) {
#pragma unroll
            for (uint32_t row = 0; row < ROWS; ++row) {
                if (has_row(top + row)) *word(top + row) = pairs[row];
            }
            return;
        }
#pragma unroll
        for (uint32_t row = 0; row < ROWS; ++row) {
            if (has_row(top + row)) halves(top + row)[0] = pairs[row];
            if (has_row(top + row) && has_right_) halves(top + row)[1] = pairs[row] >> 16;
        }
    }

    __device__ __forceinline__ void clear() const {
        for (uint32_t y = 0; has_row(y); y += 4) write<4>(y, {0, 0, 0, 0});
    }

    __device__ __forceinline__ uint32_t read(uint32_t y) const {
        return !straddles_ ? *word(y) : halves(y)[0] | (has_right_ ? halves(y)[1] << 16 : 0);
    }

private:
    __device__ __forceinline__ uint32_t *word(uint32_t y) const { return arena_ + (top_ + y * stride_); }

    __device__ __forceinline__ uint16_t *halves(uint32_t y) const { return reinterpret_cast<uint16_t *>(word(y)) + 1; }

    uint32_t *arena_;
    uint32_t top_, stride_, rows_;
    bool straddles_, has_right_;
};

// Negates each half of `magnitudes` in which `negative` has a 1. Such a half must not be 0.
__device__ __forceinline__ uint32_t with_signs(uint32_t magnitudes, uint32_t negative) { return (magnitudes ^ negative * 0xFFFFu) + negative; }

// Copies the block's scratch into `memory`. Returns a bit for each row of quads that has a
// significant sample.
__device__ __forceinline__ uint32_t load_scratch(const BlockShape &shape, const uint4 *scratch, bool is_refined, NarrowMemory &memory) {
    const uint32_t y = lane_id();
    uint32_t any = 0;
#pragma unroll
    for (uint32_t run = 0; run < NARROW_RUNS_ACROSS; ++run) {
        const bool inside = run < shape.runs_across && y < shape.quads_down;
        const uint4 quads = inside ? __ldg(scratch + (y * shape.runs_across + run)) : make_uint4(0, 0, 0, 0);
        memory.quads[y][run] = quads;
        any |= quads.x | quads.y | quads.z | quads.w;
        if (!is_refined) continue;
        const uint4 groups = inside ? __ldg(scratch + (shape.quad_runs() + y / 2 * shape.runs_across + run)) : make_uint4(0, 0, 0, 0);
        if (y % 2 == 0) memory.groups[y / 2][run] = groups;
        any |= (groups.x | groups.y | groups.z | groups.w) & 0x3333u << y % 2 * 2;
    }
    __syncwarp();
    return __ballot_sync(ALL_LANES, any != 0);
}

// Takes a nibble for each of two columns, and copies the right column's nibble to 16 bits above the
// left column's.
__device__ __forceinline__ uint32_t into_halves(uint32_t nibbles) { return nibbles * 0x1001u; }

// The MagSgn values of a quad's top and bottom rows, and a 1 for each sample that is significant.
struct NarrowQuad {
    uint32_t values[2], significant[2];
};

// Reads each lane's quad. `above` has the MagSgn values of the two samples just above it.
__device__ __forceinline__ NarrowQuad read_narrow_quad(MagSgnBits &bits, uint32_t word, uint32_t above, uint32_t max_exponent,
                                                       uint32_t &largest_bound) {
    NarrowQuad quad;
    // The multiplication copies each flag of the right column to 16 bits above that of the left
    // column.
    const uint32_t flags = (word & 255) * 0x4001u;
    uint32_t known[2], top_bits[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        known[row] = flags >> row & HALVES;
        top_bits[row] = flags >> row & flags >> (4 + row) & HALVES;
        quad.significant[row] = (flags >> row | flags >> (4 + row)) & HALVES;
    }
    // The outermost lanes get their own values back, which changes nothing.
    const uint32_t beside = __byte_perm(__shfl_up_sync(ALL_LANES, above, 1), __shfl_down_sync(ALL_LANES, above, 1), 0x5432);
    const uint32_t neighbours = (above | beside | (above | beside) >> 16) & 0xFFFFu;
    const bool has_several = (quad.significant[0] + quad.significant[1]) * HALVES >= 2 << 16;
    const uint32_t wanted_bound = top_bit((has_several ? neighbours : 0) | 2) + (word >> 8);
    largest_bound = max(largest_bound, wanted_bound);
    const uint32_t bound = min(wanted_bound, max_exponent), highest = 1u << bound >> 1;

    const uint32_t top_counts = quad.significant[0] * bound - known[0];
    const uint32_t column_counts = top_counts + quad.significant[1] * bound - known[1], count = column_counts * HALVES >> 16;
    const uint32_t end = running_sum(count), start = bits.position + end - count;
    bits.position += __shfl_sync(ALL_LANES, end, WARP - 1);
    bits.fill_to(bits.position);

    const uint2 window = bits.long_window(start);
    const uint32_t left = window.x, right = __funnelshift_r(window.x, window.y, column_counts);
    const uint32_t windows[2] = {__byte_perm(left, right, 0x5410),
                                 __byte_perm(shift_right(left, top_counts), shift_right(right, top_counts >> 16), 0x5410)};
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        const uint32_t mask = quad.significant[row] * (2 * highest - 1) - known[row] * highest;
        quad.values[row] = (windows[row] & mask) + top_bits[row] * highest;
    }
    return quad;
}

// GENERAL adds what most blocks do not need: refinement, and a start in an odd column. With
// `refines_apart`, the samples are written as if SigProp and MagRef had given only zeros, and
// `refine_narrow` completes them.
template <bool GENERAL>
__device__ __forceinline__ uint32_t decode_narrow(const DeviceBlock &block, const BlockParams &params, MagSgnBits &bits, NarrowMemory &memory) {
    const BlockShape shape(block);
    const NarrowColumns<GENERAL> columns(block, params.arena, lane_id());
    const bool refines = GENERAL && block.passes > 1 && !params.refines_apart;
    const uint32_t busy_rows = load_scratch(shape, params.scratch + block.scratch, refines, memory);
    const uint32_t max_exponent = block.max_exponent, halving = block.reversible, unit = 1u << block.plane;
    const uint32_t factor = (block.passes > 1 ? 2 : 1) * unit, offset = (block.passes > 1 ? 8 - block.passes : 3) * unit;
    const uint16_t *words = reinterpret_cast<const uint16_t *>(memory.quads) + lane_id();
    const uint8_t *refinement = reinterpret_cast<const uint8_t *>(memory.groups) + (lane_id() / 2 * 4 + lane_id() % 2);
    uint32_t above = 0, largest_bound = 0;
    for (uint32_t y = 0; y < shape.quads_down; ++y) {
        uint32_t samples[2] = {0, 0};
        if (busy_rows >> y & 1) {
            const NarrowQuad quad = read_narrow_quad(bits, words[y * WARP], above, max_exponent, largest_bound);
            above = quad.values[1];
            const uint8_t *own = refinement + y / 2 * sizeof memory.groups[0];
            const uint32_t found = refines ? into_halves(own[0]) >> y % 2 * 2 : 0, signs = refines ? into_halves(own[2]) >> y % 2 * 2 : 0;
#pragma unroll
            for (int row = 0; row < 2; ++row) {
                const uint32_t ones = found >> row & HALVES, significant = quad.significant[row];
                const uint32_t shifted_t = (quad.values[row] & ~HALVES) * factor + significant * offset + (3 * ones - (ones & significant)) * unit;
                samples[row] = with_signs(shifted_t >> halving & 0x7FFF7FFFu, (quad.values[row] | signs >> row) & HALVES);
            }
        } else {
            above = 0;
        }
        columns.write(2 * y, samples);
    }
    return bits.finish(largest_bound > max_exponent);
}

// Adds the bits of SigProp and MagRef to samples that have been written already. A lane takes two
// columns of a stripe at a time.
__device__ __forceinline__ void refine_narrow(const DeviceBlock &block, const BlockParams &params) {
    const BlockShape shape(block);
    const auto *groups = reinterpret_cast<const uint32_t *>(params.scratch + block.scratch + shape.quad_runs());
    const uint32_t increase = 2u << block.plane >> block.reversible, newly_significant = 3u << block.plane >> block.reversible;
    const uint32_t lanes_across = shape.runs_across > 2 ? WARP : 8 * shape.runs_across, x = lane_id() % lanes_across;
    if (x >= shape.quads_across) return;
    const NarrowColumns<true> columns(block, params.arena, x);
#pragma unroll 2
    for (uint32_t stripe = lane_id() / lanes_across; 4 * stripe < shape.height; stripe += WARP / lanes_across) {
        const uint32_t group = __ldg(groups + (stripe * 4 * shape.runs_across + x / 2)) >> x % 2 * 8;
        const uint32_t found = into_halves(group & 255), signs = into_halves(group >> 16 & 255);
        uint32_t pairs[4];
#pragma unroll
        for (uint32_t row = 0; row < 4; ++row) pairs[row] = found >> row & HALVES ? columns.read(4 * stripe + row) : 0;
#pragma unroll
        for (uint32_t row = 0; row < 4; ++row) {
            const uint32_t ones = found >> row & HALVES, negative = pairs[row] >> 15 & HALVES;
            const uint32_t magnitudes = with_signs(pairs[row], negative), significant = (magnitudes + 0x7FFF7FFFu) >> 15;
            const uint32_t added = (ones & significant) * increase + (ones & ~significant) * newly_significant;
            if (ones != 0) columns.write<1>(4 * stripe + row, {with_signs(magnitudes + added, (negative | signs >> row) & HALVES)});
        }
    }
}
