//! The decoder.

use std::sync::{Arc, Mutex};

use super::common::{Calls, Common, begin_call, common_methods};
use super::options::DecoderOptions;
use super::stream::DecodeStream;
use crate::backend::{DeviceImage, Session};
use crate::engine::{
    DecodeEngine, DecodeJob, DecodeOutcome, Decoded, Destination, Inputs, Place, Request, run_now,
};
use crate::error::{Result, Warning};
use crate::image::{
    DeviceBuffer, HostBuffer, Image, ImagePool, Layout, Loss, PixelFormat, check_format,
};
use crate::profile::{DecodeFacts, DecodeReport, RanOn, Recorder, Residency};
use crate::runtime::{Workers, lock};

const SINGLE: &str = "decode";
pub(super) const BATCH: &str = "decode_batch";

/// Decodes HTJ2K and JPEG 2000 images. It keeps its memory between calls, so reuse it.
///
/// The images of a batch share GPU launches, but each succeeds or fails independently.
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
    calls: Calls,
    engine: Arc<DecodeEngine>,
    /// One for each batch of the last call.
    pub(crate) reports: Vec<DecodeReport>,
    losses: Vec<Loss>,
    warnings: Vec<(usize, Warning)>,
}

// State shared with other threads is behind locks, and a lane is reset before each group.
impl std::panic::UnwindSafe for Decoder {}
impl std::panic::RefUnwindSafe for Decoder {}

impl Decoder {
    /// Creates a decoder. With [`Backend::Cuda`](crate::Backend::Cuda) or
    /// [`Backend::Wgpu`](crate::Backend::Wgpu), this starts the GPU, and fails if there is none.
    pub fn new(options: DecoderOptions) -> Result<Self> {
        let (common, settings) = (&options.common, options.settings());
        let calls = common.calls();
        let cpu = common.cpu(&calls);
        let spare = Mutex::new(ImagePool::new(common.max_memory));
        let engine = Arc::new(DecodeEngine {
            fleet: Arc::new(common.decoding_fleet(cpu)?),
            settings,
            spare,
        });
        Ok(Self {
            options,
            calls,
            engine,
            reports: Vec::new(),
            losses: Vec::new(),
            warnings: Vec::new(),
        })
    }

