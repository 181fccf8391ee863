// The serial half of the cleanup pass, with a thread for each block: MEL and VLC to a word for each
// quad (T.814 7.3.3 to 7.3.6).

// With these numbers of threads, the workgroup memory stays within the 16 KiB that every device has.
override THREADS = select(128u, 32u, HAS_WIDE_BLOCKS);
override MOST_RUNS_ACROSS = select(4u, 64u, HAS_WIDE_BLOCKS);

const RUNS_PER_TOP_UP = 2u;
// A run has four pairs of quads, of up to 30 bits each. The 64 bits of `vlc.window` have to follow
// them, and the ring's last word may be incomplete.
const VLC_BITS_PER_TOP_UP = RUNS_PER_TOP_UP * 4u * 30u + 64u + 32u;
const RING_WORDS = 16u;

// The fields of the tables' entries.
const U_OFF = 64u;
const CONTEXT_SHIFT = 7u;
const BOTTOM_SHIFT = 10u;
const PAIR_BOTH = 3u;
const PAIR_FIRST_ROW_BOTH = 4u;

// Copies of the tables for the rows after the first. `residual_entry` explains the second word of an
// entry.
var<workgroup> quad_table: array<u32, 1024>;
var<workgroup> residual_table: array<vec2u, 256>;
// The next two arrays have a column for each thread.
var<workgroup> vlc_rings: array<u32, RING_WORDS * THREADS>;
// For each run, which of the 16 samples just above it are significant.
var<workgroup> significance_above: array<u32, MOST_RUNS_ACROSS * THREADS>;

var<private> thread: u32;

// Decodes ahead into a queue of symbols, so that the quads take them without a branch.
struct Mel {
    // The offsets of the next byte, and of the stream's last.
    next: u32,
    last: u32,
    // The word of the payload that has the next byte.
    loaded: u32,
    follows_ff: u32,
    // Unread bits, from the most significant.
    bits: u32,
    bit_count: u32,
    state: u32,
    // Decoded symbols, from the least significant.
    queue: vec2u,
    queued: u32,
}

var<private> mel: Mel;

fn load_mel() {
    mel.loaded = payload_word(min(mel.next, mel.last) / 4u);
}

fn take_mel_byte() {
    // The low half of the last byte belongs to the suffix length Scup. It reads as ones, as do all
    // later bytes.
    let ones = select(select(0u, 15u, mel.next == mel.last), 255u, mel.next > mel.last);
    let byte = ((mel.loaded >> (mel.next % 4u * 8u)) & 255u) | ones;
    mel.next += 1u;
    if mel.next % 4u == 0u {
        load_mel();
    }
    mel.bits |= (byte << (24u + mel.follows_ff)) >> mel.bit_count;
    mel.bit_count += 8u - mel.follows_ff;
    mel.follows_ff = u32(byte == 255u);
}

fn top_up_mel() {
    while mel.queued < 32u {
        if mel.bit_count <= 24u {
            take_mel_byte();
        }
        let entry = tables.mel[mel.state | (mel.bits >> 26u)];
        mel.queue |= vec2(entry.x << mel.queued, (entry.x >> 1u) >> (31u - mel.queued));
        mel.queued += (entry.y >> 8u) & 255u;
        mel.state = entry.y >> 16u;
        mel.bits <<= entry.y % 32u;
        mel.bit_count -= entry.y % 32u;
    }
}

// Unstuffs the VLC stream, which runs backwards (T.814 7.1.4), into the thread's ring. It takes whole
// vectors of the payload, so the ring begins with up to 15 bytes that lie after the stream in the
// file.
struct Vlc {
    vector: u32,
    loaded: vec4u,
    // The number of bytes from the last byte of the vector `vector` back to where the stream ends.
    bytes_left: i32,
    last_byte: u32,
    // The bits after the ring's last whole word.
    pending: u32,
    // The next 64 bits.
    window: vec2u,
    // Bit positions in the ring: how far it is filled, the next bit to read, and the end of the
    // stream.
    filled: u32,
    position: u32,
    end: u32,
}

var<private> vlc: Vlc;

fn reversed_bytes(words: vec4u) -> vec4u {
    let halves = (words.wzyx << vec4(16u)) | (words.wzyx >> vec4(16u));
    return ((halves & vec4(0xFF00FFu)) << vec4(8u)) | ((halves >> vec4(8u)) & vec4(0xFF00FFu));
}

fn first_bytes_of_vector(count: i32) -> vec4u {
    return vec4(first_bytes(count), first_bytes(count - 4), first_bytes(count - 8), first_bytes(count - 12));
}

