// The serial half of the cleanup pass, MEL and VLC, with a thread for each block.
#pragma once

#include "ht_tables.cuh"
#include "warp.cuh"

constexpr int QUAD_THREADS = 64;
constexpr int VLC_RING_WORDS = 16;
constexpr int MAX_RUNS_ACROSS = 64;

// Each thread has a column, so that its accesses never conflict with another's.
struct QuadMemory {
    uint32_t vlc[VLC_RING_WORDS][QUAD_THREADS];
    // The significance of the samples just above each run.
    uint16_t above[MAX_RUNS_ACROSS][QUAD_THREADS];
};

// Decodes ahead into a queue of symbols, so that the quads take them without a branch.
class Mel {
public:
    // The next symbols, from the least significant, with a 1 above them.
    uint64_t queue = 1;

    __device__ Mel(const uint8_t *suffix, uint32_t length) : next_(suffix), left_(length - 1) {}

    __device__ __forceinline__ void fill(uint32_t wanted) {
        uint32_t queued = 63 - __clzll(queue);
        while (queued < wanted) {
            if (bit_count_ < 6) refill();
            const uint32_t exponent = mel_exponent(state_);
            const bool full_run = bits_ >> 31;
            const uint32_t zeros = full_run ? 1u << exponent : bits_ >> (31 - exponent);
            const uint32_t used = full_run ? 1 : exponent + 1;
            queue ^= 1ull << queued;
            queue |= (full_run ? 1ull : 3ull) << (queued + zeros);
            queued += zeros + !full_run;
            state_ = full_run ? min(state_ + 1, 12) : max(state_ - 1, 0);
            bits_ <<= used;
            bit_count_ -= used;
        }
    }

private:
    __device__ __forceinline__ void refill() {
        uint32_t bytes[3];
#pragma unroll
        for (int i = 0; i < 3; ++i) {
            // The last byte shares its low half with the length.
            bytes[i] = i < left_ ? __ldg(next_ + i) | (i + 1 == left_ ? 15 : 0) : 0xFF;
        }
#pragma unroll
        for (int i = 0; i < 3; ++i) {
            bits_ |= bytes[i] << (24 + stuffed_) >> bit_count_;
            bit_count_ += 8 - stuffed_;
            stuffed_ = bytes[i] == 0xFF;
        }
        next_ += 3;
        left_ -= 3;
    }

    const uint8_t *next_;
    int left_;
    int state_ = 0;
    uint32_t bits_ = 0, bit_count_ = 0, stuffed_ = 0;
};

// Unstuffs the VLC stream, which runs backwards, into a ring in shared memory. Each vector is
// loaded a run of quads before it is needed, so that no warp waits for one lane's load.
class Vlc {
public:
    __device__ Vlc(const uint8_t *suffix, uint32_t length, QuadMemory &memory)
        : ring_(&memory.vlc[0][threadIdx.x]), start_(suffix), next_(suffix + length - 2),
          stream_bits_(8 * (length - 1)) {
        push_byte(__ldg(next_) | 15);
        while (reinterpret_cast<uintptr_t>(next_) % sizeof(uint4) != 0) push_byte(__ldg(--next_));
        load_next();
        top_up();
        low_ = word(0), high_ = word(1), spare_ = word(2);
    }

    // Sees that the ring has the bits of a run: four pairs of quads, of up to 30 bits each.
    __device__ __forceinline__ void top_up() {
        while (written_ - read_ < 8) {
            const uint4 vector = loaded_;
            next_ -= sizeof(uint4);
            load_next();
            push_word(vector.w, 12), push_word(vector.z, 8), push_word(vector.y, 4), push_word(vector.x, 0);
        }
    }

    __device__ __forceinline__ uint32_t peek() const { return __funnelshift_r(low_, high_, position_); }

    __device__ __forceinline__ void skip(uint32_t count) {
        position_ += count;
        if (position_ >= 32) {
            position_ -= 32;
            low_ = high_, high_ = spare_, spare_ = word(++read_ + 2);
        }
    }

    __device__ bool overrun() const { return 32 * read_ + position_ > stream_bits_; }

private:
    __device__ __forceinline__ uint32_t &word(uint32_t index) const {
        return ring_[index % VLC_RING_WORDS * QUAD_THREADS];
    }

    __device__ __forceinline__ void load_next() {
        if (next_ > start_) loaded_ = __ldg(reinterpret_cast<const uint4 *>(next_) - 1);
    }

    __device__ __forceinline__ void push(uint32_t bits, uint32_t count) {
        const uint32_t joined = pending_ | bits << filled_;
        word(written_) = joined;
        const bool whole = filled_ + count >= 32;
        pending_ = whole ? __funnelshift_l(bits, 0u, filled_) : joined;
        written_ += whole;
        filled_ = (filled_ + count) % 32;
    }

    // The byte at `next_`.
    __device__ __forceinline__ void push_byte(uint32_t byte) {
        const bool stuffed = last_ > 0x8F && (byte & 0x7F) == 0x7F;
        push(stuffed ? 0x7F : byte, 8 - stuffed);
        stream_bits_ -= stuffed && next_ >= start_;
        last_ = byte;
    }

