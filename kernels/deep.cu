// The kernels between pixels and subbands for deep samples: floats, and samples of over 16 bits. Each
// runs one stage. If the coefficients have 32 bits, the ordinary wavelet and colour kernels are used.
// Those named "long" are for coefficients of 64 bits.
#include "analysis.cuh"
#include "deep_samples.cuh"
#include "synthesis.cuh"

// Writes four long coefficients of a row. The arena index `place` has to be a multiple of 4.
__device__ __forceinline__ void write_four(uint32_t *arena, uint32_t place, const uint64_t (&row)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
        *reinterpret_cast<uint4 *>(arena + (place + 2 * i)) = make_uint4(row[i], row[i] >> 32, row[i + 1], row[i + 1] >> 32);
    }
}

struct LongBandInput {
    using Loaded = uint64_t[2][4];
    static constexpr bool READS_NARROW_PAIRS = false;
    uint32_t *arena;
    const WaveletJob job;
    int columns[4];

    __device__ LongBandInput(const Strip &strip, const uint32_t *arena) : arena(const_cast<uint32_t *>(arena)), job(*strip.job) {
#pragma unroll
        for (int i = 0; i < 4; ++i) columns[i] = mirror(strip.x + i, job.support.x0, job.support.x1) >> 1;
    }

    __device__ __forceinline__ void fetch(int) const {}

    __device__ __forceinline__ void load(int y, Loaded &loaded) const {
#pragma unroll
        for (int index = 0; index < 8; ++index) {
            const int odd = index / 4, i = index % 4, row = mirror(y + odd, job.support.y0, job.support.y1) >> 1;
            const uint32_t place = job.bands[2 * odd + i % 2] + row * job.band_stride + 2 * columns[i];
            loaded[odd][i] = (row | columns[i]) >= 0 ? __ldg(long_at(arena, place)) : 0;
        }
    }

    __device__ __forceinline__ void convert(const Loaded &loaded, uint64_t (&rows)[2][1][4]) const {
#pragma unroll
        for (int index = 0; index < 8; ++index) rows[index / 4][0][index % 4] = loaded[index / 4][index % 4];
    }
};

struct LongPlaneOutput {
    uint32_t *arena;
    uint32_t origin, stride, written;

    template <typename> __device__ __forceinline__ void write(int y, uint64_t (&row)[1][4]) const {
        if (written != 0) write_four(arena, origin + y * stride, row[0]);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) idwt_long(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.warps) return;
    const Strip strip(params, warp);
    const LongPlaneOutput output = {params.arena, uint32_t(strip.job->plane) + 2 * strip.x, uint32_t(strip.job->plane_stride), strip.written};
    synthesise<Long, 1, LongBandInput>(strip, params.arena, output);
}

struct LongPlaneInput {
    static constexpr int COMPONENTS = 1;
    static constexpr bool IS_INNER = false;
    struct Row {
        uint64_t samples[4];
    };
    uint32_t *arena;
    uint32_t columns[4], stride;

    __device__ LongPlaneInput(const Strip &strip, const WaveletParams &params) : arena(params.arena), stride(strip.job->plane_stride) {
#pragma unroll
        for (int i = 0; i < 4; ++i) columns[i] = uint32_t(strip.job->plane) + 2 * extend(strip.x + i, strip.job->window.x0, strip.job->window.x1);
    }

    __device__ __forceinline__ Row load(int y) const {
        Row row;
#pragma unroll
        for (int i = 0; i < 4; ++i) row.samples[i] = __ldg(long_at(arena, columns[i] + y * stride));
        return row;
    }

    template <typename> __device__ __forceinline__ void convert(const Row &loaded, uint64_t (&row)[1][4]) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) row[0][i] = loaded.samples[i];
    }

    __device__ __forceinline__ void fetch(int) const {}

    __device__ void finish(const Strip &, const WaveletParams &) const {}
};

struct LongBandOutput {
    const Strip &strip;
    uint32_t *arena;

    __device__ LongBandOutput(const Strip &strip, const WaveletParams &params) : strip(strip), arena(params.arena) {}

    // `rows` holds the subband `first_band` and the next one, interleaved.
    __device__ __forceinline__ void write(int y, int first_band, const uint64_t (&rows)[1][4]) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const uint32_t place = strip.job->bands[first_band + i % 2] + y * strip.job->band_stride + 2 * ((strip.x + i) >> 1);
            if (strip.written >> i & 1) *long_at(arena, place) = rows[0][i];
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) dwt_long(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.warps) return;
    analyse<Long, LongPlaneInput, LongBandOutput>(Strip(params, warp), params);
}

