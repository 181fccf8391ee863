//! What to decode, and how.

use std::sync::Arc;

use super::common::{Common, common_setters};
use crate::error::Result;
use crate::image::Layout;
use crate::io::Input;
use crate::plan::FileIndex;
use crate::plan::Selection;
use crate::plan::Stream;

/// Where the work runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// On the GPU if the pixels are or stay there, or if the request is large enough to repay
    /// starting CUDA and copying them back. The report's `route_reason` says which.
    #[default]
    Auto,
    /// On the processor.
    Cpu,
    /// On the GPU, or not at all.
    Cuda,
}

/// The settings of a [`Decoder`](crate::Decoder).
#[derive(Debug, Clone)]
#[must_use]
pub struct DecoderOptions {
    pub(super) common: Common,
    pub(super) layout: Layout,
    pub(super) allow_partial: bool,
}

impl Default for DecoderOptions {
    fn default() -> Self {
        Self { common: Common::default(), layout: Layout::Planar, allow_partial: false }
    }
}

impl DecoderOptions {
    common_setters!();

    /// [`Layout::Planar`] by default.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Decodes what there is of a cut or damaged file, if its main header is whole. An image can
    /// then be incomplete although its result is `Ok`: see [`losses`](crate::Decoder::losses).
    pub fn allow_partial(self, allow_partial: bool) -> Self {
        Self { allow_partial, ..self }
    }
}

/// A JPH, JP2 or DICOM file, a bare codestream or a [`Source`](crate::Source), and the part of it
/// to decode.
#[derive(Clone, Copy)]
#[must_use]
pub struct Request<'a> {
    pub(super) file: Input<'a>,
    pub(super) selection: Selection,
    frame: Option<u32>,
    index: Option<&'a FileIndex>,
}

impl<'a> Request<'a> {
    /// The whole image.
    pub fn new(file: &'a [u8]) -> Self {
        Self { file: file.into(), selection: Selection::WHOLE, frame: None, index: None }
    }

    /// This frame of a DICOM file, counted from 0. A file of several frames needs it.
    pub fn frame(self, frame: u32) -> Self {
        Self { frame: Some(frame), ..self }
    }

    /// Halves the width and height this many times, by leaving out wavelet levels.
    pub fn reduce(self, reduce: u8) -> Self {
        Self { selection: Selection { reduce, ..self.selection }, ..self }
    }

    /// Only this rectangle, in full-resolution pixels from the image's top left corner.
    pub fn region(self, x: u32, y: u32, width: u32, height: u32) -> Self {
        Self {
            selection: Selection { region: Some([x, y, width, height]), ..self.selection },
            ..self
        }
    }

    /// At most this many quality layers.
    pub fn layers(self, layers: u16) -> Self {
        Self { selection: Selection { layers, ..self.selection }, ..self }
    }

    /// `index` must be that of `file`.
    pub(crate) fn indexed(file: Input<'a>, index: &'a FileIndex) -> Self {
        Self { file, selection: Selection::WHOLE, frame: None, index: Some(index) }
    }

    pub(super) fn stream(&self) -> Result<Arc<Stream>> {
        match self.index {
            Some(index) => index.stream(self.file, self.frame),
            None => FileIndex::of_frames(self.file)?.stream(self.file, self.frame),
        }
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
