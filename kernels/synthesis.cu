// The inverse wavelet, the inverse colour transform and the store.
#include "strip.cuh"

// Writes rows of coefficients into the arena.
struct ArenaOutput {
    uint32_t *arena;
    uint32_t origin, stride, written;

    __device__ ArenaOutput(const Strip &strip, const WaveletParams &params)
        : arena(params.arena), origin(uint32_t(strip.job->plane) + strip.x), stride(strip.job->plane_stride),
          written(strip.written) {}

    // Rows are padded to whole vectors, so the columns around the window may be written too.
    template <typename F> __device__ __forceinline__ void write(int y, typename F::Sample (&row)[1][4]) const {
        if (written == 0) return;
        *reinterpret_cast<uint4 *>(arena + (origin + y * stride)) =
            make_uint4(F::to_bits(row[0][0]), F::to_bits(row[0][1]), F::to_bits(row[0][2]), F::to_bits(row[0][3]));
    }
};

// Writes rows of finished samples, after the colour transform if there are three components.
template <int COMPONENTS> struct SampleOutput {
    uint64_t origins[COMPONENTS], row_bytes;
    int halves[COMPONENTS], shifts[COMPONENTS];
    uint32_t bytes, step, written;
    bool whole_vectors;

    __device__ SampleOutput(const Strip &strip, const WaveletParams &)
        : bytes(strip.job->bytes_per_sample), step(bytes * strip.job->sample_stride), written(strip.written) {
        row_bytes = strip.job->plane_stride * bytes;
        uint64_t misalignment = row_bytes;
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) {
            origins[c] = strip.job[c].plane + int64_t(strip.x) * step;
            halves[c] = 1 << (strip.job[c].bit_depth - 1);
            shifts[c] = strip.job[c].is_signed ? 0 : halves[c];
            misalignment |= origins[c];
        }
        whole_vectors = written == 15 && step == bytes && (misalignment & (4 * bytes - 1)) == 0;
    }

    template <typename F> __device__ __forceinline__ void write(int y, typename F::Sample (&row)[COMPONENTS][4]) const {
        if constexpr (COMPONENTS == 3) {
#pragma unroll
            for (int i = 0; i < 4; ++i) F::to_rgb(row[0][i], row[1][i], row[2][i]);
        }
        uint2 packed[COMPONENTS];
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) {
            const auto sample = [&](int i) { return F::round(row[c][i], -halves[c], halves[c] - 1, shifts[c]); };
            packed[c] = make_uint2(__byte_perm(sample(0), sample(1), 0x5410), __byte_perm(sample(2), sample(3), 0x5410));
        }
        const uint64_t offset = uint32_t(y) * row_bytes;
        if (whole_vectors && bytes == 1) {
#pragma unroll
            for (int c = 0; c < COMPONENTS; ++c) {
                *reinterpret_cast<uint32_t *>(origins[c] + offset) = __byte_perm(packed[c].x, packed[c].y, 0x6420);
            }
        } else if (whole_vectors) {
#pragma unroll
            for (int c = 0; c < COMPONENTS; ++c) *reinterpret_cast<uint2 *>(origins[c] + offset) = packed[c];
        } else if (written != 0) {
#pragma unroll
            for (int c = 0; c < COMPONENTS; ++c) write_each(origins[c] + offset, packed[c]);
        }
    }

    __device__ __forceinline__ void write_each(uint64_t address, uint2 packed) const {
#pragma unroll
        for (int i = 0; i < 4; ++i, address += step) {
            const uint32_t sample = (i < 2 ? packed.x : packed.y) >> (i % 2 * 16);
            if ((written >> i & 1) == 0) continue;
            if (bytes == 1) *reinterpret_cast<uint8_t *>(address) = sample;
            else *reinterpret_cast<uint16_t *>(address) = sample;
        }
    }
};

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

