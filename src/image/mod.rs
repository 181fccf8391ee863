//! Pixel buffers and their layout.

mod buffer;
pub mod colour;
mod encoded;
mod format;
mod pixels;
mod pool;

pub use buffer::{Image, Samples};
pub use encoded::Encoded;
pub use format::{Component, Layout, PixelFormat, Placement, SampleType, SampleWidth};
pub use pixels::{Buffer, Pixels, Strided, check_format};
pub use pool::ImagePool;
