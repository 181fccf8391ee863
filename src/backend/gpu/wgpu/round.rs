//! One submission: the images, or the part of one, that fit the device's bindings together.

use std::sync::Arc;
use std::time::Instant;

use wgpu::{Buffer, MapMode};

use super::WgpuGpu;
use super::buffers::{self, Host, reserve};
use super::context::{Context, Mappings};
use super::dispatches::dispatches;
use super::images::Output;
use super::passes::{Buffers, PassRecord, encode};
use super::shaders::Shader;
use super::staging::{Staging, TABLE_BYTES};
use super::timer::Timer;
use crate::backend::Session;
use crate::backend::gpu::decode::jobs::Results;
use crate::backend::gpu::decode::staging::GroupLayout;
use crate::error::Result;
use crate::plan::ImageWork;
use crate::profile::{Activity, DeviceSpan, DeviceWork};
use crate::runtime::lock;

/// The working buffers that all rounds of a codec share. The queue runs rounds one after the other,
/// and a round needs nothing from these buffers once it has run.
#[derive(Default)]
pub struct Workspace {
    /// The job tables, the parameters and the payload, at the same offsets as in the staging buffer.
    inputs: Option<Buffer>,
    results: Option<Buffer>,
    scratch: Option<Buffer>,
    arena: Option<Buffer>,
}

/// The buffers that one round has to itself, because the host uses them before or after the GPU's
/// work.
#[derive(Default)]
pub struct Berth {
    staging: Option<Buffer>,
    /// The results, and then any pixels for the host.
    readback: Option<Buffer>,
    timer: Option<Timer>,
}

pub struct Round {
    pub layout: GroupLayout,
    pub output: Arc<Output>,
    berth: Berth,
    passes: Vec<PassRecord>,
    /// When it was submitted, if it is being timed.
    submitted: Option<Instant>,
}

/// What a round is started with, besides its images.
pub struct Means<'a> {
    pub gpu: &'a WgpuGpu,
    /// The lane's constant tables, once a round has been submitted.
    pub tables: &'a mut Option<Buffer>,
    pub berth: Berth,
    /// Signals when the round's buffers are mapped for the host again.
    pub signal: &'a Mappings,
}

impl Round {
    /// Stages and submits a round. After an error the caller has to discard `means.tables`, which may
    /// not have been uploaded.
    pub fn start(
        work: &[ImageWork],
        layout: GroupLayout,
        goes_to_host: bool,
        mut means: Means,
        session: &mut Session,
    ) -> Result<Self> {
        let (context, has_tables) = (&means.gpu.context, means.tables.is_some());
        let dispatches = dispatches(work, &layout, means.gpu, &mut session.recorder);
        let places = Staging::of(&layout, dispatches.len());
        let is_timed = session.recorder.enabled();
        let (buffers, timing) = session.recorder.host(Activity::Alloc, || {
            for shader in dispatches.iter().map(|it| it.shader).chain([Shader::Copy]) {
                context.pipeline(shader)?;
            }
            let buffers = Buffers::reserve(&layout, &places, goes_to_host, &mut means)?;
            Result::Ok((buffers, is_timed.then(|| means.berth.prepare_timer(context))))
        })?;
        if let Some(Err(fault)) = &timing {
            session.recorder.timing_error(fault.to_string());
        }
        context.checked(|| {
            buffers::fill(&buffers.staging, |staging| {
                places.write(staging, work, &layout, &dispatches, has_tables, session)
            })
        })?;
        let timer = means.berth.timer.as_ref().filter(|_| is_timed);
        let (passes, submitted) = session.recorder.host(Activity::Submit, || {
            context.checked(|| {
                let mut passes = buffers.uploads(&layout, &places, has_tables, context)?;
                passes.extend(buffers.stages(&layout, &places, &dispatches, context)?);
                passes.extend(buffers.downloads(&layout, goes_to_host, context)?);
                let mut encoder = encode(&passes, timer, context);
                let readings = timer.and_then(|it| it.resolve_early(&mut encoder, passes.len()));
                let wanted =
                    [(&buffers.staging, MapMode::Write), (&buffers.readback, MapMode::Read)];
                let submitted = timer.map(|_| Instant::now());
                let readings = readings.map(|buffer| (buffer, MapMode::Read));
                means.signal.submit(encoder, wanted.into_iter().chain(readings));
                Ok((passes.into_iter().map(|pass| pass.record).collect(), submitted))
            })
        })?;
        Ok(Self { layout, output: buffers.output, berth: means.berth, passes, submitted })
    }

