//! What a header holds that decoding does not need, and that re-coding carries over.

use super::header::Header;
use super::marker::{COM, CRG, PLT, SOD, SOT, Segments, TLM};
use super::tile_parts::{PartsOfTile, TileParts};
use crate::error::Result;
use crate::memory;

#[derive(Default)]
pub struct Annotations {
    /// The COM and CRG segments, whole.
    pub markers: Vec<u8>,
    /// Whether there is TLM in a main header, or PLT in a tile's.
    pub lists_lengths: bool,
}

impl Annotations {
    /// Comments between the tile-parts count as the main header's.
    pub fn of_main_header(file: &[u8], header: &Header, parts: &TileParts) -> Result<Self> {
        let mut found = Self::default();
        found.add(file, header.range.start + 2, SOT, TLM)?;
        for comment in &parts.comments {
            memory::append(&mut found.markers, &file[comment.clone()])?;
        }
        Ok(found)
    }

    pub fn of_tile(file: &[u8], tile: PartsOfTile) -> Result<Self> {
        let mut found = Self::default();
        for part in tile.parts.iter().filter(|part| part.header < part.end) {
            found.add(&file[..part.end], part.header, SOD, PLT)?;
        }
        Ok(found)
    }

    fn add(&mut self, file: &[u8], offset: usize, until: u16, lengths: u16) -> Result<()> {
        for segment in Segments::until(file.into(), offset, until)?.iter() {
            self.lists_lengths |= segment.marker == lengths;
            if matches!(segment.marker, COM | CRG) {
                memory::append(&mut self.markers, &file[segment.offset..segment.range().end])?;
            }
        }
        Ok(())
    }
}
