// The HT block encoder, with a warp for each block and a lane for each quad of a row. It writes
// the same bytes as src/backend/cpu/encode/cleanup.rs.
#include "ht_encode_refinement.cuh"
#include "jobs.cuh"

constexpr int THREADS = 128;
constexpr int HISTOGRAM_BINS = 256;
// The low half of the first VLC byte belongs to the length.
constexpr uint32_t LENGTH_BITS_IN_VLC = 4;
constexpr uint64_t NO_PLACE = ~0ull;

// src/codestream/encode_tables.rs derives and explains these.
struct EncodeTables {
    uint16_t quad[2][2048];
    uint32_t residual[2][1024];
};

// This warp's block.
struct Block {
    const BandJob *band;
    uint32_t *corner;
    uint32_t index, stride, width, height;

    __device__ explicit Block(const EncodeParams &params) : band(params.bands + find_own(params.bands, params.band_count)) {
        index = warp_id() - band->first_warp;
        const Rect extent = band->extent;
        const int left = int(index % band->blocks_across) << band->block_log2[0], x0 = max(left, extent.x0);
        const int top = int(index / band->blocks_across) << band->block_log2[1], y0 = max(top, extent.y0);
        width = min(left + (1 << band->block_log2[0]), extent.x1) - x0;
        height = min(top + (1 << band->block_log2[1]), extent.y1) - y0;
        stride = band->stride;
        corner = params.arena + (band->corner + y0 * stride + x0);
    }

    // A quad's coefficients in scan order, with zeros outside the block.
    __device__ __forceinline__ uint4 quad(uint32_t x, uint32_t y) const {
        const uint32_t *top = corner + (2 * y * stride + 2 * x), *bottom = top + stride;
        const bool inside = 2 * x < width && 2 * y < height, has_bottom = inside && 2 * y + 1 < height;
        if ((reinterpret_cast<uintptr_t>(corner) / 4 | width) % 2 == 0) {
            const uint2 upper = inside ? __ldg(reinterpret_cast<const uint2 *>(top)) : make_uint2(0, 0);
            const uint2 lower = has_bottom ? __ldg(reinterpret_cast<const uint2 *>(bottom)) : make_uint2(0, 0);
            return make_uint4(upper.x, lower.x, upper.y, lower.y);
        }
        const bool has_right = 2 * x + 1 < width;
        return make_uint4(inside ? __ldg(top) : 0, has_bottom ? __ldg(bottom) : 0, inside && has_right ? __ldg(top + 1) : 0,
                          has_bottom && has_right ? __ldg(bottom + 1) : 0);
    }
};

__device__ __forceinline__ uint32_t float_magnitude(uint32_t bits, float scale) {
    return __float2uint_rz(__fmul_rn(fabsf(__uint_as_float(bits)), scale));
}

class BlockEncoder {
public:
    // Of all magnitudes.
    uint32_t largest_magnitude = 0;

    __device__ BlockEncoder(const EncodeTables &tables, WriterMemory &memory, uint8_t *slot, uint8_t *slot_end)
        : tables_(tables), mel_bytes_(memory.mel), end_(slot_end), magsgn_(memory.magsgn, slot),
          vlc_(memory.vlc, slot_end - 2, LENGTH_BITS_IN_VLC), mel_(memory.mel) {
        __syncwarp();
    }

    // The magnitudes' lowest `skipped` bits are left out.
    __device__ __forceinline__ void code(const Block &block, bool integer, uint32_t skipped) {
        if (block.width > 2 * WARP) integer ? code<true, true>(block, skipped) : code<false, true>(block, skipped);
        else integer ? code<true, false>(block, skipped) : code<false, false>(block, skipped);
    }

