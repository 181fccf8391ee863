//! Packet headers: which passes each code-block gains, and where their bytes are (T.800 B.10).

use std::num::NonZero;
use std::ops::Range;

use super::block::{Block, FIRST_LENGTH_BITS, Fault, Lengths, Share, TOO_MANY_PLANES};
use super::classic::Piece;
use super::geometry::{TileComponent, TileGeometry};
use super::header_bits::HeaderBits;
use super::params::{BlockCoder, Style};
use super::progression::Precinct;
use super::tag_tree::{NodePair, TagTrees, Tree};
use crate::error::Error;
use crate::memory;

/// Room for this many tag tree nodes and shares spares a small tile any further allocation.
const FIRST_CAPACITY: usize = 64;

/// The state that a tile's packet headers build on.
#[derive(Debug, Default)]
pub struct PacketReader {
    pub blocks: Vec<Block>,
    /// The pieces of the Part 1 blocks' codeword segments.
    pub pieces: Vec<Piece>,
    nodes: Vec<NodePair>,
    /// For each precinct that has had data, the index in `nodes` at which its tag trees start,
    /// plus 1. Empty if the tile has one layer, since no packet then needs the trees of an earlier
    /// one.
    trees: Vec<Option<NonZero<u32>>>,
    /// How the body of the packet whose header was read last is divided among its blocks.
    shares: Vec<Share>,
    may_have_pieces: bool,
}

impl PacketReader {
    pub fn new(geometry: &TileGeometry, layers: u16) -> Result<Self, Error> {
        let is_ht = |component: &TileComponent| component.style.block_coder() == BlockCoder::Ht;
        let reader = Self {
            blocks: memory::zeroed(geometry.block_count)?,
            pieces: Vec::new(),
            nodes: Vec::with_capacity(FIRST_CAPACITY),
            trees: memory::zeroed(if layers > 1 { geometry.precinct_count } else { 0 })?,
            shares: Vec::with_capacity(FIRST_CAPACITY),
            may_have_pieces: !geometry.components.iter().all(is_ht),
        };
        // The trees and the shares grow in the inner loops, where a fallible allocation would cost
        // too much. So check once that there is memory for the most that they can take.
        let bytes_per_block = 2 * (size_of::<NodePair>() + size_of::<Share>());
        memory::expect(geometry.block_count as u64 * bytes_per_block as u64)?;
        Ok(reader)
    }

    /// Reads a packet's header and returns the length of its body.
    pub fn read_header(
        &mut self,
        geometry: &TileGeometry,
        precinct: &Precinct,
        layer: u16,
        bits: &mut HeaderBits,
    ) -> Result<usize, Fault> {
        self.shares.clear();
        if !bits.bit() {
            return Ok(0);
        }
        let resolution = &geometry.resolutions[precinct.resolution as usize];
        let style = &geometry.components[usize::from(precinct.component)].style;
        let mut next_node = self.first_node(precinct);
        for band in &geometry.bands[resolution.bands.clone()] {
            let cells = match resolution.precincts.area() {
                1 => band.blocks,
                _ => band.blocks_in(resolution, precinct.cell),
            };
            if cells.is_empty() {
                continue;
            }
            let mut trees = TagTrees::new(cells.width(), cells.height());
            let nodes = next_node..next_node + trees.node_count;
            next_node = nodes.end;
            self.nodes.resize(self.nodes.len().max(next_node), NodePair::default());
            let mut y = 0;
            while y < cells.height() {
                trees.start_row(y);
                let first_block = band.block_number([cells.x0, cells.y0 + y]);
                let row = Row {
                    style,
                    trees: &trees,
                    nodes: &mut self.nodes[nodes.clone()],
                    first_block: first_block as u32,
                    blocks: &mut self.blocks[first_block..][..cells.width() as usize],
                    shares: &mut self.shares,
                };
                y = match (layer, style.block_coder()) {
                    (0, BlockCoder::Ht) => row.read_first_of_ht(bits).map(|()| y + 1),
                    _ => row.read(layer, bits).map(|level| after_node(y, level)),
                }?;
            }
        }
        Ok(self.shares.iter().map(Share::length).sum())
    }

    /// Gives the blocks their shares of the body of the packet whose header was read last. The body
    /// starts at the start of `there`. Shares that do not lie wholly in `there` are dropped.
    pub fn accept_body(&mut self, there: Range<usize>) -> Result<(), Error> {
        if self.may_have_pieces {
            memory::reserve(&mut self.pieces, self.shares.len())?;
        }
        let (mut offset, end) = (there.start as u64, there.end as u64);
        for share in &self.shares {
            match share {
                &Share::One(new) => {
                    if offset + u64::from(new.length) > end {
                        return Ok(());
                    }
                    self.blocks[new.block as usize].accept(new, offset, &mut self.pieces);
                    offset += u64::from(new.length);
                }
                Share::FirstSets { blocks, .. } => {
                    for block in &mut self.blocks[blocks.start as usize..blocks.end as usize] {
                        let Some(next) = block.accept_first_set(offset..end) else { return Ok(()) };
                        offset = next;
                    }
                }
            }
        }
        Ok(())
    }

