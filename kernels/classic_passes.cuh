// The three coding passes of Part 1 (T.800 D.3), for one block on one thread.
//
// A pass goes from one patch of 4×4 samples to the next, and within a patch loops over a mask of the
// samples that it has to code. So the lanes of a warp reconverge after each patch, and no lane steps
// over idle samples one by one.
#pragma once

#include "classic_decisions.cuh"

// A patch with the rows above and below it. Each column has a byte, with a bit for each of the six
// rows.
struct Columns {
    uint32_t significant, negative;
};

// A patch's word in the layer of signs, and the words of the patches above and below it.
struct Words {
    uint32_t above, own, below;
};

// The patch that a pass is working on. A sample is identified by a mask that has only its bit set.
class Patch {
    // Laid out like `Columns`, but with six columns: from the one before the patch to the one after
    // it.
    uint64_t significant_, negative_;

    // Multiplying a sample's mask by this gives its bit in `significant_` and `negative_`.
    static constexpr uint32_t INTO_SURROUNDINGS = 1 << 9;

    __device__ __forceinline__ static uint64_t join(uint32_t left, uint32_t own, uint32_t right) {
        return uint64_t(__funnelshift_r(own, right, 24)) << 32 | __funnelshift_r(left, own, 24);
    }

    // Shifts `bits` so that the 3×3 samples around `sample` are the low three bits of the low three
    // bytes.
    __device__ __forceinline__ static uint32_t around(uint64_t bits, uint32_t sample) {
        return __funnelshift_r(uint32_t(bits), uint32_t(bits >> 32), 31 - __clz(sample));
    }

public:
    // The samples that lie within the block.
    const uint32_t present;
    // The index of the patch's word in each layer.
    const uint32_t place;

    __device__ __forceinline__ Patch(Columns left, Columns own, Columns right, uint32_t present, uint32_t place)
        : significant_(join(left.significant, own.significant, right.significant)),
          negative_(join(left.negative, own.negative, right.negative)), present(present), place(place) {}

    __device__ __forceinline__ Columns columns() const { return {uint32_t(significant_ >> 8), uint32_t(negative_ >> 8)}; }

    __device__ __forceinline__ uint32_t significant() const { return uint32_t(significant_ >> 9) & NIBBLES; }

    __device__ __forceinline__ uint32_t signs_word() const { return significant() | (uint32_t(negative_ >> 5) & ~NIBBLES); }

    // The samples that have a significant neighbour.
    __device__ __forceinline__ uint32_t with_neighbours() const {
        const uint32_t beside = uint32_t(significant_) | uint32_t(significant_ >> 16), in_row = beside | uint32_t(significant_ >> 8);
        return (in_row | beside >> 1 | in_row >> 2) & NIBBLES;
    }

    // Whether nothing in or around a column is significant, so that it is coded in run-length mode.
    // `sample` is the column's top sample.
    __device__ __forceinline__ bool is_quiet(uint32_t sample) const { return (around(significant_, sample) & 0x3F3F3F) == 0; }

    // The multiplications move the bits next to each other, in the order that the tables expect.
    __device__ __forceinline__ uint32_t significance_index(uint32_t sample) const {
        return (around(significant_, sample) & 0x070707) * (1 << 7 | 1 << 18 | 1 << 29) >> 23;
    }

    __device__ __forceinline__ uint32_t sign_index(uint32_t sample) const {
        constexpr uint32_t STRAIGHT = 0x020502;
        const uint32_t pairs = (around(significant_, sample) & STRAIGHT) * 2 + (around(negative_, sample) & STRAIGHT);
        return pairs * (1 << 7 | 1 << 20 | 1 << 25) >> 24;
    }

    __device__ __forceinline__ void make_significant(uint32_t sample) { significant_ += uint64_t(sample) * INTO_SURROUNDINGS; }

    __device__ __forceinline__ void set_sign(uint32_t sample, bool negative) {
        negative_ += uint64_t(sample) * (negative ? INTO_SURROUNDINGS : 0);
    }
};

__device__ __forceinline__ uint32_t first_of(uint32_t samples) { return samples & (0 - samples); }

