//! Floats, and samples of over 16 bits. `tests/python/test_deep.py` holds them to other codecs.

use htscope::{
    Backend, DecoderOptions, Encoder, EncoderOptions, ErrorKind, Image, Layout, PixelFormat, Rate,
    Request, Samples, TranscodeOptions, Transcoder,
};

use super::support::command::Sandbox;
use super::support::mutation::mutated;
use super::support::pixels::{Plane, Random};
use super::support::sweeps::random_cases;
use super::{on, support};

#[derive(Debug, Clone, Copy)]
enum Kind {
    Unsigned(u8),
    Signed(u8),
    Float(u8),
}

fn word(random: &mut Random) -> u32 {
    random.below(1 << 16) << 16 | random.below(1 << 16)
}

fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    choices[random.below(choices.len() as u32) as usize]
}

/// Both zeros and infinities, quiet and signalling NaNs, and the least and greatest numbers.
const SPECIAL_SINGLES: [u32; 10] = [
    0,
    1 << 31,
    0x7F80_0000,
    0xFF80_0000,
    0x7FC0_0000,
    0x7F80_0001,
    0x7FFF_FFFF,
    u32::MAX,
    1,
    0x7F7F_FFFF,
];
const SPECIAL_HALVES: [u32; 10] =
    [0, 0x8000, 0x7C00, 0xFC00, 0x7E00, 0x7C01, 0x7FFF, 0xFFFF, 1, 0x7BFF];

/// Noise, a ramp, the two extremes in any order, or rare extremes on a flat ground.
fn image(random: &mut Random, [width, height]: [u32; 2], kinds: &[Kind]) -> Image {
    let layout = pick(random, &[Layout::Planar, Layout::Interleaved]);
    let mut format = PixelFormat::new(width, height, kinds.len(), 8, false, layout);
    for (component, &kind) in format.components.iter_mut().zip(kinds) {
        (component.bit_depth, component.signed, component.float) = match kind {
            Kind::Unsigned(bits) => (bits, false, false),
            Kind::Signed(bits) => (bits, true, false),
            Kind::Float(bits) => (bits, true, true),
        };
    }
    format.origin = [random.below(3), random.below(3)];
    let (size, pattern, pixels) =
        (format.bytes_per_sample(), random.below(5), (width * height) as usize);
    let mut image = Image::new(format).unwrap();
    for (place, sample) in image.as_bytes_mut().chunks_mut(size).enumerate() {
        let kind =
            kinds[if layout == Layout::Planar { place / pixels } else { place % kinds.len() }];
        let (Kind::Unsigned(bits) | Kind::Signed(bits) | Kind::Float(bits)) = kind;
        let extreme = pick(random, &[0, u32::MAX]);
        let level = match pattern {
            0 => word(random),
            1 => (place as u32).wrapping_mul(70_001),
            2 => extreme,
            _ if random.below(40) == 0 => extreme,
            3 => 1 << 31,
            _ => 0,
        } >> (32 - bits);
        let value = match kind {
            Kind::Unsigned(_) => level,
            Kind::Signed(_) => level.wrapping_sub(1 << (bits - 1)),
            Kind::Float(32) if random.below(30) == 0 => pick(random, &SPECIAL_SINGLES),
            Kind::Float(32) => level.rotate_right(1),
            // As a single float, a normal half float or 0.
            Kind::Float(_) if size == 4 => {
                (level >> 15 << 31) | ((level % 0x7800 + 0x400 + (112 << 10)) << 13)
            }
            Kind::Float(_) if random.below(30) == 0 => pick(random, &SPECIAL_HALVES),
            Kind::Float(_) => level >> 1 | level << 15,
        };
        match size {
            2 => sample.copy_from_slice(&(value as u16).to_ne_bytes()),
            _ => sample.copy_from_slice(&value.to_ne_bytes()),
        }
    }
    image
}

