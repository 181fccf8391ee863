//! Encodes one group of images at a time on a GPU, in two submissions: the first codes the blocks,
//! and once the host has worked out the packet headers, the second gathers the files and copies
//! them back.

pub(super) mod jobs;
mod layout;
mod output;
mod staging;

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use self::jobs::{EncodeParams, GatherParams, NO_PLACE};
use self::output::Output;
pub use self::output::OutputPool;
use self::staging::GroupLayout;
use super::Gpu;
use super::command::Command;
use super::copying::write_table;
use super::driver::Driver;
use super::kernels::Kernel;
use super::memory::{Allocation, Mirror, split_off};
use super::payload::Payload;
use super::queue::{Part, Queue};
use super::timer::with_stamps;
use super::wavelet::WaveletParams;
use crate::backend::{Coded, EncodeLane, Fence, Lane, Session, Signal, Workspace};
use crate::codestream::{Assembly, ENCODE_TABLES};
use crate::error::Result;
use crate::image::{Encoded, Owner};
use crate::plan::{EncodeFault, EncodeWork, Goal, Histogram};
use crate::profile::{Activity, Recorder};

const FILES_PER_THREAD: usize = 8;

pub struct GpuEncodeLane<D: Driver> {
    gpu: Gpu<D>,
    queue: Queue<D>,
    /// The pixels that come from host memory. Only the first kernels read them.
    payload: Payload<D>,
    spaces: [Space<D>; 2],
    files: Allocation<D>,
    /// The pinned memory that the files are being downloaded into.
    output: Option<Output<D>>,
}

/// The buffers and state of one [`Workspace`].
struct Space<D: Driver> {
    /// The job tables, the results, and the kernels' working memory.
    buffers: Mirror<D>,
    layout: GroupLayout,
    params: EncodeParams,
    coder: Kernel,
}

impl<D: Driver> Space<D> {
    /// The commands that end the first submission.
    fn block_commands(&self, goal: Goal, lossy: bool, recorder: &mut Recorder) -> [Command; 4] {
        let Self { buffers, layout, params, coder } = self;
        let launch = |activity, kernel, runs: bool| {
            Command::launch(activity, kernel, params.block_count * u32::from(runs), *params)
        };
        if lossy && goal == Goal::Code && params.quantised == 0 {
            recorder.fused(Activity::Quantize);
        }
        let coding = match goal {
            Goal::Code => launch(Activity::HtEncode, *coder, true),
            Goal::Measure => launch(Activity::Quantize, Kernel::CountQuads, true),
        };
        let quantising = launch(Activity::Quantize, Kernel::Quantise, params.quantised != 0);
        let long = launch(Activity::HtEncode, Kernel::EncodeLong, layout.has_long);
        [quantising, coding, long, buffers.download(Activity::StatusD2h, layout.download(goal))]
    }

    /// The downloaded results of the kernel for `goal`, which follow the images' faults.
    fn results<T: bytemuck::Pod>(&self, goal: Goal) -> &[T] {
        cast_slice(
            &self.buffers.host.bytes()[self.layout.faults().end..self.layout.results(goal).end],
        )
    }
}

impl<D: Driver> GpuEncodeLane<D> {
    pub(super) fn new(gpu: Gpu<D>, number: u32) -> Result<Self> {
        let spaces = std::array::from_fn(|_| {
            let (layout, params) = Default::default();
            let coder = if gpu.refine { Kernel::EncodeRefined } else { Kernel::EncodeBlocks };
            Space { buffers: Mirror::empty(gpu.driver), layout, params, coder }
        });
        let (payload, files) = (Payload::new(gpu.driver), Allocation::empty(gpu.driver));
        Ok(Self { queue: Queue::new(&gpu, number)?, gpu, payload, spaces, files, output: None })
    }

    fn submit(
        &mut self,
        commands: impl IntoIterator<Item = Command>,
        recorder: &mut Recorder,
    ) -> Result<()> {
        // SAFETY: no step touches the lane's buffers while it is pending. The pixels outlive the
        // group. If its call gives up on the GPU, they are only read, and the driver does not let
        // memory go while queued work names it.
        unsafe { self.queue.submit(Part::Main, commands, recorder) }
    }

