//! Writes images to files; [`read`] reads them.
//!
//! PGX and raw hold the codestream's own components. The other formats hold a [`Picture`].

mod channels;
mod npy;
mod packing;
mod pgx;
mod picture;
mod png;
mod pnm;
pub mod read;
mod staging;
mod tiff;

use std::io::Write;
use std::path::Path;

pub use picture::Picture;
pub use staging::{ProtectedFiles, io_error};

use super::Image;
use crate::error::Result;
use packing::ByteOrder;
use staging::Staging;

/// Something that the user should know about a file that was read or written.
pub type Notice = &'static str;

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

/// Writes a file that is whole in memory.
pub fn write_bytes(bytes: &[u8], path: &Path, protected: &ProtectedFiles) -> Result<()> {
    let mut staging = Staging::new(protected);
    staging.write(path, |out| out.write_all(bytes))?;
    staging.publish()
}

/// Writes a picture, or refuses it if the format cannot hold it.
pub fn write_picture(
    mut picture: Picture,
    format: PictureFormat,
    path: &Path,
    protected: &ProtectedFiles,
) -> Result<Vec<Notice>> {
    match format {
        PictureFormat::Png => png::fit(&mut picture)?,
        PictureFormat::Tiff => tiff::fit(&mut picture)?,
        PictureFormat::Pnm(flavour) => pnm::fit(&mut picture, flavour)?,
        PictureFormat::Npy => {}
    }
    let mut staging = Staging::new(protected);
    staging.write(path, |out| match format {
        PictureFormat::Png => png::write(out, &picture),
        PictureFormat::Tiff => tiff::write(out, &picture),
        PictureFormat::Pnm(flavour) => pnm::write(out, &picture, flavour),
        PictureFormat::Npy => npy::write(out, &picture),
    })?;
    staging.publish()?;
    Ok(picture.notices)
}
