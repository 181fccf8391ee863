// Writes a block's cleanup pass, the inverse of T.814 7.3, with a warp. No quad depends on how
// another was coded, so the lanes take 32 pairs of quads at a time in scan order, whatever rows they
// are in.
#pragma once

#include "ht_encode_mel.cuh"
#include "jobs.cuh"

constexpr uint32_t MOST_PAIRS = 512;
// The suffix length Scup takes the segment's last byte and the low half of the byte before it
// (T.814 7.1.1). The VLC stream starts with ones in those bits.
constexpr uint32_t LENGTH_BITS_IN_VLC = 12;

// src/codestream/encode_tables.rs derives and explains these.
struct EncodeTables {
    uint16_t quad[2 * 2048];
    uint32_t residual[2 * 1024];
    uint32_t mel[WARP];
};

// What later pairs need to know of a pair of quads. `left`, `middle` and `right` are exponents minus
// 1: of the bottom left sample, of the larger of the two bottom middle samples, and of the bottom
// right sample. `rho` is the second quad's significance pattern.
struct __align__(4) PairEdges {
    int8_t left, middle, right, rho;
};

struct CleanupMemory {
    WriterMemory writers;
    union {
        PairEdges edges[MOST_PAIRS];
        uint16_t mel_ones[32 * WARP];
    };
};

// A pair's coefficients, quad by quad in scan order.
struct Pair {
    uint32_t samples[2][4];
};

// This warp's block.
struct Block {
    const BandJob *band;
    uint32_t *corner;
    uint32_t index, stride, width, height;
    // A narrow block may start in the upper half of `corner`.
    bool is_narrow, starts_halfway;

    __device__ Block(const EncodeParams &params, uint32_t warp) : band(params.bands + find_own(params.bands, params.band_count, warp)) {
        index = warp - band->first_warp;
        const Rect extent = band->extent;
        const int left = int(index % band->blocks_across) << band->block_log2[0], x0 = max(left, extent.x0);
        const int top = int(index / band->blocks_across) << band->block_log2[1], y0 = max(top, extent.y0);
        width = min(left + (1 << band->block_log2[0]), extent.x1) - x0;
        height = min(top + (1 << band->block_log2[1]), extent.y1) - y0;
        stride = band->stride;
        is_narrow = band->is_narrow, starts_halfway = is_narrow && x0 % 2 == 1;
        corner = params.arena + (band->corner + y0 * stride + (x0 >> is_narrow << band->is_long));
    }

    // A long (64-bit) coefficient, or 0 outside the block.
    __device__ __forceinline__ uint64_t long_sample(uint32_t x, uint32_t y) const {
        return x < width && y < height ? __ldg(long_at(corner, y * stride + 2 * x)) : 0;
    }
};

// A lane's position among a block's pairs of quads, which are numbered in scan order.
class PairCursor {
public:
    const uint32_t across, count;
    uint32_t number, x;

    __device__ explicit PairCursor(const Block &block)
        : across((block.width + 3) / 4), count(across * ((block.height + 1) / 2)), number(lane_id()), x(number % across), block_(block),
          with_bottom_(across * (block.height / 2)), x_step_(WARP % across), offset_(offset_of(number)), offset_step_(offset_of(WARP)),
          in_vectors_((uint32_t(reinterpret_cast<uintptr_t>(block.corner)) / 4 << block.is_narrow | block.starts_halfway | block.width) % 4 == 0) {}

    __device__ __forceinline__ void advance() {
        number += WARP, x += x_step_, offset_ += offset_step_;
        if (x >= across) x -= across, offset_ += 2 * block_.stride - words_per_pair() * across;
    }

    __device__ __forceinline__ bool has_quad(uint32_t quad) const { return number < count && (quad == 0 || 4 * x + 2 < block_.width); }

    // A pair's two rows as they lie in memory, with zeros outside the block. A narrow row fills only
    // two of its four words.
    struct Rows {
        uint32_t words[2][4];
    };

