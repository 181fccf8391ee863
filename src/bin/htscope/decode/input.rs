//! An input of the `decode` command, and the frames of it that are to be decoded.

use std::fs::File;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use htscope::{
    ByRange, ContainerKind, Error, ErrorKind, ImageInfo, JobStage, Label, Metadata, Presentation,
    Request, Result, Signature, Source,
};

use super::job::{Settings, image_bytes, needs_bands};
use super::slide::SlideJob;
use crate::files::read::is_tiff_alone;
use crate::inputs::{self, Content};
use crate::job::{JOB, step};
use crate::remote::{self, Remote};
use crate::sequence::{self, Files, FrameNumber};

/// A file is read by range if it is larger than the memory budget divided by this.
const FILES_IN_BUDGET: u64 = 4;
/// The most bytes of a file that a [`ByRange`] caches.
const RANGE_CACHE_BYTES: u64 = 32 << 20;

/// What an input has turned out to be.
pub enum Loaded {
    Frames(Frames),
    Slide(Box<SlideJob>),
    /// A stream of concatenated files, each of which is one frame.
    Sequence(Box<dyn Iterator<Item = Result<Frames>> + Send>),
}

pub struct Input {
    /// Its index among the command's inputs.
    pub index: usize,
    /// The path as it is shown in messages, without any secrets of an address.
    pub path: PathBuf,
    source: Opened,
    /// What the file takes from the memory budget while it is open.
    pub memory: u64,
    /// The further memory that reading each frame takes, if the file is read by range.
    pub frame_memory: u64,
    /// Whether only the parts that the request needs are read. Those bytes are not counted as they are
    /// read, so they are added to the job's profile after the decode.
    pub is_read_in_part: bool,
    /// The number of frames, if there are several and `--frame` picks none.
    series_length: Option<u32>,
    in_sequence: Option<FrameNumber>,
}

enum Opened {
    Whole(Source<Content>),
    ByRange(Source<ByRange>),
}

/// Evaluates an expression for whichever kind of source an [`Opened`] holds.
macro_rules! with_source {
    ($opened:expr, $source:ident => $expression:expr) => {
        match &$opened {
            Opened::Whole($source) => $expression,
            Opened::ByRange($source) => $expression,
        }
    };
}

impl Loaded {
    pub fn open(index: usize, path: &Path, settings: &Settings) -> Result<Self> {
        step(JobStage::Read, &inputs::label(path), || Self::read(index, path, settings))
    }

    fn read(index: usize, path: &Path, settings: &Settings) -> Result<Self> {
        let (arguments, shown) = (settings.arguments, remote::shown(path).into_owned());
        let slide = |slide| {
            Ok(Self::Slide(Box::new(SlideJob::new(index, shown.clone(), slide, settings)?)))
        };
        let is_slide = |start: &[u8]| arguments.level.is_some() || is_tiff_alone(start);
        let frames = |input: Input, only| Ok(Self::Frames(input.frames(only)));
        if inputs::is_standard_stream(path) || arguments.sequence {
            return match sequence::open_files(path, arguments.frame, settings.max_memory)? {
                Files::One(file) if is_slide(&file) => slide(htscope::Slide::new([file])?),
                Files::One(file) => {
                    // `--frame` still has to be applied to a DICOM file. In any other stream,
                    // `open_files` has already picked the frame.
                    let is_dicom = Signature::of(&file).container() == Some(ContainerKind::Dicom);
                    frames(
                        Input::whole(index, shown, Content::Read(file), false)?,
                        arguments.frame.filter(|_| is_dicom),
                    )
                }
                Files::Several(files) => Ok(Self::Sequence(Box::new(files.map(move |file| {
                    let (file, frame) = file?;
                    let input = Input::whole(index, shown.clone(), Content::Read(file), false);
                    let input =
                        input.map_err(|error| error.prefixed(&FrameNumber::prefix(Some(frame))))?;
                    Ok(Input { in_sequence: Some(frame), ..input }.frames(None))
                })))),
            };
        }
        if let Some(remote) = Remote::open(path)? {
            let (length, is_heavy) =
                (remote.len(), remote.len() > settings.max_memory / FILES_IN_BUDGET);
            return if is_slide(&remote.start().map_err(inputs::read_error)?) {
                slide(htscope::Slide::new([ByRange::new(remote)?])?)
            } else if arguments.wants_a_part() || is_heavy {
                frames(
                    Input::by_range(
                        index,
                        shown,
                        Source::for_one_pass(ByRange::new(remote)?)?,
                        length,
                    ),
                    arguments.frame,
                )
            } else {
                let file = Content::Read(inputs::download(
                    &remote,
                    &inputs::JPEG2000,
                    settings.max_memory,
                )?);
                frames(Input::whole(index, shown, file, false)?, arguments.frame)
            };
        }
        if arguments.level.is_some() {
            return slide(htscope::Slide::open(path)?);
        }
        let (wants_a_part, length) = (arguments.wants_a_part(), inputs::length(path));
        if let Some(source) = better_by_range(path, length, settings) {
            JOB.count_bytes(if wants_a_part { 0 } else { length }, 0);
            return frames(
                Input {
                    is_read_in_part: wants_a_part,
                    ..Input::by_range(index, shown, source, length)
                },
                arguments.frame,
            );
        }
        match inputs::open(path, wants_a_part, settings.max_memory)? {
            file if is_slide(file.as_ref()) && path.is_file() => slide(htscope::Slide::open(path)?),
            file => frames(Input::whole(index, shown, file, wants_a_part)?, arguments.frame),
        }
    }
}

