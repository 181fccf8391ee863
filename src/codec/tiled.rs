//! Encodes an image that is too large to hold, a few tiles at a time.

use std::io::{Seek, Write};

use super::{Encoder, Rate};
use crate::codestream::{ComponentSize, Rect, Size, Splicer};
use crate::container::{ContainerKind, jph_head, locate};
use crate::error::{Error, Result, Setting, Warning};
use crate::image::{PixelFormat, Pixels};
use crate::plan::check_tile_count;

/// A file that is being written tile by tile, from [`Encoder::encode_in_tiles`].
#[must_use]
pub struct TiledFile<'a, W> {
    encoder: &'a mut Encoder,
    /// Its list of components is empty. The splicer takes the components from the first tiles.
    size: Size,
    state: State<W>,
    warnings: Vec<Warning>,
}

enum State<W> {
    Empty(W),
    Begun(Box<Splicer<W>>),
    Failed,
}

impl Encoder {
    /// Starts a file for an image of this size, whose pixels are then given a few tiles at a time.
    ///
    /// The options must set a tile size, and must not set a target size. A file of up to 4 GiB is
    /// identical to the one that [`encode`](Self::encode) would give.
    ///
    /// ```
    /// use htscope::{Encoder, EncoderOptions, Layout, PixelFormat, Pixels};
    ///
    /// let mut encoder = Encoder::new(EncoderOptions::default().tile_size(256, 256).tlm(true))?;
    /// let mut out = std::io::Cursor::new(Vec::new());
    /// let mut file = encoder.encode_in_tiles(1000, 512, &mut out)?;
    /// for top in [0, 256] {
    ///     let mut format = PixelFormat::new(1000, 256, 1, 8, false, Layout::Planar);
    ///     format.origin = [0, top];
    ///     file.add(Pixels::new(format, &vec![7; 1000 * 256])?)?;
    /// }
    /// file.finish()?;
    /// assert_eq!(htscope::inspect(out.get_ref())?.tiles, [4, 2]);
    /// # Ok::<(), htscope::Error>(())
    /// ```
    pub fn encode_in_tiles<W: Write + Seek>(
        &mut self,
        width: u32,
        height: u32,
        out: W,
    ) -> Result<TiledFile<'_, W>> {
        let options = self.options();
        let tile_size = options.tile_size.ok_or_else(|| {
            Error::invalid(
                "an image cannot be encoded in parts as one tile",
                ("give ", Setting::Tile),
            )
        })?;
        if let Rate::BitsPerPixel(_) = options.rate {
            let cause = (Setting::BitsPerPixel, " needs the whole image in memory");
            return Err(Error::invalid(cause, ("give ", Setting::Step, " or ", Setting::Quality)));
        }
        let image = Rect { x0: 0, y0: 0, x1: width, y1: height };
        if image.is_empty() {
            return Err(Error::invalid("the image is empty", "give it a width and a height"));
        }
        let size = Size { image, tile_origin: [0, 0], tile_size, components: Vec::new() };
        check_tile_count(&size)?;
        Ok(TiledFile { encoder: self, size, state: State::Empty(out), warnings: Vec::new() })
    }
}

impl<W: Write + Seek> TiledFile<'_, W> {
    /// Encodes and writes the next tiles: either part of a row of tiles, or whole rows. The `origin` of
    /// their format gives their position in the image. The file takes its ICC profile and metadata from
    /// the first call.
    ///
    /// After an error, the file cannot be continued.
    pub fn add<'a>(&mut self, tiles: impl Into<Pixels<'a>>) -> Result<()> {
        let tiles = tiles.into();
        let components = Vec::from_iter(tiles.format.components.iter().map(ComponentSize::of));
        let mut splicer = match std::mem::replace(&mut self.state, State::Failed) {
            State::Begun(splicer) => splicer,
            State::Failed => return Err(incomplete()),
            State::Empty(out) => {
                let [width, height] = [self.size.image.x1, self.size.image.y1];
                let is_boxed = self.encoder.options().container == ContainerKind::Jph;
                let boxes = is_boxed.then(|| jph_head(&tiles, [width, height]));
                let size = Size { components: components.clone(), ..self.size.clone() };
                Box::new(Splicer::new(out, size, boxes)?)
            }
        };
        if components != splicer.size().components {
            let cause = "the tiles differ from the first in their components";
            return Err(Error::invalid(cause, "give all tiles one depth, sign and subsampling"));
        }
        let is_first = splicer.next_tile() == 0;
        self.check_place(&tiles.format, splicer.next_tile())?;
        let file = self.encoder.encode(tiles)?;
        splicer.add(&file[locate(file[..].into())?.codestream])?;
        // Keep only the warnings that apply to every tile. That some tiles are dark, for example, says
        // nothing about the image.
        match is_first {
            true => self.warnings = file.warnings,
            false => self.warnings.retain(|warning| file.warnings.contains(warning)),
        }
        self.state = State::Begun(splicer);
        Ok(())
    }

    /// Completes the file, and returns its warnings, like
    /// [`Encoded::warnings`](crate::Encoded::warnings).
    pub fn finish(self) -> Result<Vec<Warning>> {
        match self.state {
            State::Begun(splicer) if splicer.next_tile() as u64 == self.size.tile_grid().area() => {
                splicer.finish().map(|()| self.warnings)
            }
            _ => Err(incomplete()),
        }
    }

    fn check_place(&self, format: &PixelFormat, next_tile: usize) -> Result<()> {
        let (&PixelFormat { width, height, origin: [x0, y0], .. }, size) = (format, &self.size);
        let area = Rect { x0, y0, x1: x0.saturating_add(width), y1: y0.saturating_add(height) };
        let (tiles, grid) = (size.tiles_in(area), size.tile_grid());
        let follows = area.intersect(size.image) == area
            && size.area_of(tiles) == area
            && grid.index_of([tiles.x0, tiles.y0]) == next_tile
            && (tiles.height() == 1 || tiles.width() == grid.width());
        if follows {
            return Ok(());
        }
        let cause = format!(
            "the {width}x{height} pixels at {x0},{y0} are not the tiles from {next_tile} on"
        );
        Err(Error::invalid(cause, "give whole tiles, row by row from the top left"))
    }
}

fn incomplete() -> Error {
    Error::invalid("the file lacks some of its tiles", "start it again, and add them all")
}

impl<W> std::fmt::Debug for TiledFile<'_, W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TiledFile").finish_non_exhaustive()
    }
}
