//! The bytes of a tile's packets, across its tile-parts.

use std::ops::Range;

use super::geometry::TileGeometry;
use super::header_bits::HeaderBits;
use super::marker::{EOC, EPH, SOP, marker_at};
use super::packet::PacketReader;
use super::progression::Precinct;
use crate::error::{Error, Result};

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
    pub file: &'a [u8],
    pub tile: usize,
    pub geometry: &'a TileGeometry,
    pub bodies: &'a [Range<usize>],
    /// The headers, if PPM or PPT holds them.
    pub packed: &'a [u8],
    pub header_end_markers: bool,
    /// Later layers are read past, and their data left alone.
    pub layers: u16,
    pub cursor: Cursor,
}

impl PacketStream<'_> {
    fn rest(&self) -> &[u8] {
        &self.file[self.cursor.body.clone()]
    }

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
        if marker_at(self.rest(), 0) == Some(SOP) && self.rest().len() >= SOP_LENGTH {
            self.cursor.body.start += SOP_LENGTH;
        }
        let (Range { start, end }, tile) = (self.cursor.body.clone(), self.tile);
        let is_packed = !self.packed.is_empty();
        let bytes = if is_packed { &self.packed[self.cursor.packed_offset..] } else { self.rest() };
        if bytes.is_empty() || marker_at(bytes, 0) == Some(EOC) {
            return Err(lacks_packets(start, tile));
        }
        let damaged = |fault| Error::corrupt(start, format!("a packet of tile {tile} {fault}"));
        let overrun = || match end == self.file.len() {
            true => Error::truncated(end, format!("a packet of tile {tile}")),
            false => damaged("runs past the end of its tile-part"),
        };

        let mut bits = HeaderBits::new(bytes);
        let outcome = reader.read_header(self.geometry, precinct, layer, &mut bits);
        let mut header_length = bits.finish().ok_or_else(overrun)?;
        let body_length = outcome.map_err(damaged)?;
        if self.header_end_markers && marker_at(bytes, header_length) == Some(EPH) {
            header_length += 2;
        }
        let body = start + if is_packed { 0 } else { header_length };
        if layer < self.layers {
            reader.accept_body(body..end);
        }
        if body_length > end - body {
            return Err(overrun());
        }
        self.cursor.packed_offset += if is_packed { header_length } else { 0 };
        self.cursor.body.start = body + body_length;
        Ok(())
    }

    /// Data that no packet claims means that a header was misread. Padding does no harm.
    pub fn finish(&mut self) -> Result<()> {
        loop {
            self.skip_finished_parts();
            let rest = self.rest();
            if rest.is_empty() {
                return Ok(());
            }
            if marker_at(rest, 0) != Some(EOC) && rest.iter().any(|&byte| byte != 0 && byte != 0xFF)
            {
                let fault = format!("tile {} has data after its last packet", self.tile);
                return Err(Error::corrupt(self.cursor.body.start, fault));
            }
            self.cursor.body.start = self.cursor.body.end;
        }
    }
}

#[cold]
pub fn lacks_packets(offset: usize, tile: usize) -> Error {
    Error::truncated(offset, format!("tile {tile}, which lacks packets"))
}
