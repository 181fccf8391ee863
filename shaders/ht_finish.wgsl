// Refines (T.814 7.4 and 7.5) and dequantises the samples that the cleanup pass has left as signs and
// `t`, which `BlockJob` in src/plan/block.rs defines. Each shader has a workgroup for each block, and
// a thread for each column of a stripe.

const THREADS = 64u;

// Extends the samples by one bit-plane, with the bits of SigProp and MagRef.
fn refined(samples: vec4u, x: u32, stripe: u32) -> vec4u {
    let column = scratch[refinement_place(x / 4u, stripe)][x / 4u % 4u] >> (x % 4u * 4u);
    let rows = vec4(column) >> vec4(0u, 1u, 2u, 3u);
    let bits = rows & vec4(1u);
    let doubled = (samples & vec4(SIGN)) | (samples << vec4(1u));
    let newly_significant = (3u * bits) | ((rows << vec4(15u)) & vec4(SIGN));
    return select(doubled + 2u * bits - (block.passes - 2u), newly_significant, samples == vec4(0u));
}

fn finish_block(invocation: Invocation, refines: bool, dequantises: bool) {
    let number = workgroup_number(invocation);
    if number >= params.count {
        return;
    }
    take_block(number);
    if block.passes < select(1u, 2u, refines) {
        return;
    }
    for (var index = invocation.index; index < block.width * ((block.height + 3u) / 4u); index += THREADS) {
        let x = index % block.width;
        let stripe = index / block.width;
        let rows = 4u * stripe + vec4(0u, 1u, 2u, 3u);
        let places = block.place + min(rows, vec4(block.height - 1u)) * block.stride + x;
        var samples = vec4(arena[places.x], arena[places.y], arena[places.z], arena[places.w]);
        if refines {
            samples = refined(samples, x, stripe);
        }
        if dequantises {
            samples = dequantised(samples & vec4(~SIGN), samples & vec4(SIGN));
        }
        for (var row = 0u; row < min(4u, block.height - rows.x); row++) {
            arena[places[row]] = samples[row];
        }
    }
}

@compute @workgroup_size(THREADS)
fn ht_refine_samples(invocation: Invocation) {
    finish_block(invocation, true, !UNFUSED);
}

@compute @workgroup_size(THREADS)
fn dequantise(invocation: Invocation) {
    finish_block(invocation, false, true);
}
