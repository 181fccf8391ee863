//! Where one tile's coefficients lie on the device, and the synthesis steps that it needs.

use super::jobs::{DeviceBlock, SynthesisJob, scratch_units};
use super::kernels::Kernel;
use crate::codestream::{Orientation, Rect, Wavelet};
use crate::plan::{BlockJob, ComponentJob, Gather, TilePlan};

/// Rows start at multiples of a 32-byte sector.
const ROW_ALIGNMENT: u32 = 8;

/// A launch, as the levels that are still to come after it and its kernel. They run in the
/// reverse of this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Store,
    Mct,
    IdwtMctStore,
    IdwtStore,
    Idwt { levels_after: u8 },
}

/// A subband or resolution in the arena.
#[derive(Debug, Clone, Copy, Default)]
struct Plane {
    /// The place that the point (0, 0) would have.
    zero: u32,
    stride: u32,
}

/// All places are from the start of the tile's own share of each buffer.
#[derive(Default)]
pub struct TileLayout {
    pub gather: Gather,
    /// In coefficients.
    pub arena: u64,
    pub scratch_units: u64,
    /// Each with the launch that starts at it, unless it follows another of its colour transform.
    pub jobs: Vec<(Option<Step>, SynthesisJob)>,
    bands: Vec<Plane>,
    fused: bool,
    bytes_per_sample: u8,
}

/// Where a tile's shares of the sub-batch's buffers start.
#[derive(Debug, Clone, Copy, Default)]
pub struct TileBase {
    pub payload: u64,
    pub arena: u32,
    pub scratch: u32,
    pub image: u32,
    pub output: u64,
}

impl Step {
    pub fn kernel(self) -> Kernel {
        match self {
            Self::Store => Kernel::Store,
            Self::Mct => Kernel::Mct,
            Self::IdwtMctStore => Kernel::IdwtMctStore,
            Self::IdwtStore => Kernel::IdwtStore,
            Self::Idwt { .. } => Kernel::Idwt,
        }
    }
}

impl Plane {
    fn place(self, x: u32, y: u32) -> u32 {
        self.zero.wrapping_add(y.wrapping_mul(self.stride)).wrapping_add(x)
    }
}

fn padded_width(area: Rect) -> u32 {
    (area.x1 - (area.x0 & !3)).next_multiple_of(ROW_ALIGNMENT)
}

fn relative(area: Rect, [x, y]: [u32; 2]) -> Rect {
    Rect { x0: area.x0 - x, y0: area.y0 - y, x1: area.x1 - x, y1: area.y1 - y }
}

impl TileLayout {
    pub fn new(tile: &TilePlan, bytes_per_sample: usize, fused: bool) -> Self {
        let mut layout = Self {
            gather: Gather::of(tile),
            jobs: Vec::with_capacity(tile.levels.len()),
            bands: vec![Plane::default(); tile.bands.len()],
            fused,
            bytes_per_sample: bytes_per_sample as u8,
            ..Self::default()
        };
        tile.groups().for_each(|group| layout.add_group(tile, group));
        for band in &tile.bands {
            let width = band.area.width().min(1 << band.block_log2[0]);
            let height = band.area.height().min(1 << band.block_log2[1]);
            layout.scratch_units +=
                band.cells.area() * u64::from(scratch_units(width, height, tile.has_refinement));
        }
        layout
    }

    /// Writes the tile's tables, with its places moved to `base`.
    pub fn write(
        &self,
        tile: &TilePlan,
        base: TileBase,
        blocks: &mut [DeviceBlock],
        jobs: &mut [SynthesisJob],
    ) {
        let (mut blocks, mut scratch) = (blocks.iter_mut(), base.scratch);
        tile.flatten(0..tile.bands.len(), |band, job| {
            let (plane, area) = (self.bands[band], tile.bands[band].area);
            let target = plane
                .place(area.x0 + job.corner[0], area.y0 + job.corner[1])
                .wrapping_add(base.arena);
            let offset = |piece: usize| match job.lengths[piece] {
                0 => 0,
                _ => base.payload + self.gather.locate(job.offsets[piece]),
            };
            let job = BlockJob { offsets: [offset(0), offset(1), offset(2)], ..job };
            if let Some(block) = blocks.next() {
                *block =
                    DeviceBlock { job, target, stride: plane.stride, scratch, image: base.image };
            }
            scratch += scratch_units(job.width.into(), job.height.into(), job.passes > 1);
        });
        for (written, (_, job)) in jobs.iter_mut().zip(&self.jobs) {
            let output_base =
                if job.bytes_per_sample == 0 { base.arena.into() } else { base.output };
            let sources = job.sources.map(|place| place.wrapping_add(base.arena));
            *written =
                SynthesisJob { sources, output: job.output.wrapping_add(output_base), ..*job };
        }
    }

