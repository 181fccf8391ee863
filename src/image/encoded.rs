//! The bytes of an encoded image.

use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::error::Warning;

/// A JPH file or a codestream. It dereferences to its bytes.
///
/// From the GPU, these lie in pinned memory that images of the same call share, and that the
/// encoder reuses once all of them are dropped. Copy what is to be kept for long.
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

    /// Whether it decodes to exactly the samples that were given. With a target size, it does if
    /// lossless coding fits.
    pub fn is_lossless(&self) -> bool {
        self.lossless
    }

    /// What the file lacks of what was given, and whether lossy coding was coarse because the
    /// samples use far less than their depth. That is not checked for pixels on a GPU.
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
