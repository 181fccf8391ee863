//! Criterion benchmarks of whole decodes and of each stage alone, on each backend that is present.
//!
//! `HTSCOPE_BENCH_INPUT` names a file, or a folder to take as one batch.

#[path = "support/files.rs"]
mod files;

use std::path::PathBuf;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use htscope::{Backend, DecodeReport, Decoder, DecoderOptions};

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
        for (stage, microseconds) in DECODE_STAGES {
            let mut stage_time = || {
                decode(&mut decoder, backend, &inputs);
                Duration::from_micros(microseconds(decoder.report().unwrap()))
            };
            if stage_time().is_zero() {
                eprintln!("skipped decode/{name}/{stage}: the stage does not run for this input");
                continue;
            }
            group.bench_function(stage, |bencher| {
                bencher.iter_custom(|runs| (0..runs).map(|_| stage_time()).sum())
            });
        }
        group.finish();
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(500));
    targets = decoding
}
criterion_main!(benches);
