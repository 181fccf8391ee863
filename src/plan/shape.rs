//! The subbands and wavelet steps that one tile's share of a request needs. They depend on no
//! packet, so images with equal main headers share them.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::block::BlockCoding;
use super::image::ImagePlan;
use crate::codestream::{
    Orientation, Recent, Rect, TileComponent, TileDivisions, TileGeometry, Wavelet, mix,
};
use crate::error::{Error, Result, Setting};
use crate::image::{Component, PixelFormat, Placement};

/// The 9/7 wavelet's scaling constant. It is folded into the subbands' steps, so that the back ends
/// do only the lifting steps.
pub(super) const K: f64 = 1.230_174_104_914_001;

thread_local! {
    static RECENT: Recent<TileShape> = const { Recent::new() };
}

/// The wanted code-blocks of one subband.
#[derive(Debug, Clone)]
pub struct BandJob {
    /// The area of the subband that the wanted blocks cover.
    pub area: Rect,
    /// The blocks, as cells of the block partition.
    pub cells: Rect,
    pub block_log2: [u8; 2],
    /// The index of the subband's first job among the tile's block jobs.
    pub first_job: usize,
    pub coding: BlockCoding,
}

/// One level of wavelet synthesis, in the coordinates of the resolution that it produces.
#[derive(Debug, Clone, Copy, Default)]
pub struct LevelJob {
    pub window: Rect,
    /// The interleaved coefficients that the window depends on. Back ends mirror at the edges of this
    /// area. At a tile's edge that is what the standard prescribes, and any other edge is too far
    /// from the window to affect it.
    pub support: Rect,
}

/// Where a component's samples go.
#[derive(Debug, Clone, Copy)]
pub struct StoreJob {
    /// Its `first` is the offset of the window's top left sample.
    pub placement: Placement,
    pub bit_depth: u8,
    pub signed: bool,
    pub float: bool,
    /// Whether samples are taken modulo 2³² instead of being clipped. OpenJPH, and so OpenEXR, code
    /// unsigned samples from 2³¹ on as negative ones. In a lossless image, no other sample lies
    /// outside the range.
    pub wraps: bool,
}

#[derive(Debug, Clone)]
pub struct ComponentJob {
    pub wavelet: Wavelet,
    /// Whether its coefficients have 64 bits.
    pub is_long: bool,
    pub window: Rect,
    /// Its range of [`TileShape::levels`], from the smallest level up.
    pub levels: Range<usize>,
    /// Its range of [`TileShape::bands`]: LL, and then HL, LH and HH for each level.
    pub bands: Range<usize>,
    pub store: StoreJob,
}

#[derive(Debug, Default)]
pub struct TileShape {
    pub components: Vec<ComponentJob>,
    pub levels: Vec<LevelJob>,
    pub bands: Vec<BandJob>,
    pub block_count: usize,
    /// A cache for whatever a back end derives from the shape and the image's format alone.
    pub derived: OnceLock<Box<dyn Any + Send + Sync>>,
    /// For each subband of the tile, wanted or not, the chosen cells of its block partition.
    pub(super) wanted_blocks: Vec<Rect>,
    pub(super) colour_transform: bool,
    kept_for: Option<Key>,
}

/// Everything that a shape depends on, as the key of the cache.
#[derive(Debug)]
struct Key {
    divisions: Arc<TileDivisions>,
    reduce: u8,
    format: PixelFormat,
    outputs: Vec<(Rect, Placement)>,
    /// The child of a fork must not be given its parent's shapes: a thread that the child lacks may
    /// have been in the middle of filling [`TileShape::derived`].
    process: u32,
}

impl LevelJob {
    /// The level that produces `window`, reading no coefficients outside `bounds`.
    pub fn new(window: Rect, bounds: Rect, wavelet: Wavelet) -> Self {
        if window.is_empty() {
            return Self::default();
        }
        let reach = if wavelet == Wavelet::Reversible53 { 2 } else { 4 };
        Self { window, support: window.grown(reach).intersect(bounds) }
    }

    /// The coefficients that it reads from a subband.
    pub fn reads(&self, orientation: Orientation) -> Rect {
        self.support.deinterleaved(orientation.parity())
    }
}

impl StoreJob {
    /// The range of a sample before the level shift.
    pub fn bounds(&self) -> (i32, i32) {
        let highest = i32::MAX >> (32 - self.bit_depth);
        (!highest, highest)
    }

    /// The DC level shift (T.800 G.1). It has to be added with wrapping.
    pub fn level_shift(&self) -> i32 {
        if self.signed { 0 } else { 1 << (self.bit_depth - 1) }
    }
}

/// The start, relative to `area`, and the length of each cell along one axis. The area can start and
/// end within a cell, which is then clipped.
#[inline]
fn spans(
    cells: Range<u32>,
    area: Range<u32>,
    log2: u8,
) -> impl ExactSizeIterator<Item = (u32, u16)> {
    cells.map(move |cell| {
        let start = (cell << log2).max(area.start);
        let end = (cell << log2).saturating_add(1 << log2).min(area.end);
        (start - area.start, end.saturating_sub(start) as u16)
    })
}

impl BandJob {
    /// The start, from the area's corner, and the width of each column of blocks.
    #[inline]
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (u32, u16)> + use<> {
        spans(self.cells.x0..self.cells.x1, self.area.x0..self.area.x1, self.block_log2[0])
    }

    /// The start, from the area's corner, and the height of each row of blocks.
    #[inline]
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (u32, u16)> + use<> {
        spans(self.cells.y0..self.cells.y1, self.area.y0..self.area.y1, self.block_log2[1])
    }

    /// The range of its blocks among the tile's block jobs.
    pub fn jobs(&self) -> Range<usize> {
        self.first_job..self.first_job + self.cells.area() as usize
    }
}

