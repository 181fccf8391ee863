//! Writes the packet headers of a codestream with one layer (T.800 B.10, T.814 B.2 and B.3).

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::geometry::{Band, TileGeometry};
use super::progression::Precinct;
use super::rect::Rect;

/// The value of a tag tree node under which no block has data.
const EMPTY: u8 = 0x7F;
/// Marks a node whose number of zero bit-planes has been written.
const SENT: u8 = 0x80;
const MAX_DEPTH: usize = 17;

/// The lengths of a block's segments. Without refinement, the cleanup pass ends at bit-plane 0. With
/// refinement, it ends at bit-plane 1, and SigProp and MagRef code bit-plane 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CodedBlock {
    pub cleanup: u16,
    pub refinement: u16,
}

impl CodedBlock {
    pub fn bytes(self) -> usize {
        usize::from(self.cleanup) + usize::from(self.refinement)
    }
}

/// A transcoded block. Unlike those of a [`CodedBlock`], its passes may end at any bit-plane.
#[derive(Debug, Clone, Copy, Default)]
pub struct RecodedBlock {
    pub lengths: CodedBlock,
    /// The number of zero bit-planes, which has to be below 127.
    pub zero_planes: u8,
    /// Whether its refinement segment, if it has one, holds MagRef as well as SigProp.
    pub has_magref: bool,
}

/// What a packet header says of a block.
pub trait PacketEntry: Copy {
    fn lengths(self) -> CodedBlock;
    fn zero_planes(self, band: &Band) -> u8;
    fn has_magref(self) -> bool;

    #[inline]
    fn has_data(self) -> bool {
        self.lengths().cleanup > 0
    }
}

impl PacketEntry for CodedBlock {
    #[inline]
    fn lengths(self) -> CodedBlock {
        self
    }

    #[inline]
    fn zero_planes(self, band: &Band) -> u8 {
        band.magnitude_bits - 1 - u8::from(self.refinement > 0)
    }

    #[inline]
    fn has_magref(self) -> bool {
        true
    }
}

impl PacketEntry for RecodedBlock {
    fn lengths(self) -> CodedBlock {
        self.lengths
    }

    fn zero_planes(self, _: &Band) -> u8 {
        self.zero_planes
    }

    fn has_magref(self) -> bool {
        self.has_magref
    }
}

/// Writes bits with the most significant first, and only 7 bits after a 0xFF byte (T.800 B.10.1). MEL
/// is packed in the same way (T.814 7.1.3).
#[derive(Default)]
pub struct StuffedBits {
    pub bytes: Vec<u8>,
    pending: u64,
    /// The number of bits in `pending`, including the stuffed bit if there is one.
    count: u32,
}

impl StuffedBits {
    /// Appends `count` bits, at most 48.
    #[inline]
    pub fn put(&mut self, bits: u64, count: u32) {
        if self.count + count > 56 {
            self.write_whole_bytes();
        }
        self.pending = self.pending << count | bits;
        self.count += count;
    }

    fn write_whole_bytes(&mut self) {
        let (mut bytes, mut length, mut pending, mut count) = ([0; 8], 0, self.pending, self.count);
        while count >= 8 {
            count -= 8;
            let byte = (pending >> count) as u8;
            pending &= (1 << count) - 1;
            count += u32::from(byte == 0xFF);
            bytes[length % 8] = byte;
            length += 1;
        }
        let end = self.bytes.len() + length;
        self.bytes.extend_from_slice(&bytes);
        self.bytes.truncate(end);
        (self.pending, self.count) = (pending, count);
    }

    /// Writes out the whole bytes. Returns the unfinished byte, padded with zeros, and how many of
    /// its bits are in use.
    pub fn take_partial(&mut self) -> (u8, u32) {
        self.write_whole_bytes();
        let count = std::mem::take(&mut self.count);
        ((std::mem::take(&mut self.pending) << (8 - count)) as u8, count)
    }
}

/// Collects a tile's packet headers, and works out where its blocks go.
pub struct PacketWriter<'a, B> {
    geometry: &'a TileGeometry,
    blocks: &'a [B],
    pub headers: StuffedBits,
    /// Each block's byte offset from the start of the tile's first packet.
    pub places: Vec<u32>,
    /// The smallest number of zero bit-planes under each tag tree node, leaves first.
    nodes: Vec<u8>,
}