template <typename F, int COMPONENTS, typename Output>
__device__ __forceinline__ void synthesise(const Strip &strip, const uint32_t *arena, const Output &output) {
    using Sample = typename F::Sample;
    const Rect support = strip.job->support;
    const uint32_t stride = strip.job->band_stride;
    const int first_row = strip.job->window.y0;
    int columns[4];
    uint32_t sources[COMPONENTS][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        columns[i] = mirror(strip.x + i, support.x0, support.x1) >> 1;
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) sources[c][i] = strip.job[c].bands[i];
    }

    // Each lane fetches part of one subband's row.
    constexpr int PARTS = COMPONENTS == 1 ? 8 : 2;
    const int fetched_band = lane_id() / PARTS % (4 * COMPONENTS);
    const int fetched_column = min((strip.x - 4 * lane_id()) / 2 + 2 + lane_id() % PARTS * (64 / PARTS), support.x1 / 2);
    const uint32_t fetched = strip.job[fetched_band / 4].bands[fetched_band % 4] + fetched_column;
    const int fetch_end = min(strip.bottom + 2 * F::REACH, support.y1 - 1);

    Sample state[COMPONENTS][4][2 * F::REACH] = {};
    for (int y = strip.top - 2 * F::REACH; y < strip.bottom + 2 * F::REACH; y += 2) {
        if (y + PREFETCH_ROWS > support.y0 && y + PREFETCH_ROWS < fetch_end) prefetch(arena + (fetched + (y + PREFETCH_ROWS) / 2 * stride));
        Sample rows[2][COMPONENTS][4];
        const int source_rows[2] = {mirror(y, support.y0, support.y1) >> 1, mirror(y + 1, support.y0, support.y1) >> 1};
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
#pragma unroll
            for (int c = 0; c < COMPONENTS; ++c) {
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const uint32_t place = sources[c][2 * odd + i % 2] + source_rows[odd] * stride + columns[i];
                    rows[odd][c][i] = F::from_bits((source_rows[odd] | columns[i]) >= 0 ? __ldg(arena + place) : 0);
                }
            }
        }
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) {
            synthesise_row<F>(rows[0][c]);
            synthesise_row<F>(rows[1][c]);
#pragma unroll
            for (int i = 0; i < 4; ++i) lift_column<F, false>(rows[0][c][i], rows[1][c][i], state[c][i]);
        }
        const int finished = y - 2 * F::REACH;
        if (finished < strip.top) continue;
        if (finished >= first_row) output.template write<F>(finished, rows[0]);
        if (finished + 1 < strip.bottom) output.template write<F>(finished + 1, rows[1]);
    }
}

template <int COMPONENTS, typename Output> __device__ __forceinline__ void run_level(const WaveletParams &params) {
    if (warp_id() >= params.warps) return;
    const Strip strip(params);
    const Output output(strip, params);
    if (strip.job->reversible) synthesise<Integer, COMPONENTS>(strip, params.arena, output);
    else synthesise<Float, COMPONENTS>(strip, params.arena, output);
}

extern "C" __global__ void __launch_bounds__(THREADS) idwt(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    run_level<1, ArenaOutput>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS, 8) idwt_store(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    run_level<1, SampleOutput<1>>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS) idwt_mct_store(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    run_level<3, SampleOutput<3>>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS) inverse_mct(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    if (warp_id() >= params.warps) return;
    const Strip strip(params);
    if (strip.written == 0) return;
    if (strip.job->reversible) transform_colour<Integer, false>(params, strip);
    else transform_colour<Float, false>(params, strip);
}

template <typename F> __device__ __forceinline__ void store_samples(const WaveletParams &params, const Strip &strip) {
    const SampleOutput<1> output(strip, params);
    for (int y = max(strip.top, strip.job->window.y0); y < strip.bottom; ++y) {
        const uint4 bits = *reinterpret_cast<const uint4 *>(samples_of(params, strip, 0, y));
        typename F::Sample row[1][4] = {{F::from_bits(bits.x), F::from_bits(bits.y), F::from_bits(bits.z), F::from_bits(bits.w)}};
        output.write<F>(y, row);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) store(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    if (warp_id() >= params.warps) return;
    const Strip strip(params);
    if (strip.written == 0) return;
    if (strip.job->reversible) store_samples<Integer>(params, strip);
    else store_samples<Float>(params, strip);
}
