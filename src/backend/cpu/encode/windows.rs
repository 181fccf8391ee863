//! Divides a group of images into the windows that threads transform and code.

use std::ops::Range;

use super::analysis::{Input, Subbands};
use super::coefficients::{Coefficients, Quantiser};
use super::rows::SampleFormat;
use crate::codestream::{Band, Orientation, Rect, TileGeometry};
use crate::error::Result;
use crate::memory;
use crate::plan::{EncodeWork, quantiser_scale};

/// A window has about 2^14 coefficients of each subband, and at most 2^6 rows unless its blocks are
/// taller.
const WINDOW_LOG2: u8 = 14;
const WINDOW_ROWS_LOG2: u8 = 6;

/// The low-pass subbands of a group of components, stored one component after the other.
#[derive(Debug, Clone, Copy, Default)]
pub struct LowerPlanes {
    /// Where the planes start, in 32-bit words. Each coefficient takes `words` words.
    pub offset: usize,
    pub words: usize,
    pub extent: Rect,
}

/// Part of one level of a group of components.
#[derive(Debug, Clone)]
pub struct Window {
    pub image: usize,
    tile: usize,
    /// The number of the tile's first block among all blocks of the group of images.
    first_block: usize,
    pub components: Range<usize>,
    /// The resolution that this level splits into subbands, counted from the lowest. It is 0 only if
    /// there is no wavelet.
    resolution: usize,
    pub area: Rect,
    /// The number of 32-bit words in a coefficient.
    pub words: usize,
    /// `input` is the low-pass output of the level before, or `None` to read the pixels. `output` is
    /// where this level's LL subband goes, or `None` if that subband is coded here.
    input: Option<LowerPlanes>,
    pub output: Option<LowerPlanes>,
}

/// Returns the windows of each level, from the first level on, and the words that the low-pass planes
/// of the even and of the odd levels need.
pub fn plan(work: &[EncodeWork]) -> Result<(Vec<Vec<Window>>, [usize; 2])> {
    let depth = work.iter().map(|work| work.levels()).max().unwrap_or(0).max(1);
    let (mut levels, mut memory, mut first_block) = (vec![Vec::new(); depth], vec![0; depth], 0);
    for (image, work) in work.iter().enumerate() {
        let words = 1 + usize::from(work.is_long());
        for (tile, geometry) in work.tiles.iter().enumerate() {
            for components in work.groups() {
                let resolutions = &geometry.resolutions
                    [geometry.components[components.start].resolutions.clone()];
                let mut input = None;
                for (level, resolution) in (work.levels().min(1)..=work.levels()).rev().enumerate()
                {
                    let output = (resolution > 1).then(|| {
                        let planes = LowerPlanes {
                            offset: usize::next_multiple_of(memory[level], words),
                            words,
                            extent: resolutions[resolution - 1].extent,
                        };
                        memory[level] = planes.offset
                            + words * planes.extent.area() as usize * components.len();
                        planes
                    });
                    let (extent, components) = (resolutions[resolution].extent, components.clone());
                    let whole = Window {
                        image,
                        tile,
                        first_block,
                        components,
                        resolution,
                        area: extent,
                        words,
                        input,
                        output,
                    };
                    let log2 = whole.size_log2(geometry);
                    let area = |cell| Rect::cell(cell, log2).intersect(extent);
                    memory::reserve(&mut levels[level], extent.cells(log2).area() as usize)?;
                    levels[level].extend(
                        extent
                            .cells(log2)
                            .points()
                            .map(|cell| Window { area: area(cell), ..whole.clone() }),
                    );
                    input = output;
                }
            }
            first_block += geometry.block_count;
        }
    }
    Ok((
        levels,
        [0, 1].map(|parity| {
            memory.iter().skip(parity).step_by(2).fold(0, |most, &each| each.max(most))
        }),
    ))
}

impl LowerPlanes {
    pub fn place(&self, component: usize, point: [u32; 2]) -> usize {
        self.offset
            + self.words * (component * self.extent.area() as usize + self.extent.index_of(point))
    }
}

impl Window {
    pub fn is_transformed(&self) -> bool {
        self.resolution > 0
    }

