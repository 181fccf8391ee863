//! Working memory for vector code.

use std::ops::{Deref, DerefMut};

use bytemuck::Zeroable;

use crate::error::Result;
use crate::memory;

const CACHE_LINE: usize = 64;

/// A slice that starts on a cache line, so that no aligned vector in it straddles two.
#[derive(Default)]
pub struct Scratch<T> {
    memory: Vec<T>,
    start: usize,
}

impl<T: Zeroable> Scratch<T> {
    /// The first `length` values. If the buffer has to grow, its contents are lost.
    #[inline]
    pub fn at_least(&mut self, length: usize) -> Result<&mut [T]> {
        if self.len() < length {
            // Free the old memory first, so that the new allocation can reuse it.
            (self.memory, self.start) = (Vec::new(), 0);
            self.take_over(memory::zeroed(length + CACHE_LINE / size_of::<T>())?);
        }
        Ok(&mut self[..length])
    }

    /// Like [`at_least`](Self::at_least), but without an error for lack of memory. It is for a few
    /// rows of a window, which are small whatever the input is.
    #[inline]
    pub fn rows(&mut self, length: usize) -> &mut [T] {
        if self.len() < length {
            self.take_over(bytemuck::zeroed_vec(length + CACHE_LINE / size_of::<T>()));
        }
        &mut self[..length]
    }

    fn take_over(&mut self, memory: Vec<T>) {
        self.start = memory.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        self.memory = memory;
    }
}

impl<T> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.memory[self.start..]
    }
}

impl<T> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.memory[self.start..]
    }
}

/// Grows `states` until it has one for each of `threads` threads.
pub fn grow_states<S: Default>(states: &mut Vec<S>, threads: usize) -> Result<()> {
    /// An upper bound on the memory that the block coders of one thread take.
    const BYTES_PER_STATE: u64 = 512 << 10;
    while states.len() < threads {
        memory::expect(BYTES_PER_STATE)?;
        states.push(S::default());
    }
    Ok(())
}

/// Starts fetching `bytes` bytes from `start` into the cache. The addresses need not be valid.
#[inline(always)]
pub fn prefetch<T>(start: *const T, bytes: usize) {
    (0..bytes)
        .step_by(CACHE_LINE)
        .for_each(|offset| prefetch_line(start.wrapping_byte_add(offset)));
}

/// Like [`prefetch`], for memory that will be written. If another processor has read a line, an
/// ordinary prefetch would only share it, and the write would still have to wait.
#[inline(always)]
pub fn prefetch_to_write<T>(start: *const T, bytes: usize) {
    for offset in (0..bytes).step_by(CACHE_LINE) {
        let address = start.wrapping_byte_add(offset);
        // SAFETY: as for any prefetch. Processors without this one take it as no operation.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
        };
        #[cfg(not(target_arch = "x86_64"))]
        let _ = address;
    }
}

#[inline(always)]
pub fn prefetch_line<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: a prefetch reads nothing that the program can see, and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
