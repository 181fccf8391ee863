//! Where a codestream's tile-parts are: from their SOT markers, or from the TLM markers (T.800 A.4.2,
//! A.7.1).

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

/// The first four bytes of an SOT segment: the marker and Lsot.
const SOT_START: [u8; 4] = [0xFF, 0x90, 0, 10];
const SOT_BYTES: usize = 12;
/// If a file ends with more zero bytes than this, and they begin inside a tile-part, they are taken
/// to be space that a download reserved and never filled.
const MAX_FINAL_ZEROS: usize = 16;
/// A longer run of 0x00 or 0xFF between tile-parts may be a tile-part that was wiped.
const MAX_PADDING: usize = 64;

/// Where one tile-part is.
#[derive(Debug, Clone)]
pub struct TilePart {
    pub tile: u16,
    /// Its number among those of its tile.
    pub index: u8,
    /// The file offset of the first marker after the SOT segment.
    pub header: usize,
    pub end: usize,
    /// Its share of [`Header::packed_headers`].
    pub packed_headers: Range<usize>,
}

#[derive(Debug, Default)]
pub struct TileParts {
    /// Sorted by tile, and within a tile in file order.
    parts: Vec<TilePart>,
    /// The first fault that has further tile-parts after it. `parts` still lists all that could be
    /// found.
    pub damage: Option<Error>,
    end: End,
    pub quirks: Quirks,
    /// The whole COM segments that stand between tile-parts.
    pub(super) comments: Vec<Range<usize>>,
}

/// How the sequence of tile-parts ends. This matters only to a request that finds packets missing.
#[derive(Debug, Clone, Default)]
pub(super) enum End {
    /// It ends with EOC, so any missing data was never written.
    Closed,
    /// It ends after a whole tile-part, without EOC.
    #[default]
    Open,
    /// It is cut short, or ends with another fault.
    Broken(Error),
}

/// The tile-parts of one tile. The list of all tile-parts comes along, to explain why any are
/// missing.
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

    /// The file range of each tile-part, from its SOT marker on.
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
    /// Finds the tile-parts by going from each SOT marker to the next. `file` has to end where the
    /// codestream does.
    pub fn walk(file: Input, header: &Header) -> Result<Self> {
        let mut walk = Walk { file, header, data_end: data_end(file)?, packed_offset: 0 };
        let (mut found, mut offset) = (Self::default(), header.first_tile_part);
        // A missing EOC is no fault in itself. The tiles' packets show whether data is missing.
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
        // If the last tile-part's length is 0 or too large, the walk has passed over EOC.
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

    /// Skips the marker segment or the padding at `start`, and returns where it ends. Anything else
    /// there is damage, and so is a segment that would affect decoding.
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

    /// Lists the tile-parts from the TLM markers, without visiting them. Returns `None` unless the
    /// markers account for the whole codestream.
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
        // In a remote file, lengths that leave exactly the room for EOC are trusted. Checking the
        // marker would cost a round trip.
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

    /// The tile-parts of one tile. In a damaged codestream, only those before the tile's first lost
    /// part.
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

    /// The tile-parts of one tile, in a list that was made from TLM markers. Returns `None` unless
    /// the tile's own SOT markers agree with the list.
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

/// The offset at which the file's trailing zeros start.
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

/// Finds the next SOT marker from `offset` on. Its code cannot occur inside packets, so a match
/// starts a tile-part.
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
    /// The offset from which the file has only zeros.
    data_end: usize,
    packed_offset: usize,
}

impl Walk<'_> {
    /// Reads the SOT segment at `start`. Returns the tile-part, and an error beside it if it is cut
    /// short.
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

        // Empty packets are zero bytes too. But a file that ends with empty packets has no further
        // zeros where EOC belongs, as an unfilled download does.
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
