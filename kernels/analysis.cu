// Loading pixels, the forward colour transform and the forward wavelet.
#include "strip.cuh"

// Where a lane reads along one axis. A lone sample repeats at both parities, negated at the even
// ones if its own is odd. That gives the results that the standard prescribes.
__device__ __forceinline__ int extend(int position, int start, int end) { return max(start, mirror(position, start, end)); }

__device__ __forceinline__ bool is_lone_and_odd(int start, int end) { return end - start == 1 && start % 2 == 1; }

// Reads rows of the level before from the arena.
struct ArenaInput {
    static constexpr int COMPONENTS = 1;
    const uint32_t *arena;
    uint32_t columns[4], stride;

    __device__ ArenaInput(const Strip &strip, const WaveletParams &params) : arena(params.arena), stride(strip.job->plane_stride) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            columns[i] = uint32_t(strip.job->plane) + extend(strip.x + i, strip.job->window.x0, strip.job->window.x1);
        }
    }

    template <typename F> __device__ __forceinline__ void read(int y, typename F::Sample (&row)[1][4]) {
#pragma unroll
        for (int i = 0; i < 4; ++i) row[0][i] = F::from_bits(__ldg(arena + (columns[i] + y * stride)));
    }

    // Odd lanes take the row after `y`.
    __device__ __forceinline__ void fetch(int y) const { prefetch(arena + (columns[0] + (y + lane_id() % 2) * stride)); }

    __device__ void finish(const Strip &, const WaveletParams &) const {}
};

// Reads rows of pixels, level-shifted, and through the colour transform if there are three components.
template <int N, typename Stored> struct PixelInput {
    static constexpr int COMPONENTS = N;
    uint64_t origins[N], row_bytes;
    uint32_t columns[4];
    // The three components of a colour transform have the same depth and sign.
    uint32_t sign, offset, half, seen = 0;

    __device__ PixelInput(const Strip &strip, const WaveletParams &) {
        const WaveletJob &job = *strip.job;
        row_bytes = job.plane_stride * sizeof(Stored);
        half = 1u << (job.bit_depth - 1);
        sign = job.is_signed ? 1u << (8 * sizeof(Stored) - 1) : 0;
        offset = job.is_signed ? half - sign : 0;
        const int first = max(job.window.x0, min(strip.x, job.window.x1) - 8);
#pragma unroll
        for (int c = 0; c < N; ++c) origins[c] = strip.job[c].plane + uint64_t(first) * job.sample_stride * sizeof(Stored);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            columns[i] = max(0, extend(strip.x + i, job.window.x0, job.window.x1) - first) * job.sample_stride;
        }
    }

    template <typename F> __device__ __forceinline__ void read(int y, typename F::Sample (&row)[N][4]) {
#pragma unroll
        for (int c = 0; c < N; ++c) {
            const auto *samples = reinterpret_cast<const Stored *>(origins[c] + uint32_t(y) * row_bytes);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const uint32_t from_lowest = (__ldg(samples + columns[i]) ^ sign) + offset;
                seen |= from_lowest;
                row[c][i] = F::from_integer(from_lowest - half);
            }
        }
        if constexpr (N == 3) {
#pragma unroll
            for (int i = 0; i < 4; ++i) F::to_ycbcr(row[0][i], row[1][i], row[2][i]);
        }
    }

    // Odd lanes take the row after `y`.
    __device__ __forceinline__ void fetch(int y) const {
#pragma unroll
        for (int c = 0; c < N; ++c) {
            prefetch(reinterpret_cast<const Stored *>(origins[c] + uint32_t(y + lane_id() % 2) * row_bytes) + columns[0]);
        }
    }

    __device__ void finish(const Strip &strip, const WaveletParams &params) const {
        if (seen >= 2 * half) atomicMax(params.faults + strip.job->image, uint32_t(FAULT_SAMPLE_RANGE));
    }
};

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

