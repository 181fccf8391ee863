//! A file that is kept open, with what has been learnt about it.

use std::sync::Arc;

use super::inspect::{Contents, ImageInfo, describe};
use crate::container;
use crate::engine::{OwnedRequest, Request, RequestOwner};
use crate::error::{ErrorKind, Result};
use crate::image::Metadata;
use crate::io::SourceBytes;
use crate::picture::Presentation;
use crate::plan::FileIndex;

/// An opened file, to ask for many regions, resolutions or frames of it.
///
/// Each header is read once, when a request first needs it. `B` holds the file's bytes. With a memory
/// map or a [`ByRange`](crate::ByRange), the parts of the file that no request needs are never read.
/// Threads and decoders can share a source.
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

impl<B: SourceBytes> Source<B> {
    /// Opens a JPH, JP2 or DICOM file, or a bare codestream.
    pub fn new(bytes: B) -> Result<Self> {
        let source = Self { index: FileIndex::keeping(bytes.as_input())?, bytes };
        // DICOM frames are not checked here, so that a damaged frame does not fail the whole file.
        if source.index.frames.dicom.is_none() {
            source.index.stream(source.bytes.as_input(), None)?;
        }
        Ok(source)
    }

    /// Opens a file whose frames will each be decoded once. The source keeps only the locations of the
    /// frames, so its memory does not grow. A fault in a main header is reported only when that frame
    /// is requested.
    pub fn for_one_pass(bytes: B) -> Result<Self> {
        Ok(Self { index: FileIndex::of_frames(bytes.as_input())?, bytes })
    }

    /// What [`inspect`](crate::inspect) gives for the file.
    pub fn info(&self) -> Result<ImageInfo> {
        self.frame_info(0)
    }

    /// Like [`info`](Self::info), for the given frame, counted from 0.
    pub fn frame_info(&self, frame: u32) -> Result<ImageInfo> {
        describe(self.bytes.as_input(), &self.index, frame)
    }

    /// The number of frames: 1, unless the file is DICOM. No frame has to be intact for this.
    pub fn frames(&self) -> u32 {
        self.index.frames.count()
    }

    /// The number of frames that have any data in the file. It is less than [`frames`](Self::frames) if
    /// the file is cut short.
    pub fn frames_present(&self) -> u32 {
        self.index.frames.present()
    }

    /// How the components of this frame make a [`Picture`](crate::Picture).
    pub fn presentation(&self, frame: u32) -> Result<Presentation> {
        Presentation::of_frame(self.bytes.as_input(), &self.index, frame)
    }

    /// Names the kinds of metadata in the file's boxes or DICOM header, such as "XMP". A decoded image
    /// carries none of this metadata.
    pub fn metadata_kinds(&self) -> Vec<&'static str> {
        match &self.index.frames.dicom {
            Some(dicom) => dicom.metadata_kinds(self.bytes.as_input()),
            None => container::metadata_kinds(self.bytes.as_input()),
        }
    }

    /// The metadata in the file's boxes, limited to the kinds that other formats can hold too. It is
    /// empty for a DICOM file.
    pub fn metadata(&self) -> Result<Metadata> {
        container::read_metadata(self.bytes.as_input())
    }

    /// Describes the file's boxes, its codestream and ICC profiles, and its TLM and PLT markers.
    pub fn contents(&self) -> Result<Contents> {
        let (file, [tlm, plt]) = (self.bytes.as_input(), self.has_tlm_and_plt()?);
        // A file can still be described if its colour information is unusable.
        let icc_profile_bytes = match self.presentation(0) {
            Err(error) if error.kind() == ErrorKind::Io => return Err(error),
            outcome => outcome.ok().and_then(|it| Some(it.icc_profile()?.len() as u64)),
        };
        let profile = self.index.stream(file, Some(0))?.header.profile();
        Ok(Contents { boxes: container::box_names(file)?, profile, icc_profile_bytes, tlm, plt })
    }

    /// Whether the first frame has TLM markers, by which a reader can skip tiles.
    pub fn has_tlm(&self) -> Result<bool> {
        self.has_tlm_and_plt().map(|[tlm, _]| tlm)
    }

    /// Whether the first frame's first tile-part has PLT markers, by which a reader can skip packets.
    pub fn has_plt(&self) -> Result<bool> {
        self.has_tlm_and_plt().map(|[_, plt]| plt)
    }

    fn has_tlm_and_plt(&self) -> Result<[bool; 2]> {
        let stream = self.index.stream(self.bytes.as_input(), Some(0))?;
        stream.header.has_tlm_and_plt(stream.frame.input(self.bytes.as_input()))
    }
}

impl<'a, B: SourceBytes> From<&'a Source<B>> for Request<'a> {
    fn from(source: &'a Source<B>) -> Self {
        Self::indexed(source.bytes.as_input(), &source.index)
    }
}

impl<B: SourceBytes + Send + Sync> RequestOwner for Source<B> {
    fn request(&self) -> Request<'_> {
        self.into()
    }
}

impl<B: SourceBytes + Send + Sync + 'static> From<Arc<Source<B>>> for OwnedRequest {
    fn from(source: Arc<Source<B>>) -> Self {
        Self::of(source)
    }
}

impl<B: SourceBytes> std::fmt::Debug for Source<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source")
            .field("bytes", &self.bytes.as_input().len())
            .finish_non_exhaustive()
    }
}
