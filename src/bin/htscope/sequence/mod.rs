//! Inputs that are a stream of frames: concatenated JPEG 2000 files, and Y4M video.

mod concatenated;
pub mod y4m;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use htscope::{Error, FileOptions, JobStage, Label, Result, Setting};

use self::concatenated::Concatenated;
use crate::inputs::{self, read_error};
use crate::job::JOB;
use crate::remote::{self, Remote};

const BUFFER_BYTES: usize = 1 << 16;
/// The digits of the frame number in a stream's output names. The stream's length is not known when its
/// first frame is named.
const DIGITS: usize = 6;

pub type Stream = Box<dyn BufRead + Send>;

/// A frame's place among those of its input.
#[derive(Clone, Copy)]
pub struct FrameNumber {
    pub number: u32,
    /// How many there are, unless they come as a stream.
    pub count: Option<u32>,
}

/// What an input of concatenated files turns out to hold.
pub enum Files {
    One(Vec<u8>),
    Several(Box<dyn Iterator<Item = Result<(Vec<u8>, FrameNumber)>> + Send>),
}

impl FrameNumber {
    /// `scan.png` becomes `scan-07.png`, with as many digits as the last frame has.
    pub fn in_name(self, named: &Path) -> PathBuf {
        let (number, digits) = (
            self.number,
            self.count.map_or(DIGITS, |count| (count - 1).max(1).ilog10() as usize + 1),
        );
        let mut name = named.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number:0digits$}."));
        name.push(named.extension().unwrap_or_default());
        named.with_file_name(name)
    }

    /// The prefix for a message about this frame.
    pub fn prefix(frame: Option<Self>) -> String {
        frame.map_or_else(String::new, |it| format!("frame {}: ", it.number))
    }
}

/// Opens any input as a stream. Also returns a copy of its first bytes, enough to tell what it is.
pub fn open(path: &Path) -> Result<(Vec<u8>, Stream)> {
    let mut reader: Box<dyn Read + Send> = match Remote::open(path)? {
        Some(remote) => Box::new(BufReader::with_capacity(4 << 20, InOrder { remote, offset: 0 })),
        None if inputs::is_standard_stream(path) => Box::new(Counted(io::stdin())),
        None => Box::new(Counted(File::open(path).map_err(read_error)?)),
    };
    let mut start = Vec::new();
    reader.by_ref().take(FileOptions::START_BYTES).read_to_end(&mut start).map_err(read_error)?;
    Ok((
        start.clone(),
        Box::new(BufReader::with_capacity(BUFFER_BYTES, Cursor::new(start).chain(reader))),
    ))
}

/// Opens a stream of concatenated files. With `only`, it returns just that frame.
pub fn open_files(path: &Path, only: Option<u32>, max_memory: u64) -> Result<Files> {
    let (mut files, name) =
        (Concatenated::new(open(path)?.1, max_memory), remote::shown(path).into_owned());
    let mut first = files.next().expect("even an empty stream has a first file")?;
    for number in 0..only.unwrap_or(0) {
        // In a DICOM file, `only` refers to the file's own frames, which the decoder picks from.
        if number == 0 && files.is_dicom() {
            break;
        }
        first = files.next().ok_or_else(|| {
            let cause = format!("there is no frame {}: the last is {number}", only.unwrap_or(0));
            Error::invalid(cause, ("lower ", Setting::Frame, ", which counts from 0"))
        })??;
    }
    if only.is_some() || files.has_ended()? {
        return Ok(Files::One(first));
    }
    let later = (1..).map_while(move |number| {
        let _stage = JOB.enter(JobStage::Read, Some(&Label::of_file(&name, Some(number))));
        files.next()
    });
    let numbered = std::iter::once(Ok(first)).chain(later).zip(0..).map(|(file, number)| {
        let frame = FrameNumber { number, count: None };
        Ok((file.map_err(|error| error.prefixed(&FrameNumber::prefix(Some(frame))))?, frame))
    });
    Ok(Files::Several(Box::new(numbered)))
}

/// A reader that adds the bytes it reads to the job's profile.
struct Counted<R>(R);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| JOB.count_bytes(count as u64, 0))
    }
}

struct InOrder {
    remote: Remote,
    offset: u64,
}

impl Read for InOrder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.remote.len() - self.offset).min(buffer.len() as u64);
        htscope::ReadRanges::read_range(&self.remote, self.offset, &mut buffer[..count as usize])?;
        self.offset += count;
        Ok(count as usize)
    }
}
