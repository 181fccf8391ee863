//! Where a codestream's tile-parts are: from their SOT markers, or from the TLM markers.

use std::ops::Range;

use super::header::Header;
use super::marker::{
    COM, EOC, PPM, PPT, SIZ, SOD, SOT, Segments, is_followed_by_codestream, read_marker,
    sets_parameters,
};
use super::quirks::{Quirk, Quirks};
use super::rect::Rect;
use crate::error::{Error, ErrorKind, Result};
use crate::io::{Input, OrDamage};
use crate::memory;

/// The marker and its length.
const SOT_START: [u8; 4] = [0xFF, 0x90, 0, 10];
const SOT_BYTES: usize = 12;
/// More zero bytes than this, from within the data to the end of the file, are not data: they are
/// space that a download reserved and never filled.
const MAX_FINAL_ZEROS: usize = 16;
/// A longer run of 0x00 or 0xFF between tile-parts may be a tile-part that was wiped.
const MAX_PADDING: usize = 64;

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
    /// The first fault that more tile-parts follow. The list still has all that could be found.
    pub damage: Option<Error>,
    end: End,
    pub quirks: Quirks,
    /// The whole COM segments that stand between tile-parts.
    pub(super) comments: Vec<Range<usize>>,
}

/// How the tile-parts end. That matters only to a request that finds packets missing.
#[derive(Debug, Clone, Default)]
pub(super) enum End {
    /// With EOC, so what is absent was never written.
    Closed,
    /// After a whole tile-part, without EOC.
    #[default]
    Open,
    /// With a cut or another fault.
    Broken(Error),
}

/// The tile-parts of one tile, with what the rest of the codestream says of any that it lacks.
#[derive(Clone, Copy)]
pub struct PartsOfTile<'a> {
    pub parts: &'a [TilePart],
    all: &'a TileParts,
}

impl TilePart {
    fn range(&self) -> Range<usize> {
        self.header - SOT_BYTES..self.end
    }
}

impl<'a> PartsOfTile<'a> {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The bytes of each, from its SOT marker on.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        self.parts.iter().map(TilePart::range)
    }

    pub fn byte_len(&self) -> u64 {
        self.ranges().map(|range| range.len() as u64).sum()
    }

    pub(super) fn end(&self) -> End {
        self.all.damage.clone().map_or_else(|| self.all.end.clone(), End::Broken)
    }

    /// Whether the numbers of the tile-parts show that one before the last is missing.
    pub(super) fn has_gap(&self) -> bool {
        first_after_gap(self.parts).is_some()
    }

    pub(super) fn without_parts(self) -> Self {
        Self { parts: &[], ..self }
    }
}

impl TileParts {
    /// Goes from each SOT marker to the next. `file` ends with the codestream.
    pub fn walk(file: Input, header: &Header) -> Result<Self> {
        let mut walk = Walk { file, header, data_end: data_end(file)?, packed_offset: 0 };
        let (mut found, mut offset) = (Self::default(), header.first_tile_part);
        // Whether data is missing shows in the tiles' packets, so EOC itself may be absent.
        while offset < walk.data_end
            && let Some(marker) = read_marker(file, offset)?
        {
            let next = match marker {
                EOC => {
                    found.close(file, offset)?;
                    break;
                }
                SOT => found.add_walked(&mut walk, offset),
                _ => found.skip_stray(file, marker, offset),
            };
            offset = match next.or_damage()? {
                Ok(next) => next,
                Err(fault) => {
                    let Some(next) = find_sot(file, offset + 1)? else {
                        let is_cut = fault.kind() == ErrorKind::Truncated;
                        found.quirks |= Quirk::BytesBetweenTileParts.when(!is_cut);
                        found.end = End::Broken(fault);
                        break;
                    };
                    found.damage.get_or_insert(fault);
                    // With a tile-part lost, the later ones cannot be matched to the PPM markers.
                    if !header.packed_headers.is_empty() {
                        break;
                    }
                    next
                }
            };
        }
        // A last tile-part whose length is 0, or too large, has EOC within it.
        if offset >= walk.data_end && read_marker(file, walk.data_end - 2)? == Some(EOC) {
            match found.end {
                End::Broken(_) => found.quirks |= Quirk::OverlongTilePart.when(true),
                _ => found.end = End::Closed,
            }
        }
        found.sort()?;
        Ok(found)
    }

