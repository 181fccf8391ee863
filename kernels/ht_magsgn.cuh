// The parallel half of the cleanup pass, with a warp for each block and a lane for each quad of a
// row: MagSgn bits to samples (T.814 7.3.7 and 7.3.8), merged with their refinement and dequantised.
#pragma once

#include "ht_tables.cuh"
#include "warp.cuh"

// 32 quads take at most 120 words, or 192 with long coefficients, and a refill adds 32.
constexpr uint32_t MAGSGN_RING_WORDS = 256;
// The ring's first words are repeated after it, so that no window has to wrap around.
constexpr uint32_t REPEATED_WORDS = 2;

// Unstuffs the MagSgn bytes (T.814 7.1.2) into a ring in shared memory. In each refill, every lane
// takes one word.
class MagSgnBits {
public:
    // The next bit to read.
    uint32_t position;

    __device__ MagSgnBits(const uint8_t *bytes, uint32_t length, uint32_t *ring) : ring_(ring) {
        const uint32_t skipped = reinterpret_cast<uintptr_t>(bytes) % 4;
        next_ = reinterpret_cast<const uint32_t *>(bytes - skipped) + lane_id();
        left_ = int(skipped + length) - 4 * lane_id();
        position = 8 * skipped;
        // One byte of 0xFF follows the stream.
        end_ = 8 * (skipped + length + 1);
        loaded_ = left_ > 0 ? __ldg(next_) : 0;
        if (lane_id() == 0) {
            loaded_ &= ~low_bits(position);
            ring_[0] = 0;
        }
        __syncwarp();
    }

    __device__ __forceinline__ void fill_to(uint32_t wanted) {
        while (filled_ < wanted) refill();
    }

    // The 32 bits from `start` on.
    __device__ __forceinline__ uint32_t window(uint32_t start) const {
        const uint32_t *words = &word(start / 32);
        return __funnelshift_r(words[0], words[1], start);
    }

    __device__ __forceinline__ uint2 long_window(uint32_t start) const {
        const uint32_t *words = &word(start / 32);
        return make_uint2(__funnelshift_r(words[0], words[1], start), __funnelshift_r(words[1], words[2], start));
    }

    // Checks the unread rest of the stream for marker codes too. Returns the block's fault, or 0.
    __device__ __forceinline__ uint32_t finish(bool is_too_deep) {
        while (filled_ < end_) refill();
        if (__any_sync(ALL_LANES, set_stuffing_ != 0)) return FAULT_STUFFING;
        if (position > end_) return FAULT_MAGSGN_OVERRUN;
        return __any_sync(ALL_LANES, is_too_deep) ? FAULT_EXPONENT : 0;
    }

private:
    __device__ __forceinline__ uint32_t &word(uint32_t index) const { return ring_[index % MAGSGN_RING_WORDS]; }

    __device__ __forceinline__ void refill() {
        const uint32_t inside = __funnelshift_lc(~0u, 0u, 8 * min(4, max(left_, 0)));
        uint32_t bits = loaded_ & inside;
        next_ += WARP;
        left_ -= 4 * WARP;
        if (left_ > 0) loaded_ = __ldg(next_);

        // Each lane needs the byte before its word. Lane 0 gets that from the previous refill.
        const uint32_t previous = __shfl_sync(ALL_LANES, lane_id() == WARP - 1 ? last_ : bits, lane_id() + WARP - 1);
        const uint32_t stuffed = stuffed_forwards(__funnelshift_l(previous, bits, 8));
        last_ = bits;
        set_stuffing_ |= stuffed & bits;
        bits = remove_bits(bits | ~inside, stuffed);

        // Only a stream that is refused anyway has more than two stuffed bits in a word.
        const uint32_t one = __ballot_sync(ALL_LANES, stuffed != 0);
        const uint32_t two = __ballot_sync(ALL_LANES, (stuffed & (stuffed - 1)) != 0);
        const uint32_t lanes_before = low_bits(lane_id());
        const uint32_t start = filled_ + 32 * lane_id() - __popc(one & lanes_before) - __popc(two & lanes_before);
        __syncwarp();
        word(filled_ / 32 + 1 + lane_id()) = 0;
        __syncwarp();
        atomicOr(&word(start / 32), bits << start % 32);
        atomicOr(&word(start / 32 + 1), __funnelshift_l(bits, 0u, start));
        __syncwarp();
        if (uint32_t(lane_id()) < REPEATED_WORDS) ring_[MAGSGN_RING_WORDS + lane_id()] = ring_[lane_id()];
        __syncwarp();
        const uint32_t removed = __popc(one) + __popc(two);
        filled_ += 32 * WARP - removed;
        end_ -= removed;
    }

