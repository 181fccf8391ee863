// The inverse wavelet, the inverse colour transform and the store.
#include "synthesis.cuh"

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
    // The level shift is added before rounding, where an odd shift would round ties the other way. So
    // 1-bit samples get a shift of 2, and `write_each` subtracts the excess.
    int halves[COMPONENTS], shifts[COMPONENTS];
    uint32_t bytes, step, written;
    Packing packing;

    __device__ SampleOutput(const Strip &strip, const WaveletParams &)
        : bytes(strip.job->bytes_per_sample), step(bytes * strip.job->sample_stride), written(strip.written),
          packing(written == 15 ? packing_of<COMPONENTS>(strip.job) : Packing::SCATTERED) {
        row_bytes = strip.job->plane_stride * bytes;
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) {
            origins[c] = strip.job[c].plane + int64_t(strip.x) * step;
            halves[c] = 1 << (strip.job[c].bit_depth - 1);
            shifts[c] = strip.job[c].is_signed ? 0 : max(halves[c], 2);
            if (shifts[c] > halves[c]) packing = Packing::SCATTERED;
        }
    }

    template <typename F> __device__ __forceinline__ void write(int y, typename F::Sample (&row)[COMPONENTS][4]) const {
        if constexpr (COMPONENTS == 3) {
#pragma unroll
            for (int i = 0; i < 4; ++i) F::to_rgb(row[0][i], row[1][i], row[2][i]);
        }
        uint32_t samples[COMPONENTS][4];
#pragma unroll
        for (int c = 0; c < COMPONENTS; ++c) {
#pragma unroll
            for (int i = 0; i < 4; ++i) samples[c][i] = F::round(row[c][i], -halves[c], halves[c] - 1, shifts[c]);
        }
        const uint64_t offset = uint32_t(y) * row_bytes;
        if (packing == Packing::PLANAR) {
            write_vectors([&](int c) { return origins[c] + offset; }, [&](int c, int i) { return samples[c][i]; });
        } else if (COMPONENTS == 3 && packing == Packing::INTERLEAVED) {
            write_vectors([&](int vector) { return origins[0] + offset + 4 * bytes * vector; },
                          [&](int vector, int i) { return samples[(4 * vector + i) % COMPONENTS][(4 * vector + i) / COMPONENTS]; });
        } else if (written != 0) {
#pragma unroll
            for (int c = 0; c < COMPONENTS; ++c) write_each(origins[c] + offset, samples[c], shifts[c] > halves[c]);
        }
    }

    template <typename Address, typename Sample> __device__ __forceinline__ void write_vectors(Address address, Sample sample) const {
        const auto pair = [&](int vector, int first) { return __byte_perm(sample(vector, first), sample(vector, first + 1), 0x5410); };
        if (bytes == 1) {
#pragma unroll
            for (int v = 0; v < COMPONENTS; ++v) *global<uint32_t>(address(v)) = __byte_perm(pair(v, 0), pair(v, 2), 0x6420);
        } else {
#pragma unroll
            for (int v = 0; v < COMPONENTS; ++v) *global<uint2>(address(v)) = make_uint2(pair(v, 0), pair(v, 2));
        }
    }

    __device__ __forceinline__ void write_each(uint64_t address, const uint32_t (&samples)[4], uint32_t excess) const {
#pragma unroll
        for (int i = 0; i < 4; ++i, address += step) {
            if ((written >> i & 1) == 0) continue;
            if (bytes == 1) *global<uint8_t>(address) = samples[i] - excess;
            else *global<uint16_t>(address) = samples[i] - excess;
        }
    }
};

// How a strip reads its subbands. An inner strip reads pairs of coefficients, and any other strip
// reads them one by one.
enum class Reading { NARROW_PAIRS, WIDE_PAIRS, SINGLE };

