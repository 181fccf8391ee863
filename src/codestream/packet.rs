//! Packet headers: which passes each code-block gains, and where their bytes are.

use std::num::NonZero;
use std::ops::Range;

use super::block::{Block, Contribution, FIRST_LENGTH_BITS, Fault, Lengths, TOO_MANY_PLANES};
use super::classic::Piece;
use super::geometry::TileGeometry;
use super::header_bits::HeaderBits;
use super::params::BlockCoder;
use super::progression::Precinct;
use super::tag_tree::{Node, TagTree};

/// More blocks than this in a subband of a precinct are given room only as they turn out to have data.
const USUAL_BLOCKS: u64 = 4096;

/// The state that a tile's packet headers build on.
#[derive(Debug, Default)]
pub struct PacketReader {
    pub blocks: Vec<Block>,
    /// Of the Part 1 blocks.
    pub pieces: Vec<Piece>,
    nodes: Vec<Node>,
    /// Where each precinct's tag trees start in `nodes`, counted from 1, once it has had data.
    trees: Vec<Option<NonZero<u32>>>,
    contributions: Vec<Contribution>,
}

impl PacketReader {
    pub fn new(geometry: &TileGeometry) -> Self {
        Self {
            // Fresh zero pages cost nothing until a packet speaks of their blocks.
            blocks: bytemuck::zeroed_vec(geometry.block_count),
            pieces: Vec::new(),
            nodes: Vec::new(),
            trees: vec![None; geometry.precinct_count],
            contributions: Vec::new(),
        }
    }

    /// Reads a packet's header and returns the length of its body.
    pub fn read_header(
        &mut self,
        geometry: &TileGeometry,
        precinct: &Precinct,
        layer: u16,
        bits: &mut HeaderBits,
    ) -> Result<usize, Fault> {
        self.contributions.clear();
        if !bits.bit() {
            return Ok(0);
        }
        let resolution = &geometry.resolutions[precinct.resolution as usize];
        let style = &geometry.components[usize::from(precinct.component)].style;
        let may_be_usual = layer == 0 && style.block_coder() == BlockCoder::Ht;
        let first_node = &mut self.trees[precinct.number as usize];
        let mut next_node = first_node
            .get_or_insert(NonZero::<u32>::MIN.saturating_add(self.nodes.len() as u32))
            .get() as usize
            - 1;
        for band in &geometry.bands[resolution.bands.clone()] {
            let cells = band.blocks_in(resolution, precinct.cell);
            if cells.is_empty() {
                continue;
            }
            let tree = TagTree::new(cells.width(), cells.height());
            let both_trees = next_node..next_node + 2 * tree.node_count;
            next_node = both_trees.end;
            self.nodes.resize(self.nodes.len().max(next_node), Node::default());
            self.contributions.reserve(cells.area().min(USUAL_BLOCKS) as usize);
            let (inclusion, planes) = self.nodes[both_trees].split_at_mut(tree.node_count);
            for y in 0..cells.height() {
                let first_in_row = band.block_number([cells.x0, cells.y0 + y]);
                for x in 0..cells.width() {
                    let number = first_in_row + x as usize;
                    let block = &mut self.blocks[number];
                    if may_be_usual
                        && let Some((levels, parent)) = tree.first_visit([x, y])
                        && let (Some(_), Some(zeros)) =
                            (inclusion[parent].value(), planes[parent].value())
                        && let Some(new) =
                            block.read_usual(number as u32, 2 * levels as u32, zeros, bits)
                    {
                        tree.inherit(inclusion, [x, y], levels, parent);
                        tree.inherit(planes, [x, y], levels, parent);
                        self.contributions.push(new);
                        continue;
                    }
                    if block.length_bits == 0 {
                        if tree.read(inclusion, [x, y], layer + 1, bits).is_none() {
                            continue;
                        }
                        block.zero_planes = (tree.read(planes, [x, y], TOO_MANY_PLANES, bits))
                            .ok_or("skips more bit-planes than a block can have")?;
                        block.length_bits = FIRST_LENGTH_BITS;
                    } else if !bits.bit() {
                        continue;
                    }
                    let contributions = &mut self.contributions;
                    block.read_lengths(
                        style,
                        Lengths { block: number as u32, bits, contributions },
                    )?;
                }
            }
        }
        Ok(self.contributions.iter().map(|each| each.length as usize).sum())
    }

    /// Gives the blocks their shares of the last header's body, as far as they lie wholly in `there`.
    pub fn accept_body(&mut self, there: Range<usize>) {
        let mut offset = there.start as u64;
        for &new in &self.contributions {
            if offset + u64::from(new.length) > there.end as u64 {
                return;
            }
            self.blocks[new.block as usize].accept(new, offset, &mut self.pieces);
            offset += u64::from(new.length);
        }
    }
}
