//! Tag trees: a value for each code-block of a precinct, coded through the minima of 2×2 groups
//! (T.800 B.10.2).

use super::block::TOO_MANY_PLANES;
use super::header_bits::HeaderBits;

/// A precinct is at most 2^15 blocks across.
const MAX_DEPTH: usize = 16;

/// Each subband of a precinct has both trees, and they have the same shape.
#[derive(Clone, Copy)]
pub enum Tree {
    /// The first layer that includes a block.
    Inclusion,
    /// The number of a block's zero bit-planes.
    ZeroPlanes,
}

/// What the bits read so far say of a node's value.
#[derive(Debug, Clone, Copy, Default)]
#[repr(align(4))]
pub struct Node {
    at_least: u16,
    known: bool,
}

/// The nodes at the same position in the two [`Tree`]s.
pub type NodePair = [Node; 2];

/// The shape of the two trees. Their nodes lie in a separate slice, with the leaves first. The trees
/// are read a row of leaves at a time.
pub struct TagTrees {
    /// The first node and the width of each level.
    levels: [(u32, u32); MAX_DEPTH],
    /// For each level, the first node above the current row of leaves.
    row_starts: [u32; MAX_DEPTH],
    row: u32,
    depth: usize,
    pub node_count: usize,
}

impl TagTrees {
    #[inline]
    pub fn new(mut width: u32, mut height: u32) -> Self {
        let (levels, row_starts) = ([(0, 0); MAX_DEPTH], [0; MAX_DEPTH]);
        let mut trees = Self { levels, row_starts, row: 0, depth: 0, node_count: 0 };
        loop {
            trees.levels[trees.depth] = (trees.node_count as u32, width);
            trees.depth += 1;
            trees.node_count += (width * height) as usize;
            if width <= 1 && height <= 1 {
                return trees;
            }
            (width, height) = (width.div_ceil(2), height.div_ceil(2));
        }
    }

    #[inline]
    pub fn start_row(&mut self, row: u32) {
        self.row = row;
        for (level, &(first, width)) in self.levels[..self.depth].iter().enumerate() {
            self.row_starts[level] = first + (row >> level) * width;
        }
    }

    #[inline(always)]
    fn node(&self, level: usize, column: u32) -> usize {
        (self.row_starts[level % MAX_DEPTH] + (column >> level)) as usize
    }

    /// The zero bit-planes of a leaf's parent, if they are known.
    #[inline(always)]
    pub fn parent_planes(&self, nodes: &[NodePair], column: u32) -> Option<u16> {
        // In a tree of one leaf there is no parent. This then finds node 0, the leaf itself, whose
        // value is still unknown.
        let parent = nodes[self.node(1, column)][Tree::ZeroPlanes as usize];
        parent.known.then_some(parent.at_least)
    }

    /// A faster [`read_first`](Self::read_first), for a leaf whose parent's zero bit-planes are
    /// known.
    #[inline(always)]
    pub fn read_first_below(
        &self,
        parent_planes: u16,
        nodes: &mut [NodePair],
        column: u32,
        bits: &mut HeaderBits,
    ) -> Option<u16> {
        bits.refill();
        let window = bits.peek();
        if window >> 30 == 0b11 {
            bits.skip(2);
            return Some(parent_planes);
        }
        bits.skip(1);
        if window >> 31 == 0 {
            nodes[self.node(0, column)][Tree::Inclusion as usize].at_least = 1;
            return None;
        }
        let zeros = (window << 1).leading_zeros();
        let planes = parent_planes + zeros as u16;
        if zeros < 32 && planes < TOO_MANY_PLANES {
            bits.skip(zeros + 1);
            return Some(planes);
        }
        Some(bits.out_of_line(|bits| self.read_zero_planes(nodes, column, bits)))
    }

