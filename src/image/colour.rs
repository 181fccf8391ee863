//! What a file says about how its components make a picture.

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
    /// Y, Cb and Cr over their full range.
    Sycc,
    /// Cyan, magenta, yellow and black.
    Cmyk,
    /// One that htscope does not interpret, with its name for people to read.
    Other(String),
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
    /// Never empty.
    pub entries: Vec<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelRole {
    /// This colour of the colour space, counted from 0.
    Colour(usize),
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
