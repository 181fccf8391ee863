//! Submits sub-batches to the GPU and collects their results.

use std::sync::Arc;

use super::driver::{Current, Device};
use super::graph::{Command, Operation};
use super::jobs::{BlockParams, Cycles, JobStart, NO_FAULT, SynthesisParams};
use super::kernels::Kernel;
use super::layout::Step;
use super::memory::{DeviceMemory, PinnedMemory};
use super::queue::{Clock, Queue};
use super::staging::{BatchLayout, COPY_CHUNK};
use super::surface::{DeviceImage, SurfacePool};
use crate::codestream::ht_tables::DECODE_TABLES;
use crate::error::Result;
use crate::image::PixelFormat;
use crate::plan::{BlockFault, ImageWork};
use crate::profile::{Activity, Recorder};
use crate::workers::Workers;

/// Sub-batches that can be under way at once, so that host work, copies and kernels overlap.
pub const SLOTS: usize = 4;
const WARP: u32 = 32;
/// One for each of a multiprocessor's schedulers.
const SERIAL_WARPS_PER_MULTIPROCESSOR: u32 = 4;

/// The CUDA backend, with the memory that it keeps between calls.
pub struct CudaDecoder {
    device: &'static Device,
    fused: bool,
    surfaces: Arc<SurfacePool>,
    /// Empty until its first use.
    tables: DeviceMemory,
    clock: Clock,
    slots: Vec<Slot>,
}

/// What one sub-batch runs in.
struct Slot {
    queue: Queue,
    pinned: PinnedMemory,
    memory: DeviceMemory,
}

/// A sub-batch that is on the GPU.
pub struct Pending {
    slot: usize,
    images: usize,
    layout: BatchLayout,
}

impl CudaDecoder {
    pub fn new(index: usize, max_memory: u64, unfused: bool) -> Result<Self> {
        let device = Device::get(index)?;
        let current = device.enter()?;
        let slot = |number| {
            let (pinned, memory) = (PinnedMemory::empty(device), DeviceMemory::empty(device));
            Ok(Slot { queue: Queue::new(device, number, &current)?, pinned, memory })
        };
        Ok(Self {
            device,
            fused: !unfused,
            surfaces: SurfacePool::new(device, max_memory),
            tables: DeviceMemory::empty(device),
            clock: Clock::new(device),
            slots: (0..SLOTS as u32).map(slot).collect::<Result<_>>()?,
        })
    }

    pub fn memory_bytes(&self) -> u64 {
        self.device.info.memory_bytes
    }

    /// Makes the context current, and sees that nothing of a call that failed is still running.
    pub fn start_operation(&mut self, recorder: &mut Recorder) -> Result<Current> {
        let current = self.device.enter()?;
        self.slots.iter_mut().try_for_each(|slot| slot.queue.wait(recorder, &current))?;
        self.clock.start_operation();
        Ok(current)
    }

    pub fn new_image(&self, format: PixelFormat, current: &Current) -> Result<DeviceImage> {
        self.surfaces.image(format, current)
    }

    /// Starts decoding in a slot that is free. Without `targets`, the pixels come back to the host.
    ///
    /// # Safety
    /// Each target must be device memory for its image, until [`finish`](Self::finish) returns.
    pub unsafe fn submit(
        &mut self,
        slot: usize,
        work: &[ImageWork],
        targets: Option<&[u64]>,
        workers: &Workers,
        recorder: &mut Recorder,
        current: &Current,
    ) -> Result<Pending> {
        self.slots[slot].queue.wait(recorder, current)?;
        if self.tables.len == 0 {
            let (mut tables, bytes) =
                (DeviceMemory::empty(self.device), bytemuck::bytes_of(&DECODE_TABLES));
            recorder.host(Activity::Alloc, || tables.reserve(bytes.len()))?;
            // SAFETY: the memory has room for the tables.
            unsafe {
                self.upload(slot, Activity::TableUpload, bytes, tables.address, recorder, current)?
            };
            self.tables = tables;
        }
        let multiprocessors = self.device.info.multiprocessors;
        let layout = BatchLayout::new(
            work,
            targets.is_none(),
            self.fused,
            multiprocessors,
            workers,
            recorder,
        )?;
        let Slot { pinned, memory, .. } = &mut self.slots[slot];
        recorder.host(Activity::Alloc, || {
            pinned.reserve(layout.offsets.scratch)?;
            self.surfaces.with_room(|| memory.reserve(layout.offsets.end))
        })?;
        let outputs = memory.address + layout.offsets.outputs as u64;
        let own_targets: Vec<_> =
            layout.outputs.iter().map(|&place| outputs + place as u64).collect();
        layout.fill(work, targets.unwrap_or(&own_targets), pinned.bytes(), workers, recorder);

        let has_refinement =
            work.iter().flat_map(|work| &work.tiles).any(|tile| tile.has_refinement);
        let commands = self.commands(slot, &layout, has_refinement, recorder);
        // SAFETY: the slot's buffers are not touched before its queue has been waited for.
        unsafe { self.slots[slot].queue.submit(commands, &mut self.clock, recorder, current)? };
        Ok(Pending { slot, images: work.len(), layout })
    }

