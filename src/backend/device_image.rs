//! An image in the memory of a GPU, whatever the GPU's API.

use std::any::Any;
use std::borrow::Cow;
use std::ffi::c_void;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::{Error, Result, Warning};
use crate::image::{Buffer, DeviceMemory, Image, Loss, PixelFormat, Pixels};
use crate::profile::RanOn;

const DEFAULT_STREAM: usize = 0;

/// The memory of one image. It goes back to its pool when it is dropped.
pub trait Surface: Any + Send + Sync {
    fn device(&self) -> usize;

    /// The device address, or `None` on an API without addresses.
    fn address(&self) -> Option<u64>;

    /// Fills `bytes` from the start of the surface, once the work that is now queued on the streams
    /// `consumers` is done.
    fn download(&self, bytes: &mut [u8], consumers: &[usize]) -> Result<()>;

    /// Copies the first `bytes` bytes into a new surface, once the work that is now queued on the
    /// streams `consumers` is done.
    fn duplicate(&self, bytes: usize, consumers: &[usize]) -> Result<Arc<dyn Surface>>;

    /// Keeps the memory from being reused before the work that is now queued on the stream `consumer`
    /// is done.
    fn reuse_after(&self, consumer: usize);

    fn never_reuse(&self);
}

/// Pixels in the memory of one of the decoder's GPUs, in its primary context. They are complete
/// when the call that made them returns. Dropping the image lets the decoder reuse the memory.
///
/// On [wgpu](crate::Backend::Wgpu) they can only be copied to the host. Images that were decoded
/// together share their memory there, which is reused when the last of them is dropped.
pub struct DeviceImage {
    format: PixelFormat,
    surface: AssertUnwindSafe<Arc<dyn Surface>>,
    /// Whether its address has been given out, so that other work may be writing to it.
    is_exposed: AtomicBool,
    /// Its `stream` is the one that [`used_on_stream`](Self::used_on_stream) named, if any.
    pub(crate) memory: DeviceMemory,
    pub(crate) loss: Option<Box<Loss>>,
    pub(crate) warnings: Vec<Warning>,
}

impl DeviceImage {
    pub(super) fn new(format: PixelFormat, surface: Arc<dyn Surface>) -> Self {
        let address = surface.address();
        let memory = DeviceMemory {
            address: address.unwrap_or_default(),
            handle: AssertUnwindSafe(address.is_none().then(|| surface.clone() as _)),
            len: format.byte_len() as usize,
            device: Some(surface.device()),
            owner: AssertUnwindSafe(Some(surface.clone())),
            ..DeviceMemory::default()
        };
        Self {
            format,
            surface: AssertUnwindSafe(surface),
            is_exposed: false.into(),
            memory,
            loss: None,
            warnings: Vec::new(),
        }
    }

    /// The size, components and layout.
    pub fn format(&self) -> &PixelFormat {
        &self.format
    }

    /// The GPU that it is on, as [`devices`](crate::devices) or [`adapters`](crate::adapters)
    /// numbers them.
    pub fn device(&self) -> usize {
        self.memory.device.expect("a surface knows its device")
    }

    /// The backend whose memory it is in.
    pub fn backend(&self) -> RanOn {
        if self.memory.handle.is_some() { RanOn::Wgpu } else { RanOn::Cuda }
    }

    /// The `CUdeviceptr` of the first sample, valid until the image is dropped. It is null on wgpu,
    /// where [`try_device_ptr`](Self::try_device_ptr) gives an error instead.
    pub fn device_ptr(&self) -> u64 {
        self.is_exposed.store(true, Relaxed);
        self.memory.address
    }

    /// As [`device_ptr`](Self::device_ptr), for an image of any backend.
    pub fn try_device_ptr(&self) -> Result<u64> {
        self.memory.check_address().map(|()| self.device_ptr())
    }

