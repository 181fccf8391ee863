//! Pixel buffers and their layout.

mod buffer;
#[cfg(feature = "cli")]
pub mod colour;
#[cfg(feature = "cli")]
pub mod files;
mod format;

pub use buffer::{Image, Samples};
pub use format::{Component, Layout, PixelFormat};
