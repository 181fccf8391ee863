// The steps that end in pixels: the colour transform, the level shift and the layout.

@group(0) @binding(3) var<storage> arena: array<vec2u>;
@group(0) @binding(4) var<storage, read_write> pixels: array<atomic<u32>>;

// Where one component's samples go.
struct Output {
    // The byte offset of the thread's first column in row 0.
    origin: u32,
    limit: i32,
    level_shift: i32,
}

var<private> outputs: array<Output, 3>;

// How the thread's four pixels of each row lie in memory: in whole words of one component or of all
// three, or in any other way.
const PLANAR = 0u;
const INTERLEAVED = 1u;
const SCATTERED = 2u;

var<private> packing: u32;

fn sample_bytes() -> u32 {
    return (job.bit_depth_bytes_reversible_signed >> 8u) & 255u;
}

fn output_of(component: u32) -> Output {
    let own = &jobs[share.job + component];
    let format = own.bit_depth_bytes_reversible_signed;
    let limit = 1i << ((format & 255u) - 1u);
    let origin = own.plane.x + u32(share.x) * job.sample_stride * sample_bytes();
    return Output(origin, limit, select(limit, 0, (format >> 24u) != 0u));
}

fn row_bytes() -> u32 {
    return job.plane_stride.x * sample_bytes();
}

// The three components of a colour transform come first in an image, and in their order.
fn find_outputs(has_colours: bool) {
    let step = u32(has_colours);
    outputs = array(output_of(0u), output_of(step), output_of(2u * step));
    let is_whole = share.x >= job.window.x && share.x + 4 <= job.window.z && (outputs[0].origin | row_bytes()) % 4u == 0u;
    let is_planar = job.sample_stride == 1u && (outputs[1].origin | outputs[2].origin) % 4u == 0u;
    packing = select(SCATTERED, PLANAR, is_whole && is_planar);
    packing = select(packing, INTERLEAVED, is_whole && has_colours && job.sample_stride == 3u);
}

fn finished(samples: vec4u, output: Output) -> vec4u {
    return bitcast<vec4u>(rounded(samples, output.limit) + output.level_shift) & vec4(low_bits(8u * sample_bytes()));
}

fn write_words(address: u32, samples: vec4u) {
    if sample_bytes() == 1u {
        atomicStore(&pixels[address / 4u], dot(samples, vec4(1u, 1u << 8u, 1u << 16u, 1u << 24u)));
    } else {
        atomicStore(&pixels[address / 4u], samples.x | (samples.y << 16u));
        atomicStore(&pixels[address / 4u + 1u], samples.z | (samples.w << 16u));
    }
}

// Writes the samples one by one with atomics, because a shader cannot write less than a word, and
// other threads may be writing the rest of that word.
fn write_each(address: u32, samples: vec4u) {
    for (var column = max(0, job.window.x - share.x); column < min(4, job.window.z - share.x); column++) {
        let own = address + u32(column) * job.sample_stride * sample_bytes();
        let shift = own % 4u * 8u;
        atomicAnd(&pixels[own / 4u], ~(low_bits(8u * sample_bytes()) << shift));
        atomicOr(&pixels[own / 4u], samples[column] << shift);
    }
}

fn deliver(y: i32, samples: Colours, has_colours: bool) {
    let origins = vec3(outputs[0].origin, outputs[1].origin, outputs[2].origin) + u32(y) * row_bytes();
    if !has_colours {
        let grey = finished(samples.first, outputs[0]);
        if packing == PLANAR {
            write_words(origins.x, grey);
        } else {
            write_each(origins.x, grey);
        }
        return;
    }
    let colours = to_rgb(samples);
    let red = finished(colours.first, outputs[0]);
    let green = finished(colours.second, outputs[1]);
    let blue = finished(colours.third, outputs[2]);
    if packing == PLANAR {
        write_words(origins.x, red);
        write_words(origins.y, green);
        write_words(origins.z, blue);
    } else if packing == INTERLEAVED {
        write_words(origins.x, vec4(red.x, green.x, blue.x, red.y));
        write_words(origins.x + 4u * sample_bytes(), vec4(green.y, blue.y, red.z, green.z));
        write_words(origins.x + 8u * sample_bytes(), vec4(blue.z, red.w, green.w, blue.w));
    } else {
        write_each(origins.x, red);
        write_each(origins.y, green);
        write_each(origins.z, blue);
    }
}

@compute @workgroup_size(THREADS)
fn idwt_store(invocation: Invocation) {
    if take_share(invocation) {
        find_outputs(false);
        synthesise(false);
    }
}

@compute @workgroup_size(THREADS)
fn idwt_mct_store(invocation: Invocation) {
    if take_share(invocation) {
        find_outputs(true);
        synthesise(true);
    }
}

@compute @workgroup_size(THREADS)
fn store(invocation: Invocation) {
    if !take_share(invocation) {
        return;
    }
    find_outputs(false);
    for (var y = max(share.top, job.window.y); y < share.bottom; y++) {
        deliver(y, Colours(read_row(job.bands.x, job.band_stride, y), vec4(0u), vec4(0u)), false);
    }
}
