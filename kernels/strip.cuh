// What the wavelet kernels of both directions share.
//
// A warp walks down a strip of up to 120 columns, four to a lane. Spare lanes on each side hold the
// margins that the wavelet reads. The warp lifts each row through shuffles and each column through
// registers, so it needs no shared memory.
#pragma once

#include "filters.cuh"
#include "jobs.cuh"
#include "warp.cuh"

constexpr int THREADS = 128;
// How many rows ahead of those being lifted a warp prefetches.
constexpr int PREFETCH_ROWS = 4;
// The most rows that a warp loads above or below its strip.
constexpr int WIDEST_MARGIN = 8;

// One lane's share of a launch: four columns from `x`, and the rows from `top` (even) to `bottom`.
struct Strip {
    const WaveletJob *job;
    int x, top, bottom;
    // A bit for each of the columns that this lane writes.
    uint32_t written;

    __device__ Strip(const WaveletParams &params, uint32_t warp) {
        const uint32_t first = find_own(params.starts, params.count, warp);
        job = params.jobs + params.starts[first].job;
        const Rect window = job->window;
        const uint32_t index = warp - params.starts[first].first_warp;
        const uint32_t across = (window.x1 - (window.x0 & ~3) + params.columns - 1) / params.columns;
        x = (window.x0 & ~3) + int(index % across * params.columns) + 4 * (lane_id() - 1);
        top = (window.y0 & ~1) + int(index / across * params.rows);
        bottom = min(top + int(params.rows), window.y1);
        const bool spare = lane_id() == 0 || 4u * lane_id() > params.columns;
        const auto before = [&](int end) { return low_bits(max(0, min(4, end - x))); };
        written = spare ? 0 : before(window.x1) & ~before(window.x0);
    }

    // Whether this is an inner strip: no lane of the warp has a column outside `area`, and one
    // reflection brings any row into it. Inner strips have loops of their own, without branches and
    // with loads of whole vectors.
    __device__ __forceinline__ bool is_inner(const Rect &area) const {
        const int first = __shfl_sync(ALL_LANES, x, 0);
        return first >= area.x0 && first + 4 * WARP <= area.x1 && area.y1 - area.y0 > WIDEST_MARGIN;
    }
};

// How a lane's four pixels of a row lie in memory.
enum class Packing { SCATTERED, PLANAR, INTERLEAVED };

// Whether the pixels of a strip's components can be moved in whole vectors, and in which order.
template <int COMPONENTS> __device__ __forceinline__ Packing packing_of(const WaveletJob *jobs) {
    const uint32_t bytes = jobs->bytes_per_sample, vector = 4 * bytes;
    bool planar = jobs->sample_stride == 1, interleaved = COMPONENTS == 3 && jobs->sample_stride == 3;
#pragma unroll
    for (int c = 0; c < COMPONENTS; ++c) {
        planar &= (jobs[c].plane & (vector - 1)) == 0;
        interleaved &= jobs[c].plane == jobs->plane + c * bytes;
    }
    if (((jobs->plane | jobs->plane_stride * bytes) & (vector - 1)) != 0) return Packing::SCATTERED;
    return planar ? Packing::PLANAR : interleaved ? Packing::INTERLEAVED : Packing::SCATTERED;
}

// The position in [start, end) that symmetric extension repeats at `position` (T.800 F.3.7). Returns
// -1 for a position that reads as zero, as those of the other parity do in a range of one sample.
__device__ __forceinline__ int mirror(int position, int start, int end) {
    const int last = end - 1;
    if (position >= start && position <= last) return position;
    if (start == last) return (position - start) % 2 == 0 ? start : -1;
    // Nothing further out affects a sample that is written.
    if (position < start - 4 || position > last + 4) return -1;
    while (position < start || position > last) position = position < start ? 2 * start - position : 2 * last - position;
    return position;
}

// A faster `mirror` for the rows of an inner strip, which need at most one reflection.
__device__ __forceinline__ int reflect(int position, int start, int end) {
    return min(max(position, 2 * start - position), 2 * (end - 1) - position);
}

// Takes a column's next pair through the lifting steps, and leaves in its place the finished pair
// from REACH pairs before. A pair starts with the sample that is lifted first.
template <typename F, bool FORWARD>
__device__ __forceinline__ void lift_column(typename F::Sample &first, typename F::Sample &second,
                                            typename F::Sample (&state)[2 * F::REACH]) {
    const auto lift = [](int step, auto own, auto before, auto after) {
        return FORWARD ? F::lift(step, own, before, after) : F::unlift(step, own, before, after);
    };
#pragma unroll
    for (int step = 0; step < 2 * F::REACH; step += 2) {
        const auto last_second = state[step], last_first = state[step + 1];
        const auto new_first = lift(step, first, last_second, second);
        state[step] = second, state[step + 1] = new_first;
        first = last_first, second = lift(step + 1, last_second, last_first, new_first);
    }
}

// Calls `lift` for every second row from `y` up to `end`. After two iterations the columns' state is
// back in the same registers, so a loop that is UNROLLED need not move it. Only the loops that matter
// most are unrolled, because the driver has to compile all code before its first use.
template <bool UNROLLED, typename Lift> __device__ __forceinline__ void for_each_pair_of_rows(int y, int end, Lift lift) {
#pragma unroll 1
    for (; y < end; y += 2) {
        lift(y);
        if (!UNROLLED) continue;
        y += 2;
        if (y >= end) break;
        lift(y);
    }
}

// This lane's four samples of a component that lies in the arena.
__device__ __forceinline__ uint32_t *samples_of(const WaveletParams &params, const Strip &strip, int component, int y) {
    const WaveletJob &job = strip.job[component];
    return params.arena + (job.bands[0] + y * job.band_stride + strip.x);
}

template <typename F, bool FORWARD>
__device__ __forceinline__ void transform_colour(const WaveletParams &params, const Strip &strip) {
    for (int y = max(strip.top, strip.job->window.y0); y < strip.bottom; ++y) {
        uint32_t *rows[3] = {samples_of(params, strip, 0, y), samples_of(params, strip, 1, y), samples_of(params, strip, 2, y)};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if ((strip.written >> i & 1) == 0) continue;
            auto first = F::from_bits(rows[0][i]), second = F::from_bits(rows[1][i]), third = F::from_bits(rows[2][i]);
            if (FORWARD) F::to_ycbcr(first, second, third);
            else F::to_rgb(first, second, third);
            rows[0][i] = F::to_bits(first), rows[1][i] = F::to_bits(second), rows[2][i] = F::to_bits(third);
        }
    }
}
