// The serial half of the cleanup pass, MEL and VLC (T.814 7.3.3 to 7.3.6), with a thread for each
// block. A row of quads is decoded in runs of eight.
#pragma once

#include "ht_bit_column.cuh"
#include "ht_tables.cuh"

constexpr uint32_t RING_WORDS = 32;
constexpr int MAX_RUNS_ACROSS = 64;

struct QuadMemory {
    // The unstuffed VLC bits. The SigProp bits reuse this memory afterwards.
    BitColumns<RING_WORDS> bits;
    // The significance of the samples just above each run.
    uint16_t above[MAX_RUNS_ACROSS][QUAD_THREADS];
};

// Decodes ahead into a queue of symbols, so that the quads take them without a branch.
class Mel {
public:
    __device__ Mel(const uint8_t *suffix, uint32_t length, const CleanupTables &tables)
        : steps_(tables.mel), next_(suffix), left_(length - 1) {
        load_next();
        take_byte();
    }

    // Decodes until at least 32 symbols are queued.
    __device__ __forceinline__ void top_up() {
        while (queued_ < 32) {
            const uint2 step = steps_[state_ | bits_ >> (32 - MEL_STEP_BITS)];
            queue_ |= uint64_t(step.x) << queued_;
            queued_ += step.y >> 8 & 255;
            state_ = step.y >> 16;
            bits_ = __funnelshift_l(0u, bits_, step.y);
            bit_count_ -= step.y & 31;
            if (bit_count_ <= 24) take_byte();
        }
    }

    // The next symbols, from the least significant.
    __device__ __forceinline__ uint32_t peek() const { return uint32_t(queue_); }

    __device__ __forceinline__ void skip(uint32_t count) { queue_ >>= count, queued_ -= count; }

private:
    __device__ __forceinline__ void load_next() { loaded_ = left_ > 0 ? __ldg(next_) : 0xFF; }

    __device__ __forceinline__ void take_byte() {
        // The low half of the last byte belongs to the suffix length Scup, and reads as ones.
        const uint32_t byte = loaded_ | (left_ == 1 ? 15 : 0);
        ++next_, --left_;
        load_next();
        bits_ |= byte << (24 + stuffed_) >> bit_count_;
        bit_count_ += 8 - stuffed_;
        stuffed_ = byte == 0xFF;
    }

    const uint2 *steps_;
    const uint8_t *next_;
    int left_;
    uint64_t queue_ = 0;
    uint32_t loaded_, queued_ = 0, state_ = 0, bits_ = 0, bit_count_ = 0, stuffed_ = 0;
};

