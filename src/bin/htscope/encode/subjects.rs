//! What an input of the `encode` command turns out to be, and the images that it holds.

use std::iter::once;
use std::path::Path;
use std::sync::Arc;

use htscope::{ContainerKind, Error, ErrorKind, Image, JobStage, Label, Result, Setting};

use super::Pipeline;
use super::source::{self, Source};
use crate::files::Notice;
use crate::files::read::{Joined, Raster, Windows};
use crate::job::{JOB, step};
use crate::sequence::y4m::{self, Video};
use crate::sequence::{self, FrameNumber, Stream};
use crate::{inputs, remote};

/// An uncompressed DICOM file is held four times: as the file, as its frames, as the output, and as the
/// output decoded again.
const COPIES_OF_DICOM: u64 = 4;

pub enum Loaded {
    One(Subject),
    Video(Box<dyn Iterator<Item = Result<Subject>> + Send>),
}

/// One image, whose file may have yet to be unpacked.
pub struct Subject {
    content: Content<Source>,
    index: usize,
    label: Label,
    frame: Option<FrameNumber>,
    /// The size of its samples.
    pub bytes: u64,
    pub working_bytes: u64,
}

pub struct Unpacked {
    pub content: Content<Raster>,
    /// The index of its input.
    pub index: usize,
    pub label: Label,
    pub frame: Option<FrameNumber>,
    pub working_bytes: u64,
}

pub enum Content<Picture> {
    Picture(Picture),
    /// A frame of a Y4M video, the comment that records the video's parameters, and a notice of anything
    /// that is left out.
    Frame(Image, Arc<str>, Option<Notice>),
    Dicom(Vec<u8>),
    /// A picture that is too large to hold.
    InTiles(Box<Windows>),
}

impl Loaded {
    /// Opens an input, and also returns the memory that it takes.
    pub(super) fn open(index: usize, pipeline: &Pipeline) -> Result<(Self, u64)> {
        let (path, Pipeline { options, max_memory, .. }) = (&pipeline.inputs[index], pipeline);
        let one = |content, bytes, working_bytes| {
            Self::One(Subject {
                content,
                index,
                label: inputs::label(path),
                frame: None,
                bytes,
                working_bytes,
            })
        };
        if pipeline.is_dicom[index] {
            let file = inputs::read(path, &source::DICOM_OR_NOT, *max_memory)?;
            if !file.is_empty() && !(source::DICOM_OR_NOT.has_signature)(&file) {
                let cause = "only DICOM can become DICOM, which needs a header";
                return Err(Error::invalid(cause, ("use ", Setting::Container.choice("jph"))));
            }
            let bytes = file.len() as u64;
            return Ok((one(Content::Dicom(file), 0, (COPIES_OF_DICOM - 1) * bytes), bytes));
        }
        if let Some(windows) = in_tiles(path, pipeline) {
            return Ok((one(Content::InTiles(Box::new(windows?)), *max_memory, 0), 0));
        }
        let is_stream = inputs::is_standard_stream(path)
            || path.metadata().is_ok_and(|it| !it.is_file())
            || remote::is_address(path);
        let source = if is_stream {
            let (start, stream) = sequence::open(path)?;
            if start.starts_with(y4m::SIGNATURE) {
                return Ok((video(index, stream, pipeline)?, 0));
            }
            let mut files = Joined::new(stream, *max_memory);
            let first = files.next().expect("even an empty stream has a first file")?;
            if !files.has_ended() {
                return Ok((joined_pictures(index, once(Ok(first)).chain(files), pipeline), 0));
            }
            Source::default().with(first, options, *max_memory)
        } else {
            match Source::load(path, options, *max_memory) {
                Err(error)
                    if error.kind() == ErrorKind::UnknownFormat
                        && inputs::read_start(path)
                            .is_ok_and(|it| it.starts_with(y4m::SIGNATURE)) =>
                {
                    return Ok((video(index, sequence::open(path)?.1, pipeline)?, 0));
                }
                outcome => outcome,
            }
        };
        let source = source.map_err(|error| match error.kind() {
            ErrorKind::Limit
                if !is_stream
                    && !error.is_out_of_memory()
                    && pipeline.arguments.layout.tile.is_none() =>
            {
                error.prefixed("without --tile, ")
            }
            _ => error,
        })?;
        let Source { file_bytes, sample_bytes, working_bytes, .. } = source;
        Ok((one(Content::Picture(source), sample_bytes, working_bytes), file_bytes))
    }

