//! The main header, and the list of tile-parts that follows it.

use std::ops::Range;

use super::marker::{self, COM, EOC, PPM, SIZ, SOC, SOD, SOT, Segment, marker_at};
use super::params::Params;
use super::size::Size;
use crate::error::{Error, Result};

/// Where one tile-part is.
#[derive(Debug, Clone)]
pub struct TilePart {
    pub tile: u16,
    /// The first marker after SOT.
    pub header: usize,
    pub end: usize,
    /// Its share of [`Header::packed_headers`].
    pub packed_headers: Range<usize>,
}

#[derive(Debug, Clone)]
pub struct Header {
    pub size: Size,
    pub params: Params,
    /// The parameters of the COM markers.
    pub comments: Vec<Range<usize>>,
    /// The contents of the PPM markers.
    pub packed_headers: Vec<u8>,
    /// The codestream's place in the file.
    pub range: Range<usize>,
    first_tile_part: usize,
    /// By tile, and within a tile as in the file.
    tile_parts: Vec<TilePart>,
}

impl Header {
    /// Reads the main header of the codestream at `range` in `file`, and finds its tile-parts.
    pub fn read(file: &[u8], range: Range<usize>) -> Result<Self> {
        let mut header = Self::read_main(file, range)?;
        header.find_tile_parts(&file[..header.range.end])?;
        Ok(header)
    }

    /// Reads the main header alone.
    pub fn read_main(file: &[u8], range: Range<usize>) -> Result<Self> {
        let file = &file[..range.end];
        let mut offset = range.start + 2;
        if marker_at(file, range.start).is_some_and(|marker| marker != SOC) {
            return Err(Error::corrupt(range.start, "the codestream does not start with SOC"));
        }
        let siz = Segment::read(file, &mut offset)?;
        if siz.marker != SIZ {
            return Err(Error::corrupt(siz.offset, "SOC is not followed by the SIZ marker"));
        }
        let size = Size::read(siz)?;
        let segments = Segment::read_until(file, &mut offset, SOT)?;
        let params = Params::of_main_header(&segments, size.components.len(), offset)?;
        let comments = segments.iter().filter(|s| s.marker == COM).map(Segment::range).collect();
        let mut packed_headers = Vec::new();
        marker::join_packed_headers(&segments, PPM, &mut packed_headers)?;
        let tile_parts = Vec::new();
        Ok(Self {
            size,
            params,
            comments,
            packed_headers,
            range,
            first_tile_part: offset,
            tile_parts,
        })
    }

    pub fn parts_of(&self, tile: usize) -> &[TilePart] {
        let before = |end| self.tile_parts.partition_point(|part| usize::from(part.tile) < end);
        &self.tile_parts[before(tile)..before(tile + 1)]
    }

    fn find_tile_parts(&mut self, file: &[u8]) -> Result<()> {
        let tiles = self.size.tile_grid().area();
        let (mut offset, mut packed_offset) = (self.first_tile_part, 0);
        // Whether data is missing shows in the tiles' packets, so EOC itself may be absent.
        while let Some(marker) = marker_at(file, offset).filter(|&marker| marker != EOC) {
            if marker != SOT {
                if file[offset..].iter().all(|&byte| byte == 0) {
                    break;
                }
                return Err(Error::corrupt(offset, "a tile-part does not start with SOT"));
            }
            let mut sot = Segment::read(file, &mut offset)?;
            let (tile, length) = (sot.u16()?, sot.u32()? as usize);
            sot.require(u64::from(tile) < tiles, "names a tile outside the image")?;
            let end = if length == 0 { file.len() } else { sot.offset.saturating_add(length) };
            sot.require(end >= offset, "gives a tile-part shorter than itself")?;
            if end > file.len() {
                let place = format!("tile {tile}, which should end at byte {end}");
                return Err(Error::truncated(file.len(), place));
            }
            let packed_headers = self.next_packed_headers(packed_offset).ok_or_else(|| {
                Error::corrupt(sot.offset, "the PPM markers end before this tile-part")
            })?;
            packed_offset = packed_headers.end;
            // Some encoders write empty tile-parts, with or without SOD.
            if end > offset {
                self.tile_parts.push(TilePart { tile, header: offset, end, packed_headers });
            }
            offset = if end == offset && marker_at(file, end) == Some(SOD) { end + 2 } else { end };
        }
        self.tile_parts.sort_by_key(|part| part.tile);
        Ok(())
    }

    fn next_packed_headers(&self, offset: usize) -> Option<Range<usize>> {
        if self.packed_headers.is_empty() {
            return Some(0..0);
        }
        let (length, rest) = self.packed_headers[offset..].split_first_chunk()?;
        let length = u32::from_be_bytes(*length) as usize;
        (length <= rest.len()).then(|| offset + 4..offset + 4 + length)
    }
}
