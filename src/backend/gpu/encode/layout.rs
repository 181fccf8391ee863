//! Where one image's coefficients lie on the device, and the steps that make them.

use std::sync::{Arc, Weak};

use super::jobs::{BandJob, refinement_units, slot_units};
use crate::backend::gpu::kernels::Kernel;
use crate::backend::gpu::wavelet::{
    Arena, Jobs, LAYOUT_BYTES_PER_BAND, Plane, Sign, WaveletJob, WaveletStep, Width, origin_of,
    padded_width, relative,
};
use crate::codestream::{Band, Rect, TileGeometry};
use crate::error::Result;
use crate::image::Placement;
use crate::memory;
use crate::plan::{EncodePlan, EncodeWork, quantiser_scale};
use crate::profile::Activity;

/// The magnitude bits that the finest steps give. A slot whose block may be coded again with other
/// steps has room for this many.
const MOST_MAGNITUDE_BITS: u8 = 27;
/// The most magnitude bits of a narrow subband. A 9/7 coefficient that was clamped to 16 bits then
/// still exceeds them, and is detected as too large.
const MOST_NARROW_BITS: u8 = 14;
/// The greatest bit depth with narrow 5/3 subbands. That wavelet's gain is below 9, so even the RCT's
/// difference components fit 16 bits.
const MOST_NARROW_LOSSLESS_DEPTH: u8 = 11;

/// A kind of load, colour or wavelet launch. Launches run in this type's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Load,
    LoadDeep,
    Mct,
    MctLong,
    DwtLong { level: u8 },
    LoadMctDwt,
    LoadDwt,
    Dwt { level: u8 },
}

/// One image's layout. All offsets count from the start of the image's own share of each buffer.
#[derive(Default)]
pub struct ImageLayout {
    pub arena: Arena,
    pub slot_units: u64,
    /// In a job that reads pixels, `image` holds the index of their buffer until the job is staged.
    pub jobs: Jobs<Step>,
    /// A job for each subband that has blocks.
    bands: Vec<BandJob>,
    block_count: u32,
    /// `plan`, `planes` and `kept` record what the layout was made for.
    plan: Weak<EncodePlan>,
    planes: Vec<(usize, Placement)>,
    kept: bool,
}

/// Where an image's shares of the group's buffers start.
#[derive(Debug, Clone, Copy, Default)]
pub struct ImageBase {
    pub image: u32,
    pub arena: u32,
    pub slot: u32,
    pub block: u32,
}

/// These kernels are limited by their writes. Writing is faster if fewer strips share a sector of
/// memory, and if the warps that run together write near each other.
impl WaveletStep for Step {
    const STRIP_COLUMNS: u32 = 112;
    const MOST_STRIP_ROWS: u32 = 32;
}

impl Step {
    /// The step's kernel, the stage that its time counts under, and the other stages that are fused
    /// into it.
    pub fn launch(self) -> (Kernel, Activity, &'static [Activity]) {
        match self {
            Self::Load => (Kernel::Load, Activity::Deinterleave, &[]),
            Self::LoadDeep => (Kernel::LoadDeep, Activity::Deinterleave, &[]),
            Self::MctLong => (Kernel::ForwardMctLong, Activity::Mct, &[]),
            Self::DwtLong { .. } => (Kernel::DwtLong, Activity::Dwt, &[]),
            Self::Mct => (Kernel::ForwardMct, Activity::Mct, &[]),
            Self::LoadMctDwt => {
                (Kernel::LoadMctDwt, Activity::Dwt, &[Activity::Deinterleave, Activity::Mct])
            }
            Self::LoadDwt => (Kernel::LoadDwt, Activity::Dwt, &[Activity::Deinterleave]),
            Self::Dwt { .. } => (Kernel::Dwt, Activity::Dwt, &[]),
        }
    }
}

