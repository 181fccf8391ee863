//! Submits sub-batches to the GPU for decoding, and collects their results.

mod jobs;
mod layout;
mod staging;

use std::sync::Arc;

use self::jobs::{BlockParams, Cycles, NO_FAULT};
use self::staging::BatchLayout;
use super::driver::Current;
use super::graph::{Command, Operation};
use super::kernels::{Kernel, WARP};
use super::slot::{COPY_CHUNK, Slot, Slots};
use super::surface::{DeviceImage, SurfacePool};
use super::wavelet::WaveletParams;
use crate::codestream::ht_tables::DECODE_TABLES;
use crate::error::Result;
use crate::image::PixelFormat;
use crate::plan::{BlockFault, ImageWork};
use crate::profile::{Activity, Recorder};
use crate::runtime::Workers;

/// One for each of a multiprocessor's schedulers.
const SERIAL_WARPS_PER_MULTIPROCESSOR: u32 = 4;

/// The CUDA backend, with the memory that it keeps between calls.
pub struct CudaDecoder {
    gpu: Slots,
    fused: bool,
    surfaces: Arc<SurfacePool>,
}

/// A sub-batch that is on the GPU.
pub struct Pending {
    slot: usize,
    images: usize,
    layout: BatchLayout,
}

impl CudaDecoder {
    pub fn new(index: usize, max_memory: u64, unfused: bool) -> Result<Self> {
        let gpu = Slots::new(index)?;
        Ok(Self { fused: !unfused, surfaces: SurfacePool::new(gpu.device, max_memory), gpu })
    }

    pub fn memory_bytes(&self) -> u64 {
        self.gpu.device.info.memory_bytes
    }

    pub fn start_operation(&mut self, recorder: &mut Recorder) -> Result<Current> {
        self.gpu.start_operation(recorder)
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
        self.gpu.slots[slot].queue.wait(recorder, current)?;
        let tables =
            self.gpu.tables(slot, bytemuck::bytes_of(&DECODE_TABLES), recorder, current)?;
        let multiprocessors = self.gpu.device.info.multiprocessors;
        let layout = BatchLayout::new(
            work,
            targets.is_none(),
            self.fused,
            multiprocessors,
            workers,
            recorder,
        )?;
        let Slot { pinned, memory, .. } = &mut self.gpu.slots[slot];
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
        let commands = self.commands(slot, &layout, tables, has_refinement, recorder);
        let Slots { slots, clock, .. } = &mut self.gpu;
        // SAFETY: the slot's buffers are not touched before its queue has been waited for.
        unsafe { slots[slot].queue.submit(commands, clock, recorder, current)? };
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
        let Slot { queue, pinned, .. } = &mut self.gpu.slots[slot];
        queue.wait(recorder, current)?;
        let pinned = &*pinned.bytes();
        let (cycles, statuses) =
            pinned[layout.offsets.results..layout.offsets.blocks].split_at(size_of::<Cycles>());
        let share =
            bytemuck::pod_read_unaligned::<Cycles>(cycles).refinement_share(self.gpu.device);
        let split = |command: &Command| match (command.operation, share) {
            (Operation::Launch { kernel: Kernel::DecodeQuads, .. }, Some(share)) => {
                vec![(Activity::HtRefine, share)]
            }
            _ => Vec::new(),
        };
        // SAFETY: the download went into the slot's own buffer.
        unsafe { queue.report(&mut self.gpu.clock, recorder, current, split) };

        let pixels = &pinned[layout.offsets.outputs..layout.offsets.scratch];
        let copies: Vec<_> = (hosts.zip(&layout.outputs))
            .flat_map(|(host, &place)| {
                host.chunks_mut(COPY_CHUNK).zip(pixels[place..].chunks(COPY_CHUNK))
            })
            .collect();
        if !copies.is_empty() {
            let mut threads = vec![(); pixels.len().div_ceil(COPY_CHUNK)];
            recorder.region_of(Activity::Staging, |region| {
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
        let outcomes = bytemuck::cast_slice(statuses)[..images].iter().map(outcome).collect();
        workers.discard(layout.tiles);
        Ok(outcomes)
    }

    /// Copies pixels that the CPU has decoded to the device, and waits for it.
    ///
    /// # Safety
    /// `target` must be device memory of that size.
    pub unsafe fn upload_pixels(
        &mut self,
        pixels: &[u8],
        target: u64,
        recorder: &mut Recorder,
        current: &Current,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the target.
        unsafe { self.gpu.upload(0, Activity::PayloadUpload, pixels, target, recorder, current) }
    }

    fn commands(
        &self,
        slot: usize,
        layout: &BatchLayout,
        tables: u64,
        has_refinement: bool,
        recorder: &mut Recorder,
    ) -> Vec<Command> {
        let (slot, offsets) = (&self.gpu.slots[slot], &layout.offsets);
        let count = layout.block_count as u32;
        let serial_warps = SERIAL_WARPS_PER_MULTIPROCESSOR * self.gpu.device.info.multiprocessors;
        let blocks = BlockParams {
            blocks: slot.address(offsets.blocks),
            payload: slot.address(offsets.payload),
            tables,
            scratch: slot.address(offsets.scratch),
            arena: slot.address(offsets.arena),
            results: slot.address(offsets.results),
            count,
            blocks_per_warp: count.div_ceil(serial_warps).clamp(1, WARP),
            has_refinement: has_refinement.into(),
            unfused: (!self.fused).into(),
        };
        let mut commands = vec![
            slot.upload(Activity::JobUpload, offsets.results..offsets.payload),
            slot.upload(Activity::PayloadUpload, offsets.payload..offsets.outputs),
            Command::launch(
                Activity::HtCleanup,
                Kernel::DecodeQuads,
                count.div_ceil(blocks.blocks_per_warp),
                blocks,
            ),
            Command::launch(Activity::HtCleanup, Kernel::DecodeSamples, count, blocks),
        ];
        if self.fused {
            recorder.fused(Activity::Dequant);
        } else {
            commands.push(Command::launch(Activity::Dequant, Kernel::Dequantise, count, blocks));
        }
        if has_refinement {
            recorder.fused(Activity::HtRefine);
        }
        let (jobs, starts) = (slot.address(offsets.jobs), slot.address(offsets.starts));
        for (step, params) in layout
            .launches
            .iter(WaveletParams { jobs, starts, arena: blocks.arena, ..Default::default() })
            .rev()
        {
            let (kernel, activity, fused) = step.launch();
            fused.iter().for_each(|&stage| recorder.fused(stage));
            commands.push(Command::launch(activity, kernel, params.warps, params));
        }
        commands.push(slot.download(Activity::OutputD2h, offsets.outputs..offsets.scratch));
        commands.push(slot.download(Activity::StatusD2h, offsets.results..offsets.blocks));
        commands
    }
}
