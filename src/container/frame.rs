//! The frames of a file: one, unless it is DICOM.

use std::ops::{Deref, Range};
use std::sync::Arc;

use super::dicom::{self, Dicom};
use super::{ContainerKind, has_signature, locate};
use crate::error::{Error, ErrorKind, Result, Setting};

/// What is known of a file before any frame of it is looked at.
#[derive(Debug)]
pub struct Frames {
    pub dicom: Option<Dicom>,
}

/// Where one frame is. All that reads it counts from the start of its [`bytes`](Self::bytes).
#[derive(Debug)]
pub struct Frame {
    pub kind: ContainerKind,
    pub codestream: Range<usize>,
    fragments: Vec<Range<usize>>,
    /// A copy of the fragments, if there are several.
    joined: Option<Arc<Vec<u8>>>,
}

#[derive(Clone)]
pub enum FrameBytes<'a> {
    InFile(&'a [u8]),
    Joined(Arc<Vec<u8>>),
}

impl Frames {
    pub fn read(file: &[u8]) -> Result<Self> {
        let first_element = dicom::first_element(file).filter(|_| !has_signature(file));
        Ok(Self { dicom: first_element.map(|first| Dicom::read(file, first)).transpose()? })
    }

    pub fn count(&self, file: &[u8]) -> u32 {
        self.dicom.as_ref().map_or(1, |dicom| dicom.frame_count(file) as u32)
    }

    /// The frames that there is any data of.
    pub fn present(&self, file: &[u8]) -> u32 {
        self.dicom.as_ref().map_or(1, |dicom| dicom.fragments.present(file) as u32)
    }

    /// The frame that a request means. It has to name one if there is a choice.
    pub fn choose(&self, file: &[u8], wanted: Option<u32>) -> Result<u32> {
        match (wanted, self.count(file)) {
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

    pub fn frame(&self, file: &[u8], number: u32) -> Result<Frame> {
        let fragments = match &self.dicom {
            Some(dicom) => dicom.fragments.of_frame(file, number as usize)?,
            None => std::iter::once(0..file.len()).collect(),
        };
        let joined = (fragments.len() > 1).then(|| {
            Arc::new(Vec::from_iter(fragments.iter().map(|it| &file[it.clone()])).concat())
        });
        let frame = Frame { kind: ContainerKind::Dicom, codestream: 0..0, fragments, joined };
        let located = locate(&frame.bytes(file)).map_err(|error| match error.kind() {
            ErrorKind::UnknownFormat if self.dicom.is_some() => {
                Error::corrupt(frame.fragments[0].start, "a DICOM frame holds no JPEG 2000 data")
            }
            _ => frame.in_file(error),
        })?;
        let kind = if self.dicom.is_some() { frame.kind } else { located.kind };
        Ok(Frame { kind, codestream: located.codestream, ..frame })
    }
}

impl Frame {
    pub fn bytes<'a>(&self, file: &'a [u8]) -> FrameBytes<'a> {
        match &self.joined {
            Some(joined) => FrameBytes::Joined(joined.clone()),
            None => FrameBytes::InFile(&file[self.fragments[0].clone()]),
        }
    }

    /// Turns an error's offset in the frame into one in the file.
    #[cold]
    pub fn in_file(&self, error: Error) -> Error {
        let Some(mut rest) = error.offset().map(|offset| offset as usize) else { return error };
        let mut fragments = &self.fragments[..];
        while let [first, later @ ..] = fragments
            && !later.is_empty()
            && rest >= first.len()
        {
            (rest, fragments) = (rest - first.len(), later);
        }
        error.at(fragments[0].start + rest)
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
