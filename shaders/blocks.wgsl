// What the shaders of the HT block decoder (T.814 clause 7) share: the tables that the host writes,
// and the scratch memory through which the shaders pass their results.

// `DeviceBlock` in src/backend/gpu/decode/jobs.rs, where its fields are explained. Fields of under
// 32 bits share a word. The upper halves of the offsets are 0.
struct PackedBlock {
    offsets: array<vec2u, 3>,
    lengths: u32,
    last_length_passes_max_exponent: u32,
    corner: vec2u,
    width_height: u32,
    scale: f32,
    plane_roi_shift_reversible_causal: u32,
    storage: u32,
    place: u32,
    stride: u32,
    scratch: u32,
    image: u32,
}

// `DECODE_TABLES` and then `MEL_STEPS`, which src/codestream/ht_tables.rs explains.
struct Tables {
    first_row_quads: array<u32, 1024>,
    quads: array<u32, 1024>,
    residuals: array<u32, 512>,
    sigprop: array<u32, 2048>,
    deposit: array<u32, 64>,
    mel: array<vec2u, 832>,
}

// `ht` is the payload offset of the image's first faulty block × 8 + its fault.
struct Statuses {
    ht: atomic<u32>,
    ht_upper_half: atomic<u32>,
    classic: vec2u,
}

struct Results {
    cycles: array<u32, 8>,
    statuses: array<Statuses>,
}

@group(0) @binding(1) var<storage> tables: Tables;
@group(0) @binding(2) var<storage> payload: array<vec4u>;
@group(0) @binding(3) var<storage> blocks: array<PackedBlock>;
@group(0) @binding(4) var<storage, read_write> results: Results;
// A block has a vector for each run of eight quads, row by row. Each quad has a 16-bit word: bits 0
// to 3 are ε_k; bits 4 to 7 are ε_1 where ε_k is set, and ρ elsewhere; and the upper byte is the
// residual u.
//
// If the block is refined, a vector for each 16×4 samples follows, with a word for each 4×4 group:
// the bit that SigProp or MagRef gave each sample, then the signs of the newly significant ones.
// Both masks have a nibble for each column, top row lowest.
@group(0) @binding(5) var<storage, read_write> scratch: array<vec4u>;

// Whether any block is over 64 samples wide. Such blocks need far more workgroup memory.
override HAS_WIDE_BLOCKS = false;
// Whether dequantisation is left to a pass of its own.
override UNFUSED = false;

const SIGN = 0x80000000u;

// The same numbers as `BlockFault` in src/plan/block.rs.
const FAULT_SUFFIX_LENGTH = 1u;
const FAULT_VLC_OVERRUN = 2u;
const FAULT_STUFFING = 3u;
const FAULT_MAGSGN_OVERRUN = 4u;
const FAULT_EXPONENT = 5u;

struct Block {
    offsets: vec3u,
    lengths: vec3u,
    passes: u32,
    max_exponent: u32,
    width: u32,
    height: u32,
    quads_across: u32,
    quads_down: u32,
    runs_across: u32,
    scale: f32,
    plane: u32,
    roi_shift: u32,
    is_reversible: bool,
    is_causal: bool,
    place: u32,
    stride: u32,
    scratch: u32,
    image: u32,
}

var<private> block: Block;

fn take_block(number: u32) {
    let job = blocks[number];
    let depth = job.last_length_passes_max_exponent;
    let coding = job.plane_roi_shift_reversible_causal;
    block.offsets = vec3(job.offsets[0].x, job.offsets[1].x, job.offsets[2].x);
    block.lengths = vec3(job.lengths & 0xFFFFu, job.lengths >> 16u, depth & 0xFFFFu);
    block.passes = (depth >> 16u) & 255u;
    block.max_exponent = depth >> 24u;
    block.width = job.width_height & 0xFFFFu;
    block.height = job.width_height >> 16u;
    block.quads_across = (block.width + 1u) / 2u;
    block.quads_down = (block.height + 1u) / 2u;
    block.runs_across = (block.width + 15u) / 16u;
    block.scale = job.scale;
    block.plane = coding & 255u;
    block.roi_shift = (coding >> 8u) & 255u;
    block.is_reversible = (coding & 0xFF0000u) != 0u;
    block.is_causal = (coding >> 24u) != 0u;
    block.place = job.place;
    block.stride = job.stride;
    block.scratch = job.scratch;
    block.image = job.image;
}

