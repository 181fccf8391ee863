//! What was done to make a picture that its user might not expect.

use std::fmt;

use crate::image::Component;

/// A guess or a correction that went into a [`Picture`](crate::Picture).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Adjustment {
    /// The file does not say so, but its components are subsampled as only chroma is.
    TakenAsSycc,
    /// The DICOM header and the codestream give a component different depths or signs.
    #[non_exhaustive]
    FollowedHeader {
        /// The component as the codestream has it.
        coded: Component,
        /// The component as the header has it.
        stated: Component,
    },
    /// Some samples lay outside the range that the DICOM header states.
    Clipped,
    /// The file is DICOM's MONOCHROME1, in which the lowest value is white.
    Inverted,
}

impl fmt::Display for Adjustment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TakenAsSycc => {
                f.write_str("the components are subsampled like chroma, so they were taken as sYCC")
            }
            Self::FollowedHeader { coded, stated } => write!(
                f,
                "the DICOM header says {} and the codestream {}; the picture follows the header",
                sample_type(stated),
                sample_type(coded)
            ),
            Self::Clipped => f.write_str("samples beyond the DICOM header's range were clipped"),
            Self::Inverted => f.write_str("MONOCHROME1 was inverted so that 0 is black"),
        }
    }
}

fn sample_type(component: &Component) -> String {
    format!("{}-bit {}", component.bit_depth, if component.signed { "signed" } else { "unsigned" })
}