    // WIDE blocks have over 32 quads in a row.
    template <bool INTEGER, bool WIDE> __device__ __forceinline__ void code(const Block &block, uint32_t skipped) {
        const uint32_t across = (block.width + 1) / 2, lane = lane_id();
        const uint32_t chunks = WIDE ? (across + WARP - 1) / WARP : 1, allowed = low_bits(block.band->magnitude_bits);
        const float scale = block.band->scale;
        // The exponents of the bottom left and right samples in the row above, for each chunk.
        uint32_t above[WIDE ? 512 / WARP : 1];
        for (uint32_t chunk = 0; chunk < chunks; ++chunk) above[chunk] = 0;
        uint4 next = block.quad(lane, 0);
        for (uint32_t y = 0; 2 * y < block.height; ++y) {
            uint32_t chunk_before = 0;
            for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
                const uint32_t x = WARP * chunk + lane, samples[4] = {next.x, next.y, next.z, next.w};
                const bool last = chunk + 1 == chunks;
                next = last ? block.quad(lane, y + 1) : block.quad(x + WARP, y);

                Quad quad = {};
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const uint32_t found = INTEGER ? abs(int(samples[i])) : float_magnitude(samples[i], scale);
                    // A block with a magnitude that is too large is refused, but must stay in its slot.
                    const uint32_t magnitude = (found & allowed) >> skipped;
                    largest_magnitude = max(largest_magnitude, found);
                    quad.values[i] = 2 * magnitude - 2 + (samples[i] >> 31);
                    quad.exponents[i] = 32 - __clz(max(int(2 * magnitude) - 1, 0));
                    quad.rho |= magnitude != 0 ? 1 << i : 0;
                }
                const uint32_t own = above[chunk], mine = own | quad.rho << 16;
                const uint32_t chunk_after = WIDE && !last ? above[chunk + 1] : 0;
                const uint32_t left = __shfl_sync(ALL_LANES, lane == WARP - 1 ? chunk_before : mine, lane + WARP - 1);
                const uint32_t right = __shfl_sync(ALL_LANES, lane == 0 ? chunk_after : own, lane + 1);
                chunk_before = mine;
                above[chunk] = quad.exponents[1] | quad.exponents[3] << 8;
                const uint32_t west = max(left >> 8 & 255, own & 255), east = max(own >> 8, right & 255);
                const uint32_t context = y == 0 ? left >> 17 | (left >> 16 & 1)
                                                : min(west, 1u) | (left >> 18 != 0 ? 2 : 0) | (east != 0 ? 4 : 0);
                code_quads(quad, context, max(west, east), x < across, y == 0);
            }
        }
    }

    // Ends the streams, and returns the lengths of MagSgn and of the rest.
    __device__ __forceinline__ uint2 finish() {
        magsgn_.finish();
        mel_.finish();
        const uint32_t vlc_byte = vlc_.finish(), vlc_bits = vlc_.end - vlc_.position;
        const uint32_t mel_byte = mel_.pending << (8 - mel_.count), both = mel_byte | vlc_byte;
        const bool agree = (both & ~(0xFFu >> mel_.count)) == mel_byte && (both & low_bits(vlc_bits)) == vlc_byte;
        const uint32_t joint = mel_.count + vlc_bits == 0 ? 0 : agree && both != 0xFF && vlc_.bytes > 0 ? 1 : 2;
        const uint32_t length = mel_.bytes + joint + vlc_.bytes + 1;
        uint8_t *suffix = end_ - length;
        __syncwarp();
        for (uint32_t i = lane_id(); i < mel_.bytes; i += WARP) suffix[i] = mel_bytes_[i];
        if (lane_id() == 0) {
            if (joint > 0) suffix[mel_.bytes] = joint == 1 ? both : mel_byte;
            if (joint > 1) suffix[mel_.bytes + 1] = vlc_byte;
            end_[-2] &= 0xF0 | length;
            end_[-1] = length >> 4;
        }
        return make_uint2(magsgn_.bytes, length);
    }

