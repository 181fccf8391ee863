//! Decodes one group of images at a time on a GPU.

pub(super) mod classic;
pub(super) mod jobs;
pub(super) mod layout;
pub(super) mod staging;
pub(super) mod tables;

use std::sync::Arc;

use self::jobs::{BlockParams, Results};
use self::layout::KernelSet;
use self::staging::{Circumstances, GroupLayout};
use self::tables::TABLES;
use super::Gpu;
use super::command::Command;
use super::copying::{copy_in_parallel, copy_past_the_cache, pieces_into, side_by_side};
use super::driver::Driver;
use super::memory::Mirror;
use super::payload::Payload;
use super::queue::{Part, Queue};
use super::wavelet::WaveletParams;
use crate::backend::{DecodeLane, Fence, Lane, Session, Signal, Target};
use crate::error::Result;
use crate::image::{DeviceMemory, Image, Owner, Pitch};
use crate::plan::ImageWork;
use crate::profile::{Activity, Recorder};

const USUAL_COMMANDS: usize = 16;

pub struct GpuDecodeLane<D: Driver> {
    gpu: Gpu<D>,
    queue: Queue<D>,
    payload: Payload<D>,
    /// The job tables, the results, and the kernels' working memory.
    buffers: Mirror<D>,
    /// The layout of the group that is under way.
    layout: Option<GroupLayout>,
}

impl<D: Driver> GpuDecodeLane<D> {
    pub(super) fn new(gpu: Gpu<D>, number: u32) -> Result<Self> {
        let (payload, buffers) = (Payload::new(gpu.driver), Mirror::empty(gpu.driver));
        Ok(Self { queue: Queue::new(&gpu, number)?, gpu, payload, buffers, layout: None })
    }

    /// The commands that follow the payload's uploads.
    fn commands(&self, layout: &GroupLayout, tables: u64, recorder: &mut Recorder) -> Vec<Command> {
        let (buffers, offsets) = (&self.buffers, &layout.offsets);
        let blocks = BlockParams {
            blocks: buffers.address(offsets.blocks),
            payload: self.payload.address(),
            tables,
            scratch: buffers.address(offsets.scratch),
            arena: buffers.address(offsets.arena),
            results: buffers.address(offsets.results),
            count: layout.block_count as u32,
            has_refinement: layout.has_refinement.into(),
            unfused: (!self.gpu.fused).into(),
            refines_apart: layout.refines_apart.into(),
            ..BlockParams::default()
        };
        let mut commands = Vec::with_capacity(USUAL_COMMANDS);
        commands.push(buffers.upload(Activity::JobUpload, offsets.results..offsets.outputs));
        commands.extend(blocks.commands(layout.has_long, self.gpu.driver.properties(), recorder));
        commands.extend(layout.classic.commands(buffers.address(0), blocks));
        let (jobs, starts) = (buffers.address(offsets.jobs), buffers.address(offsets.starts));
        let addresses = WaveletParams { jobs, starts, arena: blocks.arena, ..Default::default() };
        for (step, params) in layout.launches.iter(addresses).rev() {
            let (kernel, activity, fused) = step.launch();
            fused.iter().for_each(|&stage| recorder.fused(stage));
            commands.push(Command::launch(activity, kernel, params.warps, params));
        }
        commands.push(buffers.download(Activity::OutputD2h, offsets.outputs..offsets.scratch));
        commands.push(buffers.download(Activity::StatusD2h, offsets.results..offsets.blocks));
        commands
    }
}

impl<D: Driver> Lane for GpuDecodeLane<D> {
    fn pending(&self) -> Option<Arc<dyn Signal>> {
        self.queue.pending()
    }

    fn keep(&mut self, owner: Owner) {
        self.queue.keep_owner(owner);
    }

    fn reset(&mut self) {
        self.queue.reset();
        self.layout = None;
    }

    fn follow(&mut self, fence: Fence) {
        self.queue.follow(fence);
    }
}

impl<D: Driver> DecodeLane for GpuDecodeLane<D> {
    fn prefetch(&mut self, files: &[&[u8]], session: &mut Session) -> Result<Vec<usize>> {
        let (_entered, pieces) = (self.gpu.driver.enter()?, side_by_side(files.iter().copied()));
        // SAFETY: the files outlive the group. If its call gives up on the GPU, they are only
        // read, and the driver does not let pinned memory go while a copy names it.
        unsafe { self.payload.send(&self.gpu, &pieces, &mut self.queue, session)? };
        Ok(pieces.into_iter().map(|(_, place)| place).collect())
    }

