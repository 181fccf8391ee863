//! Pixel buffers and their layout.

mod buffer;
pub mod colour;
mod encoded;
pub mod float;
mod foreign;
mod format;
mod loss;
mod metadata;
mod pitch;
mod pixels;
mod pool;

pub use buffer::{Image, Samples};
pub use encoded::Encoded;
pub use foreign::{DeviceBuffer, DeviceMemory, HostBuffer, Owner};
pub use format::{
    Component, DEEP_SAMPLE_WEIGHT, Layout, PixelFormat, Placement, SampleType, SampleWidth,
};
pub use loss::Loss;
pub use metadata::Metadata;
pub use pitch::{Pitch, Rows};
pub use pixels::{Buffer, Pixels, Plane, Strided, check_format};
pub use pool::ImagePool;
