// Loading pixels, the forward colour transform and the forward wavelet.
#include "analysis.cuh"

// Reads rows of the previous level's low-pass subband from the arena.
template <bool INNER> struct ArenaInput {
    static constexpr int COMPONENTS = 1;
    static constexpr bool IS_INNER = INNER;
    using Row = uint4;
    const uint32_t *arena;
    uint32_t columns[4], stride;

    __device__ ArenaInput(const Strip &strip, const WaveletParams &params)
        : arena(params.arena), stride(strip.job->plane_stride) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            columns[i] = uint32_t(strip.job->plane) + (INNER ? strip.x : extend(strip.x + i, strip.job->window.x0, strip.job->window.x1));
        }
    }

    __device__ __forceinline__ Row load(int y) const {
        const auto at = [&](int i) { return arena + (columns[i] + y * stride); };
        return INNER ? __ldg(reinterpret_cast<const uint4 *>(at(0))) : make_uint4(__ldg(at(0)), __ldg(at(1)), __ldg(at(2)), __ldg(at(3)));
    }

    template <typename F> __device__ __forceinline__ void convert(const Row &loaded, typename F::Sample (&row)[1][4]) {
        row[0][0] = F::from_bits(loaded.x), row[0][1] = F::from_bits(loaded.y);
        row[0][2] = F::from_bits(loaded.z), row[0][3] = F::from_bits(loaded.w);
    }

    // Prefetches two rows: `y` in the even lanes, and the next one in the odd lanes.
    __device__ __forceinline__ void fetch(int y) const { prefetch(arena + (columns[0] + (y + lane_id() % 2) * stride)); }

    __device__ void finish(const Strip &, const WaveletParams &) const {}
};

// Reads rows of pixels, level-shifted, and through the colour transform if there are three components.
template <int N, typename Stored, Packing PACKING> struct PixelInput {
    static constexpr int COMPONENTS = N;
    static constexpr bool IS_INNER = PACKING != Packing::SCATTERED;
    static constexpr uint32_t WORDS = sizeof(Stored), PER_WORD = 4 / sizeof(Stored), BITS = 8 * sizeof(Stored);
    // The lowest bit of each sample of a word.
    static constexpr uint32_t ONES = sizeof(Stored) == 1 ? BYTES : 0x00010001u;

    // A lane's samples as they are stored: interleaved, or else component by component.
    struct Row {
        uint32_t words[N * WORDS];
    };

    uint64_t origins[N], row_bytes;
    uint32_t columns[4];
    // One set of these serves all components, since those of a colour transform have the same depth
    // and sign.
    uint32_t signs, offsets, half, seen = 0;

    __device__ PixelInput(const Strip &strip, const WaveletParams &) {
        const WaveletJob &job = *strip.job;
        row_bytes = job.plane_stride * sizeof(Stored);
        half = 1u << (job.bit_depth - 1);
        signs = job.is_signed ? ONES << (BITS - 1) : 0;
        offsets = job.is_signed ? ONES * half - signs : 0;
        const int first = PACKING == Packing::SCATTERED ? max(job.window.x0, min(strip.x, job.window.x1) - 8) : strip.x;
#pragma unroll
        for (int c = 0; c < N; ++c) origins[c] = strip.job[c].plane + uint64_t(first) * job.sample_stride * sizeof(Stored);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            columns[i] = IS_INNER ? 0 : max(0, extend(strip.x + i, job.window.x0, job.window.x1) - first) * job.sample_stride;
        }
    }

    __device__ __forceinline__ Row load(int y) const {
        Row row = {};
        const uint64_t offset = uint32_t(y) * row_bytes;
#pragma unroll
        for (int c = 0; c < N; ++c) {
            const auto *samples = global<const Stored>((PACKING == Packing::INTERLEAVED ? origins[0] + 4 * WORDS * c : origins[c]) + offset);
            uint32_t *const words = row.words + WORDS * c;
            if constexpr (IS_INNER) {
                load_words<WORDS>(words, samples);
            } else {
#pragma unroll
                for (int i = 0; i < 4; ++i) words[i / PER_WORD] |= uint32_t(__ldg(samples + columns[i])) << i % PER_WORD * BITS;
            }
        }
        return row;
    }

    template <typename F> __device__ __forceinline__ void convert(Row loaded, typename F::Sample (&row)[N][4]) {
        // The samples of a word are offset together. One that is too low borrows from the next, which
        // does no harm, because it is itself detected as out of range.
#pragma unroll
        for (uint32_t &word : loaded.words) seen |= word = (word ^ signs) + offsets;
        const auto sample = [&](uint32_t place) {
            const uint32_t field = sizeof(Stored) == 1 ? 0x7650 + place % 4 : 0x7610 + place % 2 * 0x22;
            return F::from_field(loaded.words[place / PER_WORD], field, half);
        };
        if (PACKING == Packing::INTERLEAVED) {
#pragma unroll
            for (int i = 0; i < 4 * N; ++i) row[i % N][i / N] = sample(i);
        } else {
#pragma unroll
            for (int i = 0; i < 4 * N; ++i) row[i / 4][i % 4] = sample(i);
        }
        if constexpr (N == 3) {
#pragma unroll
            for (int i = 0; i < 4; ++i) F::to_ycbcr(row[0][i], row[1][i], row[2][i]);
        }
    }

    // Prefetches two rows: `y` in the even lanes, and the next one in the odd lanes.
    __device__ __forceinline__ void fetch(int y) const {
#pragma unroll
        for (int c = 0; c < N; ++c) {
            prefetch(reinterpret_cast<const Stored *>(origins[c] + uint32_t(y + lane_id() % 2) * row_bytes) + columns[0]);
        }
    }

    __device__ void finish(const Strip &strip, const WaveletParams &params) const {
        if ((seen & ~(ONES * (2 * half - 1))) != 0) atomicMax(params.faults + strip.job->image, uint32_t(FAULT_SAMPLE_RANGE));
    }
};

