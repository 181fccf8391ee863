//! The shaders in `shaders/`, and their pipelines. Each is compiled when a call first needs it.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};
use wgpu::{BindGroup, BindGroupLayout, BufferBinding, BufferBindingType, ComputePipeline};

use super::context::Context;
use crate::error::Result;
use crate::runtime::lock;

/// `shaders/common.wgsl` mirrors it.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Params {
    pub count: u32,
    pub first_start: u32,
    pub start_count: u32,
    pub strip_rows: u32,
    pub spacing: u32,
}

/// An entry point, with the values of the overrides that it depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shader {
    Copy,
    DecodeQuads { has_wide_blocks: bool },
    DecodeSamples { has_wide_blocks: bool, writes_pairs: bool, unfused: bool },
    RefineBits,
    RefineSamples { unfused: bool },
    Dequantise,
    Idwt { reversible: bool },
    IdwtStore { reversible: bool },
    IdwtMctStore { reversible: bool },
    InverseMct { reversible: bool },
    Store { reversible: bool },
}

/// Shaders that take the same buffers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    Copy,
    Blocks,
    ToArena,
    ToPixels,
}

#[derive(Default)]
pub struct Pipelines {
    layouts: Mutex<HashMap<Family, BindGroupLayout>>,
    compiled: Mutex<HashMap<Shader, ComputePipeline>>,
}

macro_rules! sources {
    ($($name:literal),+) => {
        &[$(include_str!(concat!("../../../../shaders/", $name, ".wgsl"))),+]
    };
}

impl Shader {
    pub fn name(self) -> &'static str {
        match self {
            Self::Copy => "copy",
            Self::DecodeQuads { .. } => "ht_decode_quads",
            Self::DecodeSamples { .. } => "ht_decode_samples",
            Self::RefineBits => "ht_refine_bits",
            Self::RefineSamples { .. } => "ht_refine_samples",
            Self::Dequantise => "dequantise",
            Self::Idwt { .. } => "idwt",
            Self::IdwtStore { .. } => "idwt_store",
            Self::IdwtMctStore { .. } => "idwt_mct_store",
            Self::InverseMct { .. } => "inverse_mct",
            Self::Store { .. } => "store",
        }
    }

    pub fn family(self) -> Family {
        match self {
            Self::Copy => Family::Copy,
            Self::DecodeQuads { .. }
            | Self::DecodeSamples { .. }
            | Self::RefineBits
            | Self::RefineSamples { .. }
            | Self::Dequantise => Family::Blocks,
            Self::Idwt { .. } | Self::InverseMct { .. } => Family::ToArena,
            Self::IdwtStore { .. } | Self::IdwtMctStore { .. } | Self::Store { .. } => {
                Family::ToPixels
            }
        }
    }

    /// The number of threads in a workgroup, and the number of vectors, blocks or strips that a
    /// workgroup takes.
    pub fn workgroup(self) -> (u32, u32) {
        match self {
            Self::Copy => (256, 256),
            Self::DecodeQuads { has_wide_blocks: true } => (32, 32),
            Self::DecodeQuads { .. } => (128, 128),
            Self::RefineBits => (64, 64),
            Self::DecodeSamples { .. } => (32, 1),
            Self::RefineSamples { .. } | Self::Dequantise => (64, 1),
            _ => (128, 4),
        }
    }

    fn source(self) -> String {
        let files: &[&str] = match self {
            Self::Copy => sources!["common", "copy"],
            Self::DecodeQuads { .. } => sources!["common", "blocks", "ht_quads"],
            Self::DecodeSamples { writes_pairs: true, .. } => {
                sources!["common", "blocks", "arena_pairs", "ht_samples"]
            }
            Self::DecodeSamples { .. } => sources!["common", "blocks", "arena_words", "ht_samples"],
            Self::RefineBits => sources!["common", "blocks", "ht_refine"],
            Self::RefineSamples { .. } | Self::Dequantise => {
                sources!["common", "blocks", "arena_words", "ht_finish"]
            }
            _ if self.family() == Family::ToArena => {
                sources!["common", "strips", "filters", "synthesis", "to_arena"]
            }
            _ => sources!["common", "strips", "filters", "synthesis", "to_pixels"],
        };
        files.concat()
    }

    fn overrides(self) -> Vec<(&'static str, f64)> {
        match self {
            Self::Copy | Self::RefineBits | Self::Dequantise => vec![],
            Self::DecodeQuads { has_wide_blocks } => {
                vec![("HAS_WIDE_BLOCKS", has_wide_blocks.into())]
            }
            Self::DecodeSamples { has_wide_blocks, unfused, .. } => {
                vec![("HAS_WIDE_BLOCKS", has_wide_blocks.into()), ("UNFUSED", unfused.into())]
            }
            Self::RefineSamples { unfused } => vec![("UNFUSED", unfused.into())],
            Self::Idwt { reversible }
            | Self::IdwtStore { reversible }
            | Self::IdwtMctStore { reversible }
            | Self::InverseMct { reversible }
            | Self::Store { reversible } => vec![("REVERSIBLE", reversible.into())],
        }
    }
}