    template <bool NARROW> __device__ __forceinline__ Rows load() const {
        Rows loaded = {};
#pragma unroll
        for (uint32_t row = 0; row < 2; ++row) {
            const uint32_t *const start = block_.corner + (offset_ + row * block_.stride);
            const bool exists = number < (row == 0 ? count : with_bottom_);
            uint32_t (&words)[4] = loaded.words[row];
            if (exists && in_vectors_) load_words<NARROW ? 2 : 4>(words, start);
        }
        if (in_vectors_) return loaded;
#pragma unroll
        for (uint32_t i = 0; i < 8; ++i) {
            const uint32_t row = i % 2, column = i / 2, *const start = block_.corner + (offset_ + row * block_.stride);
            if (number >= (row == 0 ? count : with_bottom_) || 4 * x + column >= block_.width) continue;
            const uint16_t *const halves = reinterpret_cast<const uint16_t *>(start) + block_.starts_halfway;
            if (NARROW) loaded.words[row][column / 2] |= uint32_t(__ldg(halves + column)) << column % 2 * 16;
            else loaded.words[row][column] = __ldg(start + column);
        }
        return loaded;
    }

    template <bool NARROW> static __device__ __forceinline__ Pair pair_of(const Rows &rows) {
        Pair pair;
#pragma unroll
        for (uint32_t i = 0; i < 8; ++i) {
            const uint32_t (&words)[4] = rows.words[i % 2], column = i / 2;
            pair.samples[i / 4][i % 4] = NARROW ? int16_t(words[column / 2] >> column % 2 * 16) : words[column];
        }
        return pair;
    }

private:
    __device__ __forceinline__ uint32_t offset_of(uint32_t pair) const { return pair / across * 2 * block_.stride + pair % across * words_per_pair(); }

    __device__ __forceinline__ uint32_t words_per_pair() const { return 4 >> block_.is_narrow; }

    const Block &block_;
    const uint32_t with_bottom_, x_step_;
    uint32_t offset_;
    const uint32_t offset_step_;
    const bool in_vectors_;
};

__device__ __forceinline__ uint32_t float_magnitude(uint32_t bits, float scale) {
    return __float2uint_rz(__fmul_rn(fabsf(__uint_as_float(bits)), scale));
}

// Builds the VLC bits of a pair of quads with long coefficients, whose residuals can be beyond the
// table's (T.814 7.3.6).
struct Code {
    uint64_t bits = 0;
    uint32_t length = 0;

    __device__ __forceinline__ void append(uint32_t more, uint32_t count) { bits |= uint64_t(more) << length, length += count; }

    __device__ __forceinline__ void append_residuals(bool first_row, uint32_t first, uint32_t second) {
        const bool both_are_large = first_row && first > 2 && second > 2;
        const uint32_t residuals[2] = {first - 2 * both_are_large, second - 2 * both_are_large};
        append_prefix(residuals[0]);
        if (first_row && first > 2 && (second == 1 || second == 2)) append(second - 1, 1);
        else append_prefix(residuals[1]);
        constexpr uint32_t LEAST_EXTENDED = 5 + LEAST_EXTENDED_SUFFIX;
        for (const uint32_t u : residuals) {
            if (u >= 5) append(u < LEAST_EXTENDED ? u - 5 : LEAST_EXTENDED_SUFFIX + (u - LEAST_EXTENDED) % 4, 5);
            else if (u >= 3) append(u - 3, 1);
        }
        for (const uint32_t u : residuals) {
            if (u >= LEAST_EXTENDED) append((u - LEAST_EXTENDED) / 4, 4);
        }
    }

    __device__ __forceinline__ void append_prefix(uint32_t u) { append(u < 3 ? u : u < 5 ? 4 : 0, min(u, 3u)); }
};

class BlockEncoder {
public:
    // The largest magnitude that this lane has seen.
    uint32_t largest_magnitude = 0;