fn random_image(random: &mut Random, case: u64) -> Image {
    let bits = 17 + random.below(16) as u8;
    let all = [
        Kind::Unsigned(32),
        Kind::Signed(32),
        Kind::Float(16),
        Kind::Float(32),
        Kind::Unsigned(bits),
        Kind::Signed(bits),
    ];
    let kinds = match (case as usize % 7, pick(random, &[1, 3, 4])) {
        (6, _) => vec![
            Kind::Float(16),
            Kind::Float(16),
            Kind::Float(16),
            pick(random, &all),
            Kind::Unsigned(8),
        ],
        (kind, count) => vec![all[kind]; count],
    };
    let size = match random.below(8) {
        0 => [1, 1 + random.below(9)],
        1 => [130 + random.below(200), 1 + random.below(12)],
        _ => [1 + random.below(90), 1 + random.below(70)],
    };
    image(random, size, &kinds)
}

fn random_options(random: &mut Random) -> EncoderOptions {
    let [width, height] = pick(random, &[[64, 64], [32, 32], [4, 4], [256, 16], [8, 512]]);
    let options =
        EncoderOptions::default().levels(pick(random, &[0, 1, 2, 5])).block_size(width, height);
    if random.below(4) == 0 { options.tile_size(33, 24) } else { options }
}

fn decoded(backend: Backend, layout: Layout, request: Request) -> htscope::Result<Image> {
    htscope::Decoder::new(DecoderOptions::default().backend(backend).layout(layout))?
        .decode(request)
}

fn encoded(options: EncoderOptions, image: &Image) -> htscope::Result<Vec<u8>> {
    Ok(Encoder::new(options)?.encode(image)?.to_vec())
}

#[test]
fn every_bit_comes_back_and_the_back_ends_write_equal_bytes() {
    for case in 0..random_cases("HTSCOPE_DEEP_CASES", 70, 1400) {
        let random = &mut Random(case + 1);
        let (image, options) = (random_image(random, case), random_options(random));
        let (file, layout) = (
            encoded(options.clone().backend(Backend::Cpu), &image).unwrap(),
            image.format().layout,
        );
        let regrouping = TranscodeOptions::default().block_size(16, 32);
        let regrouped = Transcoder::new(regrouping.clone().backend(Backend::Cpu))
            .unwrap()
            .transcode(&file)
            .unwrap()
            .bytes;
        let (width, height) = (image.format().width, image.format().height);
        let part = || Request::new(&file).region(width / 3, height / 2, width - width / 3, 1);
        for backend in support::backends() {
            let which = format!("case {case} on {backend:?}: {:?}", image.format());
            assert!(encoded(options.clone().backend(backend), &image).unwrap() == file, "{which}");
            assert!(decoded(backend, layout, Request::new(&file)).unwrap() == image, "{which}");
            assert!(
                decoded(backend, layout, part()).unwrap()
                    == decoded(Backend::Cpu, layout, part()).unwrap(),
                "{which}"
            );
            let transcode = |options: TranscodeOptions| {
                Transcoder::new(options.backend(backend)).unwrap().transcode(&file).unwrap().bytes
            };
            assert!(transcode(TranscodeOptions::default()) == file, "{which}");
            assert!(transcode(regrouping.clone()) == regrouped, "{which}");
        }
        assert!(
            decoded(Backend::Cpu, layout, Request::new(&regrouped[..])).unwrap() == image,
            "case {case}"
        );
    }
}

