//! The library's front: the decoder, the encoder, their options, and the choice of backend.

mod batch;
mod decoder;
mod encode;
mod inspect;
mod open;
mod options;
mod route;

pub use decoder::Decoder;
pub use encode::{Encoder, EncoderOptions, Rate};
pub use inspect::{ImageInfo, inspect};
pub use options::{Backend, DecoderOptions, Request};
