//! Cuts an image's work into parts, for a back end that cannot hold all of it at once. A part has all
//! the code-blocks that its samples depend on, so it decodes to the same pixels as the whole image
//! does there.

use std::sync::Arc;

use super::shape::window_placement;
use super::{BandJob, ComponentJob, ImagePlan, ImageWork, LevelJob, StoreJob, TilePlan, TileShape};
use crate::codestream::{Orientation, Rect};
use crate::error::Result;
use crate::image::{Layout, Pitch, PixelFormat, Placement};
use crate::memory;

/// A colour transform joins the first three components.
const JOINED_COMPONENTS: usize = 3;

/// Where a part's pixels belong in the whole image. The part's own pixels are planar, without gaps.
#[derive(Clone)]
pub struct Patch {
    /// Each component's area in the part, relative to that component's corner in the whole image.
    windows: Vec<Rect>,
}

impl Patch {
    pub fn new(part: &ImagePlan, whole: &ImagePlan) -> Self {
        let within = |(&(own, _), &(all, _)): (&(Rect, _), &(Rect, _))| {
            let (x0, y0) = (own.x0 - all.x0, own.y0 - all.y0);
            Rect { x0, y0, x1: x0 + own.width(), y1: y0 + own.height() }
        };
        Self { windows: part.outputs.iter().zip(&whole.outputs).map(within).collect() }
    }

    /// Copies the part's `pixels` into an image of this format and pitch.
    pub fn paste(&self, mut pixels: &[u8], image: &mut [u8], format: &PixelFormat, pitch: Pitch) {
        let bytes = format.bytes_per_sample();
        for (window, placement) in self.windows.iter().zip(pitch.placements(format)) {
            let Placement { first, row_stride, sample_stride } = placement;
            for y in window.rows().filter(|_| !window.is_empty()) {
                let row;
                (row, pixels) = pixels.split_at(window.width() as usize * bytes);
                let start = first + y as usize * row_stride + window.x0 as usize * sample_stride;
                let target = &mut image[start * bytes..];
                if sample_stride == 1 {
                    target[..row.len()].copy_from_slice(row);
                    continue;
                }
                for (from, to) in row.chunks(bytes).zip(target.chunks_mut(sample_stride * bytes)) {
                    to[..bytes].copy_from_slice(from);
                }
            }
        }
    }
}

impl ImageWork<'_> {
    /// Splits the work into two parts of about equal size. `None` if only one pixel of the colour
    /// components is left.
    pub fn halves(&self) -> Result<Option<[Self; 2]>> {
        let windows = Vec::from_iter(self.plan.outputs.iter().map(|&(window, _)| window));
        let Some([first, second]) = halve_components(&windows).or_else(|| halve_area(&windows))
        else {
            return Ok(None);
        };
        Ok(Some([self.part(&first)?, self.part(&second)?]))
    }

    fn part(&self, windows: &[Rect]) -> Result<Self> {
        let mut plan = self.plan.clone();
        plan.format.layout = Layout::Planar;
        for (component, window) in plan.format.components.iter_mut().zip(windows) {
            (component.width, component.height) = (window.width(), window.height());
        }
        plan.outputs = windows.iter().copied().zip(plan.format.placements()).collect();
        let mut tiles = Vec::new();
        for tile in self.tiles.iter().filter(|tile| tile.touches(windows)) {
            memory::push(&mut tiles, tile.cropped(&plan.outputs)?)?;
        }
        Ok(Self { file: self.file.clone(), origin: self.origin.clone(), plan, tiles })
    }
}

/// Splits by components, keeping those of a colour transform together. Unlike halves of the area, the
/// two parts share no code-block.
fn halve_components(windows: &[Rect]) -> Option<[Vec<Rect>; 2]> {
    let present = Vec::from_iter((0..windows.len()).filter(|&it| !windows[it].is_empty()));
    if !matches!(present[..], [_, .., last] if last >= JOINED_COMPONENTS) {
        return None;
    }
    let middle = present[present.len() / 2].max(JOINED_COMPONENTS);
    Some([true, false].map(|is_first| {
        let own = |(number, &window): (usize, &Rect)| match (number < middle) == is_first {
            true => window,
            false => Rect { x1: window.x0, y1: window.y0, ..window },
        };
        windows.iter().enumerate().map(own).collect()
    }))
}

fn halve_area(windows: &[Rect]) -> Option<[Vec<Rect>; 2]> {
    let largest = windows.iter().max_by_key(|it| it.area()).filter(|it| it.area() > 1)?;
    let halve = |&window: &Rect| {
        let (x, y) = (window.x0 + window.width() / 2, window.y0 + window.height() / 2);
        match largest.width() > largest.height() {
            true => (Rect { x1: x, ..window }, Rect { x0: x, ..window }),
            false => (Rect { y1: y, ..window }, Rect { y0: y, ..window }),
        }
    };
    Some(<(Vec<_>, Vec<_>)>::from_iter(windows.iter().map(halve)).into())
}

impl TilePlan {
    fn touches(&self, windows: &[Rect]) -> bool {
        self.components.iter().zip(windows).any(|(own, &it)| !own.window.intersect(it).is_empty())
    }

    fn cropped(&self, outputs: &[(Rect, Placement)]) -> Result<Self> {
        let shape = self.shape.cropped(outputs);
        let mut blocks = memory::with_capacity(shape.block_count)?;
        for (own, all) in shape.bands.iter().zip(&self.bands) {
            let block = |cell| self.blocks[all.first_job + all.cells.index_of(cell)];
            blocks.extend(own.cells.points().map(block));
        }
        let (pieces, bodies) = (memory::copied(&self.pieces)?, memory::copied(&self.bodies)?);
        let mut part =
            Self { shape: Arc::new(shape), shortfall: None, blocks, pieces, bodies, ..*self };
        part.survey().map(|()| part)
    }
}

impl TileShape {
    fn cropped(&self, outputs: &[(Rect, Placement)]) -> Self {
        let mut part = Self::default();
        (part.levels, part.bands) = (self.levels.clone(), self.bands.clone());
        part.colour_transform = self.colour_transform;
        for (whole, &(wanted, placement)) in self.components.iter().zip(outputs) {
            let window = whole.window.intersect(wanted);
            let (lowest, details) = part.bands[whole.bands.clone()].split_at_mut(1);
            let levels = part.levels[whole.levels.clone()].iter_mut().zip(details.chunks_mut(3));
            let mut lower_window = window;
            for (level, bands) in levels.rev() {
                *level = LevelJob::new(lower_window, level.support, whole.wavelet);
                for (band, orientation) in bands.iter_mut().zip(Orientation::DETAILS) {
                    band.keep(level.reads(orientation));
                }
                lower_window = level.reads(Orientation::Ll);
            }
            lowest[0].keep(lower_window);
            let store =
                StoreJob { placement: window_placement(placement, window, wanted), ..whole.store };
            part.components.push(ComponentJob { window, store, ..whole.clone() });
        }
        part.number_blocks(0);
        part
    }
}

impl BandJob {
    /// Keeps only the blocks that have coefficients in `wanted`.
    fn keep(&mut self, wanted: Rect) {
        self.cells = wanted.cells(self.block_log2);
        self.area = self.cells.cell_points(self.block_log2).intersect(self.area);
    }
}
