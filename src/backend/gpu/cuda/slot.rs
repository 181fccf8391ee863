//! The slots in which sub-batches run, and the constant tables that they share.

use super::driver::{Current, Device};
use super::graph::Command;
use super::memory::{DeviceMemory, PinnedMemory};
use super::queue::Queue;
use super::timer::Clock;
use crate::error::Result;
use crate::profile::{Activity, Recorder};

/// Sub-batches that can be under way at once, so that host work, copies and kernels overlap.
pub const SLOTS: usize = 4;
/// One thread copies at a quarter of the link's speed, so several share the copying.
pub const COPY_CHUNK: usize = 256 << 10;

/// What one sub-batch runs in. What is copied has the same offset in both buffers.
pub struct Slot {
    pub queue: Queue,
    pub pinned: PinnedMemory,
    pub memory: DeviceMemory,
}

pub struct Slots {
    pub device: &'static Device,
    pub clock: Clock,
    pub slots: Vec<Slot>,
    /// Empty until its first use.
    tables: DeviceMemory,
}

impl Slot {
    pub fn address(&self, offset: usize) -> u64 {
        self.memory.address + offset as u64
    }

    pub fn upload(&self, activity: Activity, range: std::ops::Range<usize>) -> Command {
        Command::upload(
            activity,
            self.pinned.address() + range.start,
            self.address(range.start),
            range.len(),
        )
    }

    pub fn download(&self, activity: Activity, range: std::ops::Range<usize>) -> Command {
        Command::download(
            activity,
            self.address(range.start),
            self.pinned.address() + range.start,
            range.len(),
        )
    }
}

impl Slots {
    pub fn new(index: usize) -> Result<Self> {
        let device = Device::get(index)?;
        let current = device.enter()?;
        let slot = |number| {
            let (pinned, memory) = (PinnedMemory::empty(device), DeviceMemory::empty(device));
            Ok(Slot { queue: Queue::new(device, number, &current)?, pinned, memory })
        };
        let slots = (0..SLOTS as u32).map(slot).collect::<Result<_>>()?;
        Ok(Self { device, clock: Clock::default(), slots, tables: DeviceMemory::empty(device) })
    }

    /// Makes the context current, and sees that nothing of a call that failed is still running.
    pub fn start_operation(&mut self, recorder: &mut Recorder) -> Result<Current> {
        let current = self.device.enter()?;
        self.slots.iter_mut().try_for_each(|slot| slot.queue.wait(recorder, &current))?;
        self.clock.start_operation();
        Ok(current)
    }

    /// The address of `bytes`, which are the same in every call, and are uploaded in the first.
    pub fn tables(
        &mut self,
        slot: usize,
        bytes: &[u8],
        recorder: &mut Recorder,
        current: &Current,
    ) -> Result<u64> {
        if self.tables.len == 0 {
            let mut tables = DeviceMemory::empty(self.device);
            recorder.host(Activity::Alloc, || tables.reserve(bytes.len()))?;
            // SAFETY: the memory has room for the tables.
            unsafe {
                self.upload(slot, Activity::TableUpload, bytes, tables.address, recorder, current)?
            };
            self.tables = tables;
        }
        Ok(self.tables.address)
    }

    /// Copies `bytes` to the device, and waits for it.
    ///
    /// # Safety
    /// `target` must be device memory of that size.
    pub unsafe fn upload(
        &mut self,
        slot: usize,
        activity: Activity,
        bytes: &[u8],
        target: u64,
        recorder: &mut Recorder,
        current: &Current,
    ) -> Result<()> {
        let Slot { queue, pinned, .. } = &mut self.slots[slot];
        queue.wait(recorder, current)?;
        recorder.host(Activity::Alloc, || pinned.reserve(bytes.len()))?;
        recorder.host(Activity::Staging, || pinned.bytes()[..bytes.len()].copy_from_slice(bytes));
        let command = Command::upload(activity, pinned.address(), target, bytes.len());
        // SAFETY: the caller vouches for the target, and the copy is waited for.
        unsafe { queue.submit([command], &mut self.clock, recorder, current)? };
        self.complete(slot, recorder, current)
    }

    /// Waits for a slot's commands, and records their times.
    pub fn complete(
        &mut self,
        slot: usize,
        recorder: &mut Recorder,
        current: &Current,
    ) -> Result<()> {
        let queue = &mut self.slots[slot].queue;
        queue.wait(recorder, current)?;
        // SAFETY: a sub-batch keeps its memory until it is complete.
        unsafe { queue.report(&mut self.clock, recorder, current, |_| Vec::new()) };
        Ok(())
    }
}
