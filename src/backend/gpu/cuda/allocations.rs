//! Tracks the memory that we have allocated, so that a graph can tell whether memory that it has used
//! was freed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use crate::runtime::lock;

/// A context's device and pinned allocations, keyed by their first address. Both kinds share one
/// address space.
#[derive(Default)]
pub struct Allocations(Mutex<BTreeMap<u64, (usize, Arc<()>)>>);

/// Tells whether an allocation is certain to exist still.
pub struct Witness(Weak<()>);

impl Allocations {
    pub fn add(&self, address: u64, len: usize) {
        lock(&self.0).insert(address, (len, Arc::default()));
    }

    pub fn remove(&self, address: u64) {
        lock(&self.0).remove(&address);
    }

    /// A witness for the allocation that contains `address`. Memory that we did not allocate may be
    /// freed at any time, so its witness never vouches for it.
    pub fn witness(&self, address: u64) -> Witness {
        let all = lock(&self.0);
        let last_before = all.range(..=address).next_back();
        let own = last_before.filter(|&(start, &(len, _))| address - start < len as u64);
        Witness(own.map_or_else(Weak::new, |(_, (_, token))| Arc::downgrade(token)))
    }
}

impl Witness {
    pub fn vouches(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl PartialEq for Witness {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}
