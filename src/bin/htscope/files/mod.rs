//! Writes images to files; [`read`] reads them.
//!
//! PGX, raw and Y4M hold the codestream's own components. The other formats hold a [`Picture`](htscope::Picture).

mod bands;
mod carried;
mod components;
mod fitted;
mod geo;
mod interruption;
mod npy;
mod packing;
mod pgx;
mod png;
mod pnm;
mod predictors;
mod protected;
pub mod read;
mod staging;
mod tags;
mod targets;
mod tiff;
mod tiff_chunks;

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

pub use bands::Banded;
pub use carried::Carried;
pub use components::write_raw;
pub use fitted::Fitted;
pub use geo::View;
pub use interruption::{Deferral, flush_profile_on_signals, has_signal};
pub use protected::ProtectedFiles;
pub use staging::{Out, Staged, io_error, write_file};
pub use targets::{Targets, final_target};
pub use tiff_chunks::{TiffCompression, TiffLayout};

use htscope::{Error, ErrorKind, Remedy, Result, Setting};

use crate::memory;

/// A row is held as 32-bit values, as packed bytes, and several times by PNG's filters.
const WRITER_BYTES_PER_ROW_SAMPLE: u64 = 20;

/// Something that the user should know about a file that was read or written.
pub type Notice = Cow<'static, str>;

/// A notice that these kinds of the input's metadata were left out of the output. `None` if there are
/// none.
pub fn metadata_notice(kinds: &[&str]) -> Option<Notice> {
    (!kinds.is_empty()).then(|| {
        format!("metadata left out: {}; keep the input if you need it", kinds.join(", ")).into()
    })
}

/// Says that an output in this format lacks the input's ICC profile.
pub fn profile_notice(format: &str) -> Notice {
    format!("{format} has no place for the ICC profile; .png and .tif keep it").into()
}

/// A format that can be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    Components(ComponentFormat),
    Picture(PictureFormat),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ComponentFormat {
    Pgx,
    Raw,
    Y4m,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PictureFormat {
    Png,
    Tiff,
    Pnm(pnm::Flavour),
    Npy,
}

impl FileFormat {
    pub const BY_EXTENSION: [(&str, Self); 12] = [
        ("png", Self::Picture(PictureFormat::Png)),
        ("tif", Self::Picture(PictureFormat::Tiff)),
        ("tiff", Self::Picture(PictureFormat::Tiff)),
        ("pgm", Self::Picture(PictureFormat::Pnm(pnm::Flavour::Grey))),
        ("ppm", Self::Picture(PictureFormat::Pnm(pnm::Flavour::Rgb))),
        ("pnm", Self::Picture(PictureFormat::Pnm(pnm::Flavour::GreyOrRgb))),
        ("pam", Self::Picture(PictureFormat::Pnm(pnm::Flavour::Arbitrary))),
        ("npy", Self::Picture(PictureFormat::Npy)),
        ("pgx", Self::Components(ComponentFormat::Pgx)),
        ("raw", Self::Components(ComponentFormat::Raw)),
        ("yuv", Self::Components(ComponentFormat::Raw)),
        ("y4m", Self::Components(ComponentFormat::Y4m)),
    ];
}

/// Writes all of an image's PGX files, or none. `with_image` is called once for each file, and must pass
/// the image to its argument.
///
/// Returns the path of an older file with the next component's number, if there is one. Reading the set
/// back would take that file for a further component.
pub fn write_pgx(
    path: &Path,
    protected: &ProtectedFiles,
    mut with_image: impl FnMut(&mut dyn FnMut(Banded) -> Result<()>) -> Result<()>,
) -> Result<Option<PathBuf>> {
    let (mut files, mut count) = (Vec::new(), 1);
    while files.len() < count {
        with_image(&mut |mut image| {
            let (index, own) = (files.len(), pgx::component_path(path, files.len()));
            count = image.format.components.len();
            if image.format.components.iter().any(|component| component.float) {
                return Err(Error::unsupported(
                    "floating-point samples as PGX",
                    "write .tif, .npy or .raw",
                ));
            }
            files.push(staging::write_unnamed(&own, protected, |out| {
                pgx::write(out, &mut image, index)
            })?);
            Ok(())
        })?;
    }
    // A signal is held back until all the files have their final names.
    let _signals = Deferral::start();
    files.into_iter().try_for_each(staging::Unnamed::publish)?;
    Ok(Some(pgx::component_path(path, count)).filter(|next| next.exists()))
}

/// Writes a file that is whole in memory.
pub fn write_bytes(bytes: &[u8], path: &Path, protected: &ProtectedFiles) -> Result<()> {
    write_file(path, protected, |out| out.write_all(bytes))
}

impl PictureFormat {
    /// Brings a picture to what the format can hold, or refuses it.
    pub fn fit(self, fitted: &mut Fitted, tiff_layout: &TiffLayout, max_memory: u64) -> Result<()> {
        match self {
            Self::Png => png::fit(fitted)?,
            Self::Tiff => tiff::fit(fitted)?,
            Self::Pnm(flavour) => pnm::fit(fitted, flavour)?,
            Self::Npy => npy::fit(fitted)?,
        }
        if tiff_layout.tile.is_some() && tiff_layout.memory(fitted) > max_memory / 2 {
            let cause = format!(
                "a row of the TIFF's tiles needs a budget of {} bytes",
                2 * tiff_layout.memory(fitted)
            );
            let remedy = Remedy::new("give a lower --tiff-tile").or(("raise ", Setting::MaxMemory));
            return Err(Error::new(ErrorKind::Limit, cause, remedy));
        }
        let row_samples = u64::from(fitted.width) * fitted.depths.len() as u64;
        let profile_bytes = fitted.icc_profile.map_or(0, <[u8]>::len) as u64;
        memory::check_available(
            WRITER_BYTES_PER_ROW_SAMPLE * row_samples
                + 2 * profile_bytes
                + tiff_layout.memory(fitted),
        )
    }

    pub fn write(
        self,
        out: &mut dyn Out,
        fitted: &mut Fitted,
        tiff_layout: &TiffLayout,
    ) -> io::Result<()> {
        match self {
            Self::Png => png::write(out, fitted),
            Self::Tiff => tiff::write(out, fitted, tiff_layout),
            Self::Pnm(flavour) => pnm::write(out, fitted, flavour),
            Self::Npy => npy::write(out, fitted),
        }
    }
}

pub fn check_file_length(length: u64, max_memory: u64) -> Result<()> {
    let cause = || format!("the file is larger than the memory budget of {max_memory} bytes");
    (length <= max_memory)
        .then_some(())
        .ok_or_else(|| Error::new(ErrorKind::Limit, cause(), ("raise ", Setting::MaxMemory)))
}
