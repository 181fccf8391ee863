// What the shaders after the block decoder share: their jobs, and each thread's part of one.
//
// A strip has 128 columns, and a thread walks down four of them.

// `WaveletJob` in src/backend/gpu/wavelet.rs, where its fields are explained. Only the low halves of
// `plane` and `plane_stride` matter, since indices wrap around at 32 bits.
struct Job {
    // Each has x0, y0, x1 and y1.
    support: vec4i,
    window: vec4i,
    bands: vec4u,
    plane: vec2u,
    plane_stride: vec2u,
    band_stride: u32,
    sample_stride: u32,
    image: u32,
    bit_depth_bytes_reversible_signed: u32,
    narrow_details: vec4u,
}

struct JobStart {
    first_strip: u32,
    job: u32,
}

@group(0) @binding(1) var<storage> jobs: array<Job>;
@group(0) @binding(2) var<storage> starts: array<JobStart>;
// to_arena.wgsl or to_pixels.wgsl declares the next binding, `arena`. Positions in the arena count
// words, and each row starts at an even one.

// A dispatch does the jobs of one wavelet: integers with the 5/3, or floats with the 9/7.
override REVERSIBLE = false;

const THREADS = 128u;
const STRIP_THREADS = 32u;

// One thread's share: four columns from `x`, and the rows from `top` (even) to `bottom`.
struct Share {
    job: u32,
    x: i32,
    top: i32,
    bottom: i32,
}

var<private> share: Share;
// The job of the strip's first component. All its components have the same window.
var<private> job: Job;

// Returns whether the thread has any work.
fn take_share(invocation: Invocation) -> bool {
    let strip = (workgroup_number(invocation) * THREADS + invocation.index) / STRIP_THREADS;
    if strip >= params.count {
        return false;
    }
    var first = params.first_start;
    for (var count = params.start_count; count > 1u; count -= count / 2u) {
        first += select(0u, count / 2u, starts[first + count / 2u].first_strip <= strip);
    }
    share.job = starts[first].job;
    job = jobs[share.job];
    let index = strip - starts[first].first_strip;
    let left = job.window.x & ~3;
    let across = (u32(job.window.z - left) + 4u * STRIP_THREADS - 1u) / (4u * STRIP_THREADS);
    share.x = left + 4 * i32(index % across * STRIP_THREADS + invocation.index % STRIP_THREADS);
    share.top = (job.window.y & ~1) + i32(index / across * params.strip_rows);
    share.bottom = min(share.top + i32(params.strip_rows), job.window.w);
    let is_reversible = (job.bit_depth_bytes_reversible_signed & 0xFF0000u) != 0u;
    return is_reversible == REVERSIBLE && share.x < job.window.z;
}

// Reads this thread's four samples of row `y`. `origin` is the arena position of the plane's point
// (0, 0).
fn read_row(origin: u32, stride: u32, y: i32) -> vec4u {
    let pair = (origin + u32(y) * stride + u32(share.x)) / 2u;
    return vec4(arena[pair], arena[pair + 1u]);
}
