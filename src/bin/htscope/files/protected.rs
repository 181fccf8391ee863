//! Which files an output must not replace.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use htscope::{Error, ErrorKind, Result};

use super::staging::write_error;
use super::targets::{Targets, final_target};

/// The files that no output may replace, under whatever name: the inputs and the profile's own.
pub struct ProtectedFiles {
    pub(super) targets: Targets,
    inputs: HashSet<OsString>,
    /// The trace and metrics files, each with the environment variable that names it.
    profile_files: Vec<(&'static str, PathBuf)>,
}

impl ProtectedFiles {
    /// Fails if a trace or the metrics would replace an input or one of `outputs`.
    pub fn new(inputs: &[PathBuf], outputs: &[PathBuf]) -> Result<Self> {
        let mut profile_files = Vec::new();
        for (switch, named) in htscope::profile_files() {
            let Ok(file) = final_target(&named) else { continue };
            // The trace is written in place, so it would also change a hard link's other names.
            // Only regular files are compared, since opening a pipe would wait.
            let is_that_file = |path: &&PathBuf| {
                final_target(path).is_ok_and(|target| target == file)
                    || file.is_file()
                        && path.is_file()
                        && same_file::is_same_file(path, &file).unwrap_or(false)
            };
            for (role, paths) in [("input", inputs), ("output", outputs)] {
                if let Some(path) = paths.iter().find(is_that_file) {
                    let (what, named, path) = (content_of(switch), named.display(), path.display());
                    let cause = format!("{what} {named} would replace the {role} {path}");
                    return Err(Error::new(
                        ErrorKind::Io,
                        cause,
                        format!("give {switch} another name"),
                    ));
                }
            }
            profile_files.push((switch, file));
        }
        let targets = Targets::default();
        let inputs = inputs.iter().filter_map(|path| Some(targets.of(path).ok()?.into())).collect();
        Ok(Self { targets, inputs, profile_files })
    }

    /// Refuses an output that could not be written, before any work is spent on it.
    pub fn check_early(&self, path: &Path) -> Result<()> {
        self.check(path, &final_target(path).map_err(|error| write_error(path, error))?)
    }

    /// `target` is the [`final_target`] of the output `path`.
    pub(super) fn check(&self, path: &Path, target: &Path) -> Result<()> {
        let switch = self.profile_files.iter().find(|(_, file)| file == target);
        let in_profile = switch.map(|(switch, _)| format!("is {} of {switch}", content_of(switch)));
        let obstacle = match fs::metadata(target) {
            Ok(_) if self.inputs.contains(target.as_os_str()) => "is an input",
            _ if in_profile.is_some() => in_profile.as_deref().unwrap_or_default(),
            Ok(existing) if !existing.is_file() => "is not a regular file",
            Ok(existing) if existing.permissions().readonly() => "is read-only",
            _ => return Ok(()),
        };
        let cause = format!("the output {} {obstacle}", path.display());
        Err(Error::new(ErrorKind::Io, cause, "choose another output name"))
    }
}

fn content_of(switch: &str) -> &'static str {
    if switch == "HTSCOPE_METRICS" { "the metrics file" } else { "the trace" }
}
