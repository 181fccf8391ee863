// The two sources of a Part 1 block's decisions: the MQ decoder (T.800 C.3) and raw bits (D.6).
#pragma once

#include "classic_jobs.cuh"

constexpr int CLASSIC_THREADS = 64;

enum Context : uint32_t {
    CONTEXT_REFINEMENT = 14,
    CONTEXT_RUN = 17,
    CONTEXT_UNIFORM = 18,
    CONTEXT_COUNT = 19,
};

// Reads a block's bytes, one codeword segment after another. A segment has a piece in each layer that
// contributes to it.
class SegmentBytes {
    const uint8_t *payload_, *next_ = nullptr;
    const ClassicPiece *piece_, *pieces_end_;
    uint32_t left_ = 0, end_pass_ = 0;

public:
    static constexpr uint32_t END = 0x100;

    __device__ __forceinline__ SegmentBytes(const ClassicBlock &block, const ClassicParams &params)
        : payload_(params.payload), piece_(params.pieces + block.first_piece), pieces_end_(piece_ + block.piece_count) {}

    __device__ __forceinline__ void start(uint32_t first_pass, uint32_t end_pass) {
        while (piece_ != pieces_end_ && piece_->first_pass < first_pass) ++piece_;
        left_ = 0;
        end_pass_ = end_pass;
    }

    __device__ __forceinline__ void stop() { left_ = end_pass_ = 0; }

    __device__ __forceinline__ uint32_t take() {
        if (left_ == 0) {
            if (piece_ == pieces_end_ || piece_->first_pass >= end_pass_) return END;
            next_ = payload_ + piece_->offset;
            left_ = piece_++->length;
        }
        --left_;
        return __ldg(next_++);
    }

    // Takes four bytes as a big-endian word, if the current piece has that many left and none is
    // 0xFF.
    __device__ __forceinline__ bool take_plain_word(uint32_t &word) {
        if (left_ < 4) return false;
        const uint32_t skipped = reinterpret_cast<uintptr_t>(next_) % 4;
        const auto *words = reinterpret_cast<const uint32_t *>(next_ - skipped);
        word = __byte_perm(__ldg(words), __ldg(words + 1), 0x0123 + 0x1111 * skipped);
        if (low_seven_set(word) & word) return false;
        next_ += 4;
        left_ -= 4;
        return true;
    }
};

class Decisions {
    // The C and A registers keep their 16 working bits at the top, and C has further code bits below.
    // A decision uses up to 15 code bits, so with at most this many unfilled there are enough for two
    // decisions.
    static constexpr uint32_t MOST_UNFILLED = 33;

    SegmentBytes bytes_;
    uint64_t code_ = 0;
    uint32_t interval_ = 0;
    // The number of low bits of `code_` that have not been filled from a byte yet. In a raw segment,
    // the number of bits left in `last_byte_`.
    uint32_t unfilled_ = 0;
    uint32_t last_byte_ = 0;
    const ClassicTables &tables_;
    // This thread's context states in shared memory, interleaved with those of the other threads.
    uint32_t *contexts_;

    __device__ __forceinline__ uint32_t &state_of(uint32_t context) { return contexts_[context * CLASSIC_THREADS]; }

    __device__ __forceinline__ void refill() {
        uint32_t word;
        if (last_byte_ != 0xFF && bytes_.take_plain_word(word)) {
            unfilled_ -= 32;
            code_ |= uint64_t(word) << unfilled_;
            return;
        }
#pragma unroll 1
        for (int count = 0; count < 4; ++count) {
            const bool follows_ff = last_byte_ == 0xFF;
            const uint32_t byte = bytes_.take();
            // After a marker or the end of the segment, the code continues with ones.
            const bool is_over = byte > (follows_ff ? 0x8Fu : 0xFFu);
            if (is_over) bytes_.stop();
            last_byte_ = is_over ? 0xFF : byte;
            unfilled_ -= follows_ff && !is_over ? 7 : 8;
            code_ += uint64_t(last_byte_) << unfilled_;
        }
    }

public:
    __device__ __forceinline__ Decisions(const SegmentBytes &bytes, const ClassicTables &tables, uint32_t *contexts)
        : bytes_(bytes), tables_(tables), contexts_(contexts) {}

    __device__ __forceinline__ void reset_contexts() {
#pragma unroll
        for (uint32_t context = 0; context < CONTEXT_COUNT; ++context) state_of(context) = tables_.first_states[context];
    }

    __device__ __forceinline__ void start_segment(uint32_t first_pass, uint32_t end_pass, bool is_raw) {
        bytes_.start(first_pass, end_pass);
        last_byte_ = unfilled_ = 0;
        if (is_raw) return;
        last_byte_ = min(bytes_.take(), 0xFFu);
        unfilled_ = 64 - 9;
        code_ = uint64_t(last_byte_) << unfilled_;
        interval_ = SIGN;
        refill();
    }

    // Refills the code register if needed. At most two coded decisions may follow each call. The CPU
    // decoder refills at the same points and takes the same bytes, because in a damaged block the
    // result depends on when a carry arrives.
    __device__ __forceinline__ void top_up() {
        if (__builtin_expect(unfilled_ > MOST_UNFILLED, false)) refill();
    }

    // Decodes one decision without a branch (T.800 C.3.2). Both successor states are loaded before it
    // is known which is needed.
    __device__ __forceinline__ bool coded(uint32_t context) {
        uint32_t &state = state_of(context);
        const uint32_t before = state, lower = before & 0xFFFF0000u, upper = interval_ - lower, top = code_ >> 32;
        const uint2 successors = tables_.successors[before >> 8 & 255];
        const bool in_lower = top < lower;
        // The smaller part of the interval belongs to the less probable symbol.
        const bool less_probable = in_lower != (upper < lower);
        const uint32_t interval = in_lower ? lower : upper;
        const uint32_t shift = in_lower ? before & 15 : 2 - min(upper >> 30, 2u);
        state = interval >= SIGN ? before : less_probable ? successors.y : successors.x;
        interval_ = interval << shift;
        code_ = (uint64_t(in_lower ? top : top - lower) << 32 | uint32_t(code_)) << shift;
        unfilled_ += shift;
        return less_probable != bool(before & 0x100);
    }

    // Decodes a number of up to four bits in the uniform context. Each bit uses up to two code bits,
    // which leaves enough for one more decision.
    __device__ __forceinline__ uint32_t uniform_bits(uint32_t count) {
        top_up();
        uint32_t number = 0;
#pragma unroll 1
        for (; count > 0; --count) number = 2 * number + coded(CONTEXT_UNIFORM);
        return number;
    }

    // Reads one raw bit. A byte after 0xFF has only 7 bits, and ones follow the end of the segment.
    __device__ __forceinline__ bool raw() {
        if (unfilled_ == 0) {
            unfilled_ = last_byte_ == 0xFF ? 7 : 8;
            last_byte_ = min(bytes_.take(), 0xFFu);
        }
        return last_byte_ >> --unfilled_ & 1;
    }

    template <bool RAW> __device__ __forceinline__ bool next(uint32_t context) { return RAW ? raw() : coded(context); }
};