    pub fn reads_pixels(&self) -> bool {
        self.input.is_none()
    }

    pub fn subbands(&self) -> Subbands {
        Subbands::of(self.area, self.is_transformed())
    }

    pub fn extent(&self, work: &EncodeWork) -> Rect {
        let geometry = &work.tiles[self.tile];
        geometry.resolutions
            [geometry.components[self.components.start].resolutions.start + self.resolution]
            .extent
    }

    /// The input of one of the window's components. `index` counts from the window's first component.
    pub fn input<'a>(&self, work: &'a EncodeWork, lower: &'a [u32], index: usize) -> Input<'a> {
        let (extent, component) = (self.extent(work), self.components.start + index);
        if let Some(planes) = self.input {
            return Input::Lower {
                samples: &lower[planes.place(index, [extent.x0, extent.y0])..],
                stride: extent.width() as usize,
                words: self.words,
            };
        }
        let (buffer, placement) = work.planes[component];
        let bytes = work.pixels.buffers()[buffer].on_host().expect("device input is refused");
        let (kind, width) = (work.size.components[component], work.pixels.format.sample_width());
        let format = SampleFormat {
            width,
            stride: placement.sample_stride,
            bit_depth: kind.bit_depth,
            signed: kind.signed,
            float: kind.float,
        };
        Input::Pixels {
            bytes: &bytes[work.first_sample(component, extent) * width.bytes()..],
            row_stride: placement.row_stride,
            format,
        }
    }

    /// Calls `visit` with each block: its number in the group, its subband, its quantiser, and
    /// its part of the window's `samples`.
    pub fn for_each_block<T>(
        &self,
        work: &EncodeWork,
        samples: &[T],
        mut visit: impl FnMut(usize, &Band, Quantiser, Coefficients<T>),
    ) {
        let (geometry, subbands) = (&work.tiles[self.tile], self.subbands());
        for (index, component) in geometry.components[self.components.clone()].iter().enumerate() {
            for (resolution, band) in self.coded_bands(geometry, self.components.start + index) {
                let quantiser = match work.is_reversible() {
                    true => Quantiser::Integer,
                    false => {
                        Quantiser::Float { scale: quantiser_scale(component, resolution, band) }
                    }
                };
                let own = if self.is_transformed() {
                    self.area.deinterleaved(band.orientation.parity())
                } else {
                    self.area
                };
                for cell in own.cells(band.block_log2).points() {
                    let area = band.block_area(cell);
                    let samples = &samples
                        [subbands.place(index, band.orientation as usize, [area.x0, area.y0])..];
                    let (width, height) = (area.width() as usize, area.height() as usize);
                    let block = Coefficients { samples, stride: subbands.stride, width, height };
                    visit(self.first_block + band.block_number(cell), band, quantiser, block);
                }
            }
        }
    }

    pub fn low_pass_area(&self) -> Rect {
        self.area.deinterleaved(Orientation::Ll.parity())
    }

    /// The subbands whose blocks this window codes, each with the number of its resolution.
    fn coded_bands<'a>(
        &self,
        geometry: &'a TileGeometry,
        component: usize,
    ) -> impl Iterator<Item = (usize, &'a Band)> + use<'a> {
        let first = geometry.components[component].resolutions.start;
        (if self.resolution > 1 { self.resolution } else { 0 }..=self.resolution).flat_map(
            move |resolution| {
                geometry.bands[geometry.resolutions[first + resolution].bands.clone()]
                    .iter()
                    .map(move |band| (resolution, band))
            },
        )
    }

    /// The base-2 logarithms of the windows' width and height, chosen so that windows hold whole
    /// blocks.
    fn size_log2(&self, geometry: &TileGeometry) -> [u8; 2] {
        let largest = |axis: usize| {
            self.coded_bands(geometry, self.components.start)
                .fold(0, |most, (_, band)| band.block_log2[axis].max(most))
        };
        let rows = largest(1).max(WINDOW_ROWS_LOG2.min(WINDOW_LOG2 - largest(0)));
        [largest(0).max(WINDOW_LOG2 - rows), rows]
            .map(|log2| log2 + u8::from(self.is_transformed()))
    }
}