    __device__ BlockEncoder(const EncodeTables &tables, CleanupMemory &memory, uint8_t *slot, uint8_t *slot_end)
        : tables_(tables), memory_(memory), end_(slot_end), magsgn_(memory.writers.magsgn, slot),
          vlc_(memory.writers.vlc, slot_end), symbols_(memory.writers.symbols) {
        if (lane_id() == 0) vlc_.word(0) = low_bits(LENGTH_BITS_IN_VLC);
        vlc_.end = LENGTH_BITS_IN_VLC;
        __syncwarp();
    }

    // Codes all of the block's quads. The lowest `skipped` bits of each magnitude are left out.
    template <bool NARROW> __device__ __forceinline__ void code(const Block &block, bool integer, uint32_t skipped) {
        const uint32_t allowed = low_bits(block.band->magnitude_bits);
        const float scale = block.band->scale;
        // Prefetch the whole block, because an empty row of pairs takes less time to code than the
        // next one takes to load.
        for (uint32_t y = lane_id(); y < block.height; y += WARP) {
            prefetch(block.corner + y * block.stride);
            if (!NARROW) prefetch(block.corner + (y * block.stride + block.width - 1));
        }
        PairCursor cursor(block);
        // From this pair on, no pair has a significant neighbour among the samples seen so far.
        uint32_t quiet_from = 0;
        PairCursor::Rows rows = cursor.load<NARROW>();
        for (uint32_t first = 0; first < cursor.count; first += WARP) {
            const PairCursor place = cursor;
            cursor.advance();
            Pair magnitudes;
            const Pair pair = PairCursor::pair_of<NARROW>(rows);
            if (integer || NARROW) for_each_sample([&](int q, int i) { magnitudes.samples[q][i] = abs(int(pair.samples[q][i])); });
            else for_each_sample([&](int q, int i) { magnitudes.samples[q][i] = float_magnitude(pair.samples[q][i], scale); });
            uint32_t largest = 0;
            for_each_sample([&](int q, int i) { largest = max(largest, magnitudes.samples[q][i]); });
            largest_magnitude = max(largest_magnitude, largest);

            // A block with a magnitude that is too large will be refused. Skipping these pairs keeps
            // its bytes within its slot.
            const bool is_refused = __any_sync(ALL_LANES, largest > allowed), is_empty = __all_sync(ALL_LANES, largest >> skipped == 0);
            if (is_refused || (is_empty && first >= quiet_from)) {
                rows = cursor.load<NARROW>();
                memory_.edges[place.number] = {-1, -1, -1, 0};
                symbols_.end += __popc(__ballot_sync(ALL_LANES, place.has_quad(0))) + __popc(__ballot_sync(ALL_LANES, place.has_quad(1)));
                continue;
            }
            if (!is_empty) quiet_from = first + WARP + cursor.across + 1;
            const Quad quads[2] = {{magnitudes.samples[0], pair.samples[0], skipped}, {magnitudes.samples[1], pair.samples[1], skipped}};
            rows = cursor.load<NARROW>();
            code_pairs(quads, place);
        }
    }

    // Like `code`, for long coefficients. Returns the largest magnitude of the whole block.
    __device__ __forceinline__ uint64_t code_long(const Block &block, uint32_t skipped) {
        uint64_t largest = 0;
        for (PairCursor place(block); place.number - lane_id() < place.count; place.advance()) {
            uint64_t samples[2][4];
            for_each_sample([&](int q, int i) {
                samples[q][i] = block.long_sample(4 * place.x + 2 * q + i / 2, place.number / place.across * 2 + i % 2);
                largest = max(largest, long_magnitude(samples[q][i]));
            });
            // The slot has no room for a magnitude that is too large, so stop. The caller reports the
            // fault.
            if (__any_sync(ALL_LANES, largest >> block.band->magnitude_bits != 0)) break;
            const LongQuad quads[2] = {{samples[0], skipped}, {samples[1], skipped}};
            code_pairs(quads, place);
        }
        for (int distance = 1; distance < WARP; distance *= 2) largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
        return largest;
    }

