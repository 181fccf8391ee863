//! Global state that starts afresh in the child of a fork.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// A forked child never touches its parent's value, whose lock may be held by a thread that the child
/// lacks. The child appends a value of its own to a chain of generations instead.
pub struct PerProcess<T>(OnceLock<Box<Generation<T>>>);

struct Generation<T> {
    pid: u32,
    value: Mutex<T>,
    child: PerProcess<T>,
}

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let pid = std::process::id();
        let mut link = self;
        loop {
            let generation = link.0.get_or_init(|| {
                Box::new(Generation { pid, value: Mutex::default(), child: Self::new() })
            });
            // Only the last link can be ours: an ancestor's id may have been given out again.
            if generation.pid == pid && generation.child.0.get().is_none() {
                return generation.value.lock().unwrap_or_else(PoisonError::into_inner);
            }
            link = &generation.child;
        }
    }
}
