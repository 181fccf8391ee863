// The parallel half of the cleanup pass, with a workgroup for each block and a thread for each quad
// of a row: MagSgn bits to samples (T.814 7.3.2, 7.3.7 and 7.3.8). The samples are dequantised too,
// unless the block is refined or dequantisation has a pass of its own.

const THREADS = 32u;
// The length of a row of `edges`, which has a quad of zeros at each end.
override EDGE_LENGTH = select(32u, 512u, HAS_WIDE_BLOCKS) + 2u;

// 32 quads take at most 120 words, and a refill adds 32.
const RING_WORDS = 256u;
// No block needs more MagSgn bytes than this, which is enough for 4096 samples of 30 bits with
// stuffing.
const MOST_BYTES = 17600u;

var<workgroup> ring: array<atomic<u32>, RING_WORDS>;
// The MagSgn values of each quad's bottom samples. With wide blocks there are two rows, which
// alternate as the row above and the current row.
var<workgroup> edges: array<vec2u, EDGE_LENGTH * select(1u, 2u, HAS_WIDE_BLOCKS)>;

// An array and not a vector, since different threads must not write the components of one vector.
struct Four {
    @align(16) values: array<u32, 4>,
}

// `running_sum` divides the threads into eight teams of four. For each team, `addends` has its
// threads' values, and `earlier_teams` the sums of the teams before it.
var<workgroup> addends: array<Four, 8>;
var<workgroup> earlier_teams: array<array<Four, 2>, 8>;
var<workgroup> grand_total: u32;

var<private> thread: u32;

fn as_vector(four: Four) -> vec4u {
    return vec4(four.values[0], four.values[1], four.values[2], four.values[3]);
}

fn sum_of(values: vec4u) -> u32 {
    return values.x + values.y + values.z + values.w;
}

// Returns the sum over the threads before this one, and the sum over all threads. All threads have to
// call it together.
fn running_sum(value: u32) -> vec2u {
    let team = thread / 4u;
    let member = thread % 4u;
    addends[team].values[member] = value;
    workgroupBarrier();
    let own = as_vector(addends[team]);
    // Each member passes its team's sum to two of the eight teams.
    earlier_teams[member][team / 4u].values[team % 4u] = select(0u, sum_of(own), team < member);
    earlier_teams[member + 4u][team / 4u].values[team % 4u] = select(0u, sum_of(own), team < member + 4u);
    workgroupBarrier();
    let near = select(vec4(0u), own, vec4(0u, 1u, 2u, 3u) < vec4(member));
    let before = sum_of(near + as_vector(earlier_teams[team][0]) + as_vector(earlier_teams[team][1]));
    if thread == THREADS - 1u {
        grand_total = before + value;
    }
    return vec2(before, workgroupUniformLoad(&grand_total));
}

// Unstuffs the MagSgn bytes (T.814 7.1.2) into the ring. In each refill, every thread takes one word.
struct MagSgn {
    length: u32,
    // The offset of this thread's next four bytes in the stream. `loaded` has them and the byte
    // before them.
    next: u32,
    loaded: vec2u,
    has_marker: bool,
    // Bit positions in the ring: how far it is filled, the next bit to read, and the end of the
    // stream.
    filled: u32,
    position: u32,
    end: u32,
}

var<private> magsgn: MagSgn;

fn load_magsgn() {
    let word = (block.offsets.x + min(magsgn.next, magsgn.length + 3u) + 3u) / 4u;
    magsgn.loaded = vec2(payload_word(max(word, 1u) - 1u), payload_word(word));
}

fn refill() {
    let left = i32(magsgn.length) - i32(magsgn.next);
    let inside = first_bytes(left);
    let shift = (block.offsets.x + 3u) % 4u * 8u;
    let earlier = funnel(magsgn.loaded.x, magsgn.loaded.y, shift);
    let word = (earlier >> 8u) | ((magsgn.loaded.y >> shift) << 24u);
    let before = earlier & first_bytes(left + 1) & select(~0u, ~255u, magsgn.next == 0u);
    magsgn.next += 4u * THREADS;
    load_magsgn();

    let stuffed = low_seven_set(before) & before;
    magsgn.has_marker |= (stuffed & word & inside) != 0u;
    let bits = without_bits(word | ~inside, stuffed);
    atomicStore(&ring[(magsgn.filled / 32u + 1u + thread) % RING_WORDS], 0u);
    let removed = running_sum(countOneBits(stuffed));
    let start = magsgn.filled + 32u * thread - removed.x;
    atomicOr(&ring[start / 32u % RING_WORDS], bits << (start % 32u));
    atomicOr(&ring[(start / 32u + 1u) % RING_WORDS], (bits >> 1u) >> (31u - start % 32u));
    workgroupBarrier();
    magsgn.filled += 32u * THREADS - removed.y;
    magsgn.end -= removed.y;
}

fn window(start: u32) -> u32 {
    let low = atomicLoad(&ring[start / 32u % RING_WORDS]);
    return funnel(low, atomicLoad(&ring[(start / 32u + 1u) % RING_WORDS]), start);
}

// A byte of 0 or 1 for each bit of a nibble.
fn spread(nibble: u32) -> u32 {
    return ((nibble & 15u) * 0x00204081u) & 0x01010101u;
}