    /// Decodes one image into host memory.
    pub fn decode<'a>(&mut self, request: impl Into<Request<'a>>) -> Result<Image> {
        self.run(SINGLE, vec![request.into()], Destination::NewOnHost, host_image).remove(0)
    }

    /// Decodes images into host memory.
    pub fn decode_batch<'a>(
        &mut self,
        requests: impl IntoIterator<Item = impl Into<Request<'a>>>,
    ) -> Vec<Result<Image>> {
        let requests = requests.into_iter().map(Into::into).collect();
        self.run(BATCH, requests, Destination::NewOnHost, host_image)
    }

    /// Decodes one image and leaves it on the GPU.
    pub fn decode_to_device<'a>(&mut self, request: impl Into<Request<'a>>) -> Result<DeviceImage> {
        self.run(SINGLE, vec![request.into()], Destination::NewOnDevice, device_image).remove(0)
    }

    /// Decodes images and leaves them on the GPU.
    pub fn decode_batch_to_device<'a>(
        &mut self,
        requests: impl IntoIterator<Item = impl Into<Request<'a>>>,
    ) -> Vec<Result<DeviceImage>> {
        let requests = requests.into_iter().map(Into::into).collect();
        self.run(BATCH, requests, Destination::NewOnDevice, device_image)
    }

    /// Decodes one image into the caller's host memory, whose contents are undefined on error.
    pub fn decode_into<'a>(
        &mut self,
        request: impl Into<Request<'a>>,
        buffer: HostBuffer,
    ) -> Result<PixelFormat> {
        self.run_into(SINGLE, [(request, buffer)]).remove(0)
    }

    /// Decodes each image into its own part of the caller's host memory.
    pub fn decode_batch_into<'a, 'b>(
        &mut self,
        pairs: impl IntoIterator<Item = (impl Into<Request<'a>>, HostBuffer<'b>)>,
    ) -> Vec<Result<PixelFormat>> {
        self.run_into(BATCH, pairs)
    }

    /// Decodes one image into the caller's device memory, whose contents are undefined on error.
    pub fn decode_into_device<'a>(
        &mut self,
        request: impl Into<Request<'a>>,
        buffer: &mut DeviceBuffer,
    ) -> Result<PixelFormat> {
        let destination = Destination::DeviceBuffers(vec![buffer.0.clone()]);
        self.run(SINGLE, vec![request.into()], destination, in_place).remove(0)
    }

    /// Decodes each image into its own part of the caller's device memory.
    pub fn decode_batch_into_device<'a, 'b>(
        &mut self,
        pairs: impl IntoIterator<Item = (impl Into<Request<'a>>, &'b mut DeviceBuffer)>,
    ) -> Vec<Result<PixelFormat>> {
        let (requests, buffers) =
            pairs.into_iter().map(|(request, buffer)| (request.into(), buffer.0.clone())).unzip();
        self.run(BATCH, requests, Destination::DeviceBuffers(buffers), in_place)
    }

    /// A stream that decodes into host memory, with at most `depth` batches pending.
    pub fn stream(&self, depth: usize) -> DecodeStream<Image> {
        DecodeStream::new(&self.engine, &self.calls, depth, || Destination::NewOnHost, host_image)
    }

    /// A stream that leaves the images on the GPU. At most `depth` batches are pending. Small images
    /// need a depth of about 16.
    pub fn stream_to_device(&self, depth: usize) -> DecodeStream<DeviceImage> {
        DecodeStream::new(
            &self.engine,
            &self.calls,
            depth,
            || Destination::NewOnDevice,
            device_image,
        )
    }

    /// The format that decoding the request would give. Only headers are read.
    pub fn format_of<'a>(&self, request: impl Into<Request<'a>>) -> Result<PixelFormat> {
        self.engine.settings.format_of(request.into())
    }

    /// Copies an image to one of the decoder's GPUs. It is not a decode, and has no report.
    pub fn upload(&mut self, image: Image) -> Result<DeviceImage> {
        self.upload_batch(vec![image]).remove(0)
    }

    /// Allocates an image on the decoder's first GPU, to [decode into](Self::decode_batch_into_device)
    /// part by part. Its contents are undefined until they are written.
    pub fn new_device_image(&mut self, format: &PixelFormat) -> Result<DeviceImage> {
        check_format(format)?;
        self.start_for_uploads()?;
        self.engine.fleet.device(Place::AnyGpu).new_images(&[format]).remove(0)
    }

    pub(crate) fn upload_batch(&mut self, images: Vec<Image>) -> Vec<Result<DeviceImage>> {
        if let Err(error) = self.start_for_uploads() {
            return images.iter().map(|_| Err(error.clone())).collect();
        }
        let notes = Vec::from_iter(images.iter().map(|it| (it.loss.clone(), it.warnings.clone())));
        let mut session = Session { workers: self.workers(), recorder: Recorder::start(false) };
        let job = DecodeJob::uploading(self.engine.clone(), images, &mut session);
        let mut uploaded = run_now(job, &self.engine.fleet, session).0.finish(device_image).results;
        for (image, (loss, warnings)) in uploaded.iter_mut().zip(notes) {
            if let Ok(image) = image {
                (image.loss, image.warnings) = (loss, warnings);
            }
        }
        uploaded
    }

    fn start_for_uploads(&self) -> Result<()> {
        self.engine.check_uploads()?;
        self.engine.fleet.start_gpus(true, &mut Recorder::start(false)).map(drop)
    }

    pub(crate) fn common(&self) -> &Common {
        &self.options.common
    }

    pub(crate) fn layout(&self) -> Layout {
        self.engine.settings.layout
    }

    /// The decoder's threads and cancellation, for work that is done between its calls.
    pub(crate) fn workers(&self) -> Workers {
        self.calls.workers.for_call(self.calls.cancellation.clone())
    }

    /// Gives an image's memory back to the decoder. Later calls reuse it, and avoid the cost of fresh
    /// pages.
    pub fn recycle(&mut self, image: Image) {
        lock(&self.engine.spare).recycle(image);
    }

    /// The report of the last call, if it was profiled and decoded at least one image.
    pub fn report(&self) -> Option<&DecodeReport> {
        self.reports.last()
    }

    /// The report of each batch of the last call. Only a [`Slide`](crate::Slide) that reads many
    /// tiles needs several batches, and [`report`](Self::report) is then that of the last one.
    pub fn reports(&self) -> &[DecodeReport] {
        &self.reports
    }

    /// What the images of the last call lack, in the order of their requests. Always empty without
    /// [`allow_partial`](DecoderOptions::allow_partial).
    pub fn losses(&self) -> &[Loss] {
        &self.losses
    }

    /// The [warnings](Image::warnings) of the last call's images, each paired with the index of its
    /// request in the batch. For images that were decoded into the caller's memory, this is the only
    /// way to get them.
    pub fn warnings(&self) -> &[(usize, Warning)] {
        &self.warnings
    }

    common_methods!(engine.fleet);

    fn run_into<'a, 'b>(
        &mut self,
        path: &str,
        pairs: impl IntoIterator<Item = (impl Into<Request<'a>>, HostBuffer<'b>)>,
    ) -> Vec<Result<PixelFormat>> {
        let (requests, buffers): (Vec<Request>, Vec<HostBuffer>) =
            pairs.into_iter().map(|(request, buffer)| (request.into(), buffer)).unzip();
        let buffers = buffers.into_iter().map(|buffer| Mutex::new(Some(buffer))).collect();
        self.run(path, requests, Destination::HostBuffers(buffers), in_place)
    }

    fn run<'a, T>(
        &mut self,
        path: &str,
        requests: Vec<Request<'a>>,
        destination: Destination<'a>,
        convert: fn(Decoded) -> T,
    ) -> Vec<Result<T>> {
        self.reports.clear();
        let _call = begin_call(path);
        let (mut session, inputs) = (self.calls.session(), Inputs::Borrowed(requests));
        let job = DecodeJob::new(
            self.engine.clone(),
            inputs,
            destination,
            self.calls.later,
            &mut session,
        );
        let (job, recorder) = run_now(job, &self.engine.fleet, session);
        let (outcome, report) = conclude(job, recorder, path, convert);
        self.reports.extend(report);
        (self.losses, self.warnings) = (outcome.losses, outcome.warnings);
        outcome.results
    }
}

