//! The index of one tile: its geometry, and where each code-block's bytes are. It is built from the
//! tile-part headers and the packets (T.800 A.3, B.9 and B.11).

use std::ops::Range;
use std::sync::Arc;

use super::block::Block;
use super::classic::Piece;
use super::divisions::TileDivisions;
use super::header::Header;
use super::marker::{self, PLT, PPT, SOD, Segments};
use super::packet::PacketReader;
use super::packet_stream::{Cursor, PacketStream, lacks_packets};
use super::packet_table::PacketTable;
use super::params::Params;
use super::quirks::{Quirk, Quirks};
use super::rect::Rect;
use super::tile_parts::{End, PartsOfTile};
use super::wanted::WantedPrecincts;
use crate::error::{Error, ErrorKind, Result};
use crate::io::{Input, OrDamage};
use crate::limits::WorkLimits;
use crate::memory;

/// The blocks that have been read of a tile. An *excerpt* has only those that one request needs.
#[derive(Debug)]
pub struct TileIndex {
    pub geometry: Arc<TileDivisions>,
    /// The blocks, subband by subband and row by row. An excerpt has only the wanted ones.
    pub blocks: Vec<Block>,
    /// The pieces of the Part 1 blocks' codeword segments.
    pub pieces: Vec<Piece>,
    /// The file ranges that hold the packets, one for each tile-part.
    pub bodies: Vec<Range<usize>>,
}

/// The outcome of reading the packets for one request.
pub struct Reading {
    pub lack: Option<Lack>,
    pub quirks: Quirks,
}

/// Describes packets that a request needs, but that are missing or damaged.
pub struct Lack {
    pub cause: Error,
    /// The number of precincts that lack packets.
    pub precincts: usize,
}

/// Reads a tile's packet headers as requests need them. What has been read is kept for later
/// requests.
#[derive(Debug)]
pub struct TileReader {
    tile: usize,
    pub geometry: Arc<TileDivisions>,
    /// The tile's own parameters, if its headers override any of the main header's.
    params: Option<Params>,
    bodies: Vec<Range<usize>>,
    packed_headers: Vec<u8>,
    /// The file ranges of the PLT markers' parameters. Emptied once building `table` has been
    /// considered.
    packet_lengths: Vec<Range<usize>>,
    table: Option<PacketTable>,
    /// The number of layers to read. The data of later layers is not recorded.
    layers: u16,
    packets: PacketReader,
    /// For each precinct, whether its first `layers` layers have been read. Empty as long as only
    /// whole tiles have been asked for.
    done: Vec<bool>,
    cursor: Cursor,
    /// The number of packets before the cursor. `None` once reading has reached the end or a fault.
    passed: Option<usize>,
    /// The number of precincts whose first packet has been read.
    begun: usize,
    /// The first fault that was met. What was read before the fault remains usable.
    failure: Option<Error>,
    /// Whether `failure` means only that the data ends between two packets.
    ran_out: bool,
    quirks: Quirks,
    /// How the codestream's tile-parts end.
    end: End,
    is_absent: bool,
    lacks_inner_part: bool,
}

impl TileReader {
    /// Reads the headers of a tile's `parts`. Damage in them is not an error here: it is recorded,
    /// and reported to a request that lacks packets because of it.
    pub fn new(
        file: Input,
        header: &Header,
        tile: usize,
        parts: PartsOfTile,
        layers: u16,
        limits: &WorkLimits,
    ) -> Result<Self> {
        match Self::from_headers(file, header, tile, parts, layers, limits) {
            Err(error) if error.kind() == ErrorKind::Corrupt && !parts.is_empty() => {
                let empty =
                    Self::from_headers(file, header, tile, parts.without_parts(), layers, limits)?;
                Ok(Self { failure: Some(error), is_absent: false, ..empty })
            }
            outcome => outcome,
        }
    }

