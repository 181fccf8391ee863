//! Reads a tile's packets across its tile-parts, with any SOP and EPH markers and packed headers
//! (T.800 B.9, A.7.4, A.7.5 and A.8).

use std::cell::RefCell;
use std::ops::Range;

use super::geometry::TileGeometry;
use super::header_bits::HeaderBits;
use super::marker::{
    COM, EOC, EPH, SOP, Segments, is_followed_by_codestream, marker_at, read_marker,
};
use super::packet::PacketReader;
use super::progression::Precinct;
use super::quirks::{Quirk, Quirks};
use crate::error::{Error, Result};
use crate::io::{Bytes, Input, OrDamage};

const SOP_LENGTH: usize = 6;

/// Where the next packet is.
#[derive(Debug, Clone, Default)]
pub struct Cursor {
    /// What is left of the current tile-part.
    pub body: Range<usize>,
    pub next_body: usize,
    pub packed_offset: usize,
}

pub struct PacketStream<'a> {
    pub file: Input<'a>,
    pub tile: usize,
    pub geometry: &'a TileGeometry,
    pub bodies: &'a [Range<usize>],
    /// The packet headers, if PPM or PPT markers hold them. Otherwise empty.
    pub packed: &'a [u8],
    pub header_end_markers: bool,
    /// The number of layers to keep. The headers of later layers are read, but their data is skipped.
    pub layers: u16,
    pub cursor: Cursor,
}

impl PacketStream<'_> {
    fn skip_finished_parts(&mut self) {
        while self.cursor.body.is_empty()
            && let Some(next) = self.bodies.get(self.cursor.next_body)
        {
            self.cursor.body = next.clone();
            self.cursor.next_body += 1;
        }
    }

    pub fn read_packet(
        &mut self,
        reader: &mut PacketReader,
        precinct: &Precinct,
        layer: u16,
    ) -> Result<()> {
        self.skip_finished_parts();
        let mut at_hand = self.file.at_least(SOP_LENGTH, self.cursor.body.clone())?;
        if marker_at(&at_hand, 0) == Some(SOP) && at_hand.len() >= SOP_LENGTH {
            self.cursor.body.start += SOP_LENGTH;
            at_hand = self.file.at_least(SOP_LENGTH, self.cursor.body.clone())?;
        }
        let (Range { start, end }, tile) = (self.cursor.body.clone(), self.tile);
        let is_packed = !self.packed.is_empty();
        // The packet header starts the range `place` of `headers`. `bytes` is the part of that range
        // that is in memory already.
        let (headers, place, bytes) = match is_packed {
            true => {
                let place = self.cursor.packed_offset..self.packed.len();
                (Input::from(self.packed), place.clone(), &self.packed[place])
            }
            false => (self.file.up_to(end), start..end, &*at_hand),
        };
        if bytes.is_empty() || marker_at(bytes, 0) == Some(EOC) {
            return Err(lacks_packets(start, tile));
        }
        let damaged = |fault| Error::corrupt(start, format!("a packet of tile {tile} {fault}"));
        let overrun = || match end == self.file.len() {
            true => Error::truncated(end, format!("a packet of tile {tile}")),
            false => damaged("runs past the end of its tile-part"),
        };

        let later = RefCell::new(LaterBytes::of(headers));
        let later_byte = |position| later.borrow_mut().byte(place.start + position);
        let mut bits = HeaderBits::new(bytes, &later_byte);
        let outcome = reader.read_header(self.geometry, precinct, layer, &mut bits);
        let mut header_length = bits.finish();
        if let Some(failed_read) = later.into_inner().failed_read {
            return Err(failed_read);
        }
        if header_length > place.len() {
            return Err(overrun());
        }
        let body_length = outcome.map_err(damaged)?;
        if self.header_end_markers
            && read_marker(headers, place.start + header_length)? == Some(EPH)
        {
            header_length += 2;
        }
        let body = start + if is_packed { 0 } else { header_length };
        if layer < self.layers {
            reader.accept_body(body..end)?;
        }
        if body_length > end - body {
            return Err(overrun());
        }
        self.cursor.packed_offset += if is_packed { header_length } else { 0 };
        self.cursor.body.start = body + body_length;
        Ok(())
    }

    /// Whether nothing is left of the tile, so that its data ends between two packets.
    pub fn is_exhausted(&mut self) -> Result<bool> {
        self.skip_finished_parts();
        let Cursor { body, next_body, packed_offset } = &self.cursor;
        let at_end =
            body.is_empty() || read_marker(self.file.up_to(body.end), body.start)? == Some(EOC);
        Ok(at_end && *next_body == self.bodies.len() && *packed_offset == self.packed.len())
    }

    /// Checks what follows the last packet, and returns its quirks. Comments and padding are not
    /// reported.
    pub fn finish(&mut self) -> Result<Quirks> {
        let mut quirks = Quirks::default();
        loop {
            self.skip_finished_parts();
            let rest = self.cursor.body.clone();
            if rest.is_empty() {
                return Ok(quirks);
            }
            let file = self.file.up_to(rest.end);
            self.cursor.body.start = rest.end;
            let marker = read_marker(file, rest.start)?;
            if marker == Some(EOC) {
                let is_followed = is_followed_by_codestream(self.file, rest.start)?;
                quirks |= Quirk::FurtherCodestreams.when(is_followed);
            } else if marker == Some(COM)
                && let Ok(comment) = Segments::one(file, rest.start).or_damage()?
            {
                self.cursor.body.start = comment.end();
            } else {
                quirks |= Quirk::BytesAfterPackets.when(!is_padding(file, rest)?);
            }
        }
    }
}

/// Reads on through a packet header that is longer than the first read of it returned.
struct LaterBytes<'a> {
    file: Input<'a>,
    /// The bytes that were read last, and where they start.
    bytes: Bytes<'a>,
    start: usize,
    failed_read: Option<Error>,
}

impl<'a> LaterBytes<'a> {
    fn of(file: Input<'a>) -> Self {
        Self { file, bytes: Bytes::Borrowed(&[]), start: 0, failed_read: None }
    }

    /// Returns 0 past the end of the file, and for bytes that could not be read.
    fn byte(&mut self, offset: usize) -> u8 {
        if let Some(&byte) = self.bytes.get(offset.wrapping_sub(self.start)) {
            return byte;
        }
        if offset < self.file.len() && self.failed_read.is_none() {
            match self.file.at_least(1, offset..self.file.len()) {
                Ok(bytes) => {
                    (self.bytes, self.start) = (bytes, offset);
                    return self.bytes[0];
                }
                Err(error) => self.failed_read = Some(error),
            }
        }
        0
    }
}

fn is_padding(file: Input, mut range: Range<usize>) -> Result<bool> {
    while !range.is_empty() {
        let bytes = file.at_least(1, range.clone())?;
        if bytes.iter().any(|&byte| byte != 0 && byte != 0xFF) {
            return Ok(false);
        }
        range.start += bytes.len().max(1);
    }
    Ok(true)
}

#[cold]
pub fn lacks_packets(offset: usize, tile: usize) -> Error {
    Error::truncated(offset, format!("tile {tile}, which lacks packets"))
}
