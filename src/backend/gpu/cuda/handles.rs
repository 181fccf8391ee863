//! The driver's streams, events and memory, which are freed on drop.

use std::ptr::null_mut;

use cudarc::driver::sys;

use super::context::Context;
use super::library::{self, call};
use crate::error::Result;

pub struct Stream {
    context: &'static Context,
    pub handle: sys::CUstream,
}

pub struct Event {
    context: &'static Context,
    pub handle: sys::CUevent,
}

pub struct DeviceMemory {
    context: &'static Context,
    pub address: u64,
}

/// Host memory that the copy engines of every GPU can reach.
pub struct PinnedMemory {
    context: &'static Context,
    start: *mut u8,
    len: usize,
}

// SAFETY: the driver's handles may be used from any thread, and it serialises the calls.
unsafe impl Send for Stream {}
// SAFETY: as for `Send`.
unsafe impl Sync for Stream {}
// SAFETY: as for `Stream`.
unsafe impl Send for Event {}
// SAFETY: as for `Stream`.
unsafe impl Sync for Event {}
// SAFETY: it owns its bytes, as a `Vec` does.
unsafe impl Send for PinnedMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for PinnedMemory {}

impl Stream {
    /// Makes a non-blocking stream, which neither waits for the default stream nor holds it up.
    pub fn new(context: &'static Context) -> Result<Self> {
        let (_current, mut handle) = (context.enter()?, null_mut());
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
        // SAFETY: the call writes only the handle.
        unsafe { call!(cuStreamCreate(&mut handle, flags as u32))? };
        Ok(Self { context, handle })
    }
}

impl Event {
    pub fn new(context: &'static Context, flags: sys::CUevent_flags) -> Result<Self> {
        let (_current, mut handle) = (context.enter()?, null_mut());
        // SAFETY: the call writes only the handle.
        unsafe { call!(cuEventCreate(&mut handle, flags as u32))? };
        Ok(Self { context, handle })
    }
}

impl DeviceMemory {
    pub fn new(context: &'static Context, bytes: usize) -> Result<Self> {
        let (_current, mut address) = (context.enter()?, 0);
        // SAFETY: the call writes only the address.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes))? };
        context.allocations.add(address, bytes);
        Ok(Self { context, address })
    }
}

impl PinnedMemory {
    /// Allocates `len` bytes, filled with zeros.
    pub fn new(context: &'static Context, len: usize) -> Result<Self> {
        let (_current, mut start) = (context.enter()?, null_mut());
        // SAFETY: the driver returns at least `len` bytes.
        unsafe {
            call!(cuMemHostAlloc(&mut start, len.max(1), sys::CU_MEMHOSTALLOC_PORTABLE))?;
            start.cast::<u8>().write_bytes(0, len);
        }
        context.allocations.add(start.addr() as u64, len);
        Ok(Self { context, start: start.cast(), len })
    }
}

impl AsRef<[u8]> for PinnedMemory {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the memory is ours and initialised.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl AsMut<[u8]> for PinnedMemory {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the memory is ours and initialised.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours.
        self.context.release(|| unsafe { library::cuStreamDestroy_v2(self.handle) });
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.context.release(|| unsafe { library::cuEventDestroy_v2(self.handle) });
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and the driver waits for work that still uses it.
        self.context.release(|| unsafe {
            self.context.allocations.remove(self.address);
            library::cuMemFree_v2(self.address)
        });
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and the driver waits for copies that still use it.
        self.context.release(|| unsafe {
            self.context.allocations.remove(self.start.addr() as u64);
            library::cuMemFreeHost(self.start.cast())
        });
    }
}
