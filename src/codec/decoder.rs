//! The decoder.

use super::batch::Batch;
use super::lazy_cuda::LazyCuda;
use super::loss::Loss;
use super::open::open_all;
use super::options::{DecoderOptions, Request};
use super::output::{Foreign, Gpu, MakeOutput, Output};
use super::progress::Progress;
use super::route::Route;
use crate::backend::cpu::CpuDecoder;
use crate::backend::gpu::cuda::{CudaDecoder, DeviceBuffer, DeviceImage};
use crate::error::Result;
use crate::image::{Image, ImagePool, PixelFormat};
use crate::plan::ImagePlan;
use crate::profile::{self, DecodeFacts, DecodeReport, RanOn, Recorder, Residency};
use crate::runtime::Workers;

const SINGLE: &str = "decode";
const BATCH: &str = "decode_batch";

/// Decodes HTJ2K and JPEG 2000 images. It keeps its threads and memory between calls, so reuse it.
///
/// In a batch the images share their launches, and each succeeds or fails alone.
///
/// ```
/// use htscope::{Decoder, DecoderOptions};
///
/// let file = std::fs::read("testdata/rgb8-lossless.j2c")?;
/// let mut decoder = Decoder::new(DecoderOptions::default().profile(true))?;
/// let image = decoder.decode(&file)?;
/// assert_eq!(image.format().components.len(), 3);
/// assert!(decoder.report().is_some_and(|report| report.block_count > 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Decoder {
    options: DecoderOptions,
    workers: Workers,
    spare: ImagePool,
    cpu: CpuDecoder,
    cuda: LazyCuda<CudaDecoder>,
    report: Option<DecodeReport>,
    losses: Vec<Loss>,
}

impl Decoder {
    /// With [`Backend::Cuda`](crate::Backend::Cuda), this starts CUDA, and fails if there is no
    /// GPU.
    pub fn new(options: DecoderOptions) -> Result<Self> {
        Ok(Self {
            workers: Workers::new(options.common.threads),
            spare: ImagePool::new(options.common.max_memory),
            cpu: CpuDecoder::new(options.common.unfused),
            cuda: LazyCuda::new(options.common, CudaDecoder::new)?,
            report: None,
            losses: Vec::new(),
            options,
        })
    }

