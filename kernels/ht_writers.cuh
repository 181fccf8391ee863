// A warp's writers for the bit streams of HT. SigProp is stuffed like MagSgn, and MagRef like VLC.
#pragma once

#include "warp.cuh"

// Bits in shared memory, from the least significant on, which the lanes put in any order.
template <uint32_t WORDS> class BitRing {
public:
    // The bits that have been put.
    uint32_t end = 0;

    __device__ explicit BitRing(uint32_t *words) : words_(words) {
#pragma unroll
        for (uint32_t i = 0; i < WORDS; i += WARP) words_[i + lane_id()] = 0;
    }

    __device__ __forceinline__ void put(uint32_t start, uint32_t bits) {
        add_ones(start / 32, __funnelshift_l(0u, bits, start));
        add_ones(start / 32 + 1, __funnelshift_l(bits, 0u, start));
    }

    __device__ __forceinline__ void put_long(uint32_t start, uint64_t bits) { put(start, uint32_t(bits)), put(start + 32, uint32_t(bits >> 32)); }

    __device__ __forceinline__ uint32_t &word(uint32_t index) const { return words_[index % WORDS]; }

private:
    // Lanes that name the same word take turns. One without bits names its own, which costs less than a branch.
    __device__ __forceinline__ void add_ones(uint32_t index, uint32_t bits) { atomicOr(bits != 0 ? &word(index) : words_ + lane_id(), bits); }

    uint32_t *words_;
};

// MEL runs forwards too, but fills each byte from its most significant bit.
enum class Order { FORWARDS, BACKWARDS, MEL };

