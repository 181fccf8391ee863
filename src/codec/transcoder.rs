//! The transcoder.

use std::io::{Seek, Write};
use std::sync::Arc;

use super::Source;
use super::common::{Calls, begin_call, common_methods, ran_on};
use super::transcode_options::TranscodeOptions;
use crate::backend::TranscodeLane;
use crate::backend::cpu::Cpu;
use crate::container::ContainerKind;
use crate::engine::{
    Extent, Fleet, Request, TranscodeJob, Transcoded, run_now, transcode_in_tiles,
};
use crate::error::{Result, Warning};
use crate::io::SourceBytes;
use crate::plan::RecodeRequest;
use crate::profile::{Label, TranscodeFacts, TranscodeReport};

const SINGLE: &str = "transcode";
const BATCH: &str = "transcode_batch";

/// Re-codes a file with Part 1 or HT code-blocks as HTJ2K. For many files, use a [`Transcoder`].
///
/// A codestream stays bare, JP2 becomes JPH, and DICOM stays DICOM. A layout that would alter
/// samples is refused with [`ErrorKind::InvalidRequest`](crate::ErrorKind::InvalidRequest).
pub fn transcode(file: &[u8], options: &TranscodeOptions) -> Result<Transcoded> {
    Transcoder::new(options.clone())?.transcode(file)
}

/// A file for a [`Transcoder`]. Any `&[u8]` converts to one.
#[derive(Clone)]
#[must_use]
pub struct TranscodeInput<'a> {
    pub(crate) file: &'a [u8],
    container: Option<ContainerKind>,
    pub(crate) label: Option<Label>,
}

impl<'a> TranscodeInput<'a> {
    /// An input from the bytes of a whole file.
    pub fn new(file: &'a [u8]) -> Self {
        Self { file, container: None, label: None }
    }

    /// Overrides [`TranscodeOptions::container`] for this file.
    pub fn container(self, container: ContainerKind) -> Self {
        Self { container: Some(container), ..self }
    }

    /// Names the file in the profile.
    pub fn label(self, label: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { label: Some(Label::new(label)), ..self }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for TranscodeInput<'a> {
    fn from(file: &'a T) -> Self {
        Self::new(file.as_ref())
    }
}

/// Does what [`transcode`] does, and keeps its memory and its GPU between calls.
///
/// The files of a batch share GPU launches, but each succeeds or fails independently. Every back end
/// writes the same bytes.
///
/// ```no_run
/// use htscope::{TranscodeOptions, Transcoder};
///
/// let files = [std::fs::read("a.jp2")?, std::fs::read("b.jp2")?];
/// for file in Transcoder::new(TranscodeOptions::default())?.transcode_batch(&files) {
///     println!("{} bytes", file?.bytes.len());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Transcoder {
    options: TranscodeOptions,
    calls: Calls,
    report: Option<TranscodeReport>,
    fleet: Arc<Fleet<dyn TranscodeLane>>,
}

impl Transcoder {
    /// Creates a transcoder, or fails if no input could satisfy the options. With
    /// [`Backend::Cuda`](crate::Backend::Cuda), this starts CUDA, and fails if there is no GPU.
    pub fn new(options: TranscodeOptions) -> Result<Self> {
        options.request.check()?;
        let calls = options.common.calls();
        let cpu = Cpu { unfused: false, ..options.common.cpu(&calls) };
        let fleet = Arc::new(options.common.fleet(cpu, "transcoding")?);
        Ok(Self { options, calls, report: None, fleet })
    }

    /// Re-codes one file.
    pub fn transcode<'a>(&mut self, file: impl Into<TranscodeInput<'a>>) -> Result<Transcoded> {
        self.run(SINGLE, &[file.into()], None).remove(0)
    }

    /// Re-codes a batch of files, and returns a result for each in order.
    pub fn transcode_batch<'a>(
        &mut self,
        files: impl IntoIterator<Item = impl Into<TranscodeInput<'a>>>,
    ) -> Vec<Result<Transcoded>> {
        self.run(BATCH, &Vec::from_iter(files.into_iter().map(Into::into)), None)
    }

    /// Re-codes a tiled file that is too large to hold, a few tiles at a time. Returns the warnings,
    /// like [`Transcoded::warnings`]. `container` overrides the options, like
    /// [`TranscodeInput::container`].
    ///
    /// Each tile has to fit the memory budget, and the file should be read [by range](crate::ByRange).
    /// DICOM is not supported. Boxes that follow the codestream are moved in front of it.
    pub fn transcode_in_tiles<B: SourceBytes>(
        &mut self,
        file: &Source<B>,
        container: Option<ContainerKind>,
        out: impl Write + Seek,
    ) -> Result<Vec<Warning>> {
        let (whole, request) = (Request::from(file).frame(0), self.options.request.clone());
        let wanted = container.or(self.options.container);
        transcode_in_tiles(
            whole.file(),
            &*whole.stream()?,
            &request,
            wanted,
            out,
            |tiles, request| {
                let tiles = TranscodeInput::new(tiles).container(ContainerKind::Codestream);
                self.run(SINGLE, &[tiles], Some(request)).remove(0)
            },
        )
    }

    /// The report of the last call, if it was profiled and re-coded at least one file.
    pub fn report(&self) -> Option<&TranscodeReport> {
        self.report.as_ref()
    }

    common_methods!(fleet);

    fn run(
        &mut self,
        path: &str,
        inputs: &[TranscodeInput],
        request: Option<&RecodeRequest>,
    ) -> Vec<Result<Transcoded>> {
        self.report = None;
        let _call = begin_call(path);
        let (container, request) =
            (self.options.container, request.unwrap_or(&self.options.request));
        let files = Vec::from_iter(inputs.iter().map(|it| (it.file, it.container.or(container))));
        let job = TranscodeJob::new(&self.fleet, &files, request, self.calls.later);
        let (job, mut recorder) = run_now(job, &self.fleet, self.calls.session());
        let (results, route) = job.finish();

        let mut facts = TranscodeFacts {
            backend: ran_on(route),
            route_reason: route.reason,
            image_count: 0,
            block_count: 0,
            classic_block_count: 0,
            input_bytes: 0,
            codestream_bytes: 0,
        };
        for (input, result) in inputs.iter().zip(&results) {
            let (label, length) =
                (input.label.as_ref().map(Label::as_ref), input.file.len() as u64);
            match result {
                Ok((output, extent)) => {
                    recorder.image(label, extent.pixel_count, length);
                    count(&mut facts, length, output, extent);
                }
                Err(error) => recorder.failed_image(label, error.kind()),
            }
        }
        let (failures, backend) = (recorder.failures(), facts.backend);
        let report = results.iter().any(Result::is_ok).then(|| recorder.finish_transcode(facts));
        failures.emit(backend, path);
        self.report = report.flatten().inspect(|report| report.emit(path));
        results.into_iter().map(|result| result.map(|(output, _)| output)).collect()
    }
}

fn count(facts: &mut TranscodeFacts, input_bytes: u64, output: &Transcoded, extent: &Extent) {
    facts.image_count += extent.codestream_count;
    facts.block_count += extent.block_count;
    facts.classic_block_count += extent.classic_block_count;
    facts.input_bytes += input_bytes;
    facts.codestream_bytes += output.bytes.len() as u64;
}

impl std::fmt::Debug for TranscodeInput<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TranscodeInput").field("label", &self.label).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Transcoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transcoder").field("options", &self.options).finish_non_exhaustive()
    }
}
