// The inverse wavelet, the inverse colour transform and the store.
//
// A warp walks down a strip of 120 columns, four to a lane, with a spare lane on each side. It
// lifts each row through shuffles and each column through registers, so it needs no shared memory.
#include "filters.cuh"
#include "jobs.cuh"
#include "warp.cuh"

constexpr int THREADS = 128;
constexpr int STRIP_COLUMNS = 4 * (WARP - 2);

// One lane's share of a launch: four columns from `x`, and the rows from `top` (even) to `bottom`.
struct Strip {
    const SynthesisJob *job;
    int x, top, bottom;
    // A bit for each of the columns that this lane writes.
    uint32_t written;

    __device__ explicit Strip(const SynthesisParams &params) {
        uint32_t first = 0;
        for (uint32_t count = params.count; count > 1; count -= count / 2) {
            if (__ldg(&params.starts[first + count / 2].first_warp) <= warp_id()) first += count / 2;
        }
        job = params.jobs + params.starts[first].job;
        const Rect window = job->window;
        const uint32_t index = warp_id() - params.starts[first].first_warp;
        const uint32_t across = (window.x1 - (window.x0 & ~3) + STRIP_COLUMNS - 1) / STRIP_COLUMNS;
        x = (window.x0 & ~3) + int(index % across) * STRIP_COLUMNS + 4 * (lane_id() - 1);
        top = (window.y0 & ~1) + int(index / across * params.rows);
        bottom = min(top + int(params.rows), window.y1);
        const bool spare = lane_id() == 0 || lane_id() == WARP - 1;
        const auto before = [&](int end) { return low_bits(max(0, min(4, end - x))); };
        written = spare ? 0 : before(window.x1) & ~before(window.x0);
    }
};

// The position in [start, end) that symmetric extension repeats at `position`. A lone sample has
// zeros of the other parity around it, for which this gives -1.
__device__ __forceinline__ int mirror(int position, int start, int end) {
    const int last = end - 1;
    if (start == last) return (position - start) % 2 == 0 ? start : -1;
    // Nothing further out affects a sample that is written.
    if (position < start - 4 || position > last + 4) return -1;
    while (position < start || position > last) position = position < start ? 2 * start - position : 2 * last - position;
    return position;
}

// Writes rows of coefficients into the arena.
struct ArenaOutput {
    uint32_t *arena;
    uint32_t origin, stride, written;

    __device__ ArenaOutput(const Strip &strip, const SynthesisParams &params)
        : arena(params.arena), origin(uint32_t(strip.job->output) + strip.x), stride(strip.job->output_stride),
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

    __device__ SampleOutput(const Strip &strip, const SynthesisParams &)
        : bytes(strip.job->bytes_per_sample), step(bytes * strip.job->sample_stride), written(strip.written) {
        row_bytes = strip.job->output_stride * bytes;
        uint64_t misalignment = row_bytes;
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) {
            origins[c] = strip.job[c].output + int64_t(strip.x) * step;
            halves[c] = 1 << (strip.job[c].bit_depth - 1);
            shifts[c] = strip.job[c].level_shift;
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

// Takes a column's next pair through the lifting steps, and leaves in its place the finished pair
// from REACH pairs before.
template <typename F>
__device__ __forceinline__ void synthesise_column(typename F::Sample &low, typename F::Sample &high,
                                                  typename F::Sample (&state)[2 * F::REACH]) {
#pragma unroll
    for (int step = 0; step < 2 * F::REACH; step += 2) {
        const auto last_high = state[step], last_low = state[step + 1];
        const auto new_low = F::unlift(step, low, last_high, high);
        state[step] = high, state[step + 1] = new_low;
        low = last_low, high = F::unlift(step + 1, last_high, last_low, new_low);
    }
}

template <typename F, int COMPONENTS, typename Output>
__device__ __forceinline__ void synthesise(const Strip &strip, const uint32_t *arena, const Output &output) {
    using Sample = typename F::Sample;
    const Rect support = strip.job->support;
    const uint32_t stride = strip.job->source_stride;
    const int first_row = strip.job->window.y0;
    int columns[4];
    uint32_t sources[COMPONENTS][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        columns[i] = mirror(strip.x + i, support.x0, support.x1) >> 1;
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) sources[c][i] = strip.job[c].sources[i];
    }

    Sample state[COMPONENTS][4][2 * F::REACH] = {};
    for (int y = strip.top - 2 * F::REACH; y < strip.bottom + 2 * F::REACH; y += 2) {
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
            for (int i = 0; i < 4; ++i) synthesise_column<F>(rows[0][c][i], rows[1][c][i], state[c][i]);
        }
        const int finished = y - 2 * F::REACH;
        if (finished < strip.top) continue;
        if (finished >= first_row) output.template write<F>(finished, rows[0]);
        if (finished + 1 < strip.bottom) output.template write<F>(finished + 1, rows[1]);
    }
}

