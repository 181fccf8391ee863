//! What a file's headers say, without decoding it.

use serde::{Deserialize, Serialize};

use crate::codestream::{BlockCoder, Header, PacketOrder, TEXT_COMMENT, Wavelet};
use crate::container::ContainerKind;
use crate::error::Result;
use crate::image::Component;
use crate::io::Input;
use crate::plan::FileIndex;

/// A file's structure. The coding parameters are those of the first component in the main header; other
/// components and tiles can override them. In a file with several frames, this describes the first
/// unless another was asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ImageInfo {
    /// What holds the codestream.
    pub container: ContainerKind,
    /// The UID of a DICOM file's transfer syntax.
    pub transfer_syntax: Option<String>,
    /// The number of frames: 1, unless the file is DICOM.
    pub frames: u32,
    /// Pixels in a row.
    pub width: u32,
    /// Rows of pixels.
    pub height: u32,
    /// The position of the top left pixel on the reference grid.
    pub origin: [u32; 2],
    /// The codestream's components.
    pub components: Vec<Component>,
    /// A tile's width and height.
    pub tile_size: [u32; 2],
    /// Tiles across and down.
    pub tiles: [u32; 2],
    /// The coder of the code-blocks.
    pub block_coder: BlockCoder,
    /// The wavelet.
    pub wavelet: Wavelet,
    /// Whether the first three components are coded as luma and chroma.
    pub colour_transform: bool,
    /// Wavelet levels: the most that a request can reduce by.
    pub levels: u8,
    /// A code-block's width and height.
    pub block_size: [u32; 2],
    /// A precinct's width and height in each resolution, from the lowest.
    pub precinct_sizes: Vec<[u32; 2]>,
    /// Quality layers.
    pub layers: u16,
    /// The order of the packets.
    pub order: PacketOrder,
    /// The main header's text comments.
    pub comments: Vec<String>,
    /// The length of the codestream.
    pub codestream_bytes: u64,
}

/// What a file has beyond its [`ImageInfo`], from [`Source::contents`](crate::Source::contents).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Contents {
    /// The names of its boxes, in order, as in `jp2h`, `jp2h/colr` and `uuid (XMP)`.
    pub boxes: Vec<String>,
    /// The profile that the codestream claims to conform to, as text.
    pub profile: String,
    /// The length of its ICC profile, if it has one.
    pub icc_profile_bytes: Option<u64>,
    /// Whether the first frame has TLM markers.
    pub tlm: bool,
    /// Whether the first frame's first tile-part has PLT markers.
    pub plt: bool,
}

/// Reads the main header of a JPH, JP2 or DICOM file or a bare codestream.
pub fn inspect(file: &[u8]) -> Result<ImageInfo> {
    let file = Input::from(file);
    describe(file, &FileIndex::of_frames(file)?, 0)
}

pub fn describe(file: Input, index: &FileIndex, frame: u32) -> Result<ImageInfo> {
    let stream = index.stream(file, Some(frame))?;
    let (frame, header) = (stream.frame.input(file), &stream.header);
    let (size, params, Header { comments, range, .. }) = (&header.size, &header.params, header);
    let transfer_syntax = index.frames.dicom.as_ref().map(|dicom| dicom.transfer_syntax.clone());
    let style = &params.components[0].style;
    let sizes = |log2: &[u8; 2]| log2.map(|log2| 1 << log2);
    let mut texts = Vec::new();
    for comment in comments {
        texts.extend(frame.get(comment.clone())?.strip_prefix(&TEXT_COMMENT).map(comment_text));
    }
    Ok(ImageInfo {
        container: stream.frame.kind,
        transfer_syntax: transfer_syntax.filter(|uid| !uid.is_empty()),
        frames: index.frames.count(),
        width: size.image.width(),
        height: size.image.height(),
        origin: [size.image.x0, size.image.y0],
        components: size.components.iter().map(|each| each.within(size.image, 0)).collect(),
        tile_size: size.tile_size,
        tiles: [size.tile_grid().width(), size.tile_grid().height()],
        block_coder: style.block_coder(),
        wavelet: style.wavelet,
        colour_transform: params.tile.colour_transform,
        levels: style.levels,
        block_size: sizes(&style.block_log2),
        precinct_sizes: style.precinct_log2[..=style.levels.into()].iter().map(sizes).collect(),
        layers: params.tile.layers,
        order: params.tile.order,
        comments: texts,
        codestream_bytes: range.len() as u64,
    })
}

/// The standard specifies a Latin character set, but encoders write UTF-8 just as often.
fn comment_text(bytes: &[u8]) -> String {
    let latin = |_| bytes.iter().copied().map(char::from).collect();
    let text: String = std::str::from_utf8(bytes).map_or_else(latin, str::to_owned);
    text.trim_end_matches('\0').to_owned()
}