    // Ends the streams, and returns the length of MagSgn and the length of MEL and VLC together.
    __device__ __forceinline__ uint2 finish() {
        magsgn_.finish_with_ones();
        auto *const mel_bytes = reinterpret_cast<uint8_t *>(memory_.writers.mel_bytes);
        MelWriter mel(memory_.writers.mel, mel_bytes);
        __syncwarp();
        MelCoder(tables_.mel, memory_.mel_ones, mel).code(symbols_);
        const uint32_t vlc_byte = vlc_.finish(), vlc_bits = vlc_.bits_in_use();
        const uint32_t mel_byte = mel.finish(), mel_bits = mel.bits_in_use(), both = mel_byte | vlc_byte;
        const bool agree = (both & ~(0xFFu >> mel_bits)) == mel_byte && (both & low_bits(vlc_bits)) == vlc_byte;
        const uint32_t joint = mel_bits + vlc_bits == 0 ? 0 : agree && both != 0xFF && vlc_.bytes > 1 ? 1 : 2;
        const uint32_t length = mel.bytes + joint + vlc_.bytes;
        uint8_t *suffix = end_ - length;
        __syncwarp();
        for (uint32_t i = lane_id(); i < mel.bytes; i += WARP) suffix[i] = mel_bytes[i];
        if (lane_id() == 0) {
            if (joint > 0) suffix[mel.bytes] = joint == 1 ? both : mel_byte;
            if (joint > 1) suffix[mel.bytes + 1] = vlc_byte;
            end_[-2] &= 0xF0 | length;
            end_[-1] = length >> 4;
        }
        return make_uint2(magsgn_.bytes, length);
    }

private:
    struct Quad {
        // The MagSgn values, which are 0 or 1 for a sample that is not significant.
        uint32_t values[4];
        // For each bottom sample: twice the magnitude minus 1, whose bit length is the exponent
        // (T.814 7.3.2). It is 0 if the sample is not significant.
        uint32_t bottom[2];
        uint32_t rho = 0;

        __device__ __forceinline__ Quad(const uint32_t (&magnitudes)[4], const uint32_t (&signs)[4], uint32_t skipped) {
#pragma unroll
            for (int i = 3; i >= 0; --i) {
                const uint32_t magnitude = magnitudes[i] >> skipped, significant = at_most_one(magnitude), less = magnitude - significant;
                values[i] = __funnelshift_l(signs[i], less, 1);
                if (i % 2 == 1) bottom[i / 2] = magnitude + less;
                rho = 2 * rho + significant;
            }
        }
    };

    struct LongQuad {
        uint64_t values[4], bottom[2];
        uint32_t rho = 0;

        __device__ __forceinline__ LongQuad(const uint64_t (&samples)[4], uint32_t skipped) {
#pragma unroll
            for (int i = 3; i >= 0; --i) {
                const uint64_t magnitude = long_magnitude(samples[i]) >> skipped, less = magnitude - (magnitude > 0);
                values[i] = less << 1 | samples[i] >> 63;
                if (i % 2 == 1) bottom[i / 2] = magnitude + less;
                rho = 2 * rho + (magnitude > 0);
            }
        }
    };

    // A quad's entry in the VLC table, its residual, and the number of MagSgn bits of each sample, in
    // a byte each.
    struct Coded {
        uint32_t entry, residual, counts;
    };

    template <typename Visit> static __device__ __forceinline__ void for_each_sample(Visit visit) {
#pragma unroll
        for (int index = 0; index < 8; ++index) visit(index / 4, index % 4);
    }

