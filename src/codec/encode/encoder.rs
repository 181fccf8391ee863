//! The encoder.

use super::options::EncoderOptions;
use super::pipeline::Pipeline;
use crate::backend::cpu::CpuEncoder;
use crate::backend::gpu::cuda::{CudaEncoder, SLOTS};
use crate::codec::Backend;
use crate::codec::lazy_cuda::LazyCuda;
use crate::codec::route::Route;
use crate::codec::sub_batches::{Cost, cut, cut_for_gpu};
use crate::error::{Error, Remedy, Result, Setting};
use crate::image::{self, Encoded, Pixels};
use crate::plan::{EncodeBackend, Session, Structure};
use crate::profile::{self, EncodeFacts, EncodeReport, RanOn, Recorder};
use crate::runtime::Workers;

/// A sub-batch's samples for each CPU thread: its levels then stay in cache.
const CPU_SAMPLES_PER_THREAD: u64 = 1 << 19;
/// About what a sample takes on the device, in all its forms.
const DEVICE_BYTES_PER_SAMPLE: u64 = 12;

/// Encodes HTJ2K images. It keeps its threads and memory between calls, so reuse it.
///
/// In a batch the images share their launches, and each succeeds or fails alone.
///
/// ```
/// use htscope::{Decoder, DecoderOptions, Encoder, EncoderOptions, Layout, PixelFormat, Pixels};
///
/// let rgb: Vec<u8> = (0..64 * 48 * 3).map(|index| (index % 251) as u8).collect();
/// let format = PixelFormat::new(64, 48, 3, 8, false, Layout::Interleaved);
/// let file = Encoder::new(EncoderOptions::default())?.encode(Pixels::new(format, &rgb)?)?;
///
/// let mut decoder = Decoder::new(DecoderOptions::default().layout(Layout::Interleaved))?;
/// assert_eq!(decoder.decode(&file)?.as_bytes(), rgb);
/// # Ok::<(), htscope::Error>(())
/// ```
pub struct Encoder {
    options: EncoderOptions,
    structure: Structure,
    workers: Workers,
    cpu: CpuEncoder,
    cuda: LazyCuda<CudaEncoder>,
    report: Option<EncodeReport>,
}

impl Encoder {
    /// Refuses impossible options. With [`Backend::Cuda`], this starts CUDA, and fails if there is
    /// no GPU.
    pub fn new(options: EncoderOptions) -> Result<Self> {
        Ok(Self {
            structure: options.structure()?,
            workers: Workers::new(options.common.threads),
            cpu: CpuEncoder::new(options.refine),
            cuda: LazyCuda::new(options.common, CudaEncoder::new)?,
            report: None,
            options,
        })
    }