class Passes {
    const Patches patches_;
    const uint32_t last_columns_, last_rows_;
    const bool causal_;
    const uint8_t *significance_contexts_, *sign_contexts_;
    Decisions &decisions_;

    // Calls `visit` with each patch and its word of marks, in coding order. Words are loaded an
    // iteration before they are needed. Those past the end of a stripe are loaded but not used.
    template <typename Visit> __device__ __forceinline__ void scan(Visit visit) {
        const uint32_t step = patches_.step;
        uint32_t place = 0;
        for (uint32_t stripe = 1; stripe <= patches_.stripes; ++stripe) {
            const bool is_first = stripe == 1, is_last = stripe == patches_.stripes;
            const uint32_t *const words = patches_.signs, *const marks = patches_.marks();
            const uint32_t up = is_first ? 0 : patches_.stripe_step, down = is_last ? 0 : patches_.stripe_step;
            const uint32_t row_above = is_first ? 0 : BYTES, row_below = is_last || causal_ ? 0 : BYTES << 5;
            const auto load = [&](uint32_t at) { return Words{words[at - up], words[at], words[at + down]}; };
            const auto unpack = [&](Words it) {
                return Columns{(it.above >> 3 & row_above) | (it.own << 1 & NIBBLES << 1) | (it.below << 5 & row_below),
                               (it.above >> 7 & row_above) | (it.own >> 3 & NIBBLES << 1) | (it.below << 1 & row_below)};
            };
            const uint32_t rows = is_last ? last_rows_ : NIBBLES;
            Words next_words = load(place + step);
            uint32_t next_marks = marks[place];
            Columns left{0, 0}, own = unpack(load(place));
#pragma unroll 1
            for (uint32_t to_go = patches_.across; to_go > 0; --to_go, place += step) {
                const Columns right = to_go > 1 ? unpack(next_words) : Columns{0, 0};
                const uint32_t own_marks = next_marks;
                next_words = load(place + 2 * step);
                next_marks = marks[place + step];
                Patch patch(left, own, right, to_go > 1 ? rows : rows & last_columns_, place);
                visit(patch, own_marks);
                left = patch.columns();
                own = right;
            }
        }
    }

    // The next sample to code, and its context. Most samples stay insignificant, so a pass looks up
    // the next candidate before it knows the current decision, and repeats the look-up if that was 1.
    struct Candidate {
        uint32_t sample, context;
    };

    __device__ __forceinline__ Candidate first_candidate(const Patch &patch, uint32_t waiting) const {
        const uint32_t sample = first_of(waiting);
        return {sample, significance_contexts_[patch.significance_index(sample)]};
    }

    __device__ __forceinline__ uint32_t sign_entry(const Patch &patch, uint32_t sample) const {
        return sign_contexts_[patch.sign_index(sample)];
    }

    template <bool RAW> __device__ __forceinline__ void read_sign(Patch &patch, uint32_t sample, uint32_t entry) {
        patch.set_sign(sample, RAW ? decisions_.raw() : decisions_.coded(entry >> 1) != bool(entry & 1));
    }

    // Stores the samples that have become significant since `before`, and sets their magnitude bits.
    __device__ __forceinline__ void store_news(const Patch &patch, uint32_t before, uint32_t *bits) {
        const uint32_t news = patch.significant() & ~before;
        if (news == 0) return;
        patches_.signs[patch.place] = patch.signs_word();
        // The atomic's result is unused, so unlike a load and a store it does not stall the thread.
        atomicOr(bits + patch.place, news);
    }

public:
    __device__ __forceinline__ Passes(const ClassicBlock &block, uint32_t *scratch, const ClassicTables &tables, Decisions &decisions)
        : patches_(block, scratch), last_columns_(NIBBLES >> 8 * (4 * patches_.across - block.width)),
          last_rows_(BYTES * (15 >> (4 * patches_.stripes - block.height))), causal_(block.modes & MODE_CAUSAL),
          significance_contexts_(tables.significance[block.contexts]), sign_contexts_(tables.sign), decisions_(decisions) {
        for (uint32_t *word = patches_.signs, *end = patches_.bits(block.planes); word != end; word += patches_.step) *word = 0;
    }

