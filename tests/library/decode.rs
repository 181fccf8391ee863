//! The library's pixels against the originals and against OpenJPEG, on both backends.

use htscope::{
    Backend, BlockCoder, ContainerKind, Decoder, DecoderOptions, ErrorKind, Image, Layout,
    PacketOrder, Request, Wavelet, inspect,
};

use crate::support::cases::{Case, ht_cases, named};
use crate::support::{
    backends, check_each, compare, decoder, has_cuda, openjpeg, planes, read, testdata,
};

/// Between them, these have every kind of geometry and sample.
const VARIED: [&str; 12] = [
    "rgb8-tile64",
    "levels6",
    "levels5-lossy",
    "tiles-offset",
    "tiles-offset-lossy",
    "yuv420-offset",
    "yuv420-offset-lossy",
    "precincts",
    "order-pcrl",
    "blocks-4x4-lossy",
    "rgba16",
    "grey16-signed",
];

/// How far two correct decoders may differ. At 16 bits, OpenJPEG's own 9/7 is a few units off.
fn oracle_tolerance(case: &Case) -> u32 {
    match (case.qstep, case.components[0].bit_depth) {
        (None, _) => 0,
        (_, ..=8) => 1,
        (_, ..=12) => 2,
        _ => 6,
    }
}

/// OpenJPEG refuses an image with an empty component, and one more of our cases.
fn openjpeg_can_reduce(case: &Case, reduce: u8) -> bool {
    let has_samples = case.components.iter().all(|component| {
        (0..2).all(|axis| {
            let (start, step) = (case.origin[axis], component.subsampling[axis] << reduce);
            start.div_ceil(step) < (start + case.size[axis]).div_ceil(step)
        })
    });
    reduce <= case.levels && has_samples && (&*case.name, reduce) != ("yuv420-offset-lossy", 4)
}

/// Decodes in one batch, and checks each image.
fn check_decoded(
    backend: Backend,
    cases: Vec<Case>,
    reduce: u8,
    mut check: impl FnMut(&Case, Image) -> Result<(), String>,
) {
    let files: Vec<_> = cases.iter().map(read).collect();
    let requests = files.iter().map(|file| Request::new(file).reduce(reduce));
    let mut images = decoder(backend).decode_batch(requests).into_iter();
    check_each(cases, |case| {
        let checked = images
            .next()
            .unwrap()
            .map_err(|error| error.to_string())
            .and_then(|image| check(case, image));
        Ok(checked.map_err(|why| format!("on {backend:?}, reduced {reduce} times, {why}"))?)
    });
}

#[test]
fn lossless_files_give_the_originals() {
    // OpenJPH's encoder is not lossless at 0 levels.
    let lossless = || ht_cases().into_iter().filter(|case| case.qstep.is_none() && case.levels > 0);
    for backend in backends() {
        check_decoded(backend, lossless().collect(), 0, |case, image| {
            compare(&planes(&image), &case.original(), 0)
        });
    }
}

#[test]
fn lossy_files_stay_near_the_originals() {
    let lossy = || ht_cases().into_iter().filter(|case| case.qstep.is_some());
    for backend in backends() {
        check_decoded(backend, lossy().collect(), 0, |case, image| {
            // The errors of several subbands and colours can add up in one sample.
            let step = case.qstep.unwrap() * f64::from(1 << case.components[0].bit_depth);
            compare(&planes(&image), &case.original(), (6.0 * step).ceil() as u32)
        });
    }
}

#[test]
fn every_resolution_agrees_with_openjpeg() {
    for backend in backends() {
        for reduce in 0..=6 {
            let cases = ht_cases().into_iter().filter(|case| openjpeg_can_reduce(case, reduce));
            check_decoded(backend, cases.collect(), reduce, |case, image| {
                let expected =
                    openjpeg::decode(&testdata(case), reduce).ok_or("OpenJPEG refuses it")?;
                compare(&planes(&image), &expected, oracle_tolerance(case))
            });
        }
    }
}

#[test]
fn pixels_do_not_depend_on_threads_or_batching() {
    let with_threads = |threads| {
        Decoder::new(DecoderOptions::default().backend(Backend::Cpu).threads(threads)).unwrap()
    };
    let files: Vec<_> = ht_cases().iter().map(read).collect();
    let (mut single, mut several) = (with_threads(1), with_threads(5));
    let mut batched = several.decode_batch(&files).into_iter();
    check_each(ht_cases(), |case| {
        let from_batch = batched.next().unwrap()?;
        let expected = planes(&single.decode(&read(case))?);
        compare(&planes(&several.decode(&read(case))?), &expected, 0)?;
        Ok(compare(&planes(&from_batch), &expected, 0)?)
    });
}