impl<'a, B: PacketEntry> PacketWriter<'a, B> {
    pub fn new(geometry: &'a TileGeometry, blocks: &'a [B]) -> Self {
        let headers =
            StuffedBits { bytes: Vec::with_capacity(4 * blocks.len()), ..Default::default() };
        Self { geometry, blocks, headers, places: vec![0; blocks.len()], nodes: Vec::new() }
    }

    /// Writes one packet's header by itself. With one layer, it depends on no other packet.
    pub fn header_alone(
        geometry: &'a TileGeometry,
        blocks: &'a [B],
        precinct: &Precinct,
    ) -> Vec<u8> {
        let (headers, places, nodes) = Default::default();
        let mut writer = Self { geometry, blocks, headers, places, nodes };
        writer.write_header(precinct);
        writer.headers.bytes
    }

    /// Adds a packet that starts at `start`, and returns the lengths of its header and its body. If
    /// `header` is given, it is used in place of writing a new one.
    pub fn add(
        &mut self,
        precinct: &Precinct,
        header: Option<&[u8]>,
        start: usize,
    ) -> (usize, usize) {
        let before = self.headers.bytes.len();
        match header {
            Some(header) => self.headers.bytes.extend_from_slice(header),
            None => self.write_header(precinct),
        }
        let header = self.headers.bytes.len() - before;
        let mut end = start + header;
        for row in rows_of(self.geometry, precinct) {
            for (place, block) in self.places[row.clone()].iter_mut().zip(&self.blocks[row]) {
                *place = end as u32;
                end += block.lengths().bytes();
            }
        }
        (header, end - start - header)
    }

    fn write_header(&mut self, precinct: &Precinct) {
        let mut blocks = rows_of(self.geometry, precinct).flat_map(|row| &self.blocks[row]);
        let has_data = blocks.any(|block| block.has_data());
        self.headers.put(has_data.into(), 1);
        if has_data {
            bands_of(self.geometry, precinct)
                .for_each(|(band, cells)| self.write_band(band, cells));
        }
        if let (byte, 1..) = self.headers.take_partial() {
            self.headers.bytes.push(byte);
        }
    }

    fn write_band(&mut self, band: &Band, cells: Rect) {
        let (levels, depth) = self.build_tree(band, cells);
        let node = |level: usize, x: usize, y: usize| {
            levels[level].0 + (y >> level) * levels[level].1 + (x >> level)
        };
        for (y, row) in cells.rows().enumerate() {
            for (x, block) in self.blocks[row_of(band, cells, row)].iter().enumerate() {
                // Each node has one inclusion bit. It is written at the node's first block, and only
                // if the node's parent has data.
                let top = ((x | y).trailing_zeros() as usize).min(depth - 1);
                let parent = if top + 1 < depth { self.nodes[node(top + 1, x, y)] } else { 0 };
                if parent == EMPTY {
                    continue;
                }
                // Most blocks have as many zero bit-planes as their parent node, so all their tag
                // tree bits are ones.
                if block.has_data() && parent == self.nodes[node(0, x, y)] | SENT {
                    (1..=top).for_each(|level| self.nodes[node(level, x, y)] = parent);
                    self.headers.put((4 << (2 * top)) - 1, 2 * top as u32 + 2);
                    write_lengths(*block, &mut self.headers);
                    continue;
                }
                if !block.has_data() {
                    let included =
                        (0..=top).filter(|&level| self.nodes[node(level, x, y)] != EMPTY).count();
                    self.headers.put(((1 << included) - 1) << 1, included as u32 + 1);
                    continue;
                }
                let (mut bits, mut count) = ((2u64 << top) - 1, top as u32 + 1);
                let unsent = (1..depth)
                    .find(|&level| self.nodes[node(level, x, y)] & SENT != 0)
                    .unwrap_or(depth);
                let mut known =
                    if unsent < depth { self.nodes[node(unsent, x, y)] & !SENT } else { 0 };
                for level in (0..unsent).rev() {
                    let value = &mut self.nodes[node(level, x, y)];
                    let mut zeros = u32::from(*value - known);
                    if count + zeros > 16 {
                        self.headers.put(std::mem::take(&mut bits), std::mem::take(&mut count));
                        while zeros > 32 {
                            self.headers.put(0, 32);
                            zeros -= 32;
                        }
                    }
                    (bits, count, known) = (bits << (zeros + 1) | 1, count + zeros + 1, *value);
                    *value |= SENT;
                }
                self.headers.put(bits, count);
                write_lengths(*block, &mut self.headers);
            }
        }
    }

