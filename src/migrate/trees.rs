//! A tree of files and its mirror: their names, their folders, and outputs that are not whole yet.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use walkdir::WalkDir;

use crate::error::{Error, ErrorKind, Result};

const UNFINISHED_PREFIX: &str = ".htscope-";
const UNFINISHED_SUFFIX: &str = ".part";
/// A JP2 or JPX file with one of these extensions becomes `.jph`.
const OLD_EXTENSIONS: [&str; 6] = ["jp2", "jpx", "jpf", "JP2", "JPX", "JPF"];

/// A folder to [migrate](crate::Migrator::migrate), and the folder that is to mirror it.
#[derive(Debug, Clone)]
pub struct Trees {
    /// `source` and `target` are absolute, with all links resolved.
    pub(super) source: PathBuf,
    pub(super) target: PathBuf,
}

pub(super) fn disk_error(action: &str, path: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => "check the path",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "make room, and run it again",
        _ => "check the permissions and the disk, and run it again",
    };
    Error::new(ErrorKind::Io, format!("cannot {action} {}: {error}", path.display()), remedy)
}

fn overlap(source: &Path, target: &Path) -> Error {
    let cause = format!("the trees {} and {} overlap", source.display(), target.display());
    Error::invalid(cause, "give a target outside the source, that does not hold it")
}

impl Trees {
    /// Creates the target folder. Fails if either tree lies within the other, even through links.
    pub fn new(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<Self> {
        let (given_source, given_target) = (source.as_ref(), target.as_ref());
        let source = fs::read_dir(given_source).and_then(|_| given_source.canonicalize());
        let source = source.map_err(|error| disk_error("list the folder", given_source, &error))?;
        let uncreatable = |error| disk_error("create the folder", given_target, &error);
        let target =
            std::path::absolute(given_target).and_then(|it| resolved(&it)).map_err(uncreatable)?;
        if source.starts_with(&target) || target.starts_with(&source) {
            return Err(overlap(given_source, given_target));
        }
        target.parent().map_or(Ok(()), fs::create_dir_all).map_err(uncreatable)?;
        create_like(&source, &target).map_err(uncreatable)?;
        Ok(Self { source, target })
    }

    /// The number of [`files`](Self::files). Unlike that method, this changes nothing on the disk.
    pub fn count(&self) -> u64 {
        self.walk().filter(|(_, is_folder)| !is_folder).count() as u64
    }

    /// The paths of the source's files, relative to the source, folder by folder and in order of name.
    /// Links are followed.
    ///
    /// The iterator creates the target's folders as it goes, and removes the unfinished files that an
    /// interrupted run has left in them. If that fails for a folder, the folder is yielded like a file,
    /// and migrating it reports the error.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.walk()
            .filter(|(name, is_folder)| !is_folder || self.prepare(name).is_err())
            .map(|(name, _)| name)
    }

    fn walk(&self) -> impl Iterator<Item = (PathBuf, bool)> {
        let mut entries =
            WalkDir::new(&self.source).follow_links(true).sort_by_file_name().into_iter();
        std::iter::from_fn(move || {
            let (path, is_folder) = match entries.next()? {
                Ok(entry)
                    if entry.file_type().is_dir()
                        && entry.path_is_symlink()
                        && self.touches_target(entry.path()) =>
                {
                    entries.skip_current_dir();
                    (entry.into_path(), false)
                }
                Ok(entry) => (entry.path().to_owned(), entry.file_type().is_dir()),
                Err(error) => (error.path().unwrap_or(&self.source).to_owned(), false),
            };
            Some((path.strip_prefix(&self.source).unwrap_or(&path).to_owned(), is_folder))
        })
    }

    /// Whether this folder lies in the target, or holds it.
    pub(super) fn touches_target(&self, path: &Path) -> bool {
        path.canonicalize()
            .is_ok_and(|it| it.starts_with(&self.target) || self.target.starts_with(it))
    }

    pub(super) fn prepare(&self, folder: &Path) -> Result<()> {
        let target = self.target_folder(folder)?;
        let tidy = || {
            create_like(&self.source.join(folder), &target)?;
            for entry in fs::read_dir(&target)? {
                let name = entry?.file_name();
                if is_unfinished(&name) && !self.source.join(folder).join(&name).exists() {
                    fs::remove_file(target.join(name))?;
                }
            }
            Ok(())
        };
        tidy().map_err(|error| disk_error("prepare the folder", &target, &error))
    }

    /// The mirror of `folder`. Fails if a link in the target leads into the source, which must not
    /// change.
    pub(super) fn target_folder(&self, folder: &Path) -> Result<PathBuf> {
        let (source, target) = (self.source.join(folder), self.target.join(folder));
        let real = resolved(&target).map_err(|error| disk_error("reach", &target, &error))?;
        match real.starts_with(&self.source) || source.canonicalize().is_ok_and(|it| it == real) {
            true => Err(overlap(&source, &target)),
            false => Ok(target),
        }
    }

    /// `scan.jp2` becomes `scan.jph`, or `scan.jp2.jph` if another file could want that name.
    pub(super) fn name_as_jph(&self, name: &Path) -> PathBuf {
        let is_taken = |name: &Path| self.source.join(name).symlink_metadata().is_ok();
        let Some(own) = name
            .extension()
            .filter(|it| OLD_EXTENSIONS.iter().any(|old| it.eq_ignore_ascii_case(old)))
        else {
            return name.to_owned();
        };
        // On a file system that ignores case, the file itself is also found under the other spelling.
        let real = |extension: &OsStr| {
            self.source.join(name.with_extension(extension)).canonicalize().ok()
        };
        let is_own = |it: &str| {
            own == it || own.eq_ignore_ascii_case(it) && real(OsStr::new(it)) == real(own)
        };
        let others = OLD_EXTENSIONS.into_iter().filter(|it| !is_own(it));
        let mut longer = name.as_os_str().to_owned();
        longer.push(".jph");
        match others.chain(["jph"]).any(|extension| is_taken(&name.with_extension(extension))) {
            false => name.with_extension("jph"),
            true if !is_taken(longer.as_ref()) => longer.into(),
            true => name.to_owned(),
        }
    }
}

/// Where an absolute path leads, although its end may not exist yet.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(resolved(parent)?.join(name))
        }
        (outcome, ..) => outcome,
    }
}

/// Creates a folder with the permissions of `source`, so that users who cannot enter the source cannot
/// enter its mirror.
fn create_like(source: &Path, target: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, MetadataExt};
        builder.mode(source.metadata()?.mode() & 0o777 | 0o700);
    }
    #[cfg(not(unix))]
    source.metadata()?;
    builder.recursive(true).create(target)
}

fn is_unfinished(name: &OsStr) -> bool {
    name.to_str()
        .is_some_and(|it| it.starts_with(UNFINISHED_PREFIX) && it.ends_with(UNFINISHED_SUFFIX))
}

/// A hidden file in `folder`, which only its owner can read. Dropping it removes it.
pub(super) fn unfinished_in(folder: &Path) -> io::Result<NamedTempFile<File>> {
    tempfile::Builder::new().prefix(UNFINISHED_PREFIX).suffix(UNFINISHED_SUFFIX).tempfile_in(folder)
}
