//! One input of the `encode` command: a picture file, or a set of PGX components.

use std::path::{Path, PathBuf};

use htscope::{
    ContainerKind, EncoderOptions, Error, ErrorKind, PixelFormat, Result, Setting, Signature,
};

use crate::files::read::{
    Raster, check_memory, component_path, is_picture, join_components, raster_format, read_raster,
};
use crate::inputs::{self, InputKind};
use crate::memory;

pub const PICTURES: InputKind = InputKind {
    name: "PNG, TIFF, PNM, PGX or NPY",
    extensions: &["png", "tif", "tiff", "pbm", "pgm", "ppm", "pnm", "pam", "pgx", "npy"],
    has_signature: is_picture,
};

pub const DICOM: InputKind = InputKind {
    name: "DICOM",
    extensions: &["dcm"],
    has_signature: |start| Signature::of(start).container() == Some(ContainerKind::Dicom),
};

/// Like [`DICOM`], but also accepts a file without a preamble. Such a file has no signature, and is
/// recognised by its first tag being in group 0008.
pub const DICOM_OR_NOT: InputKind = InputKind {
    has_signature: |start| (DICOM.has_signature)(start) || start.starts_with(&[8, 0]),
    ..DICOM
};

#[derive(Default)]
pub struct Source {
    /// The content of each file. There are several only for a set of PGX components.
    files: Vec<Vec<u8>>,
    /// Whether this is `x_0.pgx` on its own, although `x_1.pgx` exists.
    is_part_of_set: bool,
    pub file_bytes: u64,
    pub sample_bytes: u64,
    /// An estimate of the memory that encoding will take beside the samples.
    pub working_bytes: u64,
}

impl Source {
    /// Reads a picture or a PGX set. If the header shows that the picture, or encoding it with
    /// `options`, would exceed the budget, it is refused without being read further.
    pub fn load(path: &Path, options: &EncoderOptions, max_memory: u64) -> Result<Self> {
        let mut source = Self { is_part_of_set: is_part_of_set(path), ..Self::default() };
        for path in members(path) {
            if source.file_bytes.saturating_add(source.sample_bytes) > max_memory {
                let cause = format!("the set is larger than the budget of {max_memory} bytes");
                return Err(Error::new(ErrorKind::Limit, cause, ("raise ", Setting::MaxMemory)));
            }
            inputs::preview(&path).map(|file| estimate(&file, options, max_memory)).transpose()?;
            source =
                source.with(inputs::read(&path, &PICTURES, max_memory)?, options, max_memory)?;
        }
        Ok(source)
    }

    /// Adds a file that has been read.
    pub fn with(
        mut self,
        file: Vec<u8>,
        options: &EncoderOptions,
        max_memory: u64,
    ) -> Result<Self> {
        let (samples, working) = estimate(&file, options, max_memory)?;
        memory::note_held(samples.saturating_add(file.len() as u64));
        self.file_bytes += file.len() as u64;
        self.sample_bytes = samples.saturating_add(self.sample_bytes);
        self.working_bytes = working.saturating_add(self.working_bytes);
        self.files.push(file);
        Ok(self)
    }

    pub fn unpack(self, max_memory: u64) -> Result<Raster> {
        let parts = self.files.into_iter().map(|file| read_raster(file, max_memory));
        let mut raster = match <[Raster; 1]>::try_from(parts.collect::<Result<Vec<_>>>()?) {
            Ok([only]) => only,
            Err(parts) => join_components(parts, max_memory)?,
        };
        if self.is_part_of_set {
            raster.notices.push(
                "this PGX file was encoded alone; to join x_0.pgx, x_1.pgx, … in one image, name x.pgx".into(),
            );
        }
        Ok(raster)
    }
}

/// The bytes of a file's samples, and its [`working_bytes`].
fn estimate(file: &[u8], options: &EncoderOptions, max_memory: u64) -> Result<(u64, u64)> {
    let format = raster_format(file)?;
    check_memory(format.byte_len(), max_memory)?;
    Ok((format.byte_len(), working_bytes(&format, options)?))
}

/// The memory to set aside for encoding an image, beside its samples. Fails if that is over the budget.
pub fn working_bytes(format: &PixelFormat, options: &EncoderOptions) -> Result<u64> {
    // The file is held twice while it is put together, and is seldom larger than the samples.
    Ok(options.working_memory(format)?.saturating_add(format.byte_len().saturating_mul(2)))
}

/// As in `decode -o x.pgx`, an `x.pgx` that does not exist stands for `x_0.pgx`, `x_1.pgx`, ….
pub fn members(path: &Path) -> Vec<PathBuf> {
    let numbered = |index| component_path(path, index);
    if is_pgx(path) && !path.exists() && numbered(0).exists() {
        (0..).map(numbered).take_while(|member| member.exists()).collect()
    } else {
        vec![path.to_owned()]
    }
}

fn is_part_of_set(path: &Path) -> bool {
    let set = path.file_stem().and_then(|stem| stem.to_str()?.strip_suffix("_0"));
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    let second = |set| path.with_file_name(format!("{set}_1.{extension}"));
    is_pgx(path) && set.is_some_and(|set| second(set).exists())
}

fn is_pgx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pgx"))
}