    // `place` is the index at which the quad's context starts in the VLC tables.
    template <typename AnyQuad> __device__ __forceinline__ Coded code_quad(const AnyQuad &quad, uint32_t place, int top_bit_above) const {
        const int kappa = (quad.rho & (quad.rho - 1)) != 0 ? max(top_bit_above, 1) : 1;
        const int own = top_bit(quad.values[0] | quad.values[1] | quad.values[2] | quad.values[3]), bound = max(own + 1, kappa);
        // The shift leaves a 1 for each sample that has the largest exponent. If the residual is 0,
        // it leaves nothing.
        const uint32_t shift = max(own, kappa);
        uint32_t index = place + 16 * quad.rho;
#pragma unroll
        for (int i = 0; i < 4; ++i) index += quad.values[i] >> shift << i;
        const uint32_t entry = __ldg(tables_.quad + index);
        return {entry, uint32_t(bound - kappa), spread_nibble(quad.rho) * bound - spread_nibble(entry >> 4 & 15)};
    }

    template <typename AnyQuad> __device__ __forceinline__ void code_pairs(const AnyQuad (&quads)[2], const PairCursor &place) {
        PairEdges *const edges = memory_.edges + place.number;
        *edges = {int8_t(top_bit(quads[0].bottom[0])), int8_t(top_bit(quads[0].bottom[1] | quads[1].bottom[0])),
                  int8_t(top_bit(quads[1].bottom[1])), int8_t(quads[1].rho)};
        __syncwarp();
        const bool first_row = place.number < place.across;
        const uint32_t left_rho[2] = {place.x > 0 ? uint32_t(edges[-1].rho) : 0, quads[0].rho};
        // The largest exponent minus 1 in the row above: at the first quad's left edge, between the
        // two quads, and at the second quad's right edge.
        int above[3] = {-1, -1, -1};
        uint32_t contexts[2];
        if (first_row) {
#pragma unroll
            for (int q = 0; q < 2; ++q) contexts[q] = left_rho[q] >> 1 | (left_rho[q] & 1);
        } else {
            const PairEdges *const north = edges - place.across;
            above[0] = max(int(north->left), place.x > 0 ? north[-1].right : -1);
            above[1] = north->middle;
            above[2] = max(int(north->right), place.x + 1 < place.across ? north[1].left : -1);
#pragma unroll
            for (int q = 0; q < 2; ++q) contexts[q] = (above[q] >= 0 ? 1 : 0) | (left_rho[q] > 3 ? 2 : 0) | (above[q + 1] >= 0 ? 4 : 0);
        }

        const uint32_t table = first_row ? 0 : 1024;
        Coded coded[2];
        uint32_t symbols = 0, symbol_count = 0;
#pragma unroll
        for (int q = 0; q < 2; ++q) {
            coded[q] = code_quad(quads[q], place.has_quad(q) ? 2 * table + 256 * contexts[q] : 0, max(above[q], above[q + 1]));
            const uint32_t has_symbol = place.has_quad(q) && contexts[q] == 0;
            symbols += min(quads[q].rho, has_symbol) << symbol_count;
            symbol_count += has_symbol;
        }
        // In the first row, a pair in which both quads have a residual has one more MEL symbol, after
        // those of its quads.
        const uint32_t smaller_residual = min(coded[0].residual, coded[1].residual);
        if (first_row && smaller_residual > 0) symbols += (smaller_residual > 2) << symbol_count++;
        put_pairs(quads, coded, first_row, symbols, symbol_count);
    }