    fn add_group(&mut self, tile: &TilePlan, group: &[ComponentJob]) {
        let last_stride = |component: &ComponentJob| {
            component.levels.len().checked_sub(1).map(|level| source_stride(tile, component, level))
        };
        let stride = last_stride(&group[0]);
        let fused =
            self.fused && stride.is_some() && group.iter().all(|each| last_stride(each) == stride);
        let mut last_jobs = [SynthesisJob::default(); 3];
        for (component, last) in group.iter().zip(&mut last_jobs) {
            *last = self.add_component(tile, component, fused);
        }
        let (joined, alone) = match (fused, group.len() == 3) {
            (true, true) => (Some(Step::IdwtMctStore), None),
            (true, false) => (None, Some(Step::IdwtStore)),
            (false, colour) => (colour.then_some(Step::Mct), Some(Step::Store)),
        };
        let last_jobs = &last_jobs[..group.len()];
        if joined.is_some() {
            self.jobs.extend([joined, None, None].into_iter().zip(last_jobs.iter().copied()));
        }
        if alone.is_some() {
            self.jobs.extend(last_jobs.iter().map(|&job| (alone, job)));
        }
    }

    /// Adds the levels that end in the arena, and returns the job that stores the samples.
    fn add_component(
        &mut self,
        tile: &TilePlan,
        component: &ComponentJob,
        fused: bool,
    ) -> SynthesisJob {
        let (levels, first_band) = (&tile.levels[component.levels.clone()], component.bands.start);
        let stride_into = |level: usize| match levels.get(level) {
            Some(_) => source_stride(tile, component, level),
            None if level == 0 => padded_width(tile.bands[first_band].area),
            None => padded_width(component.window),
        };
        let reversible = (component.wavelet == Wavelet::Reversible53).into();
        let mut lower = self.add_plane(tile.bands[first_band].area, stride_into(0));
        self.bands[first_band] = lower;
        for (index, level) in levels.iter().enumerate() {
            let origin = [level.support.x0 & !3, level.support.y0 & !3];
            let mut sources = [lower.place(origin[0] / 2, origin[1] / 2); 4];
            for (detail, source) in sources.iter_mut().enumerate().skip(1) {
                let band = first_band + 3 * index + detail;
                self.bands[band] = self.add_plane(tile.bands[band].area, lower.stride);
                *source = self.bands[band].place(origin[0] / 2, origin[1] / 2);
            }
            let (support, window) =
                (relative(level.support, origin), relative(level.window, origin));
            let job = SynthesisJob {
                support,
                window,
                sources,
                source_stride: lower.stride,
                reversible,
                ..Default::default()
            };
            let levels_after = (levels.len() - 1 - index) as u8;
            if fused && levels_after == 0 {
                return self.storing(job, component);
            }
            lower = self.add_plane(level.window, stride_into(index + 1));
            if !window.is_empty() {
                let (output, output_stride) =
                    (lower.place(origin[0], origin[1]).into(), lower.stride.into());
                self.jobs.push((
                    Some(Step::Idwt { levels_after }),
                    SynthesisJob { output, output_stride, ..job },
                ));
            }
        }
        let origin = [component.window.x0 & !3, component.window.y0 & !3];
        let (window, sources) =
            (relative(component.window, origin), [lower.place(origin[0], origin[1]); 4]);
        let job = SynthesisJob {
            window,
            sources,
            source_stride: lower.stride,
            reversible,
            ..Default::default()
        };
        self.storing(job, component)
    }

    fn storing(&self, job: SynthesisJob, component: &ComponentJob) -> SynthesisJob {
        let placement = component.store.placement;
        let before = job.window.y0 as usize * placement.row_stride
            + job.window.x0 as usize * placement.sample_stride;
        let origin = (placement.first as u64).wrapping_sub(before as u64);
        SynthesisJob {
            output: origin.wrapping_mul(self.bytes_per_sample.into()),
            output_stride: placement.row_stride as u64,
            sample_stride: placement.sample_stride as u32,
            level_shift: component.store.level_shift(),
            bit_depth: component.store.bit_depth,
            bytes_per_sample: self.bytes_per_sample,
            ..job
        }
    }

    fn add_plane(&mut self, area: Rect, stride: u32) -> Plane {
        let corner = Plane { zero: 0, stride }.place(area.x0 & !3, area.y0);
        let zero = (self.arena as u32).wrapping_sub(corner);
        self.arena += u64::from(stride) * u64::from(area.height());
        Plane { zero, stride }
    }
}

/// The four inputs of a level share one stride, which saves the kernels registers.
fn source_stride(tile: &TilePlan, component: &ComponentJob, level: usize) -> u32 {
    let bands = &tile.bands[component.bands.clone()];
    let lower = match level {
        0 => bands[0].area,
        _ => tile.levels[component.levels.start + level].reads(Orientation::Ll),
    };
    bands[3 * level + 1..][..3]
        .iter()
        .map(|band| padded_width(band.area))
        .fold(padded_width(lower), u32::max)
}