/// Takes the results of a finished job, and emits its report.
pub(super) fn conclude<T>(
    mut job: DecodeJob,
    mut recorder: Recorder,
    path: &str,
    convert: fn(Decoded) -> T,
) -> (DecodeOutcome<T>, Option<DecodeReport>) {
    let classic_block_count = if recorder.enabled() { job.record_images(&mut recorder) } else { 0 };
    let outcome = job.finish(convert);
    let DecodeOutcome { ran_on: backend, left_on_device, block_count, payload_bytes, .. } = outcome;
    let residency = match backend {
        _ if !left_on_device => Residency::Host,
        RanOn::Cpu => Residency::CpuStagedCudaUpload,
        RanOn::Cuda => Residency::CudaResidentDecode,
        RanOn::Wgpu => Residency::WgpuResidentDecode,
    };
    let image_count = outcome.results.iter().flatten().count() as u64;
    let facts = DecodeFacts {
        backend,
        residency,
        route_reason: outcome.route_reason,
        image_count,
        block_count,
        classic_block_count,
        payload_bytes,
        reads: outcome.reads,
    };
    let failures = recorder.failures();
    let report = (image_count > 0).then(|| recorder.finish_decode(facts)).flatten();
    failures.emit(backend, path);
    (outcome, report.inspect(|report| report.emit(path)))
}

impl std::fmt::Debug for Decoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Decoder").field("options", &self.options).finish_non_exhaustive()
    }
}

fn host_image(decoded: Decoded) -> Image {
    let Decoded::Host(image) = decoded else { unreachable!("the destination is the host") };
    image
}

fn device_image(decoded: Decoded) -> DeviceImage {
    let Decoded::Device(image) = decoded else { unreachable!("the destination is a GPU") };
    image
}

fn in_place(decoded: Decoded) -> PixelFormat {
    let Decoded::InPlace(format) = decoded else { unreachable!("the destination is a buffer") };
    format
}
