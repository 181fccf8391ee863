//! The index of one tile: its geometry, and where each code-block's bytes are.

use std::ops::Range;

use super::block::Block;
use super::classic::Piece;
use super::geometry::TileGeometry;
use super::header::Header;
use super::header_bits::HeaderBits;
use super::marker::{self, EOC, EPH, PPT, SOD, SOP, Segment, marker_at};
use super::packet::PacketReader;
use super::params::Params;
use super::progression::{self, Precinct};
use crate::error::{Error, Result};
use crate::limits::WorkLimits;

const SOP_LENGTH: usize = 6;

#[derive(Debug, Clone)]
pub struct TileIndex {
    pub geometry: TileGeometry,
    pub colour_transform: bool,
    pub blocks: Vec<Block>,
    /// Of the Part 1 blocks.
    pub pieces: Vec<Piece>,
    /// The packets' places in the file, one range for each tile-part.
    pub bodies: Vec<Range<usize>>,
}

impl TileIndex {
    /// Reads a tile's headers and those of its packets, and notes the data of its first `layers`.
    pub fn read(
        file: &[u8],
        header: &Header,
        tile: usize,
        layers: u16,
        limits: &WorkLimits,
    ) -> Result<Self> {
        let (mut segments, mut bodies, mut packed) = (Vec::new(), Vec::new(), Vec::new());
        let parts = header.parts_of(tile);
        // A tile that has no sample of any component needs no tile-part.
        let start = parts.first().map_or(header.range.end, |part| part.header);
        for part in parts {
            let mut offset = part.header;
            let own = Segment::read_until(&file[..part.end], &mut offset, SOD)?;
            packed.extend_from_slice(&header.packed_headers[part.packed_headers.clone()]);
            marker::join_packed_headers(&own, PPT, &mut packed)?;
            segments.extend(own);
            bodies.push(offset + 2..part.end);
        }
        let overridden = header.params.overridden(&segments)?;
        let params = overridden.as_ref().unwrap_or(&header.params);
        check_colour_transform(params, header, start)?;

        limits.add_resolutions(
            params.components.iter().map(|c| u64::from(c.style.levels) + 1).sum(),
        )?;
        let geometry = TileGeometry::new(&header.size, params, tile, start)?;
        let runs = params.progressions.len().max(1);
        limits.add_cells(
            geometry.precinct_count,
            geometry.block_count,
            params.tile.layers,
            runs,
        )?;

        let mut stream = PacketStream {
            file,
            tile,
            body: start..start,
            later_bodies: bodies.iter(),
            packed: (!packed.is_empty()).then_some(&packed),
            header_end_markers: params.tile.header_end_markers,
        };
        let mut reader = PacketReader::new(&geometry);
        progression::for_each_packet(&geometry, params, |precinct, layer| {
            let body = stream.read_packet(&mut reader, &geometry, precinct, layer)?;
            if layer < layers {
                reader.accept_body(body as u64);
            }
            Ok(())
        })?;
        stream.finish()?;
        let colour_transform = params.tile.colour_transform && params.components.len() >= 3;
        Ok(Self {
            blocks: reader.blocks,
            pieces: reader.pieces,
            geometry,
            colour_transform,
            bodies,
        })
    }
}

fn check_colour_transform(params: &Params, header: &Header, offset: usize) -> Result<()> {
    if params.tile.colour_transform && params.components.len() >= 3 {
        let kind = |index: usize| {
            (header.size.components[index].subsampling, params.components[index].style.wavelet)
        };
        if kind(0) != kind(1) || kind(0) != kind(2) {
            let fault = "the colour transform joins components of different size or wavelet";
            return Err(Error::corrupt(offset, fault));
        }
    }
    Ok(())
}

/// The bytes of a tile's packets, across its tile-parts.
struct PacketStream<'a> {
    file: &'a [u8],
    tile: usize,
    /// What is left of the current tile-part.
    body: Range<usize>,
    later_bodies: std::slice::Iter<'a, Range<usize>>,
    /// What is left of the headers, if PPM or PPT holds them.
    packed: Option<&'a [u8]>,
    header_end_markers: bool,
}

impl PacketStream<'_> {
    fn rest(&self) -> &[u8] {
        &self.file[self.body.clone()]
    }

    fn skip_finished_parts(&mut self) {
        while self.body.is_empty()
            && let Some(next) = self.later_bodies.next()
        {
            self.body = next.clone();
        }
    }

    /// Returns the offset of the packet's body.
    fn read_packet(
        &mut self,
        reader: &mut PacketReader,
        geometry: &TileGeometry,
        precinct: &Precinct,
        layer: u16,
    ) -> Result<usize> {
        self.skip_finished_parts();
        if marker_at(self.rest(), 0) == Some(SOP) && self.body.len() >= SOP_LENGTH {
            self.body.start += SOP_LENGTH;
        }
        let (start, tile) = (self.body.start, self.tile);
        let bytes = self.packed.unwrap_or(&self.file[self.body.clone()]);
        if bytes.is_empty() || marker_at(bytes, 0) == Some(EOC) {
            return Err(Error::truncated(start, format!("tile {tile}, which lacks packets")));
        }
        let damaged = |fault| Error::corrupt(start, format!("a packet of tile {tile} {fault}"));
        let overrun = || match self.body.end == self.file.len() {
            true => Error::truncated(self.body.end, format!("a packet of tile {tile}")),
            false => damaged("runs past the end of its tile-part"),
        };

        let mut bits = HeaderBits::new(bytes);
        let outcome = reader.read_header(geometry, precinct, layer, &mut bits);
        let mut header_length = bits.finish().ok_or_else(overrun)?;
        let body_length = outcome.map_err(damaged)?;
        if self.header_end_markers && marker_at(bytes, header_length) == Some(EPH) {
            header_length += 2;
        }
        let body = start + if self.packed.is_some() { 0 } else { header_length };
        if body_length > self.body.end - body {
            return Err(overrun());
        }
        self.packed = self.packed.map(|packed| &packed[header_length..]);
        self.body.start = body + body_length;
        Ok(body)
    }

    /// Data that no packet claims means that a header was misread. Padding does no harm.
    fn finish(mut self) -> Result<()> {
        loop {
            self.skip_finished_parts();
            let rest = self.rest();
            if rest.is_empty() {
                return Ok(());
            }
            if marker_at(rest, 0) != Some(EOC) && rest.iter().any(|&byte| byte != 0 && byte != 0xFF)
            {
                let fault = format!("tile {} has data after its last packet", self.tile);
                return Err(Error::corrupt(self.body.start, fault));
            }
            self.body.start = self.body.end;
        }
    }
}
