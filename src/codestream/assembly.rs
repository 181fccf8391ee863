//! Where each header and each coded block goes in a file, once the blocks' lengths are known
//! (T.800 A.3, B.11).

use super::geometry::TileGeometry;
use super::header_writer::{self, MainHeader};
use super::marker::EOC;
use super::packet_writer::{PacketEntry, PacketWriter, bands_of};
use super::params::Params;
use super::progression;
use crate::error::Result;
use crate::memory;
use crate::profile::{Activity, Region};
use crate::runtime::Workers;

/// Upper bounds on the memory that the packet headers, the PLT markers and the blocks' offsets take.
const BYTES_PER_BLOCK: usize = 32;
const BYTES_PER_PACKET: usize = 32;
/// With fewer blocks, writing the packet headers takes less time than waking other threads.
const LEAST_BLOCKS_FOR_THREADS: usize = 2048;
const LARGE_PACKET_BLOCKS: u64 = 64;

pub struct LargeHeader {
    precinct: u32,
    bytes: Vec<u8>,
}

/// One tile's tile-parts, which follow each other in the file.
pub struct TileAssembly {
    number: u16,
    parts: Vec<Part>,
    packet_headers: Vec<u8>,
    /// The lengths of each packet's header and body.
    packets: Vec<(usize, usize)>,
    /// Each block's offset, counted from the end of the first tile-part's header.
    places: Vec<u32>,
}

struct Part {
    header: Vec<u8>,
    packet_count: usize,
    len: u32,
}

/// How a tile's packets are divided into tile-parts, and whether PLT markers list their lengths.
#[derive(Clone, Copy, Default)]
pub struct TileLayout {
    pub plt: bool,
    /// Whether each resolution starts a tile-part. The packets have to be in order of resolution.
    pub part_per_resolution: bool,
}

pub struct Assembly {
    /// The boxes and the main header: everything before the first tile.
    head: Vec<u8>,
    tiles: Vec<TileAssembly>,
    pub len: usize,
}

impl TileAssembly {
    /// Writes the headers of the tile's large packets on several threads. Returns none if the tile is
    /// too small to gain from that.
    pub fn large_headers(
        geometry: &TileGeometry,
        params: &Params,
        blocks: &[impl PacketEntry + Sync],
        workers: &Workers,
        region: &Region,
    ) -> Result<Vec<LargeHeader>> {
        let mut precincts = Vec::new();
        if workers.count() > 1 && blocks.len() >= LEAST_BLOCKS_FOR_THREADS {
            memory::expect((BYTES_PER_BLOCK * blocks.len()) as u64)?;
            progression::for_each_packet(geometry, params, |precinct, _| {
                let count: u64 = bands_of(geometry, precinct).map(|(_, cells)| cells.area()).sum();
                precincts.extend((count >= LARGE_PACKET_BLOCKS).then_some(*precinct));
                Ok(())
            })?;
        }
        Ok(workers.map(region, &precincts, 1, |precinct, laps| {
            let bytes = PacketWriter::header_alone(geometry, blocks, precinct);
            laps.lap(Activity::Packetize);
            LargeHeader { precinct: precinct.number, bytes }
        }))
    }