    __device__ __forceinline__ void put_pairs(const Quad (&quads)[2], const Coded (&coded)[2], bool first_row, uint32_t symbols, uint32_t symbol_count) {
        const uint32_t residuals = __ldg(tables_.residual + ((first_row ? 0 : 1024) + 32 * coded[0].residual + coded[1].residual));
        const uint32_t lengths[2] = {coded[0].entry & 15, coded[1].entry & 15};
        const uint32_t code = coded[0].entry >> 8 | (coded[1].entry >> 8 | residuals >> 8 << lengths[1]) << lengths[0];
        const uint32_t ends[2] = {coded[0].counts * BYTES, coded[1].counts * BYTES};

        // The three sizes share a word, so that one prefix sum gives the positions in MagSgn, VLC and
        // the MEL symbols.
        const uint32_t sizes = (ends[0] >> 24) + (ends[1] >> 24) + ((lengths[0] + lengths[1] + (residuals & 255)) << 13) + (symbol_count << 23);
        const uint32_t through = running_sum(sizes), starts = through - sizes, totals = __shfl_sync(ALL_LANES, through, WARP - 1);
        const uint32_t start = magsgn_.end + (starts & low_bits(13));
        const uint32_t longest = max(ends[0], ends[1]);
        if (__all_sync(ALL_LANES, longest < 33 << 24)) put_values<4>(quads, coded, ends, start);
        else if (__all_sync(ALL_LANES, ((coded[0].counts | coded[1].counts) & ~NIBBLES) == 0)) put_values<2>(quads, coded, ends, start);
        else put_values<1>(quads, coded, ends, start);
        vlc_.put(vlc_.end + (starts >> 13 & low_bits(10)), code);
        if (__any_sync(ALL_LANES, symbols != 0)) symbols_.put(symbols_.end + (starts >> 23), symbols);
        magsgn_.end += totals & low_bits(13), vlc_.end += totals >> 13 & low_bits(10), symbols_.end += totals >> 23;
        __syncwarp();
        magsgn_.flush();
        vlc_.flush();
    }

    __device__ __forceinline__ void put_pairs(const LongQuad (&quads)[2], const Coded (&coded)[2], bool first_row, uint32_t symbols, uint32_t symbol_count) {
        Code code;
        for (const Coded &quad : coded) code.append(quad.entry >> 8, quad.entry & 15);
        code.append_residuals(first_row, coded[0].residual, coded[1].residual);

        const uint32_t sizes = (coded[0].counts * BYTES >> 24) + (coded[1].counts * BYTES >> 24) + (code.length << 14) + (symbol_count << 25);
        const uint32_t through = running_sum(sizes), starts = through - sizes, totals = __shfl_sync(ALL_LANES, through, WARP - 1);
        uint32_t start = magsgn_.end + (starts & low_bits(14));
        for_each_sample([&](int q, int i) {
            const uint32_t count = coded[q].counts >> (8 * i) & 255;
            magsgn_.put_long(start, quads[q].values[i] & ((1ull << count) - 1));
            start += count;
        });
        symbols_.put(symbols_.end + (starts >> 25), symbols);
        magsgn_.end += totals & low_bits(14), symbols_.end += totals >> 25;
        __syncwarp();
        magsgn_.flush();
        // The VLC ring has room for the codes of only half of the lanes at a time.
        const uint32_t vlc_start = vlc_.end;
        for (int half = 0; half < 2; ++half) {
            if (lane_id() / (WARP / 2) == half) vlc_.put_long(vlc_start + (starts >> 14 & low_bits(11)), code.bits);
            vlc_.end = vlc_start + (__shfl_sync(ALL_LANES, through, (half + 1) * WARP / 2 - 1) >> 14 & low_bits(11));
            __syncwarp();
            vlc_.flush();
        }
    }

    // Writes the MagSgn bits in groups of TOGETHER samples, each of which has to fit a word. The bits
    // are shifted in from the top, which needs no mask.
    template <int TOGETHER>
    __device__ __forceinline__ void put_values(const Quad (&quads)[2], const Coded (&coded)[2], const uint32_t (&ends)[2], uint32_t start) {
        uint32_t bits = 0;
        for_each_sample([&](int q, int i) {
            bits = __funnelshift_r(i % TOGETHER == 0 ? 0 : bits, quads[q].values[i], coded[q].counts >> (8 * i));
            if ((i + 1) % TOGETHER == 0) magsgn_.put(start + (q == 1 ? ends[0] >> 24 : 0) + (ends[q] >> (8 * i) & 255) - 32, bits);
        });
    }

    const EncodeTables &tables_;
    CleanupMemory &memory_;
    uint8_t *end_;
    MagSgnWriter magsgn_;
    VlcWriter vlc_;
    MelSymbols symbols_;
};
