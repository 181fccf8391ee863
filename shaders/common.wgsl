// What every shader begins with. No shader uses subgroups: threads exchange data through workgroup
// memory.

// `Params` in src/backend/gpu/wgpu/shaders.rs mirrors it.
struct Params {
    // The number of blocks or strips in the dispatch.
    count: u32,
    // The dispatch's part of the table of starts.
    first_start: u32,
    start_count: u32,
    strip_rows: u32,
    // In `ht_decode_quads`, only one thread in this many has a block. Threads that run in lockstep
    // wait for each other's branches, so when there are few blocks, they finish sooner if they are
    // spread out.
    spacing: u32,
}

@group(0) @binding(0) var<uniform> params: Params;

struct Invocation {
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) index: u32,
}

// A large dispatch is folded into two dimensions.
fn workgroup_number(invocation: Invocation) -> u32 {
    return invocation.workgroup.y * invocation.grid.x + invocation.workgroup.x;
}

// A mask of the low `count` bits. `count` has to be below 32.
fn low_bits(count: u32) -> u32 {
    return (1u << count) - 1u;
}
