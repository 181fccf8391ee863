// The SigProp and MagRef passes, with a thread for each block. They need only the quads'
// significance, so they run before MagSgn, which merges their bits into the samples.
#pragma once

#include "ht_tables.cuh"
#include "warp.cuh"

constexpr uint32_t TOP_ROW = 0x1111;

// Reads a refinement segment, which can be in two pieces, from either end. Zeros follow it.
template <bool BACKWARDS> class RefinementBits {
public:
    uint64_t bits = 0;

    __device__ RefinementBits(const DeviceBlock &block, const uint8_t *payload)
        : first_(payload + block.offsets[1]), second_(payload + block.offsets[2]),
          first_length_(block.lengths[1]), length_(block.lengths[1] + block.lengths[2]) {
        load_next();
    }

    // A group takes at most 32 bits. Bytes are loaded a refill before they are needed.
    __device__ __forceinline__ void fill() {
        while (count_ < 32) {
            const uint32_t word = loaded_[0] | loaded_[1] << 8 | loaded_[2] << 16 | loaded_[3] << 24;
            load_next();
            const uint32_t before = word << 8 | last_;
            const uint32_t stuffed = BACKWARDS
                ? low_seven_set(word) & before & ((before & 0x70707070u) + 0x70707070u)
                : low_seven_set(before) & before;
            bits |= uint64_t(remove_bits(word, stuffed)) << count_;
            count_ += 32 - __popc(stuffed);
            last_ = word >> 24;
        }
    }

    __device__ __forceinline__ void skip(uint32_t count) { bits >>= count, count_ -= count; }

private:
    __device__ __forceinline__ void load_next() {
#pragma unroll
        for (int i = 0; i < 4; ++i, ++read_) {
            const uint32_t at = BACKWARDS ? length_ - 1 - read_ : read_;
            loaded_[i] = read_ >= length_ ? 0 : __ldg(at < first_length_ ? first_ + at : second_ + (at - first_length_));
        }
    }

    const uint8_t *first_, *second_;
    uint32_t first_length_, length_;
    uint32_t loaded_[4];
    uint32_t read_ = 0, count_ = 0, last_ = BACKWARDS ? 0xFF : 0;
};

class Refiner {
public:
    // `above` is this thread's column of a table with `above_stride` columns.
    __device__ Refiner(const DeviceBlock &block, const uint8_t *payload, const RefinementTables &tables,
                       uint16_t *above, int above_stride)
        : shape_(block), tables_(tables), above_(above), above_stride_(above_stride), sigprop_(block, payload),
          magref_(block, payload), with_magref_(block.passes == 3), causal_(block.causal) {}

    __device__ __forceinline__ void refine(uint4 *scratch) {
        const uint32_t stripes = (shape_.height + 3) / 4;
        uint4 *output = scratch + shape_.quad_runs();
        uint32_t x = 0, stripe = 0, left_near = 0, from_left = 0;
        Run next = load(scratch, 0, 0);
        for (uint32_t left = stripes * shape_.runs_across; left > 0; --left) {
            const Run run = next;
            const bool last = x + 1 == shape_.runs_across;
            if (left > 1) next = load(scratch, last ? 0 : x + 1, stripe + last);
            if (x == 0) left_near = from_left = 0;

            // Each group's samples with a significant sample in their column, at most a row away.
            uint32_t near[5], words[4], bottom = 0;
            const uint32_t above = stripe == 0 ? 0 : above_[x * above_stride_];
            const uint32_t above_right = stripe == 0 || last ? 0 : above_[(x + 1) * above_stride_];
#pragma unroll
            for (int group = 0; group < 4; ++group) near[group] = run.near[group] | (above >> group & TOP_ROW);
            near[4] = last ? 0 : next.near[0] | (above_right & TOP_ROW);
#pragma unroll
            for (int group = 0; group < 4; ++group) {
                const uint32_t own = run.significant[group], beside = left_near >> 12 | near[group + 1] << 12;
                const uint32_t candidates = near[group] | near[group] << 4 | near[group] >> 4 | beside;
                const uint32_t added = propagate(candidates, ~own & inside(4 * x + group, stripe), from_left);
                words[group] = added | refine_magnitudes(own);
                bottom |= ((own | added) >> 3 & TOP_ROW) << group;
                left_near = near[group];
            }
            above_[x * above_stride_] = bottom;
            *output++ = make_uint4(words[0], words[1], words[2], words[3]);
            stripe += last;
            x = last ? 0 : x + 1;
        }
    }

private:
    // Four groups after the cleanup pass. `near` lacks what the stripe above adds.
    struct Run {
        uint32_t significant[4], near[4];
    };

