// Codes a block's MEL symbols with a warp, the inverse of T.814 7.3.3. Each lane takes one symbol 1
// and the zeros before it.
//
// Think of the coder's states as marks on a line. The distance from a state's mark to the next mark
// is that state's full run length. Each symbol 0 moves one step along the line, and each mark that is
// reached writes a 1 bit. A symbol 1 writes a 0 bit and the distance from the last mark, and then
// moves back to the mark before that one.
#pragma once

#include "ht_writers.cuh"

class MelCoder {
public:
    // `ones` has room for the position of every symbol in 32 words.
    __device__ MelCoder(const uint32_t *table, uint16_t *ones, MelWriter &writer) : entry_(__ldg(table + lane_id())), ones_(ones), writer_(writer) {}

    __device__ __forceinline__ void code(const MelSymbols &symbols) {
        for (uint32_t first = 0; first < symbols.end; first += 32 * WARP) {
            const uint32_t count = list_ones(symbols.word(first / 32 + lane_id()), first + 32 * lane_id());
            for (uint32_t done = 0; done < count; done += WARP) code_ones(ones_[done + lane_id()], min(count - done, uint32_t(WARP)));
        }
        // Zeros that are left at the end are coded as a full run.
        const Reach reach = reach_of(stop_ + symbols.end - coded_);
        const uint32_t runs = reach.runs + (reach.distance > 0) - reach_of(stop_).runs;
        if (lane_id() == 0) put_runs(writer_.end, runs);
        writer_.end += runs;
        __syncwarp();
    }

private:
    // Describes a point of the line: the number of marks up to it, its distance from the last of
    // them, the number of bits that code this distance, and the mark that a symbol 1 moves back to.
    struct Reach {
        uint32_t runs, distance, exponent, next_stop;
    };

    // From the fourth mark on, all marks are at odd points. Two points then share an entry, so that
    // the 32 lanes can hold the whole table.
    __device__ __forceinline__ uint32_t entry_of(uint32_t point) const {
        return __shfl_sync(ALL_LANES, entry_, min(min(point, (point + 3) / 2), uint32_t(WARP - 1)));
    }

    __device__ __forceinline__ Reach reach_of(uint32_t point) const {
        const uint32_t entry = entry_of(point), beyond = point - (entry >> 8 & 255), exponent = entry >> 24;
        return {(entry >> 16 & 255) + (beyond >> exponent), beyond & low_bits(exponent), exponent, entry & 255};
    }

    // Lists the position after each symbol 1 in `ones_`. Returns the number of such symbols in all
    // lanes' words.
    __device__ __forceinline__ uint32_t list_ones(uint32_t word, uint32_t first) {
        const uint32_t through = running_sum(__popc(word));
        __syncwarp();
        for (uint16_t *place = ones_ + through; word != 0; word ^= 1u << top_bit(word)) *--place = first + top_bit(word) + 1;
        __syncwarp();
        return __shfl_sync(ALL_LANES, through, WARP - 1);
    }

    __device__ __forceinline__ void code_ones(uint32_t after, uint32_t count) {
        const bool has_one = uint32_t(lane_id()) < count;
        const uint32_t before = __shfl_up_sync(ALL_LANES, after, 1), zeros = has_one ? after - 1 - (lane_id() == 0 ? coded_ : before) : 0;
        // Each lane starts at the mark where the lane before stops. All begin with a guess and repeat
        // until none changes. The effect of a wrong guess dies out along the lanes, so a few rounds
        // usually suffice.
        uint32_t start = stop_;
        for (bool has_changed = true; has_changed;) {
            const uint32_t stop_before = __shfl_up_sync(ALL_LANES, entry_of(start + zeros) & 255, 1);
            const bool changes = has_one && lane_id() > 0 && stop_before != start;
            start = changes ? stop_before : start;
            has_changed = __any_sync(ALL_LANES, changes);
        }
        const Reach reach = reach_of(start + zeros);
        const uint32_t runs = reach.runs - reach_of(start).runs, length = has_one ? runs + 1 + reach.exponent : 0;
        const uint32_t through = running_sum(length), place = writer_.end + through - length;
        if (has_one) {
            put_runs(place, runs);
            writer_.put(place + runs, __brev(reach.distance) >> (31 - reach.exponent));
        }
        writer_.end += __shfl_sync(ALL_LANES, through, WARP - 1);
        stop_ = __shfl_sync(ALL_LANES, reach.next_stop, count - 1), coded_ = __shfl_sync(ALL_LANES, after, count - 1);
    }

    // Writes a 1 bit for each full run. A block has too few symbols for more than 64 of them.
    __device__ __forceinline__ void put_runs(uint32_t place, uint32_t runs) {
        writer_.put(place, __funnelshift_lc(~0u, 0u, runs));
        if (runs > 32) writer_.put(place + 32, __funnelshift_lc(~0u, 0u, runs - 32));
    }

    const uint32_t entry_;
    uint16_t *ones_;
    MelWriter &writer_;
    // The mark of the current state, and the number of symbols that have been coded.
    uint32_t stop_ = 0, coded_ = 0;
};
