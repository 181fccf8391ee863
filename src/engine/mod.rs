//! The one scheduler, and the jobs that it runs: decoding, encoding and transcoding.
//!
//! A job cuts its images into groups. The scheduler gives each group a lane of a back end, and a
//! thread whenever it has host work to do. Back ends differ here only in what they declare.

mod agenda;
mod conveyor;
mod cutting;
mod decode;
mod encode;
mod fences;
mod fleet;
mod job;
mod request;
mod route;
mod scheduler;
mod station;
mod task;
#[cfg(test)]
mod tests;
mod transcode;

pub use conveyor::{Conveyor, run_now};
pub use decode::{
    Converter, DecodeEngine, DecodeJob, DecodeOutcome, DecodeSettings, Decoded, Destination,
    Inputs, PicturePlan, Presenter, plan_alone,
};
pub use encode::{EncodeEngine, EncodeJob, EncodeOutcome, EncodeSettings, Quantiser};
pub use fleet::{Fleet, Gpus, Place};
pub use job::Job;
pub use request::{OwnedRequest, Request, RequestOwner};
pub use route::{Policy, Route};
pub use transcode::{Extent, TranscodeJob, Transcoded, transcode_in_tiles};
