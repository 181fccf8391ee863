//! What must not change a lossless file's bytes.

use htscope::{Backend, Encoder, EncoderOptions, Pixels};

use crate::properties::Trial;
use crate::support::backends;
use crate::support::cases::{case, named};
use crate::support::command::{Outcome, Sandbox};
use crate::{encode, on};

#[test]
fn threads_profiling_and_fusion_do_not() {
    let large = (case("large", [700, 530], 3, 8), EncoderOptions::default());
    let trials = (2 << 20..).take(24).map(Trial::new).map(|trial| (trial.case, trial.options));
    let backends = backends();
    for (case, options) in trials.chain([large]) {
        let cpu = options.clone().backend(Backend::Cpu);
        let expected = encode(&case, cpu.clone().threads(1));
        let unfused =
            backends.iter().map(|&it| options.clone().backend(it).profile(true).unfused(true));
        for options in [2, 3, 7].map(|count| cpu.clone().threads(count)).into_iter().chain(unfused)
        {
            assert!(encode(&case, options.clone()) == expected, "{case:?} with {options:?}");
        }
    }
}

#[test]
fn batching_and_a_reused_encoder_do_not() {
    let cases = ["noise-rgb16", "black-rgb8", "rgb8-lossless", "size-1x1", "yuv420"].map(named);
    let inputs = cases.each_ref().map(|case| case.planar());
    let pixels =
        inputs.each_ref().map(|(format, bytes)| Pixels::new(format.clone(), bytes).unwrap());
    let expected = cases.each_ref().map(|case| encode(case, on(Backend::Cpu)));
    for backend in backends() {
        let mut encoder = Encoder::new(on(backend)).unwrap();
        let mut files = encoder.encode_batch(pixels.clone());
        files.extend(pixels.iter().map(|pixels| encoder.encode(pixels.clone())));
        assert!(encoder.encode_batch(pixels[..0].to_vec()).is_empty());
        // Read last, to show that later calls and the encoder's end leave a live file alone.
        drop(encoder);
        for (index, file) in files.into_iter().enumerate() {
            assert!(file.unwrap()[..] == expected[index % cases.len()], "{index} on {backend:?}");
        }
    }
}

#[test]
fn the_instruction_set_does_not() {
    let sandbox =
        Sandbox::with(&["rgb8-lossless", "noise-grey16", "noise-rgb16", "levels6", "grey1"]);
    sandbox.run("decode . -o in --format npy").succeeds();
    for flags in ["", "--qstep 0.00001", "--block 16x4 --levels 1 --tile 37x50"] {
        let arguments = |out| format!("encode --backend cpu in -o {out} {flags}");
        Outcome::of(sandbox.command(&arguments("best")).env_remove("HTSCOPE_CPU")).succeeds();
        assert_eq!(sandbox.list("best").len(), 5);
        for level in ["plain", "avx2"] {
            Outcome::of(sandbox.command(&arguments(level)).env("HTSCOPE_CPU", level)).succeeds();
            for name in sandbox.list("best") {
                let [best, own] = ["best", level].map(|out| sandbox.read(format!("{out}/{name}")));
                assert!(best == own, "{name} {level} {flags}");
            }
        }
    }
}