impl TileShape {
    /// The shape for a request. It comes from this thread's cache if a recent request was equal.
    pub(super) fn of(divisions: &Arc<TileDivisions>, image: &ImagePlan) -> Result<Arc<Self>> {
        let Some(hash) = divisions.shared_hash() else {
            return Self::new(divisions, image).map(Arc::new);
        };
        let (reduce, process) = (image.selection.reduce, std::process::id());
        let (window, placement) = image.outputs[0];
        let request = [window.x0, window.y0, window.x1, window.y1, placement.sample_stride as u32];
        let hash = hash.wrapping_add(request.into_iter().map(u64::from).fold(0, mix));
        let is_equal = |key: &Key| {
            Arc::ptr_eq(&key.divisions, divisions)
                && (key.reduce, key.process) == (reduce, process)
                && key.outputs == image.outputs
                && key.format == image.format
        };
        if let Some(kept) = Recent::find(&RECENT, hash, |it| it.kept_for.iter().any(is_equal)) {
            return Ok(kept);
        }
        let (format, outputs) = (image.format.clone(), image.outputs.clone());
        let key = Key { divisions: divisions.clone(), reduce, format, outputs, process };
        let new = Arc::new(Self { kept_for: Some(key), ..Self::new(divisions, image)? });
        Recent::keep(&RECENT, hash, &new);
        Ok(new)
    }

    fn new(divisions: &TileDivisions, image: &ImagePlan) -> Result<Self> {
        let mut shape = Self {
            components: Vec::with_capacity(divisions.components.len()),
            levels: Vec::with_capacity(divisions.resolutions.len()),
            bands: Vec::with_capacity(divisions.bands.len()),
            wanted_blocks: vec![Rect::default(); divisions.bands.len()],
            colour_transform: divisions.colour_transform,
            ..Self::default()
        };
        for (number, component) in divisions.components.iter().enumerate() {
            shape.add_component(divisions, component, number, image)?;
        }
        Ok(shape)
    }

    /// The components that are synthesised together: those of the colour transform, or one alone.
    pub fn groups(&self) -> impl Iterator<Item = &[ComponentJob]> {
        let (joined, alone) = self.components.split_at(3 * usize::from(self.colour_transform));
        let groups = std::iter::once(joined).chain(alone.chunks(1));
        groups.filter(|group| group.first().is_some_and(|first| !first.window.is_empty()))
    }

    fn add_component(
        &mut self,
        geometry: &TileGeometry,
        component: &TileComponent,
        number: usize,
        image: &ImagePlan,
    ) -> Result<()> {
        let (style, reduce) = (&component.style, image.selection.reduce);
        let level_count = usize::from(style.levels.checked_sub(reduce).ok_or_else(|| {
            let cause = format!("cannot drop {reduce} of {} wavelet levels", style.levels);
            Error::invalid(cause, ("lower ", Setting::Reduce))
        })?);
        let resolutions = &geometry.resolutions[component.resolutions.clone()];
        let (wanted, placement) = image.outputs[number];
        let window = resolutions[level_count].extent.intersect(wanted);
        let placement = window_placement(placement, window, wanted);

        // Each window follows from that of the level above, so the jobs are made from the largest
        // level down. The lists are reversed afterwards.
        let (first_level, first_band) = (self.levels.len(), self.bands.len());
        let mut add_band = |source: usize, wanted: Rect, gain: f64| {
            let band = &geometry.bands[source];
            let cells = wanted.cells(band.block_log2);
            self.wanted_blocks[source] = cells;
            self.bands.push(BandJob {
                area: cells.cell_points(band.block_log2).intersect(band.extent),
                cells,
                block_log2: band.block_log2,
                first_job: 0,
                coding: BlockCoding::new(component, band, gain),
            });
        };
        let (mut lower_window, mut gain) = (window, 1.0);
        for resolution in resolutions[1..=level_count].iter().rev() {
            let level = LevelJob::new(lower_window, resolution.extent, style.wavelet);
            for (source, orientation) in resolution.bands.clone().zip(Orientation::DETAILS).rev() {
                let own_gain = if orientation == Orientation::Hh { 1.0 / (K * K) } else { 1.0 };
                add_band(source, level.reads(orientation), gain * own_gain);
            }
            self.levels.push(level);
            (lower_window, gain) = (level.reads(Orientation::Ll), gain * K * K);
        }
        add_band(resolutions[0].bands.start, lower_window, gain);
        self.levels[first_level..].reverse();
        self.bands[first_band..].reverse();
        self.number_blocks(first_band);

        let Component { bit_depth, signed, float, .. } = image.format.components[number];
        let wraps = component.is_long && bit_depth == 32 && !signed && reduce == 0;
        self.components.push(ComponentJob {
            wavelet: style.wavelet,
            is_long: component.is_long,
            window,
            levels: first_level..self.levels.len(),
            bands: first_band..self.bands.len(),
            store: StoreJob { placement, bit_depth, signed, float, wraps },
        });
        Ok(())
    }

    /// Numbers the block jobs of the bands from `first_band` on, and adds them to `block_count`.
    pub(super) fn number_blocks(&mut self, first_band: usize) {
        for band in &mut self.bands[first_band..] {
            band.first_job = self.block_count;
            self.block_count += band.cells.area() as usize;
        }
    }
}

/// Moves `placement` from the corner of `wanted` to the corner of `window`, which lies within
/// `wanted`.
pub(super) fn window_placement(placement: Placement, window: Rect, wanted: Rect) -> Placement {
    let skipped = (window.y0 - wanted.y0) as usize * placement.row_stride
        + (window.x0 - wanted.x0) as usize * placement.sample_stride;
    Placement { first: placement.first + skipped, ..placement }
}
