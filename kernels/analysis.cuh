// One level of the forward wavelet (T.800 F.4), for any kind of coefficient, input and output.
#pragma once

#include "strip.cuh"

// How many rows ahead a warp fetches. The nearest two are loaded into registers, and the rest only
// into the cache.
constexpr int FETCHED_ROWS = PREFETCH_ROWS + 2;

// The position that a lane reads along one axis, with symmetric extension. A range of one sample
// repeats it at every position. If that sample's position is odd, the caller negates it at the even
// positions, which gives the results that the standard prescribes.
__device__ __forceinline__ int extend(int position, int start, int end) { return max(start, mirror(position, start, end)); }

__device__ __forceinline__ bool is_lone_and_odd(int start, int end) { return end - start == 1 && start % 2 == 1; }

// Lifts four interleaved samples in each lane.
template <typename F> __device__ __forceinline__ void analyse_row(typename F::Sample (&row)[4]) {
#pragma unroll
    for (int step = 0; step < 2 * F::REACH; step += 2) {
        row[1] = F::lift(step, row[1], row[0], row[2]);
        row[3] = F::lift(step, row[3], row[2], __shfl_down_sync(ALL_LANES, row[0], 1));
        row[0] = F::lift(step + 1, row[0], __shfl_up_sync(ALL_LANES, row[3], 1), row[1]);
        row[2] = F::lift(step + 1, row[2], row[1], row[3]);
    }
}

template <typename F, typename Input, typename Output>
__device__ __forceinline__ void analyse(const Strip &strip, const WaveletParams &params) {
    using Sample = typename F::Sample;
    constexpr int COMPONENTS = Input::COMPONENTS;
    Input input(strip, params);
    const Rect extent = strip.job->window;
    const Output output(strip, params);
    const bool lone_column = !Input::IS_INNER && is_lone_and_odd(extent.x0, extent.x1);
    const bool lone_row = !Input::IS_INNER && is_lone_and_odd(extent.y0, extent.y1);

    Sample state[COMPONENTS][4][2 * F::REACH] = {};
    const auto load = [&](int y) { return input.load((Input::IS_INNER ? reflect : extend)(y, extent.y0, extent.y1)); };
    const int start = strip.top - 2 * F::REACH - 1, end = strip.bottom + 2 * F::REACH;
    typename Input::Row next[2] = {load(start), load(start + 1)};
    for_each_pair_of_rows<F::REACH == 2 && Input::IS_INNER && COMPONENTS == 3>(start, end, [&](int y) {
        if (y + FETCHED_ROWS >= extent.y0 && y + FETCHED_ROWS + 1 < min(extent.y1, end + 1)) input.fetch(y + FETCHED_ROWS);
        // The odd row, and the even one after it.
        Sample rows[2][COMPONENTS][4];
        input.template convert<F>(next[0], rows[0]);
        input.template convert<F>(next[1], rows[1]);
        next[0] = load(y + 2), next[1] = load(y + 3);
        if (lone_row) {
#pragma unroll
            for (int i = 0; i < 4 * COMPONENTS; ++i) rows[1][i / 4][i % 4] = F::negated(rows[1][i / 4][i % 4]);
        }
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) {
#pragma unroll
            for (int i = 0; i < 4; ++i) lift_column<F, true>(rows[0][c][i], rows[1][c][i], state[c][i]);
        }
#pragma unroll
        for (int even = 0; even < 2; ++even) {
            const int finished = y + even - 2 * F::REACH;
            if (finished < max(strip.top, extent.y0) || finished >= strip.bottom) continue;
#pragma unroll
            for (int c = 0; c < COMPONENTS; ++c) {
                auto &row = rows[even][c];
                if (lone_column) row[0] = F::negated(row[0]), row[2] = F::negated(row[2]);
                analyse_row<F>(row);
            }
            output.write(finished / 2, 2 * (1 - even), rows[even]);
        }
    });
    input.finish(strip, params);
}
