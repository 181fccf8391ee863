//! The library's front: the decoder, the encoder, their options, and the choice of backend.

mod batch;
mod batch_limits;
mod common;
mod decoder;
mod encode;
mod inspect;
mod lazy_cuda;
mod loss;
mod names;
mod open;
mod options;
mod output;
mod progress;
mod route;
mod signature;
mod source;
mod sub_batches;
mod survey;

pub use batch_limits::BatchLimits;
pub use decoder::Decoder;
pub use encode::{Encoder, EncoderOptions, Rate};
pub use inspect::{ImageInfo, inspect};
pub use loss::Loss;
pub use options::{Backend, DecoderOptions, Request};
pub use signature::Signature;
pub use source::Source;
pub use survey::{BlockSurvey, SurveyedBlock, survey_blocks};