#[test]
fn cuda_gives_exactly_the_cpus_pixels() {
    if !has_cuda() {
        return;
    }
    let (mut cpu, mut cuda) = (decoder(Backend::Cpu), decoder(Backend::Cuda));
    let files: Vec<_> = ht_cases().iter().map(read).collect();
    let mut surfaces = cuda.decode_batch_to_device(&files).into_iter();
    check_each(ht_cases(), |case| {
        let surface = surfaces.next().unwrap()?;
        let expected = cpu.decode(&read(case))?;
        assert_eq!(surface.format(), expected.format());
        compare(&planes(&cuda.decode(&read(case))?), &planes(&expected), 0)?;
        // Read last, to show that a later call leaves a live surface alone.
        Ok(compare(&planes(&surface.to_host()?), &planes(&expected), 0)?)
    });
}

#[test]
fn a_bad_file_fails_alone_in_a_batch() {
    let good = VARIED.map(|name| read(&named(name)));
    let mut files = good.to_vec();
    files.insert(0, b"no image".to_vec());
    files.insert(5, good[0][..good[0].len() / 2].to_vec());
    for backend in backends() {
        let mut results = decoder(backend).decode_batch(&files);
        assert_eq!(results.remove(5).unwrap_err().kind(), ErrorKind::Truncated);
        assert_eq!(results.remove(0).unwrap_err().kind(), ErrorKind::UnknownFormat);
        assert_eq!(results, decoder(Backend::Cpu).decode_batch(&good));
        assert!(results.iter().all(Result::is_ok));
        assert!(decoder(backend).decode_batch(&files[..0]).is_empty());
    }
}

#[test]
fn recycled_memory_leaves_no_trace() {
    for backend in backends() {
        let mut decoder = decoder(backend);
        let names =
            ["noise-rgb16", "black-rgb8", "noise-grey16", "tiles", "white-rgb16", "size-1x1"];
        check_each(names.map(named), |case| {
            let image = decoder.decode(&read(case))?;
            compare(&planes(&image), &case.original(), 0)?;
            decoder.recycle(image);
            Ok(())
        });
    }
}

#[test]
fn interleaved_images_hold_the_same_samples() {
    let names = [
        "grey8",
        "grey-alpha8",
        "rgb8-lossy",
        "tiles-offset",
        "rgba16",
        "rgb10-signed",
        "mixed-signs",
    ];
    for backend in backends() {
        let options = DecoderOptions::default().backend(backend).layout(Layout::Interleaved);
        let mut interleaving = Decoder::new(options).unwrap();
        check_each(names.map(named), |case| {
            let image = interleaving.decode(&read(case))?;
            let planes = planes(&decoder(Backend::Cpu).decode(&read(case))?);
            let samples = (0..planes[0].samples.len())
                .flat_map(|at| planes.iter().map(move |p| p.samples[at]));
            let expected: Vec<u8> = match image.format().bytes_per_sample() {
                1 => samples.map(|sample| sample as u8).collect(),
                _ => samples.flat_map(|sample| (sample as u16).to_ne_bytes()).collect(),
            };
            if image.as_bytes() == expected {
                Ok(())
            } else {
                Err(format!("{backend:?} differs").into())
            }
        });
        assert!(interleaving.decode(&read(&named("yuv420"))).is_err());
    }
}

#[test]
fn impossible_requests_are_refused() {
    let file = read(&named("tiles"));
    let whole = Request::new(&file);
    let requests = [
        whole.reduce(4),
        whole.reduce(255),
        whole.region(67, 0, 1, 1),
        whole.region(0, 0, 0, 5),
        whole.region(u32::MAX, u32::MAX, u32::MAX, u32::MAX),
        whole.layers(0),
    ];
    for backend in backends() {
        let results = decoder(backend).decode_batch(requests);
        let kinds: Vec<_> =
            results.into_iter().map(|result| result.err().map(|error| error.kind())).collect();
        assert_eq!(kinds, [Some(ErrorKind::InvalidRequest); 6]);
    }
}

#[test]
fn inspect_tells_how_each_file_was_made() {
    for case in ht_cases() {
        let info = inspect(&read(&case)).unwrap();
        let wavelet =
            if case.qstep.is_some() { Wavelet::Irreversible97 } else { Wavelet::Reversible53 };
        let container =
            if case.is_boxed() { ContainerKind::Jph } else { ContainerKind::Codestream };
        assert_eq!(
            ([info.width, info.height], info.origin, info.components.len(), info.levels),
            (case.size, case.origin, case.components.len(), case.levels),
        );
        assert_eq!(
            (info.wavelet, info.container, info.block_coder),
            (wavelet, container, BlockCoder::Ht)
        );
    }
    let info = inspect(&read(&named("order-cprl"))).unwrap();
    assert_eq!((info.order, info.tile_size, info.tiles), (PacketOrder::Cprl, [50, 30], [2, 2]));
    assert_eq!(info.precinct_sizes, [[8, 8], [16, 8], [16, 16], [16, 16]]);
    assert_eq!(inspect(&read(&named("blocks-1024x4"))).unwrap().block_size, [1024, 4]);
}
