//! Images in device memory: ours, from a pool, and the caller's.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::driver::{Current, Device, call};
use super::memory::{DeviceMemory, size_class};
use super::stream::{self, Event};
use crate::error::{Error, ErrorKind, Result};
use crate::image::{self, Buffer, Image, PixelFormat, Pixels};

/// Memory that images have given back, kept so that a warm call allocates none.
pub struct SurfacePool {
    device: &'static Device,
    max_idle_bytes: u64,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// Each with the event, if any, before which its last user may still be reading it.
    by_size: BTreeMap<usize, Vec<(DeviceMemory, Option<Event>)>>,
    bytes: u64,
}

/// Pixels in the memory of the decoder's GPU, in its primary context. They are complete when the
/// call that made them returns. Dropping the image lets the decoder reuse the memory.
pub struct DeviceImage {
    format: PixelFormat,
    memory: DeviceMemory,
    pool: Arc<SurfacePool>,
    consumer: Option<usize>,
}

/// The caller's own device memory, to decode into or to encode from.
#[derive(Debug)]
pub struct DeviceBuffer {
    pub(crate) address: u64,
    len: usize,
    stream: usize,
}

impl SurfacePool {
    pub fn new(device: &'static Device, max_idle_bytes: u64) -> Arc<Self> {
        Arc::new(Self { device, max_idle_bytes, idle: Mutex::default() })
    }

    pub fn image(self: &Arc<Self>, format: PixelFormat, current: &Current) -> Result<DeviceImage> {
        let bytes = size_class(format.byte_len() as usize);
        let mut memory = DeviceMemory::empty(self.device);
        match self.take_idle(bytes, current) {
            Some(idle) => memory = idle,
            None => self.with_room(|| memory.reserve(bytes))?,
        }
        Ok(DeviceImage { format, memory, pool: self.clone(), consumer: None })
    }

    /// If `allocate` runs out of memory, frees what is idle and tries once more.
    pub fn with_room(&self, mut allocate: impl FnMut() -> Result<()>) -> Result<()> {
        match allocate() {
            Err(error) if error.kind() == ErrorKind::Limit && self.idle().bytes > 0 => {
                *self.idle() = Idle::default();
                allocate()
            }
            outcome => outcome,
        }
    }

    fn take_idle(&self, bytes: usize, current: &Current) -> Option<DeviceMemory> {
        let mut idle = self.idle();
        let list = idle.by_size.get_mut(&bytes)?;
        let free =
            |event: &Option<Event>| event.as_ref().is_none_or(|event| event.has_happened(current));
        let (memory, _) = list.swap_remove(list.iter().rposition(|(_, event)| free(event))?);
        idle.bytes -= bytes as u64;
        Some(memory)
    }

    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl DeviceImage {
    /// The size, components and layout.
    pub fn format(&self) -> &PixelFormat {
        &self.format
    }

    /// The `CUdeviceptr` of the first sample, valid until the image is dropped.
    pub fn device_ptr(&self) -> u64 {
        self.memory.address
    }

    /// Copies the pixels to host memory.
    pub fn to_host(&self) -> Result<Image> {
        let mut image = Image::reusing(self.format.clone(), Vec::new());
        let (_current, bytes) = (self.memory.device.enter()?, image.as_bytes_mut());
        // SAFETY: both buffers hold the image, and the copy is over when the call returns.
        unsafe {
            call!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), self.memory.address, bytes.len()))?
        };
        Ok(image)
    }

    /// Says that work on `stream` uses the pixels, so that the image may be dropped before that
    /// work ends: its memory is not reused until then. A later call replaces the stream.
    ///
    /// # Safety
    /// `stream` must be a `CUstream` of the device's primary context (null for its default
    /// stream), and must outlive the image.
    pub unsafe fn used_on_stream(&mut self, stream: *mut c_void) {
        self.consumer = Some(stream.expose_provenance());
    }

    #[cfg(feature = "python")]
    pub(crate) fn device(&self) -> usize {
        self.memory.device.info.index
    }

    /// For memory that unknown streams may be using: the driver waits for them all to free it.
    #[cfg(feature = "python")]
    pub(crate) fn never_reuse(&mut self) {
        (self.consumer, self.pool) = (None, SurfacePool::new(self.memory.device, 0));
    }

    fn consumer_done(&self, stream: usize) -> Result<Event> {
        let current = self.memory.device.enter()?;
        let event = Event::new(self.memory.device, &current)?;
        // SAFETY: the caller of `used_on_stream` vouched for the stream.
        unsafe { event.record(std::ptr::with_exposed_provenance_mut(stream), &current)? };
        Ok(event)
    }
}

impl Drop for DeviceImage {
    /// Memory that does not go back to the pool is freed, for which the driver itself waits.
    fn drop(&mut self) {
        let Ok(event) = self.consumer.map(|stream| self.consumer_done(stream)).transpose() else {
            return;
        };
        let (mut idle, bytes) = (self.pool.idle(), self.memory.len);
        if idle.bytes + bytes as u64 <= self.pool.max_idle_bytes {
            let memory = std::mem::replace(&mut self.memory, DeviceMemory::empty(self.pool.device));
            idle.bytes += bytes as u64;
            idle.by_size.entry(bytes).or_default().push((memory, event));
        }
    }
}

impl std::fmt::Debug for DeviceImage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DeviceImage").field("format", &self.format).finish_non_exhaustive()
    }
}

impl DeviceBuffer {
    /// `len` bytes at the `CUdeviceptr` `address`. A call first waits for the work that is on
    /// `stream` (null for the default stream), and is done with the memory when it returns.
    ///
    /// # Safety
    /// The memory and the `CUstream` must belong to the primary context of the device in use,
    /// and outlive the buffer. No other stream or buffer may use the memory during a call.
    pub unsafe fn from_raw(address: u64, len: usize, stream: *mut c_void) -> Self {
        Self { address, len, stream: stream.expose_provenance() }
    }

    /// Checks that the image fits, and waits until the memory is free to be written.
    pub(crate) fn prepare(&self, format: &PixelFormat, current: &Current) -> Result<()> {
        self.check(format)?;
        // SAFETY: the caller of `from_raw` vouched for the stream.
        unsafe { stream::wait_for(std::ptr::with_exposed_provenance_mut(self.stream), current) }
    }

    fn check(&self, format: &PixelFormat) -> Result<()> {
        if (self.len as u64) < format.byte_len() {
            let cause = format!(
                "the device buffer has {} bytes of the {} needed",
                self.len,
                format.byte_len()
            );
            return Err(Error::invalid(cause, "size it by PixelFormat::byte_len"));
        }
        if self.address == 0 || !self.address.is_multiple_of(format.bytes_per_sample() as u64) {
            let cause = format!("the device address {:#x} is null or misaligned", self.address);
            return Err(Error::invalid(cause, "align it to the size of a sample"));
        }
        Ok(())
    }
}

impl<'a> Pixels<'a> {
    /// An image in the caller's device memory, laid out as `format` says.
    pub fn on_device(format: PixelFormat, buffer: &'a DeviceBuffer) -> Result<Self> {
        image::check_format(&format)?;
        buffer.check(&format)?;
        Ok(Self::packed(
            format,
            Buffer::Device { device: None, address: buffer.address, stream: Some(buffer.stream) },
        ))
    }
}

impl<'a> From<&'a DeviceImage> for Pixels<'a> {
    fn from(image: &'a DeviceImage) -> Self {
        let device = Some(image.memory.device.info.index);
        Self::packed(
            image.format.clone(),
            Buffer::Device { device, address: image.memory.address, stream: image.consumer },
        )
    }
}
