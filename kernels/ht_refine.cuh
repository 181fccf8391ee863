// The SigProp and MagRef passes, with a thread for each block. They need only the quads'
// significance, so they run before MagSgn. Their bits join the samples afterwards.
#pragma once

#include "ht_quads.cuh"

constexpr uint32_t TOP_ROW = 0x1111;

constexpr uint32_t MAGREF_WORDS = 16;

struct RefinementMemory {
    RefinementTables tables;
    BitColumns<MAGREF_WORDS> magref;
};

// Reads a refinement segment, which can be in two pieces, from either end. Zeros follow it.
template <bool BACKWARDS, uint32_t WORDS> class RefinementBits {
public:
    __device__ RefinementBits(const DeviceBlock &block, const uint8_t *payload, BitColumns<WORDS> &columns)
        : ring_(columns), first_(payload + block.offsets[1]), second_(payload + block.offsets[2]),
          first_length_(block.lengths[1]), length_(block.lengths[1] + block.lengths[2]) {}

    // A run has 64 samples, each with a bit in MagRef or up to two in SigProp.
    __device__ __forceinline__ void top_up() {
        ring_.template top_up<RUNS_PER_TOP_UP * (BACKWARDS ? 64 : 128) + 32>(position_, [&] {
            uint32_t words[4] = {0, 0, 0, 0};
            if (read_ < length_) load(words);
            read_ += sizeof words;
#pragma unroll
            for (const uint32_t word : words) {
                const uint32_t before = word << 8 | last_;
                const uint32_t stuffed = BACKWARDS ? stuffed_backwards(word, before) : stuffed_forwards(before);
                ring_.push(remove_bits(word, stuffed), 32 - __popc(stuffed));
                last_ = word >> 24;
            }
        });
    }

    __device__ __forceinline__ uint32_t peek() const { return ring_.window(position_); }

    __device__ __forceinline__ void skip(uint32_t count) { position_ += count; }

private:
    __device__ __forceinline__ void load(uint32_t (&words)[4]) const {
#pragma unroll
        for (uint32_t i = 0; i < sizeof words; ++i) {
            const uint32_t at = BACKWARDS ? length_ - 1 - (read_ + i) : read_ + i;
            const uint32_t byte = at >= length_ ? 0 : __ldg(at < first_length_ ? first_ + at : second_ + (at - first_length_));
            words[i / 4] |= byte << i % 4 * 8;
        }
    }

    BitColumn<WORDS> ring_;
    const uint8_t *first_, *second_;
    uint32_t first_length_, length_;
    uint32_t read_ = 0, position_ = 0, last_ = BACKWARDS ? 0xFF : 0;
};

class Refiner {
public:
    __device__ Refiner(const DeviceBlock &block, const uint8_t *payload, QuadMemory &quads, RefinementMemory &memory)
        : shape_(block), tables_(memory.tables), above_(&quads.above[0][threadIdx.x]), sigprop_(block, payload, quads.bits),
          magref_(block, payload, memory.magref), with_magref_(block.passes == 3), causal_(block.causal) {}

