//! The encoder, its options, and the order in which it drives a backend.

mod encoder;
mod options;
mod pipeline;
mod target_size;

pub use encoder::Encoder;
pub use options::{EncoderOptions, Rate};
