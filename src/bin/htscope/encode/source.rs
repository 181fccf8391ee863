//! One input of the `encode` command: a picture file, or a set of PGX components.

use std::path::{Path, PathBuf};

use htscope::{EncoderOptions, Error, ErrorKind, Label, PixelFormat, Result, Setting};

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

pub struct Source {
    pub label: Label,
    /// One, unless it is a set.
    files: Vec<Vec<u8>>,
    /// Whether this is `x_0.pgx` on its own, although `x_1.pgx` exists.
    is_part_of_set: bool,
    pub file_bytes: u64,
    pub sample_bytes: u64,
    /// An estimate of the memory that encoding will take beside the samples.
    pub working_bytes: u64,
}

impl Source {
    /// A picture that is over the budget, or whose encoding with `options` would be, is refused by
    /// its header.
    pub fn load(path: &Path, options: &EncoderOptions, max_memory: u64) -> Result<Self> {
        let mut files = Vec::new();
        let [mut file_bytes, mut sample_bytes, mut working_bytes] = [0u64; 3];
        let estimate = |file: &[u8]| {
            let format = raster_format(file)?;
            check_memory(format.byte_len(), max_memory)?;
            Ok::<_, Error>((format.byte_len(), self::working_bytes(&format, options)?))
        };
        for path in members(path) {
            if file_bytes.saturating_add(sample_bytes) > max_memory {
                let cause = format!("the set is larger than the budget of {max_memory} bytes");
                return Err(Error::new(ErrorKind::Limit, cause, ("raise ", Setting::MaxMemory)));
            }
            inputs::preview(&path).map(|file| estimate(&file)).transpose()?;
            let file = inputs::read(&path, &PICTURES, max_memory)?;
            let (samples, working) = estimate(&file)?;
            memory::note_held(samples.saturating_add(file.len() as u64));
            file_bytes += file.len() as u64;
            sample_bytes = samples.saturating_add(sample_bytes);
            working_bytes = working.saturating_add(working_bytes);
            files.push(file);
        }
        let is_part_of_set = is_part_of_set(path);
        Ok(Self {
            label: Label::new(path),
            files,
            is_part_of_set,
            file_bytes,
            sample_bytes,
            working_bytes,
        })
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

/// What to set aside for encoding an image, beside its samples. Fails if it is over the budget.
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
