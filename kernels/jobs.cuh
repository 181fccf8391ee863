// The tables and parameters that the host writes. They mirror src/plan/block.rs and
// the jobs of src/backend/gpu, where their fields are explained.
#pragma once

#include "stopwatch.cuh"

enum Storage : uint32_t { WIDE, NARROW, NARROW_FROM_ODD, LONG };

struct __align__(8) DeviceBlock {
    uint64_t offsets[3];
    uint16_t lengths[3];
    uint8_t passes;
    uint8_t max_exponent;
    uint32_t corner[2];
    uint16_t width;
    uint16_t height;
    float scale;
    uint8_t plane;
    uint8_t roi_shift;
    uint8_t reversible;
    uint8_t causal;
    Storage storage;
    uint32_t target;
    uint32_t stride;
    uint32_t scratch;
    uint32_t image;

    __device__ bool is_narrow() const { return storage == NARROW || storage == NARROW_FROM_ODD; }
};
static_assert(sizeof(DeviceBlock) == 72, "the host's layout");

enum BlockFault : uint32_t {
    FAULT_SUFFIX_LENGTH = 1,
    FAULT_VLC_OVERRUN = 2,
    FAULT_STUFFING = 3,
    FAULT_MAGSGN_OVERRUN = 4,
    FAULT_EXPONENT = 5,
};

struct WarpCycles {
    unsigned long long slowest, sum;

    __device__ void add(unsigned long long cycles) {
        atomicMax(&slowest, cycles);
        atomicAdd(&sum, cycles);
    }
};

struct Statuses {
    unsigned long long ht, classic;
};

struct Results {
    WarpCycles cleanup, all;

    __device__ Statuses &statuses(uint32_t image) { return reinterpret_cast<Statuses *>(this + 1)[image]; }

    __device__ void report(const DeviceBlock &block, BlockFault fault) {
        atomicMin(&statuses(block.image).ht, static_cast<unsigned long long>(block.offsets[0] << 3 | fault));
    }
};

struct DecodeTables;

struct BlockParams : Timed {
    const DeviceBlock *blocks;
    const uint8_t *payload;
    const DecodeTables *tables;
    uint4 *scratch;
    uint32_t *arena;
    Results *results;
    uint32_t count;
    uint32_t blocks_per_warp;
    uint32_t has_refinement;
    uint16_t unfused;
    uint16_t refines_apart;
};

struct Rect {
    int x0, y0, x1, y1;
};

// Further values of a wavelet job's `reversible` and `is_signed`, which only the kernels in deep.cu
// meet.
constexpr uint8_t REVERSIBLE_AND_LONG = 2, SIGNED_FLOATS = 2, UNSIGNED_WRAPPING = 3;

struct __align__(16) WaveletJob {
    Rect support;
    Rect window;
    uint32_t bands[4];
    uint64_t plane;
    uint64_t plane_stride;
    uint32_t band_stride;
    uint32_t sample_stride;
    uint32_t image;
    uint8_t bit_depth;
    uint8_t bytes_per_sample;
    uint8_t reversible;
    uint8_t is_signed;
    uint32_t has_narrow_details;
    float detail_scales[3];
};
static_assert(sizeof(WaveletJob) == 96, "the host's layout");

struct JobStart {
    uint32_t first_warp;
    uint32_t job;
};

struct WaveletParams : Timed {
    const WaveletJob *jobs;
    const JobStart *starts;
    uint32_t *arena;
    uint32_t *faults;
    uint32_t count;
    uint32_t warps;
    uint32_t rows;
    uint32_t columns;
};

enum EncodeFault : uint32_t {
    FAULT_MAGNITUDE = 2,
    FAULT_SAMPLE_RANGE = 3,
};

struct __align__(16) BandJob {
    uint32_t first_warp;
    uint32_t blocks_across;
    uint32_t corner;
    uint32_t stride;
    Rect extent;
    uint32_t first_slot;
    uint32_t slot_units;
    float scale;
    uint32_t image;
    uint8_t block_log2[2];
    uint8_t magnitude_bits;
    uint8_t reversible;
    uint32_t refinement_units;
    uint8_t passes;
    uint8_t causal;
    uint16_t is_narrow;
    uint32_t is_long;
};
static_assert(sizeof(BandJob) == 64, "the host's layout");

// Where a coded block's two pieces are: MagSgn from the start of its slot, MEL and VLC up to its end.
// A refinement segment has a record of its own, for SigProp and MagRef.
struct __align__(16) BlockRecord {
    uint32_t slot, slot_units, prefix, suffix;
};

struct EncodeTables;

struct EncodeParams : Timed {
    const BandJob *bands;
    const EncodeTables *tables;
    uint32_t *arena;
    uint4 *slots;
    BlockRecord *records;
    uint32_t *results;
    uint32_t *largest;
    uint32_t band_count;
    uint32_t block_count;
    uint32_t image_count;
    uint16_t quantised;
    uint16_t has_refinement;
};

struct GatherParams : Timed {
    const BlockRecord *records;
    const uint4 *slots;
    const uint64_t *places;
    uint8_t *files;
    uint32_t block_count;
    uint32_t has_refinement;
};