// Stuffs the ring's bits and writes them out, a word for each lane. A stuffed bit moves all that
// follows, so a round ends with the first word that calls for one.
template <Order ORDER, uint32_t WORDS> class StuffingWriter : public BitRing<WORDS> {
    static constexpr bool BACKWARDS = ORDER == Order::BACKWARDS;

public:
    using BitRing<WORDS>::end;
    using BitRing<WORDS>::word;

    uint32_t bytes = 0;

    // `edge` is aligned. The bytes follow it, or go backwards from just before it.
    __device__ StuffingWriter(uint32_t *words, uint8_t *edge, uint32_t byte_before = 0)
        : BitRing<WORDS>(words), edge_(edge), last_(byte_before << 24) {}

    // Leaves fewer than 32 words.
    __device__ __forceinline__ void flush() {
        while (waiting_bits() >= 32 * WARP) round(WARP);
    }

    __device__ __forceinline__ uint32_t waiting_bits() const { return end - position_; }

    // Writes all whole bytes, and returns the unfinished one, padded with zeros.
    __device__ __forceinline__ uint32_t finish() {
        while (waiting_bits() >= 32) round(min(waiting_bits() / 32, uint32_t(WARP)));
        uint32_t bits = window(position_);
        for (uint32_t size; waiting_bits() >= (size = size_of_byte(bits)); bits >>= size, position_ += size) add_byte(as_byte(bits, size));
        return as_byte(bits, size_of_byte(bits));
    }

    // Of the unfinished byte, with a stuffed one that comes first.
    __device__ __forceinline__ uint32_t bits_in_use() const { return waiting_bits() + (ORDER == Order::MEL && last_ >> 24 == 0xFF); }

    // As MagSgn ends: padded with ones, and without a last 0xFF, which a decoder supplies.
    __device__ __forceinline__ void finish_with_ones() {
        const uint32_t bits = finish();
        if (waiting_bits() > 0) add_byte((bits | ~low_bits(waiting_bits())) & low_bits(size_of_byte(bits)));
        bytes -= last_ >> 24 == 0xFF;
    }

    // As SigProp and MagRef end. The former never ends with 0xFF.
    __device__ __forceinline__ void finish_with_zeros() {
        const uint32_t bits = finish();
        if (waiting_bits() > 0 || (!BACKWARDS && last_ >> 24 == 0xFF)) add_byte(bits);
    }

private:
    // `previous` is the word before.
    static __device__ __forceinline__ uint32_t stuffed_bits(uint32_t bits, uint32_t previous) {
        const uint32_t before = __funnelshift_l(previous, bits, 8);
        return BACKWARDS ? stuffed_backwards(bits, before) : stuffed_forwards(before) >> (ORDER == Order::MEL ? 7 : 0);
    }

    static __device__ __forceinline__ uint32_t as_byte(uint32_t bits, uint32_t size) {
        return ORDER == Order::MEL ? __brev(bits) >> (32 - size) : bits & low_bits(size);
    }

    __device__ __forceinline__ uint32_t size_of_byte(uint32_t bits) const { return (stuffed_bits(bits, last_) & 255) != 0 ? 7 : 8; }

    __device__ __forceinline__ uint32_t window(uint32_t start) const { return __funnelshift_r(word(start / 32), word(start / 32 + 1), start); }

    __device__ __forceinline__ void add_byte(uint32_t byte) {
        if (lane_id() == 0) *(BACKWARDS ? edge_ - 1 - bytes : edge_ + bytes) = byte;
        last_ = byte << 24;
        ++bytes;
    }

    __device__ __forceinline__ void round(uint32_t most_words) {
        const uint32_t lane = lane_id();
        uint32_t bits = window(position_ + 32 * lane);
        const uint32_t neighbour = __shfl_up_sync(ALL_LANES, bits, 1), previous = lane == 0 ? last_ : neighbour;
        uint32_t stuffed = stuffed_bits(bits, previous), taken = 32 * (lane + 1);
        const uint32_t last_lane = min(uint32_t(__ffs(__ballot_sync(ALL_LANES, stuffed != 0)) - 1), most_words - 1);
        for (; lane == last_lane && stuffed != 0; --taken) {
            const uint32_t from_stuffed = stuffed | (0 - stuffed);
            bits += bits & from_stuffed;
            stuffed = stuffed_bits(bits, previous) & from_stuffed << 1;
        }
        auto *const words = reinterpret_cast<uint32_t *>(edge_);
        if (lane <= last_lane && BACKWARDS) *(words - (bytes / 4 + lane + 1)) = __byte_perm(bits, 0, 0x0123);
        if (lane <= last_lane && !BACKWARDS) words[bytes / 4 + lane] = ORDER == Order::MEL ? __byte_perm(__brev(bits), 0, 0x0123) : bits;

        const uint32_t finished = position_ / 32 + lane;
        last_ = __shfl_sync(ALL_LANES, bits, last_lane);
        position_ += __shfl_sync(ALL_LANES, taken, last_lane);
        bytes += 4 * (last_lane + 1);
        __syncwarp();
        if (finished < position_ / 32) word(finished) = 0;
        __syncwarp();
    }

    uint8_t *edge_;
    // The bits that have been taken, and in the top of `last_` the byte that was written last.
    uint32_t position_ = 0, last_;
};

// 32 pairs of quads have up to 240 words of MagSgn, or 392 if they are long, and 30 of VLC. 32 are
// left from before.
constexpr uint32_t MAGSGN_WORDS = 512, VLC_WORDS = 64;
// A block has up to 1280 symbols. They take at most 1.5 bits on average, before stuffing.
constexpr uint32_t MEL_WORDS = 128;

using MagSgnWriter = StuffingWriter<Order::FORWARDS, MAGSGN_WORDS>;
using VlcWriter = StuffingWriter<Order::BACKWARDS, VLC_WORDS>;
using MelWriter = StuffingWriter<Order::MEL, MEL_WORDS>;
using MelSymbols = BitRing<MEL_WORDS / 2>;

struct WriterMemory {
    uint32_t magsgn[MAGSGN_WORDS], vlc[VLC_WORDS], symbols[MEL_WORDS / 2], mel[MEL_WORDS], mel_bytes[MEL_WORDS];
};