    /// Reports the passes' times under the stream number `stream`, and calls `read` with the results
    /// and any pixels.
    pub fn finish(
        mut self,
        stream: u32,
        context: &Context,
        session: &mut Session,
        read: impl FnOnce(&Self, Results, &[u8], &mut Session) -> Result<()>,
    ) -> Result<Berth> {
        self.report(stream, session);
        let readback = self.berth.readback.as_ref().expect("the round has been started");
        let offsets = &self.layout.offsets;
        context.checked(|| {
            buffers::read(readback, |bytes| {
                let (results, pixels) = bytes.split_at(offsets.blocks);
                let pixels = pixels.get(..offsets.scratch - offsets.outputs).unwrap_or_default();
                read(&self, Results::of(results), pixels, session)
            })
        })?;
        Ok(self.berth)
    }

    fn report(&mut self, stream: u32, Session { workers, recorder }: &mut Session) {
        let timing = self.berth.timer.as_ref().zip(self.submitted);
        let spans = timing.map(|(timer, at)| timer.read(self.passes.len(), at, workers));
        let spans = spans.transpose().unwrap_or_else(|fault| {
            recorder.timing_error(fault.to_string());
            self.berth.timer = None;
            None
        });
        for (index, &PassRecord { name, activity, work }) in self.passes.iter().enumerate() {
            match self.submitted.zip(spans.as_ref().map(|spans| spans[index])) {
                Some((submitted, (start, duration))) => recorder.device(DeviceSpan {
                    name,
                    activity,
                    stream,
                    submitted,
                    start,
                    duration,
                    work,
                    split: Vec::new(),
                }),
                None if matches!(work, DeviceWork::Kernel { .. }) => {
                    recorder.untimed_launch(activity);
                }
                None => {}
            }
        }
    }
}

impl Berth {
    fn prepare_timer(&mut self, context: &Arc<Context>) -> Result<()> {
        if self.timer.is_none() {
            self.timer = Some(Timer::new(context)?);
        }
        Ok(())
    }
}

impl Buffers {
    fn reserve(
        layout: &GroupLayout,
        places: &Staging,
        goes_to_host: bool,
        Means { gpu, tables, berth, .. }: &mut Means,
    ) -> Result<Self> {
        let (context, offsets) = (&*gpu.context, &layout.offsets);
        let pixels = offsets.scratch - offsets.outputs;
        let readback = offsets.blocks + if goes_to_host { pixels } else { 0 };
        let mut workspace = lock(&gpu.workspace);
        let on_device = |slot: &mut _, bytes| reserve(slot, context, bytes, Host::Never);
        Ok(Self {
            staging: reserve(&mut berth.staging, context, places.tables.end, Host::Writes)?,
            readback: reserve(&mut berth.readback, context, readback, Host::Reads)?,
            tables: on_device(tables, TABLE_BYTES)?,
            inputs: on_device(&mut workspace.inputs, places.payload.end)?,
            results: on_device(&mut workspace.results, offsets.blocks)?,
            scratch: on_device(&mut workspace.scratch, offsets.arena - offsets.scratch)?,
            arena: on_device(&mut workspace.arena, offsets.end - offsets.arena)?,
            output: gpu.outputs.take(pixels)?,
        })
    }
}