    fn report(&mut self, recorder: &mut Recorder) {
        // SAFETY: the lane still has the buffer of its last download.
        unsafe { self.queue.report(recorder, |_| Vec::new()) };
    }
}

impl<D: Driver> Lane for GpuEncodeLane<D> {
    fn pending(&self) -> Option<Arc<dyn Signal>> {
        self.queue.pending()
    }

    fn keep(&mut self, owner: Owner) {
        self.queue.keep_owner(owner);
    }

    fn reset(&mut self) {
        self.queue.reset();
        self.output = None;
    }

    fn follow(&mut self, fence: Fence) {
        self.queue.follow(fence);
    }
}

impl<D: Driver> EncodeLane for GpuEncodeLane<D> {
    fn start(
        &mut self,
        space: Workspace,
        work: &[EncodeWork],
        goal: Goal,
        session: &mut Session,
    ) -> Result<()> {
        let (gpu, _entered) = (&self.gpu, self.gpu.driver.enter()?);
        let tables =
            self.queue.tables(bytemuck::bytes_of(&ENCODE_TABLES), &mut session.recorder)?;
        let space = &mut self.spaces[space as usize];
        let (Space { buffers, layout, params, .. }, multiprocessors) =
            (&mut *space, gpu.driver.properties().multiprocessors);
        let pixels =
            layout.lay_out(work, goal, [gpu.fused, gpu.refine], multiprocessors, session)?;
        let offsets = &layout.offsets;
        session.recorder.host(Activity::Alloc, || {
            buffers.host.reserve(offsets.records)?;
            buffers.device.reserve(offsets.end)
        })?;
        let mut commands = self.payload.stage(gpu, &pixels, session)?;
        work.iter()
            .flat_map(|work| work.pixels.device_memories())
            .for_each(|it| self.queue.keep(it));
        layout.fill(work, self.payload.address(), buffers.host.bytes_mut(), session)?;
        let cleared = if goal == Goal::Measure { layout.results(goal) } else { layout.faults() };
        buffers.host.bytes_mut()[cleared.clone()].fill(0);

        let lossy = work.iter().any(|work| !work.is_reversible());
        *params = EncodeParams {
            bands: buffers.address(offsets.bands),
            tables,
            arena: buffers.address(offsets.arena),
            slots: buffers.address(offsets.slots),
            records: buffers.address(offsets.records),
            results: buffers.address(offsets.results),
            largest: 0,
            band_count: layout.band_count as u32,
            block_count: layout.block_count as u32,
            image_count: work.len() as u32,
            quantised: (lossy && !gpu.fused && goal == Goal::Code).into(),
            has_refinement: gpu.refine.into(),
        };
        commands.push(buffers.upload(Activity::JobUpload, offsets.jobs..cleared.end));
        let addresses = WaveletParams {
            jobs: buffers.address(offsets.jobs),
            starts: buffers.address(offsets.starts),
            arena: params.arena,
            faults: params.results,
            ..Default::default()
        };
        for (step, params) in layout.launches.iter(addresses) {
            let (kernel, activity, fused) = step.launch();
            fused.iter().for_each(|&stage| session.recorder.fused(stage));
            commands.push(Command::launch(activity, kernel, params.warps, params));
        }
        commands.extend(space.block_commands(goal, lossy, &mut session.recorder));
        self.submit(commands, &mut session.recorder)
    }

    fn histograms(&mut self, space: Workspace, session: &mut Session) -> Result<Vec<Histogram>> {
        self.report(&mut session.recorder);
        Ok(self.spaces[space as usize].results(Goal::Measure).to_vec())
    }

