//! Packet headers: which passes each code-block gains, and where their bytes are.

use super::geometry::TileGeometry;
use super::header_bits::HeaderBits;
use super::progression::Precinct;
use super::tag_tree::{Node, TagTree};

/// More than any M_b plus ROI shift.
const TOO_MANY_PLANES: u16 = 37 + 255 + 1;

/// What is wrong with a packet header.
pub type Fault = &'static str;

/// What the packets say of one code-block: the last HT set that has a cleanup segment.
#[derive(Debug, Clone, Copy, Default)]
pub struct Block {
    /// File offsets of the cleanup segment, and of the refinement segment's pieces: it has two
    /// when SigProp and MagRef come in different layers.
    pub offsets: [u64; 3],
    pub lengths: [u16; 3],
    /// The passes of that set: 0 if there is none.
    pub set_passes: u8,
    /// Placeholder sets and others that came before it.
    pub earlier_sets: u16,
    pub zero_planes: u16,
    passes_seen: u16,
    /// Lblock, or 0 before the block's first inclusion.
    length_bits: u8,
    past_placeholders: bool,
}

/// Consecutive passes of one block, with one length in a packet header.
struct Contribution {
    block: usize,
    first_pass: u16,
    passes: u8,
    length: u16,
}

/// The state that a tile's packet headers build on.
pub struct PacketReader<'a> {
    geometry: &'a TileGeometry,
    pub blocks: Vec<Block>,
    nodes: Vec<Node>,
    /// Where each precinct's tag trees start in `nodes`, once it has had data.
    trees: Vec<Option<u32>>,
    contributions: Vec<Contribution>,
}

impl<'a> PacketReader<'a> {
    pub fn new(geometry: &'a TileGeometry) -> Self {
        Self {
            geometry,
            blocks: vec![Block::default(); geometry.block_count],
            nodes: Vec::new(),
            trees: vec![None; geometry.precinct_count],
            contributions: Vec::new(),
        }
    }

    /// Reads a packet's header and returns the length of its body.
    pub fn read_header(
        &mut self,
        precinct: &Precinct,
        layer: u16,
        bits: &mut HeaderBits,
    ) -> Result<usize, Fault> {
        self.contributions.clear();
        if !bits.bit() {
            return Ok(0);
        }
        let resolution = &self.geometry.resolutions[precinct.resolution as usize];
        let first_node = &mut self.trees[precinct.number as usize];
        let mut next_node = *first_node.get_or_insert(self.nodes.len() as u32) as usize;
        for band in &self.geometry.bands[resolution.bands.clone()] {
            let cells = band.blocks_in(resolution, precinct.cell);
            if cells.is_empty() {
                continue;
            }
            let tree = TagTree::new(cells.width(), cells.height());
            let both_trees = next_node..next_node + 2 * tree.node_count;
            next_node = both_trees.end;
            self.nodes.resize(self.nodes.len().max(next_node), Node::default());
            let (inclusion, planes) = self.nodes[both_trees].split_at_mut(tree.node_count);
            for y in 0..cells.height() {
                let first_in_row = band.block_number([cells.x0, cells.y0 + y]);
                for x in 0..cells.width() {
                    let number = first_in_row + x as usize;
                    let block = &mut self.blocks[number];
                    if block.length_bits == 0 {
                        if tree.read(inclusion, [x, y], layer + 1, bits).is_none() {
                            continue;
                        }
                        block.zero_planes = (tree.read(planes, [x, y], TOO_MANY_PLANES, bits))
                            .ok_or("skips more bit-planes than a block can have")?;
                        block.length_bits = 3;
                    } else if !bits.bit() {
                        continue;
                    }
                    block.read_lengths(number, bits, &mut self.contributions)?;
                }
            }
        }
        Ok(self.contributions.iter().map(|each| usize::from(each.length)).sum())
    }

    /// Gives the blocks their shares of the last header's body, which starts at `offset`.
    pub fn accept_body(&mut self, mut offset: u64) {
        for &Contribution { block, first_pass, passes, length } in &self.contributions {
            let block = &mut self.blocks[block];
            let (set, piece) = (first_pass / 3, usize::from(first_pass % 3));
            if piece == 0 && length > 0 {
                (block.earlier_sets, block.set_passes) = (set, 1);
                (block.offsets, block.lengths) = ([offset, 0, 0], [length, 0, 0]);
            } else if piece > 0 && set == block.earlier_sets {
                block.set_passes += passes;
                (block.offsets[piece], block.lengths[piece]) = (offset, length);
            }
            offset += u64::from(length);
        }
    }
}

impl Block {
    #[inline]
    fn read_lengths(
        &mut self,
        block: usize,
        bits: &mut HeaderBits,
        contributions: &mut Vec<Contribution>,
    ) -> Result<(), Fault> {
        let mut pass = self.passes_seen;
        let end = pass + read_pass_count(bits);
        if end > 3 * TOO_MANY_PLANES {
            return Err("gives a block more passes than it can have");
        }
        self.passes_seen = end;
        while bits.bit() {
            self.length_bits += 1;
            if self.length_bits > 32 {
                return Err("gives an impossible segment length");
            }
        }
        let length_bits = u32::from(self.length_bits);
        let mut read_length = |bits: &mut HeaderBits, first_pass, passes, covered: u16| {
            let long = u64::from(bits.bits(covered.ilog2())) << length_bits;
            let length = u16::try_from(long | u64::from(bits.bits(length_bits)))
                .map_err(|_| "gives an HT segment of over 65,535 bytes")?;
            contributions.push(Contribution { block, first_pass, passes, length });
            Ok::<_, Fault>(length)
        };

        if !self.past_placeholders {
            // Only the last cleanup pass here can be the first real one, and its length stands
            // for the placeholders before it too. If it is 0, it stands for all the passes.
            let cleanup = (end - 1) / 3 * 3;
            let mut unread_bits = length_bits + (end - pass).ilog2();
            if cleanup >= pass {
                let covered = cleanup + 1 - pass;
                self.past_placeholders = read_length(bits, cleanup, 1, covered)? > 0;
                unread_bits -= length_bits + covered.ilog2();
            }
            if !self.past_placeholders {
                let half = unread_bits / 2;
                let empty = bits.bits(half) | bits.bits(unread_bits - half) == 0;
                return if empty { Ok(()) } else { Err("gives bytes to placeholder passes") };
            }
            pass = cleanup + 1;
        }
        while pass < end {
            let passes = if pass % 3 == 1 { (end - pass).min(2) } else { 1 };
            read_length(bits, pass, passes as u8, passes)?;
            pass += passes;
        }
        Ok(())
    }
}

#[inline]
fn read_pass_count(bits: &mut HeaderBits) -> u16 {
    let mut count = 1;
    for width in [1, 1, 2, 5] {
        let value = bits.bits(width);
        count += value;
        if value < (1 << width) - 1 {
            return count as u16;
        }
    }
    (count + bits.bits(7)) as u16
}
