//! The kinds of memory that a call can decode into.

use crate::backend::gpu::cuda::{CudaDecoder, Current, DeviceImage};
use crate::error::Result;
use crate::image::{Image, ImagePool, PixelFormat};

/// Where an image's pixels go.
pub trait Output {
    const ON_DEVICE: bool;

    fn host_bytes(&mut self) -> Option<&mut [u8]> {
        None
    }

    fn device_address(&self) -> Option<u64> {
        None
    }
}

/// The caller's device memory, and the shape of the image in it.
pub struct Foreign(pub u64, pub PixelFormat);

impl Output for Image {
    const ON_DEVICE: bool = false;

    fn host_bytes(&mut self) -> Option<&mut [u8]> {
        Some(self.as_bytes_mut())
    }
}

impl Output for DeviceImage {
    const ON_DEVICE: bool = true;

    fn device_address(&self) -> Option<u64> {
        Some(self.device_ptr())
    }
}

impl Output for Foreign {
    const ON_DEVICE: bool = true;

    fn device_address(&self) -> Option<u64> {
        Some(self.0)
    }
}

/// The GPU, for as long as one call lasts.
pub struct Gpu<'a> {
    pub decoder: &'a mut CudaDecoder,
    pub current: Current,
}

/// Makes the output of the image with this number, in host memory or on the GPU.
pub trait MakeOutput<T>: Fn(usize, PixelFormat, &mut ImagePool, Option<&Gpu>) -> Result<T> {}
impl<T, F: Fn(usize, PixelFormat, &mut ImagePool, Option<&Gpu>) -> Result<T>> MakeOutput<T> for F {}
