//! The marker segments that decoding does not need but transcoding carries over: COM and CRG
//! (T.800 A.9).

use super::header::Header;
use super::header_writer::TEXT_COMMENT;
use super::marker::{COM, CRG, PLT, SOD, SOT, Segments, TLM};
use super::tile_parts::{PartsOfTile, TileParts};
use crate::error::Result;
use crate::io::{Input, OrDamage};
use crate::memory;

#[derive(Default)]
pub struct Annotations {
    /// The COM and CRG segments, each with its marker and length.
    pub markers: Vec<u8>,
    /// Whether the header lists lengths: TLM in a main header, or PLT in a tile's header.
    pub lists_lengths: bool,
}

/// Finds the main header's first text comment that starts with `prefix`, and returns the text after
/// the prefix. Returns `None` if the header is damaged.
pub fn comment_starting(file: Input, codestream: usize, prefix: &str) -> Result<Option<Vec<u8>>> {
    let Ok(segments) = Segments::until(file, codestream + 2, SOT).or_damage()? else {
        return Ok(None);
    };
    let mut comments = segments.iter().filter(|segment| segment.marker == COM);
    let found = comments
        .find_map(|it| it.rest.strip_prefix(&TEXT_COMMENT)?.strip_prefix(prefix.as_bytes()));
    Ok(found.map(<[u8]>::to_vec))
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
