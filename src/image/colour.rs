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

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum ColourSpace {
    #[default]
    Unstated,
    Grey,
    Rgb,
    Sycc,
    Cmyk,
    /// One that no picture format here can hold, with its name.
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Alpha {
    Straight,
    Premultiplied,
}
