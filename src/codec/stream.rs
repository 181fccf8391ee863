//! Batches that are submitted now and received later.

use std::sync::Arc;

use super::common::Calls;
use super::{decoder, encoder};
use crate::backend::Session;
use crate::engine::Fleet;
use crate::engine::{
    Conveyor, DecodeEngine, DecodeJob, Decoded, Destination, EncodeEngine, EncodeJob, Inputs, Job,
    OwnedRequest,
};
use crate::error::Result;
use crate::image::{Encoded, Pixels};
use crate::profile::{DecodeReport, EncodeReport, JobSpan, JobStage, Recorder};

/// What a stream gives for one batch.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub struct Received<T, Report> {
    /// One result for each input, in input order.
    pub results: Vec<Result<T>>,
    /// The batch's report, if it was profiled and at least one image succeeded. The wall time runs from
    /// the submission to the end of the batch's work.
    pub report: Option<Report>,
}

/// Decodes batches while its caller does something else, and gives them back in order.
///
/// Made by [`Decoder::stream`](crate::Decoder::stream), whose options, threads and memory it
/// shares. With one thread, the host's part of the work is done within `submit` and `receive`.
/// Dropping it cancels what has not been received.
///
/// ```
/// use htscope::{Decoder, DecoderOptions};
///
/// let mut stream = Decoder::new(DecoderOptions::default())?.stream(4);
/// let mut images = Vec::new();
/// for name in ["rgb8-lossless", "rgb8-lossy", "grey16-signed"] {
///     let file = std::fs::read(format!("testdata/{name}.j2c"))?;
///     images.extend(stream.submit([file]).into_iter().flat_map(|batch| batch.results));
/// }
/// while let Some(batch) = stream.receive() {
///     images.extend(batch.results);
/// }
/// assert_eq!(images.iter().flatten().count(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DecodeStream<T> {
    engine: Arc<DecodeEngine>,
    line: Line<DecodeJob<'static>>,
    destination: fn() -> Destination<'static>,
    convert: fn(Decoded) -> T,
}

/// Encodes batches while its caller does something else, as a [`DecodeStream`] decodes them.
///
/// Made by [`Encoder::stream`](crate::Encoder::stream).
pub struct EncodeStream {
    engine: Arc<EncodeEngine>,
    line: Line<EncodeJob<'static>>,
}

/// The queue of batches behind both kinds of stream.
struct Line<J: Job + 'static> {
    conveyor: Conveyor<J>,
    calls: Calls,
    depth: usize,
    submitted: u64,
}

impl<J: Job + 'static> Line<J> {
    fn new(fleet: &Arc<Fleet<J::Lane>>, calls: &Calls, depth: usize) -> Self {
        let conveyor = Conveyor::new(fleet, &calls.workers, calls.cancellation.clone());
        Self { conveyor, calls: calls.clone(), depth: depth.max(1), submitted: 0 }
    }

    /// `make_job` is told how many more calls to expect.
    fn submit(&mut self, make_job: impl FnOnce(u64, &mut Session) -> J) -> Option<(J, Recorder)> {
        let _stage = JobSpan::in_current_job(JobStage::Codec);
        let oldest = (self.conveyor.len() >= self.depth).then(|| self.conveyor.receive()).flatten();
        // Assume that at least as many batches will follow as have been submitted so far.
        let later_calls = self.calls.later.max(self.submitted);
        self.conveyor.submit(self.calls.recorder(), |session| make_job(later_calls, session));
        self.submitted += 1;
        oldest
    }
}

macro_rules! stream_methods {
    ($result:ty, $report:ty) => {
        /// Waits for the oldest batch, and helps with the work meanwhile. Returns `None` if no batch is
        /// pending.
        pub fn receive(&mut self) -> Option<Received<$result, $report>> {
            let _stage = JobSpan::in_current_job(JobStage::Codec);
            let oldest = self.line.conveyor.receive();
            oldest.map(|oldest| self.received(oldest))
        }

        /// The number of batches that have been submitted but not yet received.
        pub fn pending(&self) -> usize {
            self.line.conveyor.len()
        }

        /// Cancels the pending batches. They are still received, with an error for each image that
        /// was not finished. Later batches run as usual.
        pub fn cancel(&mut self) {
            self.line.conveyor.cancel();
        }
    };
}

impl<T> DecodeStream<T> {
    pub(super) fn new(
        engine: &Arc<DecodeEngine>,
        calls: &Calls,
        depth: usize,
        destination: fn() -> Destination<'static>,
        convert: fn(Decoded) -> T,
    ) -> Self {
        let line = Line::new(&engine.fleet, calls, depth);
        Self { engine: engine.clone(), line, destination, convert }
    }

    /// Starts a batch. If the stream is full, it first receives the oldest one, and returns that.
    #[must_use = "it may be the results of an earlier batch"]
    pub fn submit(
        &mut self,
        requests: impl IntoIterator<Item = impl Into<OwnedRequest>>,
    ) -> Option<Received<T, DecodeReport>> {
        let inputs = Inputs::Owned(requests.into_iter().map(Into::into).collect());
        let (engine, destination) = (self.engine.clone(), (self.destination)());
        let oldest = self.line.submit(|later_calls, session| {
            DecodeJob::new(engine, inputs, destination, later_calls, session)
        });
        oldest.map(|oldest| self.received(oldest))
    }

    stream_methods!(T, DecodeReport);

    fn received(&self, (job, recorder): (DecodeJob, Recorder)) -> Received<T, DecodeReport> {
        let (outcome, report) = decoder::conclude(job, recorder, decoder::BATCH, self.convert);
        Received { results: outcome.results, report }
    }
}

impl EncodeStream {
    pub(super) fn new(engine: &Arc<EncodeEngine>, calls: &Calls, depth: usize) -> Self {
        Self { engine: engine.clone(), line: Line::new(&engine.fleet, calls, depth) }
    }

    /// Starts a batch. If the stream is full, it first receives the oldest one, and returns that.
    ///
    /// An [`Image`](crate::Image) or a [`DeviceImage`](crate::DeviceImage), alone or in an `Arc`, can
    /// be an input, and so can the result of [`Pixels::owning`].
    #[must_use = "it may be the results of an earlier batch"]
    pub fn submit(
        &mut self,
        images: impl IntoIterator<Item = impl Into<Pixels<'static>>>,
    ) -> Option<Received<Encoded, EncodeReport>> {
        let (engine, images) = (self.engine.clone(), images.into_iter().map(Into::into).collect());
        let oldest = self
            .line
            .submit(|later_calls, session| EncodeJob::new(engine, images, later_calls, session));
        oldest.map(|oldest| self.received(oldest))
    }

    stream_methods!(Encoded, EncodeReport);

    fn received(&self, (job, recorder): (EncodeJob, Recorder)) -> Received<Encoded, EncodeReport> {
        let (results, report) = encoder::conclude(job, recorder, encoder::BATCH);
        Received { results, report }
    }
}

impl<T> std::fmt::Debug for DecodeStream<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DecodeStream").field("pending", &self.pending()).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for EncodeStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("EncodeStream").field("pending", &self.pending()).finish_non_exhaustive()
    }
}