    fn from_headers(
        file: Input,
        header: &Header,
        tile: usize,
        of_tile: PartsOfTile,
        layers: u16,
        limits: &WorkLimits,
    ) -> Result<Self> {
        let parts = of_tile.parts;
        let (mut headers, mut bodies, mut packed_headers) = (Vec::new(), Vec::new(), Vec::new());
        let mut failure = None;
        for part in parts.iter().filter(|part| part.header < part.end) {
            let own = Segments::until(file.up_to(part.end), part.header, SOD).or_damage()?;
            let Ok(own) = own.map_err(|error| failure = Some(error)) else { break };
            let from_main_header = &header.packed_headers[part.packed_headers.clone()];
            memory::append(&mut packed_headers, from_main_header)?;
            marker::join_packed_headers(&own, PPT, &mut packed_headers)?;
            memory::push(&mut bodies, own.end() + 2..part.end)?;
            if !own.is_empty() {
                if file.as_slice().is_none() {
                    limits.add_memory((own.end() - part.header) as u64)?;
                }
                memory::push(&mut headers, own)?;
            }
        }
        let mut segments = Vec::new();
        for segment in headers.iter().flat_map(Segments::iter) {
            memory::push(&mut segments, segment)?;
        }
        header.capabilities.check(header.size.components.len(), segments.iter().copied())?;
        super::non_linearity::check_tile(&segments, &header.size.components)?;
        // A tile that has no sample of any component needs no tile-part.
        let start = parts.first().map_or(header.range.end, |part| part.header);
        let overridden = header.params.overridden(&segments)?;
        let params = overridden.as_ref().unwrap_or(&header.params);
        let geometry = TileDivisions::of(header, overridden.as_ref(), tile, start, limits)?;

        let lengths = segments.iter().filter(|it| it.marker == PLT && packed_headers.is_empty());
        Ok(Self {
            tile,
            packets: PacketReader::default(),
            geometry,
            layers: layers.min(params.tile.layers),
            params: overridden,
            bodies,
            packet_lengths: lengths.map(|it| it.range()).collect(),
            packed_headers,
            table: None,
            done: Vec::new(),
            cursor: Cursor { body: start..start, ..Cursor::default() },
            passed: Some(0),
            begun: 0,
            failure,
            ran_out: false,
            quirks: Quirks::default(),
            end: of_tile.end(),
            is_absent: parts.is_empty(),
            lacks_inner_part: of_tile.has_gap(),
        })
    }

    /// Counts a cached tile against `limits`, just as reading it anew would.
    pub fn add_to(&self, header: &Header, limits: &WorkLimits) -> Result<()> {
        self.geometry.add_to(limits, self.params(header))
    }

    /// Fails if the tile has fewer bytes than the precincts that [`read`](Self::read) would need,
    /// each of which takes at least one. Reading would find that too, but only after listing the
    /// precincts, and a tiny header can declare a huge number of them.
    pub fn check_length(&self, header: &Header, blocks: Option<&[Rect]>) -> Result<()> {
        let bytes = self.bodies.iter().map(Range::len).sum::<usize>() + self.packed_headers.len();
        let has_all = self.params(header).progressions.is_empty();
        if has_all
            && bytes < self.geometry.precinct_count
            && blocks.is_none_or(|it| bytes < WantedPrecincts::new(&self.geometry, it).count())
        {
            return Err(self.cause_of_lack(header));
        }
        Ok(())
    }

