//! Which shaders a group's layout needs, in which order.

use std::sync::Arc;

use super::shaders::{Params, Shader};
use super::{Size, WgpuGpu};
use crate::backend::gpu::decode::layout::Step;
use crate::backend::gpu::decode::staging::GroupLayout;
use crate::backend::gpu::wavelet::{JobStart, WaveletParams};
use crate::codestream::Wavelet;
use crate::plan::{BandJob, ImageWork};
use crate::profile::{Activity, Recorder};

/// The widest blocks that the usual shader variants have workgroup memory for.
const MOST_USUAL_WIDTH_LOG2: u8 = 6;
/// On most GPUs, a multiprocessor runs this many threads at once without switching between them.
const SERIAL_THREADS_PER_MULTIPROCESSOR: u32 = 128;
/// The largest [`Params::spacing`]: about as many threads as run in lockstep. It need not be exact.
const MOST_SPACING: u32 = 32;

pub struct Dispatch {
    pub shader: Shader,
    pub activity: Activity,
    pub params: Params,
}

/// The properties of a group that select the variants of the shaders.
#[derive(Default)]
struct Contents {
    has_wide_blocks: bool,
    /// Whether a block starts in an odd column.
    has_odd_blocks: bool,
    /// Whether any component has the 9/7 wavelet, and whether any has the 5/3.
    has_wavelet: [bool; 2],
}

impl Contents {
    fn of(work: &[ImageWork]) -> Self {
        let mut shapes = Vec::from_iter(work.iter().flat_map(|it| &it.tiles).map(|it| &it.shape));
        shapes.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let mut contents = Self::default();
        for shape in shapes {
            for BandJob { area, block_log2: [width_log2, _], .. } in &shape.bands {
                contents.has_wide_blocks |= *width_log2 > MOST_USUAL_WIDTH_LOG2;
                contents.has_odd_blocks |=
                    !area.is_empty() && (area.x0 % 2 == 1 || *width_log2 == 0);
            }
            for component in &shape.components {
                contents.has_wavelet[usize::from(component.wavelet == Wavelet::Reversible53)] =
                    true;
            }
        }
        contents
    }
}

/// Lists a group's dispatches in order, and tells the recorder which stages share a dispatch.
pub fn dispatches(
    work: &[ImageWork],
    layout: &GroupLayout,
    gpu: &WgpuGpu,
    recorder: &mut Recorder,
) -> Vec<Dispatch> {
    let Contents { has_wide_blocks, has_odd_blocks, has_wavelet } = Contents::of(work);
    let (writes_pairs, unfused) = (!has_odd_blocks, !gpu.fused);
    let mut all = Vec::new();
    if layout.block_count > 0 {
        let params = Params { count: layout.block_count as u32, spacing: 1, ..Params::default() };
        let threads =
            SERIAL_THREADS_PER_MULTIPROCESSOR * Size::of(gpu.context.kind).multiprocessors;
        let spacing = 1 << (threads / params.count).clamp(1, MOST_SPACING).ilog2();
        let (shader, activity) = (Shader::DecodeQuads { has_wide_blocks }, Activity::HtCleanup);
        all.push(Dispatch { shader, activity, params: Params { spacing, ..params } });
        let mut add = |shader, activity| all.push(Dispatch { shader, activity, params });
        add(Shader::DecodeSamples { has_wide_blocks, writes_pairs, unfused }, Activity::HtCleanup);
        if layout.has_refinement {
            for shader in [Shader::RefineBits, Shader::RefineSamples { unfused }] {
                add(shader, Activity::HtRefine);
                recorder.note_dispatch_with(Activity::HtRefine);
            }
        }
        match gpu.fused {
            true => (0..=u8::from(layout.has_refinement))
                .for_each(|_| recorder.fused_in_a_dispatch(Activity::Dequant)),
            false => add(Shader::Dequantise, Activity::Dequant),
        }
    }
    for (step, WaveletParams { starts, count, warps, rows, .. }) in
        layout.launches.iter(WaveletParams::default()).rev()
    {
        let (_, activity, fused) = step.launch();
        fused.iter().for_each(|&stage| recorder.fused(stage));
        let first_start = (starts as usize / size_of::<JobStart>()) as u32;
        let params =
            Params { count: warps, first_start, start_count: count, strip_rows: rows, spacing: 1 };
        let wavelets = [false, true].into_iter().filter(|&it| has_wavelet[usize::from(it)]);
        all.extend(wavelets.map(|it| Dispatch { shader: shader_of(step, it), activity, params }));
    }
    all
}

fn shader_of(step: Step, reversible: bool) -> Shader {
    match step {
        Step::Store => Shader::Store { reversible },
        Step::Mct => Shader::InverseMct { reversible },
        Step::IdwtMctStore => Shader::IdwtMctStore { reversible },
        Step::IdwtStore => Shader::IdwtStore { reversible },
        Step::Idwt { .. } => Shader::Idwt { reversible },
        Step::StoreDeep | Step::MctLong | Step::IdwtLong { .. } => {
            unreachable!("the back end's capabilities keep deep samples away")
        }
    }
}