// Unstuffs the VLC stream, which runs backwards (T.814 7.1.4). Each 16-byte vector is loaded a step
// before it is needed.
template <uint32_t MOST_PAIR_BITS> class Vlc {
public:
    __device__ Vlc(const uint8_t *suffix, uint32_t length, QuadMemory &memory)
        : ring_(memory.bits), start_(suffix), next_(suffix + length - 2), stream_bits_(8 * (length - 1)) {
        push_byte(__ldg(next_) | 15);
        while (reinterpret_cast<uintptr_t>(next_) % sizeof(uint4) != 0) push_byte(__ldg(--next_));
        load_next();
        top_up();
        low_ = ring_.window(position_ - 32), high_ = ring_.window(position_);
    }

    // Unstuffs enough bits for RUNS_PER_TOP_UP runs, each of four pairs of quads.
    __device__ __forceinline__ void top_up() {
        ring_.template top_up<RUNS_PER_TOP_UP * 4 * MOST_PAIR_BITS + 32>(position_, [&] {
            const uint32_t words[4] = {reversed(loaded_.w), reversed(loaded_.z), reversed(loaded_.y), reversed(loaded_.x)};
            next_ -= sizeof(uint4);
            load_next();
            uint32_t stuffed[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) stuffed[i] = stuffed_backwards(words[i], words[i] << 8 | (i == 0 ? last_ : words[i - 1] >> 24));
            last_ = words[3] >> 24;
            if ((stuffed[0] | stuffed[1] | stuffed[2] | stuffed[3]) == 0) return ring_.push_whole(words);
#pragma unroll
            for (int i = 0; i < 4; ++i) push_stuffed(words[i], stuffed[i], 12 - 4 * i);
        });
    }

    // The next 30 bits, in bits 2 to 31. Masking them then gives a byte offset into a table of words,
    // without a shift.
    __device__ __forceinline__ uint32_t peek() const { return low_; }

    // The next quad depends only on `low_`, so it does not wait for the load from shared memory.
    __device__ __forceinline__ void skip(uint32_t count_in_low_bits) {
        low_ = __funnelshift_r(low_, high_, count_in_low_bits);
        position_ += count_in_low_bits % 32;
        high_ = ring_.window(position_);
    }

    __device__ bool overrun() const { return position_ - 30 > stream_bits_; }

private:
    __device__ __forceinline__ void load_next() {
        if (next_ > start_) loaded_ = __ldg(reinterpret_cast<const uint4 *>(next_) - 1);
    }

    static __device__ __forceinline__ uint32_t reversed(uint32_t word) { return __byte_perm(word, 0, 0x0123); }

    // Unstuffs `byte`, which has to be the byte at `next_`.
    __device__ __forceinline__ void push_byte(uint32_t byte) {
        const bool stuffed = last_ > 0x8F && (byte & 0x7F) == 0x7F;
        ring_.push(stuffed ? 0x7F : byte, 8 - stuffed);
        stream_bits_ -= stuffed && next_ >= start_;
        last_ = byte;
    }

    // Unstuffs `bits`, which have to be the four bytes at `next_ + offset`.
    __device__ __forceinline__ void push_stuffed(uint32_t bits, uint32_t stuffed, int offset) {
        const int inside = max(0, min(4, int(next_ + offset + 4 - start_)));
        stream_bits_ -= __popc(stuffed & __funnelshift_lc(~0u, 0u, 8 * inside));
        ring_.push(remove_bits(bits, stuffed), 32 - __popc(stuffed));
    }

    BitColumn<RING_WORDS> ring_;
    const uint8_t *start_, *next_;
    uint32_t stream_bits_;
    uint4 loaded_ = {0, 0, 0, 0};
    uint32_t last_ = 0xFF;
    // The bit position of `high_` in the ring. The stream starts at bit 4, since the low half of its
    // first byte belongs to Scup.
    uint32_t position_ = 4 + 30;
    uint32_t low_, high_;
};

