//! Encodes sub-batches on the GPU in two submissions: the first codes the blocks, and once the
//! host has worked out the packet headers, the second gathers the files and copies them back.

mod jobs;
mod layout;
mod output;
mod staging;

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use self::jobs::{EncodeParams, GatherParams, NO_PLACE};
use self::output::{Output, OutputPool};
use self::staging::BatchLayout;
use super::driver::Current;
use super::graph::Command;
use super::kernels::Kernel;
use super::memory::DeviceMemory;
use super::slot::{SLOTS, Slots};
use super::stream;
use super::timer::with_stamps;
use super::wavelet::WaveletParams;
use crate::codestream::{Assembly, ENCODE_TABLES};
use crate::error::{Error, Result};
use crate::image::{Buffer, Encoded};
use crate::plan::{Coded, EncodeBackend, EncodeFault, EncodeWork, Goal, Histogram, Session};
use crate::profile::{Activity, Recorder};

/// The CUDA backend, with the memory that it keeps between calls.
pub struct CudaEncoder {
    gpu: Slots,
    fused: bool,
    outputs: Arc<OutputPool>,
    states: Vec<SlotState>,
}

struct SlotState {
    layout: BatchLayout,
    params: EncodeParams,
    files: DeviceMemory,
    /// While the files are on their way into it.
    output: Option<Output>,
}

/// The backend, for as long as one call lasts.
pub struct Operation<'a> {
    encoder: &'a mut CudaEncoder,
    current: Current,
}

impl CudaEncoder {
    pub fn new(index: usize, max_memory: u64, unfused: bool) -> Result<Self> {
        let gpu = Slots::new(index)?;
        let state = |_| {
            let (layout, params) = Default::default();
            SlotState { layout, params, files: DeviceMemory::empty(gpu.device), output: None }
        };
        let (outputs, states) =
            (OutputPool::new(gpu.device, max_memory), (0..SLOTS).map(state).collect());
        Ok(Self { gpu, fused: !unfused, outputs, states })
    }

    pub fn memory_bytes(&self) -> u64 {
        self.gpu.device.info.memory_bytes
    }

    pub fn start_operation(&mut self, recorder: &mut Recorder) -> Result<Operation<'_>> {
        Ok(Operation { current: self.gpu.start_operation(recorder)?, encoder: self })
    }
}

impl Operation<'_> {
    fn submit(
        &mut self,
        slot: usize,
        commands: impl IntoIterator<Item = Command>,
        recorder: &mut Recorder,
    ) -> Result<()> {
        let Slots { slots, clock, .. } = &mut self.encoder.gpu;
        // SAFETY: a slot's buffers are not touched before its queue has been waited for, and the
        // pixels are borrowed until the call has done that.
        unsafe { slots[slot].queue.submit(commands, clock, recorder, &self.current) }
    }

    /// Waits for the work that is still writing the pixels.
    fn await_pixels(&self, work: &[EncodeWork]) -> Result<()> {
        for buffer in work.iter().flat_map(|work| &work.pixels.buffers) {
            let Buffer::Device { device, stream, .. } = *buffer else { continue };
            if let Some(other) = device.filter(|&index| index != self.encoder.gpu.device.info.index)
            {
                return Err(Error::invalid(
                    format!("the pixels are on device {other}"),
                    "give the encoder that device",
                ));
            }
            if let Some(stream) = stream {
                // SAFETY: whoever made the device buffer vouched for its stream.
                unsafe {
                    stream::wait_for(std::ptr::with_exposed_provenance_mut(stream), &self.current)?
                };
            }
        }
        Ok(())
    }

    /// The commands that end the first submission.
    fn block_commands(
        &self,
        slot: usize,
        goal: Goal,
        lossy: bool,
        recorder: &mut Recorder,
    ) -> [Command; 3] {
        let (SlotState { layout, params, .. }, buffers) =
            (&self.encoder.states[slot], &self.encoder.gpu.slots[slot]);
        let launch = |activity, kernel, runs: bool| {
            Command::launch(activity, kernel, params.block_count * u32::from(runs), *params)
        };
        if lossy && goal == Goal::Code && params.quantised == 0 {
            recorder.fused(Activity::Quantize);
        }
        let coding = match goal {
            Goal::Code => launch(Activity::HtEncode, Kernel::EncodeBlocks, true),
            Goal::Measure => launch(Activity::Quantize, Kernel::CountQuads, true),
        };
        let quantising = launch(Activity::Quantize, Kernel::Quantise, params.quantised != 0);
        [quantising, coding, buffers.download(Activity::StatusD2h, layout.download(goal))]
    }
}