    /// What the image lacks, if it was decoded from a damaged file with
    /// [`allow_partial`](crate::DecoderOptions::allow_partial).
    pub fn loss(&self) -> Option<&Loss> {
        self.loss.as_deref()
    }

    /// Warnings about the codestream that the image came from, as for [`Image::warnings`].
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Copies the pixels to host memory. The copy waits for the work on the stream that uses them,
    /// and also for the default stream if [`device_ptr`](Self::device_ptr) has been called.
    pub fn to_host(&self) -> Result<Image> {
        let mut image = Image::reusing(self.format.clone(), Vec::new())?;
        self.surface.download(image.as_bytes_mut(), &self.consumers())?;
        image.loss.clone_from(&self.loss);
        image.warnings.clone_from(&self.warnings);
        Ok(image)
    }

    /// Like [`to_host`](Self::to_host), but into `bytes`, which must have exactly the pixels' length.
    /// A copy into a [`PinnedBuffer`](crate::PinnedBuffer) runs at the link's speed, with no further
    /// copy on the host.
    pub fn copy_to(&self, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() != self.memory.len {
            let cause =
                format!("the buffer has {} bytes, and the pixels {}", bytes.len(), self.memory.len);
            return Err(Error::invalid(cause, "give a buffer of the pixels' length"));
        }
        self.surface.download(bytes, &self.consumers())
    }

    /// Copies the pixels within the GPU. The copy waits for the same work as
    /// [`to_host`](Self::to_host) does.
    pub fn try_clone(&self) -> Result<Self> {
        let surface = self.surface.duplicate(self.memory.len, &self.consumers())?;
        let mut copy = Self::new(self.format.clone(), surface);
        copy.loss.clone_from(&self.loss);
        copy.warnings.clone_from(&self.warnings);
        Ok(copy)
    }

    /// Says that work on `stream` uses the pixels, so that the image may be dropped before that
    /// work ends: its memory is not reused until then. A later call replaces the stream.
    ///
    /// # Safety
    /// `stream` must be a `CUstream` of the device's primary context (null for its default
    /// stream), and must outlive the image.
    pub unsafe fn used_on_stream(&mut self, stream: *mut c_void) {
        self.memory.stream = Some(stream.expose_provenance());
    }

    /// Says that any stream may use the pixels. Dropping the image then frees its memory instead of
    /// reusing it, and the driver makes that wait until all work on the GPU is done.
    pub fn used_on_any_stream(&mut self) {
        self.memory.stream = None;
        self.surface.never_reuse();
    }

    /// The streams whose work a copy has to wait for.
    fn consumers(&self) -> Vec<usize> {
        let default = self.is_exposed.load(Relaxed).then_some(DEFAULT_STREAM);
        self.memory.stream.into_iter().chain(default).collect()
    }
}

impl Drop for DeviceImage {
    fn drop(&mut self) {
        if let Some(stream) = self.memory.stream {
            self.surface.reuse_after(stream);
        }
    }
}

impl<'a> From<&'a DeviceImage> for Pixels<'a> {
    fn from(image: &'a DeviceImage) -> Self {
        Self::in_buffer(Cow::Borrowed(&image.format), Buffer::Device(Cow::Borrowed(&image.memory)))
    }
}

impl From<Arc<DeviceImage>> for Pixels<'_> {
    fn from(image: Arc<DeviceImage>) -> Self {
        let (format, mut memory) = (image.format.clone(), image.memory.clone());
        // Keep the whole image alive, and not just its surface: the caller promised only that the
        // stream outlives the image.
        *memory.owner = Some(image);
        Self::in_buffer(Cow::Owned(format), Buffer::Device(Cow::Owned(memory)))
    }
}

impl From<DeviceImage> for Pixels<'_> {
    fn from(image: DeviceImage) -> Self {
        Arc::new(image).into()
    }
}

impl std::fmt::Debug for DeviceImage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DeviceImage").field("format", &self.format).finish_non_exhaustive()
    }
}