    fn recode(
        &mut self,
        space: Workspace,
        work: &[EncodeWork],
        session: &mut Session,
    ) -> Result<()> {
        let (_entered, space) = (self.gpu.driver.enter()?, &mut self.spaces[space as usize]);
        let (Space { buffers, layout, .. }, recorder) = (&mut *space, &mut session.recorder);
        recorder
            .host(Activity::Flatten, || layout.rewrite_bands(work, buffers.host.bytes_mut()))?;
        let upload =
            buffers.upload(Activity::JobUpload, layout.offsets.bands..layout.offsets.results);
        let coding = space.block_commands(Goal::Code, true, recorder);
        self.submit(std::iter::once(upload).chain(coding), recorder)
    }

    fn coded(&mut self, space: Workspace, session: &mut Session) -> Result<Coded<'_>> {
        self.report(&mut session.recorder);
        let space = &self.spaces[space as usize];
        let faults: &[u32] = cast_slice(&space.buffers.host.bytes()[space.layout.faults()]);
        let faults = faults.iter().map(|&code| EncodeFault::from_code(code)).collect();
        Ok(Coded { blocks: space.results(Goal::Code), faults })
    }

    fn assemble(
        &mut self,
        space: Workspace,
        files: &[Option<Assembly>],
        Session { recorder, .. }: &mut Session,
    ) -> Result<()> {
        let bytes = files.iter().flatten().map(|file| file.len).sum();
        if bytes == 0 {
            return Ok(());
        }
        let (_entered, bytes) = (self.gpu.driver.enter()?, with_stamps(bytes, 1));
        let output = recorder.host(Activity::Alloc, || {
            self.files.reserve(bytes).and_then(|()| self.gpu.outputs.take(bytes))
        })?;
        let host = self.output.insert(output).memory.address();
        let Space { buffers, layout, params, .. } = &mut self.spaces[space as usize];
        let places =
            layout.offsets.places..layout.offsets.places + layout.block_count * size_of::<u64>();
        recorder.host(Activity::Packetize, || {
            let table = cast_slice_mut(&mut buffers.host.bytes_mut()[places.clone()]);
            write_table(table, &mut Vec::new(), |rows| {
                let mut start = 0;
                for (file, (_, base)) in files.iter().zip(&layout.images) {
                    let Some(file) = file else { continue };
                    rows.resize(base.block as usize, NO_PLACE);
                    rows.extend(file.block_places().map(|place| (start + place) as u64));
                    start += file.len;
                }
                rows.resize(layout.block_count, NO_PLACE);
            })
        })?;
        let gather = GatherParams {
            records: params.records,
            slots: params.slots,
            // The kernel reads this table from host memory. Each entry is read once, so that is
            // faster than uploading it first.
            places: (buffers.host.address() + places.start) as u64,
            files: self.files.address,
            block_count: params.block_count,
            has_refinement: self.gpu.refine.into(),
        };
        let commands = [
            Command::launch(Activity::Packetize, Kernel::GatherBlocks, params.block_count, gather),
            Command::download(Activity::OutputD2h, self.files.address, host, bytes)
                .by_kernel_if_small(),
        ];
        self.submit(commands, recorder)
    }

    fn finish(
        &mut self,
        _: Workspace,
        files: Vec<Option<Assembly>>,
        Session { workers, recorder }: &mut Session,
    ) -> Result<Vec<Encoded>> {
        self.report(recorder);
        let Some(mut output) = self.output.take() else { return Ok(Vec::new()) };
        let ends = files
            .iter()
            .flatten()
            .scan(0, |end, file| Some(std::mem::replace(end, *end + file.len)..*end));
        let (ranges, mut rest) = (Vec::from_iter(ends), output.memory.bytes_mut());
        let tasks = Vec::from_iter(
            files.into_iter().flatten().map(|file| (split_off(&mut rest, file.len), file)),
        );
        let mut threads = vec![(); tasks.len().div_ceil(FILES_PER_THREAD)];
        recorder.region_of(Activity::Packetize, |region| {
            workers.run(region, &mut threads, tasks.into_iter(), |(bytes, file), (), laps| {
                file.write_headers(bytes);
                drop(file);
                laps.lap(Activity::Packetize);
            });
        });
        let output = Arc::new(output);
        Ok(ranges.into_iter().map(|range| Encoded::new(output.clone(), range)).collect())
    }
}
