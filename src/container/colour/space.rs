//! Reads a `colr` box (T.800 I.5.3.3, T.801 M.11.7, T.814 D.4).

use super::fields::Fields;
use super::irregular;
use crate::error::{Warning, WarningKind};
use crate::image::colour::{
    ColourDescription, ColourSpace, LabAxis, YccCoding, YccMatrix, oversized_profile,
};
use crate::limits::MAX_ICC_PROFILE_BYTES;

const ICC_HEADER_BYTES: usize = 128;
const ICC_SPACE: std::ops::Range<usize> = 16..20;
const ICC_SIGNATURE: std::ops::Range<usize> = 36..40;
const D50: &[u8] = b"\0D50";
const ICC_TAG_BYTES: usize = 12;

/// What one box says.
#[derive(Default)]
pub struct Statement {
    space: ColourSpace,
    icc_profile: Option<Vec<u8>>,
    ycc: YccCoding,
    lab: Option<[LabAxis; 3]>,
    /// The warning to give if this box is the one that is used.
    shortcoming: Option<Warning>,
}

impl Statement {
    /// A fault in the box goes to `colour` as a warning, whether or not another box is better.
    pub fn read(mut fields: Fields, colour: &mut ColourDescription) -> Self {
        Self::by_method(&mut fields, colour).unwrap_or_else(|| {
            colour.warn(irregular("the 'colr' box is too short, so it was ignored"));
            Self::default()
        })
    }

    pub fn is_better_than(&self, other: &Self) -> bool {
        let rank = |it: &Self| match it.space {
            ColourSpace::Unstated => 0,
            ColourSpace::Other(_) => 1,
            // CIELab ranks lower, because more output formats can hold the remaining spaces.
            ColourSpace::Lab => 2,
            _ => 3 + u8::from(it.shortcoming.is_none()),
        };
        rank(self) > rank(other)
    }

    pub fn add_to(self, colour: &mut ColourDescription) {
        (colour.space, colour.icc_profile) = (self.space, self.icc_profile);
        (colour.ycc, colour.lab) = (self.ycc, self.lab);
        colour.warnings.extend(self.shortcoming);
    }

    fn by_method(fields: &mut Fields, colour: &mut ColourDescription) -> Option<Self> {
        let method = fields.number(1)?;
        let _precedence_and_approximation = fields.bytes(2)?;
        match method {
            1 => Some(Self::enumerated(fields.number(4)?, fields)),
            2 | 3 => Some(Self::of_profile(fields.0, colour)),
            5 => Self::parameterised(fields),
            _ => Some(Self::unknown(format!("by a private method, number {method}"))),
        }
    }

    fn plain(space: ColourSpace) -> Self {
        Self { space, ..Self::default() }
    }

    fn studio_ycc(matrix: YccMatrix) -> Self {
        Self { ycc: YccCoding { matrix, has_studio_range: true }, ..Self::plain(ColourSpace::Sycc) }
    }

    fn unknown(how: String) -> Self {
        let cause = format!(
            "the file states its colour space {how}, so that was guessed from the channels"
        );
        Self { shortcoming: Some(Warning::new(WarningKind::Assumed, cause)), ..Self::default() }
    }

    /// Adds the warning for an RGB space other than sRGB, which comes without an ICC profile to carry.
    fn shown_as_srgb(self, name: &str) -> Self {
        let cause = format!(
            "the colours are {name}, which the picture does not record: viewers will take \
             them as sRGB"
        );
        Self { shortcoming: Some(Warning::new(WarningKind::Dropped, cause)), ..self }
    }

    fn enumerated(code: u64, parameters: &mut Fields) -> Self {
        let other = |name: &str| Self::plain(ColourSpace::Other(name.to_owned()));
        match code {
            1 => Self::studio_ycc(YccMatrix::Bt709),
            3 | 4 => Self::studio_ycc(YccMatrix::Bt601),
            9 => other("PhotoYCC"),
            11 => other("CMY"),
            12 => Self::plain(ColourSpace::Cmyk),
            13 => other("YCCK"),
            14 => Self::lab(parameters),
            15 | 17 => Self::plain(ColourSpace::Grey),
            16 => Self::plain(ColourSpace::Rgb),
            // e-sYCC differs from sYCC only in the colours that lie outside sRGB.
            18 | 24 => Self::plain(ColourSpace::Sycc),
            19 => other("CIEJab"),
            20 => Self::plain(ColourSpace::Rgb).shown_as_srgb("e-sRGB"),
            21 => Self::plain(ColourSpace::Rgb).shown_as_srgb("ROMM-RGB"),
            22 | 23 => other("YPbPr"),
            // Part 2 has 0 for bi-level images, but writers use it for any space that they lack.
            _ => Self::unknown(format!("by an unknown number, {code}")),
        }
    }

