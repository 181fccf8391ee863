//! The files that an analysis is saved in.

use std::path::PathBuf;

use htscope::{Error, ErrorKind};

use crate::files::{ProtectedFiles, write_bytes};
use crate::outputs::check_distinct;
use crate::{Failure, console};

pub struct Saving(ProtectedFiles);

impl Saving {
    /// Checks the output paths at once, so that a bad one fails before the slow work and not after it.
    pub fn new(outputs: &[&Option<PathBuf>], inputs: &[PathBuf]) -> Result<Self, Failure> {
        let paths = Vec::from_iter(outputs.iter().copied().flatten().cloned());
        check_distinct(&paths)?;
        if let Some(path) = paths.iter().find(|path| !path.with_file_name(".").is_dir()) {
            let cause = format!("cannot write {}: there is no such folder", path.display());
            return Err(Error::new(ErrorKind::Io, cause, "check the path").into());
        }
        let protected = ProtectedFiles::new(inputs, &paths)?;
        paths.iter().try_for_each(|output| protected.check_early(output))?;
        Ok(Self(protected))
    }

    pub fn save(
        &self,
        path: &Option<PathBuf>,
        content: impl FnOnce() -> String,
    ) -> Result<(), Failure> {
        Ok(path.as_ref().map_or(Ok(()), |path| write_bytes(content().as_bytes(), path, &self.0))?)
    }
}

pub fn as_json(value: &impl serde::Serialize) -> String {
    console::printable_json(&serde_json::to_string_pretty(value).expect("it is plain data"))
}
