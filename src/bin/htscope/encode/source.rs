//! One input of the `encode` command: a picture file, or a set of PGX components.

use std::path::{Path, PathBuf};

use htscope::{Error, ErrorKind, Result, Setting};

use crate::files::read::{
    Raster, component_path, is_picture, join_components, raster_bytes, read_raster,
};
use crate::inputs::{self, InputKind};

pub const PICTURES: InputKind = InputKind {
    name: "PNG, TIFF, PNM, PGX or NPY",
    extensions: &["png", "tif", "tiff", "pbm", "pgm", "ppm", "pnm", "pam", "pgx", "npy"],
    has_signature: is_picture,
};

pub struct Source {
    /// One, unless it is a set.
    files: Vec<Vec<u8>>,
    /// Whether this is `x_0.pgx` on its own, although `x_1.pgx` exists.
    is_part_of_set: bool,
    /// An estimate of the memory that the files and their samples take.
    pub bytes: u64,
}

impl Source {
    pub fn load(path: &Path, max_memory: u64) -> Result<Self> {
        let mut source = Self { files: Vec::new(), is_part_of_set: is_part_of_set(path), bytes: 0 };
        for path in members(path) {
            if source.bytes > max_memory {
                let cause = format!("the set is larger than the budget of {max_memory} bytes");
                return Err(Error::new(ErrorKind::Limit, cause, ("raise ", Setting::MaxMemory)));
            }
            let file = inputs::read(&path, &PICTURES, max_memory)?;
            source.bytes = raster_bytes(&file)?.saturating_add(source.bytes + file.len() as u64);
            source.files.push(file);
        }
        Ok(source)
    }

    pub fn unpack(self, max_memory: u64) -> Result<Raster> {
        let parts = self.files.into_iter().map(|file| read_raster(file, max_memory));
        let mut raster = match <[Raster; 1]>::try_from(parts.collect::<Result<Vec<_>>>()?) {
            Ok([only]) => only,
            Err(parts) => join_components(&parts, max_memory)?,
        };
        if self.is_part_of_set {
            raster.notices.push(
                "this PGX file was encoded alone; to join x_0.pgx, x_1.pgx, … in one image, name x.pgx".into(),
            );
        }
        Ok(raster)
    }
}

/// As in `decode -o x.pgx`, an `x.pgx` that does not exist stands for `x_0.pgx`, `x_1.pgx`, ….
fn members(path: &Path) -> Vec<PathBuf> {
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
