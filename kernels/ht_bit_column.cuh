// Rings of unstuffed bits in shared memory, for the kernel that gives each block a thread.
#pragma once

#include "warp.cuh"

constexpr int QUAD_THREADS = 64;
// The lanes refill their rings together, once in this many runs of 16 columns. If each did so when it
// ran short, the warp would wait for one lane or another in nearly every run.
constexpr uint32_t RUNS_PER_TOP_UP = 4;

// Each thread has a column of this array, so that its accesses have no bank conflicts with another's.
// The last word repeats the first, so that no window has to wrap around.
template <uint32_t WORDS> using BitColumns = uint32_t[WORDS + 1][QUAD_THREADS];

// One thread's ring of bits, which are read from the least significant on.
template <uint32_t WORDS> class BitColumn {
public:
    __device__ explicit BitColumn(BitColumns<WORDS> &columns) : words_(&columns[0][threadIdx.x]) {}

    // Calls `add_vector`, which pushes up to 128 bits, until WANTED bits follow `position`.
    template <uint32_t WANTED, typename Add> __device__ __forceinline__ void top_up(uint32_t position, Add add_vector) {
        static_assert(WANTED + 128 + 3 * 32 <= 32 * WORDS, "unread bits would be overwritten");
        while (filled_ / 32 * 32 < position + WANTED) add_vector();
        words_[WORDS * QUAD_THREADS] = words_[0];
    }

    __device__ __forceinline__ void push(uint32_t bits, uint32_t count) {
        const uint32_t joined = pending_ | bits << filled_ % 32;
        *word_at(filled_) = joined;
        pending_ = filled_ % 32 + count >= 32 ? __funnelshift_l(bits, 0u, filled_) : joined;
        filled_ += count;
    }

    __device__ __forceinline__ void push_whole(const uint32_t (&words)[4]) {
#pragma unroll
        for (int i = 0; i < 4; ++i) *word_at(filled_ + 32 * i) = i == 0 ? pending_ | words[0] << filled_ % 32 : __funnelshift_l(words[i - 1], words[i], filled_);
        pending_ = __funnelshift_l(words[3], 0u, filled_);
        filled_ += 128;
    }

    // The 32 bits from `position` on.
    __device__ __forceinline__ uint32_t window(uint32_t position) const {
        const uint32_t *word = word_at(position);
        return __funnelshift_r(word[0], word[QUAD_THREADS], position);
    }

private:
    __device__ __forceinline__ uint32_t *word_at(uint32_t position) const { return words_ + position / 32 % WORDS * QUAD_THREADS; }

    uint32_t *words_;
    uint32_t pending_ = 0, filled_ = 0;
};
