//! Reads a picture that is too large to hold, a rectangle at a time.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use htscope::{Error, FileBytes, FileOptions, PixelFormat, Result};

use super::raster::Raster;
use super::{Reader, png, raster_format, reader_for, sample_bytes, tiff};
use crate::files::io_error;
use crate::memory;

/// The pages of a mapped file count as the process's memory, so the file is mapped afresh after this
/// many bytes have been read.
const MOST_MAPPED_BYTES: usize = 4 << 20;
/// Enough of what follows the samples to tell what it is.
const TRAILER_BYTES: usize = 1 << 10;

/// A rectangle of a picture.
#[derive(Clone, Copy)]
pub struct Window {
    pub corner: [usize; 2],
    pub size: [usize; 2],
}

/// Where the samples are in a file that has them row by row, uncompressed.
#[derive(Clone, Copy)]
pub(super) struct PlainRows {
    pub start: usize,
    pub pixel_bytes: usize,
}

/// A file whose bytes are looked at a few at a time.
pub(super) trait Viewed {
    /// Returns the whole file. `to_look_at` is roughly how many of its bytes the caller will read.
    fn bytes(&mut self, to_look_at: usize) -> Result<&[u8]>;
}

struct Remapped {
    path: PathBuf,
    map: FileBytes,
    looked_at: usize,
}

pub struct Windows {
    /// The format of the whole picture, as its header states it.
    pub format: PixelFormat,
    file: Remapped,
    kind: Kind,
}

enum Kind {
    Plain(PlainRows, Reader),
    Tiff(Box<tiff::Page>),
    Png(Box<png::Rows<BufReader<File>>>),
}

impl Viewed for &[u8] {
    fn bytes(&mut self, _: usize) -> Result<&[u8]> {
        Ok(self)
    }
}

impl Remapped {
    fn open(path: &Path) -> Result<Self> {
        let map = FileOptions::default().wants_a_part(true).open(path);
        let map = map.map_err(|error| io_error("cannot read the file", error))?;
        Ok(Self { path: path.into(), map, looked_at: 0 })
    }
}

impl Viewed for Remapped {
    fn bytes(&mut self, to_look_at: usize) -> Result<&[u8]> {
        if self.looked_at > MOST_MAPPED_BYTES && self.map.memory() == 0 {
            *self = Self::open(&self.path)?;
        }
        self.looked_at = self.looked_at.saturating_add(to_look_at);
        Ok(&self.map)
    }
}

impl Windows {
    /// The picture's format, from its header alone.
    pub fn format_of(path: &Path) -> Result<PixelFormat> {
        raster_format(&Remapped::open(path)?.map)
    }

    /// Refuses a file that cannot be read a few rows at a time.
    pub fn open(path: &Path, max_memory: u64) -> Result<Self> {
        let file = Remapped::open(path)?;
        let (bytes, format) = (&file.map[..], raster_format(&file.map)?);
        let reader = reader_for(bytes).expect("it has a format");
        let kind = match (reader.plain_rows)(bytes)? {
            Some(rows) => Kind::Plain(rows, reader),
            None if png::has_signature(bytes) => Kind::Png(Box::new(png::Rows::open(path)?)),
            None if super::is_tiff(bytes) => {
                Kind::Tiff(Box::new(tiff::page_for_windows(bytes, max_memory)?))
            }
            None => {
                return Err(only_whole(
                    "a picture that is text, packed bits or in Fortran's order",
                ));
            }
        };
        Ok(Self { format, file, kind })
    }

    /// Whether windows must span the whole width, and be read from the top down.
    pub fn is_sequential(&self) -> bool {
        matches!(self.kind, Kind::Png(_))
    }

    pub fn read(&mut self, window: Window, max_memory: u64) -> Result<Raster> {
        match &mut self.kind {
            Kind::Tiff(page) => tiff::read_window(&mut self.file, page, window, max_memory),
            Kind::Png(rows) => rows.read(window.size[1] as u32, max_memory),
            Kind::Plain(rows, reader) => {
                let excerpt = excerpt(&mut self.file, *rows, &self.format, window)?;
                (reader.read)(excerpt, Some(window.size.map(|it| it as u32)), max_memory)
            }
        }
    }
}

pub(super) fn only_whole(what: &str) -> Error {
    Error::unsupported(format_args!("encoding {what} tile by tile"), "save it as a tiled TIFF")
}

/// A copy of the file with its header, only the window's samples, and the start of whatever follows the
/// samples.
fn excerpt(
    file: &mut Remapped,
    PlainRows { start, pixel_bytes }: PlainRows,
    whole: &PixelFormat,
    window: Window,
) -> Result<Vec<u8>> {
    let (Window { corner: [left, top], size: [width, height] }, line) =
        (window, whole.width as usize * pixel_bytes);
    let bytes = file.bytes(start + TRAILER_BYTES)?;
    let end = start
        + sample_bytes(bytes, start, (line as u64).saturating_mul(whole.height.into()))?.len();
    let (length, trailer) =
        (width * pixel_bytes, &bytes[end..bytes.len().min(end + TRAILER_BYTES)]);
    let mut excerpt = memory::zeroed(start + length * height + trailer.len())?;
    excerpt[..start].copy_from_slice(&bytes[..start]);
    excerpt[start + length * height..].copy_from_slice(trailer);
    for (y, row) in (top..top + height).zip(excerpt[start..].chunks_mut(length)) {
        row.copy_from_slice(sample_bytes(
            file.bytes(line)?,
            start + y * line + left * pixel_bytes,
            length as u64,
        )?);
    }
    Ok(excerpt)
}
