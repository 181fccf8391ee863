// Writes a block's SigProp and MagRef passes with a warp, the inverse of T.814 7.4 and 7.5. The bytes
// are the same as those of src/backend/cpu/encode/refine.rs.
//
// A word holds a patch of 4×4 samples: a byte for each column, and in each nibble of that byte a bit
// for each row. So the order of its bits is the order in which the samples are coded.
#pragma once

#include "ht_writers.cuh"

constexpr uint32_t MOST_PATCHES = 256;

struct PatchMemory {
    // Low nibbles: the samples that are significant after the cleanup pass. High nibbles: those that
    // SigProp makes significant.
    uint32_t significant[MOST_PATCHES];
    // Low nibbles: the magnitudes' lowest bits. High nibbles: the signs.
    uint32_t values[MOST_PATCHES];
};

// Packs the bits of `bits` that `mask` selects into the low bits of the result.
__device__ __forceinline__ uint32_t select_bits(uint32_t bits, uint32_t mask) {
    uint32_t selected = 0;
    for (uint32_t place = 1; mask != 0; place *= 2, mask &= mask - 1) selected |= bits & mask & (0 - mask) ? place : 0;
    return selected;
}

class RefinementEncoder {
    PatchMemory &memory_;
    const uint32_t width_, height_, across_, count_;
    const bool causal_;

    // A patch's columns with the rows above and below, in six bits of each byte.
    struct Columns {
        uint32_t cleaned, found;
    };

    __device__ __forceinline__ Columns columns(uint32_t patch, bool exists) const {
        if (!exists) return {0, 0};
        const uint32_t own = memory_.significant[patch];
        const uint32_t above = patch >= across_ ? memory_.significant[patch - across_] : 0;
        const uint32_t below = patch + across_ < count_ && !causal_ ? memory_.significant[patch + across_] : 0;
        return {(above >> 3 & BYTES) | (own << 1 & NIBBLES << 1) | (below << 5 & BYTES << 5),
                (above >> 7 & BYTES) | (own >> 3 & NIBBLES << 1)};
    }

    // The samples of a patch that SigProp codes. A neighbour that SigProp itself makes significant
    // counts only if it comes earlier in coding order.
    __device__ __forceinline__ uint32_t members(uint32_t patch) const {
        const uint32_t x = patch % across_, y = patch / across_;
        const Columns left = columns(patch - 1, x > 0), own = columns(patch, true), right = columns(patch + 1, x + 1 < across_);
        const uint32_t before = __funnelshift_l(left.cleaned | left.found, own.cleaned | own.found, 8);
        const uint32_t beside = before | __funnelshift_r(own.cleaned, right.cleaned, 8);
        const uint32_t above = beside | own.cleaned | own.found | (__funnelshift_r(own.found, right.found, 8) & BYTES);
        const uint32_t present = BYTES * low_bits(min(height_ - 4 * y, 4u)) >> 8 * (4 - min(width_ - 4 * x, 4u));
        return (above | beside >> 1 | (beside | own.cleaned) >> 2) & present & ~memory_.significant[patch];
    }

    // Finds the samples that SigProp makes significant, by iterating until nothing changes. Each
    // sample depends only on earlier ones, so the result is unique. The iteration starts from all
    // samples of magnitude 1, which is quickest: in a transcoded block, SigProp reaches every one of
    // them.
    __device__ __forceinline__ void find_new_samples() {
        for (bool has_changed = true; has_changed;) {
            has_changed = false;
            for (uint32_t first = 0; first < count_; first += WARP) {
                const uint32_t patch = first + lane_id(), before = patch < count_ ? memory_.significant[patch] : 0;
                const uint32_t after = patch < count_ ? before & (NIBBLES | members(patch) << 4) : 0;
                __syncwarp();
                if (after != before) memory_.significant[patch] = after;
                __syncwarp();
                has_changed |= __any_sync(ALL_LANES, after != before);
            }
        }
    }

public:
    __device__ RefinementEncoder(PatchMemory &memory, uint32_t width, uint32_t height, bool causal)
        : memory_(memory), width_(width), height_(height), across_((width + 3) / 4), count_(across_ * ((height + 3) / 4)), causal_(causal) {}

    // Loads the block. `sample(x, y)` gives a sign and a magnitude. Returns whether the cleanup pass
    // has any significant sample.
    template <typename Sample> __device__ __forceinline__ bool load(Sample sample) {
        uint32_t any = 0;
        for (uint32_t patch = lane_id(); patch < count_; patch += WARP) {
            uint32_t significant = 0, values = 0;
#pragma unroll
            for (uint32_t index = 0; index < 16; ++index) {
                const uint32_t x = patch % across_ * 4 + index % 4, y = patch / across_ * 4 + index / 4, bit = index % 4 * 8 + index / 4;
                const uint32_t own = x < width_ && y < height_ ? sample(x, y) : 0, magnitude = own & ~SIGN;
                significant |= (magnitude > 1 ? 1 : magnitude << 4) << bit;
                values |= ((own & 1) | own >> 31 << 4) << bit;
            }
            memory_.significant[patch] = significant;
            memory_.values[patch] = values;
            any |= significant & NIBBLES;
        }
        __syncwarp();
        return __any_sync(ALL_LANES, any != 0);
    }

    // Writes SigProp from the start of the slot and MagRef up to its end, and returns their lengths.
    __device__ __forceinline__ uint2 code(bool has_magref, WriterMemory &rings, uint8_t *slot, uint8_t *slot_end) {
        find_new_samples();
        MagSgnWriter sigprop(rings.magsgn, slot);
        VlcWriter magref(rings.vlc, slot_end, 0xFF);
        __syncwarp();
        for (uint32_t first = 0; first < count_; first += WARP) {
            const uint32_t patch = first + lane_id();
            const bool exists = patch < count_;
            const uint32_t significant = exists ? memory_.significant[patch] : 0, values = exists ? memory_.values[patch] : 0;
            const uint32_t coded = exists ? members(patch) : 0, found = significant & ~NIBBLES, refined = has_magref ? significant & NIBBLES : 0;
            const uint32_t lengths = (__popc(coded) + __popc(found)) | __popc(refined) << 16;
            const uint32_t through = running_sum(lengths), starts = through - lengths, totals = __shfl_sync(ALL_LANES, through, WARP - 1);
            sigprop.put(sigprop.end + (starts & 0xFFFF), select_bits(values, coded) | select_bits(values, found) << __popc(coded));
            magref.put(magref.end + (starts >> 16), select_bits(values, refined));
            sigprop.end += totals & 0xFFFF;
            magref.end += totals >> 16;
            __syncwarp();
            sigprop.flush();
            magref.flush();
        }
        sigprop.finish_with_zeros();
        magref.finish_with_zeros();
        return make_uint2(sigprop.bytes, magref.bytes);
    }
};