    /// Waits for a sub-batch, and copies its pixels to `hosts` if it had no targets.
    pub fn finish<'a>(
        &mut self,
        Pending { slot, images, layout }: Pending,
        hosts: impl Iterator<Item = &'a mut [u8]>,
        workers: &Workers,
        recorder: &mut Recorder,
        current: &Current,
    ) -> Result<Vec<Result<()>>> {
        let Slot { queue, pinned, .. } = &mut self.slots[slot];
        queue.wait(recorder, current)?;
        let pinned = &*pinned.bytes();
        let (cycles, statuses) =
            pinned[layout.offsets.results..layout.offsets.blocks].split_at(size_of::<Cycles>());
        let Cycles { cleanup, refinement } = bytemuck::pod_read_unaligned(cycles);
        queue.report(&self.clock, recorder, current, |command| match command.operation {
            Operation::Launch { kernel: Kernel::DecodeQuads, .. } if refinement > 0 => {
                vec![(Activity::HtRefine, refinement as f64 / (cleanup + refinement) as f64)]
            }
            _ => Vec::new(),
        });

        let pixels = &pinned[layout.offsets.outputs..layout.offsets.scratch];
        let copies: Vec<_> = (hosts.zip(&layout.outputs))
            .flat_map(|(host, &place)| {
                host.chunks_mut(COPY_CHUNK).zip(pixels[place..].chunks(COPY_CHUNK))
            })
            .collect();
        if !copies.is_empty() {
            let mut threads = vec![(); pixels.len().div_ceil(COPY_CHUNK)];
            recorder.region(|region| {
                workers.run(region, &mut threads, copies.into_iter(), |(to, from), (), laps| {
                    to.copy_from_slice(&from[..to.len()]);
                    laps.lap(Activity::Staging);
                });
            });
        }
        let outcome = |&status: &u64| match status {
            NO_FAULT => Ok(()),
            _ => Err(BlockFault::from_code(status as u32 & 7).at(layout.file_offset(status >> 3))),
        };
        Ok(bytemuck::cast_slice(statuses)[..images].iter().map(outcome).collect())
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
        queue.wait(recorder, current)?;
        queue.report(&self.clock, recorder, current, |_| Vec::new());
        Ok(())
    }

    fn commands(
        &self,
        slot: usize,
        layout: &BatchLayout,
        has_refinement: bool,
        recorder: &mut Recorder,
    ) -> Vec<Command> {
        let (Slot { pinned, memory, .. }, offsets) = (&self.slots[slot], &layout.offsets);
        let device = |offset: usize| memory.address + offset as u64;
        let upload = |activity, start, end| {
            Command::upload(activity, pinned.address() + start, device(start), end - start)
        };
        let download = |activity, start, end| {
            Command::download(activity, device(start), pinned.address() + start, end - start)
        };

        let count = layout.block_count as u32;
        let serial_warps = SERIAL_WARPS_PER_MULTIPROCESSOR * self.device.info.multiprocessors;
        let blocks = BlockParams {
            blocks: device(offsets.blocks),
            payload: device(offsets.payload),
            tables: self.tables.address,
            scratch: device(offsets.scratch),
            arena: device(offsets.arena),
            results: device(offsets.results),
            count,
            blocks_per_warp: count.div_ceil(serial_warps).clamp(1, WARP),
            has_refinement: has_refinement.into(),
            unused: 0,
        };
        let mut commands = vec![
            upload(Activity::JobUpload, offsets.results, offsets.payload),
            upload(Activity::PayloadUpload, offsets.payload, offsets.outputs),
            Command::launch(
                Activity::HtCleanup,
                Kernel::DecodeQuads,
                count.div_ceil(blocks.blocks_per_warp),
                blocks,
            ),
            Command::launch(Activity::HtCleanup, Kernel::DecodeSamples, count, blocks),
        ];
        recorder.fused(Activity::Dequant);
        if has_refinement {
            recorder.fused(Activity::HtRefine);
        }
        for launch in &layout.launches {
            let (activity, fused) = match launch.step {
                Step::Idwt { .. } => (Activity::Idwt, &[][..]),
                Step::IdwtStore => (Activity::Idwt, &[Activity::Store][..]),
                Step::IdwtMctStore => (Activity::Idwt, &[Activity::Mct, Activity::Store][..]),
                Step::Mct => (Activity::Mct, &[][..]),
                Step::Store => (Activity::Store, &[][..]),
            };
            fused.iter().for_each(|&stage| recorder.fused(stage));
            let params = SynthesisParams {
                jobs: device(offsets.jobs),
                starts: device(offsets.starts + launch.first * size_of::<JobStart>()),
                arena: blocks.arena,
                count: launch.count,
                warps: launch.warps,
                rows: launch.rows,
                unused: 0,
            };
            commands.push(Command::launch(activity, launch.step.kernel(), launch.warps, params));
        }
        commands.push(download(Activity::OutputD2h, offsets.outputs, offsets.scratch));
        commands.push(download(Activity::StatusD2h, offsets.results, offsets.blocks));
        commands
    }
}
