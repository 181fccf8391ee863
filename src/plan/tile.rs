//! The blocks and wavelet steps that one tile's share of a request needs.

use std::ops::Range;

use super::block::{BlockCoding, BlockJob};
use super::classic::ClassicJob;
use super::image::ImagePlan;
use crate::codestream::{
    Block, Orientation, Rect, TileComponent, TileGeometry, TileIndex, Wavelet,
};
use crate::error::{Error, Result, Setting};
use crate::image::Placement;

/// The 9/7 wavelet's scaling constant. It is folded into the subbands' steps, so that the
/// backends only lift.
pub(super) const K: f64 = 1.230_174_104_914_001;

/// The wanted code-blocks of one subband.
#[derive(Debug, Clone)]
pub struct BandJob {
    /// The coefficients of those blocks.
    pub area: Rect,
    /// The blocks, as cells of the block partition.
    pub cells: Rect,
    pub block_log2: [u8; 2],
    /// The place of the first of them in the tile's block jobs.
    pub first_job: usize,
    source: usize,
    coding: BlockCoding,
}

/// One level of wavelet synthesis, in the coordinates of the resolution that it makes.
#[derive(Debug, Clone, Copy, Default)]
pub struct LevelJob {
    pub window: Rect,
    /// The interleaved coefficients that the window depends on. Mirroring at its edges is right
    /// at the tile's edges, and elsewhere too far from the window to matter.
    pub support: Rect,
}

/// Where a component's samples go.
#[derive(Debug, Clone, Copy)]
pub struct StoreJob {
    /// `first` is the place of the window's corner.
    pub placement: Placement,
    pub bit_depth: u8,
    pub signed: bool,
}

#[derive(Debug, Clone)]
pub struct ComponentJob {
    pub wavelet: Wavelet,
    pub window: Rect,
    /// From the smallest.
    pub levels: Range<usize>,
    /// LL, then HL, LH and HH for each level.
    pub bands: Range<usize>,
    pub store: StoreJob,
}

/// What a tile of a partial image lacks.
#[derive(Debug)]
pub struct Shortfall {
    pub cause: Error,
    pub precincts: u64,
    pub blocks: u64,
}

#[derive(Debug, Default)]
pub struct TilePlan {
    pub components: Vec<ComponentJob>,
    pub levels: Vec<LevelJob>,
    pub bands: Vec<BandJob>,
    pub block_count: usize,
    pub payload_bytes: u64,
    pub has_refinement: bool,
    /// Whether any of the blocks is one of Part 1. Their block jobs say that they have no data.
    pub has_classic: bool,
    pub shortfall: Option<Box<Shortfall>>,
    pub(super) index: TileIndex,
}

impl LevelJob {
    /// The step that makes `window` from coefficients within `bounds`.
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
        let half = 1 << (self.bit_depth - 1);
        (-half, half - 1)
    }

    pub fn level_shift(&self) -> i32 {
        if self.signed { 0 } else { 1 << (self.bit_depth - 1) }
    }
}

impl TilePlan {
    /// Chooses the blocks. The plan is whole once it has taken an index that says where they are.
    pub fn new(geometry: &TileGeometry, image: &ImagePlan) -> Result<Self> {
        let mut plan = Self {
            components: Vec::with_capacity(geometry.components.len()),
            levels: Vec::with_capacity(geometry.resolutions.len()),
            bands: Vec::with_capacity(geometry.bands.len()),
            ..Self::default()
        };
        for (number, component) in geometry.components.iter().enumerate() {
            plan.add_component(geometry, component, number, image)?;
        }
        Ok(plan)
    }

    /// For each of the geometry's subbands, the chosen cells of its block partition.
    pub fn wanted_blocks(&self, geometry: &TileGeometry) -> Vec<Rect> {
        let mut wanted = vec![Rect::default(); geometry.bands.len()];
        self.bands.iter().for_each(|band| wanted[band.source] = band.cells);
        wanted
    }

    /// A block that the packet headers describe impossibly is an error, or is left out.
    pub fn take_index(&mut self, index: TileIndex, allow_partial: bool) -> Result<()> {
        self.index = index;
        let outcome = self.survey();
        if outcome.is_ok() || !allow_partial {
            return outcome;
        }
        let mut faulty = Vec::new();
        for band in &self.bands {
            for (cell, block) in self.blocks_of(band) {
                let classic = || band.coding.classic_job(block, &self.index.pieces).err();
                let number = self.index.geometry.bands[band.source].block_number(cell);
                faulty.extend(
                    band.coding
                        .job(block)
                        .err()
                        .map(|fault| fault.at(block.offsets[0]))
                        .or_else(classic)
                        .map(|why| (number, why)),
                );
            }
        }
        faulty.into_iter().for_each(|(number, cause)| self.drop_block(number, cause));
        self.survey()
    }

