// The arena as the block decoder sees it in general: a word for each coefficient.

@group(0) @binding(6) var<storage, read_write> arena: array<u32>;

// Two samples side by side. The second may lie outside the block.
fn write_two(place: u32, samples: vec2u, has_second: bool) {
    arena[place] = samples.x;
    if has_second {
        arena[place + 1u] = samples.y;
    }
}
