//! Where one tile's coefficients lie on the device, and the synthesis steps that it needs.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use super::classic::{ClassicTables, Destination};
use super::jobs::{DeviceBlock, Storage, scratch_units};
use crate::backend::gpu::kernels::Kernel;
use crate::backend::gpu::wavelet::{
    Arena, Jobs, Plane, Sign, WaveletJob, WaveletStep, Width, origin_of, padded_width, relative,
};
use crate::codestream::{Orientation, Wavelet};
use crate::image::PixelFormat;
use crate::plan::{BandJob, BlockJob, ComponentJob, Gather, StoreJob, TilePlan};
use crate::profile::Activity;

/// The block sizes that can be narrow. The kernel for narrow coefficients takes no larger blocks, and
/// smaller ones would share words with their neighbours.
const NARROW_BLOCK_LOG2: RangeInclusive<u8> = 1..=6;
/// A strip's width in the portable (wgpu) kernels. Each thread reads its neighbours' columns itself,
/// so no threads are set aside for the margins.
const PORTABLE_STRIP_COLUMNS: u32 = 128;

/// The kernels that a layout is for.
#[derive(Debug, Clone, Copy, Default)]
pub struct KernelSet {
    /// Whether a kernel may run several stages.
    pub fused: bool,
    /// Whether they are the portable (wgpu) kernels, which have wider strips and no narrow
    /// coefficients.
    pub portable: bool,
}

/// A kind of wavelet, colour or store launch. `levels_after` is the number of levels still to come
/// after it. Launches run in the reverse of this type's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    StoreDeep,
    Store,
    MctLong,
    Mct,
    IdwtLong { levels_after: u8 },
    IdwtMctStore,
    IdwtStore,
    Idwt { levels_after: u8 },
}

/// One tile's layout. All offsets count from the start of the tile's own share of each buffer.
#[derive(Default)]
pub struct TileLayout {
    pub arena: Arena,
    pub scratch_units: u64,
    pub jobs: Jobs<Step>,
    pub has_small_narrow_blocks: bool,
    pub has_long: bool,
    /// Each subband's plane, and the scratch units that the subbands before it take.
    bands: Vec<(Plane, u32)>,
    kernels: KernelSet,
    bytes_per_sample: usize,
    is_deep: bool,
}

/// Where a tile's shares of the group's buffers start.
#[derive(Debug, Clone, Copy, Default)]
pub struct TileBase {
    pub payload: u64,
    pub arena: u32,
    pub scratch: u32,
    pub image: u32,
}

impl WaveletStep for Step {
    const STRIP_COLUMNS: u32 = 120;
    const MOST_STRIP_ROWS: u32 = 64;
}

impl Step {
    /// The step's kernel, the stage that its time counts under, and the other stages that are fused
    /// into it.
    pub fn launch(self) -> (Kernel, Activity, &'static [Activity]) {
        match self {
            Self::Store => (Kernel::Store, Activity::Store, &[]),
            Self::StoreDeep => (Kernel::StoreDeep, Activity::Store, &[]),
            Self::MctLong => (Kernel::InverseMctLong, Activity::Mct, &[]),
            Self::IdwtLong { .. } => (Kernel::IdwtLong, Activity::Idwt, &[]),
            Self::Mct => (Kernel::InverseMct, Activity::Mct, &[]),
            Self::IdwtMctStore => {
                (Kernel::IdwtMctStore, Activity::Idwt, &[Activity::Mct, Activity::Store])
            }
            Self::IdwtStore => (Kernel::IdwtStore, Activity::Idwt, &[Activity::Store]),
            Self::Idwt { .. } => (Kernel::Idwt, Activity::Idwt, &[]),
        }
    }
}

impl TileLayout {
    /// The tile's layout. It is cached with the tile's shape, for the other images of a series.
    pub fn of(tile: &TilePlan, format: &PixelFormat, kernels: KernelSet) -> Arc<Self> {
        type Variants = [OnceLock<Arc<TileLayout>>; 16];
        let new = || Arc::new(Self::new(tile, format, kernels));
        let traits = [kernels.fused, kernels.portable, tile.has_refinement, tile.has_classic];
        let variant = traits.into_iter().fold(0, |bits, it| 2 * bits + usize::from(it));
        match tile.derived.get_or_init(|| Box::new(Variants::default())).downcast_ref::<Variants>()
        {
            Some(kept) => kept[variant].get_or_init(new).clone(),
            None => new(),
        }
    }