    __device__ __forceinline__ void refine(uint4 *scratch) {
        const uint32_t stripes = (shape_.height + 3) / 4;
        uint4 *output = scratch + shape_.quad_runs();
        uint32_t x = 0, stripe = 0, left_near = 0, from_left = 0;
        Fetcher fetcher = {scratch};
        fetcher.fetch(shape_, causal_);
        Run next = take(fetcher);
        for (uint32_t done = 0; done < stripes * shape_.runs_across; ++done) {
            if (done % RUNS_PER_TOP_UP == 0) sigprop_.top_up(), magref_.top_up();
            const Run run = next;
            const bool last = x + 1 == shape_.runs_across;
            next = take(fetcher);
            if (x == 0) left_near = from_left = 0;

            // Each group's samples with a significant sample in their column, at most a row away.
            uint32_t near[5], words[4], bottom = 0;
            const uint32_t above = stripe == 0 ? 0 : above_[x * QUAD_THREADS];
            const uint32_t above_right = stripe == 0 || last ? 0 : above_[(x + 1) * QUAD_THREADS];
#pragma unroll
            for (int group = 0; group < 4; ++group) near[group] = run.near[group] | (above >> group & TOP_ROW);
            near[4] = last ? 0 : next.near[0] | (above_right & TOP_ROW);
#pragma unroll
            for (int group = 0; group < 4; ++group) {
                const uint32_t own = run.significant[group], beside = left_near >> 12 | near[group + 1] << 12;
                const uint32_t candidates = near[group] | near[group] << 4 | near[group] >> 4 | beside;
                const uint32_t added = propagate(candidates, run.free[group], from_left);
                words[group] = added | refine_magnitudes(own);
                bottom |= ((own | added) >> 3 & TOP_ROW) << group;
                left_near = near[group];
            }
            above_[x * QUAD_THREADS] = bottom;
            *output++ = make_uint4(words[0], words[1], words[2], words[3]);
            stripe += last;
            x = last ? 0 : x + 1;
        }
    }

private:
    // Four groups after the cleanup pass. `near` lacks what the stripe above adds.
    struct Run {
        uint32_t significant[4], free[4], near[4];
    };

    // Loads the quads of each run, and of the row below it, a whole run before they are looked at.
    struct Fetcher {
        const uint4 *quads;
        uint32_t x = 0, stripe = 0;
        uint32_t rows[3][4] = {};

        __device__ __forceinline__ void fetch(const BlockShape &shape, bool causal) {
#pragma unroll
            for (uint32_t row = 0; row < 3; ++row) {
                const uint32_t y = 2 * stripe + row;
                const bool wanted = y < shape.quads_down && (row < 2 || !causal);
                const uint4 vector = wanted ? quads[y * shape.runs_across + x] : make_uint4(0, 0, 0, 0);
                rows[row][0] = vector.x, rows[row][1] = vector.y, rows[row][2] = vector.z, rows[row][3] = vector.w;
            }
        }
    };

    // The significance of two quads side by side, as the top two rows of a group.
    static __device__ __forceinline__ uint32_t two_rows(uint32_t quads) {
        const uint32_t rho = (quads | quads >> 4) & 0x000F000F;
        return __byte_perm((rho | rho << 2) & 0x00330033, 0, 0x4420);
    }

    __device__ __forceinline__ Run take(Fetcher &fetcher) const {
        const uint32_t rows_inside = TOP_ROW * low_bits(max(0, min(4, int(shape_.height - 4 * fetcher.stripe))));
        const int columns = shape_.width - 16 * fetcher.x;
        Run run;
#pragma unroll
        for (int group = 0; group < 4; ++group) {
            const uint32_t inside = rows_inside & __funnelshift_lc(~0u, 0u, max(0, 4 * columns - 16 * group));
            const uint32_t own = (two_rows(fetcher.rows[0][group]) | two_rows(fetcher.rows[1][group]) << 2) & inside;
            const uint32_t below = (two_rows(fetcher.rows[2][group]) & inside & TOP_ROW) << 3;
            run.significant[group] = own;
            run.free[group] = inside & ~own;
            run.near[group] = own | (own & 0x7777) << 1 | (own & 0xEEEE) >> 1 | below;
        }
        if (++fetcher.x == shape_.runs_across) fetcher.x = 0, ++fetcher.stripe;
        fetcher.fetch(shape_, causal_);
        return run;
    }

    // The newly significant samples of a group, with their signs in the upper half.
    __device__ __forceinline__ uint32_t propagate(uint32_t candidates, uint32_t free, uint32_t &from_left) {
        uint32_t bits = sigprop_.peek(), used = 0, added = 0;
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
        const uint32_t refined = with_magref_ ? significant : 0, bits = deposit(magref_.peek(), refined);
        magref_.skip(__popc(refined));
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
    RefinementBits<false, RING_WORDS> sigprop_;
    RefinementBits<true, MAGREF_WORDS> magref_;
    bool with_magref_, causal_;
};
