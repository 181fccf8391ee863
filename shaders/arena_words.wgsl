// The arena, which holds the coefficients, for blocks at any index: a word for each coefficient.

@group(0) @binding(6) var<storage, read_write> arena: array<u32>;

// Writes two samples side by side. The second is left out if it lies outside the block.
fn write_two(place: u32, samples: vec2u, has_second: bool) {
    arena[place] = samples.x;
    if has_second {
        arena[place + 1u] = samples.y;
    }
}
