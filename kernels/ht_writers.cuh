// A warp's writers for the bit streams of HT. SigProp is stuffed like MagSgn, and MagRef like VLC.
#pragma once

#include "warp.cuh"

// The lanes put their bits into a ring in shared memory, and then take a byte each out of it. A
// stuffed bit moves all that follows, so a round ends at the first byte that calls for one.
template <uint32_t WORDS> class BitRing {
public:
    // The bits that have been put, and those that have been taken.
    uint32_t end = 0, position = 0;
    uint32_t bytes = 0;

    __device__ explicit BitRing(uint32_t *words) : words_(words) {
        for (uint32_t i = lane_id(); i < WORDS; i += WARP) words_[i] = 0;
    }

    __device__ __forceinline__ void put(uint32_t start, uint32_t bits) {
        const uint32_t high = __funnelshift_l(bits, 0u, start);
        if (bits != 0) atomicOr(&word(start / 32), bits << start % 32);
        if (high != 0) atomicOr(&word(start / 32 + 1), high);
    }

protected:
    __device__ __forceinline__ uint32_t byte_at(uint32_t start) const {
        return __funnelshift_r(word(start / 32), word(start / 32 + 1), start) & 0xFF;
    }

    __device__ __forceinline__ void advance(uint32_t taken_bytes, uint32_t taken_bits) {
        const uint32_t finished = position / 32 + lane_id();
        position += taken_bits;
        bytes += taken_bytes;
        __syncwarp();
        if (finished < position / 32) word(finished) = 0;
        __syncwarp();
    }

private:
    __device__ __forceinline__ uint32_t &word(uint32_t index) const { return words_[index % WORDS]; }

    uint32_t *words_;
};

// A row of 32 quads has up to 120 words, and 8 are left from before.
constexpr uint32_t MAGSGN_WORDS = 256;

class MagSgnWriter : public BitRing<MAGSGN_WORDS> {
public:
    __device__ MagSgnWriter(uint32_t *words, uint8_t *start) : BitRing(words), out_(start) {}

    __device__ __forceinline__ void flush() {
        while (end - position >= 8 * WARP) round(WARP);
    }

    // The last byte is padded with ones, and left out if it is 0xFF, which a decoder supplies.
    __device__ __forceinline__ void finish() {
        __syncwarp();
        if (lane_id() == 0) put(end, 0xFF);
        __syncwarp();
        write_rest();
        bytes -= after_ff_;
    }

    // As SigProp ends: padded with zeros, and never with 0xFF.
    __device__ __forceinline__ void finish_with_zeros() {
        write_rest();
        if (after_ff_ && lane_id() == 0) out_[bytes] = 0;
        bytes += after_ff_;
    }

private:
    __device__ __forceinline__ void write_rest() {
        while (position < end) round(min((end - position + after_ff_ + 7) / 8, uint32_t(WARP)));
    }

    __device__ __forceinline__ void round(uint32_t limit) {
        const bool first = lane_id() == 0;
        const uint32_t byte = byte_at(position + (first ? 0 : 8 * lane_id() - after_ff_)) & (first ? 0xFF >> after_ff_ : 0xFF);
        const uint32_t to_ff = __ffs(__ballot_sync(ALL_LANES, byte == 0xFF));
        const bool stuffs = to_ff - 1 < limit;
        const uint32_t taken = stuffs ? to_ff : limit;
        if (uint32_t(lane_id()) < taken) out_[bytes + lane_id()] = byte;
        advance(taken, 8 * taken - after_ff_);
        after_ff_ = stuffs;
    }

    uint8_t *out_;
    uint32_t after_ff_ = 0;
};

// A row of 16 pairs has up to 15 words, and 8 are left from before.
constexpr uint32_t VLC_WORDS = 32;

// Writes backwards from `last`.
class VlcWriter : public BitRing<VLC_WORDS> {
public:
    __device__ VlcWriter(uint32_t *words, uint8_t *last, uint32_t reserved_bits) : BitRing(words), out_(last) {
        if (lane_id() == 0) words[0] = low_bits(reserved_bits);
        end = reserved_bits;
    }

    __device__ __forceinline__ void flush() {
        while (end - position >= 8 * WARP) round();
    }

    // Returns the unfinished byte, which has `end - position` bits.
    __device__ __forceinline__ uint32_t finish() {
        while (round() > 0) {}
        return byte_at(position);
    }

    // As MagRef ends.
    __device__ __forceinline__ void finish_with_zeros() {
        const uint32_t byte = finish();
        if (end == position) return;
        if (lane_id() == 0) *(out_ - bytes) = byte;
        ++bytes;
    }

private:
    __device__ __forceinline__ uint32_t round() {
        const uint32_t byte = byte_at(position + 8 * lane_id());
        const uint32_t neighbour = __shfl_up_sync(ALL_LANES, byte, 1), before = lane_id() == 0 ? last_ : neighbour;
        const bool stuffed = before > 0x8F && (byte & 0x7F) == 0x7F;
        const uint32_t to_stuffed = __ffs(__ballot_sync(ALL_LANES, stuffed));
        const uint32_t taken = to_stuffed != 0 ? to_stuffed : min((end - position) / 8, uint32_t(WARP));
        const uint32_t written = stuffed ? 0x7F : byte;
        if (uint32_t(lane_id()) < taken) *(out_ - (bytes + lane_id())) = written;
        last_ = __shfl_sync(ALL_LANES, written, taken - 1);
        advance(taken, 8 * taken - (to_stuffed != 0));
        return taken;
    }

    uint8_t *out_;
    uint32_t last_ = 0xFF;
};

// 1280 symbols of at most 1.5 bits on average, and their stuffing.
constexpr uint32_t MEL_BYTES = 320;

// Serial, and the same in every lane.
class MelWriter {
public:
    uint32_t bytes = 0;
    // The unfinished byte's bits, and their number with any stuffed one.
    uint32_t pending = 0, count = 0;

    __device__ explicit MelWriter(uint8_t *out) : out_(out) {}

    // Codes a symbol for each bit of `events`, from the lowest: 1 where `ones` has it too.
    __device__ __forceinline__ void code(uint32_t events, uint32_t ones) {
        while (ones != 0) {
            const uint32_t through = ones ^ (ones - 1);
            add_zeros(__popc(events & through) - 1);
            put(zeros_, mel_exponent(state_) + 1);
            zeros_ = 0, state_ = max(state_ - 1, 0);
            events &= ~through, ones &= ~through;
        }
        add_zeros(__popc(events));
    }

    __device__ __forceinline__ void finish() {
        if (zeros_ > 0) put(1, 1);
    }

private:
    __device__ __forceinline__ void add_zeros(uint32_t added) {
        zeros_ += added;
        while (zeros_ >> mel_exponent(state_) != 0) {
            zeros_ -= 1u << mel_exponent(state_);
            state_ = min(state_ + 1, 12);
            put(1, 1);
        }
    }

    __device__ __forceinline__ void put(uint32_t bits, uint32_t length) {
        pending = pending << length | bits;
        count += length;
        if (count >= 8) {
            count -= 8;
            const uint32_t byte = pending >> count;
            pending &= low_bits(count);
            count += byte == 0xFF;
            if (lane_id() == 0) out_[bytes] = byte;
            ++bytes;
        }
    }

    uint8_t *out_;
    uint32_t zeros_ = 0;
    int state_ = 0;
};

struct WriterMemory {
    uint32_t magsgn[MAGSGN_WORDS], vlc[VLC_WORDS];
    uint8_t mel[MEL_BYTES];
};
