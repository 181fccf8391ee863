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
    /// The first `length` values. All are lost if it has to grow.
    #[inline]
    pub fn at_least(&mut self, length: usize) -> Result<&mut [T]> {
        if self.len() < length {
            // The old memory goes first, so that the new can take its place.
            (self.memory, self.start) = (Vec::new(), 0);
            self.take_over(memory::zeroed(length + CACHE_LINE / size_of::<T>())?);
        }
        Ok(&mut self[..length])
    }

    /// The same for a few rows of a window, whose small size no input decides.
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

/// Gives `states` one for each of `threads` threads, unless it has as many already.
pub fn grow_states<S: Default>(states: &mut Vec<S>, threads: usize) -> Result<()> {
    /// More than the block coders of one thread take.
    const BYTES_PER_STATE: u64 = 512 << 10;
    while states.len() < threads {
        memory::expect(BYTES_PER_STATE)?;
        states.push(S::default());
    }
    Ok(())
}

/// Starts fetching `bytes` from `start` into the cache. They need not exist.
#[inline(always)]
pub fn prefetch<T>(start: *const T, bytes: usize) {
    (0..bytes)
        .step_by(CACHE_LINE)
        .for_each(|offset| prefetch_line(start.wrapping_byte_add(offset)));
}

/// The same for memory that will be written. If another processor has read it, a plain fetch would
/// only share it, and the write would still have to wait.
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
