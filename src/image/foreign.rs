//! The caller's own memory, on the host or on a GPU.

use std::any::Any;
use std::ffi::c_void;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::{Pitch, PixelFormat};
use crate::error::{Error, Remedy, Result, Setting};

/// A value that keeps some memory alive for as long as it is held.
pub type Owner = Arc<dyn Send + Sync>;

/// The caller's own host memory, to decode into.
pub struct HostBuffer<'a> {
    pub(crate) bytes: &'a mut [u8],
    pub(crate) pitch: Pitch,
}

/// The caller's own device memory, to decode into or to encode from.
pub struct DeviceBuffer(pub(crate) DeviceMemory);

/// Memory on a GPU. Code that makes one has to meet the safety conditions of
/// [`DeviceBuffer::from_raw`].
#[derive(Default)]
pub struct DeviceMemory {
    pub address: u64,
    pub len: usize,
    pub pitch: Pitch,
    /// The GPU's number. `None` stands for the codec's first GPU.
    pub device: Option<usize>,
    /// The caller's stream, whose queued work may still be using the memory.
    pub stream: Option<usize>,
    /// Keeps the memory alive. It is unwind-safe because it is never read, only dropped.
    pub owner: AssertUnwindSafe<Option<Owner>>,
    /// Identifies the memory on wgpu, which has no addresses. Only that back end can interpret it.
    pub handle: AssertUnwindSafe<Option<Arc<dyn Any + Send + Sync>>>,
}

macro_rules! pitch_setters {
    ($($pitch:tt).+) => {
        /// The bytes from the start of one row to that of the next, in every plane. By default
        /// rows have no gaps. Decoding leaves the bytes between them as they are.
        #[must_use]
        pub fn row_pitch(mut self, bytes: usize) -> Self {
            self.$($pitch).+.row = Some(bytes);
            self
        }

        /// The bytes from the start of one component of a planar image to that of the next. By
        /// default it is the row pitch times the component's height.
        #[must_use]
        pub fn plane_pitch(mut self, bytes: usize) -> Self {
            self.$($pitch).+.plane = Some(bytes);
            self
        }
    };
}

impl<'a> HostBuffer<'a> {
    /// `bytes` starts at the first sample, and is aligned for it.
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, pitch: Pitch::PACKED }
    }

    pitch_setters!(pitch);

    pub(crate) fn check(&self, format: &PixelFormat) -> Result<()> {
        self.pitch.check(format, self.bytes.as_ptr().addr() as u64, self.bytes.len())
    }
}

impl DeviceBuffer {
    /// `len` bytes at the `CUdeviceptr` `address`. A call's work follows the work that is on
    /// `stream` (null for the default stream), and is done with the memory when the call returns.
    /// The exception is a call that gives up on the GPU, after a timeout or a cancellation. Its
    /// error then says that the memory is still in use, unless the buffer has an
    /// [owner](Self::kept_by).
    ///
    /// # Safety
    /// The memory and the `CUstream` must belong to the primary context of the buffer's
    /// [device](Self::on_device), and outlive the buffer. During a call, nothing else may use the
    /// bytes of the image's rows.
    pub unsafe fn from_raw(address: u64, len: usize, stream: *mut c_void) -> Self {
        let stream = Some(stream.expose_provenance());
        Self(DeviceMemory { address, len, stream, ..DeviceMemory::default() })
    }

    /// Sets the GPU that the memory is on, as [`devices`](crate::devices) numbers them. The default
    /// is the codec's first GPU.
    #[must_use]
    pub fn on_device(self, device: usize) -> Self {
        Self(DeviceMemory { device: Some(device), ..self.0 })
    }

    /// Sets an owner that keeps the memory alive. The codec holds on to the owner while work that
    /// uses the memory is queued on the GPU, even if the call has given up on that work.
    #[must_use]
    pub fn kept_by(self, owner: Arc<dyn Send + Sync>) -> Self {
        Self(DeviceMemory { owner: AssertUnwindSafe(Some(owner)), ..self.0 })
    }

    pitch_setters!(0.pitch);
}

impl DeviceMemory {
    pub fn check(&self, format: &PixelFormat) -> Result<()> {
        self.check_address()?;
        self.pitch.check(format, self.address, self.len)
    }

    pub fn check_address(&self) -> Result<()> {
        if self.handle.is_none() {
            return Ok(());
        }
        let feature = "raw pointers to pixels on wgpu, and so DLPack and encoding from there";
        let remedy = Remedy::new("copy them with `to_host`")
            .or(("decode with ", Setting::Backend.choice("cuda")));
        Err(Error::unsupported(feature, remedy))
    }
}

impl Clone for DeviceMemory {
    fn clone(&self) -> Self {
        let (owner, handle) = (self.owner.0.clone(), self.handle.0.clone());
        Self { owner: AssertUnwindSafe(owner), handle: AssertUnwindSafe(handle), ..*self }
    }
}

impl std::fmt::Debug for HostBuffer<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { bytes, pitch } = self;
        f.debug_struct("HostBuffer").field("len", &bytes.len()).field("pitch", pitch).finish()
    }
}

impl std::fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let DeviceMemory { address, len, pitch, device, .. } = &self.0;
        f.debug_struct("DeviceBuffer")
            .field("address", address)
            .field("len", len)
            .field("pitch", pitch)
            .field("device", device)
            .finish_non_exhaustive()
    }
}