// Reads a lane's four columns of the subbands, interleaved.
template <typename F, int COMPONENTS, Reading READING> class BandInput {
public:
    // Two rows as they come from memory: for each subband of each component, up to two words.
    using Loaded = uint32_t[COMPONENTS][4][2];
    static constexpr bool READS_NARROW_PAIRS = READING == Reading::NARROW_PAIRS;

    __device__ BandInput(const Strip &strip, const uint32_t *arena)
        : arena_(arena), support_(strip.job->support), stride_(strip.job->band_stride),
          narrow_details_(READING == Reading::SINGLE ? strip.job->has_narrow_details : READING == Reading::NARROW_PAIRS) {
#pragma unroll
        for (int index = 0; index < 4 * COMPONENTS; ++index) {
            const int c = index / 4, band = index % 4;
            sources_[c][band] = strip.job[c].bands[band] + (READING == Reading::SINGLE ? 0 : strip.x / 2u >> halving(band));
            scales_[c][band] = band > 0 ? strip.job[c].detail_scales[band - 1] : 0;
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) columns_[i] = READING == Reading::SINGLE ? mirror(strip.x + i, support_.x0, support_.x1) >> 1 : 0;

        // Each lane prefetches part of one subband's row.
        constexpr int PARTS = COMPONENTS == 1 ? 8 : 2;
        const int band = lane_id() / PARTS % (4 * COMPONENTS);
        const int column = min((strip.x - 4 * lane_id()) / 2 + 2 + lane_id() % PARTS * (64 / PARTS), support_.x1 / 2);
        fetched_ = strip.job[band / 4].bands[band % 4] + (column >> halving(band % 4)), fetched_stride_ = stride_ >> halving(band % 4);
    }

    __device__ __forceinline__ void fetch(int y) const { prefetch(arena_ + (fetched_ + (y >> 1) * fetched_stride_)); }

    // Loads the rows `y` and `y + 1`. `y` has to be even.
    __device__ __forceinline__ void load(int y, Loaded &loaded) const {
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
            const int row = (READING == Reading::SINGLE ? mirror : reflect)(y + odd, support_.y0, support_.y1) >> 1;
#pragma unroll
            for (int index = 0; index < 2 * COMPONENTS; ++index) {
                const int c = index / 2, band = 2 * odd + index % 2;
                const uint32_t place = sources_[c][band] + row * (stride_ >> halving(band));
                if (READING == Reading::SINGLE) {
#pragma unroll
                    for (int i = 0; i < 2; ++i) {
                        const int column = columns_[2 * i + band % 2];
                        loaded[c][band][i] = (row | column) >= 0 ? __ldg(arena_ + (place + (column >> halving(band)))) : 0;
                    }
                } else {
                    halving(band) ? load_words<1>(loaded[c][band], arena_ + place) : load_words<2>(loaded[c][band], arena_ + place);
                }
            }
        }
    }

    __device__ __forceinline__ void convert(const Loaded &loaded, typename F::Sample (&rows)[2][COMPONENTS][4]) const {
#pragma unroll
        for (int index = 0; index < 8 * COMPONENTS; ++index) {
            const int c = index / 8, band = index / 2 % 4, i = index % 2, x = 2 * i + band % 2;
            const uint32_t (&words)[2] = loaded[c][band];
            const auto half = [&] { return READING == Reading::SINGLE ? shift_right(words[i], 16 * columns_[x]) : words[0] >> 16 * i; };
            rows[band / 2][c][x] = halving(band) ? F::from_narrow(half(), scales_[c][band]) : F::from_bits(words[i]);
        }
    }

private:
    __device__ __forceinline__ uint32_t halving(int band) const { return band > 0 ? narrow_details_ : 0; }

    const uint32_t *arena_;
    const Rect support_;
    const uint32_t stride_, narrow_details_;
    int columns_[4];
    uint32_t sources_[COMPONENTS][4], fetched_, fetched_stride_;
    float scales_[COMPONENTS][4];
};

template <typename F, int COMPONENTS, typename Output>
__device__ __forceinline__ void run_strip(const Strip &strip, const uint32_t *arena, const Output &output) {
    if (!strip.is_inner(strip.job->support)) synthesise<F, COMPONENTS, BandInput<F, COMPONENTS, Reading::SINGLE>>(strip, arena, output);
    else if (strip.job->has_narrow_details) synthesise<F, COMPONENTS, BandInput<F, COMPONENTS, Reading::NARROW_PAIRS>>(strip, arena, output);
    else synthesise<F, COMPONENTS, BandInput<F, COMPONENTS, Reading::WIDE_PAIRS>>(strip, arena, output);
}

template <int COMPONENTS, typename Output> __device__ __forceinline__ void run_level(const WaveletParams &params) {
    const uint32_t warp = warp_id();
    if (warp >= params.warps) return;
    const Strip strip(params, warp);
    const Output output(strip, params);
    if (strip.job->reversible) run_strip<Integer, COMPONENTS>(strip, params.arena, output);
    else run_strip<Float, COMPONENTS>(strip, params.arena, output);
}

extern "C" __global__ void __launch_bounds__(THREADS, 7) idwt(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    run_level<1, ArenaOutput>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS, 7) idwt_store(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    run_level<1, SampleOutput<1>>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) idwt_mct_store(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    run_level<3, SampleOutput<3>>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS) inverse_mct(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.warps) return;
    const Strip strip(params, warp);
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
    const uint32_t warp = warp_id();
    if (warp >= params.warps) return;
    const Strip strip(params, warp);
    if (strip.written == 0) return;
    if (strip.job->reversible) store_samples<Integer>(params, strip);
    else store_samples<Float>(params, strip);
}