/// Opens a large file by range, if its headers show that this is better than reading it whole. Any error
/// gives `None`, and is left for decoding to report.
fn better_by_range(path: &Path, length: u64, settings: &Settings) -> Option<Source<ByRange>> {
    let is_heavy = length > settings.max_memory / FILES_IN_BUDGET;
    // A request for a part maps a large file, which already loads only the pages that are used.
    if length < inputs::LARGE_FILE_BYTES || settings.arguments.wants_a_part() && !is_heavy {
        return None;
    }
    let source = Source::for_one_pass(ByRange::new(File::open(path).ok()?).ok()?).ok()?;
    let (info, frames) = (source.info().ok()?, source.frames());
    let is_large = needs_bands(
        image_bytes(&info, settings.arguments),
        length / u64::from(frames),
        settings.max_memory,
    );
    (is_large || frames > 1 && is_heavy && settings.arguments.frame.is_none()).then_some(source)
}

impl Input {
    fn whole(index: usize, path: PathBuf, file: Content, wants_a_part: bool) -> Result<Self> {
        // Even a mapped file takes its full size in memory if all of it is read.
        let memory = if wants_a_part { file.memory() } else { file.as_ref().len() as u64 };
        let (source, is_read_in_part) =
            (Opened::Whole(Source::for_one_pass(file)?), wants_a_part && memory == 0);
        Ok(Self {
            index,
            path,
            source,
            memory,
            frame_memory: 0,
            is_read_in_part,
            series_length: None,
            in_sequence: None,
        })
    }

    fn by_range(index: usize, path: PathBuf, source: Source<ByRange>, length: u64) -> Self {
        let (memory, frame_memory) =
            (length.min(RANGE_CACHE_BYTES), length / u64::from(source.frames()));
        let source = Opened::ByRange(source);
        Self {
            index,
            path,
            source,
            memory,
            frame_memory,
            is_read_in_part: false,
            series_length: None,
            in_sequence: None,
        }
    }

    fn frames(self, only: Option<u32>) -> Frames {
        let (count, present) = with_source!(self.source, it => (it.frames(), it.frames_present()));
        // Of the frames that a cut file lacks, only the first is included, so that there is only one
        // error.
        let numbers = only.map_or(0..=present.min(count - 1), |only| only..=only);
        let series_length = (only.is_none() && count > 1).then_some(count);
        Frames { input: Arc::new(Self { series_length, ..self }), numbers }
    }
}

#[derive(Clone)]
pub struct Frames {
    pub input: Arc<Input>,
    numbers: RangeInclusive<u32>,
}

impl Frames {
    pub fn count(&self) -> u64 {
        u64::from(self.numbers.end() - self.first()) + 1
    }

    pub fn one_by_one(self) -> impl Iterator<Item = Self> {
        self.numbers.map(move |only| Self { input: self.input.clone(), numbers: only..=only })
    }

    /// The number of the first frame. The methods below all refer to this frame alone.
    fn first(&self) -> u32 {
        *self.numbers.start()
    }

    /// The frame's number, or `None` if it is its input's only image.
    pub fn number(&self) -> Option<FrameNumber> {
        let in_series = self
            .input
            .series_length
            .map(|count| FrameNumber { number: self.first(), count: Some(count) });
        in_series.or(self.input.in_sequence)
    }

    pub fn info(&self) -> Result<ImageInfo> {
        with_source!(self.input.source, it => it.frame_info(self.first()))
            .map_err(|error| self.blame(error))
    }

    pub fn presentation(&self) -> Result<Presentation> {
        with_source!(self.input.source, it => it.presentation(self.first()))
    }

    pub fn metadata_kinds(&self) -> Vec<&'static str> {
        with_source!(self.input.source, it => it.metadata_kinds())
    }

    pub fn metadata(&self) -> Result<Metadata> {
        with_source!(self.input.source, it => it.metadata())
    }

    pub fn request(&self) -> Request<'_> {
        with_source!(self.input.source, it => Request::from(it)).frame(self.first())
    }

    /// The frame's name in the profile.
    pub fn profile_label(&self) -> Label {
        let has_several = with_source!(self.input.source, it => it.frames()) > 1;
        Label::of_file(
            &self.input.path,
            has_several.then(|| self.first()).or(self.number().map(|it| it.number)),
        )
    }

    pub fn blame(&self, error: Error) -> Error {
        error.prefixed(&FrameNumber::prefix(self.number()))
    }
}

/// Whether a frame's error is one that `--allow-partial` passes over.
pub fn is_damage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Truncated | ErrorKind::Corrupt)
}