/// OpenJPEG holds only 24 bits of a magnitude, so the deeper samples stay near their middle. Blocks that
/// are cut short keep SigProp or MagRef when they are transcoded.
#[test]
fn deep_part_1_files_decode_as_in_openjpeg_and_transcode_to_the_same_samples() {
    let (sandbox, random) = (Sandbox::with(&[]), &mut Random(3));
    for (bit_depth, ratio, roi_shift) in
        [(20, 0.0, 0), (27, 0.0, 0), (27, 2.5, 0), (26, 4.0, 0), (25, 7.0, 0), (27, 0.0, 2)]
    {
        let mut plane = |_| {
            let samples = (0..150 * 70).map(|_| random.below(1 << 19) as i32 - (1 << 18)).collect();
            Plane { width: 150, height: 70, bit_depth, signed: true, samples }
        };
        let (planes, path) = ([0, 1, 2].map(&mut plane), sandbox.path("in.j2c"));
        let adjust = |parameters: &mut openjpeg_sys::opj_cparameters_t| {
            parameters.tcp_rates[1] = ratio;
            (parameters.roi_compno, parameters.roi_shift) =
                (if roi_shift > 0 { 0 } else { -1 }, roi_shift);
        };
        support::openjpeg::encode_with(&planes, 2, false, &[], adjust, &path);
        let (file, expected) =
            (sandbox.read("in.j2c"), support::openjpeg::decode(&path, 0).unwrap());
        for options in
            [TranscodeOptions::default(), TranscodeOptions::default().block_size(128, 32)]
        {
            let recoded = |backend| {
                htscope::transcode(&file, &options.clone().backend(backend)).unwrap().bytes
            };
            for backend in support::backends() {
                let which = format!("{bit_depth} bits at {ratio} on {backend:?}");
                assert!(recoded(backend) == recoded(Backend::Cpu), "{which}");
                for file in [&file, &recoded(backend)] {
                    let image = support::decoder(backend).decode(file).unwrap();
                    support::compare(&support::planes(&image), &expected, 0).expect(&which);
                }
            }
        }
    }
}

#[test]
fn deep_and_ordinary_images_share_a_batch() {
    let random = &mut Random(5);
    let kinds = [
        Kind::Float(32),
        Kind::Unsigned(12),
        Kind::Float(16),
        Kind::Signed(20),
        Kind::Unsigned(32),
    ];
    let images = kinds.map(|kind| image(random, [150, 70], &[kind; 3]));
    for backend in support::backends() {
        let files = Encoder::new(on(backend)).unwrap().encode_batch(&images);
        let files = Vec::from_iter(files.into_iter().map(|file| file.unwrap().to_vec()));
        for (image, (file, back)) in
            images.iter().zip(files.iter().zip(support::decoder(backend).decode_batch(&files)))
        {
            assert!(*file == encoded(on(Backend::Cpu), image).unwrap());
            assert!(
                back.unwrap() == decoded(Backend::Cpu, Layout::Planar, Request::new(file)).unwrap()
            );
        }
        for (file, recoded) in files.iter().zip(
            Transcoder::new(TranscodeOptions::default().backend(backend))
                .unwrap()
                .transcode_batch(&files),
        ) {
            assert!(recoded.unwrap().bytes == *file);
        }
    }
}

#[test]
fn damaged_deep_files_get_one_verdict_from_all_back_ends() {
    for case in 0..random_cases("HTSCOPE_DEEP_MUTATIONS", 100, 2000) {
        let random = &mut Random(case + 1);
        let file =
            encoded(random_options(random).backend(Backend::Cpu), &random_image(random, case))
                .unwrap();
        let file = mutated(&file, random);
        let verdict = |backend| {
            let options = DecoderOptions::default().backend(backend).max_memory(64 << 20);
            htscope::Decoder::new(options).unwrap().decode(&file).map_err(|error| error.kind())
        };
        let on_cpu = verdict(Backend::Cpu);
        for backend in support::backends() {
            let own = verdict(backend);
            assert!(
                own == on_cpu || own == Err(ErrorKind::Limit),
                "case {case}: {own:?} and {on_cpu:?}"
            );
        }
    }
}

