//! An input of the `decode` command, and the frames of it that are to be decoded.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use htscope::{Error, FileBytes, ImageInfo, Presentation, Request, Result, Source};

use super::job::Settings;
use crate::inputs;

pub struct Input {
    pub path: PathBuf,
    source: Source<FileBytes>,
    /// What the file takes from the memory budget.
    pub memory: u64,
    /// The number of frames, if there are several and `--frame` picks none.
    pub series_length: Option<u32>,
}

#[derive(Clone)]
pub struct Frames {
    pub input: Arc<Input>,
    numbers: RangeInclusive<u32>,
}

impl Frames {
    pub fn open(path: &Path, settings: &Settings) -> Result<Self> {
        let arguments = settings.arguments;
        let wants_a_part = arguments.region.is_some()
            || arguments.reduce > 0
            || arguments.layers.is_some()
            || arguments.frame.is_some();
        let bytes = inputs::open(path, wants_a_part, settings.max_memory)?;
        let (memory, source) = (bytes.memory(), Source::for_one_pass(bytes)?);
        let count = source.frames();
        let numbers = match arguments.frame {
            Some(only) => only..=only,
            // The first frame that is absent stands for all the rest.
            None => 0..=source.frames_present().min(count - 1),
        };
        let series_length = (arguments.frame.is_none() && count > 1).then_some(count);
        let input = Arc::new(Input { path: path.to_owned(), source, memory, series_length });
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
        self.input.source.frame_info(self.first()).map_err(|error| self.blame(error))
    }

    pub fn presentation(&self) -> Result<Presentation> {
        self.input.source.presentation(self.first())
    }

    pub fn request(&self) -> Request<'_> {
        Request::from(&self.input.source).frame(self.first())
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
