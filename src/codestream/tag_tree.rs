//! Tag trees: a value for each code-block of a precinct, coded through the minima of 2×2 groups.

use super::header_bits::HeaderBits;

/// A precinct is at most 2^15 blocks across.
const MAX_DEPTH: usize = 16;

/// What has been said of a node's value.
#[derive(Debug, Clone, Copy, Default)]
pub struct Node {
    at_least: u16,
    known: bool,
}

/// The shape of a tree whose nodes lie in a slice, leaves first.
pub struct TagTree {
    /// The first node and the width of each level.
    levels: [(u32, u32); MAX_DEPTH],
    depth: usize,
    pub node_count: usize,
}

impl Node {
    #[inline]
    pub fn value(self) -> Option<u16> {
        self.known.then_some(self.at_least)
    }
}

impl TagTree {
    pub fn new(mut width: u32, mut height: u32) -> Self {
        let mut tree = Self { levels: [(0, 0); MAX_DEPTH], depth: 0, node_count: 0 };
        loop {
            tree.levels[tree.depth] = (tree.node_count as u32, width);
            tree.depth += 1;
            tree.node_count += (width * height) as usize;
            if width <= 1 && height <= 1 {
                return tree;
            }
            (width, height) = (width.div_ceil(2), height.div_ceil(2));
        }
    }

    #[inline]
    fn node(&self, level: usize, [x, y]: [u32; 2]) -> usize {
        let (first, width) = self.levels[level];
        (first + (y >> level) * width + (x >> level)) as usize
    }

    /// The number of levels whose node has `leaf` as its first, and the node above those.
    #[inline]
    pub fn first_visit(&self, leaf: [u32; 2]) -> Option<(usize, usize)> {
        let levels = (leaf[0] | leaf[1]).trailing_zeros() as usize + 1;
        (levels < self.depth).then(|| (levels, self.node(levels, leaf)))
    }

    /// Notes that the nodes of these `levels` over `leaf` have their `parent`'s value.
    #[inline]
    pub fn inherit(&self, nodes: &mut [Node], leaf: [u32; 2], levels: usize, parent: usize) {
        (1..levels).for_each(|level| nodes[self.node(level, leaf)] = nodes[parent]);
    }

    /// The value of a leaf, if it is below `threshold`.
    #[inline]
    pub fn read(
        &self,
        nodes: &mut [Node],
        leaf: [u32; 2],
        threshold: u16,
        bits: &mut HeaderBits,
    ) -> Option<u16> {
        // Nothing is left to read at or above a known node.
        let (mut unknown_levels, mut value) = (0, 0);
        while unknown_levels < self.depth {
            let node = nodes[self.node(unknown_levels, leaf)];
            if node.known {
                value = node.at_least;
                break;
            }
            unknown_levels += 1;
        }
        for level in (0..unknown_levels).rev() {
            let node = &mut nodes[self.node(level, leaf)];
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
                return None;
            }
        }
        Some(value)
    }
}
