//! Part 1 code-blocks against OpenJPEG, and where they run.

use htscope::{
    Backend, DecodeReport, Decoder, DecoderOptions, ErrorKind, RanOn, Request, Residency,
};
use openjpeg_sys::opj_cparameters_t;

use crate::support::cases::{named, part1_cases};
use crate::support::command::Sandbox;
use crate::support::mutation::mutated;
use crate::support::pixels::Random;
use crate::support::{backends, check_each, compare, decoder, has_cuda, openjpeg, planes, read};

const BYPASS: i32 = 0x01;
const TERMINATE_ALL: i32 = 0x04;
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
    let file = sandbox.read("coded.j2c");
    let requests = [1, 2, 3].map(|layers| Request::new(&file).layers(layers));
    let on_cpu = decoder(Backend::Cpu).decode_batch(requests);
    for (layers, image) in (1..).zip(&on_cpu) {
        let actual = planes(image.as_ref().unwrap_or_else(|why| panic!("{what}: {why}")));
        let expected = openjpeg::decode_layers(&path, 0, layers).unwrap();
        assert_eq!(compare(&actual, &expected, lossy.into()), Ok(()), "{what}, {layers} layers");
    }
    if has_cuda() {
        assert!(decoder(Backend::Cuda).decode_batch(requests) == on_cpu, "{what}, on CUDA");
    }
}

/// Noise, coded in these modes with no wavelet, so that nearly all its bytes are those of blocks.
fn noise_in(modes: i32) -> Vec<u8> {
    let (sandbox, original) = (Sandbox::with(&[]), named("noise-grey16").original());
    let adjust = |parameters: &mut opj_cparameters_t| parameters.mode = modes;
    openjpeg::encode_with(&original, 0, false, &[], adjust, &sandbox.path("noise.j2c"));
    sandbox.read("noise.j2c")
}

fn route_of(decoder: &Decoder) -> (RanOn, &str) {
    let DecodeReport { backend, route_reason, .. } = decoder.report().unwrap();
    (*backend, route_reason)
}