fn bits_of(nibble: u32) -> vec4<bool> {
    return (vec4(nibble) & vec4(1u, 2u, 4u, 8u)) != vec4(0u);
}

// Reads the MagSgn values of each thread's quad. A significant sample has `bound` bits, of which ε_k
// and ε_1 may supply the top one.
fn read_quad(word: u32, rho: u32, bound: u32) -> vec4u {
    // `packed_counts` has each sample's number of bits in a byte, and `ends` their running sums.
    let packed_counts = spread(rho) * bound - spread(word);
    let ends = packed_counts * 0x01010101u;
    let sums = running_sum(ends >> 24u);
    let start = magsgn.position + sums.x;
    magsgn.position += sums.y;
    while magsgn.filled < magsgn.position {
        refill();
    }
    let counts = (vec4(packed_counts) >> vec4(0u, 8u, 16u, 24u)) & vec4(31u);
    let first = window(start);
    let second = first >> counts.x;
    let third = second >> counts.y;
    var windows = vec4(first, second, third, third >> counts.z);
    if ends >> 24u > 32u {
        windows.z = window(start + ((ends >> 8u) & 255u));
        windows.w = windows.z >> counts.z;
        if bound > 16u {
            windows.y = window(start + counts.x);
            windows.w = window(start + ((ends >> 16u) & 255u));
        }
    }
    let tops = vec4(1u) << counts;
    return (windows & (tops - 1u)) | select(vec4(0u), tops, bits_of(word & (word >> 4u)));
}

// The two words of the pair that the quad `x` is in. If the block has no such quad, it returns those
// of the nearest pair.
fn own_pair(x: u32, row: u32) -> u32 {
    return quad_pair(min(x, block.quads_across - 1u) / 2u, min(row, block.quads_down - 1u));
}

fn write_quad(x: u32, row: u32, samples: vec4u) {
    if x < block.quads_across {
        let place = block.place + 2u * (row * block.stride + x);
        let has_second = 2u * x + 1u < block.width;
        write_two(place, samples.xz, has_second);
        if 2u * row + 1u < block.height {
            write_two(place + block.stride, samples.yw, has_second);
        }
    }
}

// Returns the largest exponent bound of this thread's quads.
fn decode_rows() -> u32 {
    var largest_bound = 0u;
    var next_pair = own_pair(thread, 0u);
    var first_quad = 0u;
    var row = 0u;
    while row < block.quads_down {
        let x = first_quad + thread;
        let word = (next_pair >> (thread % 2u * 16u)) & select(0u, 0xFFFFu, x < block.quads_across);
        let ends_row = !HAS_WIDE_BLOCKS || first_quad + THREADS >= block.quads_across;
        let next_quad = select(first_quad + THREADS, 0u, ends_row);
        let next_row = row + u32(ends_row);
        next_pair = own_pair(next_quad + thread, next_row);

        let turn = select(0u, EDGE_LENGTH, HAS_WIDE_BLOCKS);
        let above = (~row & 1u) * turn + x + 1u;
        let neighbours = edges[above - 1u].y | edges[above].x | edges[above].y | edges[above + 1u].x;
        let rho = (word | (word >> 4u)) & 15u;
        let kappa = select(1u, firstLeadingBit(neighbours | 2u), (rho & (rho - 1u)) != 0u);
        let bound = kappa + (word >> 8u);
        largest_bound = max(largest_bound, bound);
        let values = read_quad(word, rho, min(bound, block.max_exponent));
        edges[(row & 1u) * turn + x + 1u] = values.yw;
        workgroupBarrier();

        let t = select(vec4(0u), (values | vec4(1u)) + 2u, bits_of(rho));
        let signs = values << vec4(31u);
        if UNFUSED || block.passes > 1u {
            write_quad(x, row, t | signs);
        } else {
            write_quad(x, row, dequantised(t, signs));
        }
        first_quad = next_quad;
        row = next_row;
    }
    return largest_bound;
}

fn clear_block() {
    for (var x = thread; x < block.quads_across; x += THREADS) {
        for (var row = 0u; row < block.quads_down; row++) {
            write_quad(x, row, vec4(0u));
        }
    }
}

@compute @workgroup_size(THREADS)
fn ht_decode_samples(invocation: Invocation) {
    thread = invocation.index;
    let number = workgroup_number(invocation);
    if number >= params.count {
        return;
    }
    take_block(number);
    let suffix = suffix_length();
    if suffix == 0u {
        clear_block();
        return;
    }
    magsgn.length = min(block.lengths.x - suffix, MOST_BYTES);
    magsgn.next = 4u * thread;
    // One byte of 0xFF follows the stream.
    magsgn.end = 8u * (magsgn.length + 1u);
    load_magsgn();
    for (var index = thread; index < EDGE_LENGTH * select(1u, 2u, HAS_WIDE_BLOCKS); index += THREADS) {
        edges[index] = vec2(0u);
    }
    atomicStore(&ring[thread], 0u);
    workgroupBarrier();

    if decode_rows() > block.max_exponent {
        report(FAULT_EXPONENT);
    }
    // The rest of the stream may still hold a marker.
    while magsgn.filled < magsgn.end {
        refill();
    }
    if magsgn.has_marker {
        report(FAULT_STUFFING);
    }
    if magsgn.position > magsgn.end {
        report(FAULT_MAGSGN_OVERRUN);
    }
}
