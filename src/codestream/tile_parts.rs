//! Where a codestream's tile-parts are: from their SOT markers, or from the TLM markers.

use std::ops::Range;

use super::header::Header;
use super::marker::{EOC, SOD, SOT, Segment, marker_at};
use crate::error::{Error, Result};

/// The marker and its length.
const SOT_START: [u8; 4] = [0xFF, 0x90, 0, 10];
const SOT_BYTES: usize = 12;
/// More zero bytes than this, from within the data to the end of the file, are not data: they are
/// space that a download reserved and never filled.
const MAX_FINAL_ZEROS: usize = 16;

/// Where one tile-part is.
#[derive(Debug, Clone)]
pub struct TilePart {
    pub tile: u16,
    /// Its number among those of its tile.
    pub index: u8,
    /// The first marker after SOT.
    pub header: usize,
    pub end: usize,
    /// Its share of [`Header::packed_headers`].
    pub packed_headers: Range<usize>,
}

#[derive(Debug, Default)]
pub struct TileParts {
    /// By tile, and within a tile as in the file.
    parts: Vec<TilePart>,
    /// The first fault between them. The list still has all that could be found.
    pub damage: Option<Error>,
}

impl TileParts {
    /// Goes from each SOT marker to the next. `file` ends with the codestream.
    pub fn walk(file: &[u8], header: &Header) -> Self {
        let zeros = file.iter().rev().take_while(|&&byte| byte == 0).count();
        let mut walk = Walk { file, header, data_end: file.len() - zeros, packed_offset: 0 };
        let (mut found, mut offset) = (Self::default(), header.first_tile_part);
        // Whether data is missing shows in the tiles' packets, so EOC itself may be absent.
        while offset < walk.data_end && marker_at(file, offset).is_some_and(|marker| marker != EOC)
        {
            match walk.read_part(offset) {
                Ok((part, cut)) => {
                    // Some encoders write empty tile-parts, with or without SOD.
                    let stray_sod =
                        part.end == part.header && marker_at(file, part.end) == Some(SOD);
                    offset = part.end + 2 * usize::from(stray_sod);
                    found.parts.push(part);
                    found.damage = found.damage.or(cut);
                }
                Err(error) => {
                    found.damage.get_or_insert(error);
                    // Packets cannot hold this marker code, so the next one is another tile-part.
                    let next = file[offset + 1..].windows(4).position(|bytes| bytes == SOT_START);
                    let Some(gap) = next.filter(|_| header.packed_headers.is_empty()) else {
                        break;
                    };
                    offset += 1 + gap;
                }
            }
        }
        found.parts.sort_by_key(|part| part.tile);
        found
    }

    /// Reads the main header alone. `None` unless its TLM markers account for the whole codestream.
    pub fn listed(file: &[u8], header: &Header) -> Option<Self> {
        let mut tables: Vec<_> = header.tile_lengths.iter().map(|it| &file[it.clone()]).collect();
        if tables.is_empty() || !header.packed_headers.is_empty() {
            return None;
        }
        tables.sort_by_key(|table| table.first());
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let (mut parts, mut offset) = (Vec::new(), header.first_tile_part);
        for table in tables {
            let ([_, sizes], entries) = table.split_first_chunk()?;
            let (tile_bytes, length_bytes) = (usize::from(sizes >> 4 & 3), 2 << (sizes >> 6 & 1));
            for entry in entries.chunks_exact(tile_bytes + length_bytes) {
                let (tile, length) = entry.split_at(tile_bytes);
                let tile = u16::try_from(if tile.is_empty() { parts.len() } else { number(tile) });
                let (header, end) = (offset + SOT_BYTES, offset + number(length));
                parts.push(TilePart {
                    tile: tile.ok()?,
                    index: 0,
                    header,
                    end,
                    packed_headers: 0..0,
                });
                offset = Some(end).filter(|end| (header..=file.len()).contains(end))?;
            }
        }
        parts.sort_by_key(|part| part.tile);
        (marker_at(file, offset) == Some(EOC)).then_some(Self { parts, damage: None })
    }

    /// After damage, only those before the first that was lost.
    pub fn of(&self, tile: usize) -> &[TilePart] {
        let before = |end| self.parts.partition_point(|part| usize::from(part.tile) < end);
        let parts = &self.parts[before(tile)..before(tile + 1)];
        let after_gap = |(place, part): (usize, &TilePart)| usize::from(part.index) > place;
        let gap = self.damage.as_ref().and_then(|_| parts.iter().enumerate().position(after_gap));
        &parts[..gap.unwrap_or(parts.len())]
    }

    /// Those of a list from TLM markers, if the tile's own SOT markers bear it out.
    pub fn confirmed(&self, file: &[u8], tile: usize) -> Option<&[TilePart]> {
        let parts = self.of(tile);
        let agrees = |(index, part): (usize, &TilePart)| {
            let sot = &file[part.header - SOT_BYTES..part.header];
            let length = (part.end - part.header + SOT_BYTES) as u32;
            sot[..4] == SOT_START
                && sot[4..6] == part.tile.to_be_bytes()
                && sot[6..10] == length.to_be_bytes()
                && usize::from(sot[10]) == index
                && [0, parts.len()].contains(&sot[11].into())
        };
        (!parts.is_empty() && parts.iter().enumerate().all(agrees)).then_some(parts)
    }
}

struct Walk<'a> {
    file: &'a [u8],
    header: &'a Header,
    /// Only zeros follow.
    data_end: usize,
    packed_offset: usize,
}

impl Walk<'_> {
    /// With the tile-part comes an error if it is not all there.
    fn read_part(&mut self, start: usize) -> Result<(TilePart, Option<Error>)> {
        if marker_at(self.file, start) != Some(SOT) {
            return Err(Error::corrupt(start, "a tile-part does not start with SOT"));
        }
        let mut header = start;
        let mut sot = Segment::read(self.file, &mut header)?;
        let (tile, length, index) = (sot.u16()?, sot.u32()? as usize, sot.u8()?);
        let tiles = self.header.size.tile_grid().area();
        sot.require(u64::from(tile) < tiles, "names a tile outside the image")?;
        let stated_end = if length == 0 { self.file.len() } else { start.saturating_add(length) };
        sot.require(stated_end >= header, "gives a tile-part shorter than itself")?;
        let packed_headers = (self.next_packed_headers())
            .ok_or_else(|| Error::corrupt(start, "the PPM markers end before this tile-part"))?;

        // Empty packets are zeros too, but no zeros follow them in the place of EOC.
        let unfilled = stated_end.min(self.file.len()) > self.data_end + MAX_FINAL_ZEROS
            && (length == 0
                || self.file.len().checked_sub(stated_end).is_none_or(|after| after >= 2));
        let end =
            if unfilled { self.data_end.max(header) } else { stated_end.min(self.file.len()) };
        let cut = (length > 0 && end < stated_end).then(|| {
            Error::truncated(
                end,
                format_args!("tile {tile}, which lacks {} bytes", stated_end - end),
            )
        });
        Ok((TilePart { tile, index, header, end, packed_headers }, cut))
    }

    fn next_packed_headers(&mut self) -> Option<Range<usize>> {
        if self.header.packed_headers.is_empty() {
            return Some(0..0);
        }
        let (length, rest) =
            self.header.packed_headers[self.packed_offset..].split_first_chunk()?;
        let length = Some(u32::from_be_bytes(*length) as usize).filter(|&it| it <= rest.len())?;
        self.packed_offset += 4 + length;
        Some(self.packed_offset - length..self.packed_offset)
    }
}
