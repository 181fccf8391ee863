//! Device and pinned memory that is freed on drop.

use cudarc::driver::sys;

use super::driver::{Device, call};
use crate::error::Result;

/// The alignment of everything placed in a buffer: a multiple of every vector and sector size.
pub const ALIGNMENT: usize = 256;

pub struct DeviceMemory {
    pub device: &'static Device,
    pub address: u64,
    pub len: usize,
}

/// Host memory that the GPU's copy engines can reach.
pub struct PinnedMemory {
    device: &'static Device,
    start: *mut u8,
    len: usize,
}

// SAFETY: it owns its bytes, as a `Vec` does.
unsafe impl Send for PinnedMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for PinnedMemory {}

/// Hands out consecutive places in a buffer that is yet to be allocated.
#[derive(Debug, Default, Clone, Copy)]
pub struct Places {
    pub len: usize,
}

impl Places {
    pub fn take(&mut self, bytes: usize) -> usize {
        let place = self.len;
        self.len = (place + bytes).next_multiple_of(ALIGNMENT);
        place
    }
}

/// The next part of a buffer that was sized for its parts.
pub fn split_off<'a, T>(rest: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    rest.split_off_mut(..count).expect("the buffer was sized for its parts")
}

/// Rounds up to one of eight sizes per doubling, so that similar requests share memory.
pub fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(ALIGNMENT))
}

impl DeviceMemory {
    pub fn empty(device: &'static Device) -> Self {
        Self { device, address: 0, len: 0 }
    }

    /// Makes room for `bytes`. The contents are lost if it has to grow.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.len {
            *self = Self::empty(self.device);
            let _current = self.device.enter()?;
            // SAFETY: the call writes only the address.
            unsafe { call!(cuMemAlloc_v2(&mut self.address, size_class(bytes)))? };
            self.len = size_class(bytes);
        }
        Ok(())
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the allocation is ours, and the driver waits for work that still uses it.
            self.device.release(|| unsafe { sys::cuMemFree_v2(self.address) });
        }
    }
}

impl PinnedMemory {
    pub fn empty(device: &'static Device) -> Self {
        Self { device, start: std::ptr::NonNull::<u128>::dangling().as_ptr().cast(), len: 0 }
    }

    /// Makes room for `bytes`. The contents are lost if it has to grow.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.len {
            *self = Self::empty(self.device);
            let (_current, mut start, len) =
                (self.device.enter()?, std::ptr::null_mut(), size_class(bytes));
            // SAFETY: the driver returns `len` bytes, which are initialised before any is read.
            unsafe {
                call!(cuMemHostAlloc(&mut start, len, 0))?;
                start.cast::<u8>().write_bytes(0, len);
            }
            (self.start, self.len) = (start.cast(), len);
        }
        Ok(())
    }

    pub fn address(&self) -> usize {
        self.start.expose_provenance()
    }

    /// Its owner calls this only while no copy is under way.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is ours and initialised.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl AsRef<[u8]> for PinnedMemory {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the memory is ours and initialised.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the allocation is ours, and the driver waits for copies that still use it.
            self.device.release(|| unsafe { sys::cuMemFreeHost(self.start.cast()) });
        }
    }
}
