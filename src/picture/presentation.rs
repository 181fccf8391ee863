//! What a file says about how its components make a picture.

use std::fmt;

use super::depth::Depth;
use super::restatement::Restatement;
use super::video;
use crate::container::{PixelDescription, colour_description};
use crate::error::{ErrorKind, Result};
use crate::image::colour::{ChannelRole, ColourDescription, ColourSpace};
use crate::image::{Component, PixelFormat, SampleWidth};
use crate::io::Input;
use crate::plan::FileIndex;

/// What a file's colour boxes or DICOM header say about how its components make a
/// [`Picture`](crate::Picture). The default says nothing, as a bare codestream does.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Presentation {
    pub(super) colour: ColourDescription,
    /// The depth and sign that a DICOM header states, which override the codestream's.
    bit_depth: Option<u8>,
    signed: Option<bool>,
    pub(super) inverts: bool,
    pub(super) marks_colour_signed: bool,
    /// Whether the colour space came from the caller rather than from a file.
    pub(super) is_callers: bool,
}

/// A step that a file asks for between its components and its picture.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Conversion {
    /// The samples are indices into a palette.
    Palette,
    /// The components are Y, Cb and Cr.
    YccToRgb,
    /// The components are not in the order of the colours.
    ChannelOrder,
    /// The DICOM header and the codestream disagree about the samples' sign.
    Sign,
}

impl Presentation {
    /// Reads the presentation of a JPH, JP2 or DICOM file or a bare codestream. In a file with several
    /// frames, this describes the first. Use [`Source::presentation`](crate::Source::presentation) for
    /// the others.
    pub fn of(file: &[u8]) -> Result<Self> {
        Self::of_frame(file.into(), &FileIndex::of_frames(file.into())?, 0)
    }

    pub(crate) fn of_frame(file: Input, index: &FileIndex, frame: u32) -> Result<Self> {
        index.frames.choose(Some(frame))?;
        let Some(dicom) = &index.frames.dicom else {
            let mut colour = colour_description(file)?;
            video::describe(file, &mut colour)?;
            return Ok(Self { colour, ..Self::default() });
        };
        // The header describes the other frames too, so a damaged frame is no reason to fail.
        let stream = match index.stream(file, Some(frame)) {
            Err(error) if error.kind() == ErrorKind::Io || error.is_out_of_memory() => {
                return Err(error);
            }
            outcome => outcome.ok(),
        };
        let colour_transform = stream.is_none_or(|it| it.header.params.tile.colour_transform);
        dicom.presentation(file, colour_transform).map(Self::as_stated)
    }

    pub(crate) fn as_stated(description: PixelDescription) -> Self {
        let PixelDescription { colour, bit_depth, signed, lowest_is_white } = description;
        // DICOM's colours are unsigned (PS3.5 8.2.4), whatever Pixel Representation says.
        let marks_colour_signed =
            signed == Some(true) && colour.space.colour_count() > 1 && colour.palette.is_empty();
        let signed = signed.map(|signed| signed && !marks_colour_signed);
        let inverts = lowest_is_white;
        Self { colour, bit_depth, signed, inverts, marks_colour_signed, is_callers: false }
    }

    /// Leaves DICOM's MONOCHROME1, in which the lowest value is white, as it is stored. That suits
    /// samples to compute with. By default they are inverted, so that the lowest value is black.
    #[must_use]
    pub fn without_inversion(self) -> Self {
        Self { inverts: false, ..self }
    }

    pub(crate) fn with_icc_profile(mut self, profile: Option<Vec<u8>>) -> Self {
        self.colour.icc_profile = profile;
        self
    }

    /// The colour space that the file states.
    pub fn colour_space(&self) -> &ColourSpace {
        &self.colour.space
    }

    /// The file's colour profile.
    pub fn icc_profile(&self) -> Option<&[u8]> {
        self.colour.icc_profile.as_deref()
    }

    /// The conversions that a decoded image of this format still needs in order to look right, the most
    /// serious first. A caller that hands out the raw components can warn about them.
    pub fn unapplied(&self, format: &PixelFormat) -> Vec<Conversion> {
        let ColourDescription { space, mappings, palette, roles, .. } = &self.colour;
        let is_mapped = mappings.iter().enumerate().any(|(index, it)| it.component != index);
        let is_moved = roles
            .iter()
            .any(|&(index, role)| matches!(role, ChannelRole::Colour(place) if place != index));
        let has_other_sign = |signed| format.components.iter().any(|it| it.signed != signed);
        let steps = [
            (Conversion::Palette, !palette.is_empty()),
            (Conversion::YccToRgb, *space == ColourSpace::Sycc),
            // A palette makes all its channels from one component, which is no change of order.
            (Conversion::ChannelOrder, is_moved || is_mapped && palette.is_empty()),
            (Conversion::Sign, self.signed.is_some_and(has_other_sign)),
        ];
        steps.into_iter().filter_map(|(step, is_needed)| is_needed.then_some(step)).collect()
    }

    pub(super) fn restate(&self, component: &Component, width: SampleWidth) -> Restatement {
        let coded = Depth::of(component);
        if coded.float {
            // A half float is stored as a 32-bit float if the image has deeper components.
            let held = Depth::of_floats(8 * width.bytes() as u8);
            return Restatement { coded: held, stated: held, inverts: false };
        }
        let stated =
            Depth::new(self.bit_depth.unwrap_or(coded.bits), self.signed.unwrap_or(coded.signed));
        Restatement { coded, stated, inverts: self.inverts }
    }
}

/// A presentation for components that did not come from a file, of which only the colour space is
/// known.
impl From<ColourSpace> for Presentation {
    fn from(space: ColourSpace) -> Self {
        Self {
            colour: ColourDescription::of_channels_in_order(space),
            is_callers: true,
            ..Self::default()
        }
    }
}

/// Completes "the file's samples are given without …".
impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Palette => "its palette",
            Self::YccToRgb => "the conversion from YCbCr to RGB",
            Self::ChannelOrder => "its order of channels",
            Self::Sign => "the sign that its DICOM header states",
        })
    }
}
