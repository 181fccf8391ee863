//! What to decode.

use std::ffi::OsStr;
use std::sync::Arc;

use super::Presenter;
use crate::error::Result;
use crate::image::{Encoded, Layout};
use crate::io::{Input, ReadMeter};
use crate::plan::{FileIndex, Selection, Stream};
use crate::profile::Label;

/// A JPH, JP2 or DICOM file, a bare codestream or a [`Source`](crate::Source), and the part of it
/// to decode.
#[derive(Clone, Copy)]
#[must_use]
pub struct Request<'a> {
    pub(super) file: Input<'a>,
    pub(super) selection: Selection,
    frame: Option<u32>,
    index: Option<&'a FileIndex>,
    pub(super) label: Option<&'a OsStr>,
    /// If set, `layout` and `presenter` override the decoder's settings.
    pub(crate) layout: Option<Layout>,
    pub(crate) presenter: Option<&'a dyn Presenter>,
}

/// A [`Request`] that owns its file, for a [`DecodeStream`](crate::DecodeStream). Clones share the
/// file. An `Arc<Source>` converts into one too.
#[derive(Clone)]
#[must_use]
pub struct OwnedRequest {
    owner: Arc<dyn RequestOwner>,
    selection: Selection,
    frame: Option<u32>,
    label: Option<Label>,
}

/// What keeps the file of an [`OwnedRequest`].
pub trait RequestOwner: Send + Sync {
    /// A request for the whole image.
    fn request(&self) -> Request<'_>;
}

struct OwnedBytes<B>(B);

macro_rules! selection_setters {
    () => {
        /// Selects a frame of a DICOM file, counted from 0. This is required if the file has several
        /// frames.
        pub fn frame(self, frame: u32) -> Self {
            Self { frame: Some(frame), ..self }
        }

        /// Halves the width and height this many times, by leaving out wavelet levels.
        pub fn reduce(self, reduce: u8) -> Self {
            Self { selection: Selection { reduce, ..self.selection }, ..self }
        }

        /// Decodes only this rectangle, given in full-resolution pixels from the image's top left
        /// corner.
        pub fn region(self, x: u32, y: u32, width: u32, height: u32) -> Self {
            Self {
                selection: Selection { region: Some([x, y, width, height]), ..self.selection },
                ..self
            }
        }

        /// Decodes at most this many quality layers.
        pub fn layers(self, layers: u16) -> Self {
            Self { selection: Selection { layers, ..self.selection }, ..self }
        }
    };
}

impl<'a> Request<'a> {
    /// A request for the whole image.
    pub fn new(file: &'a [u8]) -> Self {
        Self::of(file.into(), None)
    }

    fn of(file: Input<'a>, index: Option<&'a FileIndex>) -> Self {
        let (selection, frame, label) = (Selection::WHOLE, None, None);
        Self { file, selection, frame, index, label, layout: None, presenter: None }
    }

    selection_setters!();

    /// Names the image in the profile. Text, a path or a [`Label`] will do.
    pub fn label(self, label: &'a (impl AsRef<OsStr> + ?Sized)) -> Self {
        Self { label: Some(label.as_ref()), ..self }
    }

    /// A request for the whole image that uses `index`, which must be the index of `file`.
    pub(crate) fn indexed(file: Input<'a>, index: &'a FileIndex) -> Self {
        Self::of(file, Some(index))
    }

    /// The same request with `index`, which must be the index of its file.
    pub(crate) fn using(self, index: &'a FileIndex) -> Self {
        Self { index: Some(index), ..self }
    }

    pub(super) fn metered(self, meter: &'a ReadMeter) -> Self {
        Self { file: self.file.metered(meter), ..self }
    }

    pub(crate) fn file(&self) -> Input<'a> {
        self.file
    }

    pub(crate) fn selection(&self) -> Selection {
        self.selection
    }

    pub(crate) fn stream(&self) -> Result<Arc<Stream>> {
        self.with_index(|file, index, frame| index.stream(file, Some(frame)))
    }

    /// `look` is given the file, its index and the requested frame.
    pub(crate) fn with_index<T>(
        &self,
        look: impl Fn(Input, &FileIndex, u32) -> Result<T>,
    ) -> Result<T> {
        let look = |index: &FileIndex| look(self.file, index, index.frames.choose(self.frame)?);
        self.index.map_or_else(|| look(&FileIndex::of_frames(self.file)?), look)
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Request<'a> {
    fn from(file: &'a T) -> Self {
        Self::new(file.as_ref())
    }
}

impl std::fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request")
            .field("bytes", &self.file.len())
            .field("frame", &self.frame)
            .field("selection", &self.selection)
            .finish()
    }
}

impl OwnedRequest {
    /// A request for the whole image.
    pub fn new(file: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::of(Arc::new(OwnedBytes(file)))
    }

    selection_setters!();

    /// Names the image in the profile. Text, a path or a [`Label`] will do.
    pub fn label(self, label: impl AsRef<OsStr>) -> Self {
        Self { label: Some(Label::new(label)), ..self }
    }

    pub(crate) fn of(owner: Arc<dyn RequestOwner>) -> Self {
        Self { owner, selection: Selection::WHOLE, frame: None, label: None }
    }

    pub(super) fn borrowed(&self) -> Request<'_> {
        let label = self.label.as_ref().map(Label::as_ref);
        Request { selection: self.selection, frame: self.frame, label, ..self.owner.request() }
    }
}

impl<B: AsRef<[u8]> + Send + Sync> RequestOwner for OwnedBytes<B> {
    fn request(&self) -> Request<'_> {
        Request::new(self.0.as_ref())
    }
}

macro_rules! from_owned_files {
    ($($file:ty),*) => {$(
        impl From<$file> for OwnedRequest {
            fn from(file: $file) -> Self {
                Self::new(file)
            }
        }
    )*};
}

from_owned_files!(Vec<u8>, Arc<[u8]>, Encoded);

impl std::fmt::Debug for OwnedRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.borrowed().fmt(f)
    }
}
