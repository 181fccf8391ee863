//! Output files that appear under their names only when all of them are whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use htscope::{Error, ErrorKind, Result};
use tempfile::{NamedTempFile, TempPath};

use super::interruption::{Deferral, Interruptible};
use super::protected::ProtectedFiles;
use crate::job::JOB;
use crate::memory;

const BUFFER_BYTES: usize = 1 << 18;

/// Files written under temporary names. Dropping it removes them.
pub struct Staging<'a> {
    protected: &'a ProtectedFiles,
    written: Vec<(TempPath, PathBuf)>,
    /// Last, so that a signal ends the process only when the files are gone.
    _signals: Deferral,
}

impl<'a> Staging<'a> {
    pub fn new(protected: &'a ProtectedFiles) -> Self {
        Self { protected, written: Vec::new(), _signals: Deferral::start() }
    }

    pub fn write(
        &mut self,
        path: &Path,
        content: impl FnOnce(&mut BufWriter<Interruptible<File>>) -> io::Result<()>,
    ) -> Result<()> {
        let target = self.protected.targets.of(path).map_err(|error| write_error(path, &error))?;
        self.protected.check(path, &target)?;
        let existing = fs::metadata(&target).ok();
        let stage = || {
            let (file, temporary) = temporary_beside(&target)?.into_parts();
            if let Some(existing) = existing {
                file.set_permissions(existing.permissions())?;
            }
            let mut out = BufWriter::with_capacity(BUFFER_BYTES, Interruptible(file));
            content(&mut out)?;
            out.flush()?;
            JOB.count_bytes(0, out.get_ref().0.metadata()?.len());
            Ok(temporary)
        };
        let temporary = stage().map_err(|error| write_error(path, &error))?;
        self.written.push((temporary, target));
        Ok(())
    }

    /// Gives the files their names. A signal waits until all of them have theirs.
    pub fn publish(mut self) -> Result<()> {
        self.written.drain(..).try_for_each(|(temporary, target)| {
            temporary.persist(&target).map_err(|failure| write_error(&target, &failure.error))
        })
    }
}

/// In the target's folder, because only there is a rename atomic.
fn temporary_beside(target: &Path) -> io::Result<NamedTempFile> {
    // Opened here, so that it gets the permissions of any new file and not a temporary one's.
    tempfile::Builder::new()
        .prefix(".htscope-")
        .suffix(".part")
        .make_in(target.parent().unwrap_or(Path::new(".")), |path| File::create_new(path))
}

pub fn write_error(path: &Path, error: &io::Error) -> Error {
    io_error(format_args!("cannot write {}", path.display()), error)
}

/// `failure` says what could not be done.
pub fn io_error(failure: impl std::fmt::Display, error: &io::Error) -> Error {
    use io::ErrorKind as Io;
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