    fn new(tile: &TilePlan, format: &PixelFormat, kernels: KernelSet) -> Self {
        let columns = if kernels.portable { PORTABLE_STRIP_COLUMNS } else { Step::STRIP_COLUMNS };
        let mut layout = Self {
            jobs: Jobs::with_capacity(tile.levels.len()).in_strips_of(columns),
            bands: vec![Default::default(); tile.bands.len()],
            kernels,
            bytes_per_sample: format.bytes_per_sample(),
            is_deep: format.is_deep(),
            has_long: tile.components.iter().any(|component| component.is_long),
            ..Self::default()
        };
        tile.groups().for_each(|group| layout.add_group(tile, group));
        for (band, (plane, first_scratch)) in tile.bands.iter().zip(&mut layout.bands) {
            layout.has_small_narrow_blocks |=
                plane.width == Width::Narrow && band.block_log2 != [*NARROW_BLOCK_LOG2.end(); 2];
            *first_scratch = layout.scratch_units as u32;
            layout.scratch_units +=
                band.cells.area() * u64::from(block_scratch(band, tile.has_refinement));
        }
        layout
    }

    /// Adds the block jobs of some of the tile's bands, with `base` added to their offsets.
    pub fn add_blocks(
        &self,
        tile: &TilePlan,
        bands: Range<usize>,
        gather: &Gather,
        base: TileBase,
        blocks: &mut Vec<DeviceBlock>,
    ) {
        for number in bands {
            let first = blocks.len();
            self.add_places(tile, number, base, blocks);
            let jobs = blocks[first..].iter_mut().map(|block| &mut block.job);
            tile.complete(number, jobs, |offset| base.payload + gather.locate(offset));
        }
    }

    /// Adds jobs for a band's blocks, with their positions, sizes and memory but no data yet.
    #[inline(never)]
    fn add_places(
        &self,
        tile: &TilePlan,
        number: usize,
        TileBase { arena, scratch, image, .. }: TileBase,
        blocks: &mut Vec<DeviceBlock>,
    ) {
        let (band, (plane, scratch_before)) = (&tile.bands[number], self.bands[number]);
        let (units, stride) = (block_scratch(band, tile.has_refinement), plane.stride);
        let storage = |x: u32| match (plane.width, (band.area.x0 + x) % 2) {
            (Width::Word, _) => Storage::Wide as u32,
            (Width::Long, _) => Storage::Long as u32,
            (Width::Narrow, 0) => Storage::Narrow as u32,
            (Width::Narrow, _) => Storage::NarrowFromOdd as u32,
        };
        for (row, (y, height)) in (0..).zip(band.rows()) {
            let scratch = scratch + scratch_before + row * band.cells.width() * units;
            blocks.extend(band.columns().enumerate().map(|(column, (x, width))| DeviceBlock {
                job: BlockJob {
                    corner: [x, y],
                    width,
                    height,
                    storage: storage(x),
                    ..BlockJob::default()
                },
                target: plane.place([band.area.x0 + x, band.area.y0 + y]).wrapping_add(arena),
                stride,
                scratch: scratch + column as u32 * units,
                image,
            }));
        }
    }

    /// Adds the blocks that have no HT data to the tables for Part 1 blocks.
    pub fn add_classic_blocks(
        &self,
        tile: &TilePlan,
        gather: &Gather,
        TileBase { payload, arena, image, .. }: TileBase,
        tables: &mut ClassicTables,
    ) {
        tile.flatten(0..tile.bands.len(), |band, job| {
            if job.passes > 0 {
                return;
            }
            let (plane, area) = (self.bands[band].0, tile.bands[band].area);
            let target = plane.place([area.x0 + job.corner[0], area.y0 + job.corner[1]]);
            let to = Destination { target: target.wrapping_add(arena), plane, image };
            tables.add([job.width, job.height], tile.classic_job(band, &job), to, |it| {
                payload + gather.locate(it)
            });
        });
    }

