//! Checks that every shader translates to each API's language, and lays out its tables as the host
//! does.

use std::mem::offset_of;

use naga::back::pipeline_constants::process_overrides;
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module, ShaderStage, TypeInner};

use super::{Params, Shader};
use crate::backend::gpu::decode::jobs::{DeviceBlock, Results};
use crate::backend::gpu::wavelet::{JobStart, WaveletJob};
use crate::backend::gpu::wgpu::staging::TABLE_BYTES;
use crate::codestream::ht_tables::DecodeTables;

/// What WebGPU promises of every device.
const LEAST_WORKGROUP_BYTES: u32 = 16 << 10;
const LEAST_WORKGROUP_THREADS: u32 = 256;

fn all_shaders() -> Vec<Shader> {
    let mut all = vec![Shader::Copy, Shader::RefineBits, Shader::Dequantise];
    for first in [false, true] {
        all.extend([
            Shader::DecodeQuads { has_wide_blocks: first },
            Shader::RefineSamples { unfused: first },
            Shader::Idwt { reversible: first },
            Shader::IdwtStore { reversible: first },
            Shader::IdwtMctStore { reversible: first },
            Shader::InverseMct { reversible: first },
            Shader::Store { reversible: first },
        ]);
        for (writes_pairs, unfused) in [(false, false), (false, true), (true, false), (true, true)]
        {
            all.push(Shader::DecodeSamples { has_wide_blocks: first, writes_pairs, unfused });
        }
    }
    all
}

/// A shader's module, with its overrides applied and only what its entry point uses. Panics if the
/// shader needs an optional feature.
fn module_of(shader: Shader) -> (Module, ModuleInfo) {
    let source = shader.source();
    let module = naga::front::wgsl::parse_str(&source)
        .unwrap_or_else(|why| panic!("{}", why.emit_to_string(&source)));
    let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module);
    let info = info.unwrap_or_else(|why| panic!("{}", why.emit_to_string(&source)));
    let constants = shader.overrides().into_iter().map(|(name, it)| (name.into(), it)).collect();
    let entry = Some((ShaderStage::Compute, shader.name()));
    let (module, info) = process_overrides(&module, &info, entry, &constants).unwrap();
    (module.into_owned(), info.into_owned())
}

#[test]
fn every_shader_translates_to_metal_hlsl_and_spirv_within_the_least_limits() {
    for shader in all_shaders() {
        let (module, info) = module_of(shader);
        let [entry] = &module.entry_points[..] else { panic!("{shader:?} has others left") };
        assert_eq!(entry.workgroup_size, [shader.workgroup().0, 1, 1], "{shader:?}");
        assert!(shader.workgroup().0 <= LEAST_WORKGROUP_THREADS);
        let shared = module.global_variables.iter().map(|(_, variable)| variable);
        let shared = shared.filter(|variable| variable.space == AddressSpace::WorkGroup);
        let bytes: u32 = shared.map(|it| module.types[it.ty].inner.size(module.to_ctx())).sum();
        assert!(bytes <= LEAST_WORKGROUP_BYTES, "{shader:?} shares {bytes} bytes");

        let options = msl::Options { lang_version: (2, 1), ..Default::default() };
        let (metal, done) =
            msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        assert!(done.entry_point_names[0].is_ok() && metal.contains("kernel void"), "{shader:?}");

        let (mut direct3d, options, pipeline) =
            (String::new(), Default::default(), Default::default());
        let mut writer = hlsl::Writer::new(&mut direct3d, &options, &pipeline);
        let done = writer.write(&module, &info, None).unwrap();
        assert!(
            done.entry_point_names[0].is_ok() && direct3d.contains("[numthreads("),
            "{shader:?}"
        );

        assert!(!spv::write_vec(&module, &info, &Default::default(), None).unwrap().is_empty());
    }
}

/// A struct's size, and the offsets of these members.
fn layout(shader: Shader, name: &str, members: &[&str]) -> (usize, Vec<usize>) {
    let module = naga::front::wgsl::parse_str(&shader.source()).unwrap();
    let (_, found) = module.types.iter().find(|(_, it)| it.name.as_deref() == Some(name)).unwrap();
    let TypeInner::Struct { members: all, span } = &found.inner else { panic!("{name}") };
    let offset =
        |&name: &&str| all.iter().find(|it| it.name.as_deref() == Some(name)).unwrap().offset;
    (*span as usize, members.iter().map(|name| offset(name) as usize).collect())
}

macro_rules! assert_mirrors {
    ($shader:expr, $name:literal, $host:ty, $size:expr, $($member:ident = $($field:ident).+),*) => {
        let own = layout($shader, $name, &[$(stringify!($member)),*]);
        assert_eq!(own, ($size, vec![$(offset_of!($host, $($field).+)),*]), $name);
    };
}

#[test]
fn the_shaders_structs_are_laid_out_as_the_hosts() {
    let (blocks, strips) = (Shader::RefineBits, Shader::Idwt { reversible: true });
    assert_mirrors!(
        blocks,
        "Params",
        Params,
        size_of::<Params>(),
        count = count,
        first_start = first_start,
        start_count = start_count,
        strip_rows = strip_rows,
        spacing = spacing
    );
    assert_mirrors!(
        blocks,
        "PackedBlock",
        DeviceBlock,
        size_of::<DeviceBlock>(),
        offsets = job.offsets,
        lengths = job.lengths,
        width_height = job.width,
        scale = job.scale,
        plane_roi_shift_reversible_causal = job.plane,
        place = target,
        stride = stride,
        scratch = scratch,
        image = image
    );
    assert_mirrors!(
        blocks,
        "Tables",
        DecodeTables,
        TABLE_BYTES,
        first_row_quads = quad,
        residuals = residual,
        sigprop = sigprop,
        deposit = deposit
    );
    assert_mirrors!(
        strips,
        "Job",
        WaveletJob,
        size_of::<WaveletJob>(),
        support = support,
        window = window,
        bands = bands,
        plane = plane,
        plane_stride = plane_stride,
        band_stride = band_stride,
        sample_stride = sample_stride,
        bit_depth_bytes_reversible_signed = bit_depth
    );
    assert_eq!(layout(blocks, "Tables", &["mel"]).1, [size_of::<DecodeTables>()]);
    assert_eq!(layout(strips, "JobStart", &[]).0, size_of::<JobStart>());
    assert_eq!(layout(blocks, "Results", &["statuses"]), (Results::len(1), vec![Results::len(0)]));
}