    fn first_node(&mut self, precinct: &Precinct) -> usize {
        let Some(first) = self.trees.get_mut(precinct.number as usize) else {
            self.nodes.clear();
            return 0;
        };
        let after_the_others = NonZero::<u32>::MIN.saturating_add(self.nodes.len() as u32);
        first.get_or_insert(after_the_others).get() as usize - 1
    }
}

/// A row of a subband's code-blocks in one precinct.
struct Row<'a> {
    style: &'a Style,
    trees: &'a TagTrees,
    nodes: &'a mut [NodePair],
    /// The number in the tile of the first of `blocks`.
    first_block: u32,
    blocks: &'a mut [Block],
    shares: &'a mut Vec<Share>,
}

impl Row<'_> {
    /// A faster [`read`](Self::read) for HT blocks in the first layer. Most files have only that
    /// layer, so this loop takes most of the time that a large image needs before the GPU can start.
    #[inline(never)]
    fn read_first_of_ht(self, shared_bits: &mut HeaderBits) -> Result<(), Fault> {
        let Self { style, trees, nodes, first_block, blocks, shares } = self;
        let (mut run_start, end) = (first_block, first_block + blocks.len() as u32);
        let mut bits = *shared_bits;
        let mut run_length = 0;
        // Two neighbouring blocks share a parent node. Once the parent's value is known, the trees
        // need not be walked.
        let mut parent_planes = None;
        let mut outcome = Ok(());
        for (column, block) in (0..).zip(blocks) {
            if column % 2 == 0 || parent_planes.is_none() {
                parent_planes = trees.parent_planes(nodes, column);
            }
            let zero_planes = match parent_planes {
                Some(planes) => trees.read_first_below(planes, nodes, column, &mut bits),
                None => trees.read_first(nodes, column, &mut bits),
            };
            let Some(zero_planes) = zero_planes else { continue };
            outcome = include(block, zero_planes);
            if outcome.is_ok() {
                if let Some(length) = block.read_first_set(&mut bits) {
                    run_length += length as usize;
                    continue;
                }
                let number = first_block + column;
                end_run(run_start..number, run_length, shares);
                (run_start, run_length) = (number + 1, 0);
                outcome = bits.out_of_line(|bits| {
                    block.read_lengths(style, Lengths { block: number, bits, shares })
                });
            }
            if outcome.is_err() {
                break;
            }
        }
        end_run(run_start..end, run_length, shares);
        *shared_bits = bits;
        outcome
    }

    /// Reads the row's part of a packet header (T.800 B.10.4 to B.10.7). When one tag tree node
    /// excludes a group of blocks from the layer, the whole group is skipped, so that a packet's cost
    /// grows with its bits and not with its blocks.
    ///
    /// Returns the lowest tree level that the row reached. The other rows under the nodes of that
    /// level have nothing to read.
    fn read(self, layer: u16, bits: &mut HeaderBits) -> Result<usize, Fault> {
        let Self { style, trees, nodes, first_block, blocks, shares } = self;
        let (mut column, mut lowest) = (0, usize::MAX);
        while let Some(block) = blocks.get_mut(column as usize) {
            let left_out_at = if block.length_bits > 0 {
                (!bits.bit()).then_some(0)
            } else {
                trees.read(nodes, Tree::Inclusion, column, layer + 1, bits).err()
            };
            if left_out_at.is_none() {
                if block.length_bits == 0 {
                    include(block, trees.read_zero_planes(nodes, column, bits))?;
                }
                block.read_lengths(style, Lengths { block: first_block + column, bits, shares })?;
            }
            let level = left_out_at.unwrap_or(0);
            (column, lowest) = (after_node(column, level), lowest.min(level));
        }
        Ok(lowest)
    }
}

/// The first row or column after those that share a tag tree node of this level with `place`.
#[inline]
fn after_node(place: u32, level: usize) -> u32 {
    ((place >> level) + 1) << level
}

#[inline]
fn end_run(blocks: Range<u32>, length: usize, shares: &mut Vec<Share>) {
    if length > 0 {
        shares.push(Share::FirstSets { blocks, length });
    }
}

/// Notes a block's first inclusion.
#[inline(always)]
fn include(block: &mut Block, zero_planes: u16) -> Result<(), Fault> {
    if zero_planes >= TOO_MANY_PLANES {
        return Err("skips more bit-planes than a block can have");
    }
    (block.zero_planes, block.length_bits) = (zero_planes, FIRST_LENGTH_BITS);
    Ok(())
}
