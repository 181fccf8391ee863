//! The output files that the environment variables name. Each is locked by the one process that writes
//! it.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::switches::SWITCHES;

/// The file that `J2K_CUDA_TRACE` names for this process. The first call of a codec overwrites the
/// file.
pub fn trace_path() -> Option<PathBuf> {
    SWITCHES.trace.as_deref().map(expand)
}

/// Every file that the profiler may overwrite in this process, each with the environment variable that
/// names it.
pub fn profile_files() -> Vec<(&'static str, PathBuf)> {
    let full_trace = SWITCHES.trace_limit.and(trace_path()).map(|path| full_trace_path(&path));
    let files = [
        ("J2K_CUDA_TRACE", trace_path()),
        ("J2K_CUDA_TRACE", full_trace),
        ("HTSCOPE_METRICS", SWITCHES.metrics.as_deref().map(expand)),
    ];
    files.into_iter().filter_map(|(switch, path)| Some((switch, path?))).collect()
}

/// Where a trace moves when it is full. If `path` is a link, that is beside the link's target.
pub(super) fn full_trace_path(path: &Path) -> PathBuf {
    with_suffix(&path.canonicalize().unwrap_or_else(|_| path.into()), ".1")
}

/// Opens and locks the file that `pattern` names, or `PATH.<pid>` if another process holds that one.
pub(super) fn claim(pattern: &Path) -> io::Result<(PathBuf, File)> {
    let path = expand(pattern);
    let second_choice = with_suffix(&path, format_args!(".{}", std::process::id()));
    for path in [path, second_choice] {
        if let Some(file) = open_locked(&path)? {
            return Ok((path, file));
        }
    }
    Err(io::Error::other("another process has locked it"))
}

pub(super) fn with_suffix(path: &Path, suffix: impl Display) -> PathBuf {
    let mut longer = path.to_owned();
    longer.as_mut_os_string().push(suffix.to_string());
    longer
}

/// `None` if another process holds the file.
pub(super) fn open_locked(path: &Path) -> io::Result<Option<File>> {
    // Opening a pipe would wait for a reader, and nothing can be rewritten in one.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        // A file system without locks can still hold the file.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(Some(file)),
    }
}

/// Replaces `%p` with the process id in each path component separately, so that a folder whose name is
/// not Unicode stays as it is.
fn expand(pattern: &Path) -> PathBuf {
    let pid = std::process::id().to_string();
    let parts = pattern.iter().map(|part| match part.to_str() {
        Some(text) => text.replace("%p", &pid).into(),
        None => part.to_owned(),
    });
    parts.collect()
}
