//! The transcoder.

use std::sync::Arc;

use super::common::{Calls, begin_call};
use super::transcode_options::TranscodeOptions;
use crate::backend::TranscodeLane;
use crate::backend::cpu::Cpu;
use crate::container::ContainerKind;
use crate::engine::{Fleet, Policy, TranscodeJob, Transcoded, run_now};
use crate::error::Result;
use crate::profile::{Label, RanOn, TranscodeFacts, TranscodeReport};
use crate::runtime::Cancellation;

const SINGLE: &str = "transcode";

/// Re-codes a file with Part 1 or HT code-blocks as HTJ2K, on the CPU.
///
/// A codestream stays bare, JP2 becomes JPH, and DICOM stays DICOM. A layout that would alter
/// samples is refused with [`ErrorKind::InvalidRequest`](crate::ErrorKind::InvalidRequest).
pub fn transcode(file: &[u8], options: &TranscodeOptions) -> Result<Transcoded> {
    Transcoder::new(options.clone())?.transcode(file)
}

/// Does what [`transcode`] does, and keeps its memory from one file to the next.
pub struct Transcoder {
    options: TranscodeOptions,
    calls: Calls,
    label: Option<Label>,
    report: Option<TranscodeReport>,
    fleet: Arc<Fleet<dyn TranscodeLane>>,
}

impl Transcoder {
    /// Fails if the options are impossible for any input.
    pub fn new(options: TranscodeOptions) -> Result<Self> {
        options.request.check()?;
        let calls = Calls::new(options.threads, options.profile);
        let cpu = Cpu { threads: calls.workers.count(), unfused: false, refine: false };
        let fleet = Fleet::new(Box::new(cpu), None, Policy::Host, options.request.max_memory)?;
        Ok(Self { options, calls, label: None, report: None, fleet: Arc::new(fleet) })
    }

    /// Re-codes a file, into the container that the options name.
    pub fn transcode(&mut self, file: &[u8]) -> Result<Transcoded> {
        self.run(file, self.options.container)
    }

    /// Re-codes a file into this container, whichever the options name.
    pub fn transcode_to(&mut self, file: &[u8], container: ContainerKind) -> Result<Transcoded> {
        self.run(file, Some(container))
    }

    /// Lets `cancellation` end later calls.
    pub fn set_cancellation(&mut self, cancellation: Option<Cancellation>) {
        self.calls.cancellation = cancellation;
    }

    /// Names the file of later calls in the profile.
    pub fn set_label(&mut self, label: Option<Label>) {
        self.label = label;
    }

    /// The report of the last call, if it was profiled and succeeded.
    pub fn report(&self) -> Option<&TranscodeReport> {
        self.report.as_ref()
    }

    fn run(&mut self, file: &[u8], wanted: Option<ContainerKind>) -> Result<Transcoded> {
        self.report = None;
        let _call = begin_call(SINGLE);
        let job = TranscodeJob::new(file, &self.options.request, wanted);
        let (job, mut recorder) = run_now(job, &self.fleet, self.calls.session());
        let (backend, label) = (RanOn::Cpu, self.label.as_ref().map(Label::as_ref));
        let (transcoded, extent) = job.finish().inspect_err(|error| {
            recorder.failed_image(label, error.kind());
            recorder.failures().emit(backend, SINGLE);
        })?;
        recorder.image(label, extent.pixel_count, 0);
        let report = recorder.finish_transcode(TranscodeFacts {
            backend,
            route_reason: "cpu_only",
            image_count: extent.codestream_count,
            block_count: extent.block_count,
            classic_block_count: extent.classic_block_count,
            input_bytes: file.len() as u64,
            codestream_bytes: transcoded.bytes.len() as u64,
        });
        self.report = report.inspect(|report| report.emit(SINGLE));
        Ok(transcoded)
    }
}

impl std::fmt::Debug for Transcoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transcoder").field("options", &self.options).finish_non_exhaustive()
    }
}
