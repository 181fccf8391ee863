//! Makes the codec calls of one run, the way a program that reuses its codec would.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use htscope::{
    ActivityTime, Backend, BatchLimits, DecodeReport, Decoder, EncodeReport, Encoder,
    EncoderOptions, Error, ErrorKind, HostSlice, Launch, Pixels, RanOn, Remedy, Result, Setting,
    Source,
};

use super::format::{Operation, Place, Settings};
use super::workload::{InputFile, Workload, blame};
use crate::memory;

const MAX_BATCH: u64 = 4096;

/// What both kinds of report say of a call.
pub struct Call<'a> {
    pub on_gpu: bool,
    pub route_reason: &'a str,
    pub images: u64,
    pub blocks: u64,
    pub coded_bytes: u64,
    pub fused: &'a [String],
    pub timing_error: &'a Option<String>,
    pub activities: &'a [ActivityTime],
    pub launches: &'a [Launch],
}

#[derive(Clone)]
pub enum Report {
    Decode(DecodeReport),
    Encode(EncodeReport),
}

macro_rules! either {
    ($report:expr, $name:ident => $value:expr) => {
        match $report {
            Report::Decode($name) => $value,
            Report::Encode($name) => $value,
        }
    };
}

impl Report {
    pub fn call(&self) -> Call<'_> {
        let coded_bytes = match self {
            Self::Decode(report) => report.payload_bytes,
            Self::Encode(report) => report.codestream_bytes,
        };
        either!(self, report => Call {
            on_gpu: report.backend == RanOn::Cuda,
            route_reason: &report.route_reason,
            images: report.image_count,
            blocks: report.block_count,
            coded_bytes,
            fused: &report.fused,
            timing_error: &report.timing_error,
            activities: &report.activities,
            launches: &report.launches,
        })
    }

    pub fn host_slices(&self) -> Vec<HostSlice> {
        either!(self, report => report.host_slices())
    }

    pub fn trace(&self) -> serde_json::Value {
        let json = either!(self, report => report.chrome_trace());
        serde_json::from_str(&json).expect("a trace is JSON")
    }
}

pub struct Run {
    pub wall: Duration,
    pub reports: Vec<Report>,
}

pub struct Runner<'a> {
    pub start_time: Duration,
    pub pixel_bytes: u64,
    /// Of the files that a decode reads, each counted once.
    pub file_bytes: Option<u64>,
    pub run: &'a mut dyn FnMut() -> Result<Run>,
}

/// Sets the codec and its inputs up, and lends them to `study`.
pub fn with_runner<T>(
    workload: &Workload,
    settings: &Settings,
    study: impl FnOnce(Runner) -> Result<T>,
) -> Result<T> {
    match workload.operation() {
        Operation::Decode => with_decoder(workload, settings, study),
        Operation::Encode => with_encoder(workload, settings, study),
    }
}

fn with_decoder<T>(
    workload: &Workload,
    settings: &Settings,
    study: impl FnOnce(Runner) -> Result<T>,
) -> Result<T> {
    let files = workload.coded(settings)?;
    let open = if settings.keep_open { Source::new } else { Source::for_one_pass };
    let mut sources = Vec::new();
    for ((name, _), file) in workload.files.iter().zip(&files) {
        sources.push((name.as_str(), open(&file[..]).map_err(|error| blame(name, error))?));
    }
    let start = Instant::now();
    let mut decoder = Decoder::new(settings.decoder_options().profile(true))?;
    let start_time = start.elapsed();

    let mut images = Vec::new();
    for &(name, ref source) in &sources {
        for frame in settings.frame.map_or(0..=source.frames() - 1, |only| only..=only) {
            let request = settings.request(source, frame);
            let format = decoder.format_of(request).map_err(|error| blame(name, error))?;
            images.push(((name, request), format.byte_len()));
        }
    }
    let (calls, pixel_bytes) = into_calls(&images, settings)?;
    let on_host = |request| match settings.pixels {
        Place::Host => decoder.format_of(request).map(|format| format.byte_len()),
        Place::Device => Ok(0),
    };
    check_room(&calls, settings, on_host)?;
    let mut run = || {
        time_calls(&calls, |requests| {
            let outcomes = match settings.pixels {
                Place::Device => done(decoder.decode_batch_to_device(requests), drop),
                Place::Host => done(decoder.decode_batch(requests), |it| decoder.recycle(it)),
            };
            let end = Instant::now();
            (outcomes, end, decoder.report().cloned().map(Report::Decode))
        })
    };
    let file_bytes = Some(files.iter().map(|file| file.len() as u64).sum());
    study(Runner { start_time, pixel_bytes, file_bytes, run: &mut run })
}

