//! Pixel buffers and their layout.

mod buffer;
#[cfg(feature = "cli")]
pub mod colour;
#[cfg(feature = "cli")]
pub mod files;
mod format;
mod pool;

pub use buffer::{Image, Samples};
pub use format::{Component, Layout, PixelFormat, Placement};
pub use pool::ImagePool;
