//! The wgpu backend against the CPU, on whatever adapter comes first.

use htscope::{
    Backend, Decoder, DecoderOptions, DeviceBuffer, Encoder, EncoderOptions, Error, ErrorKind,
    HostBuffer, Image, Layout, RanOn, Request, Residency, Result, TranscodeOptions, Transcoder,
    Wavelet, inspect,
};

use crate::damage::{seed_files, small_decoder};
use crate::support::cases::{Case, ht_cases, named, refined_cases};
use crate::support::mutation::mutated;
use crate::support::pixels::Random;
use crate::support::{check_each, compare, decoder, has_wgpu, planes, read, sweeps};

fn cases() -> Vec<Case> {
    [ht_cases(), refined_cases()].concat()
}

/// The 9/7 wavelet can round the other way where a driver does not fuse multiply-adds.
fn agree(ours: &Image, expected: &Image, file: &[u8]) -> std::result::Result<(), String> {
    let is_exact = inspect(file).is_ok_and(|info| info.wavelet == Wavelet::Reversible53);
    assert_eq!(ours.format(), expected.format());
    compare(&planes(&planar(ours)), &planes(&planar(expected)), u32::from(!is_exact))
}

fn planar(image: &Image) -> Image {
    let mut format = image.format().clone();
    if std::mem::replace(&mut format.layout, Layout::Planar) == Layout::Planar {
        return image.clone();
    }
    let (bytes, count) = (format.bytes_per_sample(), format.components.len());
    let plane = |first| image.as_bytes().chunks(bytes).skip(first).step_by(count).flatten();
    let mut planar = Image::new(format).unwrap();
    planar.as_bytes_mut().copy_from_slice(&Vec::from_iter((0..count).flat_map(plane).copied()));
    planar
}

#[test]
fn a_batch_of_every_case_gives_the_cpus_pixels_fused_or_not_and_on_either_side() {
    if !has_wgpu() {
        return;
    }
    let files = Vec::from_iter(cases().iter().map(read));
    for (layout, unfused) in [(Layout::Planar, false), (Layout::Interleaved, true)] {
        let options = DecoderOptions::default().layout(layout).unfused(unfused);
        let [mut cpu, mut wgpu] = [Backend::Cpu, Backend::Wgpu]
            .map(|it| Decoder::new(options.clone().backend(it)).unwrap());
        let (expected, on_host) = (cpu.decode_batch(&files), wgpu.decode_batch(&files));
        let on_device = wgpu.decode_batch_to_device(&files);
        let mut all = expected.iter().zip(on_host).zip(on_device).zip(&files);
        check_each(cases(), |_| {
            let (((expected, on_host), on_device), file) = all.next().unwrap();
            assert_eq!(on_device.and_then(|image| image.to_host()), on_host);
            match expected {
                Ok(expected) => agree(&on_host?, expected, file)?,
                Err(refusal) => assert_eq!(on_host.as_ref(), Err(refusal)),
            }
            Ok(())
        });
    }
}

/// Alone, an image gets the shaders for its own kind of block.
#[test]
fn regions_of_single_images_give_the_cpus_pixels() {
    if !has_wgpu() {
        return;
    }
    let options = DecoderOptions::default();
    let mut random = Random(17);
    for (layout, first) in [(Layout::Planar, 0), (Layout::Interleaved, 1)] {
        let [mut cpu, mut wgpu] = [Backend::Cpu, Backend::Wgpu]
            .map(|backend| Decoder::new(options.clone().layout(layout).backend(backend)).unwrap());
        check_each(sweeps::sampled(cases().into_iter().skip(first), 3), |case| {
            let (file, [width, height]) = (read(case), case.size);
            let (x, y) = (random.below(width), random.below(height));
            let (across, down) = (1 + random.below(width - x), 1 + random.below(height - y));
            let (whole, reduce) = (Request::new(&file), random.below(3) as u8);
            for request in [whole, whole.region(x, y, across, down).reduce(reduce)] {
                match cpu.decode(request) {
                    Ok(expected) => agree(&wgpu.decode(request)?, &expected, &file)?,
                    Err(refusal) => assert_eq!(wgpu.decode(request), Err(refusal)),
                }
            }
            Ok(())
        });
    }
}

#[test]
fn damaged_files_get_the_cpus_verdicts() {
    if !has_wgpu() {
        return;
    }
    let count = sweeps::random_cases("HTSCOPE_MUTATIONS", 32, 160);
    let mut seeds = seed_files();
    seeds.retain(|(name, _)| !name.starts_with("part1"));
    seeds.push(("refined", read(&named("refined-noise16"))));
    let (mut faulty_blocks, mut beyond) = (0, 0);
    for partial in [false, true] {
        let [mut cpu, mut wgpu] =
            [Backend::Cpu, Backend::Wgpu].map(|it| small_decoder(it, partial));
        for (name, file) in &seeds {
            let mut batch = Vec::from_iter((0..count).map(|it| mutated(file, &mut Random(it))));
            batch.push(file.clone());
            let pairs = wgpu.decode_batch(&batch).into_iter().zip(cpu.decode_batch(&batch));
            for (number, (pair, file)) in pairs.zip(&batch).enumerate() {
                match pair {
                    // A changed header can announce Part 1, or an image that only the CPU has room for.
                    (Err(ours), expected)
                        if is_beyond_wgpu(&ours) && Err(&ours) != expected.as_ref() =>
                    {
                        beyond += 1
                    }
                    (Ok(ours), Ok(expected)) => {
                        assert_eq!(ours.loss(), expected.loss(), "{name} {number}");
                        agree(&ours, &expected, file)
                            .unwrap_or_else(|it| panic!("{name} {number}: {it}"));
                    }
                    (ours, expected) => {
                        let refusal = ours.err();
                        assert_eq!(refusal, expected.err(), "{name} {number}");
                        faulty_blocks +=
                            usize::from(refusal.unwrap().to_string().contains("code-block"));
                    }
                }
            }
        }
    }
    assert!(faulty_blocks > 0 && beyond < count, "{faulty_blocks} faulty blocks, {beyond} beyond");
}