    fn add_group(&mut self, tile: &TilePlan, group: &[ComponentJob]) {
        let last_stride = |component: &ComponentJob| {
            component.levels.len().checked_sub(1).map(|level| source_stride(tile, component, level))
        };
        let stride = last_stride(&group[0]);
        let fused = self.kernels.fused
            && !self.is_deep
            && stride.is_some()
            && group.iter().all(|each| last_stride(each) == stride);
        let mut last_jobs = [WaveletJob::default(); 3];
        // The kernel with a fused colour transform reads all three components in the same way, so
        // their last level is narrow for all or for none.
        let is_narrow = |component: &ComponentJob, level: usize| match level + 1
            == component.levels.len()
            && fused
        {
            true => group.iter().all(|each| can_be_narrow(tile, each, each.levels.len() - 1)),
            false => can_be_narrow(tile, component, level),
        };
        let may_narrow = self.kernels.fused && !self.kernels.portable && !tile.has_classic;
        for (component, last) in group.iter().zip(&mut last_jobs) {
            let is_narrow = |level| may_narrow && is_narrow(component, level);
            *last = self.add_component(tile, component, fused, is_narrow);
        }
        let (joined, alone) = match (fused, group.len() == 3) {
            (true, true) => (Some(Step::IdwtMctStore), None),
            (true, false) => (None, Some(Step::IdwtStore)),
            (false, colour) => {
                let transform = if group[0].is_long { Step::MctLong } else { Step::Mct };
                (
                    colour.then_some(transform),
                    Some(if self.is_deep { Step::StoreDeep } else { Step::Store }),
                )
            }
        };
        self.jobs.push_group(&last_jobs[..group.len()], joined, alone);
    }

    /// Adds the wavelet levels whose output stays in the arena, and returns the job that stores the
    /// pixels.
    fn add_component(
        &mut self,
        tile: &TilePlan,
        component: &ComponentJob,
        fused: bool,
        is_narrow: impl Fn(usize) -> bool,
    ) -> WaveletJob {
        let (levels, first_band) = (&tile.levels[component.levels.clone()], component.bands.start);
        let stride_into = |level: usize| match levels.get(level) {
            Some(_) => source_stride(tile, component, level),
            None if level == 0 => padded_width(tile.bands[first_band].area),
            None => padded_width(component.window),
        };
        let reversible =
            u8::from(component.wavelet == Wavelet::Reversible53) + u8::from(component.is_long);
        let width = Width::whole(component.is_long);
        let mut lower = self.arena.plane(tile.bands[first_band].area, stride_into(0), width);
        self.bands[first_band].0 = lower;
        for (index, level) in levels.iter().enumerate() {
            let (origin, stride) = (origin_of(level.support), stride_into(index));
            let mut bands = [lower.place(origin.map(|at| at / 2)); 4];
            let (is_narrow, mut detail_scales) = (is_narrow(index), [0.0; 3]);
            for detail in 0..3 {
                let number = first_band + 3 * index + 1 + detail;
                let BandJob { area, coding, .. } = tile.bands[number];
                self.bands[number].0 = self.arena.plane(area, stride, width.narrowed(is_narrow));
                bands[1 + detail] = self.bands[number].0.place(origin.map(|at| at / 2));
                detail_scales[detail] = coding.scale_if_narrow().unwrap_or_default();
            }
            let (support, window) =
                (relative(level.support, origin), relative(level.window, origin));
            let job = WaveletJob {
                support,
                window,
                bands,
                band_stride: lower.stride,
                reversible,
                has_narrow_details: is_narrow.into(),
                detail_scales,
                ..Default::default()
            };
            let levels_after = (levels.len() - 1 - index) as u8;
            if fused && levels_after == 0 {
                return self.storing(job, component);
            }
            lower = self.arena.plane(level.window, stride_into(index + 1), width);
            if !window.is_empty() {
                let step = match width {
                    Width::Long => Step::IdwtLong { levels_after },
                    _ => Step::Idwt { levels_after },
                };
                self.jobs.push(step, job.with_arena_plane(lower, origin));
            }
        }
        let origin = origin_of(component.window);
        let (window, bands) = (relative(component.window, origin), [lower.place(origin); 4]);
        let job = WaveletJob {
            window,
            bands,
            band_stride: lower.stride,
            reversible,
            ..Default::default()
        };
        self.storing(job, component)
    }

    fn storing(&self, job: WaveletJob, component: &ComponentJob) -> WaveletJob {
        let StoreJob { placement, bit_depth, signed, float, wraps } = component.store;
        let sign = if wraps { Sign::UnsignedWrapping } else { Sign::of(signed, float) };
        job.with_pixels(placement, self.bytes_per_sample, bit_depth, sign)
    }
}

fn can_be_narrow(tile: &TilePlan, component: &ComponentJob, level: usize) -> bool {
    tile.bands[component.bands.start + 3 * level + 1..][..3].iter().all(|band| {
        band.coding.scale_if_narrow().is_some()
            && band.block_log2.iter().all(|log2| NARROW_BLOCK_LOG2.contains(log2))
    })
}

/// The scratch units that each block of the band is given.
fn block_scratch(band: &BandJob, refined: bool) -> u32 {
    let width = band.area.width().min(1 << band.block_log2[0]);
    scratch_units(width, band.area.height().min(1 << band.block_log2[1]), refined)
}

/// The stride of a level's four input subbands. They share one, which saves registers in the kernels.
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