    /// Fills `nodes` with the tag tree of these blocks (T.800 B.10.2). Returns the first node and the
    /// width of each level, and the number of levels.
    fn build_tree(&mut self, band: &Band, cells: Rect) -> ([(usize, usize); MAX_DEPTH], usize) {
        let zero_planes =
            |block: &B| if block.has_data() { block.zero_planes(band) } else { EMPTY };
        self.nodes.clear();
        cells.rows().for_each(|y| {
            self.nodes.extend(self.blocks[row_of(band, cells, y)].iter().map(zero_planes))
        });
        let (mut levels, mut depth) = ([(0, cells.width() as usize); MAX_DEPTH], 1);
        while self.nodes.len() - levels[depth - 1].0 > 1 {
            let ((first, width), end) = (levels[depth - 1], self.nodes.len());
            let across = width.div_ceil(2);
            self.nodes.resize(end + across * ((end - first) / width).div_ceil(2), EMPTY);
            let (children, parents) = self.nodes[first..].split_at_mut(end - first);
            for (y, row) in children.chunks(width).enumerate() {
                let parents = &mut parents[y / 2 * across..][..across];
                let (pairs, odd) = row.as_chunks();
                for (parent, &[left, right]) in parents.iter_mut().zip(pairs) {
                    *parent = left.min(right).min(*parent);
                }
                odd.iter().for_each(|&last| parents[across - 1] = last.min(parents[across - 1]));
            }
            levels[depth] = (end, across);
            depth += 1;
        }
        (levels, depth)
    }
}

/// The subbands that have blocks in the precinct, each with the cells of those blocks.
pub fn bands_of<'a>(
    geometry: &'a TileGeometry,
    &Precinct { resolution, cell, .. }: &Precinct,
) -> impl Iterator<Item = (&'a Band, Rect)> + use<'a> {
    let resolution = &geometry.resolutions[resolution as usize];
    let bands = geometry.bands[resolution.bands.clone()].iter();
    bands
        .map(move |band| (band, band.blocks_in(resolution, cell)))
        .filter(|(_, cells)| !cells.is_empty())
}

fn rows_of<'a>(
    geometry: &'a TileGeometry,
    precinct: &Precinct,
) -> impl Iterator<Item = Range<usize>> + use<'a> {
    bands_of(geometry, precinct)
        .flat_map(|(band, cells)| cells.rows().map(move |y| row_of(band, cells, y)))
}

fn row_of(band: &Band, cells: Rect, y: u32) -> Range<usize> {
    let first = band.block_number([cells.x0, y]);
    first..first + cells.width() as usize
}

/// Writes a block's number of passes, its increase of Lblock, and its segments' lengths
/// (T.800 B.10.6, B.10.7).
#[inline]
fn write_lengths(block: impl PacketEntry, bits: &mut StuffedBits) {
    let CodedBlock { cleanup, refinement } = block.lengths();
    // A length that covers both refinement passes has one more bit.
    let extra = u32::from(block.has_magref());
    let width = 16 - (cleanup | refinement >> extra | 7).leading_zeros();
    let (passes, pass_bits) = match (refinement, block.has_magref()) {
        (0, _) => (0, 1),
        (_, false) => (0b10, 2),
        (_, true) => (0b1100, 4),
    };
    let growth = ((passes + 1) << (width - 3)) - 1;
    bits.put(growth << (1 + width) | u64::from(cleanup), pass_bits + 2 * width - 2);
    if refinement > 0 {
        bits.put(refinement.into(), width + extra);
    }
}
