//! An input of the `decode` command, and the frames of it that are to be decoded.

use std::fs::File;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use htscope::{
    ByRange, Error, ErrorKind, FileBytes, ImageInfo, JobStage, Label, Presentation, Remedy,
    Request, Result, Setting, Source,
};

use super::job::{Settings, image_bytes};
use crate::inputs;
use crate::job::{JOB, step};

/// A series is read a frame at a time if its file would take more than this part of the budget.
const SERIES_IN_BUDGET: u64 = 4;
/// What a [`ByRange`] keeps of a file at most.
const RANGE_CACHE_BYTES: u64 = 32 << 20;

pub struct Input {
    pub path: PathBuf,
    source: Opened,
    /// What the file takes from the memory budget while it is open.
    pub memory: u64,
    /// What is read for each frame in addition.
    pub frame_memory: u64,
    /// Whether no more of it is read than a request for a part needs.
    pub is_read_in_part: bool,
    /// The number of frames, if there are several and `--frame` picks none.
    pub series_length: Option<u32>,
}

enum Opened {
    Whole(Source<FileBytes>),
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

impl Opened {
    /// Looks at a large file's headers before it is read. It refuses an image that is over the budget,
    /// and gives a source by range for a series that is better not held whole. Any other fault is
    /// left for decoding to report.
    fn preview(path: &Path, settings: &Settings) -> Result<Option<Self>> {
        let (length, max_memory) = (inputs::length(path), settings.max_memory);
        let is_heavy = length > max_memory / SERIES_IN_BUDGET;
        let wants_a_part = settings.arguments.wants_a_part();
        // A request for a part maps a large file, which only a pass over many frames brings in whole.
        let is_worth_a_look = !wants_a_part || is_heavy && settings.arguments.frame.is_none();
        let open = || Source::for_one_pass(ByRange::new(File::open(path).ok()?).ok()?).ok();
        let Some(source) =
            (length >= inputs::LARGE_FILE_BYTES && is_worth_a_look).then(open).flatten()
        else {
            return Ok(None);
        };
        let Ok(info) = source.info() else { return Ok(None) };
        let (pixel_bytes, frames) = (image_bytes(&info, settings.arguments), source.frames());
        if frames == 1 && !wants_a_part && pixel_bytes > max_memory {
            let cause = format!(
                "the image needs at least {pixel_bytes} bytes, over the budget of {max_memory}"
            );
            let remedy = Remedy::new(("raise ", Setting::MaxMemory))
                .or(("use ", Setting::Reduce))
                .or(("use ", Setting::Region));
            return Err(Error::new(ErrorKind::Limit, cause, remedy));
        }
        // The decoder counts what it reads by range against its budget, so a frame must fit easily.
        let frame_bytes = pixel_bytes.saturating_add(length / u64::from(frames));
        let pays = frames > 1 && is_heavy && frame_bytes <= max_memory / 2;
        Ok(pays.then_some(Self::ByRange(source)))
    }
}

#[derive(Clone)]
pub struct Frames {
    pub input: Arc<Input>,
    numbers: RangeInclusive<u32>,
}

impl Frames {
    pub fn open(path: &Path, settings: &Settings) -> Result<Self> {
        step(JobStage::Read, &Label::new(path), || Self::read(path, settings))
    }

    fn read(path: &Path, settings: &Settings) -> Result<Self> {
        let arguments = settings.arguments;
        let wants_a_part = arguments.wants_a_part();
        let (source, memory) = match Opened::preview(path, settings)? {
            Some(source) => {
                JOB.count_bytes(if wants_a_part { 0 } else { inputs::length(path) }, 0);
                (source, inputs::length(path).min(RANGE_CACHE_BYTES))
            }
            None => {
                let bytes = inputs::open(path, wants_a_part, settings.max_memory)?;
                // Even a mapped file comes into memory, if all of it is looked at.
                let memory = if wants_a_part { bytes.memory() } else { bytes.len() as u64 };
                (Opened::Whole(Source::for_one_pass(bytes)?), memory)
            }
        };
        let (count, present) = with_source!(source, it => (it.frames(), it.frames_present()));
        let frame_memory = match source {
            Opened::Whole(_) => 0,
            Opened::ByRange(_) => inputs::length(path) / u64::from(count),
        };
        let numbers = match arguments.frame {
            Some(only) => only..=only,
            // The first frame that is absent stands for all the rest.
            None => 0..=present.min(count - 1),
        };
        let series_length = (arguments.frame.is_none() && count > 1).then_some(count);
        let is_read_in_part = wants_a_part && (memory == 0 || matches!(source, Opened::ByRange(_)));
        let input = Arc::new(Input {
            path: path.to_owned(),
            source,
            memory,
            frame_memory,
            is_read_in_part,
            series_length,
        });
        Ok(Self { input, numbers })
    }

    pub fn count(&self) -> u64 {
        u64::from(self.numbers.end() - self.first()) + 1
    }

    pub fn one_by_one(self) -> impl Iterator<Item = Self> {
        self.numbers.map(move |only| Self { input: self.input.clone(), numbers: only..=only })
    }

    /// The methods below speak of the first frame alone.
    fn first(&self) -> u32 {
        *self.numbers.start()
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

    pub fn request(&self) -> Request<'_> {
        with_source!(self.input.source, it => Request::from(it)).frame(self.first())
    }

    /// Its name in the profile.
    pub fn profile_label(&self) -> Label {
        let has_several = with_source!(self.input.source, it => it.frames()) > 1;
        Label::of_file(&self.input.path, has_several.then(|| self.first()))
    }

    /// What comes before a message, to tell the frames of a series apart.
    pub fn label(&self) -> String {
        self.input.series_length.map_or_else(String::new, |_| format!("frame {}: ", self.first()))
    }

    pub fn blame(&self, error: Error) -> Error {
        error.prefixed(&self.label())
    }

    /// In a series, `scan.png` becomes `scan-07.png`, with as many digits as the last frame has.
    pub fn output_path(&self, named: &Path) -> PathBuf {
        let Some(count) = self.input.series_length else { return named.to_owned() };
        let (number, digits) = (self.first(), (count - 1).ilog10() as usize + 1);
        let mut name = named.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number:0digits$}."));
        name.push(named.extension().unwrap_or_default());
        named.with_file_name(name)
    }
}
