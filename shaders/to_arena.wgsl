// The steps whose samples stay in the arena: the smaller levels, and a colour transform alone.

@group(0) @binding(3) var<storage, read_write> arena: array<vec2u>;

// Rows are padded to multiples of four, so the columns around the window may be written too.
fn write_row(origin: u32, stride: u32, y: i32, samples: vec4u) {
    let pair = (origin + u32(y) * stride + u32(share.x)) / 2u;
    arena[pair] = samples.xy;
    arena[pair + 1u] = samples.zw;
}

fn deliver(y: i32, samples: Colours, has_colours: bool) {
    write_row(job.plane.x, job.plane_stride.x, y, samples.first);
}

@compute @workgroup_size(THREADS)
fn idwt(invocation: Invocation) {
    if take_share(invocation) {
        synthesise(false);
    }
}

@compute @workgroup_size(THREADS)
fn inverse_mct(invocation: Invocation) {
    if !take_share(invocation) {
        return;
    }
    let planes = vec3(job.bands.x, jobs[share.job + 1u].bands.x, jobs[share.job + 2u].bands.x);
    let strides = vec3(job.band_stride, jobs[share.job + 1u].band_stride, jobs[share.job + 2u].band_stride);
    for (var y = max(share.top, job.window.y); y < share.bottom; y++) {
        let colours = to_rgb(Colours(
            read_row(planes.x, strides.x, y),
            read_row(planes.y, strides.y, y),
            read_row(planes.z, strides.z, y),
        ));
        write_row(planes.x, strides.x, y, colours.first);
        write_row(planes.y, strides.y, y, colours.second);
        write_row(planes.z, strides.z, y, colours.third);
    }
}
