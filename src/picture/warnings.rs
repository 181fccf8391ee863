//! The guesses and corrections that can go into a picture.

use super::depth::Depth;
use super::plane::Plane;
use super::restatement::Restatement;
use crate::error::{Setting, Warning, WarningKind};

pub fn taken_as_sycc() -> Warning {
    let cause = "the components are subsampled like chroma, so they were taken as sYCC";
    Warning::new(WarningKind::Assumed, cause)
}

/// `None` if the DICOM header and the codestream agree about this component.
pub fn contradiction(plane: &Plane) -> Option<Warning> {
    let Restatement { coded, stated, .. } = plane.restatement;
    (coded != stated).then(|| {
        let (stated, coded) = (in_words(stated), in_words(coded));
        let cause = format!(
            "the DICOM header says {stated} and the codestream {coded}; the picture follows the header"
        );
        Warning::new(WarningKind::Contradiction, cause)
    })
}

pub fn clipped() -> Warning {
    Warning::new(WarningKind::Dropped, "samples beyond the DICOM header's range were clipped")
        .with_remedy((Setting::RawComponents, " keeps them"))
}

pub fn inverted() -> Warning {
    Warning::new(WarningKind::Inverted, "MONOCHROME1 was inverted so that 0 is black")
}

fn in_words(Depth { bits, signed }: Depth) -> String {
    format!("{bits}-bit {}", if signed { "signed" } else { "unsigned" })
}
