//! The encoder.

use std::sync::Arc;

use super::common::{Calls, begin_call, common_methods, ran_on};
use super::encoder_options::EncoderOptions;
use super::stream::EncodeStream;
use crate::backend::cpu::Cpu;
use crate::engine::{EncodeEngine, EncodeJob, EncodeOutcome, run_now};
use crate::error::Result;
use crate::image::{Encoded, Pixels};
use crate::profile::{EncodeFacts, EncodeReport, Recorder};

const SINGLE: &str = "encode";
pub(super) const BATCH: &str = "encode_batch";

/// Encodes HTJ2K images. It keeps its memory between calls, so reuse it.
///
/// The images of a batch share GPU launches, but each succeeds or fails independently.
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
    calls: Calls,
    engine: Arc<EncodeEngine>,
    report: Option<EncodeReport>,
}

// State shared with other threads is behind locks, and a lane is reset before each group.
impl std::panic::UnwindSafe for Encoder {}
impl std::panic::RefUnwindSafe for Encoder {}

impl Encoder {
    /// Creates an encoder, or fails if the options are invalid. With
    /// [`Backend::Cuda`](crate::Backend::Cuda), this starts CUDA, and fails if there is no GPU.
    pub fn new(options: EncoderOptions) -> Result<Self> {
        let (common, settings) = (&options.common, options.settings()?);
        let calls = common.calls();
        let cpu = Cpu { refine: settings.refine, ..common.cpu(&calls) };
        let engine = Arc::new(EncodeEngine::new(common.fleet(cpu, "encoding")?, settings));
        Ok(Self { options, calls, engine, report: None })
    }

    /// Encodes one image.
    pub fn encode<'a>(&mut self, pixels: impl Into<Pixels<'a>>) -> Result<Encoded> {
        self.run(SINGLE, vec![pixels.into()]).remove(0)
    }

    /// Encodes a batch of images, and returns a result for each in order.
    pub fn encode_batch<'a>(
        &mut self,
        images: impl IntoIterator<Item = impl Into<Pixels<'a>>>,
    ) -> Vec<Result<Encoded>> {
        self.run(BATCH, images.into_iter().map(Into::into).collect())
    }

    /// A stream that encodes in the background, with at most `depth` batches pending. Small images need
    /// a depth of about 16.
    pub fn stream(&self, depth: usize) -> EncodeStream {
        EncodeStream::new(&self.engine, &self.calls, depth)
    }

    /// The report of the last call, if it was profiled and encoded at least one image.
    pub fn report(&self) -> Option<&EncodeReport> {
        self.report.as_ref()
    }

    common_methods!(engine.fleet);

    pub(super) fn options(&self) -> &EncoderOptions {
        &self.options
    }

    fn run(&mut self, path: &str, images: Vec<Pixels>) -> Vec<Result<Encoded>> {
        self.report = None;
        let _call = begin_call(path);
        let mut session = self.calls.session();
        let job = EncodeJob::new(self.engine.clone(), images, self.calls.later, &mut session);
        let (job, recorder) = run_now(job, &self.engine.fleet, session);
        let (results, report) = conclude(job, recorder, path);
        self.report = report;
        results
    }
}

/// Takes the results of a finished job, and emits its report.
pub(super) fn conclude(
    mut job: EncodeJob,
    mut recorder: Recorder,
    path: &str,
) -> (Vec<Result<Encoded>>, Option<EncodeReport>) {
    if recorder.enabled() {
        job.record_images(&mut recorder);
    }
    let EncodeOutcome { results, route, block_count, input_bytes } = job.finish();
    let facts = EncodeFacts {
        backend: ran_on(route),
        route_reason: route.reason,
        image_count: results.iter().flatten().count() as u64,
        block_count,
        input_bytes,
        codestream_bytes: results.iter().flatten().map(|file| file.len() as u64).sum(),
    };
    let failures = recorder.failures();
    let report = (facts.image_count > 0).then(|| recorder.finish_encode(facts)).flatten();
    failures.emit(facts.backend, path);
    (results, report.inspect(|report| report.emit(path)))
}

impl std::fmt::Debug for Encoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Encoder").field("options", &self.options).finish_non_exhaustive()
    }
}
