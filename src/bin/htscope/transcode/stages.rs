//! Reads the inputs of the `transcode` command, and writes what they have become.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use htscope::{
    ByRange, ContainerKind, JobStage, Label, Result, Source, TranscodeInput, Transcoded,
    Transcoder, Warning,
};

use super::Sizes;
use crate::inputs::{self, Content};
use crate::job::{JOB, step};
use crate::outlets::{Outlets, Piece, Written};
use crate::pipeline::Stages;
use crate::remote::{self, Remote};
use crate::sequence::{self, Files, FrameNumber};
use crate::{flags, memory};

pub struct Pipeline {
    pub inputs: Vec<PathBuf>,
    /// For each input, what it is to become. `None` keeps its own kind.
    pub kinds: Vec<Option<ContainerKind>>,
    pub outlets: Outlets,
    pub is_sequence: bool,
    pub max_memory: u64,
    pub sizes: Mutex<Sizes>,
}

/// An input, or a frame of a sequence.
pub struct File {
    pub bytes: Bytes,
    pub length: u64,
    pub frame: Option<FrameNumber>,
    index: usize,
    label: Label,
}

pub enum Bytes {
    Whole(Content),
    /// A file that is too large to hold, and is read by range.
    ByRange(Box<Source<ByRange>>),
}

pub enum Output {
    Whole(Transcoded),
    /// The output was written as it was re-coded. The number is its length.
    Written(Option<Piece>, Vec<Warning>, u64),
}

impl File {
    fn whole(index: usize, path: &Path, content: Content, frame: Option<FrameNumber>) -> Self {
        let label = Label::of_file(&*remote::shown(path), frame.map(|it| it.number));
        Self {
            length: content.as_ref().len() as u64,
            bytes: Bytes::Whole(content),
            frame,
            index,
            label,
        }
    }
}

impl Pipeline {
    pub fn whole<'a>(&self, file: &'a File) -> Option<TranscodeInput<'a>> {
        let Bytes::Whole(content) = &file.bytes else { return None };
        let input = TranscodeInput::new(content.as_ref()).label(&file.label);
        Some(self.kinds[file.index].into_iter().fold(input, TranscodeInput::container))
    }

    pub fn run_in_tiles(
        &self,
        file: &File,
        source: &Source<ByRange>,
        transcoder: &mut Transcoder,
    ) -> Result<Output> {
        let (target, mut outcome) =
            (self.outlets.target(file.index, None, false, true)?, (Vec::new(), 0));
        let piece = JOB.during(JobStage::Write, || {
            self.outlets.write(&target, |out| {
                let warnings =
                    transcoder.transcode_in_tiles(source, self.kinds[file.index], &mut *out);
                outcome = (warnings.map_err(io::Error::other)?, out.stream_position()?);
                Ok(())
            })
        })?;
        Ok(Output::Written(piece, outcome.0, outcome.1))
    }

    /// Opens a large tiled file by range, and also returns its length. `None` if the file is better held
    /// whole, or has to be. Any error also gives `None`, and is reported when the file is read whole.
    fn by_range(&self, path: &Path, remote: Option<Remote>) -> Option<(Source<ByRange>, u64)> {
        let length = remote.as_ref().map_or_else(|| inputs::length(path), Remote::len);
        if memory::for_transcoding(length).saturating_add(length) <= self.max_memory {
            return None;
        }
        let file = remote.map_or_else(
            || ByRange::new(std::fs::File::open(path).ok()?).ok(),
            |it| ByRange::new(it).ok(),
        );
        let source = Source::for_one_pass(file?).ok()?;
        let info = source.info().ok()?;
        (info.tiles != [1, 1] && info.container != ContainerKind::Dicom).then_some((source, length))
    }

    fn open(&self, index: usize) -> Result<<Self as Stages>::Loaded> {
        let path = &self.inputs[index];
        let one =
            |file| Ok(Box::new(std::iter::once(Ok(file))) as Box<dyn Iterator<Item = _> + Send>);
        if self.is_sequence || inputs::is_standard_stream(path) {
            let path = path.clone();
            return match sequence::open_files(&path, None, self.max_memory)? {
                Files::One(file) => one(File::whole(index, &path, Content::Read(file), None)),
                Files::Several(files) => Ok(Box::new(files.map(move |file| {
                    file.map(|(file, frame)| {
                        File::whole(index, &path, Content::Read(file), Some(frame))
                    })
                }))),
            };
        }
        let remote = Remote::open(path)?;
        if let Some((source, length)) = self.by_range(path, remote.clone()) {
            JOB.count_bytes(inputs::length(path), 0);
            return one(File {
                bytes: Bytes::ByRange(Box::new(source)),
                length,
                frame: None,
                index,
                label: inputs::label(path),
            });
        }
        // If the file is mapped, the transcoder can refuse it by its header, and no more is read.
        let may_be_refused = memory::for_transcoding(inputs::length(path)) > self.max_memory;
        let content = match remote {
            Some(remote) => {
                Content::Read(inputs::download(&remote, &inputs::JPEG2000, self.max_memory)?)
            }
            None => inputs::open(path, may_be_refused, self.max_memory)?,
        };
        one(File::whole(index, path, content, None))
    }
}

impl Stages for Pipeline {
    type Loaded = Box<dyn Iterator<Item = Result<File>> + Send>;
    type Image = File;
    type Unpacked = File;
    /// The output, the length of its input, and its frame number.
    type Coded = (Output, u64, Option<FrameNumber>);

    fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    fn outlets(&self) -> Option<&Outlets> {
        Some(&self.outlets)
    }

    fn bytes_to_load(&self, index: usize) -> u64 {
        inputs::length(&self.inputs[index])
    }

    /// Reports no memory here, because `split` charges each file as it yields it.
    fn load(&self, index: usize) -> Result<(Self::Loaded, u64)> {
        Ok((step(JobStage::Read, &inputs::label(&self.inputs[index]), || self.open(index))?, 0))
    }

    fn split(&self, files: Self::Loaded) -> (impl Iterator<Item = (Result<File>, u64)>, u64) {
        // A file is charged twice its length. All of it will be read, so even a mapped file comes into
        // memory, and the output is about as long.
        let sized = files.map(|file| {
            let bytes = file.as_ref().map_or(0, |it| it.length.saturating_mul(2));
            (file, bytes)
        });
        (sized, 1)
    }

    fn working_bytes(&self, file: &File) -> u64 {
        memory::for_transcoding(file.length) - file.length
    }

    fn unpack(&self, file: File) -> Result<File> {
        Ok(file)
    }

    fn write(&self, index: usize, (output, input_bytes, frame): Self::Coded) -> Result<Written> {
        let (piece, warnings, length) = match output {
            Output::Whole(Transcoded { bytes, warnings, .. }) => {
                let target = self.outlets.target(index, None, frame.is_some(), false)?;
                let write = || self.outlets.write(&target, |out| out.write_all(&bytes));
                (
                    step(JobStage::Write, &inputs::label(&self.inputs[index]), write)?,
                    warnings,
                    bytes.len() as u64,
                )
            }
            Output::Written(piece, warnings, length) => (piece, warnings, length),
        };
        self.sizes.lock().unwrap_or_else(PoisonError::into_inner).add(input_bytes, length);
        Ok(Written {
            notices: warnings
                .iter()
                .map(|warning| warning.worded(flags::running()).into())
                .collect(),
            piece,
        })
    }
}
