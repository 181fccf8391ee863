//! The frames of a file: one, unless it is DICOM.

use std::ops::{Deref, Range};
use std::sync::Arc;

use super::dicom::{self, Dicom};
use super::{ContainerKind, Located, START_BYTES, has_signature, locate};
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::io::{Gather, Input};

/// What is known of a file before any frame of it is looked at.
#[derive(Debug)]
pub struct Frames {
    pub dicom: Option<Dicom>,
}

/// Where one frame is. Offsets in a frame count from the start of its [`input`](Self::input).
#[derive(Debug)]
pub struct Frame {
    pub kind: ContainerKind,
    pub codestream: Range<usize>,
    pub has_further_codestreams: bool,
    /// `None` if the frame is the whole file.
    fragments: Option<Gather>,
    /// A copy of the fragments, if there are several and the file is a slice.
    joined: Option<Arc<Vec<u8>>>,
}

/// A frame in memory, or the parts of it that a request needs.
#[derive(Clone)]
pub enum FrameBytes<'a> {
    InFile(&'a [u8]),
    Joined(Arc<Vec<u8>>),
}

impl Frames {
    pub fn read(file: Input) -> Result<Self> {
        let first_element = match has_signature(file, 0..file.len())? {
            true => None,
            false => dicom::first_element(&file.take(0, START_BYTES)?),
        };
        Ok(Self { dicom: first_element.map(|first| Dicom::read(file, first)).transpose()? })
    }

    pub fn count(&self) -> u32 {
        self.dicom.as_ref().map_or(1, |dicom| dicom.frame_count() as u32)
    }

    /// The number of frames that have any data in the file.
    pub fn present(&self) -> u32 {
        self.dicom.as_ref().map_or(1, |dicom| dicom.fragments.present() as u32)
    }

    /// The frame that a request selects. The request has to name one if the file has several.
    pub fn choose(&self, wanted: Option<u32>) -> Result<u32> {
        match (wanted, self.count()) {
            (None, 1) => Ok(0),
            (Some(frame), count) if frame < count => Ok(frame),
            (None, count) => {
                let cause = format!("the file has {count} frames");
                Err(Error::invalid(cause, ("ask for each with ", Setting::Frame.placeholder())))
            }
            (Some(frame), count) => {
                let cause = format!("there is no frame {frame}: the file's last is {}", count - 1);
                Err(Error::invalid(cause, ("lower ", Setting::Frame, ", which counts from 0")))
            }
        }
    }

    pub fn frame(&self, file: Input, number: u32) -> Result<Frame> {
        let Some(dicom) = &self.dicom else {
            let Located { kind, codestream, has_further_codestreams } = locate(file)?;
            return Ok(Frame {
                kind,
                codestream,
                has_further_codestreams,
                fragments: None,
                joined: None,
            });
        };
        let fragments = Gather::merging(dicom.fragments.of_frame(file, number as usize)?, 0);
        let start = fragments.file_offset(0) as usize;
        let joined = match file.joining(&fragments) {
            Some(_) => None,
            None => Some(Arc::new(file.gather(&fragments)?)),
        };
        let fragments = Some(fragments);
        let frame = Frame {
            kind: ContainerKind::Dicom,
            codestream: 0..0,
            has_further_codestreams: false,
            fragments,
            joined,
        };
        let located = locate(frame.input(file)).map_err(|error| match error.kind() {
            ErrorKind::UnknownFormat => {
                Error::corrupt(start, "a DICOM frame holds no JPEG 2000 data")
            }
            _ => frame.in_file(error),
        })?;
        let Located { codestream, has_further_codestreams, .. } = located;
        Ok(Frame { codestream, has_further_codestreams, ..frame })
    }
}

impl Frame {
    /// The frame's own part of `file`.
    #[inline]
    pub fn input<'a>(&'a self, file: Input<'a>) -> Input<'a> {
        match (&self.joined, &self.fragments) {
            (Some(joined), _) => Input::from(&joined[..]),
            (None, Some(fragments)) => file.joining(fragments).expect("there would be a copy"),
            (None, None) => file,
        }
    }

    /// Like [`input`](Self::input), for a file that is in memory. The result does not borrow from the
    /// frame.
    pub fn bytes<'a>(&self, file: &'a [u8]) -> FrameBytes<'a> {
        match (&self.joined, &self.fragments) {
            (Some(joined), _) => FrameBytes::Joined(joined.clone()),
            (None, Some(only)) => FrameBytes::InFile(&file[only.pieces[0].0.clone()]),
            (None, None) => FrameBytes::InFile(file),
        }
    }

    /// Turns an error's offset in the frame into one in the file.
    #[cold]
    pub fn in_file(&self, error: Error) -> Error {
        match (&self.fragments, error.offset()) {
            (Some(fragments), Some(offset)) => error.at(fragments.file_offset(offset) as usize),
            _ => error,
        }
    }
}

impl Deref for FrameBytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::InFile(bytes) => bytes,
            Self::Joined(bytes) => bytes,
        }
    }
}
