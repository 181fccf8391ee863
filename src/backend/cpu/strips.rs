//! Divides a group of components into strips, each decoded from its blocks to its pixels before
//! the next, so that only a few rows of each subband are ever in memory.

use std::cmp::Reverse;
use std::ops::Range;

use super::grid::Ring;
use super::ht::LANES;
use super::synthesis::levels_for;
use crate::codestream::{Orientation, Rect};
use crate::plan::{BlockJob, ComponentJob, TilePlan};

/// The unit of a strip's height: the image rows that one row of 64×64 blocks in the largest subbands
/// produces.
pub const STRIP_UNIT: u32 = 128;
/// Strips end this many rows before a multiple of the unit, so that the wavelet's look-ahead does not
/// reach into the next row of blocks.
const LOOK_AHEAD: u32 = 4;
/// The samples that are worth a task of their own.
const TASK_SAMPLES: u32 = 16_384;
const NO_ROWS: [u32; 2] = [u32::MAX; 2];

#[derive(Debug, Clone, Copy)]
pub struct Block {
    /// The index of the block's subband, and the index of its job, within the group of components.
    pub ring: u32,
    pub job: u32,
}

#[derive(Debug, Clone)]
pub struct Strip {
    pub area: Rect,
    /// The blocks that have to be decoded before the strip is synthesised, as a range of
    /// [`Schedule::blocks`].
    pub blocks: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Schedule {
    pub strips: Vec<Strip>,
    pub blocks: Vec<Block>,
    pub rings: Vec<Ring>,
    /// The number of coefficients that all the rings hold together.
    pub memory: usize,
    /// For each subband, the first row of blocks that is not listed yet.
    next_rows: Vec<u32>,
    /// For each subband, the first row that each of the two previous strips reads or writes.
    rows_in_use: Vec<[u32; 2]>,
}

impl Schedule {
    /// Plans strips of about `strip_samples` samples, but at least [`STRIP_UNIT`] rows. With
    /// `overlap`, the rings have room for a strip's blocks while the two previous strips are still in
    /// use.
    pub fn plan(
        &mut self,
        tile: &TilePlan,
        components: &[ComponentJob],
        strip_samples: u64,
        overlap: bool,
    ) {
        let (window, first_band) = (components[0].window, components[0].bands.start);
        let bands = &tile.bands[first_band..components[components.len() - 1].bands.end];
        self.strips.clear();
        self.blocks.clear();
        self.next_rows.clear();
        self.next_rows.extend(bands.iter().map(|band| band.cells.y0));
        self.rows_in_use.clear();
        self.rows_in_use.resize(bands.len(), NO_ROWS);
        self.rings.clear();
        self.rings.extend(bands.iter().map(|band| Ring {
            stride: ring_stride(band.area.width()),
            origin: [band.area.x0, band.area.y0],
            ..Ring::default()
        }));

        let unit_samples =
            u64::from(window.width()) * u64::from(STRIP_UNIT) * components.len() as u64;
        let rows = (strip_samples / unit_samples).max(1) * u64::from(STRIP_UNIT);
        let mut top = window.y0;
        while top < window.y1 {
            let end = (u64::from(top) + u64::from(2 * LOOK_AHEAD)).next_multiple_of(rows)
                - u64::from(LOOK_AHEAD);
            let last = end + u64::from(STRIP_UNIT / 4) >= window.y1.into();
            let area = Rect { y0: top, y1: if last { window.y1 } else { end as u32 }, ..window };
            let first_block = self.blocks.len();
            for component in components {
                let (mut band, mut lowest) = (component.bands.end, area);
                for level in levels_for(tile, component, area) {
                    for orientation in Orientation::DETAILS.into_iter().rev() {
                        band -= 1;
                        self.require(tile, band, band - first_band, level.reads(orientation));
                    }
                    lowest = level.reads(Orientation::Ll);
                }
                self.require(tile, band - 1, band - 1 - first_band, lowest);
            }
            self.strips.push(Strip { area, blocks: first_block..self.blocks.len() });
            top = area.y1;
            if !overlap {
                self.rows_in_use.fill(NO_ROWS);
            }
        }

        self.memory = 0;
        for ring in &mut self.rings {
            ring.offset = self.memory;
            self.memory += ring.stride * ring.rows as usize;
        }
    }

    /// Lists the blocks of `needed` that are not listed yet, and makes room for their rows.
    fn require(&mut self, tile: &TilePlan, band: usize, ring: usize, needed: Rect) {
        if needed.is_empty() {
            return;
        }
        let (group_start, band) = (tile.bands[band - ring].first_job, &tile.bands[band]);
        let (first_row, end_row) = (self.next_rows[ring], needed.cells(band.block_log2).y1);
        let cells = Rect { y0: first_row, y1: end_row, ..band.cells };
        let written = cells.cell_points(band.block_log2).intersect(band.area);
        let ([older, old], top) = (self.rows_in_use[ring], written.y0.min(needed.y0));
        self.rows_in_use[ring] = [old, top];
        let held = written.y1.min(band.area.y1) - top.min(old).min(older);
        self.rings[ring].rows = self.rings[ring].rows.max(held);
        self.next_rows[ring] = end_row;

        let job = |row| band.first_job - group_start + band.cells.index_of([band.cells.x0, row]);
        let block = |job: usize| Block { ring: ring as u32, job: job as u32 };
        self.blocks.extend((job(first_row)..job(end_row)).map(block));
    }

    /// Orders each strip's blocks so that neighbours, which are decoded together, have similar sizes.
    /// Blocks without HT data come last.
    pub fn sort_blocks(&mut self, jobs: &[BlockJob]) {
        for strip in &self.strips {
            self.blocks[strip.blocks.clone()].sort_unstable_by_key(|block| {
                let BlockJob { passes, width, height, .. } = jobs[block.job as usize];
                (passes == 0, Reverse([height, width].map(|side| side.div_ceil(2))), block.job)
            });
        }
    }

    /// Divides a strip's blocks into tasks for `threads` threads.
    pub fn tasks<'a>(
        &'a self,
        strip: &Strip,
        jobs: &'a [BlockJob],
        threads: usize,
    ) -> impl Iterator<Item = &'a [Block]> + use<'a> {
        let mut rest = &self.blocks[strip.blocks.clone()];
        let lanes = rest.len().div_ceil(threads).min(LANES);
        std::iter::from_fn(move || {
            let first = &jobs[rest.first()?.job as usize];
            let worthwhile =
                (TASK_SAMPLES / (u32::from(first.width) * u32::from(first.height))) as usize;
            let count = if first.passes > 0 && worthwhile < lanes { lanes } else { worthwhile };
            rest.split_off(..count.min(rest.len()))
        })
    }
}

/// The stride for a subband's ring. Above 16 columns it is an odd number of whole cache lines, so
/// that a block's rows spread over the cache's sets.
fn ring_stride(width: u32) -> usize {
    if width <= 16 { width as usize } else { (width.div_ceil(16) as usize | 1) * 16 }
}