#[test]
fn lossless_files_give_the_originals() {
    check_each(part1_cases().into_iter().filter(|case| case.qstep.is_none()), |case| {
        for backend in backends() {
            compare(&planes(&decoder(backend).decode(&read(case))?), &case.original(), 0)?;
        }
        Ok(())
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
    let mut file = noise_in(SEGMENT_MARKS);
    let middle = file.len() / 2;
    file[middle] ^= 0x55;
    let error = decoder(Backend::Cpu).decode(&file).unwrap_err();
    assert!(error.to_string().contains("segmentation symbol"), "{error}");
    assert!(error.offset().is_some_and(|at| at <= middle as u64));
    if has_cuda() {
        assert_eq!(decoder(Backend::Cuda).decode(&file), Err(error));
    }
}

#[test]
fn damaged_blocks_give_the_same_on_both_backends() {
    if !has_cuda() {
        return;
    }
    let mut files = Vec::new();
    for file in [0, BYPASS, TERMINATE_ALL, BYPASS | SEGMENT_MARKS].map(noise_in) {
        // A carry that no encoder writes, the largest that is no marker, and a marker.
        for (step, after_ff) in (1..=6).zip([0x80, 0x8F, 0x90].into_iter().cycle()) {
            let mut damaged = file.clone();
            damaged[file.len() * step / 7..][..2].copy_from_slice(&[0xFF, after_ff]);
            files.push(damaged);
        }
    }
    let layered = read(&named("part1-rgb8"));
    files.extend((0..32).map(|seed| mutated(&layered, &mut Random(seed))));
    for allow_partial in [false, true] {
        let [on_cpu, on_cuda] = [Backend::Cpu, Backend::Cuda].map(|backend| {
            let options = DecoderOptions::default().backend(backend).max_memory(16 << 20);
            Decoder::new(options.allow_partial(allow_partial)).unwrap().decode_batch(&files)
        });
        assert!(on_cpu.iter().flatten().count() > files.len() / 2);
        for (number, (expected, actual)) in on_cpu.iter().zip(&on_cuda).enumerate() {
            // Damage can make the image too large for a GPU.
            let is_refused = actual.as_ref().is_err_and(|error| error.kind() == ErrorKind::Limit);
            assert!(is_refused || actual == expected, "file {number}");
        }
    }
}

#[test]
fn both_coders_share_a_batch_and_its_wavelet_kernels() {
    if !has_cuda() {
        return;
    }
    let (classic, ht) = (read(&named("part1-rgb8")), read(&named("rgb8-tile64")));
    // The same file, with its coding style in the tile's header and HT blocks in the main one.
    let find = |marker: u8| classic.windows(2).position(|pair| pair == [0xFF, marker]).unwrap();
    let (cod, sot) = (find(0x52), find(0x90));
    let mut disguised =
        [&classic[..sot + 12], &classic[cod..cod + 14], &classic[sot + 12..]].concat();
    disguised[cod + 12] = 0x40;
    disguised[sot + 6..sot + 10].fill(0);

    let mut cuda = decoder(Backend::Cuda);
    cuda.set_profile(true);
    let expected = decoder(Backend::Cpu).decode_batch([&classic, &ht, &classic]);
    assert_eq!(cuda.decode_batch([&classic, &ht, &disguised]), expected);
    let report = cuda.report().unwrap();
    assert_eq!((report.ht_dispatch_count, report.classic_dispatch_count), (2, 2));

    cuda.decode(&classic).unwrap();
    let report = cuda.report().unwrap();
    assert_eq!((report.ht_dispatch_count, report.classic_dispatch_count), (0, 2));
    assert!(report.classic_tier1_us > Some(0) && report.classic_us == 0);
}

#[test]
fn more_blocks_than_the_gpu_has_room_for_share_warps() {
    if !has_cuda() {
        return;
    }
    let files = Vec::from_iter(part1_cases().iter().map(read));
    let batch = || files.iter().cycle().take(150);
    let mut cuda = decoder(Backend::Cuda);
    cuda.set_profile(true);
    assert!(cuda.decode_batch(batch()) == decoder(Backend::Cpu).decode_batch(batch()));
    let report = cuda.report().unwrap();
    let passes = report.launches.iter().filter(|launch| launch.name == "classic_passes");
    let threads: u32 = passes.map(|it| it.grid.unwrap()[0] * it.block.unwrap()[0]).sum();
    assert!(u64::from(threads / 32) < report.block_count / 2);
}

#[test]
fn auto_sends_them_to_the_gpu_at_smaller_sizes_than_ht() {
    let (classic, ht) = (noise_in(0), read(&named("noise-grey16")));
    let mut auto = Decoder::new(DecoderOptions::default().profile(true)).unwrap();
    let expected = auto.decode(&classic).unwrap();
    assert_eq!(route_of(&auto), (RanOn::Cpu, "small"));
    let report = auto.report().unwrap();
    assert!(report.classic_dispatch_count > 0 && report.ht_dispatch_count == 0);
    if !has_cuda() {
        return;
    }
    assert_eq!(auto.decode_to_device(&classic).unwrap().to_host().unwrap(), expected);
    assert_eq!(auto.report().unwrap().residency, Residency::CudaResidentDecode);

    let count = 120_000usize.div_ceil(classic.len());
    auto.decode_batch(vec![&ht; count]);
    assert_eq!(route_of(&auto), (RanOn::Cpu, "small"));
    auto.decode_batch(vec![&classic; count]);
    assert_eq!(route_of(&auto), (RanOn::Cuda, "large"));
}

#[test]
fn auto_leaves_to_the_cpu_what_needs_too_much_memory_on_the_gpu() {
    if !has_cuda() {
        return;
    }
    let (large, small) = (read(&named("rgb8-lossless")), read(&named("size-17x15")));
    let expected = decoder(Backend::Cpu).decode_batch([&large, &small]);
    let options = DecoderOptions::default().profile(true);
    let options = options.max_memory(7 * expected[0].as_ref().unwrap().format().byte_len());
    let mut cuda = Decoder::new(options.clone().backend(Backend::Cuda)).unwrap();
    assert_eq!(cuda.decode(&large).unwrap_err().kind(), ErrorKind::Limit);

    let mut auto = Decoder::new(options).unwrap();
    let on_device = auto.decode_batch_to_device([&large, &small]);
    assert_eq!(route_of(&auto), (RanOn::Cuda, "largest_on_cpu"));
    assert_eq!(Vec::from_iter(on_device.iter().flatten().map(|it| it.to_host())), expected);
    auto.decode_to_device(&large).unwrap();
    assert_eq!(route_of(&auto), (RanOn::Cpu, "too_large"));
    assert_eq!(auto.report().unwrap().residency, Residency::CpuStagedCudaUpload);
}