    fn start(
        &mut self,
        work: &[ImageWork],
        targets: &mut [Target],
        prefetched: Option<&[usize]>,
        rivals: usize,
        session: &mut Session,
    ) -> Result<()> {
        let (gpu, _entered) = (&self.gpu, self.gpu.driver.enter()?);
        let tables = self.queue.tables(bytemuck::bytes_of(&TABLES), &mut session.recorder)?;
        let multiprocessors = gpu.driver.properties().multiprocessors;
        let kernels = KernelSet { fused: gpu.fused, portable: false };
        let circumstances = Circumstances { prefetched, kernels, multiprocessors, rivals };
        let goes_to_host = |image| matches!(targets[image], Target::Host(..));
        let layout = GroupLayout::new(work, goes_to_host, circumstances, session)?;
        session.recorder.host(Activity::Alloc, || {
            self.buffers.host.reserve(layout.offsets.scratch)?;
            gpu.surfaces.with_room(|| self.buffers.device.reserve(layout.offsets.end))
        })?;
        let mut commands = match prefetched {
            Some(_) => Vec::new(),
            None => self.payload.stage(gpu, &layout.payload(work)?, session)?,
        };
        let address = |(target, &place): (&Target, &usize)| match target {
            Target::Host(..) => self.buffers.address(layout.offsets.outputs + place),
            Target::Device(memory) => {
                self.queue.keep(memory);
                memory.address
            }
        };
        let addresses = Vec::from_iter(targets.iter().zip(&layout.outputs).map(address));
        layout.fill(work, &addresses, self.buffers.host.bytes_mut(), session)?;
        commands.extend(self.commands(&layout, tables, &mut session.recorder));
        self.layout = Some(layout);
        // SAFETY: no step touches the lane's buffers while it is pending, and the targets' makers
        // vouched for them. The files are as in `prefetch`.
        unsafe { self.queue.submit(Part::Main, commands, &mut session.recorder) }
    }

    fn finish(
        &mut self,
        work: &[ImageWork],
        targets: &mut [Target],
        session: &mut Session,
    ) -> Result<Vec<Result<()>>> {
        let Some(layout) = self.layout.take() else {
            // SAFETY: uploads alone have no stamps to read.
            unsafe { self.queue.report(&mut session.recorder, |_| Vec::new()) };
            return Ok(Vec::new());
        };
        let results = &self.buffers.host.bytes()[layout.offsets.results..layout.offsets.blocks];
        let results = Results::of(results);
        let split = results.split(self.gpu.driver.properties());
        // SAFETY: the download went into the lane's own buffer.
        unsafe { self.queue.report(&mut session.recorder, split) };
        let pixels = &self.buffers.host.bytes()[layout.offsets.outputs..layout.offsets.scratch];
        layout.deliver(pixels, work, targets, session)?;
        let outcome = |image| results.outcome(image, |place| layout.file_offset(place));
        Ok((0..work.len()).map(outcome).collect())
    }

    fn upload(&mut self, images: &[(&Image, &DeviceMemory)], session: &mut Session) -> Result<()> {
        let _entered = self.gpu.driver.enter()?;
        let (pieces, staging) =
            (side_by_side(images.iter().map(|it| it.0.as_bytes())), &mut self.buffers.host);
        let end = pieces.last().map_or(0, |(bytes, place)| place + bytes.len());
        session.recorder.host(Activity::Alloc, || staging.reserve(end))?;
        copy_in_parallel(pieces_into(&pieces, staging.bytes_mut()), copy_past_the_cache, session)?;
        let mut commands = Vec::new();
        for ((image, target), (_, place)) in images.iter().zip(pieces) {
            self.queue.keep(target);
            let (host, activity) = (staging.address() + place, Activity::PayloadUpload);
            if target.pitch == Pitch::PACKED {
                commands.push(Command::upload(
                    activity,
                    host,
                    target.address,
                    image.as_bytes().len(),
                ));
                continue;
            }
            let planes =
                Pitch::PACKED.planes(image.format()).zip(target.pitch.planes(image.format()));
            commands.extend(planes.map(|(packed, rows)| {
                Command::upload_rows(activity, host + packed.start, target.address, rows)
            }));
        }
        // SAFETY: as in `start`.
        unsafe { self.queue.submit(Part::Main, commands, &mut session.recorder) }
    }
}