impl ImageLayout {
    /// With `kept`, the blocks may be coded again with any steps.
    pub fn new(work: &EncodeWork, fused: bool, refine: bool, kept: bool) -> Result<Self> {
        let bands: usize = work.tiles.iter().map(|tile| tile.bands.len()).sum();
        memory::expect(bands as u64 * LAYOUT_BYTES_PER_BAND)?;
        let (plan, planes) = (Arc::downgrade(&work.plan), work.planes.to_vec());
        let mut layout = Self { plan, planes, kept, ..Self::default() };
        let mut planes = Vec::new();
        for tile in &work.tiles {
            planes.clear();
            planes.resize(tile.bands.len(), Plane::default());
            let may_narrow = fused && !refine && !kept && !work.is_long();
            for group in work.groups() {
                layout.add_group(work, tile, group, fused, may_narrow, &mut planes);
            }
            for (band, plane) in
                tile.bands.iter().zip(&planes).filter(|(band, _)| !band.blocks.is_empty())
            {
                let cells = band.blocks.cell_points(band.block_log2);
                let side = |axis: usize, length: u32| length.min(1 << band.block_log2[axis]);
                let bits = if kept { MOST_MAGNITUDE_BITS } else { band.magnitude_bits };
                let (width, height) = (side(0, band.extent.width()), side(1, band.extent.height()));
                let refinement_units = if refine { refinement_units(width, height) } else { 0 };
                let units = slot_units(width, height, bits) + refinement_units;
                layout.bands.push(BandJob {
                    first_block: layout.block_count,
                    blocks_across: band.blocks.width(),
                    corner: plane.place([cells.x0, cells.y0]),
                    stride: plane.stride,
                    extent: relative(band.extent, [cells.x0, cells.y0]),
                    first_slot: layout.slot_units as u32,
                    slot_units: units,
                    block_log2: band.block_log2,
                    reversible: work.is_reversible().into(),
                    refinement_units,
                    passes: if refine { 3 } else { 1 },
                    is_narrow: (plane.width == Width::Narrow).into(),
                    is_long: work.is_long().into(),
                    ..BandJob::default()
                });
                layout.block_count += band.blocks.area() as u32;
                layout.slot_units += band.blocks.area() * u64::from(units);
            }
        }
        set_steps(&mut layout.bands, work);
        Ok(layout)
    }

    /// Whether [`new`](Self::new) would give this same layout for `work`.
    pub fn serves(&self, work: &EncodeWork, kept: bool) -> bool {
        self.has_plan_of(work) && self.planes == work.planes && self.kept == kept
    }

    pub fn band_count(&self) -> usize {
        self.bands.len()
    }

    /// Adds the band jobs, with the steps that `work` has now.
    pub fn add_bands(&self, work: &EncodeWork, base: ImageBase, jobs: &mut Vec<BandJob>) {
        let first = jobs.len();
        jobs.extend(self.bands.iter().map(|job| BandJob {
            first_block: job.first_block + base.block,
            corner: job.corner.wrapping_add(base.arena),
            first_slot: job.first_slot + base.slot,
            image: base.image,
            ..*job
        }));
        if !self.has_plan_of(work) {
            set_steps(&mut jobs[first..], work);
        }
    }

    fn has_plan_of(&self, work: &EncodeWork) -> bool {
        std::ptr::eq(self.plan.as_ptr(), Arc::as_ptr(&work.plan))
    }

    fn add_group(
        &mut self,
        work: &EncodeWork,
        tile: &TileGeometry,
        group: std::ops::Range<usize>,
        fused: bool,
        may_narrow: bool,
        planes: &mut [Plane],
    ) {
        if tile.resolutions[tile.components[group.start].resolutions.end - 1].extent.is_empty() {
            return;
        }
        let strides = |component: usize| {
            (work.planes[component].1.row_stride, work.planes[component].1.sample_stride)
        };
        let is_deep = work.pixels.format.is_deep();
        let fused = fused
            && !is_deep
            && work.levels() > 0
            && group.clone().all(|component| strides(component) == strides(group.start));
        // The kernel with a fused colour transform writes all three components in the same way, so a
        // level is narrow for all or for none.
        let is_narrow =
            |level| may_narrow && group.clone().all(|each| can_be_narrow(work, tile, each, level));
        let mut first_jobs = [WaveletJob::default(); 3];
        for (component, first) in group.clone().zip(&mut first_jobs) {
            *first = self.add_component(work, tile, component, fused, is_narrow, planes);
        }
        let (joined, alone) = match (fused, group.len() == 3) {
            (true, true) => (Some(Step::LoadMctDwt), None),
            (true, false) => (None, Some(Step::LoadDwt)),
            (false, colour) => {
                let transform = if work.is_long() { Step::MctLong } else { Step::Mct };
                (
                    colour.then_some(transform),
                    Some(if is_deep { Step::LoadDeep } else { Step::Load }),
                )
            }
        };
        self.jobs.push_group(&first_jobs[..group.len()], joined, alone);
    }