    /// Encodes one image.
    pub fn encode<'a>(&mut self, pixels: impl Into<Pixels<'a>>) -> Result<Encoded> {
        self.run("encode", &[pixels.into()]).remove(0)
    }

    /// Encodes images.
    pub fn encode_batch<'a>(
        &mut self,
        images: impl IntoIterator<Item = impl Into<Pixels<'a>>>,
    ) -> Vec<Result<Encoded>> {
        self.run("encode_batch", &Vec::from_iter(images.into_iter().map(Into::into)))
    }

    /// The report of the last call, if it was profiled and encoded at least one image.
    pub fn report(&self) -> Option<&EncodeReport> {
        self.report.as_ref()
    }

    fn run(&mut self, path: &str, images: &[Pixels]) -> Vec<Result<Encoded>> {
        self.report = None;
        let _call = profile::Announcement::of_call(path);
        let mut recorder = Recorder::start(self.options.common.profile || profile::switched_on());
        let samples =
            images.iter().map(|image| image.format.sample_count()).fold(0, u64::saturating_add);
        let route = self.route(images.iter().any(Pixels::is_on_device), samples, &mut recorder);
        let mut results: Vec<_> =
            images.iter().map(|image| check_input(image, &route).err().map(Err)).collect();
        let block_count =
            route.clone().and_then(|route| self.drive(route, images, &mut results, &mut recorder));
        let unsettled = || Err(block_count.clone().expect_err("every image is settled"));
        let results: Vec<_> =
            results.into_iter().map(|result| result.unwrap_or_else(unsettled)).collect();

        let written = || {
            images
                .iter()
                .zip(&results)
                .filter_map(|(image, result)| Some((image, result.as_ref().ok()?)))
        };
        if let (Ok(route), Ok(block_count), Some(_)) = (route, block_count, written().next()) {
            self.report = recorder.finish_encode(EncodeFacts {
                backend: if route.on_gpu { RanOn::Cuda } else { RanOn::Cpu },
                route_reason: route.reason,
                image_count: written().count() as u64,
                block_count,
                input_bytes: written().map(|(image, _)| image.format.byte_len()).sum(),
                codestream_bytes: written().map(|(_, file)| file.len() as u64).sum(),
            });
            self.report.iter().for_each(|report| report.emit(path));
        }
        results
    }

    /// Settles every image, and returns the number of blocks that were written.
    fn drive(
        &mut self,
        route: Route,
        images: &[Pixels],
        results: &mut [Option<Result<Encoded>>],
        recorder: &mut Recorder,
    ) -> Result<u64> {
        let open = Vec::from_iter((0..images.len()).filter(|&number| results[number].is_none()));
        let cost = |&number: &usize| {
            let samples = images[number].format.sample_count();
            Cost { samples, bytes: samples.saturating_mul(DEVICE_BYTES_PER_SAMPLE) }
        };
        let mut on_gpu;
        let (backend, slots, sub_batches): (&mut dyn EncodeBackend, _, _) =
            match &mut self.cuda.started {
                Some(cuda) if route.on_gpu => {
                    let sub_batches = cut_for_gpu(
                        open,
                        SLOTS,
                        self.options.common.max_memory,
                        cuda.memory_bytes(),
                        cost,
                    );
                    on_gpu = cuda.start_operation(recorder)?;
                    (&mut on_gpu, SLOTS, sub_batches.collect())
                }
                _ => {
                    let enough = CPU_SAMPLES_PER_THREAD * self.workers.count() as u64;
                    (&mut self.cpu, 1, cut(open, enough, u64::MAX, cost).collect())
                }
            };
        let (session, options, structure) =
            (Session { workers: &self.workers, recorder }, &self.options, &self.structure);
        let mut pipeline =
            Pipeline { backend, session, options, structure, images, results, block_count: 0 };
        pipeline.run(sub_batches, slots);
        Ok(pipeline.block_count)
    }

    /// Chooses the backend, and starts CUDA if that is it.
    fn route(&mut self, on_device: bool, samples: u64, recorder: &mut Recorder) -> Result<Route> {
        let route = match self.cuda.choose(on_device, Some(samples)) {
            Route { on_gpu: true, .. } if self.options.refine => {
                Route { on_gpu: false, reason: "refine" }
            }
            route if on_device && self.options.common.backend == Backend::Auto => {
                Route { reason: "device_input", ..route }
            }
            route => route,
        };
        self.cuda.prepare(route, on_device && route.on_gpu, recorder)
    }

    /// Says that this many more calls like the next will follow it. [`Backend::Auto`](crate::Backend)
    /// then weighs the cost of starting CUDA against all of them.
    pub fn expect_later_calls(&mut self, calls: usize) {
        self.cuda.later_calls = calls as u64;
    }
}

fn check_input(image: &Pixels, route: &Result<Route>) -> Result<()> {
    if image.is_on_device() && matches!(route, Ok(Route { on_gpu: false, .. })) {
        let cause = "pixels in device memory cannot be encoded on the CPU";
        let remedy = Remedy::new("copy them to the host first")
            .or(("use ", Setting::Backend.choice("cuda")));
        return Err(Error::invalid(cause, remedy));
    }
    image::check_format(&image.format)
}

impl std::fmt::Debug for Encoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Encoder").field("options", &self.options).finish_non_exhaustive()
    }
}