// Writes a lane's two columns of each subband.
template <typename F, int COMPONENTS> class BandOutput {
public:
    __device__ BandOutput(const Strip &strip, const WaveletParams &params)
        : arena_(params.arena), stride_(strip.job->band_stride), written_(strip.written), is_narrow_(strip.job->has_narrow_details) {
#pragma unroll
        for (int index = 0; index < 4 * COMPONENTS; ++index) {
            const int c = index / 4, band = index % 4;
            places_[c][band] = strip.job[c].bands[band] + (strip.x >> (is_narrow_ && band > 0 ? 2 : 1));
            scales_[c][band] = band > 0 ? strip.job[c].detail_scales[band - 1] : 0;
        }
    }

    // Each of `rows` holds the subband `first_band` and the next one, interleaved.
    __device__ __forceinline__ void write(int y, int first_band, const typename F::Sample (&rows)[COMPONENTS][4]) const {
        is_narrow_ ? write<true>(y, first_band, rows) : write<false>(y, first_band, rows);
    }

private:
    template <bool NARROW_DETAILS> __device__ __forceinline__ void write(int y, int first_band, const typename F::Sample (&rows)[COMPONENTS][4]) const {
#pragma unroll
        for (int index = 0; index < 2 * COMPONENTS; ++index) {
            const int c = index / 2, high = index % 2, band = first_band + high;
            const bool narrow = NARROW_DETAILS && band > 0;
            const auto left = rows[c][high], right = rows[c][2 + high];
            uint32_t *const pair = arena_ + (places_[c][band] + y * (stride_ >> narrow));
            const uint32_t packed = __byte_perm(F::to_narrow(left, scales_[c][band]), F::to_narrow(right, scales_[c][band]), 0x5410);
            // Rows are padded, so a pair may be written if either of its columns is inside.
            const bool is_written = written_ & 5 << high;
            if (is_written && narrow) *pair = packed;
            if (is_written && !narrow) *reinterpret_cast<uint2 *>(pair) = make_uint2(F::to_bits(left), F::to_bits(right));
        }
    }

    uint32_t *arena_;
    uint32_t stride_, written_;
    bool is_narrow_;
    uint32_t places_[COMPONENTS][4];
    float scales_[COMPONENTS][4];
};