    /// Adds the wavelet levels whose input is in the arena, and returns the job that reads the
    /// pixels.
    fn add_component(
        &mut self,
        work: &EncodeWork,
        tile: &TileGeometry,
        component: usize,
        fused: bool,
        is_narrow: impl Fn(usize) -> bool,
        planes: &mut [Plane],
    ) -> WaveletJob {
        let resolutions = &tile.resolutions[tile.components[component].resolutions.clone()];
        let blank = |extent: Rect| {
            let window = relative(extent, origin_of(extent));
            WaveletJob {
                support: window,
                window,
                reversible: u8::from(work.is_reversible()) + u8::from(work.is_long()),
                ..WaveletJob::default()
            }
        };
        let whole = resolutions[resolutions.len() - 1].extent;
        let width = Width::whole(work.is_long());
        let (mut first, mut upper) = (blank(whole), Plane::default());
        if !fused {
            upper = self.arena.plane(whole, padded_width(whole), width);
            (first.bands, first.band_stride) = ([upper.place(origin_of(whole)); 4], upper.stride);
        }
        for (level, pair) in resolutions.windows(2).rev().enumerate() {
            let (extent, details) = (pair[1].extent, pair[1].bands.clone());
            let areas = tile.bands[details.clone()].iter().map(|band| band.extent);
            let stride =
                areas.clone().map(padded_width).fold(padded_width(pair[0].extent), u32::max);
            let lower = self.arena.plane(pair[0].extent, stride, width);
            let is_narrow = is_narrow(level);
            for (plane, area) in planes[details.clone()].iter_mut().zip(areas) {
                *plane = self.arena.plane(area, stride, width.narrowed(is_narrow));
            }
            let (coding, resolution) = (&tile.components[component], resolutions.len() - 1 - level);
            let scale =
                |index| quantiser_scale(coding, resolution, &tile.bands[details.start + index]);
            let place = |plane: Plane| plane.place(origin_of(extent).map(|at| at / 2));
            let [hl, lh, hh] = [0, 1, 2].map(|index| place(planes[details.start + index]));
            let job = WaveletJob {
                bands: [place(lower), hl, lh, hh],
                band_stride: lower.stride,
                has_narrow_details: is_narrow.into(),
                detail_scales: std::array::from_fn(scale),
                ..blank(extent)
            };
            if fused && level == 0 {
                first = job;
            } else if !extent.is_empty() {
                let level = level as u8;
                let step =
                    if work.is_long() { Step::DwtLong { level } } else { Step::Dwt { level } };
                self.jobs.push(step, job.with_arena_plane(upper, origin_of(extent)));
            }
            upper = lower;
        }
        planes[resolutions[0].bands.start] = upper;

        let ((buffer, placement), kind) = (work.planes[component], work.size.components[component]);
        let placement = Placement { first: work.first_sample(component, whole), ..placement };
        let job = first.with_pixels(
            placement,
            work.pixels.format.bytes_per_sample(),
            kind.bit_depth,
            Sign::of(kind.signed, kind.float),
        );
        WaveletJob { image: buffer as u32, ..job }
    }
}

/// Whether a level's detail subbands can be narrow. `level` counts from the largest.
fn can_be_narrow(work: &EncodeWork, tile: &TileGeometry, component: usize, level: usize) -> bool {
    let resolution = &tile.resolutions[tile.components[component].resolutions.end - 1 - level];
    let cannot_wrap = !work.is_reversible()
        || work.size.components[component].bit_depth <= MOST_NARROW_LOSSLESS_DEPTH;
    let fits = |band: &Band| band.magnitude_bits <= MOST_NARROW_BITS && band.block_log2[0] > 0;
    cannot_wrap && tile.bands[resolution.bands.clone()].iter().all(fits)
}

fn set_steps(jobs: &mut [BandJob], work: &EncodeWork) {
    let mut jobs = jobs.iter_mut();
    for tile in &work.tiles {
        for component in &tile.components {
            let resolutions = &tile.resolutions[component.resolutions.clone()];
            for (number, resolution) in resolutions.iter().enumerate() {
                let bands = tile.bands[resolution.bands.clone()].iter();
                for (band, job) in bands.filter(|band| !band.blocks.is_empty()).zip(&mut jobs) {
                    job.scale = quantiser_scale(component, number, band);
                    job.magnitude_bits = band.magnitude_bits;
                }
            }
        }
    }
}
