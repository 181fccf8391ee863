// The SigProp and MagRef passes, with a thread for each block (T.814 7.4 and 7.5). They need only
// the quads' significance, and leave their bits in scratch memory.
//
// They work on groups of 4×4 samples. A group's mask has a nibble for each column, top row lowest.

const THREADS = 64u;
const TOP_ROW = 0x1111u;

// Reads the refinement segment: forwards for SigProp, or backwards for MagRef (T.814 7.1.5, 7.1.6).
// Both streams continue with zeros.
struct Reader {
    bytes_read: u32,
    last_byte: u32,
    bits: u32,
    bit_count: u32,
}

// A byte of the refinement segment, which can be in two pieces. Returns 0 outside the segment.
fn segment_byte(place: u32) -> u32 {
    if place >= block.lengths.y + block.lengths.z {
        return 0u;
    }
    let is_in_first = place < block.lengths.y;
    return payload_byte(select(block.offsets.z + place - block.lengths.y, block.offsets.y + place, is_in_first));
}

// At least the next 16 bits.
fn peek(reader: ptr<function, Reader>, is_backwards: bool) -> u32 {
    while reader.bit_count < 16u {
        let from_end = block.lengths.y + block.lengths.z - 1u - reader.bytes_read;
        let byte = segment_byte(select(reader.bytes_read, from_end, is_backwards));
        let is_stuffed_backwards = reader.last_byte > 0x8Fu && (byte & 0x7Fu) == 0x7Fu;
        let count = 8u - u32(select(reader.last_byte == 255u, is_stuffed_backwards, is_backwards));
        reader.bits |= (byte & low_bits(count)) << reader.bit_count;
        reader.bit_count += count;
        reader.bytes_read += 1u;
        reader.last_byte = byte;
    }
    return reader.bits;
}

fn skip(reader: ptr<function, Reader>, count: u32) {
    reader.bits >>= count;
    reader.bit_count -= count;
}

// Reads a bit for each set bit of `mask`, and returns the bits at those positions.
fn deposit(reader: ptr<function, Reader>, is_backwards: bool, mask: u32) -> u32 {
    let bits = peek(reader, is_backwards);
    var spread = 0u;
    for (var shift = 0u; shift < 16u; shift += 4u) {
        let own = (bits >> countOneBits(mask & low_bits(shift))) & 15u;
        let index = (((mask >> shift) & 15u) << 4u) | own;
        spread |= ((tables.deposit[index / 4u] >> (index % 4u * 8u)) & 15u) << shift;
    }
    skip(reader, countOneBits(mask));
    return spread;
}

// The samples of a group that are within the block.
fn inside(group: u32, stripe: u32) -> u32 {
    let columns = u32(clamp(i32(block.width) - 4 * i32(group), 0, 4));
    let rows = u32(clamp(i32(block.height) - 4 * i32(stripe), 0, 4));
    return (TOP_ROW * low_bits(rows)) & low_bits(4u * columns);
}

// The significance of a pair of quads, as the top two rows of a mask.
fn two_rows(group: u32, row: u32) -> u32 {
    if row >= block.quads_down {
        return 0u;
    }
    let pair = quad_pair(group, row);
    let rho = (pair | (pair >> 4u)) & 0x000F000Fu;
    let columns = (rho | (rho << 2u)) & 0x00330033u;
    return (columns | (columns >> 8u)) & 0x3333u;
}

// A group's significance after the cleanup pass.
struct Significance {
    own: u32,
    // The samples with a significant one in their column, at most a row away.
    near: u32,
}

fn significance(group: u32, stripe: u32) -> Significance {
    let within = inside(group, stripe);
    if within == 0u {
        return Significance();
    }
    let own = (two_rows(group, 2u * stripe) | (two_rows(group, 2u * stripe + 1u) << 2u)) & within;
    var near = own | ((own & 0x7777u) << 1u) | ((own & 0xEEEEu) >> 1u);
    if stripe > 0u {
        let refined = scratch[refinement_place(group, stripe - 1u)][group % 4u];
        near |= ((two_rows(group, 2u * stripe - 1u) >> 1u) | (refined >> 3u)) & TOP_ROW & within;
    }
    if !block.is_causal {
        near |= (two_rows(group, 2u * stripe + 2u) & TOP_ROW & within) << 3u;
    }
    return Significance(own, near);
}

// Decodes a group's SigProp bits, and returns its newly significant samples. `from_left` carries the
// neighbours of such samples from one column to the next.
fn propagate(reader: ptr<function, Reader>, candidates: u32, free: u32, from_left: ptr<function, u32>) -> u32 {
    var added = 0u;
    peek(reader, false);
    for (var shift = 0u; shift < 16u; shift += 4u) {
        let column = (((free >> shift) & 15u) << 4u) | (((candidates >> shift) | *from_left) & 15u);
        let index = (column << 4u) | (reader.bits & 15u);
        let entry = tables.sigprop[index / 2u] >> (index % 2u * 16u);
        added |= (entry & 15u) << shift;
        *from_left = (entry >> 4u) & 15u;
        skip(reader, (entry >> 8u) & 7u);
    }
    return added;
}

@compute @workgroup_size(THREADS)
fn ht_refine_bits(invocation: Invocation) {
    let number = workgroup_number(invocation) * THREADS + invocation.index;
    if number >= params.count {
        return;
    }
    take_block(number);
    if block.passes < 2u {
        return;
    }
    var sigprop = Reader();
    var magref = Reader(0u, 255u, 0u, 0u);
    for (var stripe = 0u; 4u * stripe < block.height; stripe++) {
        var near_left = 0u;
        var from_left = 0u;
        var next = significance(0u, stripe);
        for (var group = 0u; 4u * group < block.width; group++) {
            let own = next.own;
            let near = next.near;
            next = significance(group + 1u, stripe);
            let candidates = near | (near << 4u) | (near >> 4u) | (near_left >> 12u) | (next.near << 12u);
            let added = propagate(&sigprop, candidates, inside(group, stripe) & ~own, &from_left);
            let signs = deposit(&sigprop, false, added);
            let refined = deposit(&magref, true, select(0u, own, block.passes == 3u));
            scratch[refinement_place(group, stripe)][group % 4u] = added | refined | (signs << 16u);
            near_left = near;
        }
    }
}
