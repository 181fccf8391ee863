//! The guesses and corrections that can go into a picture.

use super::depth::Depth;
use super::plane::Plane;
use super::restatement::Restatement;
use crate::error::{Setting, Warning, WarningKind};
use crate::image::colour::ColourSpace;

pub fn taken_as_sycc() -> Warning {
    let cause = "the components are subsampled like chroma, so they were taken as sYCC";
    Warning::new(WarningKind::Assumed, cause)
}

pub fn mapping_guessed() -> Warning {
    let cause = "the 'cmap' box is absent or does not fit the palette and the components, so the \
                 channels were taken in their order";
    Warning::new(WarningKind::Irregular, cause)
}

pub fn roles_guessed() -> Warning {
    let cause = "the 'cdef' box does not fit the channels, so some were taken in their order";
    Warning::new(WarningKind::Irregular, cause)
}

pub fn space_guessed(channels: usize, taken: &ColourSpace) -> Warning {
    let taken = if *taken == ColourSpace::Grey { "grey" } else { "colour" };
    let cause = format!(
        "the file's colour space does not fit its channels, of which it has {channels}, so they \
         were taken as {taken}"
    );
    Warning::new(WarningKind::Contradiction, cause)
}

pub fn profile_left_out() -> Warning {
    let cause = "the ICC profile was left out, as it is not one for the picture's channels";
    Warning::new(WarningKind::Dropped, cause)
}

pub fn colour_marked_signed() -> Warning {
    let cause = "the DICOM header marks colour as signed, which DICOM does not allow; its bits \
                 were read as unsigned";
    Warning::new(WarningKind::Contradiction, cause)
}

/// `None` if the DICOM header and the codestream agree about this component.
pub fn contradiction(plane: &Plane, ignores_sign: bool) -> Option<Warning> {
    let Restatement { coded, stated, .. } = plane.restatement;
    (coded.bits != stated.bits || coded != stated && !ignores_sign).then(|| {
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

fn in_words(Depth { bits, signed, .. }: Depth) -> String {
    format!("{bits}-bit {}", if signed { "signed" } else { "unsigned" })
}
