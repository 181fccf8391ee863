//! Where each header and each coded block goes in a file, once the blocks' lengths are known.

use super::geometry::TileGeometry;
use super::header_writer::{self, MainHeader};
use super::marker::EOC;
use super::packet_writer::{PacketEntry, PacketWriter};
use super::params::Params;
use super::progression;
use crate::error::Result;

/// One tile, as one tile-part.
pub struct TileAssembly {
    number: u16,
    header: Vec<u8>,
    len: u32,
    packet_headers: Vec<u8>,
    /// The lengths of each packet's header and body.
    packets: Vec<(usize, usize)>,
    /// For each block, its place after the tile's header.
    places: Vec<u32>,
}

pub struct Assembly {
    /// All that comes before the first tile.
    head: Vec<u8>,
    tiles: Vec<TileAssembly>,
    pub len: usize,
}

impl TileAssembly {
    /// `markers` are whole segments for its header.
    pub fn new(
        tile: usize,
        geometry: &TileGeometry,
        params: &Params,
        blocks: &[impl PacketEntry],
        markers: &[u8],
        plt: bool,
    ) -> Result<Self> {
        let mut writer = PacketWriter::new(geometry, blocks);
        let (mut packets, mut end) = (Vec::with_capacity(geometry.precinct_count), 0);
        progression::for_each_packet(geometry, params, |precinct, _| {
            let (header, body) = writer.write(precinct, end);
            packets.push((header, body));
            end += header + body;
            Ok(())
        })?;
        let lengths: Vec<_> =
            packets.iter().filter(|_| plt).map(|(header, body)| header + body).collect();
        let (header, len) = header_writer::tile_header(tile, markers, end, &lengths)?;
        Ok(Self {
            number: tile as u16,
            header,
            len,
            packet_headers: writer.headers.bytes,
            packets,
            places: writer.places,
        })
    }
}

impl Assembly {
    /// `boxes` gives what goes before a codestream of a given length.
    pub fn new(
        header: &MainHeader,
        tiles: Vec<TileAssembly>,
        tlm: bool,
        boxes: impl FnOnce(usize) -> Vec<u8>,
    ) -> Self {
        let lengths: Vec<_> = tiles.iter().map(|tile| (tile.number, tile.len)).collect();
        let main = header_writer::main_header(header, tlm.then_some(&lengths));
        let after_main =
            lengths.iter().map(|&(_, length)| length as usize).sum::<usize>() + size_of_val(&EOC);
        let mut head = boxes(main.len() + after_main);
        head.extend(main);
        Self { len: head.len() + after_main, head, tiles }
    }

    /// The place in the file of each block, tile by tile.
    pub fn block_places(&self) -> impl Iterator<Item = usize> {
        self.tile_starts().flat_map(|(start, tile)| {
            tile.places.iter().map(move |&place| start + tile.header.len() + place as usize)
        })
    }

    /// Writes all of `file` but the blocks.
    pub fn write_headers(&self, file: &mut [u8]) {
        let mut write =
            |place: usize, bytes: &[u8]| file[place..][..bytes.len()].copy_from_slice(bytes);
        write(0, &self.head);
        for (start, tile) in self.tile_starts() {
            write(start, &tile.header);
            let (mut place, mut headers) = (start + tile.header.len(), &tile.packet_headers[..]);
            for &(header, body) in &tile.packets {
                write(place, &headers[..header]);
                (place, headers) = (place + header + body, &headers[header..]);
            }
        }
        write(self.len - size_of_val(&EOC), &EOC.to_be_bytes());
    }

    fn tile_starts(&self) -> impl Iterator<Item = (usize, &TileAssembly)> {
        self.tiles.iter().scan(self.head.len(), |next, tile| {
            Some((std::mem::replace(next, *next + tile.len as usize), tile))
        })
    }
}
