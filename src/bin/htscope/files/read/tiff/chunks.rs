//! How a TIFF's page is cut into strips or tiles, and where those lie in the file.

use std::ops::Range;

use htscope::Result;
use tiff::tags::Tag;

use super::directory::Directory;
use crate::files::read::damaged;
use crate::files::read::raster::Shape;
use crate::files::read::windows::Window;

pub struct Chunks {
    /// The width of a chunk, in pixels. A tile at the picture's edge is stored at its full size.
    pub width: usize,
    height: usize,
    /// The channels in each chunk: all of them, or 1 if each channel has its own chunks.
    pub channels: usize,
    picture_size: [usize; 2],
    offsets: Vec<i64>,
    /// The chunks' lengths in bytes. Old writers leave them out.
    lengths: Vec<i64>,
}

/// A strip or a tile.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub index: usize,
    pub offset: usize,
    pub length: Option<usize>,
    pub first_channel: usize,
    /// `left`, `top`, `columns` and `rows` give the part of the picture that the chunk covers.
    pub left: usize,
    pub top: usize,
    pub columns: usize,
    pub rows: usize,
}

impl Chunk {
    /// The chunk's rows that lie in the window, counted from the chunk's top. Empty if the chunk is to
    /// the left or the right of the window.
    pub fn rows_in(
        &self,
        Window { corner: [left, top], size: [width, height] }: Window,
    ) -> Range<usize> {
        let is_beside = self.left >= left + width || self.left + self.columns <= left;
        top.saturating_sub(self.top)..if is_beside {
            0
        } else {
            (top + height).saturating_sub(self.top).min(self.rows)
        }
    }
}

impl Chunks {
    pub fn read(tags: &Directory, shape: &Shape) -> Result<Self> {
        let picture_size = [shape.width, shape.height].map(|length| length as usize);
        let length = |tag, default| Ok(tags.number_or(tag, default)?.min(u32::MAX.into()) as usize);
        let [width, height]: [Result<usize>; 2] = match tags.has(Tag::TileWidth) {
            true => [length(Tag::TileWidth, 0), length(Tag::TileLength, 0)],
            false => [Ok(picture_size[0]), length(Tag::RowsPerStrip, u64::MAX)],
        };
        // Some writers list tiles under the tags for strips, which libtiff accepts.
        let either = |tiles, strips| tags.numbers(if tags.has(tiles) { tiles } else { strips });
        let is_planar = tags.number_or(Tag::PlanarConfiguration, 1)? == 2;
        let mut chunks = Self {
            width: width?,
            height: height?,
            channels: if is_planar { 1 } else { shape.channels() },
            picture_size,
            offsets: either(Tag::TileOffsets, Tag::StripOffsets)?,
            lengths: either(Tag::TileByteCounts, Tag::StripByteCounts)?,
        };
        if chunks.width == 0 || chunks.height == 0 {
            return Err(damaged("its strips or tiles have no size"));
        }
        let [across, down] = chunks.grid();
        let needed = across.saturating_mul(down).saturating_mul(shape.channels() / chunks.channels);
        let listed = chunks.offsets.len();
        if listed < needed {
            return Err(damaged(format_args!("it lists {listed} of its {needed} strips or tiles")));
        }
        chunks.offsets.truncate(needed);
        Ok(chunks)
    }

    /// The chunks that the file holds. A sparse file leaves out those that are all zero.
    pub fn present(&self) -> impl Iterator<Item = Chunk> {
        let ([across, down], [picture_width, picture_height]) = (self.grid(), self.picture_size);
        let all = self.offsets.iter().enumerate().map(move |(index, &offset)| {
            let (left, top) = (index % across * self.width, index / across % down * self.height);
            Chunk {
                index,
                offset: offset as usize,
                length: self.lengths.get(index).map(|&length| length as usize),
                first_channel: index / (across * down),
                left,
                top,
                columns: self.width.min(picture_width - left),
                rows: self.height.min(picture_height - top),
            }
        });
        all.filter(|chunk| (chunk.offset, chunk.length) != (0, Some(0)))
    }

    fn grid(&self) -> [usize; 2] {
        [self.picture_size[0].div_ceil(self.width), self.picture_size[1].div_ceil(self.height)]
    }
}
