//! Finds the files of a slide on a disk.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{File, Slide, not_a_slide};
use crate::container::SlideInstance;
use crate::error::{Error, ErrorKind, Result};
use crate::io::{ByRange, SourceBytes};

impl Slide {
    /// Opens a TIFF or SVS file, a folder with the DICOM files of one slide, or any one of those DICOM
    /// files. In the last case, the other levels are the files of the same series in its folder.
    ///
    /// The files are read by range, and a patch fails if its file has changed.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let files = if path.is_dir() {
            instances_in(path, None)?
        } else {
            let file = by_range(path)?;
            match instance_of(&file)? {
                Some(instance) if !instance.series.is_empty() => {
                    instances_in(&path.with_file_name("."), Some(&instance.series))?
                }
                _ => vec![Box::new(file) as File],
            }
        };
        Ok(Self::of_files(files)?.label(path))
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::new(
        ErrorKind::Io,
        format!("cannot read {}: {error}", path.display()),
        "check the path and its permissions",
    )
}

fn by_range(path: &Path) -> Result<ByRange> {
    // Opening a pipe would wait for ever.
    if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
        return Err(not_a_slide("a slide has to be a regular file"));
    }
    ByRange::new(fs::File::open(path).map_err(|error| unreadable(path, &error))?)
}

fn instance_of(file: &impl SourceBytes) -> Result<Option<SlideInstance>> {
    SlideInstance::read(file.as_input())
}

fn instances_in(folder: &Path, series: Option<&str>) -> Result<Vec<File>> {
    let entries = fs::read_dir(folder).and_then(|it| it.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(|error| unreadable(folder, &error))?;
    paths.sort();
    let mut files = Vec::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        let opened = by_range(path).and_then(|file| Ok((instance_of(&file)?, file)));
        match opened {
            Ok((Some(it), file)) if series.is_none_or(|wanted| wanted == it.series) => {
                files.push(Box::new(file) as File);
            }
            Ok(_) => {}
            // Do not skip the file: if it is a level, the smaller levels would be numbered wrongly.
            Err(error) if series.is_none() => {
                return Err(error.prefixed(&format!("{}: ", path.display())));
            }
            // Skip an unreadable neighbour, since nothing says that it belongs to this slide.
            Err(_) => {}
        }
    }
    Ok(files)
}
