//! Part 1 code-blocks against OpenJPEG, and where they run.

pub mod support;

use htscope::{Backend, Decoder, DecoderOptions, ErrorKind, RanOn, Request, Residency};
use openjpeg_sys::opj_cparameters_t;

use support::cases::{named, part1_cases};
use support::command::Sandbox;
use support::{check_each, compare, decoder, has_cuda, openjpeg, planes, read};

const SEGMENT_MARKS: i32 = 0x20;

/// Codes a case's pixels in three layers, and compares each count of them with OpenJPEG's.
fn check_coded(name: &str, lossy: bool, what: &str, adjust: impl Fn(&mut opj_cparameters_t)) {
    let (sandbox, original) = (Sandbox::with(&[]), named(name).original());
    let path = sandbox.path("coded.j2c");
    let layered = |parameters: &mut opj_cparameters_t| {
        parameters.tcp_numlayers = 3;
        parameters.tcp_rates[..3].copy_from_slice(&[12.0, 3.0, 0.0]);
        adjust(parameters);
    };
    openjpeg::encode_with(&original, 2, lossy, &[], layered, &path);
    let (file, mut decoder) = (sandbox.read("coded.j2c"), decoder(Backend::Cpu));
    for layers in 1..=3 {
        let image = decoder.decode(Request::new(&file).layers(layers));
        let actual = planes(&image.unwrap_or_else(|why| panic!("{what}: {why}")));
        let expected = openjpeg::decode_layers(&path, 0, layers).unwrap();
        assert_eq!(compare(&actual, &expected, lossy.into()), Ok(()), "{what}, {layers} layers");
    }
}

#[test]
fn lossless_files_give_the_originals() {
    check_each(part1_cases().into_iter().filter(|case| case.qstep.is_none()), |case| {
        let image = decoder(Backend::Cpu).decode(&read(case))?;
        Ok(compare(&planes(&image), &case.original(), 0)?)
    });
}

#[test]
fn every_combination_of_modes_agrees_with_openjpeg() {
    for modes in 0..64 {
        let what = format!("modes {modes:#x}");
        check_coded("rgb16", false, &what, |parameters| parameters.mode = modes);
        check_coded("part1-rgb8", true, &what, |parameters| parameters.mode = modes);
    }
}

#[test]
fn every_block_shape_agrees_with_openjpeg() {
    for (name, shape) in [
        ("blocks-1024x4", [1024, 4]),
        ("blocks-4x1024", [4, 1024]),
        ("part1-rgb8", [4, 4]),
        ("part1-grey12-signed", [8, 16]),
        ("rgb8-lossless", [128, 32]),
    ] {
        check_coded(name, false, name, |parameters| {
            [parameters.cblockw_init, parameters.cblockh_init] = shape;
        });
    }
}

#[test]
fn a_wrong_segmentation_symbol_is_damage() {
    let sandbox = Sandbox::with(&[]);
    let marked = |parameters: &mut opj_cparameters_t| parameters.mode = SEGMENT_MARKS;
    let original = named("noise-grey16").original();
    openjpeg::encode_with(&original, 0, false, &[], marked, &sandbox.path("marked.j2c"));
    let mut file = sandbox.read("marked.j2c");
    let middle = file.len() / 2;
    file[middle] ^= 0x55;
    let error = decoder(Backend::Cpu).decode(&file).unwrap_err();
    assert!(error.to_string().contains("segmentation symbol"), "{error}");
    assert!(error.offset().is_some_and(|at| at <= middle as u64));
}

#[test]
fn auto_runs_them_on_the_cpu_and_says_so() {
    let (classic, ht) = (read(&named("part1-rgb8")), read(&named("rgb8-tile64")));
    let mut auto = Decoder::new(DecoderOptions::default().profile(true)).unwrap();
    let expected = auto.decode(&classic).unwrap();
    let report = auto.report().unwrap();
    assert_eq!((report.backend, &*report.route_reason), (RanOn::Cpu, "classic_blocks"));
    assert!(report.classic_dispatch_count > 0 && report.ht_dispatch_count == 0);
    if !has_cuda() {
        return;
    }
    assert_eq!(auto.decode_to_device(&classic).unwrap().to_host().unwrap(), expected);
    assert_eq!(auto.report().unwrap().residency, Residency::CpuStagedCudaUpload);

    // The same file, with its coding style in the tile's header and HT blocks in the main one.
    let find = |marker: u8| classic.windows(2).position(|pair| pair == [0xFF, marker]).unwrap();
    let (cod, sot) = (find(0x52), find(0x90));
    let mut disguised =
        [&classic[..sot + 12], &classic[cod..cod + 14], &classic[sot + 12..]].concat();
    disguised[cod + 12] = 0x40;
    disguised[sot + 6..sot + 10].fill(0);

    let files = [&classic, &ht, &disguised];
    let on_device = auto.decode_batch_to_device(files);
    let report = auto.report().unwrap();
    assert_eq!((report.backend, &*report.route_reason), (RanOn::Cuda, "classic_on_cpu"));
    let on_host: Vec<_> = on_device.into_iter().map(|image| image.unwrap().to_host()).collect();
    assert_eq!(on_host, decoder(Backend::Cpu).decode_batch([&classic, &ht, &classic]));

    let mut on_cuda = decoder(Backend::Cuda).decode_batch(files);
    assert_eq!(on_cuda.remove(1), on_host[1]);
    for error in on_cuda.into_iter().map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("Part 1"), "{error}");
    }
}
