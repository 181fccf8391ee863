//! Our side of the comparison with other codecs. `benches/peers/README.md` gives the method.
//!
//! Usage: workloads FOLDER IMAGES_PER_RUN cuda|cpu THREADS [QSTEP]
//!
//! `HTSCOPE_BENCH_ONLY=decode` or `encode` leaves the other direction out, and `transcode` times
//! that in place of both. `HTSCOPE_BENCH_PIXELS=interleaved`, `host` or `pinned` says how a GPU's
//! decoded pixels are wanted.

#[path = "support/delivery.rs"]
mod delivery;
#[path = "support/encoding.rs"]
mod encoding;
#[path = "support/files.rs"]
mod files;
#[path = "support/loss.rs"]
mod loss;
#[path = "support/transcoding.rs"]
mod transcoding;

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use htscope::{Backend, Decoder, DecoderOptions, DeviceImage, Image, Layout, PinnedBuffer, Rate};

type Outcome<T> = Result<T, Box<dyn Error>>;

const RUNS: usize = 5;
/// The number of images in each batch of a stream. `DEPTH` is how many batches may be pending.
const STREAMED: usize = 64;
const DEPTH: usize = 16;

struct Workload {
    name: String,
    files: Vec<Vec<u8>>,
    /// What a plain decode on one CPU thread gives for each file.
    expected: Vec<Image>,
    images_per_run: usize,
    threads: usize,
    rate: Rate,
    layout: Layout,
    decodes: bool,
    encodes: bool,
}

/// The median microseconds per image, after one run to warm up. `check` gets each run's output
/// once the clock has stopped.
fn microseconds_per_image<S, T>(
    state: &mut S,
    images: usize,
    mut run: impl FnMut(&mut S) -> Outcome<T>,
    mut check: impl FnMut(&mut S, T, bool) -> Outcome<()>,
) -> Outcome<f64> {
    let mut times = Vec::new();
    for number in 0..=RUNS {
        let start = Instant::now();
        let output = run(state)?;
        times.push(start.elapsed().as_secs_f64() * 1e6 / images as f64);
        check(state, output, number == RUNS)?;
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[1 + RUNS / 2])
}

/// Returns `key=value` text with the GPU's busy time, the wall time and the times of three `stages`, all
/// per image. The figures are those of the profiled run with the median busy time.
fn device_keys(
    operation: &str,
    stages: [&str; 3],
    images: usize,
    mut run: impl FnMut() -> Option<[u64; 5]>,
) -> Outcome<String> {
    let runs: Option<Vec<_>> = (0..=RUNS).map(|_| run()).collect();
    let mut runs = runs.ok_or("the GPU's time was not measured")?;
    runs[1..].sort_unstable();
    let times = ["gpu_busy", "profiled"].into_iter().chain(stages).zip(runs[1 + RUNS / 2]);
    let key = |(name, time)| format!(" {operation}_{name}_us={:.2}", time as f64 / images as f64);
    Ok(times.map(key).collect())
}

impl Workload {
    fn inputs(&self, count: usize) -> impl Iterator<Item = &Vec<u8>> {
        self.files.iter().cycle().take(count)
    }

    fn decoder(&self, backend: Backend, profile: bool) -> Outcome<Decoder> {
        let options = DecoderOptions::default().backend(backend).layout(self.layout);
        Ok(Decoder::new(options.threads(self.threads).profile(profile))?)
    }

    fn verify(&self, number: usize, image: &Image) -> Outcome<()> {
        let right = *image == self.expected[number % self.files.len()];
        if right { Ok(()) } else { Err(format!("image {number} has wrong pixels").into()) }
    }

    fn verify_on_gpu(&self, images: &[DeviceImage]) -> Outcome<()> {
        (0..).zip(images).try_for_each(|(number, image)| self.verify(number, &image.to_host()?))
    }