    /// Reads at least the packets that hold `blocks`, which are cells of each subband's block
    /// partition. With `None`, reads all packets. Damage is reported in the result. An error means
    /// that input or memory failed, and the reader must not be used again.
    pub fn read(
        &mut self,
        file: Input,
        header: &Header,
        blocks: Option<&[Rect]>,
    ) -> Result<Reading> {
        if self.packets.blocks.is_empty() {
            self.packets = PacketReader::new(&self.geometry, self.params(header).tile.layers)?;
        }
        let Self { ref geometry, ref bodies, ref mut packets, ref mut done, ref mut table, .. } =
            *self;
        let params = self.params.as_ref().unwrap_or(&header.params);
        let mut stream = PacketStream {
            file,
            tile: self.tile,
            geometry,
            bodies,
            packed: &self.packed_headers,
            header_end_markers: params.tile.header_end_markers,
            layers: self.layers,
            cursor: self.cursor.clone(),
        };
        let wanted = blocks.map(|blocks| WantedPrecincts::new(geometry, blocks));
        let mut missing = geometry.precinct_count;
        if let Some(wanted) = &wanted {
            if done.is_empty() {
                *done = memory::zeroed(geometry.precinct_count)?;
            }
            let markers = std::mem::take(&mut self.packet_lengths);
            if !markers.is_empty() && wanted.count() < geometry.precinct_count {
                let markers = markers.into_iter().map(|marker| file.get(marker));
                let markers = markers.collect::<Result<Vec<_>>>()?;
                *table = PacketTable::new(&markers, bodies, geometry, params)?;
            }
            if let Some(listed) = table {
                if read_listed(listed, wanted, &mut stream, packets, done)? {
                    return Ok(self.reading(header, 0));
                }
                // Either the PLT lengths or a packet is wrong. Start again and read the packets in
                // sequence, which shows which.
                (*table, *packets) = (None, PacketReader::new(geometry, params.tile.layers)?);
                (stream.bodies, stream.cursor) = (bodies, self.cursor.clone());
                done.fill(false);
            }
            missing = wanted.numbers().filter(|&number| !done[number]).count();
        }

        if let Some(before) = self.passed.filter(|_| missing > 0 || wanted.is_none()) {
            let block_count =
                |cells: &[Rect]| cells.iter().map(|it| it.area() as usize).sum::<usize>();
            if before == 0
                && self.layers == params.tile.layers
                && blocks.is_none_or(|cells| geometry.block_count == block_count(cells))
            {
                file.expect(bodies.iter().cloned())?;
            }
            let (mut seen, mut stopped_at) = (0, None);
            let outcome = geometry.for_each_packet(params, |precinct, layer| {
                seen += 1;
                if seen <= before || stopped_at.is_some() {
                    return Ok(());
                }
                // Each call lists the packets from the start, which takes time too. So a reader that
                // resumes goes at least twice as far as it had come before.
                if missing == 0 && wanted.is_some() && seen > 2 * before {
                    stopped_at = Some(seen - 1);
                    return Ok(());
                }
                stream.read_packet(packets, precinct, layer)?;
                self.begun += usize::from(layer == 0);
                if layer + 1 == stream.layers {
                    missing -= usize::from(wanted.as_ref().is_none_or(|it| it.contains(precinct)));
                    done.get_mut(precinct.number as usize).into_iter().for_each(|it| *it = true);
                }
                Ok(())
            });
            match outcome.or_damage()? {
                Ok(()) if stopped_at.is_none() => self.quirks = stream.finish()?,
                Err(fault) if self.failure.is_none() => {
                    (self.failure, self.ran_out) = (Some(fault), stream.is_exhausted()?);
                }
                _ => {}
            }
            (self.passed, self.cursor) = (stopped_at, stream.cursor);
        }
        Ok(self.reading(header, missing))
    }