    /// Decodes one image into host memory.
    pub fn decode<'a>(&mut self, request: impl Into<Request<'a>>) -> Result<Image> {
        self.run(SINGLE, &[request.into()], host_image).remove(0)
    }

    /// Decodes images into host memory.
    pub fn decode_batch<'a>(
        &mut self,
        requests: impl IntoIterator<Item = impl Into<Request<'a>>>,
    ) -> Vec<Result<Image>> {
        self.run(BATCH, &Vec::from_iter(requests.into_iter().map(Into::into)), host_image)
    }

    /// Decodes one image and leaves it on the GPU.
    pub fn decode_to_device<'a>(&mut self, request: impl Into<Request<'a>>) -> Result<DeviceImage> {
        self.run(SINGLE, &[request.into()], device_image).remove(0)
    }

    /// Decodes images and leaves them on the GPU.
    pub fn decode_batch_to_device<'a>(
        &mut self,
        requests: impl IntoIterator<Item = impl Into<Request<'a>>>,
    ) -> Vec<Result<DeviceImage>> {
        self.run(BATCH, &Vec::from_iter(requests.into_iter().map(Into::into)), device_image)
    }

    /// Decodes one image into the caller's device memory, whose contents are undefined on error.
    pub fn decode_into_device<'a>(
        &mut self,
        request: impl Into<Request<'a>>,
        buffer: &mut DeviceBuffer,
    ) -> Result<PixelFormat> {
        self.run_into(SINGLE, &[request.into()], &[buffer]).remove(0)
    }

    /// Decodes each image into its own part of the caller's device memory.
    pub fn decode_batch_into_device<'a, 'b>(
        &mut self,
        pairs: impl IntoIterator<Item = (impl Into<Request<'a>>, &'b mut DeviceBuffer)>,
    ) -> Vec<Result<PixelFormat>> {
        let (requests, buffers): (Vec<_>, Vec<_>) =
            pairs.into_iter().map(|(request, buffer)| (request.into(), buffer)).unzip();
        self.run_into(BATCH, &requests, &buffers)
    }

    /// The shape that decoding would give, from the main header alone.
    pub fn format_of<'a>(&self, request: impl Into<Request<'a>>) -> Result<PixelFormat> {
        let request = request.into();
        Ok(ImagePlan::new(&request.stream()?.header.size, request.selection, self.options.layout)?
            .format)
    }

    /// Takes back an image's memory for later calls, which spares them the cost of fresh pages.
    pub fn recycle(&mut self, image: Image) {
        self.spare.recycle(image);
    }

    /// The report of the last call, if it was profiled and decoded at least one image.
    pub fn report(&self) -> Option<&DecodeReport> {
        self.report.as_ref()
    }

    /// What the images of the last call lack, in the order of their requests. Always empty without
    /// [`allow_partial`](DecoderOptions::allow_partial).
    pub fn losses(&self) -> &[Loss] {
        &self.losses
    }

    fn run_into(
        &mut self,
        path: &str,
        requests: &[Request],
        buffers: &[&mut DeviceBuffer],
    ) -> Vec<Result<PixelFormat>> {
        let foreign = |number: usize, format, _: &mut ImagePool, gpu: Option<&Gpu>| {
            buffers[number].prepare(&format, &present(gpu).current)?;
            Ok(Foreign(buffers[number].address, format))
        };
        let format = |result: Result<Foreign>| result.map(|Foreign(_, format)| format);
        self.run(path, requests, foreign).into_iter().map(format).collect()
    }

    fn run<T: Output>(
        &mut self,
        path: &str,
        requests: &[Request],
        make_output: impl MakeOutput<T>,
    ) -> Vec<Result<T>> {
        self.report = None;
        let _call = profile::Announcement::of_call(path);
        let mut recorder = Recorder::start(self.options.common.profile || profile::switched_on());
        let mut progress = Progress::new(requests.len());
        let opened = open_all(requests, &self.options, &self.workers, &mut recorder);
        let images = progress.admit(opened.into_iter().enumerate());
        let ht_images = images.iter().filter(|(_, image)| !image.announces_classic);
        let samples = ht_images.map(|(_, image)| image.samples()).reduce(u64::saturating_add);
        let wanted = self.cuda.choose(T::ON_DEVICE, samples);
        let started = self.cuda.prepare(wanted, T::ON_DEVICE, &mut recorder);
        let route = *started.as_ref().unwrap_or(&wanted);

        let Self { options, workers, cpu, spare, .. } = self;
        let mut batch =
            Batch::new(options, workers, cpu, &mut recorder, spare, make_output, progress);
        let gpu = started.and_then(|_| match &mut self.cuda.started {
            Some(decoder) if route.on_gpu || T::ON_DEVICE => {
                Ok(Some(Gpu { current: decoder.start_operation(batch.recorder)?, decoder }))
            }
            _ => Ok(None),
        });
        match gpu {
            Ok(mut gpu) => batch.run(requests, images, route.on_gpu, gpu.as_mut()),
            Err(error) => {
                images
                    .iter()
                    .for_each(|(number, _)| batch.progress.settle(*number, Err(error.clone())));
            }
        }

        let Progress { block_count, payload_bytes, ran_on_cpu, ran_on_gpu, .. } = batch.progress;
        let route = match (route.on_gpu, ran_on_cpu, ran_on_gpu) {
            (true, 1.., 0) => Route::CLASSIC,
            (true, 1.., _) => Route::SPLIT,
            _ => route,
        };
        let results;
        (results, self.losses) = batch.progress.finish(&self.workers);
        let image_count = results.iter().flatten().count() as u64;
        if image_count > 0 {
            let (backend, residency) = match (route.on_gpu, T::ON_DEVICE) {
                (true, true) => (RanOn::Cuda, Residency::CudaResidentDecode),
                (true, false) => (RanOn::Cuda, Residency::Host),
                (false, true) => (RanOn::Cpu, Residency::CpuStagedCudaUpload),
                (false, false) => (RanOn::Cpu, Residency::Host),
            };
            let route_reason = route.reason;
            let facts = DecodeFacts {
                backend,
                residency,
                route_reason,
                image_count,
                block_count,
                payload_bytes,
            };
            self.report = recorder.finish_decode(facts);
            self.report.iter().for_each(|report| report.emit(path));
        }
        results
    }

    /// Says that this many more calls like the next will follow it. [`Backend::Auto`](crate::Backend)
    /// then weighs the cost of starting CUDA against all of them.
    pub fn expect_later_calls(&mut self, calls: usize) {
        self.cuda.later_calls = calls as u64;
    }
}

impl std::fmt::Debug for Decoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Decoder").field("options", &self.options).finish_non_exhaustive()
    }
}

fn host_image(
    _: usize,
    format: PixelFormat,
    spare: &mut ImagePool,
    _: Option<&Gpu>,
) -> Result<Image> {
    Ok(spare.image(format))
}

fn device_image(
    _: usize,
    format: PixelFormat,
    _: &mut ImagePool,
    gpu: Option<&Gpu>,
) -> Result<DeviceImage> {
    let Gpu { decoder, current } = present(gpu);
    decoder.new_image(format, current)
}

fn present<'a, 'b>(gpu: Option<&'a Gpu<'b>>) -> &'a Gpu<'b> {
    gpu.expect("CUDA is started for outputs on the device")
}
