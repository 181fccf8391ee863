//! Turns `-o` and `--format` into an output path for each input.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf, is_separator};

use htscope::Error;

use super::inputs::is_standard_stream;
use super::{Failure, remote};
use crate::files::{FileFormat, Targets, final_target, io_error};

/// The formats that a command can write.
pub trait OutputFormat: Copy + PartialEq + 'static {
    /// Each extension with its format. The first is the default.
    const EXTENSIONS: &'static [(&'static str, Self)];

    /// The format with this extension, in any letter case.
    fn from_extension(extension: &OsStr) -> Option<Self> {
        let known = Self::EXTENSIONS.iter().find(|(name, _)| extension.eq_ignore_ascii_case(name));
        known.map(|&(_, format)| format)
    }
}

impl OutputFormat for FileFormat {
    const EXTENSIONS: &'static [(&'static str, Self)] = &Self::BY_EXTENSION;
}

/// Where the images go.
pub struct Destination<F> {
    pub format: F,
    place: Place,
}

enum Place {
    File(PathBuf),
    Folder { path: PathBuf, extension: String },
}

impl<F: OutputFormat> Destination<F> {
    /// `several` says that the inputs are more than one file, or a folder. `holds_several` says whether
    /// one file of a format can take them all.
    pub fn new(
        output: &Path,
        format_name: Option<&str>,
        several: bool,
        holds_several: impl Fn(F) -> bool,
    ) -> Result<Self, Failure> {
        let shown = output.display();
        let named = output.extension().and_then(F::from_extension);
        let extension = format_name.unwrap_or(F::EXTENSIONS[0].0).to_ascii_lowercase();
        let flagged = F::from_extension(extension.as_ref()).expect("a listed format");
        if is_standard_stream(output) {
            return Ok(Self { format: flagged, place: Place::File(output.to_owned()) });
        }
        let is_folder = output.is_dir()
            || output.to_string_lossy().ends_with(is_separator)
            || named.is_none()
                && (several || format_name.is_some() && output.extension().is_none());
        if is_folder {
            let place = Place::Folder { path: output.to_owned(), extension };
            return Ok(Self { format: flagged, place });
        }
        let Some(format) = named else {
            let known: Vec<_> = F::EXTENSIONS.iter().map(|(name, _)| format!(".{name}")).collect();
            let known = known.join(" ");
            return Err(Failure::Usage(format!(
                "cannot tell a format from the name {shown}; end it with one of {known}, or with / for a folder"
            )));
        };
        if several && !holds_several(format) {
            return Err(Failure::Usage(format!(
                "several images cannot go into the one file {shown}; give -o a folder, and --format"
            )));
        }
        if format_name.is_some() && flagged != format {
            return Err(Failure::Usage(format!(
                "--format {extension} contradicts the name {shown}; leave --format out"
            )));
        }
        Ok(Self { format, place: Place::File(output.to_owned()) })
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.place, Place::Folder { .. })
    }

    /// One path for each input. In a folder, all are different.
    pub fn paths(&self, inputs: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
        let (folder, extension) = match &self.place {
            Place::File(path) => return Ok(vec![path.clone(); inputs.len()]),
            Place::Folder { path, extension } => (path, extension),
        };
        // Other programs would take a name that starts with `-` for a flag.
        let inputs = &Vec::from_iter(inputs.iter().map(|input| match is_standard_stream(input) {
            true => Path::new("stdin").into(),
            false => remote::shown(input),
        }));
        let mut stem_uses = HashMap::<OsString, usize>::new();
        for input in inputs {
            *stem_uses.entry(comparable(input.file_stem().unwrap_or_default())).or_default() += 1;
        }
        let mut taken = HashMap::new();
        let mut paths = Vec::new();
        for input in inputs {
            let stem = input.file_stem().unwrap_or_default();
            // a.jph and a.j2c become a.jph.png and a.j2c.png.
            let is_shared = stem_uses[&comparable(stem)] > 1;
            let mut name =
                if is_shared { input.file_name().unwrap_or(stem) } else { stem }.to_owned();
            name.push(format!(".{extension}"));
            let path = folder.join(&name);
            if let Some(earlier) = taken.insert(comparable(&name), input) {
                return Err(Failure::Usage(format!(
                    "{} and {} would both be written to {}; write them to separate folders",
                    earlier.display(),
                    input.display(),
                    path.display()
                )));
            }
            paths.push(path);
        }
        check_distinct(&paths)?;
        Ok(paths)
    }

    /// Creates an output folder, or checks that an output file's folder exists.
    pub fn prepare(&self) -> Result<(), Error> {
        match &self.place {
            Place::Folder { path, .. } => {
                // A link to a folder that does not exist yet is followed too.
                let target = final_target(path).unwrap_or_else(|_| path.clone());
                fs::create_dir_all(target).map_err(|error| {
                    io_error(format_args!("cannot create the folder {}", path.display()), error)
                })
            }
            Place::File(path) if is_standard_stream(path) => Ok(()),
            Place::File(path) => fs::metadata(path.with_file_name("."))
                .map(drop)
                .map_err(|error| io_error(format_args!("cannot write {}", path.display()), error)),
        }
    }
}

/// Refuses two outputs that are one file, through a link or by another spelling of its path.
pub fn check_distinct(outputs: &[PathBuf]) -> Result<(), Failure> {
    let (targets, mut taken) = (Targets::default(), HashMap::new());
    for path in outputs {
        // A path that cannot be resolved is skipped here. Writing to it will report why.
        let Ok(target) = targets.of(path) else { continue };
        if let Some(earlier) = taken.insert(comparable(target.as_os_str()), path) {
            let (earlier, path) = (earlier.display(), path.display());
            return Err(Failure::Usage(format!(
                "one file is named twice, as {earlier} and as {path}; give each output its own"
            )));
        }
    }
    Ok(())
}

/// Equal for names that the system's usual file system takes as the same.
fn comparable(name: &OsStr) -> OsString {
    if cfg!(any(windows, target_os = "macos")) {
        name.to_string_lossy().to_lowercase().into()
    } else {
        name.to_owned()
    }
}