fn push_vlc_word(word: u32) {
    let before = (word << 8u) | vlc.last_byte;
    let stuffed = low_seven_set(word) & before & ((before & 0x70707070u) + 0x70707070u);
    let bits = without_bits(word, stuffed);
    let removed = countOneBits(stuffed);
    let used = vlc.filled % 32u;
    let joined = vlc.pending | (bits << used);
    vlc_rings[vlc.filled / 32u % RING_WORDS * THREADS + thread] = joined;
    vlc.pending = select((bits >> 1u) >> (31u - used), joined, used < removed);
    vlc.last_byte = word >> 24u;
    vlc.filled += 32u - removed;
    vlc.end -= removed;
}

// `loaded` has its bytes in the stream's order. Bytes past the stream's end are replaced by zeros.
fn push_vlc_vector(loaded: vec4u) {
    var words = loaded;
    if vlc.bytes_left < 16 {
        words &= first_bytes_of_vector(vlc.bytes_left);
    }
    push_vlc_word(words.x);
    push_vlc_word(words.y);
    push_vlc_word(words.z);
    push_vlc_word(words.w);
    vlc.bytes_left -= 16;
    vlc.vector = max(vlc.vector, 1u) - 1u;
}

// `first` is the payload offset of the stream's first byte, whose low half belongs to Scup.
fn start_vlc(first: u32, length: u32) {
    let skipped = 15u - first % 16u;
    vlc.vector = first / 16u;
    vlc.bytes_left = i32(skipped + length);
    vlc.position = 8u * skipped + 4u;
    vlc.end = 8u * (skipped + length);
    // The stream begins as if after a byte over 0x8F. The skipped bytes are replaced by 0x90, which
    // is such a byte and has no stuffed bit itself.
    vlc.last_byte = 0x90u;
    let before = first_bytes_of_vector(i32(skipped));
    let shared_half = first_bytes_of_vector(i32(skipped) + 1) & ~before & vec4(0x0F0F0F0Fu);
    push_vlc_vector((reversed_bytes(payload[vlc.vector]) & ~before) | (vec4(0x90909090u) & before) | shared_half);
    vlc.loaded = payload[vlc.vector];
    top_up_vlc();
    vlc.loaded = payload[vlc.vector];
    vlc.window = vec2(ring_bits(vlc.position), ring_bits(vlc.position + 32u));
}

fn top_up_vlc() {
    var loaded = vlc.loaded;
    while vlc.filled < vlc.position + VLC_BITS_PER_TOP_UP {
        push_vlc_vector(reversed_bytes(loaded));
        if vlc.filled >= vlc.position + VLC_BITS_PER_TOP_UP {
            break;
        }
        loaded = payload[vlc.vector];
    }
}

fn ring_bits(start: u32) -> u32 {
    let low = vlc_rings[start / 32u % RING_WORDS * THREADS + thread];
    return funnel(low, vlc_rings[(start / 32u + 1u) % RING_WORDS * THREADS + thread], start);
}

// The next quad depends only on `window.x`, so it does not wait for the load from workgroup memory.
fn skip_vlc(count: u32) {
    vlc.window.x = funnel(vlc.window.x, vlc.window.y, count);
    vlc.position += count;
    vlc.window.y = ring_bits(vlc.position + 32u);
}

// Pairs an entry of the residual table with a second word. From the lowest byte, that has the length
// of a pair's U-VLC prefixes, the length of its first suffix, and the masks of both suffixes.
fn residual_entry(entry: u32) -> vec2u {
    let prefixes = (entry >> 8u) & 7u;
    let first = (entry >> 11u) & 7u;
    let second = entry % 32u - prefixes - first;
    return vec2(entry, prefixes | (first << 8u) | (low_bits(first) << 16u) | (low_bits(second) << 24u));
}

// What passes from one quad of a run to the next.
struct Cursor {
    bits: u32,
    // The next MEL symbols, and a sentinel 1 above them that shows how many have been taken.
    symbols: u32,
    // The VLC table's entry for the quad on the left.
    left: u32,
    // Bits 0 and 2 are what the row above adds to the next quad's context.
    contexts: u32,
    // The significance of the quads' bottom samples. Each quad shifts its two bits in from the top.
    bottom: u32,
}

var<private> cursor: Cursor;

fn decode_quad(is_first_row: bool, is_inside: bool) -> u32 {
    let context = ((cursor.contexts & 5u) << CONTEXT_SHIFT) | (cursor.left & (7u << CONTEXT_SHIFT));
    let index = context | (cursor.bits & 127u);
    var found: u32;
    if is_first_row {
        found = tables.first_row_quads[index];
    } else {
        found = quad_table[index];
    }
    let entry = select(0u, found, is_inside & ((context | (cursor.symbols & 1u)) != 0u));
    cursor.symbols >>= u32(is_inside & (context == 0u));
    cursor.bits >>= entry % 32u;
    cursor.left = entry;
    cursor.contexts >>= 2u;
    cursor.bottom = (cursor.bottom >> 2u) | ((entry >> BOTTOM_SHIFT) << 30u);
    return entry;
}