    uint32_t *ring_;
    const uint32_t *next_;
    // The number of bytes from this lane's `next_` to the end of the stream.
    int left_;
    uint32_t loaded_, end_;
    uint32_t last_ = 0, filled_ = 0, set_stuffing_ = 0;
};

// From `t` to a coefficient, as BlockJob in src/plan/block.rs describes.
struct Dequantiser {
    uint32_t plane, roi_shift;
    float scale, factor;

    __device__ explicit Dequantiser(const DeviceBlock &block)
        : plane(block.plane), roi_shift(block.roi_shift), scale(block.scale),
          factor(__fmul_rn(scale, __uint_as_float((127 + plane) << 23))) {}

    template <bool REVERSIBLE, bool MAY_HAVE_ROI>
    __device__ __forceinline__ uint32_t coefficient(uint32_t t, bool negative) const {
        const bool of_interest = MAY_HAVE_ROI && roi_shift > 0 && t >> roi_shift > 1;
        if (of_interest) t = t >> roi_shift | 1;
        if (REVERSIBLE) {
            const uint32_t magnitude = t << (of_interest ? 0 : plane) >> 1;
            return negative ? 0 - magnitude : magnitude;
        }
        const float magnitude = __fmul_rn(float(int(t)), of_interest ? scale : factor);
        return __float_as_uint(magnitude) | (negative ? SIGN : 0);
    }
};

// Writes one lane's quads into the arena.
class QuadWriter {
public:
    __device__ QuadWriter(const DeviceBlock &block, uint32_t *arena)
        : corner_(arena + block.target), stride_(block.stride), width_(block.width), height_(block.height),
          in_pairs_((block.target | block.width) % 2 == 0) {}

    __device__ __forceinline__ void write(uint32_t x, uint32_t y, const uint32_t (&samples)[4]) const {
        if (2 * x >= width_) return;
        uint32_t *top = corner_ + (2 * y * stride_ + 2 * x), *bottom = top + stride_;
        const bool has_bottom = 2 * y + 1 < height_;
        if (in_pairs_) {
            *reinterpret_cast<uint2 *>(top) = make_uint2(samples[0], samples[2]);
            if (has_bottom) *reinterpret_cast<uint2 *>(bottom) = make_uint2(samples[1], samples[3]);
            return;
        }
        const bool has_right = 2 * x + 1 < width_;
        top[0] = samples[0];
        if (has_right) top[1] = samples[2];
        if (has_bottom) bottom[0] = samples[1];
        if (has_bottom && has_right) bottom[1] = samples[3];
    }

private:
    uint32_t *corner_;
    uint32_t stride_, width_, height_;
    bool in_pairs_;
};

// Reads the MagSgn values of each lane's quad. `neighbours` is the OR of the adjacent MagSgn values
// in the row above.
__device__ __forceinline__ void read_quad(MagSgnBits &bits, uint32_t word, uint32_t neighbours, uint32_t max_exponent,
                                          uint32_t &largest_bound, uint32_t (&values)[4]) {
    const uint32_t known = word & 15, rho = (word | word >> 4) & 15, top_bits = word >> 4 & known;
    const uint32_t kappa = (rho & (rho - 1)) != 0 ? top_bit(neighbours | 2) : 1;
    largest_bound = max(largest_bound, kappa + (word >> 8));
    const uint32_t bound = min(kappa + (word >> 8), max_exponent);

    // `counts` has each sample's number of bits in a byte, and `ends` their running sums.
    const uint32_t counts = spread_nibble(rho) * bound - spread_nibble(known), ends = counts * 0x01010101u;
    const uint32_t end = running_sum(ends >> 24), start = bits.position + end - (ends >> 24);
    bits.position += __shfl_sync(ALL_LANES, end, WARP - 1);
    bits.fill_to(bits.position);

    uint32_t windows[4];
    windows[0] = bits.window(start);
    windows[2] = bits.window(start + (ends >> 8 & 255));
    if (bound <= 16) {
        windows[1] = shift_right(windows[0], counts);
        windows[3] = shift_right(windows[2], counts >> 16);
    } else {
        windows[1] = bits.window(start + (ends & 255));
        windows[3] = bits.window(start + (ends >> 16 & 255));
    }
#pragma unroll
    for (int sample = 0; sample < 4; ++sample) {
        const uint32_t top = __funnelshift_l(0u, 1u, counts >> (8 * sample));
        values[sample] = (windows[sample] & (top - 1)) | (top_bits >> sample & 1 ? top : 0);
    }
}

