//! The SIZ marker: the image, its tiles and its components on the reference grid (T.800 A.5.1, B.2
//! and B.3).

use super::marker::Segment;
use super::rect::Rect;
use crate::error::Result;
use crate::image::Component;
use crate::limits::{MAX_COMPONENTS, MAX_TILES};

/// The greatest bit depth for which coefficients of 32 bits suffice. The colour transform and the
/// wavelet add four bits, and the block coders' 32-bit arithmetic holds magnitudes of 29.
const MOST_BITS_IN_WORDS: u8 = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ComponentSize {
    pub bit_depth: u8,
    pub signed: bool,
    /// Whether the NLT markers declare the samples to be floats.
    pub float: bool,
    pub subsampling: [u8; 2],
}

#[derive(Debug, Clone)]
pub struct Size {
    pub image: Rect,
    pub tile_origin: [u32; 2],
    pub tile_size: [u32; 2],
    pub components: Vec<ComponentSize>,
}

impl ComponentSize {
    pub fn of(&Component { bit_depth, signed, float, subsampling, .. }: &Component) -> Self {
        Self { bit_depth, signed, float, subsampling }
    }

    /// Whether the 5/3 wavelet needs coefficients of 64 bits. The code calls such coefficients
    /// *long*.
    pub fn needs_long_coefficients(&self) -> bool {
        self.bit_depth > MOST_BITS_IN_WORDS
    }

    /// The depth and sign in one byte, as Ssiz and the boxes encode them.
    pub fn depth_byte(&self) -> u8 {
        (self.bit_depth - 1) | u8::from(self.signed) << 7
    }

    /// Its samples in an area of the reference grid, after `reduce` halvings.
    pub fn window(&self, area: Rect, reduce: u8) -> Rect {
        area.subsampled(self.subsampling).reduced(reduce)
    }

    pub fn within(&self, area: Rect, reduce: u8) -> Component {
        let (window, Self { bit_depth, signed, float, subsampling }) =
            (self.window(area, reduce), *self);
        let (width, height) = (window.width(), window.height());
        Component { width, height, bit_depth, signed, float, subsampling }
    }
}

impl Size {
    pub fn read(mut siz: Segment) -> Result<Self> {
        let _capabilities = siz.u16()?;
        let image = Rect { x1: siz.u32()?, y1: siz.u32()?, x0: siz.u32()?, y0: siz.u32()? };
        siz.require(image.x0 < image.x1 && image.y0 < image.y1, "gives an empty image")?;
        let tile_size = [siz.u32()?, siz.u32()?];
        let tile_origin = [siz.u32()?, siz.u32()?];
        for (axis, start) in [image.x0, image.y0].into_iter().enumerate() {
            let covered = start.checked_sub(tile_origin[axis]).is_some_and(|d| d < tile_size[axis]);
            siz.require(covered, "puts the first tile outside the image")?;
        }

        let count = usize::from(siz.u16()?);
        siz.require((1..=MAX_COMPONENTS).contains(&count), "has an impossible component count")?;
        siz.require(siz.rest.len() == 3 * count, "has the wrong length for its components")?;
        let mut components = Vec::with_capacity(count);
        for _ in 0..count {
            let (depth, subsampling) = (siz.u8()?, [siz.u8()?, siz.u8()?]);
            let bit_depth = (depth & 0x7F) + 1;
            siz.require(bit_depth <= 38, "gives a depth of over 38 bits")?;
            siz.require(!subsampling.contains(&0), "gives a subsampling of 0")?;
            components.push(ComponentSize {
                bit_depth,
                signed: depth >= 0x80,
                float: false,
                subsampling,
            });
        }

        let size = Self { image, tile_origin, tile_size, components };
        siz.require(size.tile_grid().area() <= MAX_TILES, "gives over 65,535 tiles")?;
        Ok(size)
    }

    /// The number of components that a SIZ marker has room for, before the marker is checked.
    pub fn component_count(siz: Segment) -> usize {
        const BYTES_BEFORE_COMPONENTS: usize = 36;
        siz.rest.len().saturating_sub(BYTES_BEFORE_COMPONENTS) / 3
    }

    /// Whether any component needs long coefficients. If one does, all components with the 5/3
    /// wavelet get them.
    pub fn needs_long_coefficients(&self) -> bool {
        self.components.iter().any(ComponentSize::needs_long_coefficients)
    }

    pub fn samples_in(&self, area: Rect) -> u64 {
        let own = |component: &ComponentSize| component.window(area, 0).area();
        self.components.iter().map(own).fold(0, u64::saturating_add)
    }

    pub fn tile_grid(&self) -> Rect {
        self.tiles_in(self.image)
    }

    /// The part of the tile grid that `area`, within the image, touches.
    pub fn tiles_in(&self, area: Rect) -> Rect {
        let ([x, y], [width, height]) = (self.tile_origin, self.tile_size);
        Rect {
            x0: (area.x0 - x) / width,
            y0: (area.y0 - y) / height,
            x1: (area.x1 - x).div_ceil(width),
            y1: (area.y1 - y).div_ceil(height),
        }
    }

    /// The part of the image that these cells of the tile grid cover.
    pub fn area_of(&self, tiles: Rect) -> Rect {
        let corner = |cell| self.tile_area(self.tile_grid().index_of(cell));
        corner([tiles.x0, tiles.y0]).enclosing(corner([tiles.x1 - 1, tiles.y1 - 1]))
    }

    pub fn tile_area(&self, tile: usize) -> Rect {
        let across = self.tile_grid().width();
        let x0 = self.tile_origin[0] + tile as u32 % across * self.tile_size[0];
        let y0 = self.tile_origin[1] + tile as u32 / across * self.tile_size[1];
        let (x1, y1) = (x0.saturating_add(self.tile_size[0]), y0.saturating_add(self.tile_size[1]));
        Rect { x0, y0, x1, y1 }.intersect(self.image)
    }
}
