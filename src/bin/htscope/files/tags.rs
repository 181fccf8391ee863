//! Tags that travel between TIFF files and the TIFF structures that hold EXIF and GeoJP2.

use std::io::{Cursor, Seek, Write};

use htscope::Result;
use tiff::encoder::{DirectoryEncoder, TiffEncoder, TiffKind};
use tiff::tags::{Tag, Type};
use tiff::{Directory as Entries, TiffResult};

use super::read::{Directory, damaged, is_tiff};

pub const ORIENTATION: u16 = 274;
pub const EXIF_DIRECTORY: u16 = 34665;
pub const GPS_DIRECTORY: u16 = 34853;
const INTEROPERABILITY_DIRECTORY: u16 = 40965;
/// The tags of EXIF's first directory that do not describe how the samples are stored.
pub const EXIF: [u16; 12] =
    [269, 270, 271, 272, ORIENTATION, 285, 305, 306, 315, 33432, EXIF_DIRECTORY, GPS_DIRECTORY];
/// Tags can share their values, so a small file could otherwise fill the memory.
const MOST_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Field {
    pub tag: u16,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    /// In this machine's byte order.
    Plain(Type, Vec<u8>),
    Directory(Vec<Field>),
}

impl Field {
    pub fn shorts(tag: u16, numbers: &[u16]) -> Self {
        Self { tag, value: Value::Plain(Type::SHORT, bytemuck::cast_slice(numbers).into()) }
    }

    pub fn doubles(tag: u16, numbers: &[f64]) -> Self {
        Self { tag, value: Value::Plain(Type::DOUBLE, bytemuck::cast_slice(numbers).into()) }
    }

    /// The field's values. Empty if its type is not `wanted`.
    pub fn numbers<T: bytemuck::Pod>(&self, wanted: Type) -> Vec<T> {
        match &self.value {
            Value::Plain(kind, bytes) if *kind == wanted => bytemuck::pod_collect_to_vec(bytes),
            _ => Vec::new(),
        }
    }
}

/// Reads the `wanted` tags that a page has, with the directories that they point to.
pub fn read(page: &Directory, wanted: &[u16]) -> Result<Vec<Field>> {
    read_within(page, wanted.iter().copied(), &mut { MOST_BYTES }, 0)
}

/// Like [`read()`], from the first directory of a TIFF structure in memory.
pub fn read_from(structure: &[u8], wanted: &[u16]) -> Result<Vec<Field>> {
    if !is_tiff(structure) {
        return Err(damaged("its metadata has no TIFF header"));
    }
    read(&Directory::first(structure)?, wanted)
}

fn read_within(
    page: &Directory,
    tags: impl Iterator<Item = u16>,
    room: &mut usize,
    depth: usize,
) -> Result<Vec<Field>> {
    let mut fields = Vec::new();
    for tag in tags {
        let value = match (tag, depth) {
            (EXIF_DIRECTORY | GPS_DIRECTORY, 0) | (INTEROPERABILITY_DIRECTORY, 1) => {
                let Some(inner) = page.pointed_to_by(Tag::Unknown(tag))? else { continue };
                let inner = read_within(&inner, inner.tags().into_iter(), room, depth + 1)?;
                if inner.is_empty() {
                    continue;
                }
                Value::Directory(inner)
            }
            // A pointer to a directory at any other depth is dropped, since its copied offset would
            // point at nothing.
            (EXIF_DIRECTORY | GPS_DIRECTORY | INTEROPERABILITY_DIRECTORY, _) => continue,
            _ => {
                let Some((kind, bytes)) = page.native_bytes(Tag::Unknown(tag))? else { continue };
                *room = room
                    .checked_sub(bytes.len())
                    .ok_or_else(|| damaged("its metadata is too large"))?;
                Value::Plain(kind, bytes)
            }
        };
        fields.push(Field { tag, value });
    }
    Ok(fields)
}

/// Writes the directories that the fields point to. Returns the fields with offsets in place of those
/// directories, ready to be [added](add) to a page.
pub fn settle<W: Write + Seek, K: TiffKind>(
    encoder: &mut TiffEncoder<W, K>,
    fields: &[Field],
) -> TiffResult<Vec<Field>> {
    let settle_one = |field: &Field| {
        let Value::Directory(inner) = &field.value else { return Ok(field.clone()) };
        let inner = settle(encoder, inner)?;
        let mut directory = encoder.extra_directory()?;
        add(&mut directory, &inner)?;
        let offset = directory.finish_with_offsets()?.pointer.0;
        // These directories come before the samples, so even in a BigTIFF their offsets fit in 32 bits.
        Ok(Field {
            tag: field.tag,
            value: Value::Plain(Type::LONG, (offset as u32).to_ne_bytes().into()),
        })
    };
    fields.iter().map(settle_one).collect()
}

pub fn add<K: TiffKind>(
    directory: &mut DirectoryEncoder<impl Write + Seek, K>,
    fields: &[Field],
) -> TiffResult<()> {
    for Field { tag, value } in fields {
        if let Value::Plain(kind, bytes) = value {
            add_bytes(directory, Tag::from_u16_exhaustive(*tag), *kind, bytes)?;
        }
    }
    Ok(())
}

pub fn add_bytes<K: TiffKind>(
    directory: &mut DirectoryEncoder<impl Write + Seek, K>,
    tag: Tag,
    kind: Type,
    bytes: &[u8],
) -> TiffResult<()> {
    let entry = directory.write_entry_bytes(kind, bytes)?;
    directory.extend_from(&Entries::from_iter([(tag, entry)]));
    pad_to_word(directory).map(drop)
}

/// TIFF wants values and directories at even offsets. Returns the offset reached.
pub fn pad_to_word<K: TiffKind>(
    directory: &mut DirectoryEncoder<impl Write + Seek, K>,
) -> TiffResult<u64> {
    let offset = directory.write_data(&[0u8; 0][..])?;
    if offset % 2 == 1 {
        directory.write_data(0u8)?;
    }
    Ok(offset.next_multiple_of(2))
}

/// A TIFF structure that holds these fields. With `as_picture` it is also a picture of one pixel, as
/// GeoJP2 requires.
pub fn structure_of(fields: &[Field], as_picture: bool) -> TiffResult<Vec<u8>> {
    let mut out = Cursor::new(Vec::new());
    let mut encoder = TiffEncoder::new(&mut out)?;
    let fields = settle(&mut encoder, fields)?;
    let mut directory = encoder.image_directory()?;
    if as_picture {
        let pixel = directory.write_data(0u16)?;
        directory.write_tag(Tag::StripOffsets, pixel as u32)?;
        directory.write_tag(Tag::BitsPerSample, 8u16)?;
        use Tag::{
            Compression, ImageLength, ImageWidth, PhotometricInterpretation, RowsPerStrip,
            SamplesPerPixel, StripByteCounts,
        };
        for tag in [
            ImageWidth,
            ImageLength,
            Compression,
            PhotometricInterpretation,
            SamplesPerPixel,
            RowsPerStrip,
            StripByteCounts,
        ] {
            directory.write_tag(tag, 1u16)?;
        }
    }
    add(&mut directory, &fields)?;
    directory.finish()?;
    Ok(out.into_inner())
}
