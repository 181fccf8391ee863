//! Output files that appear under their names only when they are whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use htscope::{Error, ErrorKind, Result};
use tempfile::{NamedTempFile, TempPath};

use super::interruption::{Deferral, Interruptible};
use super::protected::ProtectedFiles;
use crate::job::JOB;
use crate::memory;

const BUFFER_BYTES: usize = 1 << 18;

/// What the formats are written to.
pub trait Out: Write + Seek {}

impl<T: Write + Seek> Out for T {}

/// A file that is being written under a temporary name. Dropping it removes it.
pub struct Staged {
    out: BufWriter<Interruptible<File>>,
    /// The output's path as it was given, for messages.
    path: PathBuf,
    unnamed: Unnamed,
}

/// A whole file that has yet to get its name. Dropping it removes it.
pub struct Unnamed {
    temporary: TempPath,
    target: PathBuf,
    /// The last field, and so dropped last: a signal ends the process only after the temporary file is
    /// gone.
    _signals: Deferral,
}

impl Staged {
    pub fn begin(path: &Path, protected: &ProtectedFiles) -> Result<Self> {
        let _signals = Deferral::start();
        let target = protected.targets.of(path).map_err(|error| write_error(path, error))?;
        protected.check(path, &target)?;
        let create = || {
            let (file, temporary) = temporary_beside(&target)?.into_parts();
            if let Ok(existing) = fs::metadata(&target) {
                file.set_permissions(existing.permissions())?;
            }
            Ok((BufWriter::with_capacity(BUFFER_BYTES, Interruptible(file)), temporary))
        };
        let (out, temporary) = create().map_err(|error| write_error(path, error))?;
        Ok(Self { out, path: path.into(), unnamed: Unnamed { temporary, target, _signals } })
    }

    pub fn write(&mut self, content: impl FnOnce(&mut dyn Out) -> io::Result<()>) -> Result<()> {
        content(&mut self.out).map_err(|error| write_error(&self.path, error))
    }

    pub fn finish(mut self) -> Result<Unnamed> {
        let written = self.out.flush().and_then(|()| self.out.get_ref().0.metadata());
        JOB.count_bytes(0, written.map_err(|error| write_error(&self.path, error))?.len());
        Ok(self.unnamed)
    }
}

impl Unnamed {
    pub fn publish(self) -> Result<()> {
        self.temporary
            .persist(&self.target)
            .map_err(|failure| write_error(&self.target, failure.error))
    }
}

pub fn write_unnamed(
    path: &Path,
    protected: &ProtectedFiles,
    content: impl FnOnce(&mut dyn Out) -> io::Result<()>,
) -> Result<Unnamed> {
    let mut file = Staged::begin(path, protected)?;
    file.write(content)?;
    file.finish()
}

pub fn write_file(
    path: &Path,
    protected: &ProtectedFiles,
    content: impl FnOnce(&mut dyn Out) -> io::Result<()>,
) -> Result<()> {
    write_unnamed(path, protected, content)?.publish()
}

/// Creates the temporary file in the target's folder, because only there is a rename atomic.
fn temporary_beside(target: &Path) -> io::Result<NamedTempFile> {
    // We open the file ourselves so that it gets a new file's usual permissions, not the restricted ones
    // of a temporary file.
    tempfile::Builder::new()
        .prefix(".htscope-")
        .suffix(".part")
        .make_in(target.parent().unwrap_or(Path::new(".")), |path| File::create_new(path))
}

pub fn write_error(path: &Path, error: io::Error) -> Error {
    io_error(format_args!("cannot write {}", path.display()), error)
}

/// Converts an I/O error. `failure` says what could not be done. If the I/O error only wraps one of
/// htscope's own errors, that error is returned unchanged.
pub fn io_error(failure: impl std::fmt::Display, error: io::Error) -> Error {
    use io::ErrorKind as Io;
    let error = match error.downcast::<Error>() {
        Ok(ours) => return ours,
        Err(error) => error,
    };
    if error.kind() == Io::OutOfMemory {
        return Error::out_of_memory(format!("{failure}: {error}"), memory::SHORTAGE_REMEDY);
    }
    let remedy = match error.kind() {
        Io::NotFound | Io::NotADirectory | Io::InvalidFilename => "check the path",
        Io::PermissionDenied | Io::ReadOnlyFilesystem => "check the permissions",
        Io::StorageFull | Io::QuotaExceeded | Io::FileTooLarge => "make room, or write elsewhere",
        Io::IsADirectory => "name a file",
        Io::AlreadyExists => "choose another name",
        _ => "check the path and the disk",
    };
    Error::new(ErrorKind::Io, format!("{failure}: {error}"), remedy)
}
