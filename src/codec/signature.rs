//! What the first bytes of a file say that it is.

use crate::container::{self, ContainerKind};

/// The start of a file, to sort the files of a folder without reading them.
/// [`FileOptions::START_BYTES`](crate::FileOptions::START_BYTES) of it are enough.
#[derive(Debug, Clone, Copy)]
pub struct Signature<'a>(&'a [u8]);

impl<'a> Signature<'a> {
    /// `start` can be any beginning of the file, or all of it.
    pub fn of(start: &'a [u8]) -> Self {
        Self(start)
    }

    /// False if the file is sure to hold no JPEG 2000, as a DICOM file of another transfer syntax is.
    pub fn could_be_jpeg2000(self) -> bool {
        container::could_be_jpeg2000(self.0)
    }

    /// What would hold the codestream. JP2 and JPX share their signature with JPH, and count as that.
    pub fn container(self) -> Option<ContainerKind> {
        container::kind_by_signature(self.0)
    }

    /// What the file is, such as "a GIF picture", if it has another well-known format.
    pub fn other_format(self) -> Option<&'static str> {
        container::foreign_format(self.0)
    }
}
