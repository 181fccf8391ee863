//! A GPU keeps a subband's coefficients in 16 bits if they are sure to fit. These pictures have
//! subbands on both sides of that limit, and fill them.

use htscope::{Backend, EncoderOptions, Rate};

use crate::support::cases::{Case, case};
use crate::support::pixels::Pattern;
use crate::support::{compare, decoder, has_cuda, openjpeg, planes, sweeps};
use crate::{decode, encode};

const PATTERNS: [Pattern; 3] = [Pattern::Checkerboard, Pattern::Squares, Pattern::Noise];

/// The first tile is wide enough for a strip that touches neither edge. The second starts at an odd
/// column, and so its blocks start in the middle of a word.
fn assert_backends_agree(pattern: Pattern, bits: u8, options: EncoderOptions) -> (Case, Vec<u8>) {
    let case = Case { pattern, ..case("extreme", [420, 21], 3, bits) };
    let options = options.levels(3).tile_size(379, 21);
    let file = encode(&case, options.clone().backend(Backend::Cpu));
    let context = format!("{pattern:?} of {bits} bits with {options:?}");
    assert!(encode(&case, options.backend(Backend::Cuda)) == file, "{context}");
    let on_gpu = planes(&decoder(Backend::Cuda).decode(&file).unwrap());
    assert_eq!(compare(&on_gpu, &decode(&file), 0), Ok(()), "{context}");
    (case, file)
}

#[test]
fn lossless_pictures_of_each_depth_are_exact_on_a_gpu() {
    if !has_cuda() {
        return;
    }
    let all = (1..=16).flat_map(|bits| PATTERNS.map(|pattern| (pattern, bits)));
    for (pattern, bits) in sweeps::sampled(all, 2) {
        let (case, file) = assert_backends_agree(pattern, bits, EncoderOptions::default());
        compare(&openjpeg::decode_bytes(&file, "j2c").unwrap(), &case.original(), 0).unwrap();
    }
}

#[test]
fn each_halving_of_the_step_gives_a_gpu_the_processors_bytes_and_pixels() {
    if !has_cuda() {
        return;
    }
    let all = (7..=16).flat_map(|halvings| PATTERNS.map(|pattern| (pattern, halvings)));
    for (pattern, halvings) in sweeps::sampled(all, 2) {
        for refine in [false, true] {
            let options = EncoderOptions::default().rate(Rate::Step(0.5f64.powi(halvings)));
            let (_, file) = assert_backends_agree(pattern, 12, options.refine(refine));
            compare(&openjpeg::decode_bytes(&file, "j2c").unwrap(), &decode(&file), 2).unwrap();
        }
    }
}
