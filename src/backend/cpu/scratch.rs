//! Working memory for vector code.

use std::ops::{Deref, DerefMut};

const CACHE_LINE: usize = 64;

/// A slice that starts on a cache line, so that no aligned vector in it straddles two.
#[derive(Default)]
pub struct Scratch<T> {
    memory: Vec<T>,
    start: usize,
}

impl<T: Clone + Default> Scratch<T> {
    /// The first `length` values. All are lost if it has to grow.
    pub fn at_least(&mut self, length: usize) -> &mut [T] {
        if self.len() < length {
            // Fresh zero pages cost nothing until they are written.
            self.memory = vec![T::default(); length + CACHE_LINE / size_of::<T>()];
            self.start = self.memory.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        }
        &mut self[..length]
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

/// Starts fetching `bytes` from `start` into the cache. They need not exist.
#[inline(always)]
pub fn prefetch<T>(start: *const T, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..bytes).step_by(CACHE_LINE) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: a prefetch reads nothing that the program can see, and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.cast::<i8>().wrapping_add(offset)) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, bytes);
}
