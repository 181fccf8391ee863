//! Criterion benchmarks of whole decodes and encodes and of each stage alone, on each backend.
//!
//! `HTSCOPE_BENCH_INPUT` names a file, or a folder to take as one batch. Its pixels are what is
//! encoded, both without loss and with.

#[path = "support/files.rs"]
mod files;

use std::path::PathBuf;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput, criterion_group, criterion_main};
use htscope::{
    Backend, DecodeReport, Decoder, DecoderOptions, EncodeReport, Encoder, EncoderOptions, Pixels,
    Rate,
};

/// Reports have whole microseconds, so a small default picture is decoded many times in a batch.
const DEFAULT_COPIES: usize = 64;

type Stage<Report> = (&'static str, fn(&Report) -> u64);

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
    group: &mut BenchmarkGroup<WallTime>,
    stages: &[Stage<Report>],
    mut run: impl FnMut(fn(&Report) -> u64) -> u64,
) {
    for &(stage, microseconds) in stages {
        if run(microseconds) == 0 {
            eprintln!("skipped {stage}: the stage does not run for this input");
            continue;
        }
        group.bench_function(stage, |bencher| {
            bencher.iter_custom(|runs| {
                Duration::from_micros((0..runs).map(|_| run(microseconds)).sum())
            })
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

fn decoding(criterion: &mut Criterion) {
    let inputs = inputs();
    for (name, backend) in backends() {
        let options = DecoderOptions::default().backend(backend);
        let mut group = criterion.benchmark_group(format!("decode/{name}"));
        let mut decoder = Decoder::new(options.clone()).unwrap();
        let bytes = inputs.iter().map(|file| decoder.format_of(file).unwrap().byte_len());
        group.throughput(Throughput::Bytes(bytes.sum()));
        group.bench_function("whole", |bencher| {
            bencher.iter(|| decode(&mut decoder, backend, &inputs))
        });

        let mut decoder = Decoder::new(options.clone().profile(true)).unwrap();
        group.bench_function("whole_profiled", |bencher| {
            bencher.iter(|| decode(&mut decoder, backend, &inputs))
        });

        let mut decoder = Decoder::new(options.profile(true).unfused(true)).unwrap();
        time_stages(&mut group, &DECODE_STAGES, |microseconds| {
            decode(&mut decoder, backend, &inputs);
            microseconds(decoder.report().unwrap())
        });
        group.finish();
    }
}

fn encoding(criterion: &mut Criterion) {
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
        let encode = |encoder: &mut Encoder| {
            let files = encoder.encode_batch(pixels.iter().cloned());
            files.into_iter().for_each(|file| drop(file.unwrap()));
        };
        let bytes = inputs.iter().map(|file| decoder.format_of(file).unwrap().byte_len()).sum();

        for (loss, rate) in ENCODE_RATES {
            let options = EncoderOptions::default().backend(backend).rate(rate);
            let mut group = criterion.benchmark_group(format!("encode/{name}/{loss}"));
            group.throughput(Throughput::Bytes(bytes));
            for (whole, profile) in [("whole", false), ("whole_profiled", true)] {
                let mut encoder = Encoder::new(options.clone().profile(profile)).unwrap();
                group.bench_function(whole, |bencher| bencher.iter(|| encode(&mut encoder)));
            }
            let mut encoder = Encoder::new(options.profile(true).unfused(true)).unwrap();
            time_stages(&mut group, &ENCODE_STAGES, |microseconds| {
                encode(&mut encoder);
                microseconds(encoder.report().unwrap())
            });
            group.finish();
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(500));
    targets = decoding, encoding
}
criterion_main!(benches);