    /// The outcome of a request for which `missing` precincts could not be read in full.
    fn reading(&self, header: &Header, missing: usize) -> Reading {
        let is_closed = matches!(self.end, End::Closed) && !self.lacks_inner_part;
        // Progression changes need not cover every packet.
        let is_covered = is_closed && self.failure.is_none();
        // A writer may stop early, but each precinct has to have its first layer.
        let lacks_only_layers =
            is_closed && self.ran_out && self.begun == self.geometry.precinct_count;
        // If the codestream is also cut short or lacks a tile-part, bytes left over after the last
        // packet mean that packet headers were misread.
        let is_harmed = self.lacks_inner_part || matches!(self.end, End::Broken(_));
        let is_misread = is_harmed && self.quirks.has(Quirk::BytesAfterPackets);
        let lacks = missing > 0 && !is_covered && !lacks_only_layers || is_misread;
        Reading {
            lack: lacks.then(|| Lack { cause: self.cause_of_lack(header), precincts: missing }),
            quirks: self.quirks | Quirk::AbsentLayers.when(missing > 0 && lacks_only_layers),
        }
    }

    #[cold]
    fn cause_of_lack(&self, header: &Header) -> Error {
        let offset = self.bodies.last().map_or(header.range.end, |last| last.end);
        let tile = self.tile;
        match (&self.end, self.failure.as_ref().filter(|_| !self.ran_out)) {
            (End::Broken(fault), _) => fault.clone(),
            (End::Closed, _) if self.is_absent => {
                Error::corrupt(offset, format_args!("it lacks tile {tile}"))
            }
            (_, Some(fault)) => fault.clone(),
            (End::Closed, None) => {
                let cause =
                    format!("tile {tile} lacks packets, although the codestream has its end");
                Error::new(ErrorKind::Truncated, cause, "get an intact copy, or encode it again")
                    .at(offset)
            }
            (End::Open, None) => lacks_packets(offset, tile),
        }
    }

    pub fn params<'a>(&'a self, header: &'a Header) -> &'a Params {
        self.params.as_ref().unwrap_or(&header.params)
    }

    pub fn into_index(self) -> TileIndex {
        let Self { geometry, bodies, packets: PacketReader { blocks, pieces, .. }, .. } = self;
        TileIndex { geometry, blocks, pieces, bodies }
    }

    /// Copies the wanted blocks into an index of their own. `wanted` has cells of each subband's
    /// block partition.
    pub fn excerpt(&self, wanted: &[Rect]) -> Result<TileIndex> {
        let count = wanted.iter().map(|cells| cells.area() as usize).sum();
        let mut blocks = memory::with_capacity(count)?;
        for (band, cells) in self.geometry.bands.iter().zip(wanted) {
            for first in cells.rows().map(|row| band.block_number([cells.x0, row])) {
                blocks.extend_from_slice(&self.packets.blocks[first..][..cells.width() as usize]);
            }
        }
        let mut pieces = Vec::new();
        if !self.packets.pieces.is_empty() {
            for block in &mut blocks {
                block.move_pieces(&self.packets.pieces, &mut pieces)?;
            }
        }
        Ok(TileIndex {
            geometry: self.geometry.clone(),
            blocks,
            pieces,
            bodies: self.bodies.clone(),
        })
    }
}

/// Reads only the wanted packets, at the offsets that `table` gives. Returns false if a packet is
/// damaged, or is not as long as the table says.
fn read_listed(
    table: &PacketTable,
    wanted: &WantedPrecincts,
    stream: &mut PacketStream,
    packets: &mut PacketReader,
    done: &mut [bool],
) -> Result<bool> {
    let layers = usize::from(stream.layers);
    let unread = wanted.numbers().filter(|&number| !done[number]);
    let unread = unread.filter_map(|number| table.packets_of(number));
    stream.file.expect_headers(unread.flat_map(|(_, places)| places[..layers].iter().cloned()))?;

    stream.bodies = &[];
    for number in wanted.numbers() {
        if std::mem::replace(&mut done[number], true) {
            continue;
        }
        let Some((precinct, places)) = table.packets_of(number) else { return Ok(false) };
        for (layer, place) in (0..stream.layers).zip(places) {
            stream.cursor.body = place.clone();
            let outcome = stream.read_packet(packets, precinct, layer).or_damage()?;
            if outcome.is_err() || !stream.cursor.body.is_empty() {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
