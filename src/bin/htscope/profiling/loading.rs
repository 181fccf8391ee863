//! Reads the files to study into memory.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use htscope::{ContainerKind, Error, ErrorKind, Remedy, Result, Setting, Signature};

use crate::analysis::format::{FailedFile, Operation};
use crate::analysis::{Content, InputFile, Workload};
use crate::encode::{PICTURES, Source};
use crate::files::read::is_tiff_alone;
use crate::inputs::{self, JPEG2000};
use crate::{Failure, console, flags, remote};

/// The files that were left out.
#[derive(Default)]
pub struct Faults(pub Vec<FailedFile>);

impl Faults {
    pub fn tell(&mut self, path: &Path, error: &Error) {
        console::file_error(path, error);
        let (name, error) =
            (remote::shown(path).display().to_string(), error.worded(flags::running()));
        self.0.push(FailedFile { name, error });
    }
}

/// The files that the arguments stand for, with any replacements from a folder.
pub fn list(
    arguments: &[PathBuf],
    operation: Operation,
    replaced_by: Option<&Path>,
) -> std::result::Result<Vec<PathBuf>, Failure> {
    let kind = if operation == Operation::Encode { &PICTURES } else { &JPEG2000 };
    let mut paths = inputs::expand(arguments, kind)?;
    let Some(folder) = replaced_by else { return Ok(paths) };
    let mut originals = HashMap::new();
    for path in &mut paths {
        let Some(copy) = copy_of(path, folder) else { continue };
        if let Some(other) = originals.insert(copy.clone(), path.clone()).filter(|it| it != path) {
            let [copy, other, path] = [&copy, &other, path].map(|it| it.display());
            return Err(Failure::Usage(format!(
                "{copy} could replace {other} or {path}; name the files to profile one by one"
            )));
        }
        *path = copy;
    }
    if originals.is_empty() {
        let cause = format!("{} has no copy of any input", folder.display());
        return Err(Error::invalid(cause, "name the folder that they were re-coded into").into());
    }
    Ok(paths)
}

/// Finds the re-coded copy of `path` in `folder`, under the names that the commands give their outputs.
fn copy_of(path: &Path, folder: &Path) -> Option<PathBuf> {
    let start = path.is_file().then(|| inputs::read_start(path))?.ok()?;
    let with = |name: &std::ffi::OsStr, ending: &str| OsString::from_iter([name, ending.as_ref()]);
    let (name, stem) = (path.file_name()?, path.file_stem()?);
    let names = match Signature::of(&start).container()? {
        ContainerKind::Dicom => vec![name.to_owned()],
        ContainerKind::Codestream => vec![with(name, ".j2c"), with(stem, ".j2c")],
        _ => vec![with(name, ".jph"), with(stem, ".jph")],
    };
    names.into_iter().map(|name| folder.join(name)).find(|copy| copy.is_file())
}

/// Fills in the workload's files from those that its invocation lists.
pub fn load(workload: &mut Workload, max_memory: u64, faults: &mut Faults) -> Result<()> {
    let (start, mut room) = (Instant::now(), max_memory);
    for path in &workload.invocation.listed {
        let (file, unpack_time, memory) = match read(path, workload, max_memory) {
            Ok(read) => read,
            Err(error) => {
                faults.tell(path, &error);
                continue;
            }
        };
        room = room.checked_sub(memory).ok_or_else(|| {
            let cause = "the inputs so far pass the memory budget, and all must be held at once";
            let remedy = Remedy::new("name fewer files").or(("raise ", Setting::MaxMemory));
            Error::new(
                ErrorKind::Limit,
                format!("{}: {cause}", remote::shown(path).display()),
                remedy,
            )
        })?;
        workload.unpack_time += unpack_time;
        workload.files.push(Arc::new(file));
    }
    workload.read_time = start.elapsed();
    Ok(())
}

/// Reads one file. Also returns the time spent unpacking it, and the memory that it takes.
fn read(path: &Path, workload: &Workload, max_memory: u64) -> Result<(InputFile, Duration, u64)> {
    let file = |bytes, content| InputFile { path: path.to_owned(), bytes, content };
    if workload.operation != Operation::Encode {
        let coded = inputs::read(path, &JPEG2000, max_memory)?;
        if is_tiff_alone(&coded) {
            let cause = "this is a TIFF picture or a slide, not a JPEG 2000 file";
            let remedy = "for a slide, put `htscope record --` before the command that reads it";
            return Err(Error::new(ErrorKind::UnknownFormat, cause, remedy));
        }
        let bytes = coded.len() as u64;
        return Ok((file(bytes, Content::Coded(coded)), Duration::ZERO, bytes));
    }
    let options = workload.encoder_options.clone().max_memory(max_memory);
    let source = Source::load(path, &options, max_memory)?;
    let (bytes, start) = (source.file_bytes, Instant::now());
    let image = source.unpack(max_memory)?.image.into_image()?;
    let memory = image.format().byte_len();
    Ok((file(bytes, Content::Picture(image)), start.elapsed(), memory))
}