private:
    struct Quad {
        uint32_t values[4], exponents[4], rho;
    };

    __device__ __forceinline__ void code_quads(const Quad &quad, uint32_t context, uint32_t largest_above, bool inside, bool first_row) {
        const uint32_t events = __ballot_sync(ALL_LANES, inside && context == 0);
        const uint32_t significant = __ballot_sync(ALL_LANES, quad.rho != 0);
        if (significant == 0 && events == __ballot_sync(ALL_LANES, inside)) return mel_.code(events, 0);

        const uint32_t kappa = (quad.rho & (quad.rho - 1)) != 0 ? max(largest_above, 2u) - 1 : 1;
        const uint32_t bound = max(max(max(quad.exponents[0], quad.exponents[1]), max(quad.exponents[2], quad.exponents[3])), kappa);
        const uint32_t residual = bound - kappa;
        uint32_t largest = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) largest |= quad.exponents[i] == bound ? 1 << i : 0;
        const uint32_t index = inside ? context << 8 | quad.rho << 4 | (residual != 0 ? largest : 0) : 0;
        const uint32_t entry = __ldg(&tables_.quad[!first_row][index]);

        // The even lane codes the pair.
        const uint32_t second = __shfl_down_sync(ALL_LANES, entry | residual << 16, 1);
        const bool codes_pair = lane_id() % 2 == 0;
        const uint32_t residuals = __ldg(&tables_.residual[!first_row][codes_pair ? 32 * residual + (second >> 16) : 0]);
        const uint32_t code = entry >> 8 | ((second >> 8 & 255) | residuals >> 8 << (second & 15)) << (entry & 15);
        const uint32_t code_length = codes_pair ? (entry & 15) + (second & 15) + (residuals & 255) : 0;
        if (first_row) code_first_row_symbols(events, significant, codes_pair ? min(residual, second >> 16) : 0);
        else mel_.code(events, events & significant);

        // A byte for each sample.
        const uint32_t counts = spread_nibble(quad.rho) * bound - spread_nibble(entry >> 4 & 15), ends = counts * 0x01010101u;
        const uint32_t lengths = ends >> 24 | code_length << 16;
        const uint32_t through = running_sum(lengths), starts = through - lengths;
        const uint32_t totals = __shfl_sync(ALL_LANES, through, WARP - 1);
        vlc_.put(vlc_.end + (starts >> 16), codes_pair ? code : 0);
        put_values(quad.values, counts, ends, magsgn_.end + (starts & 0xFFFF));
        vlc_.end += totals >> 16;
        magsgn_.end += totals & 0xFFFF;
        __syncwarp();
        magsgn_.flush();
        vlc_.flush();
    }

    __device__ __forceinline__ void put_values(const uint32_t (&values)[4], uint32_t counts, uint32_t ends, uint32_t start) {
        uint32_t bits[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) bits[i] = values[i] & ~__funnelshift_l(0u, ~0u, counts >> (8 * i));
        const uint32_t offsets = ends << 8;
        if (ends >> 24 <= 32) {
            const auto placed = [&](int i) { return __funnelshift_l(0u, bits[i], offsets >> (8 * i)); };
            magsgn_.put(start, bits[0] | placed(1) | placed(2) | placed(3));
            return;
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) magsgn_.put(start + (offsets >> (8 * i) & 255), bits[i]);
    }

    // In the first row, a pair with two residuals has a symbol after those of its quads.
    __device__ __forceinline__ void code_first_row_symbols(uint32_t events, uint32_t significant, uint32_t smaller_residual) {
        const uint32_t pair_events = __ballot_sync(ALL_LANES, smaller_residual > 0);
        const uint32_t pair_ones = __ballot_sync(ALL_LANES, smaller_residual > 2);
        const uint32_t kind = lane_id() % 3;
        for (uint32_t half = 0; half < 2; ++half) {
            const uint32_t quad = (16 * half + lane_id() / 3 * 2 + kind % 2) % WARP;
            const bool event = lane_id() < 24 && (kind == 2 ? pair_events : events) >> quad & 1;
            const bool one = event && (kind == 2 ? pair_ones : significant) >> quad & 1;
            const uint32_t own_events = __ballot_sync(ALL_LANES, event);
            mel_.code(own_events, __ballot_sync(ALL_LANES, one));
        }
    }

    const EncodeTables &tables_;
    const uint8_t *mel_bytes_;
    uint8_t *end_;
    MagSgnWriter magsgn_;
    VlcWriter vlc_;
    MelWriter mel_;
};

