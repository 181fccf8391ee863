//! What a file can say of a picture beyond its colours.

/// The metadata that a JPH file has boxes for, in the forms that other formats share.
///
/// [`Source::metadata`](crate::Source::metadata) reads it from a file, and
/// [`Pixels::metadata`](crate::Pixels::metadata) gives it to the encoder.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// Pixels in a metre, across and down.
    pub resolution: Option<[f64; 2]>,
    /// An XMP packet.
    pub xmp: Option<Vec<u8>>,
    /// EXIF's tags, from their TIFF header on.
    pub exif: Option<Vec<u8>>,
    /// GeoJP2: a TIFF of one pixel that has the picture's GeoTIFF tags.
    pub geotiff: Option<Vec<u8>>,
}

impl Metadata {
    pub(crate) fn byte_len(&self) -> usize {
        [&self.xmp, &self.exif, &self.geotiff].into_iter().flatten().map(Vec::len).sum()
    }
}