impl Family {
    /// Each binding's number and type. Number 0 has the [`Params`], at an offset for each dispatch.
    fn bindings(self) -> impl Iterator<Item = (u32, BufferBindingType)> {
        let (first, read_only, writable) = match self {
            Self::Copy => (1, 1, 1),
            Self::Blocks => (0, 3, 3),
            Self::ToArena => (0, 2, 1),
            Self::ToPixels => (0, 3, 1),
        };
        (first..=read_only + writable).map(move |number| match number {
            0 => (number, BufferBindingType::Uniform),
            _ => (number, BufferBindingType::Storage { read_only: number <= read_only }),
        })
    }
}

impl Context {
    pub fn pipeline(&self, shader: Shader) -> Result<ComputePipeline> {
        // The lock is held during compilation, so that lanes which start together compile each shader
        // once.
        let mut compiled = lock(&self.pipelines.compiled);
        if let Some(pipeline) = compiled.get(&shader) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.compile(shader).map_err(|error| {
            error.prefixed(&format!("the shader {} was not compiled: ", shader.name()))
        })?;
        compiled.insert(shader, pipeline.clone());
        Ok(pipeline)
    }

    /// Makes a bind group. `buffers` are in the order of the family's bindings, and any further ones
    /// are ignored.
    pub fn bind(&self, family: Family, buffers: &[BufferBinding]) -> Result<BindGroup> {
        let entry = |((binding, _), buffer): (_, &_)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(BufferBinding::clone(buffer)),
        };
        let (layout, entries) =
            (&self.layout(family)?, &Vec::from_iter(family.bindings().zip(buffers).map(entry)));
        Ok(self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries,
        }))
    }

    fn layout(&self, family: Family) -> Result<BindGroupLayout> {
        let mut layouts = lock(&self.pipelines.layouts);
        if let Some(layout) = layouts.get(&family) {
            return Ok(layout.clone());
        }
        let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty,
                has_dynamic_offset: ty == BufferBindingType::Uniform,
                min_binding_size: None,
            },
            count: None,
        };
        let entries = &Vec::from_iter(family.bindings().map(entry));
        let descriptor = wgpu::BindGroupLayoutDescriptor { label: None, entries };
        let layout = self.checked(|| Ok(self.device.create_bind_group_layout(&descriptor)))?;
        layouts.insert(family, layout.clone());
        Ok(layout)
    }

    fn compile(&self, shader: Shader) -> Result<ComputePipeline> {
        let (device, label) = (&self.device, Some(shader.name()));
        let bindings = self.layout(shader.family())?;
        let source = wgpu::ShaderSource::Wgsl(shader.source().into());
        let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..Default::default() };
        self.checked(|| {
            let descriptor = wgpu::ShaderModuleDescriptor { label, source };
            // SAFETY: every loop ends whatever a file's bytes are. It either counts up to a size
            // from the plan, or uses up bits in each turn. Accesses to memory stay checked.
            let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
            let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&bindings)],
                immediate_size: 0,
            });
            Ok(device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&layout),
                module: &module,
                entry_point: label,
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &shader.overrides(),
                    // The shaders clear the workgroup memory that needs it themselves.
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            }))
        })
    }
}