    fn sort(&mut self) -> Result<()> {
        memory::expect(size_of_val(&self.parts[..]) as u64)?;
        self.parts.sort_by_key(|part| part.tile);
        Ok(())
    }

    fn close(&mut self, file: Input, eoc: usize) -> Result<()> {
        self.end = End::Closed;
        self.quirks |= Quirk::FurtherCodestreams.when(is_followed_by_codestream(file, eoc)?);
        Ok(())
    }

    /// Adds the tile-part at `start`, and returns where the next should be.
    fn add_walked(&mut self, walk: &mut Walk, start: usize) -> Result<usize> {
        let (part, cut) = walk.read_part(start)?;
        // Some encoders write empty tile-parts, with or without SOD.
        let stray_sod = part.end == part.header && read_marker(walk.file, part.end)? == Some(SOD);
        let next = part.end + 2 * usize::from(stray_sod);
        memory::push(&mut self.parts, part)?;
        if let Some(cut) = cut {
            self.end = End::Broken(cut);
        }
        Ok(next)
    }

    /// Passes the marker segment or the padding at `start`, and returns where it ends. Anything
    /// else is damage, and so is a segment that would bear on decoding.
    fn skip_stray(&mut self, file: Input, marker: u16, start: usize) -> Result<usize> {
        let no_sot = || Error::corrupt(start, "a tile-part does not start with SOT");
        if marker == COM {
            let end = Segments::one(file, start)?.end();
            memory::push(&mut self.comments, start..end)?;
            return Ok(end);
        }
        if sets_parameters(marker) || matches!(marker, SIZ | PPM | PPT) {
            return Err(no_sot());
        }
        let ahead = file.take(start, MAX_PADDING)?;
        let end = match ahead.iter().position(|byte| !matches!(byte, 0 | 0xFF)) {
            // The last 0xFF belongs to the next marker.
            Some(filled @ 2..) if ahead[filled - 1] == 0xFF => start + filled - 1,
            _ => Segments::one(file, start).or_damage()?.map_err(|_| no_sot())?.end(),
        };
        self.quirks |= Quirk::BytesBetweenTileParts.when(true);
        Ok(end)
    }

    /// Reads the main header alone. `None` unless its TLM markers account for the whole codestream.
    pub fn listed(file: Input, header: &Header) -> Result<Option<Self>> {
        if header.tile_lengths.is_empty() || !header.packed_headers.is_empty() {
            return Ok(None);
        }
        let tables = header.tile_lengths.iter().map(|table| file.get(table.clone()));
        let mut tables = tables.collect::<Result<Vec<_>>>()?;
        tables.sort_by_key(|table| table.first().copied());
        let (mut found, mut offset) = (Self::default(), header.first_tile_part);
        for table in tables {
            // An entry has two bytes at least.
            memory::reserve(&mut found.parts, table.len() / 2)?;
            let Some(end) = found.add_listed(&table, offset, file.len()) else { return Ok(None) };
            offset = end;
        }
        found.sort()?;
        // Lengths that leave just the room for EOC are not worth a round trip to look at it.
        let ends_there = file.remoteness().is_some() && offset + size_of_val(&EOC) == file.len();
        if !ends_there && read_marker(file, offset)? != Some(EOC) {
            return Ok(None);
        }
        found.close(file, offset)?;
        Ok(Some(found))
    }

    /// Adds the tile-parts of one TLM marker, the first at `offset`, and returns where they end.
    fn add_listed(&mut self, table: &[u8], mut offset: usize, file_end: usize) -> Option<usize> {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let ([_, sizes], entries) = table.split_first_chunk()?;
        let (tile_bytes, length_bytes) = (usize::from(sizes >> 4 & 3), 2 << (sizes >> 6 & 1));
        for entry in entries.chunks_exact(tile_bytes + length_bytes) {
            let (tile, length) = entry.split_at(tile_bytes);
            let tile = if tile.is_empty() { self.parts.len() } else { number(tile) };
            let (header, end) = (offset + SOT_BYTES, offset + number(length));
            let tile = u16::try_from(tile).ok()?;
            self.parts.push(TilePart { tile, index: 0, header, end, packed_headers: 0..0 });
            offset = Some(end).filter(|end| (header..=file_end).contains(end))?;
        }
        Some(offset)
    }