fn with_encoder<T>(
    workload: &Workload,
    settings: &Settings,
    study: impl FnOnce(Runner) -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let mut encoder = Encoder::new(workload.encoder_options(settings).profile(true))?;
    let start_time = start.elapsed();
    let pictures = workload.files.iter().filter_map(|(name, file)| match file {
        InputFile::Picture(image) => Some((name.as_str(), image)),
        InputFile::Coded(_) => None,
    });
    let mut surfaces = Vec::new();
    if settings.pixels == Place::Device {
        // A lossless round trip is the library's way to put pixels there.
        let mut packer = Encoder::new(EncoderOptions::default().backend(Backend::Cpu))?;
        let mut unpacker = Decoder::new(settings.decoder_options().backend(Backend::Cuda))?;
        for (_, image) in pictures.clone() {
            surfaces.push(unpacker.decode_to_device(&packer.encode(image)?)?);
        }
    }
    let images: Vec<_> = (pictures.enumerate())
        .map(|(number, (name, image))| {
            let pixels = surfaces.get(number).map_or_else(|| Pixels::from(image), Pixels::from);
            ((name, (pixels, image.format())), image.format().byte_len())
        })
        .collect();
    let (calls, pixel_bytes) = into_calls(&images, settings)?;
    let options = workload.encoder_options(settings);
    check_room(&calls, settings, |(_, format)| options.working_memory(format))?;
    let mut run = || {
        time_calls(&calls, |pictures| {
            let outcomes = done(encoder.encode_batch(pictures.into_iter().map(|it| it.0)), drop);
            let end = Instant::now();
            (outcomes, end, encoder.report().cloned().map(Report::Encode))
        })
    };
    study(Runner { start_time, pixel_bytes, file_bytes: None, run: &mut run })
}

/// Groups the images, repeating them if they are fewer than a batch. Also totals their bytes.
fn into_calls<T: Clone>(images: &[(T, u64)], settings: &Settings) -> Result<(Vec<Vec<T>>, u64)> {
    let limits = BatchLimits::new(settings.max_memory, settings.batch.and_then(NonZeroUsize::new));
    let largest = images.iter().map(|(_, bytes)| *bytes).fold(1, u64::max);
    let fitting = (limits.max_bytes() / largest).clamp(1, MAX_BATCH) as usize;
    let batch = settings.batch.unwrap_or(1);
    // A smaller batch than was asked for would be measured under the wrong name.
    if batch > fitting {
        let cause = format!("a batch of {batch} is too large: {fitting} fit");
        let remedy = Remedy::new(("lower ", Setting::Batch)).or(("raise ", Setting::MaxMemory));
        return Err(Error::new(ErrorKind::Limit, cause, remedy));
    }
    let all = images.iter().cycle().take(images.len().max(batch));
    let total = all.clone().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
    Ok((limits.group(all.cloned()).collect(), total))
}

/// Fails unless the system has room for each call. An image that the codec will refuse, as too
/// large or for another reason, counts for nothing.
fn check_room<T: Clone>(
    calls: &[Vec<(&str, T)>],
    settings: &Settings,
    memory_of: impl Fn(T) -> Result<u64>,
) -> Result<()> {
    calls.iter().try_for_each(|images| {
        let sizes = images.iter().flat_map(|(_, image)| memory_of(image.clone()));
        let accepted = sizes.filter(|&bytes| bytes <= settings.max_memory);
        memory::check_for_codec(accepted.fold(0, u64::saturating_add), settings.threads)
    })
}

fn done<T>(results: Vec<Result<T>>, mut dispose: impl FnMut(T)) -> Vec<Result<()>> {
    results.into_iter().map(|result| result.map(&mut dispose)).collect()
}

/// `call` says when it ended, so that copying its report is not timed.
fn time_calls<T: Clone>(
    calls: &[Vec<(&str, T)>],
    mut call: impl FnMut(Vec<T>) -> (Vec<Result<()>>, Instant, Option<Report>),
) -> Result<Run> {
    let mut run = Run { wall: Duration::ZERO, reports: Vec::new() };
    for images in calls {
        let inputs = images.iter().map(|(_, input)| input.clone()).collect();
        let start = Instant::now();
        let (outcomes, end, report) = call(inputs);
        for ((name, _), outcome) in images.iter().zip(outcomes) {
            outcome.map_err(|error| blame(name, error))?;
        }
        run.wall += end - start;
        run.reports.push(report.expect("a profiled call that succeeds has a report"));
    }
    Ok(run)
}
