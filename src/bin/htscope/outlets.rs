//! Where a run's results go: each into a file of its own, or in order into one file or standard output.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use htscope::{Error, JobStage, Result};
use tempfile::SpooledTempFile;

use crate::files::{Notice, Out, ProtectedFiles, Staged, has_signal, io_error, write_file};
use crate::inputs::is_standard_stream;
use crate::job::JOB;
use crate::sequence::FrameNumber;
use crate::{Failure, memory};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Outlets {
    /// The output path of each input.
    paths: Vec<PathBuf>,
    /// `paths` as a set, to keep a numbered frame from overwriting another input's output.
    taken: HashSet<PathBuf>,
    pub protected: ProtectedFiles,
    joining: Arc<Mutex<Joining>>,
}

/// Where one image goes.
pub enum Target {
    File(PathBuf),
    /// A piece of an output that several images share. Until its turn comes it is kept in memory, or on
    /// disk if it is large.
    Piece {
        is_large: bool,
    },
}

/// The outcome of writing an image.
#[derive(Default)]
pub struct Written {
    pub notices: Vec<Notice>,
    pub piece: Option<Piece>,
}

pub struct Piece {
    /// The header that the stream starts with. It must be the same for all pieces of a stream.
    head: String,
    body: SpooledTempFile,
}

#[derive(Default)]
struct Joining {
    /// The path of the stream that pieces now go to, and its header.
    current: Option<(PathBuf, String)>,
    /// `None` for standard output, and for a file that was abandoned because it would be incomplete.
    file: Option<Staged>,
    /// Whether the reader of standard output has left.
    is_unheard: bool,
    is_watched: bool,
}

impl Outlets {
    pub fn new(inputs: &[PathBuf], paths: Vec<PathBuf>) -> std::result::Result<Self, Failure> {
        if paths.first().is_some_and(|it| is_standard_stream(it)) && io::stdout().is_terminal() {
            return Err(Failure::Usage(
                "standard output is a terminal; pipe it, or give -o a file".into(),
            ));
        }
        let (protected, taken) =
            (ProtectedFiles::new(inputs, &paths)?, paths.iter().cloned().collect());
        Ok(Self { paths, taken, protected, joining: Arc::default() })
    }

    pub fn is_standard_output(&self) -> bool {
        is_standard_stream(&self.paths[0])
    }

    /// Where an image of input `index` goes. A frame gets a numbered file, unless it `joins` the other
    /// frames in one output.
    pub fn target(
        &self,
        index: usize,
        frame: Option<FrameNumber>,
        joins: bool,
        is_large: bool,
    ) -> Result<Target> {
        let path = match frame {
            _ if joins || self.is_standard_output() => return Ok(Target::Piece { is_large }),
            Some(frame) => frame.in_name(&self.paths[index]),
            None => return Ok(Target::File(self.paths[index].clone())),
        };
        if self.taken.contains(&path) {
            let cause = format!("another input is written to {}", path.display());
            return Err(Error::invalid(cause, "write them to separate folders"));
        }
        Ok(Target::File(path))
    }

    pub fn write(
        &self,
        target: &Target,
        content: impl FnOnce(&mut dyn Out) -> io::Result<()>,
    ) -> Result<Option<Piece>> {
        match *target {
            Target::File(ref path) => write_file(path, &self.protected, content).map(|()| None),
            Target::Piece { is_large } => {
                memory::check_available(0)?;
                let mut body = SpooledTempFile::new(if is_large { 0 } else { usize::MAX });
                let mut out = io::BufWriter::new(&mut body);
                content(&mut out)
                    .and_then(|()| out.flush())
                    .map_err(|error| io_error("cannot keep the output", error))?;
                drop(out);
                Ok(Some(Piece { head: String::new(), body }))
            }
        }
    }

    /// Takes each image's outcome, in the order of the inputs. A file that would lack a frame is not written.
    pub fn deliver(&self, index: usize, outcome: Result<Written>) -> Result<Vec<Notice>> {
        let (path, mut joining) = (&self.paths[index], lock(&self.joining));
        let is_current = joining.current.as_ref().is_some_and(|(current, _)| current == path);
        let ended = if is_current { Ok(()) } else { joining.end() };
        let outcome = outcome.and_then(|Written { notices, piece }| {
            let _stage = piece.as_ref().map(|_| JOB.enter(JobStage::Write, None));
            piece.map_or(Ok(()), |piece| self.append(&mut joining, path, piece)).map(|()| notices)
        });
        if outcome.is_err() && !is_standard_stream(path) {
            (joining.current, joining.file) = (Some((path.clone(), String::new())), None);
        }
        ended.and(outcome)
    }

    /// Finishes the last stream, which gives its file its final name.
    pub fn finish(&self) -> Result<()> {
        lock(&self.joining).end()
    }

    pub fn is_unheard(&self) -> bool {
        lock(&self.joining).is_unheard
    }

    fn append(
        &self,
        joining: &mut Joining,
        path: &Path,
        Piece { head, mut body }: Piece,
    ) -> Result<()> {
        let is_first = joining.current.is_none();
        if is_first && !is_standard_stream(path) {
            joining.file = Some(Staged::begin(path, &self.protected)?);
            if !std::mem::replace(&mut joining.is_watched, true) {
                let joining = Arc::downgrade(&self.joining);
                // If the thread cannot start, a signal takes effect only when the next frame comes.
                let _ = std::thread::Builder::new().spawn(move || give_up_on_a_signal(&joining));
            }
        }
        let (_, first_head) = joining.current.get_or_insert_with(|| (path.into(), head.clone()));
        let is_given_up = joining.file.is_none() && !is_standard_stream(path);
        if is_given_up || joining.is_unheard {
            return Ok(());
        }
        if *first_head != head {
            let cause = format!(
                "a video cannot change from {:?} to {:?}",
                first_head.trim_end(),
                head.trim_end()
            );
            return Err(Error::invalid(cause, "write such frames apart"));
        }
        let mut copy = |out: &mut dyn Write| {
            out.write_all(if is_first { head.as_bytes() } else { &[] })?;
            body.rewind()?;
            let length = io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut body), out)?;
            out.flush().map(|()| length)
        };
        if let Some(file) = &mut joining.file {
            return file.write(|out| copy(out).map(drop));
        }
        match copy(&mut io::stdout().lock()) {
            Ok(length) => JOB.count_bytes(0, length),
            // A reader that has left, as `head` does, is no error.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => joining.is_unheard = true,
            Err(error) => {
                joining.is_unheard = true;
                return Err(io_error("cannot write to standard output", error));
            }
        }
        Ok(())
    }
}

impl Piece {
    pub fn after(self, head: String) -> Self {
        Self { head, ..self }
    }
}

impl Joining {
    fn end(&mut self) -> Result<()> {
        self.current = None;
        self.file.take().map_or(Ok(()), |file| file.finish()?.publish())
    }
}

fn lock(joining: &Mutex<Joining>) -> MutexGuard<'_, Joining> {
    joining.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes the unfinished file as soon as a signal comes. Otherwise the signal would be held back until
/// the next frame, which never comes if the input has stalled.
fn give_up_on_a_signal(joining: &Weak<Mutex<Joining>>) {
    while !has_signal() && joining.strong_count() > 0 {
        std::thread::sleep(SIGNAL_INTERVAL);
    }
    if let Some(joining) = joining.upgrade() {
        lock(&joining).file = None;
    }
}