    pub fn subjects(self) -> Box<dyn Iterator<Item = Result<Subject>>> {
        match self {
            Self::One(only) => Box::new(once(Ok(only))),
            Self::Video(frames) => frames,
        }
    }
}

/// Opens a picture to be read in windows and encoded tile by tile. `None` if it is better held whole, or
/// has to be.
fn in_tiles(
    path: &Path,
    Pipeline { arguments, options, max_memory, .. }: &Pipeline,
) -> Option<Result<Windows>> {
    if arguments.layout.tile.is_none() || !path.is_file() {
        return None;
    }
    let format = Windows::format_of(path).ok()?;
    let working = source::working_bytes(&format, options);
    let held = format.byte_len().saturating_add(inputs::length(path));
    if working.as_ref().is_ok_and(|it| it.saturating_add(held) <= *max_memory) {
        return None;
    }
    // A picture that cannot be encoded tile by tile may still just fit in memory whole.
    let may_fit = working.is_ok() && inputs::length(path) <= *max_memory;
    Some(Windows::open(path, *max_memory))
        .filter(|windows| !may_fit || windows.is_ok() && arguments.rate.bpp.is_none())
}

fn video(index: usize, stream: Stream, pipeline: &Pipeline) -> Result<Loaded> {
    let (mut video, path) = (
        Video::open(stream, pipeline.max_memory)?,
        remote::shown(&pipeline.inputs[index]).into_owned(),
    );
    let (bytes, working_bytes) =
        (video.format.byte_len(), source::working_bytes(&video.format, &pipeline.options)?);
    let note = Arc::<str>::from(&*video.note);
    let frames = (0..).map_while(move |number| {
        let _stage = JOB.enter(JobStage::Read, Some(&Label::of_file(&path, Some(number))));
        let image = video.next()?;
        let is_alone = number == 0 && image.is_ok() && video.has_ended();
        let frame = (!is_alone).then_some(FrameNumber { number, count: None });
        let lost = video
            .had_frame_parameters
            .then_some("the parameters of single frames were left out".into());
        let label = Label::of_file(&path, frame.map(|it| it.number));
        let subject = |image| Subject {
            content: Content::Frame(image, note.clone(), lost),
            index,
            label,
            frame,
            bytes,
            working_bytes,
        };
        Some(image.map(subject).map_err(|error| error.prefixed(&FrameNumber::prefix(frame))))
    });
    Ok(Loaded::Video(Box::new(frames)))
}

fn joined_pictures(
    index: usize,
    mut files: impl Iterator<Item = Result<Vec<u8>>> + Send + 'static,
    pipeline: &Pipeline,
) -> Loaded {
    let path = remote::shown(&pipeline.inputs[index]).into_owned();
    let (options, max_memory) = (pipeline.options.clone(), pipeline.max_memory);
    let frames = (0..).map_while(move |number| {
        let (label, frame) =
            (Label::of_file(&path, Some(number)), Some(FrameNumber { number, count: None }));
        let _stage = JOB.enter(JobStage::Read, Some(&label));
        let source = files.next()?.and_then(|it| Source::default().with(it, &options, max_memory));
        let subject = |source: Source| Subject {
            index,
            label,
            frame,
            bytes: source.sample_bytes,
            working_bytes: source.working_bytes.saturating_add(source.file_bytes),
            content: Content::Picture(source),
        };
        Some(source.map(subject).map_err(|error| error.prefixed(&FrameNumber::prefix(frame))))
    });
    Loaded::Video(Box::new(frames))
}

impl Subject {
    pub(super) fn unpack(self, pipeline: &Pipeline) -> Result<Unpacked> {
        let Self { content, index, label, frame, working_bytes, .. } = self;
        let content = match content {
            Content::Picture(source) => {
                let mut raster =
                    step(JobStage::Unpack, &label, || source.unpack(pipeline.max_memory))
                        .map_err(|error| error.prefixed(&FrameNumber::prefix(frame)))?;
                if pipeline.container == ContainerKind::Codestream {
                    raster.fit_to_codestream();
                }
                Content::Picture(raster)
            }
            Content::Frame(image, note, lost) => Content::Frame(image, note, lost),
            Content::Dicom(file) => Content::Dicom(file),
            Content::InTiles(windows) => Content::InTiles(windows),
        };
        Ok(Unpacked { content, index, label, frame, working_bytes })
    }
}
