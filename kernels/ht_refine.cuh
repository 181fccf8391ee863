// The SigProp and MagRef passes (T.814 7.4 and 7.5), with a thread for each block. They need only the
// quads' significance, so they run before MagSgn. Their bits are added to the samples afterwards.
#pragma once

#include "ht_quads.cuh"

// A mask has a nibble for each of eight columns of a stripe, with the top row lowest.
constexpr uint32_t TOP_ROW = 0x11111111u;
constexpr uint32_t MAGREF_WORDS = 16;

struct RefinementMemory {
    RefinementTables tables;
    BitColumns<MAGREF_WORDS> magref;
};

// Reads a refinement segment, which can be in two pieces: forwards for SigProp, or backwards for
// MagRef (T.814 7.1.5, 7.1.6). Both streams continue with zeros.
template <bool BACKWARDS, uint32_t WORDS> class RefinementBits {
public:
    __device__ RefinementBits(const DeviceBlock &block, const uint8_t *payload, BitColumns<WORDS> &columns)
        : ring_(columns), first_(payload + block.offsets[1]), second_(payload + block.offsets[2]),
          first_length_(block.lengths[1]), length_(block.lengths[1] + block.lengths[2]) {
        ring_.push(0, 1);
    }

    // Unstuffs enough bits for RUNS_PER_TOP_UP runs. A run has 64 samples, each with one bit in
    // MagRef or up to two in SigProp.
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

    // The next 31 bits, in bits 1 to 31. Masking them then gives a byte offset into a table of 16-bit
    // entries, without a shift.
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

            // `near` marks the samples that have a significant one in their own column, at most a row
            // away.
            const uint32_t above = stripe == 0 ? 0 : above_[x * QUAD_THREADS], unfolded = (above & 0x3333) | (above & 0xCCCC) << 14;
            const uint32_t above_right = stripe == 0 || last ? 0 : above_[(x + 1) * QUAD_THREADS];
            const uint32_t near[4] = {left_near, run.near[0] | (unfolded & TOP_ROW), run.near[1] | (unfolded >> 1 & TOP_ROW),
                                      last ? 0 : next.near[0] | (above_right & 1)};
            uint32_t words[4], bottom = 0;
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const uint32_t own = near[half + 1], significant = run.significant[half];
                const uint32_t candidates = own | __funnelshift_l(near[half], own, 4) | __funnelshift_r(own, near[half + 2], 4);
                const uint32_t added[2] = {propagate<0>(candidates, run.free[half], from_left), propagate<1>(candidates, run.free[half], from_left)};
                words[2 * half] = added[0] | refine_magnitudes(significant & 0xFFFF);
                words[2 * half + 1] = added[1] | refine_magnitudes(significant >> 16);
                bottom |= ((significant | __byte_perm(added[0], added[1], 0x5410)) >> 3 & TOP_ROW) << half;
            }
            left_near = near[2];
            above_[x * QUAD_THREADS] = bottom | bottom >> 14;
            *output++ = make_uint4(words[0], words[1], words[2], words[3]);
            stripe += last;
            x = last ? 0 : x + 1;
        }
    }

private:
    // Sixteen columns of a stripe after the cleanup pass, as two masks each. `free` marks the
    // insignificant samples. `near` does not yet include the stripe above.
    struct Run {
        uint32_t significant[2], free[2], near[2];
    };

    // Loads the words of a run's quads, and of the row of quads below it, one run before they are
    // needed.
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

    // The significance of four quads side by side, as the top two rows of a mask.
    static __device__ __forceinline__ uint32_t two_rows(const uint32_t *pairs) {
        const uint32_t flags = __byte_perm(pairs[0], pairs[1], 0x6420), rho = (flags | flags >> 4) & NIBBLES;
        return (rho | rho << 2) & 3 * TOP_ROW;
    }

    __device__ __forceinline__ Run take(Fetcher &fetcher) const {
        const uint32_t rows_inside = TOP_ROW * low_bits(max(0, min(4, int(shape_.height - 4 * fetcher.stripe))));
        const int columns = shape_.width - 16 * fetcher.x;
        Run run;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const uint32_t inside = rows_inside & __funnelshift_lc(~0u, 0u, max(0, 4 * columns - 32 * half));
            const uint32_t own = (two_rows(fetcher.rows[0] + 2 * half) | two_rows(fetcher.rows[1] + 2 * half) << 2) & inside;
            const uint32_t below = (two_rows(fetcher.rows[2] + 2 * half) & inside & TOP_ROW) << 3;
            run.significant[half] = own;
            run.free[half] = inside & ~own;
            run.near[half] = own | (own & 7 * TOP_ROW) << 1 | (own & 14 * TOP_ROW) >> 1 | below;
        }
        if (++fetcher.x == shape_.runs_across) fetcher.x = 0, ++fetcher.stripe;
        fetcher.fetch(shape_, causal_);
        return run;
    }

    // Decodes SigProp for one of a mask's two 4×4 groups. Returns the newly significant samples, with
    // their signs in the upper half.
    template <int GROUP> __device__ __forceinline__ uint32_t propagate(uint32_t candidates, uint32_t free, uint32_t &from_left) {
        // Each column gets a byte with its candidates and its free samples. One word has the even
        // columns, and the other the odd ones.
        const uint32_t columns[2] = {(candidates & NIBBLES) | (free << 4 & ~NIBBLES), (candidates >> 4 & NIBBLES) | (free & ~NIBBLES)};
        uint32_t bits = sigprop_.peek(), used = 0, added = 0;
#pragma unroll
        for (int x = 4 * GROUP; x < 4 * GROUP + 4; ++x) {
            const uint32_t column = (columns[x % 2] >> x / 2 * 8 & 255) << 5 | (from_left & 15 << 5);
            from_left = look_up(tables_.sigprop, column, bits, added);
            used += from_left;
        }
        sigprop_.skip(used % 32);
        const uint32_t signs = deposit(sigprop_.peek(), added);
        sigprop_.skip(__popc(added));
        return added | signs << 16;
    }

    // Consumes one column's bits, and shifts the resulting nibble into the 16-bit mask `found` from
    // the top. Returns the table's entry.
    static __device__ __forceinline__ uint32_t look_up(const uint16_t *table, uint32_t column, uint32_t &bits, uint32_t &found) {
        const uint32_t entry = at_byte(table, column | (bits & 15 * sizeof(uint16_t)));
        bits = shift_right(bits, entry);
        found = found >> 4 | (entry & 0xF000);
        return entry;
    }

    __device__ __forceinline__ uint32_t refine_magnitudes(uint32_t significant) {
        const uint32_t refined = with_magref_ ? significant : 0, bits = deposit(magref_.peek(), refined);
        magref_.skip(__popc(refined));
        return bits;
    }

    // Spreads bits that `peek` gave over the ones of a group's mask.
    __device__ __forceinline__ uint32_t deposit(uint32_t bits, uint32_t mask) const {
        uint32_t spread = 0;
#pragma unroll
        for (int shift = 0; shift < 16; shift += 4) look_up(tables_.deposit, (mask >> shift & 15) << 5, bits, spread);
        return spread;
    }

    const BlockShape shape_;
    const RefinementTables &tables_;
    // The significance of the bottom row of each run in the stripe above. Nibble n has the columns n,
    // n + 8, n + 4 and n + 12, so bit 0 is the run's first column.
    uint16_t *above_;
    RefinementBits<false, RING_WORDS> sigprop_;
    RefinementBits<true, MAGREF_WORDS> magref_;
    bool with_magref_, causal_;
};