    // The four bytes at `next_ + offset`.
    __device__ __forceinline__ void push_word(uint32_t forwards, int offset) {
        uint32_t bits = __byte_perm(forwards, 0, 0x0123), count = 32;
        const uint32_t before = bits << 8 | last_;
        const uint32_t stuffed = low_seven_set(bits) & before & ((before & 0x70707070u) + 0x70707070u);
        last_ = bits >> 24;
        if (stuffed != 0) {
            const int inside = max(0, min(4, int(next_ + offset + 4 - start_)));
            stream_bits_ -= __popc(stuffed & __funnelshift_lc(~0u, 0u, 8 * inside));
            bits = remove_bits(bits, stuffed);
            count -= __popc(stuffed);
        }
        push(bits, count);
    }

    uint32_t *ring_;
    const uint8_t *start_, *next_;
    uint32_t stream_bits_;
    uint4 loaded_ = {0, 0, 0, 0};
    uint32_t last_ = 0xFF, pending_ = 0, filled_ = 0, written_ = 0;
    // The low half of the first byte belongs to the length.
    uint32_t read_ = 0, position_ = 4;
    uint32_t low_, high_, spare_;
};

class QuadDecoder {
public:
    __device__ QuadDecoder(const uint8_t *suffix, uint32_t length, const CleanupTables &tables, QuadMemory &memory)
        : tables_(tables), above_(&memory.above[0][threadIdx.x]), mel_(suffix, length), vlc_(suffix, length, memory) {}

    // Returns whether the VLC stream was long enough.
    __device__ __forceinline__ bool decode(const BlockShape &shape, uint4 *words) {
        for (uint32_t x = 0; x < shape.runs_across; ++x) {
            *words++ = run<true>(0, shape.quads_across - 8 * x, above(x));
        }
        // One loop for all rows, so that lanes with blocks of other widths keep in step.
        uint32_t x = 0, above_left = 0;
        for (uint32_t left = shape.quad_runs() - shape.runs_across; left > 0; --left) {
            if (x == 0) left_context_ = above_left = 0;
            const bool last = x + 1 == shape.runs_across;
            const uint32_t own = above(x), right = last ? 0 : above(x + 1);
            const uint32_t samples = above_left >> 15 | own << 1 | right << 17;
            *words++ = run<false>(samples | samples >> 1, shape.quads_across - 8 * x, above(x));
            above_left = own;
            x = last ? 0 : x + 1;
        }
        return !vlc_.overrun();
    }

private:
    __device__ __forceinline__ uint16_t &above(uint32_t run) const { return above_[run * QUAD_THREADS]; }

    // Bits 2q and 2q + 2 of `contexts` are what the row above adds to the context of quad q.
    template <bool FIRST_ROW>
    __device__ __forceinline__ uint4 run(uint32_t contexts, uint32_t quads, uint16_t &bottom) {
        // In the first row, a pair's residuals can take a symbol too.
        constexpr uint32_t SYMBOLS = FIRST_ROW ? 12 : 8;
        vlc_.top_up();
        mel_.fill(SYMBOLS);
        uint32_t symbols = (uint32_t(mel_.queue) & low_bits(SYMBOLS)) | 1 << SYMBOLS;
        uint32_t words[4], significance = 0;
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
            const uint32_t entry = tables_.residual[mode | (bits & 63)];
            vlc_.skip((first + second + entry) & 63);

            const uint32_t suffixes = (bits & low_bits(entry & 31)) >> (entry >> 8 & 7);
            const uint32_t first_length = entry >> 11 & 7;
            const uint32_t residuals = (entry >> 16) + (suffixes & low_bits(first_length)) + (suffixes >> first_length << 8);
            words[pair] = __byte_perm(__byte_perm(first, second, 0x0062), residuals, 0x5140);
            significance |= ((first >> BOTTOM_SHIFT & 3) | (second >> (BOTTOM_SHIFT - 2) & 12)) << (4 * pair);
        }
        mel_.queue >>= SYMBOLS - (31 - __clz(symbols));
        bottom = significance;
        return make_uint4(words[0], words[1], words[2], words[3]);
    }

    template <bool FIRST_ROW>
    __device__ __forceinline__ uint32_t quad(uint32_t above, bool inside, uint32_t &bits, uint32_t &symbols) {
        const uint32_t context = (above & 5) << CONTEXT_SHIFT | left_context_;
        const uint32_t found = tables_.quad[FIRST_ROW ? 0 : 1][context | (bits & 127)];
        const uint32_t entry = inside && (context | (symbols & 1)) != 0 ? found : 0;
        if (inside && context == 0) symbols >>= 1;
        left_context_ = entry & 7 << CONTEXT_SHIFT;
        bits = shift_right(bits, entry);
        return entry;
    }

    const CleanupTables &tables_;
    uint16_t *above_;
    Mel mel_;
    Vlc vlc_;
    uint32_t left_context_ = 0;
};
