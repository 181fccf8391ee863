//! Output files that appear under their names only when all of them are whole.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use htscope::{Error, ErrorKind, Result};
use tempfile::{NamedTempFile, TempPath};

const BUFFER_BYTES: usize = 1 << 18;

/// Files that must not be replaced, under whatever name: the inputs.
pub struct ProtectedFiles(HashSet<PathBuf>);

impl ProtectedFiles {
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Self {
        Self(paths.into_iter().filter_map(|path| path.canonicalize().ok()).collect())
    }
}

/// Files written under temporary names. Dropping it removes them.
pub struct Staging<'a> {
    protected: &'a ProtectedFiles,
    written: Vec<(TempPath, PathBuf)>,
}

impl<'a> Staging<'a> {
    pub fn new(protected: &'a ProtectedFiles) -> Self {
        Self { protected, written: Vec::new() }
    }

    pub fn write(
        &mut self,
        path: &Path,
        content: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<()> {
        // A link is written through, as opening it would.
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let existing = fs::metadata(&target).ok();
        let obstacle = match &existing {
            _ if self.protected.0.contains(&target) => Some("is an input"),
            Some(existing) if !existing.is_file() => Some("is not a regular file"),
            Some(existing) if existing.permissions().readonly() => Some("is read-only"),
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            let cause = format!("the output {} {obstacle}", path.display());
            return Err(Error::new(ErrorKind::Io, cause, "choose another output name"));
        }
        let stage = || {
            let (file, temporary) = temporary_beside(&target)?.into_parts();
            if let Some(existing) = existing {
                file.set_permissions(existing.permissions())?;
            }
            let mut out = BufWriter::with_capacity(BUFFER_BYTES, file);
            content(&mut out)?;
            out.flush()?;
            Ok(temporary)
        };
        let temporary = stage().map_err(|error| write_error(path, &error))?;
        self.written.push((temporary, target));
        Ok(())
    }

    /// Gives the files their names.
    pub fn publish(self) -> Result<()> {
        self.written.into_iter().try_for_each(|(temporary, target)| {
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

fn write_error(path: &Path, error: &io::Error) -> Error {
    io_error(format_args!("cannot write {}", path.display()), error)
}

/// `failure` says what could not be done.
pub fn io_error(failure: impl std::fmt::Display, error: &io::Error) -> Error {
    use io::ErrorKind as Io;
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
