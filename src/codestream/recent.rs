//! A small cache, one for each thread, of values that depend on a main header alone.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::LocalKey;

/// With a slot for each tile, this serves a series of images that have up to this many tiles.
const SLOTS: usize = 64;

/// A direct-mapped cache: a hash selects a slot, which holds the last value that was stored there. It
/// is meant for a `thread_local!`, so it has no lock for threads to wait at or for a fork to leave
/// held. Callers store only small values, which bounds its memory.
pub struct Recent<T>(RefCell<[Option<Arc<T>>; SLOTS]>);

impl<T> Recent<T> {
    pub const fn new() -> Self {
        Self(RefCell::new([const { None }; SLOTS]))
    }

    pub fn find(
        cache: &'static LocalKey<Self>,
        hash: u64,
        is_wanted: impl FnOnce(&T) -> bool,
    ) -> Option<Arc<T>> {
        let find = |Self(slots): &Self| {
            slots.borrow()[hash as usize % SLOTS].as_ref().filter(|kept| is_wanted(kept)).cloned()
        };
        cache.try_with(find).ok().flatten()
    }

    pub fn keep(cache: &'static LocalKey<Self>, hash: u64, value: &Arc<T>) {
        // This fails only while the thread is exiting, when no later image could use the value.
        let _ = cache.try_with(|Self(slots)| {
            slots.borrow_mut()[hash as usize % SLOTS].replace(value.clone())
        });
    }
}

/// Folds a word into a hash whose low bits choose a slot.
pub fn mix(hash: u64, word: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
    (hash ^ word).wrapping_mul(GOLDEN_RATIO).rotate_left(SLOTS.ilog2())
}