impl EncodeBackend for Operation<'_> {
    fn start(
        &mut self,
        slot: usize,
        work: &[EncodeWork],
        goal: Goal,
        session: &mut Session,
    ) -> Result<()> {
        session.recorder.host(Activity::Wait, || self.await_pixels(work))?;
        let CudaEncoder { gpu, fused, states, .. } = &mut *self.encoder;
        gpu.slots[slot].queue.wait(session.recorder, &self.current)?;
        let tables =
            gpu.tables(slot, bytemuck::bytes_of(&ENCODE_TABLES), session.recorder, &self.current)?;
        let layout =
            BatchLayout::new(work, goal, *fused, gpu.device.info.multiprocessors, session)?;
        let (buffers, offsets) = (&mut gpu.slots[slot], &layout.offsets);
        session.recorder.host(Activity::Alloc, || {
            buffers.pinned.reserve(offsets.records)?;
            buffers.memory.reserve(offsets.end)
        })?;
        layout.fill(work, buffers.memory.address, buffers.pinned.bytes(), session);
        let cleared = if goal == Goal::Measure { layout.results(goal) } else { layout.faults() };
        buffers.pinned.bytes()[cleared.clone()].fill(0);

        let lossy = work.iter().any(|work| !work.is_reversible());
        let params = EncodeParams {
            bands: buffers.address(offsets.bands),
            tables,
            arena: buffers.address(offsets.arena),
            slots: buffers.address(offsets.slots),
            records: buffers.address(offsets.records),
            results: buffers.address(offsets.results),
            band_count: layout.band_count as u32,
            block_count: layout.block_count as u32,
            image_count: work.len() as u32,
            quantised: (lossy && !*fused && goal == Goal::Code).into(),
        };
        let mut commands = vec![
            buffers.upload(Activity::JobUpload, offsets.jobs..cleared.end),
            buffers.upload(Activity::PayloadUpload, offsets.pixels..offsets.records),
        ];
        let (jobs, starts) = (buffers.address(offsets.jobs), buffers.address(offsets.starts));
        let addresses = WaveletParams {
            jobs,
            starts,
            arena: params.arena,
            faults: params.results,
            ..Default::default()
        };
        for (step, params) in layout.launches.iter(addresses) {
            let (kernel, activity, fused) = step.launch();
            fused.iter().for_each(|&stage| session.recorder.fused(stage));
            commands.push(Command::launch(activity, kernel, params.warps, params));
        }
        let state = &mut states[slot];
        session.recorder.host(Activity::Alloc, || (state.layout, state.params) = (layout, params));
        commands.extend(self.block_commands(slot, goal, lossy, session.recorder));
        self.submit(slot, commands, session.recorder)
    }

    fn histograms(&mut self, slot: usize, session: &mut Session) -> Result<Vec<Histogram>> {
        let CudaEncoder { gpu, states, .. } = &mut *self.encoder;
        gpu.complete(slot, session.recorder, &self.current)?;
        let layout = &states[slot].layout;
        Ok(cast_slice(
            &gpu.slots[slot].pinned.bytes()[layout.faults().end..layout.results(Goal::Measure).end],
        )
        .to_vec())
    }

    fn recode(&mut self, slot: usize, work: &[EncodeWork], session: &mut Session) -> Result<()> {
        let (layout, buffers) =
            (&self.encoder.states[slot].layout, &mut self.encoder.gpu.slots[slot]);
        session
            .recorder
            .host(Activity::Flatten, || layout.rewrite_bands(work, buffers.pinned.bytes()));
        let upload =
            buffers.upload(Activity::JobUpload, layout.offsets.bands..layout.offsets.results);
        let coding = self.block_commands(slot, Goal::Code, true, session.recorder);
        self.submit(slot, std::iter::once(upload).chain(coding), session.recorder)
    }

    fn coded(&mut self, slot: usize, session: &mut Session) -> Result<Coded<'_>> {
        let CudaEncoder { gpu, states, .. } = &mut *self.encoder;
        gpu.complete(slot, session.recorder, &self.current)?;
        let (layout, pinned) = (&states[slot].layout, &*gpu.slots[slot].pinned.bytes());
        let faults = cast_slice(&pinned[layout.faults()])
            .iter()
            .map(|&code| EncodeFault::from_code(code))
            .collect();
        Ok(Coded {
            blocks: cast_slice(&pinned[layout.faults().end..layout.results(Goal::Code).end]),
            faults,
        })
    }

    fn assemble(
        &mut self,
        slot: usize,
        files: &[Option<Assembly>],
        Session { recorder, .. }: &mut Session,
    ) -> Result<()> {
        let CudaEncoder { gpu, states, outputs, .. } = &mut *self.encoder;
        let (SlotState { layout, params, files: memory, output }, buffers) =
            (&mut states[slot], &mut gpu.slots[slot]);
        let bytes = files.iter().flatten().map(|file| file.len).sum();
        if bytes == 0 {
            return Ok(());
        }
        let bytes = with_stamps(bytes, 1);
        let output = recorder.host(Activity::Alloc, || {
            memory.reserve(bytes).and_then(|()| Ok(output.insert(outputs.take(bytes)?)))
        })?;
        let places =
            layout.offsets.places..layout.offsets.places + layout.block_count * size_of::<u64>();
        recorder.host(Activity::Packetize, || {
            let (places, mut start): (&mut [u64], _) =
                (cast_slice_mut(&mut buffers.pinned.bytes()[places.clone()]), 0);
            places.fill(NO_PLACE);
            for (file, (_, base)) in files.iter().zip(&layout.images) {
                let Some(file) = file else { continue };
                let own = &mut places[base.block as usize..];
                file.block_places()
                    .enumerate()
                    .for_each(|(block, place)| own[block] = (start + place) as u64);
                start += file.len;
            }
        });
        let gather = GatherParams {
            records: params.records,
            slots: params.slots,
            places: buffers.address(places.start),
            files: memory.address,
            block_count: params.block_count.into(),
        };
        let commands = [
            buffers.upload(Activity::JobUpload, places),
            Command::launch(Activity::Packetize, Kernel::GatherBlocks, params.block_count, gather),
            Command::download(Activity::OutputD2h, memory.address, output.memory.address(), bytes),
        ];
        self.submit(slot, commands, recorder)
    }

    fn finish(
        &mut self,
        slot: usize,
        files: &[Option<Assembly>],
        Session { recorder, .. }: &mut Session,
    ) -> Result<Vec<Encoded>> {
        if files.iter().all(Option::is_none) {
            return Ok(Vec::new());
        }
        self.encoder.gpu.complete(slot, recorder, &self.current)?;
        let mut output = self.encoder.states[slot].output.take().expect("the files were assembled");
        let ranges = files
            .iter()
            .flatten()
            .scan(0, |end, file| Some(std::mem::replace(end, *end + file.len)..*end));
        Ok(recorder.host(Activity::Packetize, || {
            files
                .iter()
                .flatten()
                .zip(ranges.clone())
                .for_each(|(file, range)| file.write_headers(&mut output.memory.bytes()[range]));
            let output = Arc::new(output);
            ranges.map(|range| Encoded::new(output.clone(), range)).collect()
        }))
    }
}
