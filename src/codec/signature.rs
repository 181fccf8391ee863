//! Identifies a file's format from its first bytes.

use crate::container::{self, ContainerKind};

/// The first bytes of a file, for classifying files without reading them in full.
/// [`FileOptions::START_BYTES`](crate::FileOptions::START_BYTES) bytes are enough.
#[derive(Debug, Clone, Copy)]
pub struct Signature<'a>(&'a [u8]);

impl<'a> Signature<'a> {
    /// Wraps the start of a file. `start` can have any length, up to the whole file.
    pub fn of(start: &'a [u8]) -> Self {
        Self(start)
    }

    /// False if the file certainly holds no JPEG 2000, such as a DICOM file with another transfer
    /// syntax.
    pub fn could_be_jpeg2000(self) -> bool {
        container::could_be_jpeg2000(self.0)
    }

    /// The container that the signature indicates. JP2 and JPX have the same signature as JPH, and are
    /// reported as JPH.
    pub fn container(self) -> Option<ContainerKind> {
        container::kind_by_signature(self.0)
    }

    /// What the file is, such as "a GIF picture", if it has another well-known format.
    pub fn other_format(self) -> Option<&'static str> {
        container::foreign_format(self.0)
    }
}
