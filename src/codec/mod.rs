//! The library's main API: the decoder, the encoder, the transcoder, and their options.

mod bands;
mod batch_limits;
mod common;
mod decoder;
mod encoder;
mod encoder_options;
mod inspect;
mod names;
mod options;
mod signature;
mod source;
mod stream;
mod survey;
#[cfg(test)]
mod thread_tests;
mod tiled;
mod transcode_options;
mod transcoder;

pub use bands::Bands;
pub use batch_limits::BatchLimits;
pub use decoder::Decoder;
pub use encoder::Encoder;
pub use encoder_options::{EncoderOptions, Rate};
pub use inspect::{Contents, ImageInfo, inspect};
pub use options::{Backend, DecoderOptions};
pub use signature::Signature;
pub use source::Source;
pub use stream::{DecodeStream, EncodeStream, Received};
pub use survey::{BlockSurvey, SurveyedBlock, survey_blocks, time_blocks};
pub use tiled::TiledFile;
pub use transcode_options::TranscodeOptions;
pub use transcoder::{TranscodeInput, Transcoder, transcode};
