//! Two-dimensional views of coefficient and pixel memory that threads share.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

use super::scratch::prefetch_to_write;

/// Memory of which several threads write different parts.
#[derive(Clone, Copy)]
pub struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for a `&mut [T]`, and users of `slice` and `block` promise not to overlap.
unsafe impl<T: Send> Send for Shared<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn new(memory: &'a mut [T]) -> Self {
        Self { start: memory.as_mut_ptr(), len: memory.len(), borrow: PhantomData }
    }

    /// # Safety
    /// Nothing else may use `range` while the slice lives.
    #[inline(always)]
    pub unsafe fn slice(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is within the memory, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

/// A read-only view of coefficients. Other threads may be writing rows that are not read through it.
#[derive(Clone, Copy)]
pub struct Readable<'a>(*const [u32], PhantomData<&'a [u32]>);

// SAFETY: it stands for a `&[u32]` of each row that is read.
unsafe impl Sync for Readable<'_> {}

impl<'a> Readable<'a> {
    pub fn new(memory: &'a [u32]) -> Self {
        Self(memory, PhantomData)
    }

    /// # Safety
    /// No row that is read through the view may be written while it lives.
    pub unsafe fn while_written(memory: Shared<'a, u32>) -> Self {
        Self(std::ptr::slice_from_raw_parts(memory.start, memory.len), PhantomData)
    }
}

/// A ring buffer for the rows of a subband. Only `rows` of them fit, and each later row replaces the
/// oldest. `offset` and `stride` count coefficients, whatever their size.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ring {
    pub offset: usize,
    pub stride: usize,
    pub rows: u32,
    /// The coordinates of the coefficient that is first kept at `offset`.
    pub origin: [u32; 2],
}

impl Ring {
    /// `length` coefficients of the row `y`, from column `x` on.
    #[inline]
    pub fn row<'a, T: Pod>(&self, memory: Readable<'a>, x: u32, y: u32, length: usize) -> &'a [T] {
        let row = self.offset + ((y - self.origin[1]) % self.rows) as usize * self.stride;
        let start = row + (x - self.origin[0]) as usize;
        let words = size_of::<T>() / size_of::<u32>();
        let (start, length) = (start * words, length * words);
        assert!(start + length <= memory.0.len());
        // SAFETY: that is within the memory, and the view's maker vouches that it is not written.
        let row = unsafe { std::slice::from_raw_parts(memory.0.cast::<u32>().add(start), length) };
        bytemuck::cast_slice(row)
    }
}

/// The rows of one code-block.
pub struct BlockRows<'a> {
    memory: Shared<'a, u32>,
    /// The offset of the block's first column in the ring's first row.
    offset: usize,
    stride: usize,
    ring_rows: usize,
    first_row: usize,
    width: usize,
    height: usize,
}

impl<'a> BlockRows<'a> {
    /// A view of the block of this `size` whose top left corner is at `corner`, relative to the
    /// ring's origin.
    ///
    /// # Safety
    /// Nothing else may use that part of the ring while the view lives.
    pub unsafe fn in_ring(
        memory: Shared<'a, u32>,
        ring: &Ring,
        corner: [u32; 2],
        size: [u16; 2],
    ) -> Self {
        let (offset, [width, height]) = (ring.offset + corner[0] as usize, size.map(usize::from));
        let (ring_rows, first_row) = (ring.rows as usize, (corner[1] % ring.rows) as usize);
        assert!(height <= ring_rows && corner[0] as usize + width <= ring.stride);
        Self { memory, offset, stride: ring.stride, ring_rows, first_row, width, height }
    }

    /// The same block in a ring of long coefficients. Its rows then have two words for each
    /// coefficient.
    pub fn of_long_coefficients(self) -> Self {
        Self { offset: 2 * self.offset, stride: 2 * self.stride, width: 2 * self.width, ..self }
    }

    /// A view of all of `memory`, as rows of `width` without gaps.
    pub fn packed(memory: &'a mut [u32], width: usize) -> Self {
        let height = memory.len() / width;
        let memory = Shared::new(memory);
        Self { memory, offset: 0, stride: width, ring_rows: height, first_row: 0, width, height }
    }

    /// Row `y` of the block, or an empty slice if `y` is below the block.
    #[inline(always)]
    pub fn row(&mut self, y: usize) -> &mut [u32] {
        // SAFETY: the view owns its rows, and lends one for as long as it is borrowed itself.
        unsafe { self.memory.slice(self.range(y)) }
    }

    /// The row `y` and the one after it.
    #[inline(always)]
    pub fn pair(&mut self, y: usize) -> [&mut [u32]; 2] {
        // Prefetch the same rows of the block on the right. It usually comes next, and its lines are
        // not in the cache.
        for row in [self.range(y), self.range(y + 1)] {
            prefetch_to_write(
                self.memory.start.wrapping_add(row.end),
                row.len() * size_of::<u32>(),
            );
        }
        // SAFETY: as in `row`. The block is no higher than the ring, so its rows do not overlap.
        unsafe { [self.memory.slice(self.range(y)), self.memory.slice(self.range(y + 1))] }
    }

    pub fn clear(&mut self) {
        (0..self.height).for_each(|y| self.row(y).fill(0));
    }

    #[inline(always)]
    fn range(&self, y: usize) -> Range<usize> {
        if y >= self.height {
            return 0..0;
        }
        let row = self.first_row + y;
        let start = self.offset + row.checked_sub(self.ring_rows).unwrap_or(row) * self.stride;
        start..start + self.width
    }
}
