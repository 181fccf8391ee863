//! The bytes of an encoded image.

use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::error::Warning;

/// A JPH file or a codestream. It dereferences to its bytes.
///
/// If a GPU encoded the image, the bytes lie in pinned memory that images of the same call share. The
/// encoder reuses that memory once all of those images are dropped, so copy any bytes that you keep
/// for long.
#[derive(Clone)]
pub struct Encoded {
    memory: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
    pub(crate) lossless: bool,
    pub(crate) warnings: Vec<Warning>,
}

impl Encoded {
    pub(crate) fn new(memory: Arc<dyn AsRef<[u8]> + Send + Sync>, range: Range<usize>) -> Self {
        Self { memory, range, lossless: false, warnings: Vec::new() }
    }

    /// Whether the file decodes to exactly the samples that were given. With a target size, that is
    /// so if lossless coding fits the target.
    pub fn is_lossless(&self) -> bool {
        self.lossless
    }

    /// Warnings about anything that was given but is not in the file, and about lossy coding that was
    /// coarse because the samples use far less than their depth. The latter is not checked for pixels
    /// on a GPU.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

impl Deref for Encoded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.memory).as_ref()[self.range.clone()]
    }
}

impl AsRef<[u8]> for Encoded {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for Encoded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Encoded")
            .field("len", &self.len())
            .field("lossless", &self.lossless)
            .finish()
    }
}