template <typename Input> __device__ __forceinline__ void run_level(const Strip &strip, const WaveletParams &params) {
    if (strip.job->reversible) analyse<Integer, Input, BandOutput<Integer, Input::COMPONENTS>>(strip, params);
    else analyse<Float, Input, BandOutput<Float, Input::COMPONENTS>>(strip, params);
}

template <int COMPONENTS, typename Stored> __device__ __forceinline__ void run_first_level(const Strip &strip, const WaveletParams &params) {
    const Packing packing = strip.is_inner(strip.job->window) ? packing_of<COMPONENTS>(strip.job) : Packing::SCATTERED;
    if (packing == Packing::PLANAR) run_level<PixelInput<COMPONENTS, Stored, Packing::PLANAR>>(strip, params);
    else if (packing == Packing::SCATTERED) run_level<PixelInput<COMPONENTS, Stored, Packing::SCATTERED>>(strip, params);
    else if constexpr (COMPONENTS == 3) run_level<PixelInput<COMPONENTS, Stored, Packing::INTERLEAVED>>(strip, params);
}

template <int COMPONENTS> __device__ __forceinline__ void run_first_level(const WaveletParams &params) {
    const uint32_t warp = warp_id();
    if (warp >= params.warps) return;
    const Strip strip(params, warp);
    if (strip.job->bytes_per_sample == 1) run_first_level<COMPONENTS, uint8_t>(strip, params);
    else run_first_level<COMPONENTS, uint16_t>(strip, params);
}

extern "C" __global__ void __launch_bounds__(THREADS, 7) dwt(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.warps) return;
    const Strip strip(params, warp);
    strip.is_inner(strip.job->window) ? run_level<ArenaInput<true>>(strip, params) : run_level<ArenaInput<false>>(strip, params);
}

extern "C" __global__ void __launch_bounds__(THREADS, 7) load_dwt(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    run_first_level<1>(params);
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) load_mct_dwt(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    run_first_level<3>(params);
}

template <typename F, typename Stored> __device__ __forceinline__ void load_samples(const Strip &strip, const WaveletParams &params) {
    PixelInput<1, Stored, Packing::SCATTERED> input(strip, params);
    for (int y = max(strip.top, strip.job->window.y0); y < strip.bottom; ++y) {
        typename F::Sample row[1][4];
        input.template convert<F>(input.load(y), row);
        *reinterpret_cast<uint4 *>(samples_of(params, strip, 0, y)) =
            make_uint4(F::to_bits(row[0][0]), F::to_bits(row[0][1]), F::to_bits(row[0][2]), F::to_bits(row[0][3]));
    }
    input.finish(strip, params);
}

extern "C" __global__ void __launch_bounds__(THREADS) load(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.warps) return;
    const Strip strip(params, warp);
    if (strip.written == 0) return;
    const bool bytes = strip.job->bytes_per_sample == 1;
    if (strip.job->reversible) bytes ? load_samples<Integer, uint8_t>(strip, params) : load_samples<Integer, uint16_t>(strip, params);
    else bytes ? load_samples<Float, uint8_t>(strip, params) : load_samples<Float, uint16_t>(strip, params);
}

extern "C" __global__ void __launch_bounds__(THREADS) forward_mct(const WaveletParams params) {
    const Stopwatch stopwatch(params);
    const uint32_t warp = warp_id();
    if (warp >= params.warps) return;
    const Strip strip(params, warp);
    if (strip.written == 0) return;
    if (strip.job->reversible) transform_colour<Integer, true>(params, strip);
    else transform_colour<Float, true>(params, strip);
}