template <int COMPONENTS, typename Output> __device__ __forceinline__ void run_level(const SynthesisParams &params) {
    if (warp_id() >= params.warps) return;
    const Strip strip(params);
    const Output output(strip, params);
    if (strip.job->reversible) synthesise<Integer, COMPONENTS>(strip, params.arena, output);
    else synthesise<Float, COMPONENTS>(strip, params.arena, output);
}

extern "C" __global__ void __launch_bounds__(THREADS) idwt(const SynthesisParams params) {
    run_level<1, ArenaOutput>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS) idwt_store(const SynthesisParams params) {
    run_level<1, SampleOutput<1>>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS) idwt_mct_store(const SynthesisParams params) {
    run_level<3, SampleOutput<3>>(params);
}

// This lane's four samples of a component that has been synthesised into the arena.
__device__ __forceinline__ uint32_t *samples_of(const SynthesisParams &params, const Strip &strip, int component, int y) {
    const SynthesisJob &job = strip.job[component];
    return params.arena + (job.sources[0] + y * job.source_stride + strip.x);
}

template <typename F> __device__ __forceinline__ void transform_colour(const SynthesisParams &params, const Strip &strip) {
    for (int y = max(strip.top, strip.job->window.y0); y < strip.bottom; ++y) {
        uint32_t *rows[3] = {samples_of(params, strip, 0, y), samples_of(params, strip, 1, y), samples_of(params, strip, 2, y)};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if ((strip.written >> i & 1) == 0) continue;
            auto first = F::from_bits(rows[0][i]), second = F::from_bits(rows[1][i]), third = F::from_bits(rows[2][i]);
            F::to_rgb(first, second, third);
            rows[0][i] = F::to_bits(first), rows[1][i] = F::to_bits(second), rows[2][i] = F::to_bits(third);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) inverse_mct(const SynthesisParams params) {
    if (warp_id() >= params.warps) return;
    const Strip strip(params);
    if (strip.written == 0) return;
    if (strip.job->reversible) transform_colour<Integer>(params, strip);
    else transform_colour<Float>(params, strip);
}

template <typename F> __device__ __forceinline__ void store_samples(const SynthesisParams &params, const Strip &strip) {
    const SampleOutput<1> output(strip, params);
    for (int y = max(strip.top, strip.job->window.y0); y < strip.bottom; ++y) {
        const uint4 bits = *reinterpret_cast<const uint4 *>(samples_of(params, strip, 0, y));
        typename F::Sample row[1][4] = {{F::from_bits(bits.x), F::from_bits(bits.y), F::from_bits(bits.z), F::from_bits(bits.w)}};
        output.write<F>(y, row);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) store(const SynthesisParams params) {
    if (warp_id() >= params.warps) return;
    const Strip strip(params);
    if (strip.written == 0) return;
    if (strip.job->reversible) store_samples<Integer>(params, strip);
    else store_samples<Float>(params, strip);
}
