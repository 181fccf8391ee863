//! The inputs of a benchmark.

use std::io::{Error, Result};
use std::path::Path;

/// A file, or the files of a folder in the order of their names.
pub fn read(path: &Path) -> Result<Vec<Vec<u8>>> {
    let named = |error: Error| Error::other(format!("{}: {error}", path.display()));
    if !path.is_dir() {
        return Ok(vec![std::fs::read(path).map_err(named)?]);
    }
    let mut paths = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    if paths.is_empty() {
        return Err(named(Error::other("the folder is empty")));
    }
    paths.sort();
    paths.iter().map(std::fs::read).collect()
}