template <typename F, typename Input> __device__ __forceinline__ void analyse(const Strip &strip, const WaveletParams &params) {
    using Sample = typename F::Sample;
    constexpr int COMPONENTS = Input::COMPONENTS;
    Input input(strip, params);
    const Rect extent = strip.job->window;
    const uint32_t stride = strip.job->band_stride;
    const bool lone_column = is_lone_and_odd(extent.x0, extent.x1), lone_row = is_lone_and_odd(extent.y0, extent.y1);
    uint32_t bands[COMPONENTS][4];
#pragma unroll
    for (int c = 0; c < COMPONENTS; ++c) {
#pragma unroll
        for (int band = 0; band < 4; ++band) bands[c][band] = strip.job[c].bands[band] + strip.x / 2;
    }

    Sample state[COMPONENTS][4][2 * F::REACH] = {};
    for (int y = strip.top - 2 * F::REACH - 1; y < strip.bottom + 2 * F::REACH; y += 2) {
        if (y + PREFETCH_ROWS >= extent.y0 && y + PREFETCH_ROWS + 1 < min(extent.y1, strip.bottom + 2 * F::REACH + 1)) input.fetch(y + PREFETCH_ROWS);
        // The odd row, and the even one after it.
        Sample rows[2][COMPONENTS][4];
        const int source_rows[2] = {extend(y, extent.y0, extent.y1), extend(y + 1, extent.y0, extent.y1)};
        input.template read<F>(source_rows[0], rows[0]);
        input.template read<F>(source_rows[1], rows[1]);
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                if (lone_row) rows[1][c][i] = F::negated(rows[1][c][i]);
                lift_column<F, true>(rows[0][c][i], rows[1][c][i], state[c][i]);
            }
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
                // Rows are padded, so a pair may be written if either of its columns is inside.
#pragma unroll
                for (int high = 0; high < 2; ++high) {
                    uint32_t *pair = params.arena + (bands[c][2 * (1 - even) + high] + finished / 2 * stride);
                    if (strip.written & 5 << high) {
                        *reinterpret_cast<uint2 *>(pair) = make_uint2(F::to_bits(row[high]), F::to_bits(row[2 + high]));
                    }
                }
            }
        }
    }
    input.finish(strip, params);
}

template <typename Input> __device__ __forceinline__ void run_level(const Strip &strip, const WaveletParams &params) {
    if (strip.job->reversible) analyse<Integer, Input>(strip, params);
    else analyse<Float, Input>(strip, params);
}

template <int COMPONENTS> __device__ __forceinline__ void run_first_level(const WaveletParams &params) {
    if (warp_id() >= params.warps) return;
    const Strip strip(params);
    if (strip.job->bytes_per_sample == 1) run_level<PixelInput<COMPONENTS, uint8_t>>(strip, params);
    else run_level<PixelInput<COMPONENTS, uint16_t>>(strip, params);
}

extern "C" __global__ void __launch_bounds__(THREADS, 8) dwt(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    if (warp_id() < params.warps) run_level<ArenaInput>(Strip(params), params);
}

extern "C" __global__ void __launch_bounds__(THREADS, 7) load_dwt(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    run_first_level<1>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS) load_mct_dwt(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    run_first_level<3>(params);
}

template <typename F, typename Stored> __device__ __forceinline__ void load_samples(const Strip &strip, const WaveletParams &params) {
    PixelInput<1, Stored> input(strip, params);
    for (int y = max(strip.top, strip.job->window.y0); y < strip.bottom; ++y) {
        typename F::Sample row[1][4];
        input.template read<F>(y, row);
        *reinterpret_cast<uint4 *>(samples_of(params, strip, 0, y)) =
            make_uint4(F::to_bits(row[0][0]), F::to_bits(row[0][1]), F::to_bits(row[0][2]), F::to_bits(row[0][3]));
    }
    input.finish(strip, params);
}

extern "C" __global__ void __launch_bounds__(THREADS) load(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    if (warp_id() >= params.warps) return;
    const Strip strip(params);
    if (strip.written == 0) return;
    const bool bytes = strip.job->bytes_per_sample == 1;
    if (strip.job->reversible) bytes ? load_samples<Integer, uint8_t>(strip, params) : load_samples<Integer, uint16_t>(strip, params);
    else bytes ? load_samples<Float, uint8_t>(strip, params) : load_samples<Float, uint16_t>(strip, params);
}

extern "C" __global__ void __launch_bounds__(THREADS) forward_mct(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    if (warp_id() >= params.warps) return;
    const Strip strip(params);
    if (strip.written == 0) return;
    if (strip.job->reversible) transform_colour<Integer, true>(params, strip);
    else transform_colour<Float, true>(params, strip);
}
