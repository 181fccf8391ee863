//! Which file a name stands for.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

/// The most symbolic links to follow, as on Linux.
const MAX_LINKS: usize = 40;

/// Finds the [`final_target`] of many files. It resolves each folder only once, since resolving a path
/// takes as long as coding a small image.
#[derive(Default)]
pub struct Targets {
    folders: Mutex<HashMap<OsString, PathBuf>>,
}

impl Targets {
    pub fn of(&self, path: &Path) -> io::Result<PathBuf> {
        self.in_known_folder(path).map_or_else(|| final_target(path), Ok)
    }

    fn in_known_folder(&self, path: &Path) -> Option<PathBuf> {
        let (folder, name) = (path.parent()?, path.file_name()?);
        let has_one_spelling = match fs::symlink_metadata(path) {
            // Outside Linux, an existing file can also be reached by names that differ in letter case.
            Ok(found) => found.is_file() && cfg!(target_os = "linux"),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if !has_one_spelling {
            return None;
        }
        let mut folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        if !folders.contains_key(folder.as_os_str()) {
            folders.insert(folder.into(), final_target(&Path::new(".").join(folder)).ok()?);
        }
        Some(folders[folder.as_os_str()].join(name))
    }
}

/// The canonical path of the file that opening `path` for writing would reach. Neither the file nor its
/// folder has to exist, even at the end of a symbolic link.
pub fn final_target(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let absent = match path.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => error,
            outcome => return outcome,
        };
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(absent);
        };
        let folder = final_target(folder)?;
        match fs::read_link(folder.join(name)) {
            Ok(link) => path = folder.join(link),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}
