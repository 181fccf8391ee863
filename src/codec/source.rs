//! A file that is kept open, with what has been learnt about it.

use super::inspect::{ImageInfo, describe};
use super::options::Request;
use crate::error::Result;
use crate::plan::FileIndex;

/// An opened file, to ask for many regions, resolutions or frames of it.
///
/// It reads headers only as requests need them, and each once. `B` holds the file's bytes. If it is
/// a memory map, the rest of the file is never read. Threads and decoders can share a source.
///
/// ```
/// use htscope::{Decoder, DecoderOptions, Request, Source};
///
/// let slide = Source::new(std::fs::read("testdata/rgb8-tile64.j2c")?)?;
/// let views = [0, 32].map(|x| Request::from(&slide).region(x, 16, 32, 32));
/// for view in Decoder::new(DecoderOptions::default())?.decode_batch(views) {
///     assert_eq!(view?.format().width, 32);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Source<B> {
    bytes: B,
    index: FileIndex,
}

impl<B: AsRef<[u8]>> Source<B> {
    /// Opens a JPH, JP2 or DICOM file, or a bare codestream.
    pub fn new(bytes: B) -> Result<Self> {
        let source = Self { index: FileIndex::keeping(bytes.as_ref())?, bytes };
        // In a series, a damaged frame fails alone.
        if source.index.frames.dicom.is_none() {
            source.index.stream(source.bytes.as_ref(), None)?;
        }
        Ok(source)
    }

    /// What [`inspect`](crate::inspect) gives for the file.
    pub fn info(&self) -> Result<ImageInfo> {
        describe(self.bytes.as_ref(), &self.index, 0)
    }
}

impl<'a, B: AsRef<[u8]>> From<&'a Source<B>> for Request<'a> {
    fn from(source: &'a Source<B>) -> Self {
        Self::indexed(source.bytes.as_ref(), &source.index)
    }
}

impl<B: AsRef<[u8]>> std::fmt::Debug for Source<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").field("bytes", &self.bytes.as_ref().len()).finish_non_exhaustive()
    }
}
