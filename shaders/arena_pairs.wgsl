// The arena for blocks that all start at even places. Writing pairs halves the memory's work.

@group(0) @binding(6) var<storage, read_write> arena: array<vec2u>;

// Two samples side by side. Only a subband's last block can be odd in width, and padding follows it.
fn write_two(place: u32, samples: vec2u, has_second: bool) {
    arena[place / 2u] = samples;
}