    // The significance propagation pass (T.800 D.3.1).
    template <bool RAW> __device__ __forceinline__ void propagate_significance(uint32_t plane) {
        // Multiplying a sample's mask by this gives its later neighbours: the one below, and the
        // three to the right.
        constexpr uint32_t LATER_NEIGHBOURS = 1 << 1 | 7 << 7;
        uint32_t *const bits = patches_.bits(plane);
        scan([&](Patch &patch, uint32_t marks) {
            const uint32_t before = patch.significant(), open = patch.present & ~before;
            uint32_t waiting = patch.with_neighbours() & open;
            if (waiting == 0) return;
            Candidate next = first_candidate(patch, waiting);
            do {
                if (!RAW) decisions_.top_up();
                const Candidate now = next;
                waiting ^= now.sample;
                marks |= now.sample;
                next = first_candidate(patch, waiting);
                const uint32_t sign = sign_entry(patch, now.sample);
                if (decisions_.next<RAW>(now.context)) {
                    waiting |= now.sample * LATER_NEIGHBOURS & open;
                    patch.make_significant(now.sample);
                    next = first_candidate(patch, waiting);
                    read_sign<RAW>(patch, now.sample, sign);
                }
            } while (waiting != 0);
            patches_.marks()[patch.place] = marks;
            store_news(patch, before, bits);
        });
    }

    // The magnitude refinement pass (T.800 D.3.3).
    template <bool RAW> __device__ __forceinline__ void refine_magnitudes(uint32_t plane) {
        uint32_t *const bits = patches_.bits(plane);
        scan([&](const Patch &patch, uint32_t marks) {
            const uint32_t all = patch.significant() & ~marks, refined = marks >> 4, accompanied = patch.with_neighbours();
            if (all == 0) return;
            const auto context_of = [&](uint32_t sample) {
                return CONTEXT_REFINEMENT + (refined & sample ? 2 : accompanied & sample ? 1 : 0);
            };
            uint32_t waiting = all, ones = 0, next = first_of(waiting), next_context = context_of(next);
            do {
                if (!RAW) decisions_.top_up();
                const uint32_t sample = next, context = next_context;
                waiting ^= sample;
                next = first_of(waiting);
                next_context = context_of(next);
                if (decisions_.next<RAW>(context)) ones |= sample;
            } while (waiting != 0);
            patches_.marks()[patch.place] = marks | all << 4;
            atomicOr(bits + patch.place, ones);
        });
    }

    // The cleanup pass (T.800 D.3.4).
    __device__ __forceinline__ void clean_up(uint32_t plane) {
        uint32_t *const bits = patches_.bits(plane);
        scan([&](Patch &patch, uint32_t marks) {
            const uint32_t before = patch.significant(), whole_columns = patch.present >> 3 & BYTES;
            uint32_t waiting = patch.present & ~(before | marks);
            if (marks & NIBBLES) patches_.marks()[patch.place] = marks & ~NIBBLES;
            if (waiting == 0) return;
            const auto first_decision = [&] {
                const Candidate first = first_candidate(patch, waiting);
                const bool is_run = (first.sample & whole_columns) != 0 && patch.is_quiet(first.sample);
                return Candidate{first.sample, is_run ? uint32_t(CONTEXT_RUN) : first.context};
            };
            Candidate next = first_decision();
            do {
                decisions_.top_up();
                const Candidate now = next;
                const bool is_run = now.context == CONTEXT_RUN;
                const uint32_t waited = waiting;
                waiting ^= is_run ? 15 * now.sample : now.sample;
                next = first_decision();
                // This is right in run-length mode too, wherever the run ends: no sample of that
                // column has a significant neighbour, so all have the same sign context.
                const uint32_t sign = sign_entry(patch, now.sample);
                if (decisions_.coded(now.context)) {
                    const uint32_t sample = is_run ? now.sample << decisions_.uniform_bits(2) : now.sample;
                    waiting = waited & (0 - 2 * sample);
                    patch.make_significant(sample);
                    next = first_decision();
                    read_sign<false>(patch, sample, sign);
                }
            } while (waiting != 0);
            store_news(patch, before, bits);
        });
    }
};
