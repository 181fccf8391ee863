//! The transcoder.

use std::sync::Arc;

use super::transcode_options::TranscodeOptions;
use crate::backend::cpu::Cpu;
use crate::backend::{Session, TranscodeLane};
use crate::container::ContainerKind;
use crate::engine::{Fleet, Policy, TranscodeJob, Transcoded, run_now};
use crate::error::Result;
use crate::profile::Recorder;
use crate::runtime::{Cancellation, Workers};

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
    workers: Workers,
    cancellation: Option<Cancellation>,
    fleet: Arc<Fleet<dyn TranscodeLane>>,
}

impl Transcoder {
    /// Fails if the options are impossible for any input.
    pub fn new(options: TranscodeOptions) -> Result<Self> {
        options.request.check()?;
        let workers = Workers::new(options.threads);
        let cpu = Cpu { threads: workers.count(), unfused: false, refine: false };
        let fleet = Fleet::new(Box::new(cpu), None, Policy::Host, options.request.max_memory)?;
        Ok(Self { options, workers, cancellation: None, fleet: Arc::new(fleet) })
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
        self.cancellation = cancellation;
    }

    fn run(&mut self, file: &[u8], wanted: Option<ContainerKind>) -> Result<Transcoded> {
        let workers = self.workers.for_call(self.cancellation.clone());
        let session = Session { workers, recorder: Recorder::start(false) };
        let job = TranscodeJob::new(file, &self.options.request, wanted);
        run_now(job, &self.fleet, session).0.finish()
    }
}

impl std::fmt::Debug for Transcoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transcoder").field("options", &self.options).finish_non_exhaustive()
    }
}