#[test]
fn deep_integers_can_be_coded_with_loss_and_floats_cannot() {
    for bits in [20, 32] {
        let original = image(&mut Random(2), [70, 50], &[Kind::Unsigned(bits)]);
        let file = encoded(on(Backend::Cpu).rate(Rate::Step(1e-5)), &original).unwrap();
        for backend in support::backends() {
            assert!(encoded(on(backend).rate(Rate::Step(1e-5)), &original).unwrap() == file);
            let back = decoded(backend, original.format().layout, Request::new(&file)).unwrap();
            assert!(
                back == decoded(Backend::Cpu, original.format().layout, Request::new(&file))
                    .unwrap()
            );
            let (Some(Samples::U32(before)), Some(Samples::U32(after))) =
                (original.plane(0), back.plane(0))
            else {
                panic!("{back:?}")
            };
            let worst = before.iter().zip(after).map(|(a, b)| a.abs_diff(*b)).max().unwrap();
            assert!(f64::from(worst) < 1e-4 * 2f64.powi(bits.into()), "{bits} bits: {worst}");
        }
    }
    let floats = image(&mut Random(2), [8, 8], &[Kind::Float(32)]);
    for rate in [Rate::Step(0.01), Rate::Quality(90), Rate::BitsPerPixel(99.0)] {
        let error = encoded(on(Backend::Cpu).rate(rate), &floats).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported
                && error.to_string().contains("lossy coding of floating-point"),
            "{error}"
        );
    }
}

#[test]
fn a_sample_beyond_its_declared_type_is_refused() {
    let mut half_beside_deeper = PixelFormat::new(1, 1, 2, 32, true, Layout::Planar).floats();
    half_beside_deeper.components[0].bit_depth = 16;
    let integers = |bits, signed| PixelFormat::new(1, 1, 2, bits, signed, Layout::Planar);
    for (format, sample) in [
        (integers(20, false), 1 << 20),
        (integers(31, true), 1 << 30),
        (integers(25, true), 1 << 31),
        (half_beside_deeper, 0.1f32.to_bits()),
    ] {
        let mut image = Image::new(format).unwrap();
        image.as_bytes_mut()[..4].copy_from_slice(&u32::to_ne_bytes(sample));
        for backend in support::backends() {
            assert!(
                encoded(on(backend), &image).unwrap_err().to_string().contains("outside the range")
            );
        }
    }
}

#[test]
fn other_non_linear_transforms_and_deep_samples_on_wgpu_are_refused_by_name() {
    let file = |kind| encoded(on(Backend::Cpu), &image(&mut Random(1), [8, 8], &[kind])).unwrap();
    let refusal = |backend, file: &[u8]| {
        decoded(backend, Layout::Planar, Request::new(file)).unwrap_err().to_string()
    };
    let floats = file(Kind::Float(32));
    let marker = floats.windows(8).position(|it| it == b"\xFF\x76\0\x06\xFF\xFF\x9F\x03").unwrap();
    for (kind, name) in [(1, "a gamma curve"), (2, "a look-up table"), (9, "an unknown type")] {
        let mut other = floats.clone();
        other[marker + 7] = kind;
        assert!(refusal(Backend::Cpu, &other).contains(name));
    }
    if support::has_wgpu() {
        assert!(refusal(Backend::Wgpu, &floats).contains("floating-point samples on wgpu"));
        assert!(
            refusal(Backend::Wgpu, &file(Kind::Float(16)))
                .contains("floating-point samples on wgpu")
        );
        assert!(
            refusal(Backend::Wgpu, &file(Kind::Signed(17)))
                .contains("samples of over 16 bits on wgpu")
        );
    }
}

#[test]
fn floats_of_over_256_components_can_have_a_style_of_their_own() {
    let original = image(&mut Random(1), [4, 4], &[Kind::Float(16); 257]);
    let mut file = encoded(on(Backend::Cpu), &original).unwrap();
    let cod = file.windows(4).position(|it| it == b"\xFF\x52\0\x0C").unwrap();
    // It repeats COD's style for the last component, whose index takes two bytes.
    let coc = [b"\xFF\x53\0\x0A\x01\0\0", &file[cod + 9..cod + 14]].concat();
    file.splice(cod + 14..cod + 14, coc);
    let back = decoded(Backend::Cpu, original.format().layout, Request::new(&file)).unwrap();
    assert_eq!(back.as_bytes(), original.as_bytes());
}
