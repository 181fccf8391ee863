// A warp's writers for the bit streams of HT (T.814 7.1). SigProp is stuffed like MagSgn, and MagRef
// like VLC.
#pragma once

#include "warp.cuh"

// A ring of bits in shared memory, least significant first. The lanes may write their bits in any
// order.
template <uint32_t WORDS> class BitRing {
public:
    // The number of bits that have been written. The caller advances it.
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
    // Atomics on the same word are serialised. So a lane without bits uses the word at its own lane
    // number, which changes nothing and costs less than a branch.
    __device__ __forceinline__ void add_ones(uint32_t index, uint32_t bits) { atomicOr(bits != 0 ? &word(index) : words_ + lane_id(), bits); }

    uint32_t *words_;
};

// MEL runs forwards too, but fills each byte from its most significant bit.
enum class Order { FORWARDS, BACKWARDS, MEL };

// Stuffs the ring's bits and writes them out in rounds, in which each lane takes one word. A stuffed
// bit shifts all later bits, so a round ends with the first word that needs one.
template <Order ORDER, uint32_t WORDS> class StuffingWriter : public BitRing<WORDS> {
    static constexpr bool BACKWARDS = ORDER == Order::BACKWARDS;

public:
    using BitRing<WORDS>::end;
    using BitRing<WORDS>::word;

    uint32_t bytes = 0;

    // `edge` has to be aligned to a word. A forward stream starts there, and a backward stream starts
    // at the byte before it.
    __device__ StuffingWriter(uint32_t *words, uint8_t *edge, uint32_t byte_before = 0)
        : BitRing<WORDS>(words), edge_(edge), last_(byte_before << 24) {}

    // Writes out words until fewer than 32 are waiting.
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

    // The number of bits in use in the unfinished byte. For MEL this includes a stuffed bit, which
    // comes first in its byte.
    __device__ __forceinline__ uint32_t bits_in_use() const { return waiting_bits() + (ORDER == Order::MEL && last_ >> 24 == 0xFF); }

    // Ends a MagSgn stream: pads it with ones, and leaves out a last byte of 0xFF, which a decoder
    // supplies.
    __device__ __forceinline__ void finish_with_ones() {
        const uint32_t bits = finish();
        if (waiting_bits() > 0) add_byte((bits | ~low_bits(waiting_bits())) & low_bits(size_of_byte(bits)));
        bytes -= last_ >> 24 == 0xFF;
    }

    // Ends a SigProp or MagRef stream by padding it with zeros. SigProp must not end with 0xFF, so a
    // zero byte is added after one.
    __device__ __forceinline__ void finish_with_zeros() {
        const uint32_t bits = finish();
        if (waiting_bits() > 0 || (!BACKWARDS && last_ >> 24 == 0xFF)) add_byte(bits);
    }

private:
    // The positions in the word `bits` at which a bit has to be stuffed. `previous` is the word
    // before it.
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
    // `position_` counts the bits that have been taken from the ring. The top byte of `last_` is the
    // byte that was written last.
    uint32_t position_ = 0, last_;
};

// 32 pairs of quads have up to 240 words of MagSgn, or 392 with long coefficients, and 30 words of
// VLC. Up to 32 more words can be left over from the last flush.
constexpr uint32_t MAGSGN_WORDS = 512, VLC_WORDS = 64;
// A block has up to 1280 MEL symbols. Any sequence of them averages at most 1.5 bits a symbol, before
// stuffing.
constexpr uint32_t MEL_WORDS = 128;

using MagSgnWriter = StuffingWriter<Order::FORWARDS, MAGSGN_WORDS>;
using VlcWriter = StuffingWriter<Order::BACKWARDS, VLC_WORDS>;
using MelWriter = StuffingWriter<Order::MEL, MEL_WORDS>;
using MelSymbols = BitRing<MEL_WORDS / 2>;

struct WriterMemory {
    uint32_t magsgn[MAGSGN_WORDS], vlc[VLC_WORDS], symbols[MEL_WORDS / 2], mel[MEL_WORDS], mel_bytes[MEL_WORDS];
};
