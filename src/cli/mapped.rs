//! A JPEG 2000 input: read, or bound to memory so that only what is looked at is read.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::Path;

use memmap2::Mmap;

use super::inputs;
use crate::error::Result;
use crate::limits::least_mapped;

pub enum Content {
    Read(Vec<u8>),
    Mapped(Mmap),
}

impl Content {
    pub fn open(path: &Path, wants_a_part: bool, max_memory: u64) -> Result<Self> {
        let least = least_mapped(wants_a_part);
        let is_large = fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() >= least);
        // SAFETY: the map is only read, with bounds checks. That no other program shortens or
        // rewrites the file meanwhile is a documented condition for files this large.
        let map = || File::open(path).and_then(|file| unsafe { Mmap::map(&file) }).ok();
        match is_large.then(map).flatten() {
            Some(map) => Ok(Self::Mapped(map)),
            None => inputs::read(path, &inputs::JPEG2000, max_memory).map(Self::Read),
        }
    }

    /// The memory that it takes from the budget.
    pub fn own_bytes(&self) -> u64 {
        match self {
            Self::Read(bytes) => bytes.len() as u64,
            Self::Mapped(_) => 0,
        }
    }
}

impl Deref for Content {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Read(bytes) => bytes,
            Self::Mapped(map) => map,
        }
    }
}
