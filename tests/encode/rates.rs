//! Size targets, quality and refinement.

use htscope::{Backend, ContainerKind, Encoder, ErrorKind, Pixels, Rate};

use crate::support::cases::{Case, case, named};
use crate::support::pixels::Pattern;
use crate::support::{backends, compare, decoder, openjpeg, planes};
use crate::{decode, encode, mean_squared_error, on, try_encode};

fn bits_per_pixel(case: &Case, bytes: f64) -> Rate {
    Rate::BitsPerPixel(8.0 * bytes / f64::from(case.size[0] * case.size[1]))
}

#[test]
fn a_size_target_is_never_exceeded_and_more_bytes_give_less_error() {
    let noise = Case { pattern: Pattern::Noise, ..case("noise", [90, 70], 1, 16) };
    let cases = [case("colour", [160, 120], 3, 8), named("yuv420"), named("grey16-signed"), noise];
    for backend in backends() {
        let busy = on(backend).container(ContainerKind::Jph).tile_size(64, 64).tlm(true).plt(true);
        for (case, options) in cases.iter().flat_map(|it| [(it, on(backend)), (it, busy.clone())]) {
            let lossless = encode(case, options.clone()).len() as f64;
            let errors = [0.25, 0.4, 0.7, 0.99].map(|share| {
                let target = (share * lossless).floor();
                let file =
                    try_encode(case, options.clone().rate(bits_per_pixel(case, target))).unwrap();
                let context =
                    format!("{} of {target} bytes, {} on {backend:?}", file.len(), case.name);
                assert!(file.len() as f64 <= target && !file.is_lossless(), "{context}");
                assert!(file.len() as f64 >= 0.9 * target, "{context}");
                mean_squared_error(&decode(&file), &case.original())
            });
            assert!(errors.is_sorted_by(|a, b| a > b), "{errors:?}, {} on {backend:?}", case.name);
        }
    }
}

#[test]
fn lossless_is_written_exactly_when_it_fits() {
    for backend in backends() {
        for container in [ContainerKind::Codestream, ContainerKind::Jph] {
            let (case, options) = (named("rgb8-tile64"), on(backend).container(container));
            let lossless = encode(&case, options.clone());
            let within = |spare: f64| {
                let rate = bits_per_pixel(&case, lossless.len() as f64 + spare);
                try_encode(&case, options.clone().rate(rate)).unwrap()
            };
            for file in [within(0.5), within(1e6)] {
                assert!(file.is_lossless() && file[..] == lossless, "on {backend:?}");
            }
            assert!(!within(-0.5).is_lossless() && within(-0.5).len() < lossless.len());
        }
    }
}

#[test]
fn small_targets_are_met_or_refused_and_never_exceeded() {
    let case = named("rgb8-tile64");
    for backend in backends() {
        let is_met = |target: usize| {
            match try_encode(&case, on(backend).rate(bits_per_pixel(&case, target as f64))) {
                Ok(file) => assert!(file.len() <= target && decode(&file).len() == 3),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::InvalidRequest);
                    assert!(error.worded(&crate::support::Flags).contains("--bpp"), "{error}");
                    return false;
                }
            }
            true
        };
        let met: Vec<_> = (20..500).step_by(16).map(is_met).collect();
        assert!(met.is_sorted() && !met[0] && met[met.len() - 1], "{met:?} on {backend:?}");
    }
}

#[test]
fn each_image_of_a_batch_gets_its_own_target() {
    let cases = ["rgb8-lossless", "size-1x1", "black-rgb8", "noise-grey16"].map(named);
    let inputs = cases.each_ref().map(|case| case.planar());
    for backend in backends() {
        let options = on(backend).rate(Rate::BitsPerPixel(3.0));
        let pixels =
            inputs.iter().map(|(format, bytes)| Pixels::new(format.clone(), bytes).unwrap());
        let files = Encoder::new(options.clone()).unwrap().encode_batch(pixels);
        let kinds: Vec<_> =
            files.iter().map(|it| it.as_ref().ok().map(|f| f.is_lossless())).collect();
        assert_eq!(kinds, [Some(false), None, Some(true), Some(false)]);
        for (file, case) in files.into_iter().zip(&cases) {
            let alone = try_encode(case, options.clone());
            assert!(file.map(|it| it.to_vec()) == alone.map(|it| it.to_vec()), "{}", case.name);
        }
    }
}

#[test]
fn higher_quality_gives_more_bytes_and_less_error() {
    for backend in backends() {
        for case in [case("colour", [160, 120], 3, 8), case("grey", [160, 120], 1, 12)] {
            let results = [1, 10, 30, 50, 65, 80, 90, 97, 100].map(|quality| {
                let file = encode(&case, on(backend).rate(Rate::Quality(quality)));
                (file.len(), mean_squared_error(&decode(&file), &case.original()))
            });
            let improves = results.is_sorted_by(|a, b| a.0 < b.0 && a.1 > b.1);
            assert!(improves, "{results:?}, {} on {backend:?}", case.name);
        }
    }
}

#[test]
fn refined_files_have_refinement_passes_that_openjpeg_confirms() {
    for rate in [Rate::Step(0.004), Rate::Quality(90)] {
        let (case, options) = (named("rgb8-lossless"), on(Backend::Cpu).rate(rate));
        let [plain, refined] =
            [false, true].map(|refine| encode(&case, options.clone().refine(refine)));
        let expected = openjpeg::decode_bytes(&refined, "j2c").unwrap();
        let error = |planes: &[_]| mean_squared_error(planes, &case.original());
        // Only isolated coefficients of one step are lost.
        assert!(error(&expected) < 2.0 * error(&decode(&plain)));
        for backend in backends() {
            assert!(encode(&case, options.clone().refine(true).backend(backend)) == refined);
            compare(&planes(&decoder(backend).decode(&refined).unwrap()), &expected, 1).unwrap();
            let options = htscope::DecoderOptions::default().backend(backend).profile(true);
            let mut profiled = htscope::Decoder::new(options).unwrap();
            let refines = [&plain, &refined].map(|file| {
                profiled.decode(file).unwrap();
                profiled.report().unwrap().ht_refine_us > 0
            });
            assert_eq!(refines, [false, true], "on {backend:?}");
        }
    }
}

#[test]
fn thousands_of_small_refined_blocks_decode_as_in_openjpeg() {
    let case = case("colour", [420, 290], 3, 8);
    for [width, height] in [[4, 4], [16, 8]] {
        let options = on(Backend::Cpu).rate(Rate::Step(0.02)).block_size(width, height);
        let file = encode(&case, options.refine(true));
        let expected = openjpeg::decode_bytes(&file, "j2c").unwrap();
        for backend in backends() {
            compare(&planes(&decoder(backend).decode(&file).unwrap()), &expected, 1).unwrap();
        }
    }
}
