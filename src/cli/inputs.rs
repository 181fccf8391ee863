//! Finds and reads the input files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::console;
use crate::container::could_be_jpeg2000;
use crate::error::{Error, ErrorKind, Result};
use crate::image::files::io_error;

/// The files that a command reads.
pub struct InputKind {
    pub name: &'static str,
    /// A file with one of these is never skipped: if its content is wrong, that is an error.
    pub extensions: &'static [&'static str],
    pub has_signature: fn(&[u8]) -> bool,
}

pub const JPEG2000: InputKind = InputKind {
    name: "JPEG 2000",
    extensions: &["jph", "jhc", "j2c", "j2k", "jpc", "jp2", "jpx", "jpf", "dcm"],
    has_signature: could_be_jpeg2000,
};

/// Enough to tell what a file is, and a DICOM file's transfer syntax.
const SIGNATURE_BYTES: u64 = 1024;

/// Replaces each folder with the files of this kind directly in it, sorted by name.
pub fn expand(arguments: &[PathBuf], kind: &InputKind) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for argument in arguments {
        if argument.is_dir() {
            files.extend(list(argument, kind)?);
        } else {
            files.push(argument.clone());
        }
    }
    Ok(files)
}

fn list(folder: &Path, kind: &InputKind) -> Result<Vec<PathBuf>> {
    let (shown, name) = (folder.display(), kind.name);
    let mut entries = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>())
        .map_err(|error| io_error(format_args!("cannot list {shown}"), &error))?;
    entries.sort();
    let (files, skipped): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|path| is_input(path, kind));
    if files.is_empty() {
        let cause = format!("there is no {name} file in {shown}");
        return Err(Error::invalid(cause, "name the folder that holds the files themselves"));
    }
    match &skipped[..] {
        [] => {}
        [only] => console::notice(format_args!("skipped {}: not a {name} file", only.display())),
        [first, others @ ..] => console::notice(format_args!(
            "skipped {} and {} more: not {name} files",
            first.display(),
            others.len()
        )),
    }
    Ok(files)
}

fn is_input(path: &Path, kind: &InputKind) -> bool {
    // Opening a pipe would wait for ever.
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return false;
    }
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let extension = path.extension().unwrap_or_default();
    if !is_hidden && kind.extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
        return true;
    }
    match File::open(path).and_then(|file| read_signature(&file)) {
        Ok(start) => !start.is_empty() && (kind.has_signature)(&start),
        // Reading it again will report why.
        Err(_) => true,
    }
}

pub fn read_signature(file: &File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(SIGNATURE_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

/// The content of a file; of one of another kind, only enough to say what it is.
pub fn read(path: &Path, kind: &InputKind, max_bytes: u64) -> Result<Vec<u8>> {
    let failed = |error| io_error("cannot read the file", &error);
    let too_large = || {
        let cause = format!("the file is larger than the memory budget of {max_bytes} bytes");
        Error::new(ErrorKind::Limit, cause, "raise --max-memory")
    };
    let file = File::open(path).map_err(failed)?;
    let mut content = read_signature(&file).map_err(failed)?;
    if !(kind.has_signature)(&content) {
        return Ok(content);
    }
    // A pipe has no length, so the limit is checked after reading too.
    let length = file.metadata().map_err(failed)?.len();
    if length > max_bytes {
        return Err(too_large());
    }
    let rest = (length as usize).saturating_sub(content.len());
    content.try_reserve_exact(rest).map_err(|error| failed(error.into()))?;
    file.take(max_bytes).read_to_end(&mut content).map_err(failed)?;
    if content.len() as u64 > max_bytes { Err(too_large()) } else { Ok(content) }
}
