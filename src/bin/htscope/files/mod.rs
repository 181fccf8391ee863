//! Writes images to files; [`read`] reads them.
//!
//! PGX and raw hold the codestream's own components. The other formats hold a [`Picture`].

mod fitted;
mod interruption;
mod npy;
mod packing;
mod pgx;
mod png;
mod pnm;
mod protected;
pub mod read;
mod staging;
mod targets;
mod tiff;

use std::borrow::Cow;
use std::io::Write;
use std::path::{Path, PathBuf};

pub use interruption::{Deferral, flush_profile_on_signals};
pub use protected::ProtectedFiles;
pub use staging::io_error;
pub use targets::{Targets, final_target};

use htscope::{Image, JobStage, Picture, Result};

use fitted::Fitted;
use packing::ByteOrder;
use staging::Staging;

use crate::job::JOB;
use crate::memory;

/// A row is held as 32-bit values, as packed bytes, and several times by PNG's filters.
const WRITER_BYTES_PER_ROW_SAMPLE: u64 = 20;

/// Something that the user should know about a file that was read or written.
pub type Notice = Cow<'static, str>;

/// Says that an input has these kinds of metadata, if any, and that its output has not.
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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PictureFormat {
    Png,
    Tiff,
    Pnm(pnm::Flavour),
    Npy,
}

impl FileFormat {
    pub const BY_EXTENSION: [(&str, Self); 11] = [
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
    ];
}

/// Writes the components of a planar image: all of its files, or none.
pub fn write_components(
    image: &Image,
    format: ComponentFormat,
    path: &Path,
    protected: &ProtectedFiles,
) -> Result<()> {
    let mut staging = Staging::new(protected);
    let component_count = image.format().components.len();
    match format {
        ComponentFormat::Pgx => {
            for index in 0..component_count {
                staging.write(&pgx::component_path(path, index), |out| {
                    pgx::write(out, image, index)
                })?;
            }
        }
        ComponentFormat::Raw => staging.write(path, |out| {
            let bytes = image.format().bytes_per_sample();
            for index in 0..component_count {
                packing::write_plane(out, packing::plane(image, index), bytes, ByteOrder::Little)?;
            }
            Ok(())
        })?,
    }
    staging.publish()
}

/// A file that was not written with this image, but that reading its PGX files as a set would join
/// to them.
pub fn stale_component(image: &Image, path: &Path) -> Option<PathBuf> {
    Some(pgx::component_path(path, image.format().components.len())).filter(|next| next.exists())
}

/// Writes a file that is whole in memory.
pub fn write_bytes(bytes: &[u8], path: &Path, protected: &ProtectedFiles) -> Result<()> {
    let mut staging = Staging::new(protected);
    staging.write(path, |out| out.write_all(bytes))?;
    staging.publish()
}

/// Writes a picture, or refuses it if the format cannot hold it.
pub fn write_picture(
    picture: Picture,
    format: PictureFormat,
    path: &Path,
    protected: &ProtectedFiles,
) -> Result<Vec<Notice>> {
    let converting = JOB.enter(JobStage::Convert, None);
    let mut fitted = Fitted::new(picture);
    match format {
        PictureFormat::Png => png::fit(&mut fitted)?,
        PictureFormat::Tiff => tiff::fit(&mut fitted)?,
        PictureFormat::Pnm(flavour) => pnm::fit(&mut fitted, flavour)?,
        PictureFormat::Npy => {
            fitted.notices.extend(fitted.picture.icc_profile().map(|_| profile_notice("NPY")));
        }
    }
    drop(converting);
    let row_samples = u64::from(fitted.width) * fitted.depths.len() as u64;
    let profile_bytes = fitted.picture.icc_profile().map_or(0, <[u8]>::len) as u64;
    memory::check_available(WRITER_BYTES_PER_ROW_SAMPLE * row_samples + 2 * profile_bytes)?;
    let mut staging = Staging::new(protected);
    staging.write(path, |out| match format {
        PictureFormat::Png => png::write(out, &fitted),
        PictureFormat::Tiff => tiff::write(out, &fitted),
        PictureFormat::Pnm(flavour) => pnm::write(out, &fitted, flavour),
        PictureFormat::Npy => npy::write(out, &fitted),
    })?;
    staging.publish()?;
    Ok(fitted.notices)
}
