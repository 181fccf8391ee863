//! How a tile divides into components, resolutions, subbands, precincts and code-blocks (T.800 B.5 to
//! B.7).

use std::ops::Range;

use super::params::{ComponentParams, Params, Style, Wavelet};
use super::rect::Rect;
use super::size::Size;
use crate::error::{Error, Result};
use crate::limits::BYTES_PER_RESOLUTION;
use crate::memory;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Orientation {
    Ll,
    Hl,
    Lh,
    Hh,
}

impl Orientation {
    pub const DETAILS: [Self; 3] = [Self::Hl, Self::Lh, Self::Hh];

    /// 1 along each axis in which the subband is high-pass.
    pub fn parity(self) -> [u32; 2] {
        [self as u32 & 1, self as u32 >> 1]
    }
}

#[derive(Debug, Clone)]
pub struct Band {
    pub orientation: Orientation,
    pub extent: Rect,
    pub block_log2: [u8; 2],
    /// Its code-blocks, as cells of the block partition.
    pub blocks: Rect,
    /// The number of the subband's first block within the tile.
    pub first_block: usize,
    /// M_b: the bit-planes of a coefficient's magnitude, without the ROI shift.
    pub magnitude_bits: u8,
    /// The quantisation step, for the 9/7 wavelet (T.800 E.1).
    pub step: f64,
}

#[derive(Debug, Clone)]
pub struct Resolution {
    pub extent: Rect,
    pub precinct_log2: [u8; 2],
    /// Its precincts, as cells of the precinct partition.
    pub precincts: Rect,
    pub bands: Range<usize>,
}

#[derive(Debug, Clone)]
pub struct TileComponent {
    pub style: Style,
    pub roi_shift: u8,
    pub subsampling: [u8; 2],
    /// Whether its coefficients have 64 bits.
    pub is_long: bool,
    /// Its range of [`TileGeometry::resolutions`], from the lowest resolution up.
    pub resolutions: Range<usize>,
}

/// One tile's divisions, in flat lists.
#[derive(Debug, Clone, Default)]
pub struct TileGeometry {
    pub area: Rect,
    pub components: Vec<TileComponent>,
    pub resolutions: Vec<Resolution>,
    pub bands: Vec<Band>,
    /// The block and precinct counts saturate, so that they can be checked against limits.
    pub block_count: usize,
    pub precinct_count: usize,
}

impl TileGeometry {
    /// `offset` is the file offset to report if the parameters are inconsistent.
    pub fn new(size: &Size, params: &Params, tile: usize, offset: usize) -> Result<Self> {
        let resolutions = params.components.iter().map(|c| usize::from(c.style.levels) + 1).sum();
        memory::expect(resolutions as u64 * BYTES_PER_RESOLUTION)?;
        let mut geometry = Self {
            area: size.tile_area(tile),
            resolutions: Vec::with_capacity(resolutions),
            bands: Vec::with_capacity(3 * resolutions),
            ..Self::default()
        };
        let needs_long = size.needs_long_coefficients();
        for (component, coding) in size.components.iter().zip(&params.components) {
            let first = geometry.resolutions.len();
            let extent = geometry.area.subsampled(component.subsampling);
            for resolution in 0..=coding.style.levels {
                geometry
                    .add_resolution(extent, resolution, coding, component.bit_depth)
                    .ok_or_else(|| {
                        Error::corrupt(offset, "QCD or QCC has no valid step for some subband")
                    })?;
            }
            geometry.components.push(TileComponent {
                style: coding.style,
                roi_shift: coding.roi_shift,
                subsampling: component.subsampling,
                is_long: needs_long && coding.style.wavelet == Wavelet::Reversible53,
                resolutions: first..geometry.resolutions.len(),
            });
        }
        Ok(geometry)
    }

    fn add_resolution(
        &mut self,
        component: Rect,
        resolution: u8,
        coding: &ComponentParams,
        bit_depth: u8,
    ) -> Option<()> {
        let extent = component.reduced(coding.style.levels - resolution);
        let precinct_log2 = coding.style.precinct_log2[usize::from(resolution)];
        let (orientations, first_step, halved) = match resolution {
            0 => (&[Orientation::Ll][..], 0, 0),
            _ => (&Orientation::DETAILS[..], 3 * usize::from(resolution) - 2, 1),
        };
        let block_log2 =
            [0, 1].map(|axis| coding.style.block_log2[axis].min(precinct_log2[axis] - halved));
        let first_band = self.bands.len();
        for (index, &orientation) in orientations.iter().enumerate() {
            let parity = orientation.parity();
            let extent = if resolution == 0 { extent } else { extent.deinterleaved(parity) };
            let (exponent, mantissa) = coding.quantisation.step(first_step + index)?;
            let range = i32::from(bit_depth) + (parity[0] + parity[1]) as i32;
            let blocks = extent.cells(block_log2);
            self.bands.push(Band {
                orientation,
                extent,
                block_log2,
                blocks,
                first_block: self.block_count,
                magnitude_bits: (coding.quantisation.guard_bits + exponent).saturating_sub(1),
                step: 2f64.powi(range - i32::from(exponent)) * (1.0 + f64::from(mantissa) / 2048.0),
            });
            self.block_count = saturating_count(self.block_count, blocks);
        }
        let precincts = extent.cells(precinct_log2);
        self.precinct_count = saturating_count(self.precinct_count, precincts);
        let bands = first_band..self.bands.len();
        self.resolutions.push(Resolution { extent, precinct_log2, precincts, bands });
        Some(())
    }
}

fn saturating_count(count: usize, cells: Rect) -> usize {
    count.saturating_add(cells.area().try_into().unwrap_or(usize::MAX))
}

impl Band {
    /// The code-blocks of this subband in one precinct of its resolution.
    pub fn blocks_in(&self, resolution: &Resolution, precinct: [u32; 2]) -> Rect {
        let halved = u8::from(self.orientation != Orientation::Ll);
        let cell = Rect::cell(precinct, resolution.precinct_log2.map(|log2| log2 - halved));
        cell.intersect(self.extent).cells(self.block_log2)
    }

    /// The number of a code-block in the tile.
    pub fn block_number(&self, block: [u32; 2]) -> usize {
        self.first_block + self.blocks.index_of(block)
    }

    pub fn block_area(&self, block: [u32; 2]) -> Rect {
        Rect::cell(block, self.block_log2).intersect(self.extent)
    }
}
