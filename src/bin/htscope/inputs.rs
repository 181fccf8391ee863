//! Finds and reads the input files.

use std::fs::{self, DirEntry};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use htscope::{
    Error, ErrorKind, FileBytes, FileOptions, JobStage, Label, ReadRanges, Result, Setting,
    Signature,
};

use super::console;
use super::remote::{self, Remote};
use crate::files::{check_file_length, io_error};
use crate::job::JOB;

/// From this length on, a file's header is checked before the rest is read.
pub const LARGE_FILE_BYTES: u64 = 4 << 20;

/// The files that a command reads.
pub struct InputKind {
    pub name: &'static str,
    /// A file with one of these extensions is never skipped: if its content is wrong, that is an error.
    pub extensions: &'static [&'static str],
    pub has_signature: fn(&[u8]) -> bool,
}

pub const JPEG2000: InputKind = InputKind {
    name: "JPEG 2000",
    extensions: &["jph", "jhc", "j2c", "j2k", "jpc", "jp2", "jpx", "jpf", "dcm"],
    has_signature: |start| Signature::of(start).could_be_jpeg2000(),
};

/// The bytes of a file, wherever it has come from.
pub enum Content {
    OnDisk(FileBytes),
    Read(Vec<u8>),
}

impl Content {
    /// The memory that the file takes from the budget, as long as little of a mapped file is read.
    pub fn memory(&self) -> u64 {
        match self {
            Self::OnDisk(bytes) => bytes.memory(),
            Self::Read(bytes) => bytes.len() as u64,
        }
    }
}

impl AsRef<[u8]> for Content {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::OnDisk(bytes) => bytes,
            Self::Read(bytes) => bytes,
        }
    }
}

/// Whether the path is `-`, which stands for standard input or output.
pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// An input's name in the profile.
pub fn label(path: &Path) -> Label {
    Label::new(&*remote::shown(path))
}

/// Replaces each folder with the files of this kind directly in it, sorted by name.
pub fn expand(arguments: &[PathBuf], kind: &InputKind) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for argument in arguments {
        if argument.is_dir() && !is_standard_stream(argument) {
            files.extend(list(argument, kind)?);
        } else {
            files.push(argument.clone());
        }
    }
    JOB.count_files(files.len() as u64, 0);
    Ok(files)
}

fn list(folder: &Path, kind: &InputKind) -> Result<Vec<PathBuf>> {
    let (shown, name) = (folder.display(), kind.name);
    let mut entries = fs::read_dir(folder)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .map_err(|error| io_error(format_args!("cannot list {shown}"), error))?;
    entries.sort_by_cached_key(DirEntry::file_name);
    let (mut files, mut skipped) = (Vec::new(), Vec::new());
    for entry in entries {
        // The directory entry already says whether it is a regular file, which saves a system call.
        let (path, is_regular) = (entry.path(), entry.file_type().is_ok_and(|it| it.is_file()));
        if is_input(&path, is_regular, kind) { &mut files } else { &mut skipped }.push(path);
    }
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

fn is_input(path: &Path, is_regular: bool, kind: &InputKind) -> bool {
    // Opening a pipe would wait for ever.
    if !is_regular && fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return false;
    }
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let extension = path.extension().unwrap_or_default();
    if !is_hidden && kind.extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
        return true;
    }
    match read_start(path) {
        Ok(start) => !start.is_empty() && (kind.has_signature)(&start),
        // An unreadable file is kept as an input, so that reading it later reports the error.
        Err(_) => true,
    }
}

/// Enough of a file to tell what it is.
pub fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    FileOptions::default().only_if(|_| false).read(path)
}

/// Reads a whole file. If it is not of this `kind`, only enough is read to say what it is.
pub fn read(path: &Path, kind: &InputKind, max_memory: u64) -> Result<Vec<u8>> {
    let _stage = JOB.enter(JobStage::Read, Some(&label(path)));
    let file = match Remote::open(path)? {
        Some(remote) => return download(&remote, kind, max_memory),
        None if is_standard_stream(path) => read_stream(io::stdin(), kind, max_memory)?,
        None => kind.file_options(max_memory).read(path).map_err(read_error)?,
    };
    JOB.count_bytes(file.len() as u64, 0);
    Ok(file)
}

/// Like [`read`], from a stream.
fn read_stream(mut stream: impl Read, kind: &InputKind, max_memory: u64) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    stream.by_ref().take(FileOptions::START_BYTES).read_to_end(&mut file).map_err(read_error)?;
    if (kind.has_signature)(&file) {
        stream.take(max_memory).read_to_end(&mut file).map_err(read_error)?;
        check_file_length(file.len() as u64, max_memory)?;
    }
    Ok(file)
}

/// Like [`read`], from an address.
pub fn download(remote: &Remote, kind: &InputKind, max_memory: u64) -> Result<Vec<u8>> {
    let start = remote.start().map_err(read_error)?;
    if !(kind.has_signature)(&start) {
        return Ok(start);
    }
    check_file_length(remote.len(), max_memory)?;
    let mut file = crate::memory::zeroed(remote.len() as usize)?;
    let unreadable =
        |why| Error::new(ErrorKind::Io, format!("cannot read the address: {why}"), "try again");
    remote.read_range(0, &mut file).map(|()| file).map_err(unreadable)
}

/// Like [`read`], for a JPEG 2000 file. A large file on a disk is mapped instead of read.
pub fn open(path: &Path, wants_a_part: bool, max_memory: u64) -> Result<Content> {
    if is_standard_stream(path) || remote::is_address(path) {
        return read(path, &JPEG2000, max_memory).map(Content::Read);
    }
    let _stage = JOB.enter(JobStage::Read, Some(&Label::new(path)));
    let options = JPEG2000.file_options(max_memory).wants_a_part(wants_a_part);
    let file = options.open(path).map_err(read_error)?;
    JOB.count_bytes(if wants_a_part { file.memory() } else { file.len() as u64 }, 0);
    Ok(Content::OnDisk(file))
}

/// The length of a regular file. A pipe's is not known before it has been read, and counts as 0.
pub fn length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| if metadata.is_file() { metadata.len() } else { 0 })
}

/// A large file, mapped so that looking at its header reads nothing else. `None` for a small one,
/// which costs little to read whole, and for one that cannot be mapped.
pub fn preview(path: &Path) -> Option<FileBytes> {
    let options = FileOptions::default().wants_a_part(true).max_memory(0);
    (length(path) >= LARGE_FILE_BYTES).then(|| options.open(path).ok())?
}

impl InputKind {
    fn file_options(&self, max_memory: u64) -> FileOptions {
        FileOptions::default().max_memory(max_memory).only_if(self.has_signature)
    }
}

pub fn read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => {
            Error::new(ErrorKind::Limit, error.to_string(), ("raise ", Setting::MaxMemory))
        }
        _ => io_error("cannot read the file", error),
    }
}
