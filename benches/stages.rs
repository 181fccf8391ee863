//! Criterion benchmarks of whole decodes and encodes and of each stage alone, on each backend.
//!
//! `HTSCOPE_BENCH_INPUT` names a file, or a folder to take as one batch. Its pixels are what is
//! encoded, both without loss and with.

#[path = "support/files.rs"]
mod files;
#[path = "support/reported_time.rs"]
mod reported_time;

use std::path::PathBuf;
use std::time::Duration;

use criterion::measurement::Measurement;
use criterion::{BenchmarkGroup, Criterion, Throughput, criterion_group, criterion_main};
use htscope::{
    Backend, DecodeReport, Decoder, DecoderOptions, EncodeReport, Encoder, EncoderOptions, Pixels,
    Rate,
};
use reported_time::ReportedTime;

/// Reports have whole microseconds, so a small default picture is decoded many times in a batch.
const DEFAULT_COPIES: usize = 64;

type Stage<Report> = (&'static str, fn(&Report) -> u64);

/// The time in which the GPU ran a kernel or a copy.
const DECODE_DEVICE: Stage<DecodeReport> = ("device", |report| report.gpu_busy_us.unwrap_or(0));
const ENCODE_DEVICE: Stage<EncodeReport> = ("device", |report| report.gpu_busy_us.unwrap_or(0));

const DECODE_STAGES: [Stage<DecodeReport>; 10] = [
    ("parse", |report| report.parse_us),
    ("plan", |report| report.plan_us),
    ("flatten", |report| report.flatten_us),
    ("h2d", |report| report.h2d_us),
    ("ht_cleanup", |report| report.ht_cleanup_us),
    ("ht_refine", |report| report.ht_refine_us),
    ("dequant", |report| report.dequant_us),
    ("idwt", |report| report.idwt_us),
    ("mct", |report| report.mct_us),
    ("store", |report| report.store_us),
];

const ENCODE_STAGES: [Stage<EncodeReport>; 6] = [
    ("deinterleave", |report| report.deinterleave_us),
    ("mct", |report| report.mct_us),
    ("dwt", |report| report.dwt_us),
    ("quantize", |report| report.quantize_us),
    ("ht_encode", |report| report.ht_encode_us),
    ("packetize", |report| report.packetize_us),
];

const WHOLE_CALLS: [(&str, bool); 2] = [("whole", false), ("whole_profiled", true)];
const ENCODE_RATES: [(&str, Rate); 2] = [("lossless", Rate::Lossless), ("lossy", Rate::Step(0.02))];

fn inputs() -> Vec<Vec<u8>> {
    let (path, copies) = match std::env::var_os("HTSCOPE_BENCH_INPUT") {
        Some(path) => (PathBuf::from(path), 1),
        None => (PathBuf::from("testdata/rgb8-lossy.j2c"), DEFAULT_COPIES),
    };
    vec![files::read(&path).unwrap(); copies].concat()
}

fn backends() -> Vec<(&'static str, Backend)> {
    match htscope::devices() {
        Ok(_) => vec![("cpu", Backend::Cpu), ("cuda", Backend::Cuda)],
        Err(error) => {
            eprintln!("skipped the CUDA benchmarks: {error}");
            vec![("cpu", Backend::Cpu)]
        }
    }
}

/// `run` does the whole operation, and reads a stage's microseconds from its report.
fn time_stages<Report>(
    group: &mut BenchmarkGroup<ReportedTime>,
    stages: &[Stage<Report>],
    mut run: impl FnMut(fn(&Report) -> u64) -> u64,
) {
    for &(stage, microseconds) in stages {
        if run(microseconds) == 0 {
            eprintln!("skipped {stage}: the stage does not run for this input");
            continue;
        }
        group.bench_function(stage, |bencher| {
            bencher.iter(|| ReportedTime::advance(run(microseconds)))
        });
    }
}

fn decode(decoder: &mut Decoder, backend: Backend, inputs: &[Vec<u8>]) {
    if backend == Backend::Cuda {
        decoder.decode_batch_to_device(inputs).into_iter().for_each(|image| drop(image.unwrap()));
    } else {
        decoder.decode_batch(inputs).into_iter().for_each(|image| decoder.recycle(image.unwrap()));
    }
}

fn pixel_bytes(inputs: &[Vec<u8>]) -> Throughput {
    let decoder = Decoder::new(DecoderOptions::default()).unwrap();
    Throughput::Bytes(inputs.iter().map(|file| decoder.format_of(file).unwrap().byte_len()).sum())
}

fn whole_decodes(criterion: &mut Criterion) {
    let inputs = inputs();
    for (name, backend) in backends() {
        let mut group = criterion.benchmark_group(format!("decode/{name}"));
        group.throughput(pixel_bytes(&inputs));
        for (whole, profile) in WHOLE_CALLS {
            let options = DecoderOptions::default().backend(backend).profile(profile);
            let mut decoder = Decoder::new(options).unwrap();
            group.bench_function(whole, |it| it.iter(|| decode(&mut decoder, backend, &inputs)));
        }
    }
}

fn decode_stages(criterion: &mut Criterion<ReportedTime>) {
    let inputs = inputs();
    for (name, backend) in backends() {
        let mut group = criterion.benchmark_group(format!("decode/{name}"));
        group.throughput(pixel_bytes(&inputs));
        for (stages, unfused) in [(&[DECODE_DEVICE][..], false), (&DECODE_STAGES, true)] {
            let options = DecoderOptions::default().backend(backend).profile(true);
            let mut decoder = Decoder::new(options.unfused(unfused)).unwrap();
            time_stages(&mut group, stages, |microseconds| {
                decode(&mut decoder, backend, &inputs);
                microseconds(decoder.report().unwrap())
            });
        }
    }
}

/// Gives `bench` a group, options and pixels for each backend and rate.
fn for_each_encode<M: Measurement>(
    criterion: &mut Criterion<M>,
    bench: impl Fn(&mut BenchmarkGroup<M>, EncoderOptions, &[Pixels]),
) {
    let inputs = inputs();
    for (name, backend) in backends() {
        // The pixels start where the backend works.
        let mut decoder = Decoder::new(DecoderOptions::default().backend(backend)).unwrap();
        let (surfaces, images);
        let pixels: Vec<Pixels> = if backend == Backend::Cuda {
            surfaces = decoder.decode_batch_to_device(&inputs);
            surfaces.iter().map(|surface| surface.as_ref().unwrap().into()).collect()
        } else {
            images = decoder.decode_batch(&inputs);
            images.iter().map(|image| image.as_ref().unwrap().into()).collect()
        };
        for (loss, rate) in ENCODE_RATES {
            let mut group = criterion.benchmark_group(format!("encode/{name}/{loss}"));
            group.throughput(pixel_bytes(&inputs));
            bench(&mut group, EncoderOptions::default().backend(backend).rate(rate), &pixels);
        }
    }
}

fn encode(encoder: &mut Encoder, pixels: &[Pixels]) {
    encoder.encode_batch(pixels.iter().cloned()).into_iter().for_each(|file| drop(file.unwrap()));
}

fn whole_encodes(criterion: &mut Criterion) {
    for_each_encode(criterion, |group, options, pixels| {
        for (whole, profile) in WHOLE_CALLS {
            let mut encoder = Encoder::new(options.clone().profile(profile)).unwrap();
            group.bench_function(whole, |bencher| bencher.iter(|| encode(&mut encoder, pixels)));
        }
    });
}

fn encode_stages(criterion: &mut Criterion<ReportedTime>) {
    for_each_encode(criterion, |group, options, pixels| {
        for (stages, unfused) in [(&[ENCODE_DEVICE][..], false), (&ENCODE_STAGES, true)] {
            let mut encoder = Encoder::new(options.clone().profile(true).unfused(unfused)).unwrap();
            time_stages(group, stages, |microseconds| {
                encode(&mut encoder, pixels);
                microseconds(encoder.report().unwrap())
            });
        }
    });
}

fn configured() -> Criterion {
    Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(500))
}

criterion_group! {
    name = wall_time;
    config = configured();
    targets = whole_decodes, whole_encodes
}
criterion_group! {
    name = stage_and_device_time;
    config = configured().with_measurement(ReportedTime);
    targets = decode_stages, encode_stages
}
criterion_main!(wall_time, stage_and_device_time);