    /// Without parameters, the default ranges hold.
    fn lab(parameters: &mut Fields) -> Self {
        let mut axis = || {
            let (range, offset) = (parameters.number(4)? as u32, parameters.number(4)? as u32);
            (range > 0).then_some(LabAxis { range, offset })
        };
        let axes = [axis(), axis(), axis()];
        let lab = if let [Some(l), Some(a), Some(b)] = axes { Some([l, a, b]) } else { None };
        let has_other_white = parameters.bytes(4).is_some_and(|name| name != D50 && name != [0; 4]);
        let cause = "the picture does not record that its CIELab has a white other than D50";
        let shortcoming = has_other_white.then(|| Warning::new(WarningKind::Dropped, cause));
        Self { lab, shortcoming, ..Self::plain(ColourSpace::Lab) }
    }

    fn of_profile(profile: &[u8], colour: &mut ColourDescription) -> Self {
        let space = match profile.get(ICC_SPACE) {
            Some(b"GRAY") => ColourSpace::Grey,
            Some(b"RGB ") => ColourSpace::Rgb,
            Some(b"CMYK") => ColourSpace::Cmyk,
            Some(
                name @ (b"XYZ "
                | b"Lab "
                | b"Luv "
                | b"YCbr"
                | b"Yxy "
                | b"HSV "
                | b"HLS "
                | b"CMY "
                | [_, b'C', b'L', b'R']),
            ) => ColourSpace::Other(format!("ICC '{}'", name.escape_ascii())),
            _ => ColourSpace::Unstated,
        };
        if profile.len() > MAX_ICC_PROFILE_BYTES {
            return Self { shortcoming: Some(oversized_profile()), ..Self::plain(space) };
        }
        if is_cut(profile) || space == ColourSpace::Unstated {
            colour.warn(irregular("the ICC profile cannot be read, so it was left out"));
            return Self::plain(space);
        }
        Self { icc_profile: Some(profile.to_vec()), ..Self::plain(space) }
    }

    /// The numbers are the code points of H.273.
    fn parameterised(fields: &mut Fields) -> Option<Self> {
        const SRGB: (u64, u64) = (1, 13);
        let (primaries, transfer) = (fields.number(2)?, fields.number(2)?);
        let (matrix, has_studio_range) = (fields.number(2)?, fields.number(1)? < 0x80);
        let name = format!("H.273 {primaries}/{transfer}/{matrix}");
        let ycc = |matrix| Self {
            ycc: YccCoding { matrix, has_studio_range },
            ..Self::plain(ColourSpace::Sycc)
        };
        let statement = match matrix {
            0 if !has_studio_range => Self::plain(ColourSpace::Rgb),
            1 => ycc(YccMatrix::Bt709),
            5 | 6 => ycc(YccMatrix::Bt601),
            9 => ycc(YccMatrix::Bt2020),
            _ => return Some(Self::plain(ColourSpace::Other(name))),
        };
        Some(if (primaries, transfer) == SRGB { statement } else { statement.shown_as_srgb(&name) })
    }
}

/// Whether an ICC profile is shorter than its header or its table of tags says.
fn is_cut(profile: &[u8]) -> bool {
    let Some((header, table)) = profile.split_at_checked(ICC_HEADER_BYTES) else { return true };
    let mut table = Fields(table);
    // Without the signature, the other fields cannot be trusted to be lengths.
    header[ICC_SIGNATURE] == *b"acsp"
        && (Fields(header).index(4).is_some_and(|stated| stated > profile.len())
            || table.index(4).is_some_and(|tags| tags > table.0.len() / ICC_TAG_BYTES))
}
