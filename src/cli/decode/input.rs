//! An input of the `decode` command, and the frames of it that are to be decoded.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::job::Settings;
use crate::cli::mapped::Content;
use crate::codec::describe;
use crate::error::{Error, Result};
use crate::plan::FileIndex;
use crate::{ImageInfo, Request};

pub struct Input {
    pub path: PathBuf,
    pub content: Content,
    pub index: FileIndex,
    /// The number of frames, if there are several and `--frame` picks none.
    pub series_length: Option<u32>,
}

#[derive(Clone)]
pub struct Frames {
    pub input: Arc<Input>,
    pub numbers: Range<u32>,
}

impl Frames {
    pub fn open(path: &Path, settings: &Settings) -> Result<Self> {
        let arguments = settings.arguments;
        let wants_a_part = arguments.region.is_some()
            || arguments.reduce > 0
            || arguments.layers.is_some()
            || arguments.frame.is_some();
        let content = Content::open(path, wants_a_part, settings.max_memory)?;
        let index = FileIndex::of_frames(&content)?;
        let count = index.frames.count(&content);
        let numbers = match arguments.frame {
            Some(_) => index.frames.choose(&content, arguments.frame).map(|only| only..only + 1)?,
            // The first frame that is absent stands for all the rest.
            None => 0..count.min(index.frames.present(&content).saturating_add(1)),
        };
        let series_length = (arguments.frame.is_none() && count > 1).then_some(count);
        let input = Arc::new(Input { path: path.to_owned(), content, index, series_length });
        Ok(Self { input, numbers })
    }

    pub fn one_by_one(self) -> impl Iterator<Item = Self> {
        self.numbers.map(move |only| Self { input: self.input.clone(), numbers: only..only + 1 })
    }

    /// This and the methods below speak of the first frame.
    pub fn info(&self) -> Result<ImageInfo> {
        let info = describe(&self.input.content, &self.input.index, self.numbers.start);
        info.map_err(|error| self.blame(error))
    }

    pub fn request(&self) -> Request<'_> {
        Request::indexed(&self.input.content, &self.input.index).frame(self.numbers.start)
    }

    /// What comes before a message, to tell the frames of a series apart.
    pub fn label(&self) -> String {
        self.input
            .series_length
            .map_or_else(String::new, |_| format!("frame {}: ", self.numbers.start))
    }

    pub fn blame(&self, error: Error) -> Error {
        error.prefixed(&self.label())
    }

    /// In a series, `scan.png` becomes `scan-07.png`, with as many digits as the last frame has.
    pub fn output_path(&self, named: &Path) -> PathBuf {
        let Some(count) = self.input.series_length else { return named.to_owned() };
        let (number, digits) = (self.numbers.start, (count - 1).ilog10() as usize + 1);
        let mut name = named.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number:0digits$}."));
        name.push(named.extension().unwrap_or_default());
        named.with_file_name(name)
    }
}
