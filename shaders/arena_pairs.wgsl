// The arena, which holds the coefficients, for blocks that all start at even indices. Writing pairs
// halves the number of memory accesses.

@group(0) @binding(6) var<storage, read_write> arena: array<vec2u>;

// Writes two samples side by side, whether or not the second is in the block. Only the last block in
// a row can have an odd width, and padding follows it.
fn write_two(place: u32, samples: vec2u, has_second: bool) {
    arena[place / 2u] = samples;
}