    // The significance of two quads side by side, as the top two rows of a group.
    static __device__ __forceinline__ uint32_t two_rows(uint32_t quads) {
        const uint32_t rho = (quads | quads >> 4) & 0x000F000F;
        return __byte_perm((rho | rho << 2) & 0x00330033, 0, 0x4420);
    }

    // The samples of a group that are within the block.
    __device__ __forceinline__ uint32_t inside(uint32_t group, uint32_t stripe) const {
        const int columns = max(0, min(4, int(shape_.width - 4 * group)));
        const int rows = max(0, min(4, int(shape_.height - 4 * stripe)));
        return TOP_ROW * low_bits(rows) & low_bits(4 * columns);
    }

    __device__ __forceinline__ Run load(const uint4 *quads, uint32_t x, uint32_t stripe) const {
        uint32_t rows[3][4];
#pragma unroll
        for (uint32_t row = 0; row < 3; ++row) {
            const uint32_t y = 2 * stripe + row;
            const bool wanted = y < shape_.quads_down && (row < 2 || !causal_);
            const uint4 vector = wanted ? quads[y * shape_.runs_across + x] : make_uint4(0, 0, 0, 0);
            rows[row][0] = vector.x, rows[row][1] = vector.y, rows[row][2] = vector.z, rows[row][3] = vector.w;
        }
        Run run;
#pragma unroll
        for (int group = 0; group < 4; ++group) {
            const uint32_t mask = inside(4 * x + group, stripe);
            const uint32_t own = (two_rows(rows[0][group]) | two_rows(rows[1][group]) << 2) & mask;
            const uint32_t below = (two_rows(rows[2][group]) & mask & TOP_ROW) << 3;
            run.significant[group] = own;
            run.near[group] = own | (own & 0x7777) << 1 | (own & 0xEEEE) >> 1 | below;
        }
        return run;
    }

    // The newly significant samples of a group, with their signs in the upper half.
    __device__ __forceinline__ uint32_t propagate(uint32_t candidates, uint32_t free, uint32_t &from_left) {
        sigprop_.fill();
        uint32_t bits = uint32_t(sigprop_.bits), used = 0, added = 0;
#pragma unroll
        for (int shift = 0; shift < 16; shift += 4) {
            const uint32_t column = (free >> shift & 15) << 8 | ((candidates >> shift | from_left) & 15) << 4;
            const uint32_t entry = tables_.sigprop[column | (bits & 15)];
            added |= (entry & 15) << shift;
            from_left = entry >> 4 & 15;
            bits >>= entry >> 8;
            used += entry >> 8;
        }
        sigprop_.skip(used + __popc(added));
        return added | deposit(bits, added) << 16;
    }

    __device__ __forceinline__ uint32_t refine_magnitudes(uint32_t significant) {
        if (!with_magref_) return 0;
        magref_.fill();
        const uint32_t bits = deposit(uint32_t(magref_.bits), significant);
        magref_.skip(__popc(significant));
        return bits;
    }

    // Spreads the low bits of `bits` over the ones of a group's mask.
    __device__ __forceinline__ uint32_t deposit(uint32_t bits, uint32_t mask) const {
        uint32_t spread = 0;
#pragma unroll
        for (int shift = 0; shift < 16; shift += 4) {
            const uint32_t own = bits >> __popc(mask & low_bits(shift)) & 15;
            spread |= (tables_.deposit[(mask >> shift & 15) << 4 | own] & 15u) << shift;
        }
        return spread;
    }

    const BlockShape shape_;
    const RefinementTables &tables_;
    // The bottom row of each run of the stripe above: a nibble for each column, a bit for each group.
    uint16_t *above_;
    int above_stride_;
    RefinementBits<false> sigprop_;
    RefinementBits<true> magref_;
    bool with_magref_, causal_;
};
