// The arithmetic of the reversible and the irreversible path, on the bits of integers or of floats.
// It has the operations of src/backend/cpu/filter.rs in the same order, so the pixels are the same on
// devices whose `fma` is fused.

// δ, γ, β and α of the 9/7 wavelet (T.800 table F.4).
const LIFTING = vec4f(0.44350687, 0.8829111, -0.052980117, -1.5861343);
// Adding this leaves a float's nearest integer in the low bits of its mantissa.
const ROUNDER = 12582912.0f;

// Undoes one lifting step (T.800 F.3.8). Even steps change low-pass samples, and odd ones high-pass.
fn unlift(step: u32, own: vec4u, before: vec4u, after: vec4u) -> vec4u {
    if !REVERSIBLE {
        let sums = bitcast<vec4f>(before) + bitcast<vec4f>(after);
        return bitcast<vec4u>(fma(sums, vec4(-LIFTING[step]), bitcast<vec4f>(own)));
    }
    let sums = bitcast<vec4i>(before + after);
    if step == 0u {
        return own - bitcast<vec4u>((sums + 2) >> vec4(2u));
    }
    return own + bitcast<vec4u>(sums >> vec4(1u));
}

// Four samples of each of three components.
struct Colours {
    first: vec4u,
    second: vec4u,
    third: vec4u,
}

// The inverse RCT or ICT (T.800 G.2.2 and G.3.2).
fn to_rgb(colours: Colours) -> Colours {
    if REVERSIBLE {
        let green = colours.first - bitcast<vec4u>(bitcast<vec4i>(colours.second + colours.third) >> vec4(2u));
        return Colours(green + colours.third, green, green + colours.second);
    }
    let y = bitcast<vec4f>(colours.first);
    let cb = bitcast<vec4f>(colours.second);
    let cr = bitcast<vec4f>(colours.third);
    let red = fma(cr, vec4(1.402f), y);
    let green = fma(cr, vec4(-0.7141363f), fma(cb, vec4(-0.3441363f), y));
    let blue = fma(cb, vec4(1.772f), y);
    return Colours(bitcast<vec4u>(red), bitcast<vec4u>(green), bitcast<vec4u>(blue));
}

// Rounds to the nearest integers, and clamps them to the range from −`limit` to `limit` − 1.
fn rounded(samples: vec4u, limit: i32) -> vec4i {
    if REVERSIBLE {
        return clamp(bitcast<vec4i>(samples), vec4(-limit), vec4(limit - 1));
    }
    let clamped = min(max(bitcast<vec4f>(samples), vec4(f32(-limit))), vec4(f32(limit - 1)));
    return bitcast<vec4i>(clamped + ROUNDER) - bitcast<i32>(ROUNDER);
}
