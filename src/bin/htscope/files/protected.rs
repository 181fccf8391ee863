//! Which file an output's name stands for, and which files an output must not replace.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use htscope::{Error, ErrorKind, Result};

use super::staging::write_error;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// The files that no output may replace, under whatever name: the inputs and the trace.
pub struct ProtectedFiles {
    inputs: HashSet<PathBuf>,
    trace: Option<PathBuf>,
}

impl ProtectedFiles {
    /// Fails if the trace of `J2K_CUDA_TRACE` would replace an input or one of `outputs`.
    pub fn new(inputs: &[PathBuf], outputs: &[PathBuf]) -> Result<Self> {
        let named_trace = htscope::trace_path();
        let trace = named_trace.as_deref().and_then(|path| final_target(path).ok());
        if let (Some(named), Some(trace)) = (&named_trace, &trace) {
            // The trace is written in place, so it would also change a hard link's other names.
            // Only regular files are compared, since opening a pipe would wait.
            let is_trace = |path: &&PathBuf| {
                final_target(path).is_ok_and(|target| target == *trace)
                    || trace.is_file()
                        && path.is_file()
                        && same_file::is_same_file(path, trace).unwrap_or(false)
            };
            for (role, paths) in [("input", inputs), ("output", outputs)] {
                if let Some(path) = paths.iter().find(is_trace) {
                    let (named, path) = (named.display(), path.display());
                    let cause = format!("the trace {named} would replace the {role} {path}");
                    return Err(Error::new(
                        ErrorKind::Io,
                        cause,
                        "give J2K_CUDA_TRACE another name",
                    ));
                }
            }
        }
        let inputs = inputs.iter().filter_map(|path| path.canonicalize().ok()).collect();
        Ok(Self { inputs, trace })
    }

    /// Refuses an output that could not be written, before any work is spent on it.
    pub fn check_early(&self, path: &Path) -> Result<()> {
        self.check(path, &final_target(path).map_err(|error| write_error(path, &error))?)
    }

    /// `target` is the [`final_target`] of the output `path`.
    pub(super) fn check(&self, path: &Path, target: &Path) -> Result<()> {
        let obstacle = match fs::metadata(target) {
            _ if self.inputs.contains(target) => "is an input",
            _ if self.trace.as_deref() == Some(target) => "is the trace of J2K_CUDA_TRACE",
            Ok(existing) if !existing.is_file() => "is not a regular file",
            Ok(existing) if existing.permissions().readonly() => "is read-only",
            _ => return Ok(()),
        };
        let cause = format!("the output {} {obstacle}", path.display());
        Err(Error::new(ErrorKind::Io, cause, "choose another output name"))
    }
}

/// The one spelling of the file that opening `path` for writing would reach. Neither the file nor its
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