    /// Leaves out the data of these block jobs, each given with its band and its fault.
    pub fn drop_blocks<'a>(&mut self, faulty: impl Iterator<Item = (usize, &'a BlockJob, Error)>) {
        for (band, job, cause) in faulty {
            self.drop_block(self.block_number(band, job), cause);
        }
        self.survey().expect("the blocks that are left have passed before");
    }

    /// What is to be done in place of one of a band's block jobs, if its block is one of Part 1.
    pub fn classic_job(&self, band: usize, job: &BlockJob) -> Option<ClassicJob<'_>> {
        let block = &self.index.blocks[self.block_number(band, job)];
        let coded = self.bands[band].coding.classic_job(block, &self.index.pieces).ok()??;
        Some(ClassicJob { size: [job.width, job.height], ..coded })
    }

    /// The components that are synthesised together: those of the colour transform, or one alone.
    pub fn groups(&self) -> impl Iterator<Item = &[ComponentJob]> {
        let (joined, alone) =
            self.components.split_at(3 * usize::from(self.index.colour_transform));
        let groups = std::iter::once(joined).chain(alone.chunks(1));
        groups.filter(|group| group.first().is_some_and(|first| !first.window.is_empty()))
    }

    /// Hands over the block jobs of some bands, row by row, each with the number of its band.
    #[inline]
    pub fn flatten(&self, bands: Range<usize>, mut emit: impl FnMut(usize, BlockJob)) {
        for (number, band) in bands.clone().zip(&self.bands[bands]) {
            // A block's start and length along an axis, from the corner of the band job's area.
            let span = |cell: u32, log2: u8, area: Range<u32>| {
                let start = (cell << log2).max(area.start);
                let end = ((u64::from(cell) + 1) << log2).min(area.end.into()) as u32;
                (start - area.start, (end - start) as u16)
            };
            for (row, blocks) in band.cells.rows().zip(self.rows_of(band)) {
                let (y, height) = span(row, band.block_log2[1], band.area.rows());
                for (column, block) in (band.cells.x0..).zip(blocks) {
                    let (x, width) = span(column, band.block_log2[0], band.area.columns());
                    // `take_index` has refused any tile with a block for which this fails.
                    let coded = band.coding.job(block).unwrap_or_default();
                    emit(number, BlockJob { corner: [x, y], width, height, ..coded });
                }
            }
        }
    }

    /// Checks the blocks, and sums them up.
    fn survey(&mut self) -> Result<()> {
        let (mut payload_bytes, mut has_refinement, mut has_classic) = (0, false, false);
        for band in &self.bands {
            for blocks in self.rows_of(band) {
                for block in blocks {
                    let coded =
                        band.coding.job(block).map_err(|fault| fault.at(block.offsets[0]))?;
                    payload_bytes +=
                        coded.lengths.iter().map(|&bytes| u64::from(bytes)).sum::<u64>();
                    has_refinement |= coded.passes > 1;
                }
            }
        }
        for band in self.bands.iter().filter(|_| !self.index.pieces.is_empty()) {
            for (_, block) in self.blocks_of(band) {
                if let Some(job) = band.coding.classic_job(block, &self.index.pieces)? {
                    payload_bytes +=
                        job.pieces_from_last().map(|it| u64::from(it.length)).sum::<u64>();
                    has_classic = true;
                }
            }
        }
        (self.payload_bytes, self.has_refinement, self.has_classic) =
            (payload_bytes, has_refinement, has_classic);
        Ok(())
    }

    fn drop_block(&mut self, number: usize, cause: Error) {
        self.index.blocks[number] = Block::default();
        let first = || Box::new(Shortfall { cause, precincts: 0, blocks: 0 });
        self.shortfall.get_or_insert_with(first).blocks += 1;
    }

    fn block_number(&self, band: usize, job: &BlockJob) -> usize {
        let band = &self.bands[band];
        let corner = [band.area.x0 + job.corner[0], band.area.y0 + job.corner[1]];
        let cell = [0, 1].map(|axis| corner[axis] >> band.block_log2[axis]);
        self.index.geometry.bands[band.source].block_number(cell)
    }

    #[inline]
    fn rows_of(&self, band: &BandJob) -> impl Iterator<Item = &[Block]> {
        let (source, cells) = (&self.index.geometry.bands[band.source], band.cells);
        cells.rows().map(move |row| {
            &self.index.blocks[source.block_number([cells.x0, row])..][..cells.width() as usize]
        })
    }

    fn blocks_of(&self, band: &BandJob) -> impl Iterator<Item = ([u32; 2], &Block)> {
        let source = &self.index.geometry.bands[band.source];
        band.cells.points().map(|cell| (cell, &self.index.blocks[source.block_number(cell)]))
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
        let (wanted, mut placement) = image.outputs[number];
        let window = resolutions[level_count].extent.intersect(wanted);
        placement.first += (window.y0 - wanted.y0) as usize * placement.row_stride
            + (window.x0 - wanted.x0) as usize * placement.sample_stride;

        // Windows follow from the largest level down; the lists run the other way.
        let (first_level, first_band) = (self.levels.len(), self.bands.len());
        let mut add_band = |source: usize, wanted: Rect, gain: f64| {
            let band = &geometry.bands[source];
            let cells = wanted.cells(band.block_log2);
            self.bands.push(BandJob {
                area: cells.cell_points(band.block_log2).intersect(band.extent),
                cells,
                block_log2: band.block_log2,
                first_job: 0,
                source,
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
        for band in &mut self.bands[first_band..] {
            band.first_job = self.block_count;
            self.block_count += band.cells.area() as usize;
        }

        let format = &image.format.components[number];
        self.components.push(ComponentJob {
            wavelet: style.wavelet,
            window,
            levels: first_level..self.levels.len(),
            bands: first_band..self.bands.len(),
            store: StoreJob { placement, bit_depth: format.bit_depth, signed: format.signed },
        });
        Ok(())
    }
}