__device__ __forceinline__ uint2 finish_cleanup(BlockEncoder &encoder, const Block &block, const EncodeParams &params) {
    uint32_t largest = encoder.largest_magnitude;
    for (int distance = 1; distance < WARP; distance *= 2) largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
    if (lane_id() == 0) {
        if (largest >> block.band->magnitude_bits != 0) atomicMax(params.results + block.band->image, uint32_t(FAULT_MAGNITUDE));
        if (params.largest) params.largest[warp_id()] = largest;
    }
    return largest != 0 ? encoder.finish() : make_uint2(0, 0);
}

// `results` has a fault for each image, and then a length for each block.
extern "C" __global__ void __launch_bounds__(THREADS, 6) ht_encode(const EncodeParams params) {
    __shared__ WriterMemory memories[THREADS / WARP];
    const Stopwatch stopwatch(params);
    if (warp_id() >= params.block_count) return;
    const Block block(params);
    const uint32_t units = block.band->slot_units, slot = block.band->first_slot + block.index * units;
    auto *start = reinterpret_cast<uint8_t *>(params.slots + slot);
    BlockEncoder encoder(*params.tables, memories[threadIdx.x / WARP], start, start + units * sizeof(uint4));
    const bool integer = block.band->reversible || params.quantised;
    encoder.code(block, integer, 0);

    const uint2 lengths = finish_cleanup(encoder, block, params);
    if (lane_id() == 0) {
        params.records[warp_id()] = {slot, units, lengths.x, lengths.y};
        params.results[params.image_count + warp_id()] = lengths.x + lengths.y;
    }
}

// The same for blocks that may keep their lowest bit-plane for SigProp and MagRef. The length of
// those is in the upper half of the result, and their records follow those of all cleanup passes.
extern "C" __global__ void __launch_bounds__(THREADS, 5) ht_encode_refined(const EncodeParams params) {
    __shared__ WriterMemory memories[THREADS / WARP];
    __shared__ PatchMemory patches[THREADS / WARP];
    const Stopwatch stopwatch(params);
    if (warp_id() >= params.block_count) return;
    const Block block(params);
    const BandJob &band = *block.band;
    const bool integer = band.reversible || params.quantised;
    const float scale = band.scale;
    RefinementEncoder refiner(patches[threadIdx.x / WARP], block.width, block.height, band.causal);
    const bool is_refined = band.passes > 1 && refiner.load([&](uint32_t x, uint32_t y) {
        const uint32_t sample = __ldg(block.corner + (y * block.stride + x));
        return (sample & SIGN) | min(integer ? uint32_t(abs(int(sample))) : float_magnitude(sample, scale), ~SIGN);
    });

    const uint32_t slot = band.first_slot + block.index * band.slot_units, units = band.slot_units - band.refinement_units;
    auto *start = reinterpret_cast<uint8_t *>(params.slots + slot), *middle = start + units * sizeof(uint4);
    WriterMemory &memory = memories[threadIdx.x / WARP];
    BlockEncoder encoder(*params.tables, memory, start, middle);
    encoder.code(block, integer, is_refined);
    const uint2 cleanup = finish_cleanup(encoder, block, params);
    __syncwarp();
    uint2 refinement = make_uint2(0, 0);
    if (is_refined) refinement = refiner.code(band.passes > 2, memory, middle, middle + band.refinement_units * sizeof(uint4));

    if (lane_id() != 0) return;
    params.records[warp_id()] = {slot, units, cleanup.x, cleanup.y};
    params.records[params.block_count + warp_id()] = {slot + units, band.refinement_units, refinement.x, refinement.y};
    params.results[params.image_count + warp_id()] = (cleanup.x + cleanup.y) | (refinement.x + refinement.y) << 16;
}

