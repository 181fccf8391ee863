//! Writes images to files; [`read`] reads them.
//!
//! PGX and raw hold the codestream's own components. The other formats hold a [`Picture`].

mod depth;
mod fitted;
mod npy;
mod packing;
mod pgx;
mod png;
mod pnm;
pub mod read;
mod staging;
mod tiff;

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

pub use staging::{ProtectedFiles, io_error};

use htscope::{Image, Picture, Result};

use fitted::Fitted;
use packing::ByteOrder;
use staging::Staging;

/// Something that the user should know about a file that was read or written.
pub type Notice = Cow<'static, str>;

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
    picture: Picture,
    format: PictureFormat,
    path: &Path,
    protected: &ProtectedFiles,
) -> Result<Vec<Notice>> {
    let mut fitted = Fitted::new(picture);
    match format {
        PictureFormat::Png => png::fit(&mut fitted)?,
        PictureFormat::Tiff => tiff::fit(&mut fitted)?,
        PictureFormat::Pnm(flavour) => pnm::fit(&mut fitted, flavour)?,
        PictureFormat::Npy => {}
    }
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
