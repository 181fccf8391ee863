//! The kinds of memory that a call can decode into.

use std::sync::Mutex;

use crate::backend::{Device, DeviceImage, Target};
use crate::error::{Result, Warning};
use crate::image::{DeviceMemory, HostBuffer, Image, ImagePool, Loss, Pitch, PixelFormat};
use crate::runtime::lock;

/// Where all the images of a call go.
pub enum Destination<'a> {
    NewOnHost,
    NewOnDevice,
    /// One buffer for each image. A group borrows the buffer while it runs.
    HostBuffers(Vec<Mutex<Option<HostBuffer<'a>>>>),
    /// One for each image.
    DeviceBuffers(Vec<DeviceMemory>),
}

/// What a call gives for an image.
pub enum Decoded {
    Host(Image),
    Device(DeviceImage),
    /// The pixels are in the caller's buffer.
    InPlace(PixelFormat),
}

/// The memory that a lane writes an image to.
pub enum Output<'a, 'b> {
    Image(Image),
    DeviceImage(DeviceImage),
    HostBuffer(Borrowed<'a, 'b>),
    DeviceBuffer(&'b DeviceMemory),
}

/// A caller's buffer that a group is using. It is put back when dropped, since its image may have to be
/// decoded again.
pub struct Borrowed<'a, 'b> {
    buffer: Option<HostBuffer<'a>>,
    home: &'b Mutex<Option<HostBuffer<'a>>>,
}

impl<'a> Destination<'a> {
    pub fn is_on_device(&self) -> bool {
        matches!(self, Self::NewOnDevice | Self::DeviceBuffers(_))
    }

    pub fn device_buffer(&self, number: usize) -> Option<&DeviceMemory> {
        match self {
            Self::DeviceBuffers(buffers) => Some(&buffers[number]),
            Self::NewOnHost | Self::NewOnDevice | Self::HostBuffers(_) => None,
        }
    }

    /// Whether the caller's buffer can take the image.
    pub fn check(&self, number: usize, format: &PixelFormat) -> Result<()> {
        match self {
            Self::NewOnHost | Self::NewOnDevice => Ok(()),
            Self::HostBuffers(buffers) => {
                lock(&buffers[number]).iter().try_for_each(|buffer| buffer.check(format))
            }
            Self::DeviceBuffers(buffers) => buffers[number].check(format),
        }
    }

    /// The pitch that a lane has to write with. It is packed if the lane is on the host and the
    /// caller's buffer on a GPU, or the other way round.
    pub fn pitch(&self, number: usize, lane_is_on_device: bool) -> Pitch {
        match self {
            Self::HostBuffers(buffers) if !lane_is_on_device => {
                lock(&buffers[number]).as_ref().map_or(Pitch::PACKED, |buffer| buffer.pitch)
            }
            Self::DeviceBuffers(buffers) if lane_is_on_device => buffers[number].pitch,
            _ => Pitch::PACKED,
        }
    }

    /// An output for each of the images with these numbers and formats. `device` is the lane's GPU. If
    /// the lane has none, pixels that are meant for a GPU are decoded to the host first.
    pub fn outputs<'b>(
        &'b self,
        numbers: &[usize],
        formats: &[&PixelFormat],
        device: Option<&dyn Device>,
        spare: &Mutex<ImagePool>,
    ) -> Vec<Result<Output<'a, 'b>>> {
        match (self, device) {
            (Self::NewOnDevice, Some(device)) => device
                .new_images(formats)
                .into_iter()
                .map(|it| it.map(Output::DeviceImage))
                .collect(),
            (Self::DeviceBuffers(buffers), Some(_)) => {
                numbers.iter().map(|&number| Ok(Output::DeviceBuffer(&buffers[number]))).collect()
            }
            (Self::HostBuffers(buffers), _) => {
                let borrow =
                    |home: &'b Mutex<_>| Borrowed { buffer: Option::take(&mut lock(home)), home };
                numbers.iter().map(|&it| Ok(Output::HostBuffer(borrow(&buffers[it])))).collect()
            }
            (Self::NewOnHost | Self::NewOnDevice | Self::DeviceBuffers(_), _) => {
                let mut spare = lock(spare);
                formats
                    .iter()
                    .map(|&format| spare.image(format.clone()).map(Output::Image))
                    .collect()
            }
        }
    }
}

impl Output<'_, '_> {
    pub fn target(&mut self) -> Target<'_> {
        match self {
            Self::Image(image) => Target::Host(image.as_bytes_mut(), Pitch::PACKED),
            Self::DeviceImage(image) => Target::Device(&image.memory),
            Self::HostBuffer(Borrowed { buffer, .. }) => {
                let buffer = buffer.as_mut().expect("an image is in one group at a time");
                Target::Host(buffer.bytes, buffer.pitch)
            }
            Self::DeviceBuffer(memory) => Target::Device(memory),
        }
    }

    pub fn into_decoded(self, format: PixelFormat) -> Decoded {
        match self {
            Self::Image(image) => Decoded::Host(image),
            Self::DeviceImage(image) => Decoded::Device(image),
            Self::HostBuffer(_) | Self::DeviceBuffer(_) => Decoded::InPlace(format),
        }
    }
}

impl Decoded {
    pub fn set_warnings(&mut self, warnings: Vec<Warning>) {
        match self {
            Self::Host(image) => image.warnings = warnings,
            Self::Device(image) => image.warnings = warnings,
            Self::InPlace(_) => {}
        }
    }

    pub fn set_loss(&mut self, loss: Box<Loss>) {
        match self {
            Self::Host(image) => image.loss = Some(loss),
            Self::Device(image) => image.loss = Some(loss),
            Self::InPlace(_) => {}
        }
    }
}

impl Drop for Borrowed<'_, '_> {
    fn drop(&mut self) {
        *lock(self.home) = self.buffer.take();
    }
}
