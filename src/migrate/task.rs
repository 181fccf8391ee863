//! Reads one file of a tree, and writes or copies it into the mirror.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::Recoded;
use super::outcome::{MigratedFile, MigrationOutcome, without_output};
use super::trees::{Trees, disk_error, unfinished_in};
use crate::container::ContainerKind;
use crate::error::{Error, ErrorKind, Result, Setting, Warning, WarningKind};
use crate::io::FileOptions;
use crate::profile::{JobProfile, Label};

/// Memory holds the file, its frames, and three copies of its output.
pub const COPIES_OF_FILE: u64 = 5;

/// A regular file that has no output yet, or whose existing output is not known to have been made from
/// it.
pub struct Task<'a> {
    pub trees: &'a Trees,
    pub name: &'a Path,
    pub label: Label,
    pub metadata: Metadata,
    /// `None` if it cannot be an image.
    pub kind: Option<ContainerKind>,
    /// Why the image has to be copied instead of re-coded, if its first bytes show that.
    pub refusal: Option<Error>,
}

/// An output that is complete, but still has a temporary name.
pub struct Written {
    pub file: NamedTempFile,
    pub outcome: MigrationOutcome,
    pub warnings: Vec<Warning>,
}

impl Task<'_> {
    pub fn is_to_recode(&self) -> bool {
        self.kind.is_some() && self.refusal.is_none()
    }

    pub fn source(&self) -> PathBuf {
        self.trees.source.join(self.name)
    }

    fn unwritable(&self, error: io::Error) -> Error {
        disk_error("write", &self.trees.target.join(self.name), &error)
    }

    pub fn read(&self, most_bytes: u64) -> Result<Vec<u8>> {
        if self.metadata.len() > most_bytes {
            let cause = format!(
                "the file needs a memory budget of {} bytes",
                self.metadata.len().saturating_mul(COPIES_OF_FILE)
            );
            return Err(Error::new(ErrorKind::Limit, cause, ("raise ", Setting::MaxMemory)));
        }
        FileOptions::default()
            .max_memory(most_bytes)
            .read(self.source())
            .map_err(|error| disk_error("read", &self.source(), &error))
    }

    pub fn begin(&self) -> Result<NamedTempFile> {
        let folder = self.trees.target_folder(self.name.parent().unwrap_or(self.name))?;
        unfinished_in(&folder).map_err(|error| self.unwritable(error))
    }

    pub fn write(&self, Recoded { file: output, outcome }: &Recoded) -> Result<Written> {
        let mut file = self.begin()?;
        file.write_all(&output.bytes).map_err(|error| self.unwritable(error))?;
        Ok(Written { file, outcome: *outcome, warnings: output.warnings.clone() })
    }

    pub fn copy(&self, go_on: &dyn Fn() -> Result<()>) -> Result<Written> {
        let (mut file, unreadable) =
            (self.begin()?, |error| disk_error("read", &self.source(), &error));
        let mut source =
            BufReader::with_capacity(1 << 20, File::open(self.source()).map_err(unreadable)?);
        while let piece @ [_, ..] = source.fill_buf().map_err(unreadable)? {
            go_on()?;
            file.write_all(piece).map_err(|error| self.unwritable(error))?;
            let length = piece.len();
            source.consume(length);
        }
        Ok(Written { file, outcome: MigrationOutcome::Copied, warnings: Vec::new() })
    }

    /// Copies a sound file that cannot be re-coded. Any other error is returned.
    pub fn copy_instead(&self, error: Error, go_on: &dyn Fn() -> Result<()>) -> Result<Written> {
        if !matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::UnknownFormat) {
            return Err(error);
        }
        let warnings =
            vec![Warning::new(WarningKind::Unchanged, ("copied as it is: ", error.cause()))];
        Ok(Written { warnings, ..self.copy(go_on)? })
    }

    pub fn publish(
        &self,
        Written { file, mut outcome, warnings }: Written,
    ) -> Result<MigratedFile> {
        let becomes_jph =
            outcome == MigrationOutcome::Transcoded && self.kind == Some(ContainerKind::Jph);
        let name = if becomes_jph { self.trees.name_as_jph(self.name) } else { self.name.into() };
        let target = self.trees.target.join(&name);
        let target_bytes = file.as_file().metadata().map_err(|error| self.unwritable(error))?.len();
        if target.symlink_metadata().is_err() {
            // Not every file system keeps times and permissions. Without the time, a later run compares
            // the bytes.
            let _ = self.metadata.modified().and_then(|time| file.as_file().set_modified(time));
            let _ = file.as_file().set_permissions(without_special_bits(&self.metadata));
            // Sync before renaming. Otherwise a power cut could leave an empty file under the final
            // name, which a later run would skip.
            file.as_file()
                .sync_all()
                .and_then(|()| Ok(file.persist(&target).map(drop)?))
                .map_err(|error| self.unwritable(error))?;
        } else if target.is_file()
            && have_same_bytes(file.path(), &target)
                .map_err(|error| disk_error("read", &target, &error))?
        {
            outcome = MigrationOutcome::Present;
        } else {
            let cause = format!("{} exists, and is not what this file becomes", target.display());
            return Err(Error::new(ErrorKind::Io, cause, "remove it, or choose another target"));
        }
        Ok(MigratedFile {
            target: Some(name),
            warnings,
            target_bytes,
            ..without_output(self.name, self.metadata.len(), Ok(outcome))
        })
    }

    pub fn conclude(&self, outcome: Result<MigratedFile>, job: &JobProfile) -> MigratedFile {
        let file = outcome
            .unwrap_or_else(|error| without_output(self.name, self.metadata.len(), Err(error)));
        job.count_bytes(file.source_bytes, file.target_bytes);
        file
    }
}

/// The source's permissions without set-user-ID and similar bits, since the copy can have another
/// owner.
fn without_special_bits(metadata: &Metadata) -> fs::Permissions {
    #[cfg(unix)]
    return std::os::unix::fs::PermissionsExt::from_mode(
        std::os::unix::fs::MetadataExt::mode(metadata) & 0o777,
    );
    #[cfg(not(unix))]
    metadata.permissions()
}

fn have_same_bytes(first: &Path, second: &Path) -> io::Result<bool> {
    let [mut first, mut second] =
        [File::open(first)?, File::open(second)?].map(|it| BufReader::with_capacity(1 << 18, it));
    loop {
        let (own, other) = (first.fill_buf()?, second.fill_buf()?);
        let length = own.len().min(other.len());
        if length == 0 || own[..length] != other[..length] {
            return Ok(own.is_empty() && other.is_empty());
        }
        first.consume(length);
        second.consume(length);
    }
}
