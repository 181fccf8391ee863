// One level of the inverse wavelet (T.800 F.3), for any kind of coefficient, input and output.
#pragma once

#include "strip.cuh"

// Lifts four interleaved samples in each lane.
template <typename F> __device__ __forceinline__ void synthesise_row(typename F::Sample (&row)[4]) {
#pragma unroll
    for (int step = 0; step < 2 * F::REACH; step += 2) {
        row[0] = F::unlift(step, row[0], __shfl_up_sync(ALL_LANES, row[3], 1), row[1]);
        row[2] = F::unlift(step, row[2], row[1], row[3]);
        row[1] = F::unlift(step + 1, row[1], row[0], row[2]);
        row[3] = F::unlift(step + 1, row[3], row[2], __shfl_down_sync(ALL_LANES, row[0], 1));
    }
}

template <typename F, int COMPONENTS, typename Input, typename Output>
__device__ __forceinline__ void synthesise(const Strip &strip, const uint32_t *arena, const Output &output) {
    using Sample = typename F::Sample;
    const Input input(strip, arena);
    const int first_row = strip.job->window.y0, fetch_start = strip.job->support.y0;
    const int fetch_end = min(strip.bottom + 2 * F::REACH, strip.job->support.y1 - 1);

    Sample state[COMPONENTS][4][2 * F::REACH] = {};
    // With three components, there are no registers left for loading the next iteration's rows early.
    constexpr bool LOADS_AHEAD = COMPONENTS == 1;
    const int start = strip.top - 2 * F::REACH, end = strip.bottom + 2 * F::REACH, fetch_rows = PREFETCH_ROWS + 2 * LOADS_AHEAD;
    typename Input::Loaded loaded;
    if (LOADS_AHEAD) input.load(start, loaded);
    for_each_pair_of_rows<F::REACH == 2 && Input::READS_NARROW_PAIRS>(start, end, [&](int y) {
        if (y + fetch_rows > fetch_start && y + fetch_rows < fetch_end) input.fetch(y + fetch_rows);
        Sample rows[2][COMPONENTS][4];
        if (!LOADS_AHEAD) input.load(y, loaded);
        input.convert(loaded, rows);
        if (LOADS_AHEAD) input.load(y + 2, loaded);
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) {
            synthesise_row<F>(rows[0][c]);
            synthesise_row<F>(rows[1][c]);
#pragma unroll
            for (int i = 0; i < 4; ++i) lift_column<F, false>(rows[0][c][i], rows[1][c][i], state[c][i]);
        }
        const int finished = y - 2 * F::REACH;
        if (finished < strip.top) return;
        if (finished >= first_row) output.template write<F>(finished, rows[0]);
        if (finished + 1 < strip.bottom) output.template write<F>(finished + 1, rows[1]);
    });
}