    /// Pinned copies of the files.
    fn pinned_files(&self) -> Outcome<Vec<Arc<PinnedBuffer>>> {
        let pinned = |file: &Vec<u8>| {
            let mut copy = PinnedBuffer::new(0, file.len())?;
            copy.copy_from_slice(file);
            Ok(Arc::new(copy))
        };
        self.files.iter().map(pinned).collect()
    }

    fn time_decoding(&self, inputs: &[&[u8]], batch: usize) -> Outcome<f64> {
        let run = |decoder: &mut Decoder| {
            let calls = inputs
                .chunks(batch)
                .flat_map(|chunk| decoder.decode_batch_to_device(chunk.iter().copied()));
            Ok(calls.collect::<Result<Vec<_>, _>>()?)
        };
        microseconds_per_image(
            &mut self.decoder(Backend::Cuda, false)?,
            inputs.len(),
            run,
            |_, outputs, last| if last { self.verify_on_gpu(&outputs) } else { Ok(()) },
        )
    }

    /// Returns `key=value` text with the wall and GPU times per image, for `batch` images in each call.
    fn decode_on_gpu(&self, images: usize, batch: usize) -> Outcome<String> {
        let inputs = Vec::from_iter(self.inputs(images).map(Vec::as_slice));
        let wall = self.time_decoding(&inputs, batch)?;
        let pinned = self.pinned_files()?;
        let pinned = Vec::from_iter(pinned.iter().cycle().take(images).map(|file| &file[..]));
        let from_pinned = self.time_decoding(&pinned, batch)?;

        let mut decoder = self.decoder(Backend::Cuda, true)?;
        let device_times = device_keys("decode", ["upload", "blocks", "wavelet"], batch, || {
            decoder.decode_batch_to_device(inputs[..batch].iter().copied());
            let report = decoder.report()?;
            let blocks =
                report.classic_tier1_us.unwrap_or(0) + report.ht_cleanup_us + report.ht_refine_us;
            Some([report.gpu_busy_us?, report.wall_total_us, report.h2d_us, blocks, report.idwt_us])
        })?;
        Ok(format!(" decode_us={wall:.2} decode_pinned_us={from_pinned:.2}{device_times}"))
    }

    /// Returns `key=value` text with the time per image, from a stream's first submission to its last
    /// result.
    fn stream_decoding(&self) -> Outcome<String> {
        let files: Vec<Arc<[u8]>> = self.files.iter().map(|file| file[..].into()).collect();
        let inputs = Vec::from_iter(files.iter().cycle().take(self.images_per_run));
        let wall = microseconds_per_image(
            &mut self.decoder(Backend::Cuda, false)?.stream_to_device(DEPTH),
            inputs.len(),
            |stream| {
                let submit = |batch: &[_]| stream.submit(batch.iter().copied().map(Arc::clone));
                let early = Vec::from_iter(inputs.chunks(STREAMED).filter_map(submit));
                let batches = early.into_iter().chain(std::iter::from_fn(|| stream.receive()));
                Ok(batches.flat_map(|batch| batch.results).collect::<Result<Vec<_>, _>>()?)
            },
            |_, outputs, last| if last { self.verify_on_gpu(&outputs) } else { Ok(()) },
        )?;
        Ok(format!(" decode_streamed_us={wall:.2}"))
    }