fn report(fault: u32) {
    atomicMin(&results.statuses[block.image].ht, (block.offsets.x << 3u) | fault);
    atomicStore(&results.statuses[block.image].ht_upper_half, 0u);
}

fn payload_word(index: u32) -> u32 {
    return payload[index / 4u][index % 4u];
}

fn payload_byte(offset: u32) -> u32 {
    return (payload_word(offset / 4u) >> (offset % 4u * 8u)) & 255u;
}

// The suffix length Scup: the length of the cleanup segment's MEL and VLC bytes (T.814 7.1.1). It is
// 0 if the block has no data, or states an impossible length.
fn suffix_length() -> u32 {
    if block.passes == 0u {
        return 0u;
    }
    let end = block.offsets.x + block.lengths.x;
    let suffix = (payload_byte(end - 1u) << 4u) | (payload_byte(end - 2u) & 15u);
    return select(0u, suffix, suffix >= 2u && suffix <= min(block.lengths.x, 4079u));
}

// The words of the quads 2 × `pair` and 2 × `pair` + 1 in a row of quads.
fn quad_pair(pair: u32, row: u32) -> u32 {
    return scratch[block.scratch + row * block.runs_across + pair / 4u][pair % 4u];
}

// The index in `scratch` of the vector that has the refinement bits of a 4×4 group.
fn refinement_place(group: u32, stripe: u32) -> u32 {
    return block.scratch + (block.quads_down + stripe) * block.runs_across + group / 4u;
}

fn scaled(t: vec4u, signs: vec4u, planes: vec4u) -> vec4u {
    if block.is_reversible {
        let magnitudes = (t << planes) >> vec4(1u);
        return select(magnitudes, vec4(0u) - magnitudes, signs != vec4(0u));
    }
    let factors = block.scale * bitcast<vec4f>((planes + 127u) << vec4(23u));
    return bitcast<vec4u>(vec4f(t) * factors) | signs;
}

// From `t` and sign bits to coefficients, as `BlockJob` in src/plan/block.rs describes.
fn dequantised(t: vec4u, signs: vec4u) -> vec4u {
    if block.roi_shift == 0u {
        return scaled(t, signs, vec4(block.plane));
    }
    let shifted = t >> vec4(block.roi_shift);
    let is_of_interest = shifted > vec4(1u);
    return scaled(select(t, shifted | vec4(1u), is_of_interest), signs, select(vec4(block.plane), vec4(0u), is_of_interest));
}

// The 32 bits that begin at bit `start` % 32 of `low`, and continue in `high`.
fn funnel(low: u32, high: u32, start: u32) -> u32 {
    return (low >> (start % 32u)) | ((high << 1u) << (~start % 32u));
}

// A mask of a word's first `count` bytes, for any count.
fn first_bytes(count: i32) -> u32 {
    return select(low_bits(8u * u32(clamp(count, 0, 3))), ~0u, count >= 4);
}

// The top bit of each byte whose other bits are all set.
fn low_seven_set(word: u32) -> u32 {
    return ((word & 0x7F7F7F7Fu) + 0x01010101u) & 0x80808080u;
}

// Takes the bits that are set in `stuffed` out of `word`, and closes the gaps.
fn without_bits(word: u32, stuffed: u32) -> u32 {
    var bits = word;
    var left = stuffed;
    while left != 0u {
        let below = low_bits(firstLeadingBit(left));
        bits = (bits & below) | ((bits >> 1u) & ~below);
        left &= below;
    }
    return bits;
}
