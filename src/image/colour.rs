//! What a file says about how its components make a picture.

use crate::error::{Warning, WarningKind};
use crate::limits::MAX_ICC_PROFILE_BYTES;

/// The default says nothing, as a bare codestream does.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ColourDescription {
    pub space: ColourSpace,
    pub icc_profile: Option<Vec<u8>>,
    /// How each channel is made. Empty if each component is a channel.
    pub mappings: Vec<ChannelMapping>,
    pub palette: Vec<PaletteColumn>,
    /// What channels are for, by their index. Empty if the colours come first and in order.
    pub roles: Vec<(usize, ChannelRole)>,
    pub ycc: YccCoding,
    /// For L, a and b, unless they have the default ranges.
    pub lab: Option<[LabAxis; 3]>,
    /// What could not be read, or was read otherwise than it is written.
    pub warnings: Vec<Warning>,
}

impl ColourDescription {
    pub fn of_channels_in_order(space: ColourSpace) -> Self {
        // As in a file that our encoder writes, this keeps three grey channels from being RGB.
        let roles =
            Vec::from_iter((space == ColourSpace::Grey).then_some((0, ChannelRole::Colour(0))));
        Self { space, roles, ..Self::default() }
    }

    /// A file can repeat a faulty box any number of times, and is told of it once.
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
    /// One that htscope does not interpret, with its name for people to read.
    Other(String),
}

impl ColourSpace {
    /// The channels that it needs at least.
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

/// All of a channel's samples span `range` units of CIELab, and the sample `offset` stands for 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LabAxis {
    pub range: u32,
    pub offset: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ChannelMapping {
    pub component: usize,
    /// The column that the component's samples index, if they are not the channel's own.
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
    /// The colours are independent of it.
    Straight,
    /// The colours have been multiplied by it.
    Premultiplied,
}