    /// Reads both trees for a leaf in a precinct's first packet. Returns `None` if the block is not
    /// included. Otherwise returns its zero bit-planes, or [`TOO_MANY_PLANES`] if they are impossibly
    /// many.
    ///
    /// This does what [`read`](Self::read) would, without searching for unread nodes. In a first
    /// packet, those are exactly the nodes that have this leaf in their top left corner.
    #[inline(always)]
    pub fn read_first(
        &self,
        nodes: &mut [NodePair],
        column: u32,
        bits: &mut HeaderBits,
    ) -> Option<u16> {
        const ROOT_PARENT: NodePair = [Node { at_least: 0, known: true }; 2];
        let corners = (column | self.row | 1 << MAX_DEPTH).trailing_zeros() as usize + 1;
        let (new_levels, [parent_inclusion, parent_planes]) = match corners < self.depth {
            true => (corners, nodes[self.node(corners, column)]),
            false => (self.depth, ROOT_PARENT),
        };
        if !parent_inclusion.known {
            return None;
        }
        bits.refill();
        // Most often, every new node of both trees has its parent's value, and so is coded as a
        // single 1 bit.
        if parent_planes.known && bits.peek().leading_ones() >= 2 * new_levels as u32 {
            bits.skip(2 * new_levels as u32);
            for level in 1..new_levels {
                nodes[self.node(level, column)] = [parent_inclusion, parent_planes];
            }
            return Some(parent_planes.at_least);
        }
        for level in (0..new_levels).rev() {
            let included = bits.bit();
            if level > 0 || !included {
                nodes[self.node(level, column)][Tree::Inclusion as usize] =
                    Node { at_least: (!included).into(), known: included };
            }
            if !included {
                return None;
            }
        }
        if parent_planes.known {
            let (mut level, mut planes) = (new_levels, parent_planes.at_least);
            while let Some(top_one) = bits.peek().checked_ilog2() {
                planes += 31 - top_one as u16;
                if planes >= TOO_MANY_PLANES {
                    break;
                }
                bits.skip(32 - top_one);
                level -= 1;
                if level == 0 {
                    return Some(planes);
                }
                nodes[self.node(level, column)][Tree::ZeroPlanes as usize] =
                    Node { at_least: planes, known: true };
            }
        }
        Some(bits.out_of_line(|bits| self.read_zero_planes(nodes, column, bits)))
    }

    /// Reads a block's zero bit-planes (T.800 B.10.5). Returns [`TOO_MANY_PLANES`] if they are
    /// impossibly many.
    #[inline(never)]
    pub fn read_zero_planes(
        &self,
        nodes: &mut [NodePair],
        column: u32,
        bits: &mut HeaderBits,
    ) -> u16 {
        self.read(nodes, Tree::ZeroPlanes, column, TOO_MANY_PLANES, bits).unwrap_or(TOO_MANY_PLANES)
    }

    /// Reads the value of a leaf of the current row, if it is below `threshold`. Otherwise the error
    /// is the level of the first node that was found to reach the threshold. All leaves under that
    /// node reach it too.
    #[inline(always)]
    pub fn read(
        &self,
        nodes: &mut [NodePair],
        tree: Tree,
        column: u32,
        threshold: u16,
        bits: &mut HeaderBits,
    ) -> Result<u16, usize> {
        // Nothing is left to read at or above a known node.
        let (mut unknown_levels, mut value) = (0, 0);
        while unknown_levels < self.depth {
            let node = nodes[self.node(unknown_levels, column)][tree as usize];
            if node.known {
                value = node.at_least;
                break;
            }
            unknown_levels += 1;
        }
        for level in (0..unknown_levels).rev() {
            let node = &mut nodes[self.node(level, column)][tree as usize];
            value = value.max(node.at_least);
            while value < threshold {
                let (window, left) = (bits.peek(), u32::from(threshold - value));
                let zeros = window.leading_zeros().min(left);
                let ends = zeros < left && window != 0;
                bits.skip(zeros + u32::from(ends));
                value += zeros as u16;
                if ends {
                    break;
                }
            }
            *node = Node { at_least: value, known: value < threshold };
            if !node.known {
                return Err(level);
            }
        }
        Ok(value)
    }
}
