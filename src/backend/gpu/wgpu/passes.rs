//! The compute passes of a round. Each copy and each dispatch has a pass of its own, because Apple's
//! GPUs take timestamps only at the start and the end of a pass.

use std::ops::Range;
use std::sync::Arc;

use wgpu::{BindGroup, Buffer, BufferBinding, CommandEncoder, ComputePipeline};

use super::buffers::{part, whole};
use super::context::Context;
use super::dispatches::Dispatch;
use super::images::Output;
use super::shaders::{Family, Shader};
use super::staging::Staging;
use super::timer::Timer;
use crate::backend::gpu::decode::staging::GroupLayout;
use crate::backend::gpu::memory::ALIGNMENT;
use crate::error::Result;
use crate::profile::{Activity, DeviceWork};

const BYTES_PER_COPYING_THREAD: usize = 16;
/// The most workgroups along one dimension of a dispatch that every device allows.
const MOST_WORKGROUPS: u32 = 65_535;

/// The buffers of one round.
pub struct Buffers {
    pub staging: Buffer,
    pub readback: Buffer,
    pub tables: Buffer,
    pub inputs: Buffer,
    pub results: Buffer,
    pub scratch: Buffer,
    pub arena: Buffer,
    pub output: Arc<Output>,
}

/// What a report says of a pass.
pub struct PassRecord {
    pub name: &'static str,
    pub activity: Activity,
    pub work: DeviceWork,
}

pub struct Pass {
    pipeline: ComputePipeline,
    bindings: BindGroup,
    /// The dynamic offset of the pass's parameters, if it has any.
    offset: Option<u32>,
    grid: [u32; 2],
    pub record: PassRecord,
}

impl Buffers {
    pub fn uploads(
        &self,
        layout: &GroupLayout,
        places: &Staging,
        has_tables: bool,
        context: &Context,
    ) -> Result<Vec<Pass>> {
        let (results, jobs) = (0..layout.offsets.blocks, layout.offsets.blocks..places.params.end);
        let tables = if has_tables { 0..0 } else { places.tables.clone() };
        let uploads = [
            (Activity::TableUpload, tables, &self.tables, 0),
            (Activity::PayloadUpload, places.payload.clone(), &self.inputs, places.payload.start),
            (Activity::JobUpload, jobs.clone(), &self.inputs, jobs.start),
            (Activity::JobUpload, results, &self.results, 0),
        ];
        let pass = |(activity, from, to, place): (_, Range<usize>, _, usize)| {
            let to = part(to, place..place + from.len());
            Pass::copy(activity, from.len(), [part(&self.staging, from), to], context)
        };
        uploads.into_iter().filter(|(_, from, ..)| !from.is_empty()).map(pass).collect()
    }

    pub fn stages(
        &self,
        layout: &GroupLayout,
        places: &Staging,
        dispatches: &[Dispatch],
        context: &Context,
    ) -> Result<Vec<Pass>> {
        if dispatches.is_empty() {
            return Ok(Vec::new());
        }
        let (offsets, arena) = (&layout.offsets, whole(&self.arena));
        // Each table is bound together with all that follows it, because a binding must not be empty
        // even if its table is.
        let table = |start| part(&self.inputs, start..places.params.end);
        let params = part(&self.inputs, places.params.start..places.params.start + ALIGNMENT);
        let for_blocks = [
            params.clone(),
            whole(&self.tables),
            part(&self.inputs, places.payload.clone()),
            table(offsets.blocks),
            whole(&self.results),
            whole(&self.scratch),
            arena.clone(),
        ];
        let for_strips =
            [params, table(offsets.jobs), table(offsets.starts), arena, whole(&self.output.buffer)];
        let for_blocks = context.bind(Family::Blocks, &for_blocks)?;
        let to_arena = context.bind(Family::ToArena, &for_strips)?;
        let to_pixels = context.bind(Family::ToPixels, &for_strips)?;
        let pass = |(index, &Dispatch { shader, activity, params }): (usize, _)| {
            let bindings = match shader.family() {
                Family::ToArena => &to_arena,
                Family::ToPixels => &to_pixels,
                Family::Blocks | Family::Copy => &for_blocks,
            };
            let (grid, block) =
                (grid_of(shader, params.count * params.spacing), [shader.workgroup().0, 1, 1]);
            let work = DeviceWork::Kernel { grid: [grid[0], grid[1], 1], block };
            Ok(Pass {
                pipeline: context.pipeline(shader)?,
                bindings: bindings.clone(),
                offset: Some((index * ALIGNMENT) as u32),
                grid,
                record: PassRecord { name: shader.name(), activity, work },
            })
        };
        dispatches.iter().enumerate().map(pass).collect()
    }

    pub fn downloads(
        &self,
        layout: &GroupLayout,
        goes_to_host: bool,
        context: &Context,
    ) -> Result<Vec<Pass>> {
        let offsets = &layout.offsets;
        let pixels = if goes_to_host { offsets.scratch - offsets.outputs } else { 0 };
        let downloads = [
            (Activity::OutputD2h, &self.output.buffer, pixels, offsets.blocks),
            (Activity::StatusD2h, &self.results, offsets.blocks, 0),
        ];
        let pass = |(activity, from, bytes, place): (_, _, usize, usize)| {
            let to = part(&self.readback, place..place + bytes);
            Pass::copy(activity, bytes, [part(from, 0..bytes), to], context)
        };
        downloads.into_iter().filter(|&(_, _, bytes, _)| bytes > 0).map(pass).collect()
    }
}

impl Pass {
    fn copy(
        activity: Activity,
        bytes: usize,
        from_and_to: [BufferBinding; 2],
        context: &Context,
    ) -> Result<Self> {
        let name = if activity.is_download() { "download" } else { "upload" };
        Ok(Self {
            pipeline: context.pipeline(Shader::Copy)?,
            bindings: context.bind(Family::Copy, &from_and_to)?,
            offset: None,
            grid: grid_of(Shader::Copy, (bytes / BYTES_PER_COPYING_THREAD) as u32),
            record: PassRecord { name, activity, work: DeviceWork::Copy { bytes: bytes as u64 } },
        })
    }
}

/// A grid with enough workgroups for `count` of the shader's items, which are vectors, blocks or
/// strips.
fn grid_of(shader: Shader, count: u32) -> [u32; 2] {
    let workgroups = count.div_ceil(shader.workgroup().1).max(1);
    let rows = workgroups.div_ceil(MOST_WORKGROUPS);
    [workgroups.div_ceil(rows), rows]
}

pub fn encode(passes: &[Pass], timer: Option<&Timer>, context: &Context) -> CommandEncoder {
    let mut encoder = context.device.create_command_encoder(&Default::default());
    for (index, Pass { pipeline, bindings, offset, grid, .. }) in passes.iter().enumerate() {
        let timestamp_writes = timer.map(|timer| timer.around(index));
        let mut pass = encoder
            .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, bindings, offset.as_slice());
        pass.dispatch_workgroups(grid[0], grid[1], 1);
    }
    encoder
}
