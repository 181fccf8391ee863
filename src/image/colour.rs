//! What a file says about how its components make a picture.

use crate::error::{Warning, WarningKind};
use crate::limits::MAX_ICC_PROFILE_BYTES;

/// A file's colour information. The default states nothing, as for a bare codestream.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ColourDescription {
    pub space: ColourSpace,
    pub icc_profile: Option<Vec<u8>>,
    /// How each channel is made. Empty if each component is a channel.
    pub mappings: Vec<ChannelMapping>,
    pub palette: Vec<PaletteColumn>,
    /// The role of each channel, with the channel's index. Empty if the colours come first and in
    /// order.
    pub roles: Vec<(usize, ChannelRole)>,
    pub ycc: YccCoding,
    /// The ranges of L, a and b. `None` if they are the default ranges.
    pub lab: Option<[LabAxis; 3]>,
    /// Warnings about colour information that could not be read, or that was not taken as written.
    pub warnings: Vec<Warning>,
}

impl ColourDescription {
    pub fn of_channels_in_order(space: ColourSpace) -> Self {
        // Naming the one colour channel keeps three grey channels from being taken as RGB. The files
        // that our encoder writes do the same.
        let roles =
            Vec::from_iter((space == ColourSpace::Grey).then_some((0, ChannelRole::Colour(0))));
        Self { space, roles, ..Self::default() }
    }

    /// Adds a warning unless it is there already, since a file can repeat a faulty box any number of
    /// times.
    pub fn warn(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

pub fn oversized_profile() -> Warning {
    let limit = MAX_ICC_PROFILE_BYTES >> 20;
    let cause = format!("the ICC profile was left out, as it has over {limit} MiB");
    Warning::new(WarningKind::Dropped, cause)
}

/// What the colour channels of a file or a [`Picture`](crate::Picture) stand for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColourSpace {
    /// The file does not say, so the number and the sizes of its components decide.
    #[default]
    Unstated,
    /// One channel, whose lowest value is black.
    Grey,
    /// Red, green and blue.
    Rgb,
    /// Y, Cb and Cr. Unless the file states otherwise, they are those of sYCC.
    Sycc,
    /// Cyan, magenta, yellow and black.
    Cmyk,
    /// L, a and b of CIELab, over the ranges that the file gives them.
    /// [`Picture::standardise_lab`](crate::Picture::standardise_lab) brings them to known ones.
    Lab,
    /// A colour space that htscope does not interpret, with its name for people to read.
    Other(String),
}

impl ColourSpace {
    /// The least number of channels that the colour space needs.
    pub(crate) fn colour_count(&self) -> usize {
        match self {
            Self::Rgb | Self::Sycc | Self::Lab => 3,
            Self::Cmyk => 4,
            Self::Grey | Self::Unstated | Self::Other(_) => 1,
        }
    }
}

/// How Y, Cb and Cr are made from R, G and B. The default is sYCC's way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct YccCoding {
    pub matrix: YccMatrix,
    /// Whether black is 16 and white 235, in 256ths of the range.
    pub has_studio_range: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum YccMatrix {
    #[default]
    Bt601,
    Bt709,
    Bt2020,
}

/// The scale of one CIELab channel. The full range of its samples spans `range` CIELab units, and the
/// sample value `offset` stands for 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LabAxis {
    pub range: u32,
    pub offset: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ChannelMapping {
    pub component: usize,
    /// The palette column that the component's samples index. `None` if the samples are the channel's
    /// values themselves.
    pub palette_column: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PaletteColumn {
    pub bit_depth: u8,
    pub signed: bool,
    /// The sample that the first entry stands for.
    pub first_index: i32,
    /// Never empty.
    pub entries: Vec<i32>,
}

impl PaletteColumn {
    /// A sample outside the palette takes the nearest entry.
    #[inline]
    pub fn entry(&self, sample: i32) -> i32 {
        self.entries[(sample - self.first_index).clamp(0, self.entries.len() as i32 - 1) as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelRole {
    /// This colour of the colour space, counted from 0.
    Colour(usize),
    /// A colour, without saying which.
    AnyColour,
    Alpha(Alpha),
    Other,
}

/// How a channel of opacity relates to the colours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Alpha {
    /// The colours are independent of the opacity.
    Straight,
    /// The colours have been multiplied by the opacity.
    Premultiplied,
}