// GENERAL adds what most blocks do not need: an ROI shift, over 32 quads in a row, and leaving
// dequantisation to its own kernel. MAY_BE_REFINED is separate, so that refinement does not bring
// those costs with it: they would be timed as cleanup.
template <bool REVERSIBLE, bool GENERAL, bool MAY_BE_REFINED = GENERAL>
__device__ __forceinline__ uint32_t decode_samples(const DeviceBlock &block, const BlockParams &params, MagSgnBits &bits) {
    const BlockShape shape(block);
    const Dequantiser dequantiser(block);
    const QuadWriter writer(block, params.arena);
    const uint4 *scratch = params.scratch + block.scratch;
    const uint32_t passes = block.passes, max_exponent = block.max_exponent, lane = lane_id();
    const uint32_t chunks = GENERAL ? (shape.quads_across + WARP - 1) / WARP : 1;
    const auto load_word = [&](uint32_t x, uint32_t y) -> uint32_t {
        const bool inside = x < shape.quads_across && y < shape.quads_down;
        return inside ? __ldg(reinterpret_cast<const uint16_t *>(scratch) + (8 * y * shape.runs_across + x)) : 0;
    };
    // In `refinement` below, a quad's four bits are at positions 0, 1, 4 and 5, and the signs of
    // newly significant samples 16 higher.
    const bool refined = MAY_BE_REFINED && passes > 1;
    // This is 2 if the block is refined. Written as a constant it would compile to a shift, which
    // cannot fuse with an addition as a multiplication does.
    const uint32_t scale = refined ? 1 + params.has_refinement : 1;
    const auto load_refinement = [&](uint32_t x, uint32_t y) -> uint32_t {
        const auto *groups = reinterpret_cast<const uint32_t *>(scratch + shape.quad_runs());
        const bool inside = refined && x < shape.quads_across && y < shape.quads_down;
        return inside ? __ldg(groups + (y / 2 * 4 * shape.runs_across + x / 2)) : 0;
    };

    // For each chunk of 32 quads: the bottom left and bottom right MagSgn values of this lane's quad
    // in the row above.
    uint2 above[GENERAL ? 512 / WARP : 1];
    for (uint32_t chunk = 0; chunk < chunks; ++chunk) above[chunk] = make_uint2(0, 0);
    uint32_t largest_bound = 0, next_word = load_word(lane, 0), next_group = load_refinement(lane, 0);
    for (uint32_t y = 0; y < shape.quads_down; ++y) {
        uint32_t chunk_before = 0;
        for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
            const uint32_t x = WARP * chunk + lane, word = next_word;
            const bool last = chunk + 1 == chunks;
            next_word = last ? load_word(lane, y + 1) : load_word(x + WARP, y);
            const uint32_t refinement = next_group >> (x % 2 * 8 + y % 2 * 2);
            next_group = last ? load_refinement(lane, y + 1) : load_refinement(x + WARP, y);

            const uint2 own = above[chunk];
            const uint32_t chunk_after = GENERAL && !last ? above[chunk + 1].x : 0;
            const uint32_t left = __shfl_sync(ALL_LANES, lane == WARP - 1 ? chunk_before : own.y, lane + WARP - 1);
            const uint32_t right = __shfl_sync(ALL_LANES, lane == 0 ? chunk_after : own.x, lane + 1);
            uint32_t values[4], samples[4];
            read_quad(bits, word, left | own.x | own.y | right, max_exponent, largest_bound, values);
            chunk_before = own.y;
            above[chunk] = make_uint2(values[1], values[3]);

            // `offsets` has a byte for each sample, with the term that is added to its scaled MagSgn
            // value to give `t`.
            const uint32_t significant = spread_nibble((word | word >> 4) & 15);
            const uint32_t bits_set = (refinement & 0x33) * 0x00081081u & 0x01010101u;
            const uint32_t offsets = refined ? significant * (8 - passes) + 3 * bits_set - (bits_set & significant) : 3 * significant;
#pragma unroll
            for (int sample = 0; sample < 4; ++sample) {
                const uint32_t t = (values[sample] & ~1u) * scale + __byte_perm(offsets, 0, 0x4440 + sample);
                // The sign comes from MagSgn or from SigProp, never from both. So the two can be
                // added, and an addition fuses with the shift.
                const bool negative = ((values[sample] << 31) + (refinement << (15 - sample / 2 * 4 - sample % 2))) & SIGN;
                samples[sample] = GENERAL && params.unfused ? t | (negative ? SIGN : 0) : dequantiser.coefficient<REVERSIBLE, GENERAL>(t, negative);
            }
            writer.write(x, y, samples);
        }
    }
    return bits.finish(largest_bound > max_exponent);
}
