//! A file that is kept open, with what has been learnt about it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use super::inspect::{ImageInfo, describe};
use super::options::Request;
use super::stream::Stream;
use crate::container::Frames;
use crate::error::Result;

/// The frames whose indexes are kept. A series can have so many that all would outgrow the file.
const KEPT_FRAMES: usize = 16;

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

type NumberedStream = (u32, Arc<Stream>);

#[derive(Debug)]
pub struct FileIndex {
    pub frames: Frames,
    /// The most recently used first. `None` if no request will come back to a frame.
    streams: Option<Mutex<VecDeque<NumberedStream>>>,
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

impl FileIndex {
    /// An index that keeps all that requests have read.
    pub fn keeping(file: &[u8]) -> Result<Self> {
        Ok(Self { frames: Frames::read(file)?, streams: Some(Mutex::default()) })
    }

    /// An index that keeps only the way to the frames.
    pub fn of_frames(file: &[u8]) -> Result<Self> {
        Ok(Self { frames: Frames::read(file)?, streams: None })
    }

    pub fn stream(&self, file: &[u8], frame: Option<u32>) -> Result<Arc<Stream>> {
        let number = self.frames.choose(file, frame)?;
        let open = |keeps| Stream::new(file, self.frames.frame(file, number)?, keeps).map(Arc::new);
        let Some(streams) = &self.streams else { return open(false) };
        let mut streams = streams.lock().unwrap_or_else(PoisonError::into_inner);
        let place = streams.iter().position(|&(kept, _)| kept == number);
        let stream = place
            .and_then(|place| streams.remove(place))
            .map_or_else(|| open(true), |it| Ok(it.1))?;
        streams.truncate(KEPT_FRAMES - 1);
        streams.push_front((number, stream.clone()));
        Ok(stream)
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