fn is_beyond_wgpu(error: &Error) -> bool {
    error.kind() == ErrorKind::Limit || error.to_string().contains("code-blocks on wgpu")
}

#[test]
fn the_callers_host_memory_keeps_the_bytes_between_rows_and_streams_work() {
    if !has_wgpu() {
        return;
    }
    let file = read(&named("size-17x15"));
    let [expected, ours] = [Backend::Cpu, Backend::Wgpu].map(|backend| {
        let mut bytes = vec![0xA5; 3 * 15 * 23];
        decoder(backend).decode_into(&file, HostBuffer::new(&mut bytes).row_pitch(23)).unwrap();
        bytes
    });
    assert_eq!(ours, expected);

    let (expected, mut stream) =
        (decoder(Backend::Cpu).decode(&file).unwrap(), decoder(Backend::Wgpu).stream_to_device(3));
    let mut batches =
        Vec::from_iter((0..8).filter_map(|_| stream.submit([file.clone(), file.clone()])));
    batches.extend(std::iter::from_fn(|| stream.receive()));
    // The images outlive their decoder.
    drop(stream);
    let images = Vec::from_iter(batches.into_iter().flat_map(|batch| batch.results));
    assert_eq!(images.len(), 16);
    assert!(images.into_iter().all(|image| image.unwrap().to_host().unwrap() == expected));
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("it has to be refused");
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(words), "{error}");
}

#[test]
fn what_wgpu_cannot_do_is_refused_by_name() {
    assert_refused(
        Encoder::new(EncoderOptions::default().backend(Backend::Wgpu)),
        "encoding on wgpu",
    );
    let transcoder = Transcoder::new(TranscodeOptions::default().backend(Backend::Wgpu));
    assert_refused(transcoder, "transcoding on wgpu");
    if !has_wgpu() {
        return;
    }
    let (mut wgpu, [ht, part1]) =
        (decoder(Backend::Wgpu), ["grey8", "part1-rgb8"].map(|it| read(&named(it))));
    let mut mixed = wgpu.decode_batch_to_device([&ht, &part1]);
    assert_refused(mixed.remove(1), "Part 1 (classic) code-blocks on wgpu");
    let image = mixed.remove(0).unwrap();
    assert_eq!((image.backend(), image.device_ptr()), (RanOn::Wgpu, 0));
    assert_refused(image.try_device_ptr(), "raw pointers");
    assert_refused(image.try_clone(), "within the GPU on wgpu");
    let mut encoder = Encoder::new(EncoderOptions::default()).unwrap();
    assert_refused(encoder.encode(&image), "encoding from there");
    // SAFETY: it is refused before anything is done with the address.
    let mut buffer = unsafe { DeviceBuffer::from_raw(256, 1 << 20, std::ptr::null_mut()) };
    assert_refused(wgpu.decode_into_device(&ht, &mut buffer), "raw pointers");

    let absent = Decoder::new(DecoderOptions::default().backend(Backend::Wgpu).device(99));
    assert_eq!(absent.unwrap_err().kind(), ErrorKind::WgpuUnavailable);
}

#[test]
fn a_report_has_a_device_time_for_each_pass() {
    if !has_wgpu() {
        return;
    }
    let options = DecoderOptions::default().backend(Backend::Wgpu).profile(true);
    let (mut wgpu, file) = (Decoder::new(options.clone()).unwrap(), read(&named("refined-rgb8")));
    wgpu.decode(&file).unwrap();
    let report = wgpu.report().unwrap().clone();
    assert_eq!((report.backend, report.timing_error), (RanOn::Wgpu, None));
    let mut stages = Vec::from_iter(report.launches.iter().map(|launch| &*launch.stage));
    stages.dedup();
    let uploads = ["table_upload", "payload_upload", "job_upload"];
    let rest = ["ht_cleanup", "ht_refine", "idwt", "output_d2h", "status_d2h"];
    assert_eq!(stages, [&uploads[..], &rest].concat());
    let kernels = report.launches.iter().filter(|launch| launch.grid.is_some()).count();
    assert_eq!((report.dispatch_count, report.ht_dispatch_count), (kernels as u64, 4));
    assert!(report.launches.is_sorted_by(|a, b| a.start_ns + a.duration_ns <= b.start_ns + 1));
    let (first, last) = (&report.launches[0], report.launches.last().unwrap());
    assert!(first.start_ns >= first.submitted_ns);
    assert!(last.start_ns + last.duration_ns <= 1000 * (report.wall_total_us + 1));
    assert!(report.ht_refine_us > 0 && report.gpu_busy_us <= Some(report.wall_total_us));
    assert!(report.verdict.is_some());

    wgpu.decode_to_device(&file).unwrap();
    let report = wgpu.report().unwrap();
    let seen = (report.residency, report.table_upload_us, report.output_d2h_us);
    assert_eq!(seen, (Residency::WgpuResidentDecode, 0, 0));

    let mut unfused = Decoder::new(options.unfused(true)).unwrap();
    unfused.decode(&file).unwrap();
    let report = unfused.report().unwrap();
    assert!(report.fused.is_empty() && report.dequant_us * report.mct_us * report.store_us > 0);
}