    /// `markers` are whole marker segments to put in the first tile-part's header. `large_headers`
    /// are packet headers that have been written already, and may be empty.
    pub fn new(
        tile: usize,
        geometry: &TileGeometry,
        params: &Params,
        blocks: &[impl PacketEntry],
        mut large_headers: &[LargeHeader],
        markers: &[u8],
        layout: TileLayout,
    ) -> Result<Self> {
        let (mut packets, mut end) = (memory::with_capacity(geometry.precinct_count)?, 0);
        let bytes = BYTES_PER_BLOCK * blocks.len() + BYTES_PER_PACKET * geometry.precinct_count;
        memory::expect((bytes + markers.len()) as u64)?;
        let mut writer = PacketWriter::new(geometry, blocks);
        // For each tile-part after the first: the number of its first packet, and that packet's byte
        // offset among the tile's packets.
        let (mut splits, mut level) = (Vec::new(), None);
        progression::for_each_packet(geometry, params, |precinct, _| {
            let is_new = level.replace(precinct.level).is_some_and(|last| last != precinct.level);
            if layout.part_per_resolution && is_new {
                splits.push((packets.len(), end));
            }
            let ready = large_headers.first().filter(|it| it.precinct == precinct.number);
            large_headers = &large_headers[usize::from(ready.is_some())..];
            let (header, body) = writer.add(precinct, ready.map(|it| &it.bytes[..]), end);
            packets.push((header, body));
            end += header + body;
            Ok(())
        })?;

        let (mut parts, mut start) = (Vec::with_capacity(splits.len() + 1), (0, 0));
        for &next in splits.iter().chain(&[(packets.len(), end)]) {
            let own = packets[start.0..next.0].iter().filter(|_| layout.plt);
            let lengths = Vec::from_iter(own.map(|(header, body)| header + body));
            let markers = if parts.is_empty() { markers } else { &[] };
            let numbers = [parts.len(), splits.len() + 1].map(|number| number as u8);
            let (header, len) =
                header_writer::tile_header(tile, numbers, markers, next.1 - start.1, &lengths)?;
            parts.push(Part { header, packet_count: next.0 - start.0, len });
            start = next;
        }
        let mut places = writer.places;
        if !splits.is_empty() {
            let len = parts.iter().map(|part| u64::from(part.len)).sum::<u64>();
            u32::try_from(len).map_err(|_| header_writer::too_large(tile, "over 4 GiB"))?;
            for place in &mut places {
                let earlier = splits.partition_point(|split| split.1 <= *place as usize);
                *place +=
                    parts[1..][..earlier].iter().map(|it| it.header.len() as u32).sum::<u32>();
            }
        }
        let packet_headers = writer.headers.bytes;
        Ok(Self { number: tile as u16, parts, packet_headers, packets, places })
    }

    fn len(&self) -> usize {
        self.parts.iter().map(|part| part.len as usize).sum()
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
        let lengths: Vec<_> = tiles
            .iter()
            .flat_map(|tile| tile.parts.iter().map(|part| (tile.number, part.len)))
            .collect();
        let main = header_writer::main_header(header, tlm.then_some(&lengths));
        let after_main =
            lengths.iter().map(|&(_, length)| length as usize).sum::<usize>() + size_of_val(&EOC);
        let mut head = boxes(main.len() + after_main);
        head.extend(main);
        Self { len: head.len() + after_main, head, tiles }
    }

    /// The file offset of each block, tile by tile.
    pub fn block_places(&self) -> impl Iterator<Item = usize> {
        self.tile_starts().flat_map(|(start, tile)| {
            let first = start + tile.parts[0].header.len();
            tile.places.iter().map(move |&place| first + place as usize)
        })
    }

    /// Writes everything in `file` except the blocks' bytes.
    pub fn write_headers(&self, file: &mut [u8]) {
        let mut write =
            |place: usize, bytes: &[u8]| file[place..][..bytes.len()].copy_from_slice(bytes);
        write(0, &self.head);
        for (mut place, tile) in self.tile_starts() {
            let (mut packets, mut headers) = (tile.packets.iter(), &tile.packet_headers[..]);
            for part in &tile.parts {
                write(place, &part.header);
                place += part.header.len();
                for &(header, body) in packets.by_ref().take(part.packet_count) {
                    write(place, &headers[..header]);
                    (place, headers) = (place + header + body, &headers[header..]);
                }
            }
        }
        write(self.len - size_of_val(&EOC), &EOC.to_be_bytes());
    }

    fn tile_starts(&self) -> impl Iterator<Item = (usize, &TileAssembly)> {
        self.tiles.iter().scan(self.head.len(), |next, tile| {
            Some((std::mem::replace(next, *next + tile.len()), tile))
        })
    }
}