    /// Each mode's name, its images per run, and its images per call.
    fn modes(&self) -> [(&'static str, usize, usize); 2] {
        let many = self.images_per_run;
        [("latency", (many / 8).max(16), 1), ("throughput", many, many)]
    }

    fn on_gpu(&self) -> Outcome<()> {
        for (mode, images, batch) in self.modes() {
            let mut line = format!("workload={} backend=cuda mode={mode}", self.name);
            let format = self.expected[0].format();
            let (pixel_bytes, file_bytes) =
                (format.byte_len(), self.files.concat().len() / self.files.len());
            let samples = pixel_bytes / format.bytes_per_sample() as u64;
            line +=
                &format!(" samples={samples} pixel_bytes={pixel_bytes} file_bytes={file_bytes}");
            if self.decodes {
                line += &self.decode_on_gpu(images, batch)?;
            }
            if self.encodes {
                line += &self.encode_on_gpu(images, batch)?;
            }
            if self.decodes && batch >= STREAMED * DEPTH {
                line += &self.stream_decoding()?;
            }
            if self.encodes && batch >= STREAMED * DEPTH {
                line += &self.stream_encoding()?;
            }
            println!("{line}");
        }
        Ok(())
    }

    /// Times decoding into ordinary host memory. The images are given back to the decoder for the next
    /// run.
    fn decode_to_images(&self, backend: Backend, images: usize, batch: usize) -> Outcome<f64> {
        let inputs = Vec::from_iter(self.inputs(images));
        let run = |decoder: &mut Decoder| {
            Ok(Vec::from_iter(
                inputs.chunks(batch).flat_map(|it| decoder.decode_batch(it.iter().copied())),
            ))
        };
        microseconds_per_image(
            &mut self.decoder(backend, false)?,
            images,
            run,
            |decoder, outputs, _| {
                for (number, image) in outputs.into_iter().enumerate() {
                    let image = image?;
                    self.verify(number, &image)?;
                    decoder.recycle(image);
                }
                Ok(())
            },
        )
    }

    fn on_cpu(&self) -> Outcome<()> {
        let mut line = format!("workload={} backend=cpu threads={}", self.name, self.threads);
        if self.decodes {
            line += &format!(
                " decode_us={:.1}",
                self.decode_to_images(Backend::Cpu, self.images_per_run, self.images_per_run)?
            );
        }
        if self.encodes {
            line += &self.encode_on_cpu()?;
        }
        println!("{line}");
        Ok(())
    }
}

fn main() -> Outcome<()> {
    let arguments: Vec<_> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [folder, images, backend, threads, step @ ..] = &arguments[..] else {
        eprintln!(
            "skipped: scripts/compare-peers runs this as FOLDER IMAGES_PER_RUN cuda|cpu THREADS [QSTEP]"
        );
        return Ok(());
    };
    let only = std::env::var("HTSCOPE_BENCH_ONLY").unwrap_or_default();
    if !matches!(&*only, "" | "decode" | "encode" | "transcode") {
        return Err(
            format!("HTSCOPE_BENCH_ONLY is {only}: give decode, encode or transcode").into()
        );
    }
    let folder = Path::new(folder);
    let files = files::read(folder)?;
    let pixels = std::env::var("HTSCOPE_BENCH_PIXELS").unwrap_or_default();
    let layout = match &*pixels {
        "interleaved" => Layout::Interleaved,
        "" | "host" | "pinned" => Layout::Planar,
        _ => {
            return Err(format!(
                "HTSCOPE_BENCH_PIXELS is {pixels}: give interleaved, host or pinned"
            )
            .into());
        }
    };
    let mut plain =
        Decoder::new(DecoderOptions::default().backend(Backend::Cpu).layout(layout).threads(1))?;
    let workload = Workload {
        name: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        expected: files.iter().map(|file| plain.decode(file)).collect::<Result<_, _>>()?,
        files,
        images_per_run: images.parse()?,
        threads: threads.parse()?,
        rate: step.first().map_or(Ok(Rate::Lossless), |step| step.parse().map(Rate::Step))?,
        layout,
        decodes: only != "encode",
        encodes: only != "decode",
    };
    match backend.as_str() {
        "cuda" | "cpu" if only == "transcode" => workload.transcode_on(backend.parse()?),
        "cuda" if pixels == "host" || pixels == "pinned" => workload.deliver(pixels == "pinned"),
        "cuda" => workload.on_gpu(),
        "cpu" => workload.on_cpu(),
        other => Err(format!("unknown backend {other}: give cuda or cpu").into()),
    }
}