// Returns the words of the next two quads. `quads` is the number of quads that are left in the row.
fn decode_pair(is_first_row: bool, quads: i32) -> u32 {
    cursor.bits = vlc.window.x;
    let first = decode_quad(is_first_row, quads > 0);
    let second = decode_quad(is_first_row, quads > 1);
    var mode = (first & U_OFF) + 2u * (second & U_OFF);
    if is_first_row && mode == PAIR_BOTH * U_OFF {
        mode = (PAIR_FIRST_ROW_BOTH + (cursor.symbols & 1u)) * U_OFF;
        cursor.symbols >>= 1u;
    }
    var entry: vec2u;
    if is_first_row {
        entry = residual_entry(tables.residuals[mode | (cursor.bits & 63u)]);
    } else {
        entry = residual_table[mode | (cursor.bits & 63u)];
    }
    // All three table entries have their lengths in their low bits, so one sum gives the total.
    skip_vlc((first + second + entry.x) % 32u);

    let first_suffix = cursor.bits >> (entry.y % 32u);
    let second_suffix = first_suffix >> ((entry.y >> 8u) % 32u);
    // The two residuals are in the upper two bytes.
    let residuals = entry.x + ((((first_suffix & 255u) << 16u) | (second_suffix << 24u)) & entry.y & 0xFFFF0000u);
    return ((first >> 16u) & 255u) | ((residuals >> 8u) & 0xFF00u) | (second & 0xFF0000u) | (residuals & 0xFF000000u);
}

fn decode_run(is_first_row: bool, quads: i32) -> vec4u {
    // In the first row, a pair's residuals can take a MEL symbol too.
    let most_symbols = select(8u, 12u, is_first_row);
    cursor.symbols = (mel.queue.x & low_bits(most_symbols)) | (1u << most_symbols);
    let first = decode_pair(is_first_row, quads);
    let second = decode_pair(is_first_row, quads - 2);
    let third = decode_pair(is_first_row, quads - 4);
    let fourth = decode_pair(is_first_row, quads - 6);
    let taken = most_symbols - firstLeadingBit(cursor.symbols);
    mel.queue = vec2(funnel(mel.queue.x, mel.queue.y, taken), mel.queue.y >> taken);
    mel.queued -= taken;
    return vec4(first, second, third, fourth);
}

// One loop for all rows, so that threads with blocks of other widths keep in step.
fn decode_runs() {
    var x = 0u;
    var above_left = 0u;
    for (var run = 0u; run < block.runs_across * block.quads_down; run++) {
        if run % RUNS_PER_TOP_UP == 0u {
            top_up_vlc();
            top_up_mel();
        }
        // Load the next VLC and MEL bytes now, so that they have arrived when they are needed.
        vlc.loaded = payload[vlc.vector];
        load_mel();
        let is_last = x + 1u == block.runs_across;
        let quads = i32(block.quads_across - 8u * x);
        if run < block.runs_across {
            scratch[block.scratch + run] = decode_run(true, quads);
        } else {
            let above = significance_above[x * THREADS + thread];
            let above_right = significance_above[select(x + 1u, x, is_last) * THREADS + thread];
            let samples = (above_left >> 15u) | (above << 1u) | select(above_right << 17u, 0u, is_last);
            cursor.contexts = samples | (samples >> 1u);
            above_left = select(above, 0u, is_last);
            scratch[block.scratch + run] = decode_run(false, quads);
        }
        significance_above[x * THREADS + thread] = cursor.bottom >> 16u;
        cursor.left = select(cursor.left, 0u, is_last);
        x = select(x + 1u, 0u, is_last);
    }
}

@compute @workgroup_size(THREADS)
fn ht_decode_quads(invocation: Invocation) {
    thread = invocation.index;
    for (var index = thread; index < 1024u; index += THREADS) {
        quad_table[index] = tables.quads[index];
    }
    for (var index = thread; index < 256u; index += THREADS) {
        residual_table[index] = residual_entry(tables.residuals[index]);
    }
    workgroupBarrier();

    let slot = workgroup_number(invocation) * THREADS + thread;
    let number = slot / params.spacing;
    if slot % params.spacing != 0u || number >= params.count {
        return;
    }
    take_block(number);
    let suffix = suffix_length();
    if suffix == 0u {
        if block.passes > 0u {
            report(FAULT_SUFFIX_LENGTH);
        }
        return;
    }
    let end = block.offsets.x + block.lengths.x;
    mel.next = end - suffix;
    mel.last = end - 2u;
    load_mel();
    start_vlc(end - 2u, suffix - 1u);
    decode_runs();
    if vlc.position > vlc.end {
        report(FAULT_VLC_OVERRUN);
    }
}
