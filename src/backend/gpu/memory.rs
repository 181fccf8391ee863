//! Buffers on the device and in pinned host memory, which grow to what is asked of them.

use std::ops::Range;

use super::command::Command;
use super::driver::Driver;
use crate::error::Result;
use crate::profile::Activity;

/// The alignment of everything placed in a buffer: a multiple of every vector and sector size.
pub const ALIGNMENT: usize = 256;

/// Hands out consecutive, aligned offsets in a buffer that is yet to be allocated.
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

/// Splits the next `count` elements off a buffer. Panics if there are fewer.
pub fn split_off<'a, T>(rest: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    rest.split_off_mut(..count).expect("the buffer was sized for its parts")
}

/// Rounds up to one of eight sizes per doubling, so that similar requests share memory.
pub fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(ALIGNMENT))
}

pub struct Allocation<D: Driver> {
    driver: D,
    memory: Option<D::Memory>,
    pub address: u64,
    pub len: usize,
}

pub struct Pinned<D: Driver> {
    driver: D,
    memory: Option<D::Pinned>,
}

/// A pinned buffer and a device buffer. Data that is copied between them has the same offset in both.
pub struct Mirror<D: Driver> {
    pub host: Pinned<D>,
    pub device: Allocation<D>,
}

impl<D: Driver> Allocation<D> {
    pub fn empty(driver: D) -> Self {
        Self { driver, memory: None, address: 0, len: 0 }
    }

    /// Makes room for `bytes`. The contents are lost if it has to grow.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.len {
            *self = Self::empty(self.driver);
            let (memory, address) = self.driver.allocate(size_class(bytes))?;
            (self.memory, self.address, self.len) = (Some(memory), address, size_class(bytes));
        }
        Ok(())
    }
}

impl<D: Driver> Pinned<D> {
    pub fn empty(driver: D) -> Self {
        Self { driver, memory: None }
    }

    /// Makes room for `bytes`. The contents are lost if it has to grow.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.bytes().len() {
            self.memory = None;
            self.memory = Some(self.driver.allocate_pinned(size_class(bytes))?);
        }
        Ok(())
    }

    pub fn address(&self) -> usize {
        self.bytes().as_ptr().expose_provenance()
    }

    /// The caller must not touch bytes that a copy is under way for.
    pub fn bytes(&self) -> &[u8] {
        self.memory.as_ref().map_or(&[], AsRef::as_ref)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.memory.as_mut().map_or(&mut [], AsMut::as_mut)
    }
}

impl<D: Driver> Mirror<D> {
    pub fn empty(driver: D) -> Self {
        Self { host: Pinned::empty(driver), device: Allocation::empty(driver) }
    }

    pub fn address(&self, offset: usize) -> u64 {
        self.device.address + offset as u64
    }

    pub fn upload(&self, activity: Activity, range: Range<usize>) -> Command {
        let host = self.host.address() + range.start;
        Command::upload(activity, host, self.address(range.start), range.len()).by_kernel_if_small()
    }

    pub fn download(&self, activity: Activity, range: Range<usize>) -> Command {
        let host = self.host.address() + range.start;
        Command::download(activity, self.address(range.start), host, range.len())
            .by_kernel_if_small()
    }
}
