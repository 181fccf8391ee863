//! Pinned memory for the caller's inputs and pixels.

use std::ops::{Deref, DerefMut};

use super::context::Context;
use super::handles::PinnedMemory;
use crate::error::Result;

/// Host memory that a GPU reads and writes without a copy on the host. It dereferences to its bytes.
///
/// Read large files or pixels into one, and reuse it, because pinning is slow. Memory that another
/// library has pinned works just as well, and the codec detects that by itself.
pub struct PinnedBuffer(PinnedMemory);

impl PinnedBuffer {
    /// Allocates `len` zero bytes. This starts CUDA on `device`, but the buffer can be used with
    /// every GPU.
    pub fn new(device: usize, len: usize) -> Result<Self> {
        PinnedMemory::new(Context::get(device)?, len).map(Self)
    }
}

impl Deref for PinnedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl DerefMut for PinnedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.as_mut()
    }
}

impl AsRef<[u8]> for PinnedBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for PinnedBuffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PinnedBuffer").field("len", &self.len()).finish()
    }
}
