//! The library's front: the decoder, the encoder, their options, and the choice of backend.

mod batch;
mod common;
mod decoder;
mod encode;
mod inspect;
mod lazy_cuda;
mod loss;
mod open;
mod options;
mod output;
mod progress;
mod route;
mod source;
mod sub_batches;
#[cfg(feature = "cli")]
mod survey;

pub use decoder::Decoder;
pub use encode::{Encoder, EncoderOptions, Rate};
#[cfg(feature = "cli")]
pub use inspect::describe;
pub use inspect::{ImageInfo, inspect};
pub use loss::Loss;
pub use options::{Backend, DecoderOptions, Request};
pub use source::Source;
#[cfg(feature = "cli")]
pub use survey::survey_blocks;