    /// After damage, only those before the first that was lost.
    pub fn of(&self, tile: usize) -> PartsOfTile<'_> {
        let before = |end| self.parts.partition_point(|part| usize::from(part.tile) < end);
        let parts = &self.parts[before(tile)..before(tile + 1)];
        let gap = self.damage.as_ref().and_then(|_| first_after_gap(parts));
        PartsOfTile { parts: &parts[..gap.unwrap_or(parts.len())], all: self }
    }

    pub(super) fn all_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.parts.iter().map(TilePart::range)
    }

    /// The ranges, in file order, that make a codestream of these cells of the tile grid alone. The
    /// comments between tile-parts go with the first tile.
    pub fn excerpt(&self, header: &Header, tiles: Rect) -> Vec<Range<usize>> {
        let numbers = tiles.points().map(|cell| header.size.tile_grid().index_of(cell));
        let mut ranges = Vec::from_iter(numbers.flat_map(|tile| self.of(tile).ranges()));
        ranges.push(header.range.start..header.first_tile_part);
        if [tiles.x0, tiles.y0] == [0, 0] {
            ranges.extend_from_slice(&self.comments);
        }
        ranges.sort_unstable_by_key(|range| range.start);
        ranges
    }

    /// Those of a list from TLM markers, if the tile's own SOT markers bear it out.
    pub fn confirmed(&self, file: Input, tile: usize) -> Result<Option<PartsOfTile<'_>>> {
        let own @ PartsOfTile { parts, .. } = self.of(tile);
        for (index, part) in parts.iter().enumerate() {
            let sot = file.take(part.header - SOT_BYTES, SOT_BYTES)?;
            let length = (part.end - part.header + SOT_BYTES) as u32;
            let agrees = sot[..4] == SOT_START
                && sot[4..6] == part.tile.to_be_bytes()
                && sot[6..10] == length.to_be_bytes()
                && usize::from(sot[10]) == index
                && [0, parts.len()].contains(&sot[11].into());
            if !agrees {
                return Ok(None);
            }
        }
        Ok((!parts.is_empty()).then_some(own))
    }
}

fn first_after_gap(parts: &[TilePart]) -> Option<usize> {
    parts.iter().enumerate().position(|(place, part)| usize::from(part.index) > place)
}

/// Where the zeros start that the file ends with.
fn data_end(file: Input) -> Result<usize> {
    const LONGEST_STEP: usize = 1 << 20;
    let (mut end, mut step) = (file.len(), MAX_FINAL_ZEROS);
    while end > 0 {
        let start = end.saturating_sub(step);
        if let Some(last) = file.get(start..end)?.iter().rposition(|&byte| byte != 0) {
            return Ok(start + last + 1);
        }
        (end, step) = (start, LONGEST_STEP.min(16 * step));
    }
    Ok(0)
}

/// The next SOT marker from `offset` on. Packets cannot hold its code, so it starts a tile-part.
fn find_sot(file: Input, mut offset: usize) -> Result<Option<usize>> {
    loop {
        let bytes = file.at_least(SOT_START.len(), offset..file.len())?;
        if bytes.len() < SOT_START.len() {
            return Ok(None);
        }
        if let Some(place) = bytes.windows(SOT_START.len()).position(|it| it == SOT_START) {
            return Ok(Some(offset + place));
        }
        offset += bytes.len() - (SOT_START.len() - 1);
    }
}

struct Walk<'a> {
    file: Input<'a>,
    header: &'a Header,
    /// Only zeros follow.
    data_end: usize,
    packed_offset: usize,
}

impl Walk<'_> {
    /// With the tile-part comes an error if it is not all there.
    fn read_part(&mut self, start: usize) -> Result<(TilePart, Option<Error>)> {
        let segments = Segments::one(self.file, start)?;
        let (mut sot, header) = (segments.first()?, segments.end());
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