// Quantisation alone, so that it can be timed.
extern "C" __global__ void __launch_bounds__(THREADS) quantise(const EncodeParams params) {
    const Stopwatch stopwatch(params);
    if (warp_id() >= params.block_count) return;
    const Block block(params);
    if (block.band->reversible) return;
    for (uint32_t y = 0; y < block.height; ++y) {
        uint32_t *row = block.corner + y * block.stride;
        for (uint32_t x = lane_id(); x < block.width; x += WARP) {
            const uint32_t magnitude = min(float_magnitude(row[x], block.band->scale), 1u << 30);
            row[x] = row[x] & SIGN ? 0 - magnitude : magnitude;
        }
    }
}

// `results` has a fault for each image, and then a histogram for each, as src/plan/encode.rs bins it.
extern "C" __global__ void __launch_bounds__(THREADS) count_quads(const EncodeParams params) {
    __shared__ uint32_t histograms[THREADS / WARP][HISTOGRAM_BINS];
    const Stopwatch stopwatch(params);
    if (warp_id() >= params.block_count) return;
    const Block block(params);
    const float scale = block.band->scale;
    uint32_t *histogram = histograms[threadIdx.x / WARP];
    for (int bin = lane_id(); bin < HISTOGRAM_BINS; bin += WARP) histogram[bin] = 0;
    __syncwarp();
    for (uint32_t x = lane_id(); 2 * x < block.width; x += WARP) {
#pragma unroll 4
        for (uint32_t y = 0; 2 * y < block.height; ++y) {
            const uint4 quad = block.quad(x, y);
            const uint32_t largest = max(max(quad.x & ~SIGN, quad.y & ~SIGN), max(quad.z & ~SIGN, quad.w & ~SIGN));
            const int bin = int(__float_as_uint(__fmul_rn(__uint_as_float(largest), scale)) >> 20) - ((127 - 8) << 3);
            atomicAdd(histogram + max(0, min(bin, HISTOGRAM_BINS - 1)), 1u);
        }
    }
    __syncwarp();
    uint32_t *total = params.results + params.image_count + HISTOGRAM_BINS * block.band->image;
    for (int bin = lane_id(); bin < HISTOGRAM_BINS; bin += WARP) {
        if (histogram[bin] != 0) atomicAdd(total + bin, histogram[bin]);
    }
}

// Copies whole words where it can. It may read up to the end of the word after the last byte.
__device__ __forceinline__ void copy_bytes(uint8_t *to, const uint8_t *from, uint32_t count) {
    const uint32_t head = min(count, uint32_t(0 - reinterpret_cast<uintptr_t>(to)) % 4), words = (count - head) / 4;
    const uint32_t tail = head + 4 * words + lane_id(), skipped = reinterpret_cast<uintptr_t>(from + head) % 4;
    if (uint32_t(lane_id()) < head) to[lane_id()] = __ldg(from + lane_id());
    if (tail < count) to[tail] = __ldg(from + tail);
    const auto *source = reinterpret_cast<const uint32_t *>(from + head - skipped);
#pragma unroll 4
    for (uint32_t i = lane_id(); i < words; i += WARP) {
        reinterpret_cast<uint32_t *>(to + head)[i] = __funnelshift_r(__ldg(source + i), __ldg(source + i + 1), 8 * skipped);
    }
}

// Moves each block to its place in its file.
extern "C" __global__ void __launch_bounds__(THREADS) gather_blocks(const GatherParams params) {
    const Stopwatch stopwatch(params);
    if (warp_id() >= params.block_count) return;
    const uint64_t place = params.places[warp_id()];
    if (place == NO_PLACE) return;
    uint8_t *to = params.files + place;
    for (uint32_t segment = 0; segment <= params.has_refinement; ++segment) {
        const BlockRecord record = params.records[segment * params.block_count + warp_id()];
        const uint4 *slot = params.slots + record.slot;
        copy_bytes(to, reinterpret_cast<const uint8_t *>(slot), record.prefix);
        copy_bytes(to + record.prefix, reinterpret_cast<const uint8_t *>(slot + record.slot_units) - record.suffix, record.suffix);
        to += record.prefix + record.suffix;
    }
}