// Only the residuals of long coefficients can be large enough to have an extension.
template <bool MAY_BE_LONG> class QuadDecoder {
public:
    __device__ QuadDecoder(const uint8_t *suffix, uint32_t length, const CleanupTables &tables, QuadMemory &memory, bool is_long)
        : tables_(tables), above_(&memory.above[0][threadIdx.x]), mel_(suffix, length, tables), vlc_(suffix, length, memory), is_long_(is_long) {}

    // Writes a word for each quad, and returns whether the VLC stream was long enough. WHOLE_RUNS
    // promises that each run has all eight quads.
    template <bool WHOLE_RUNS> __device__ __forceinline__ bool decode(const BlockShape &shape, uint4 *words) {
        const auto quads_from = [&](uint32_t run) { return WHOLE_RUNS ? 8 : shape.quads_across - 8 * run; };
        for (uint32_t x = 0; x < shape.runs_across; ++x) {
            vlc_.top_up(), mel_.top_up();
            uint32_t bottom;
            *words++ = run<true>(0, quads_from(x), bottom);
            above(x) = bottom;
        }
        // One loop for all rows, so that lanes with blocks of other widths keep in step.
        uint32_t x = 0, above_left = 0, own = above(0), following = above(shape.runs_across > 1);
        left_ = 0;
        for (uint32_t done = 0; done < shape.quad_runs() - shape.runs_across; ++done) {
            if (done % RUNS_PER_TOP_UP == 0) vlc_.top_up(), mel_.top_up();
            const bool last = x + 1 == shape.runs_across;
            const uint32_t samples = above_left >> 15 | own << 1 | (last ? 0 : following << 17), next_x = last ? 0 : x + 1;
            // The row above is read ahead, so that no run waits for it. In a block that is only one
            // or two runs wide, this run overwrites what was read, which is corrected below.
            const uint32_t after_next = next_x + 1 == shape.runs_across ? 0 : next_x + 1, early = above(after_next);
            uint32_t bottom;
            *words++ = run<false>(samples | samples >> 1, quads_from(x), bottom);
            above(x) = bottom;
            left_ = last ? 0 : left_, above_left = last ? 0 : own;
            own = next_x == x ? bottom : following, following = after_next == x ? bottom : early;
            x = next_x;
        }
        return !vlc_.overrun();
    }

private:
    __device__ __forceinline__ uint16_t &above(uint32_t run) const { return above_[run * QUAD_THREADS]; }

    // Bits 2q and 2q + 2 of `contexts` are what the row above adds to the context of quad q.
    template <bool FIRST_ROW>
    __device__ __forceinline__ uint4 run(uint32_t contexts, uint32_t quads, uint32_t &bottom) {
        // In the first row, a pair's residuals can take a MEL symbol too.
        constexpr uint32_t SYMBOLS = FIRST_ROW ? 12 : 8;
        uint32_t symbols = (mel_.peek() & low_bits(SYMBOLS)) | 1 << SYMBOLS;
        uint32_t words[4], significance = 0;
        contexts <<= CONTEXT_SHIFT;
#pragma unroll
        for (uint32_t pair = 0; pair < 4; ++pair) {
            uint32_t bits = vlc_.peek();
            const uint32_t first = quad<FIRST_ROW>(contexts >> (4 * pair), 2 * pair < quads, bits, symbols);
            const uint32_t second = quad<FIRST_ROW>(contexts >> (4 * pair + 2), 2 * pair + 1 < quads, bits, symbols);
            uint32_t mode = (first & U_OFF) + 2 * (second & U_OFF);
            if (FIRST_ROW && mode == PAIR_BOTH * U_OFF) {
                mode = (PAIR_FIRST_ROW_BOTH + (symbols & 1)) * U_OFF;
                symbols >>= 1;
            }
            const uint32_t offset = mode | (bits & 63 * sizeof(uint32_t));
            const uint32_t prefixes = at_byte(tables_.residual_prefixes, offset), suffixes = at_byte(tables_.residual_suffixes, offset);
            vlc_.skip(first + second + prefixes);

            const uint32_t first_suffix = shift_right(bits, suffixes), second_suffix = shift_right(first_suffix, suffixes >> 8);
            const uint32_t both_suffixes = __byte_perm(first_suffix, second_suffix, 0x4000) & suffixes;
            const uint32_t residuals = both_suffixes + prefixes + (MAY_BE_LONG && is_long_ ? extensions(both_suffixes) : 0);
            words[pair] = __byte_perm(__byte_perm(first, second, 0x0062), residuals, 0x7160);
            significance = __funnelshift_l(second, __funnelshift_l(first, significance, 2), 2);
        }
        mel_.skip(SYMBOLS - top_bit(symbols));
        bottom = __brev(significance) >> 16;
        return make_uint4(words[0], words[1], words[2], words[3]);
    }

    // Reads a pair's U-VLC extensions, and returns what they add to its residuals. The two suffixes
    // in `suffixes`, and the two results, are in the upper two bytes.
    __device__ __forceinline__ uint32_t extensions(uint32_t suffixes) {
        uint32_t added = 0;
#pragma unroll
        for (uint32_t place = 16; place < 32; place += 8) {
            if ((suffixes >> place & 255) < LEAST_EXTENDED_SUFFIX) continue;
            added += (vlc_.peek() & 15 << 2) << place;
            vlc_.skip(4);
        }
        return added;
    }

    template <bool FIRST_ROW>
    __device__ __forceinline__ uint32_t quad(uint32_t above, bool inside, uint32_t &bits, uint32_t &symbols) {
        const uint32_t context = (above & 5 << CONTEXT_SHIFT) | (left_ & 7 << CONTEXT_SHIFT);
        const uint32_t found = at_byte(tables_.quad[FIRST_ROW ? 0 : 1], context | (bits & 127 * sizeof(uint32_t)));
        left_ = inside && (context | (symbols & 1)) != 0 ? found : 0;
        if (inside && context == 0) symbols >>= 1;
        bits = shift_right(bits, left_);
        return left_;
    }

    const CleanupTables &tables_;
    uint16_t *above_;
    Mel mel_;
    Vlc<MAY_BE_LONG ? 38 : 30> vlc_;
    const bool is_long_;
    // The VLC table's entry for the quad on the left.
    uint32_t left_ = 0;
};