// Calls `visit` with the first job of the warp's strip and each point of it. Neighbouring lanes get
// neighbouring columns.
template <typename Visit> __device__ __forceinline__ void for_each_point(const WaveletParams &params, Visit visit) {
    const uint32_t warp = warp_id();
    if (warp >= params.warps) return;
    const Strip strip(params, warp);
    const Rect window = strip.job->window;
    const int first = strip.x - 4 * (lane_id() - 1), end = min(first + int(params.columns), window.x1);
    for (int y = max(strip.top, window.y0); y < strip.bottom; ++y) {
#pragma unroll
        for (int turn = 0; turn < 4; ++turn) {
            const int x = first + WARP * turn + lane_id();
            if (x >= window.x0 && x < end) visit(strip.job, x, y);
        }
    }
}

__device__ __forceinline__ uint32_t place_of(const WaveletJob &job, int x, int y) {
    return job.bands[0] + y * job.band_stride + (job.reversible == REVERSIBLE_AND_LONG ? 2 * x : x);
}

__device__ __forceinline__ uint64_t address_of(const WaveletJob &job, int x, int y) {
    return job.plane + (uint32_t(y) * job.plane_stride + uint64_t(x) * job.sample_stride) * job.bytes_per_sample;
}

template <bool FORWARD> __device__ __forceinline__ void transform_long_colour(const WaveletParams &params) {
    for_each_point(params, [&](const WaveletJob *jobs, int x, int y) {
        const auto at = [&](int component) { return long_at(params.arena, place_of(jobs[component], x, y)); };
        uint64_t first = *at(0), second = *at(1), third = *at(2);
        FORWARD ? Long::to_ycbcr(first, second, third) : Long::to_rgb(first, second, third);
        *at(0) = first, *at(1) = second, *at(2) = third;
    });
}

extern "C" __global__ void __launch_bounds__(THREADS) inverse_mct_long(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    transform_long_colour<false>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS) forward_mct_long(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    transform_long_colour<true>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS) store_deep(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    for_each_point(params, [&](const WaveletJob *job, int x, int y) {
        const uint32_t place = place_of(*job, x, y);
        const int64_t highest = highest_of(job->bit_depth), lowest = ~highest;
        int64_t coefficient;
        if (job->reversible == REVERSIBLE_AND_LONG) coefficient = __ldg(long_at(params.arena, place));
        else if (job->reversible) coefficient = int(__ldg(params.arena + place));
        else coefficient = __float2int_rn(fmaxf(__uint_as_float(__ldg(params.arena + place)), float(lowest)));
        const bool wraps = job->is_signed == UNSIGNED_WRAPPING;
        uint32_t sample = wraps ? coefficient : min(max(coefficient, lowest), highest);

        if (!job->is_signed || wraps) sample += highest + 1;
        if (job->is_signed == SIGNED_FLOATS) sample = complement_negative(sample, job->bit_depth);
        if (job->bytes_per_sample == 2) *global<uint16_t>(address_of(*job, x, y)) = sample;
        else *global<uint32_t>(address_of(*job, x, y)) = job->is_signed == SIGNED_FLOATS && job->bit_depth == 16 ? widen_half(sample) : sample;
    });
}

extern "C" __global__ void __launch_bounds__(THREADS) load_deep(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    for_each_point(params, [&](const WaveletJob *job, int x, int y) {
        const uint64_t address = address_of(*job, x, y);
        uint32_t sample = job->bytes_per_sample == 2 ? __ldg(global<const uint16_t>(address)) : __ldg(global<const uint32_t>(address));
        bool is_in_range = true;
        if (job->is_signed == SIGNED_FLOATS && job->bit_depth == 16 && job->bytes_per_sample == 4) {
            is_in_range = widen_half(narrow_single(sample)) == sample;
            sample = int16_t(narrow_single(sample));
        } else if (job->is_signed && job->bytes_per_sample == 2) {
            sample = int16_t(sample);
        }
        const int highest = highest_of(job->bit_depth);
        int value = job->is_signed ? sample : sample - highest - 1;
        if (job->is_signed == SIGNED_FLOATS) value = complement_negative(value, job->bit_depth);
        if (!is_in_range || value > highest || value < ~highest) atomicMax(params.faults + job->image, uint32_t(FAULT_SAMPLE_RANGE));

        const uint32_t place = place_of(*job, x, y);
        if (job->reversible == REVERSIBLE_AND_LONG) *long_at(params.arena, place) = int64_t(value);
        else params.arena[place] = job->reversible ? uint32_t(value) : __float_as_uint(float(value));
    });
}
