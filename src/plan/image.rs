//! The part of an image that a request asks for, and the shape of its output.

use crate::codestream::{Rect, Size};
use crate::error::{Error, Remedy, Result, Setting};
use crate::image::{Layout, Pitch, PixelFormat, Placement};
use crate::limits::MAX_BIT_DEPTH;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Selection {
    pub reduce: u8,
    /// X, Y, width and height, in full-resolution pixels from the image's corner.
    pub region: Option<[u32; 4]>,
    pub layers: u16,
}

impl Selection {
    pub const WHOLE: Self = Self { reduce: 0, region: None, layers: u16::MAX };
}

#[derive(Debug, Clone)]
pub struct ImagePlan {
    pub selection: Selection,
    pub format: PixelFormat,
    /// For each component: its wanted samples on its own reduced grid, and their placement in the
    /// output.
    pub outputs: Vec<(Rect, Placement)>,
    /// The tiles to decode, as cells of the tile grid.
    pub wanted_tiles: Rect,
    tile_grid: Rect,
}

impl ImagePlan {
    pub fn new(size: &Size, selection: Selection, layout: Layout) -> Result<Self> {
        if let Some(deep) = size.components.iter().find(|each| each.bit_depth > MAX_BIT_DEPTH) {
            let feature = format!("samples of {} bits", deep.bit_depth);
            return Err(Error::unsupported(feature, "use a decoder that goes beyond 32 bits"));
        }
        if selection.layers == 0 {
            return Err(Error::invalid(
                "no layers were asked for",
                ("give ", Setting::Layers.number(1), " or more"),
            ));
        }
        let area = wanted_area(size.image, selection.region)?;
        // A larger value is refused later, when the tiles' own numbers of levels are known.
        let reduce = selection.reduce.min(32);
        let components: Vec<_> =
            size.components.iter().map(|each| each.within(area, reduce)).collect();
        let uniform = components.iter().all(|each| each.subsampling == components[0].subsampling);
        if layout == Layout::Interleaved && !uniform {
            let cause = "components of different sizes cannot be interleaved";
            return Err(Error::invalid(cause, ("use ", Setting::Layout.choice("planar"))));
        }
        let pixels = area.reduced(reduce);
        if pixels.is_empty() {
            let cause = format!("no pixel is left after {} halvings", selection.reduce);
            let remedy = Remedy::new(("lower ", Setting::Reduce)).or(("enlarge ", Setting::Region));
            return Err(Error::invalid(cause, remedy));
        }
        let (width, height, origin) = (pixels.width(), pixels.height(), [pixels.x0, pixels.y0]);
        let format = PixelFormat { width, height, origin, components, layout };
        if format.byte_len() > isize::MAX as u64 {
            crate::limits::check_memory(format.byte_len(), isize::MAX as u64)?;
        }
        let windows = size.components.iter().map(|each| each.window(area, reduce));
        let outputs = windows.zip(format.placements()).collect();
        let (wanted_tiles, tile_grid) = (size.tiles_in(area), size.tile_grid());
        Ok(Self { selection, format, outputs, wanted_tiles, tile_grid })
    }

    /// Changes the plan for an output whose rows and planes have this pitch.
    pub fn with_pitch(mut self, pitch: Pitch) -> Self {
        for (output, placement) in self.outputs.iter_mut().zip(pitch.placements(&self.format)) {
            output.1 = placement;
        }
        self
    }

    /// The numbers of the tiles to decode.
    pub fn tiles(&self) -> impl Iterator<Item = usize> {
        self.wanted_tiles.points().map(|cell| self.tile_grid.index_of(cell))
    }
}

/// The area of the reference grid that `region` selects. Without a region, it is the whole image.
pub fn wanted_area(image: Rect, region: Option<[u32; 4]>) -> Result<Rect> {
    let Some([x, y, width, height]) = region else { return Ok(image) };
    let fits = |start: u32, length, limit| {
        length > 0 && start.checked_add(length).is_some_and(|end| end <= limit)
    };
    if !fits(x, width, image.width()) || !fits(y, height, image.height()) {
        let cause = format!(
            "the region {x},{y},{width},{height} is empty or reaches outside the {}x{} image",
            image.width(),
            image.height()
        );
        return Err(Error::invalid(
            cause,
            ("give ", Setting::Region.placeholder(), " within the image"),
        ));
    }
    let (x0, y0) = (image.x0 + x, image.y0 + y);
    Ok(Rect { x0, y0, x1: x0 + width, y1: y0 + height })
}
