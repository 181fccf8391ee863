//! Rectangles on the standard's grids (T.800 B.2 to B.7).

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// The points with `x0 <= x < x1` and `y0 <= y < y1`. The ends are never below the starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Rect {
    pub x0: u32,
    pub y0: u32,
    pub x1: u32,
    pub y1: u32,
}

impl Rect {
    pub fn width(self) -> u32 {
        self.x1 - self.x0
    }

    pub fn height(self) -> u32 {
        self.y1 - self.y0
    }

    pub fn area(self) -> u64 {
        u64::from(self.width()) * u64::from(self.height())
    }

    pub fn is_empty(self) -> bool {
        self.x0 == self.x1 || self.y0 == self.y1
    }

    pub fn columns(self) -> Range<u32> {
        self.x0..self.x1
    }

    pub fn rows(self) -> Range<u32> {
        self.y0..self.y1
    }

    /// Every point, row by row.
    pub fn points(self) -> impl Iterator<Item = [u32; 2]> {
        self.rows().flat_map(move |y| self.columns().map(move |x| [x, y]))
    }

    /// The index of a point in [`points`](Self::points).
    pub fn index_of(self, [x, y]: [u32; 2]) -> usize {
        (y - self.y0) as usize * self.width() as usize + (x - self.x0) as usize
    }

    pub fn intersect(self, other: Self) -> Self {
        let (x0, y0) = (self.x0.max(other.x0), self.y0.max(other.y0));
        Self { x0, y0, x1: self.x1.min(other.x1).max(x0), y1: self.y1.min(other.y1).max(y0) }
    }

    /// The smallest rectangle that holds both.
    pub fn enclosing(self, other: Self) -> Self {
        let (x0, y0) = (self.x0.min(other.x0), self.y0.min(other.y0));
        Self { x0, y0, x1: self.x1.max(other.x1), y1: self.y1.max(other.y1) }
    }

    pub fn grown(self, margin: u32) -> Self {
        self.map(|start, _| start.saturating_sub(margin), |end, _| end.saturating_add(margin))
    }

    /// The same area on a grid that keeps every `step`-th point.
    pub fn subsampled(self, step: [u8; 2]) -> Self {
        self.map_all(|at, axis| at.div_ceil(step[axis].into()))
    }

    /// The same area after `levels` halvings.
    pub fn reduced(self, levels: u8) -> Self {
        self.map_all(|at, _| ceil_shift(at, levels))
    }

    /// The even (parity 0) or odd (parity 1) points along each axis, in the coordinates of the
    /// subband that they form.
    pub fn deinterleaved(self, parity: [u32; 2]) -> Self {
        self.map_all(|at, axis| at / 2 + (at & 1 & !parity[axis]))
    }

    /// The cells that this rectangle touches, in a partition into cells of `2^log2` points along each
    /// axis.
    pub fn cells(self, log2: [u8; 2]) -> Self {
        if self.is_empty() {
            return Self::default();
        }
        self.map(|start, axis| start >> log2[axis], |end, axis| ceil_shift(end, log2[axis]))
    }

    /// The points of these cells: the inverse of [`cells`](Self::cells).
    pub fn cell_points(self, log2: [u8; 2]) -> Self {
        self.map_all(|at, axis| (u64::from(at) << log2[axis]).min(u32::MAX.into()) as u32)
    }

    /// The points of one cell.
    pub fn cell([x, y]: [u32; 2], log2: [u8; 2]) -> Self {
        Self { x0: x, y0: y, x1: x + 1, y1: y + 1 }.cell_points(log2)
    }

    fn map_all(self, change: impl Fn(u32, usize) -> u32) -> Self {
        self.map(&change, &change)
    }

    fn map(self, start: impl Fn(u32, usize) -> u32, end: impl Fn(u32, usize) -> u32) -> Self {
        Self {
            x0: start(self.x0, 0),
            y0: start(self.y0, 1),
            x1: end(self.x1, 0),
            y1: end(self.y1, 1),
        }
    }
}

fn ceil_shift(value: u32, shift: u8) -> u32 {
    ((u64::from(value) + (1 << shift) - 1) >> shift) as u32
}
