//! Reads pictures from files, telling the format by the content.

mod joined;
mod npy;
mod pgx;
mod png;
mod png_chunks;
mod pnm;
mod raster;
mod stored;
mod tiff;
mod windows;
mod words;

pub use super::pgx::component_path;
pub use joined::Joined;
pub use pgx::join_components;
pub use raster::{Raster, check_memory};
pub use tiff::Directory;
pub use windows::{Window, Windows};

use htscope::{ContainerKind, Error, ErrorKind, Layout, PixelFormat, Result, Signature};

use super::Notice;
use raster::Shape;
use windows::PlainRows;

/// The steps of reading one format.
struct Reader {
    shape: Look<Shape>,
    plain_rows: Look<Option<PlainRows>>,
    read: Read,
}

/// Looks at the header alone.
type Look<T> = fn(&[u8]) -> Result<T>;
/// Reads a picture, given its file, a size and the memory budget. The size overrides the header's width
/// and height, for a file of plain rows that has been cut down to a window.
type Read = fn(Vec<u8>, Option<[u32; 2]>, u64) -> Result<Raster>;

fn reader_for(start: &[u8]) -> Option<Reader> {
    let of = |shape: Look<Shape>, plain_rows: Look<Option<PlainRows>>, read: Read| {
        Some(Reader { shape, plain_rows, read })
    };
    match start {
        _ if png::has_signature(start) => of(png::shape, |_| Ok(None), png::read),
        _ if is_tiff(start) => of(tiff::shape, |_| Ok(None), tiff::read),
        [b'P', b'G', b' ' | b'\t', ..] => of(pgx::shape, pgx::plain_rows, pgx::read),
        _ if start.starts_with(npy::MAGIC) => of(npy::shape, npy::plain_rows, npy::read),
        _ if pnm::has_signature(start) => of(pnm::shape, pnm::plain_rows, pnm::read),
        _ => None,
    }
}

pub fn is_tiff(start: &[u8]) -> bool {
    matches!(start, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

/// Whether a file that starts like this is TIFF, and not a DICOM file that has a TIFF header too.
pub fn is_tiff_alone(start: &[u8]) -> bool {
    is_tiff(start) && Signature::of(start).container().is_none()
}

/// Whether a file that starts like this is in a format that can be read.
pub fn is_picture(start: &[u8]) -> bool {
    reader_for(start).is_some()
}

/// The size and depths of a file's picture, from its header alone.
pub fn raster_format(file: &[u8]) -> Result<PixelFormat> {
    let reader = reader_for(file).ok_or_else(|| refusal(file))?;
    // The TIFF header in a DICOM file's preamble often leads nowhere, and the file is sound even so.
    let is_dicom = is_tiff(file) && !is_tiff_alone(file);
    let shape =
        (reader.shape)(file).map_err(|error| if is_dicom { refusal(file) } else { error })?;
    Ok(shape.format(Layout::Interleaved))
}

pub fn read_raster(file: Vec<u8>, max_memory: u64) -> Result<Raster> {
    let reader = reader_for(&file).ok_or_else(|| refusal(&file))?;
    (reader.read)(file, None, max_memory)
}

fn refusal(file: &[u8]) -> Error {
    const CONVERT: &str = "convert it to PNG, TIFF, PNM, PGX or NPY";
    let (cause, remedy) = match (file, Signature::of(file).other_format()) {
        ([], _) => ("the file is empty".into(), "copy or download it again"),
        ([b'P', b'F' | b'f', b'\n' | b'\r', ..], _) => {
            ("this is a PFM picture, which cannot be encoded".into(), "convert it to TIFF or NPY")
        }
        _ if Signature::of(file).container() == Some(ContainerKind::Dicom) => {
            ("this is a DICOM file, which can only become DICOM".into(), "give a .dcm output")
        }
        (_, Some(what)) => (format!("this is {what}, which cannot be encoded"), CONVERT),
        _ if Signature::of(file).could_be_jpeg2000() => {
            ("this file holds JPEG 2000 already".into(), "use `htscope decode` to get its pixels")
        }
        _ => ("this is not a picture in a known format".into(), CONVERT),
    };
    Error::new(ErrorKind::UnknownFormat, cause, remedy)
}

fn odd_floats(bits: impl std::fmt::Display) -> Error {
    Error::unsupported(format_args!("{bits}-bit floats"), "convert them to floats of 32 or 16 bits")
}

fn deep_samples(bits: impl std::fmt::Display) -> Error {
    Error::unsupported(format_args!("{bits}-bit samples"), "convert them to 32 bits or fewer")
}

fn cmyk() -> Error {
    let remedy = "convert it to RGB, or save its channels as .npy to keep them as they are";
    Error::unsupported("a CMYK picture", remedy)
}

fn several_images(what: &str) -> Error {
    Error::unsupported(what, "split it into one file for each image, and encode their folder")
}

/// A notice about the bytes that follow a picture in its file, unless they are only padding.
fn notice_of_rest(rest: &[u8]) -> Option<Notice> {
    let has_content = rest.iter().any(|&byte| byte != 0 && !byte.is_ascii_whitespace());
    has_content.then(|| "the bytes after the picture's last sample were left out".into())
}

/// The error for damage whose offset in the file is unknown, as when another crate reports it.
pub(super) fn damaged(fault: impl std::fmt::Display) -> Error {
    let cause = format!("the file is damaged: {fault}");
    Error::new(ErrorKind::Corrupt, cause, "get an intact copy, or save it again")
}

/// The `length` bytes of samples from `start`.
fn sample_bytes(file: &[u8], start: usize, length: u64) -> Result<&[u8]> {
    let bytes = file.get(start..).and_then(|rest| rest.get(..usize::try_from(length).ok()?));
    bytes.ok_or_else(|| Error::truncated(file.len(), "its samples"))
}
