//! The library's front: decoders, their options, and the choice of backend.

mod batch;
mod decoder;
mod inspect;
mod open;
mod options;
mod route;

pub use decoder::Decoder;
pub use inspect::{ImageInfo, inspect};
pub use options::{Backend, DecoderOptions, Request};
