//! Times decoding on a GPU with the pixels left there, for the `wgpu` part of `scripts/gpu-check`.
//!
//! Usage: wgpu FOLDER IMAGES_PER_CALL wgpu|cuda
//!
//! It prints microseconds per image: the wall time of plain calls, and then what the reports of
//! profiled calls say.

#[path = "support/files.rs"]
mod files;

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use htscope::{Backend, DecodeReport, Decoder, DecoderOptions};

type Outcome<T> = Result<T, Box<dyn Error>>;
type Key = (&'static str, fn(&DecodeReport) -> Option<u64>);

const WARM_UP_CALLS: usize = 3;
const CALLS: usize = 9;
const KEYS: [Key; 3] = [
    ("profiled", |report| Some(report.wall_total_us)),
    ("busy", |report| report.gpu_busy_us),
    ("kernel", |report| report.gpu_kernel_us),
];
/// These stages' times are read in nanoseconds, since some last only a few microseconds.
const STAGES: [&str; 5] = ["payload_upload", "job_upload", "ht_cleanup", "idwt", "status_d2h"];

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The wall time and any report of each warm call. The last call's pixels are checked.
fn calls(
    decoder: &mut Decoder,
    files: &[Vec<u8>],
    images: usize,
) -> Outcome<Vec<(f64, Option<DecodeReport>)>> {
    let mut calls = Vec::new();
    for number in 1..=WARM_UP_CALLS + CALLS {
        let start = Instant::now();
        let outputs = decoder.decode_batch_to_device(files.iter().cycle().take(images));
        calls.push((start.elapsed().as_secs_f64() * 1e6, decoder.report().cloned()));
        let outputs = Result::<Vec<_>, _>::from_iter(outputs)?;
        if number < WARM_UP_CALLS + CALLS {
            continue;
        }
        let mut on_cpu = Decoder::new(DecoderOptions::default().backend(Backend::Cpu))?;
        for (image, file) in outputs.iter().zip(files.iter().cycle()).step_by(7) {
            if image.to_host()? != on_cpu.decode(file)? {
                return Err("the pixels are not the CPU's".into());
            }
        }
    }
    Ok(calls.split_off(WARM_UP_CALLS))
}

fn main() -> Outcome<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    let [folder, images, backend] = &arguments[..] else {
        eprintln!("skipped: scripts/gpu-check runs this as FOLDER IMAGES_PER_CALL wgpu|cuda");
        return Ok(());
    };
    let (files, images) = (files::read(Path::new(folder))?, images.parse::<usize>()?);
    let mut decoder = Decoder::new(DecoderOptions::default().backend(backend.parse()?))?;
    let key = |name, times| format!(" {name}_us={:.4}", median(times) / images as f64);
    let plain = calls(&mut decoder, &files, images)?.into_iter().map(|(wall, _)| wall);
    let mut line = format!("backend={backend} images={images}") + &key("wall", plain.collect());
    decoder.set_profile(true);
    let reports =
        Vec::from_iter(calls(&mut decoder, &files, images)?.into_iter().flat_map(|it| it.1));
    if let Some(fault) = reports.iter().find_map(|report| report.timing_error.clone()) {
        return Err(fault.into());
    }
    for (name, value) in KEYS {
        line += &key(name, reports.iter().filter_map(value).map(|it| it as f64).collect());
    }
    for stage in STAGES {
        let own = reports.iter().flat_map(|it| &it.activities).filter(|it| it.name == stage);
        line += &key(stage, own.map(|it| it.device_ns as f64 / 1e3).collect());
    }
    println!("{line}");
    Ok(())
}
