//! Pixel buffers and their layout.

mod buffer;
mod format;

pub use buffer::{Image, Samples};
pub use format::{Component, Layout, PixelFormat};
