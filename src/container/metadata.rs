//! The boxes of metadata: which there are, reading them and writing them (T.800 I.5.3.7, I.6, I.7).

use super::BOXED_START;
use super::boxes::{Boxes, FileBox};
use super::write::write_box;
use crate::error::Result;
use crate::image::Metadata;
use crate::io::{Input, OrDamage};
use crate::memory;

const EXIF: &[u8; 16] = b"JpgTiffExif->JP2";
const ADOBE_EXIF: &[u8; 16] = b"\x05\x37\xCD\xAB\x9D\x0C\x44\x31\xA7\x2A\xFA\x56\x1F\x2A\x11\x3E";
const XMP: &[u8; 16] = b"\xBE\x7A\xCF\xCB\x97\xA9\x42\xE8\x9C\x71\x99\x94\x91\xE3\xAF\xAC";
const IPTC: &[u8; 16] = b"\x33\xC7\xA4\xD2\xB8\x1D\x47\x23\xA0\xBA\xF1\xA3\xE0\x97\xAD\x38";
const GEOTIFF: &[u8; 16] = b"\xB1\x4B\xF8\xBD\x08\x3D\x4B\x43\xA5\xAE\x8C\xD7\xD5\xA6\xCE\x03";
/// The identifiers that start a UUID box.
const UUIDS: [(&[u8; 16], &str); 5] =
    [(EXIF, "EXIF"), (ADOBE_EXIF, "EXIF"), (XMP, "XMP"), (IPTC, "IPTC"), (GEOTIFF, "GeoTIFF")];
/// Some writers start EXIF data with this prefix, as in a JPEG file.
const EXIF_PREFIX: &[u8] = b"Exif\0\0";
/// A larger box is not read. Real ones stay far below it.
const MAX_BOX_BYTES: usize = 64 << 20;
/// More than this are not listed.
const MAX_LISTED_BOXES: usize = 1000;

/// The top-level boxes of a file, as far as they can be read. A bare codestream has none.
fn top_boxes(file: Input) -> Result<impl Iterator<Item = Result<FileBox>>> {
    let is_boxed = *file.take(0, BOXED_START.len())? == *BOXED_START;
    let boxes = Boxes::within(file, 0..if is_boxed { file.len() } else { 0 }).clipping(*b"jp2c");
    Ok(undamaged(boxes))
}

/// Skips damaged boxes. Decoding reports any damage that matters.
fn undamaged(boxes: Boxes) -> impl Iterator<Item = Result<FileBox>> {
    boxes.filter_map(|found| found.or_damage().map(Result::ok).transpose())
}

/// Names the kinds of metadata in the file's boxes, without duplicates.
pub fn metadata_kinds(file: Input) -> Vec<&'static str> {
    let mut kinds = Vec::new();
    for found in top_boxes(file).into_iter().flatten().flatten() {
        kinds.extend(kind_of(file, &found).filter(|kind| !kinds.contains(kind)));
    }
    kinds
}

fn kind_of(file: Input, found: &FileBox) -> Option<&'static str> {
    match &found.name {
        b"jp2h" => {
            let mut inner = Boxes::within(file, found.content.clone()).flatten();
            inner.any(|inner| &inner.name == b"res ").then_some("resolution")
        }
        b"uuid" => {
            let identifier = file.take(found.content.start, 16).ok()?;
            let known = UUIDS.iter().find(|(uuid, _)| uuid[..] == *identifier);
            Some(known.map_or("vendor data", |&(_, kind)| kind))
        }
        b"xml " => Some("XML"),
        b"asoc" | b"lbl " => Some("labelled data"),
        b"jp2i" => Some("rights information"),
        _ => None,
    }
}

/// The names of the boxes, in file order. A box within the header is named as in `jp2h/ihdr`, and a
/// UUID box as in `uuid (XMP)`.
pub fn box_names(file: Input) -> Result<Vec<String>> {
    let name_of = |found: &FileBox| found.name.trim_ascii_end().escape_ascii().to_string();
    let mut names = Vec::new();
    for found in top_boxes(file)?.take(MAX_LISTED_BOXES) {
        let found = found?;
        let kind = kind_of(file, &found).filter(|_| &found.name == b"uuid");
        names.push(name_of(&found) + &kind.map(|kind| format!(" ({kind})")).unwrap_or_default());
        if &found.name == b"jp2h" {
            for inner in undamaged(Boxes::within(file, found.content)).take(MAX_LISTED_BOXES) {
                names.push(format!("jp2h/{}", name_of(&inner?)));
            }
        }
        if names.len() >= MAX_LISTED_BOXES {
            break;
        }
    }
    Ok(names)
}

/// Of several boxes of a kind, the first counts.
pub fn read_metadata(file: Input) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    for found in top_boxes(file)? {
        let FileBox { name, content, .. } = found?;
        if &name == b"jp2h" && metadata.resolution.is_none() {
            metadata.resolution = read_resolution(file, Boxes::within(file, content))?;
        } else if &name == b"uuid" && (XMP.len() + 1..=MAX_BOX_BYTES).contains(&content.len()) {
            let identifier = file.take(content.start, XMP.len())?;
            let place = match identifier.first_chunk() {
                Some(EXIF | ADOBE_EXIF) => &mut metadata.exif,
                Some(XMP) => &mut metadata.xmp,
                Some(GEOTIFF) => &mut metadata.geotiff,
                _ => continue,
            };
            if place.is_none() {
                let bytes = file.get(content.start + XMP.len()..content.end)?;
                *place = Some(memory::copied(bytes.strip_prefix(EXIF_PREFIX).unwrap_or(&bytes))?);
            }
        }
    }
    Ok(metadata)
}

/// The capture resolution, or the default display resolution if there is none.
fn read_resolution(file: Input, header: Boxes) -> Result<Option<[f64; 2]>> {
    let mut for_display = None;
    for outer in undamaged(header) {
        let FileBox { name: [b'r', b'e', b's', b' '], content, .. } = outer? else { continue };
        for found in undamaged(Boxes::within(file, content)) {
            let FileBox { name, content, .. } = found?;
            let fields = file.up_to(content.end).take(content.start, 10)?;
            let Some(fields) = fields.first_chunk::<10>() else { continue };
            let word = |at: usize| f64::from(u16::from_be_bytes([fields[at], fields[at + 1]]));
            // The box has the vertical resolution first.
            let resolution = [1, 0].map(|it| {
                word(4 * it) / word(4 * it + 2) * 10f64.powi((fields[8 + it] as i8).into())
            });
            match &name {
                _ if !resolution.iter().all(|it| it.is_normal()) => {}
                b"resc" => return Ok(Some(resolution)),
                b"resd" => for_display = Some(resolution),
                _ => {}
            }
        }
    }
    Ok(for_display)
}

/// Writes the `res ` box, which belongs in the header. A resolution that the box cannot represent is
/// left out.
pub(super) fn write_resolution(metadata: &Metadata, out: &mut Vec<u8>) {
    let Some([Some(across), Some(down)]) = metadata.resolution.map(|it| it.map(as_fraction)) else {
        return;
    };
    write_box(out, b"res ", |out| {
        write_box(out, b"resc", |out| {
            out.extend([down.0, down.1, across.0, across.1].into_iter().flat_map(u16::to_be_bytes));
            out.extend([down.2 as u8, across.2 as u8]);
        });
    });
}

/// Writes the UUID boxes, which follow the header.
pub(super) fn write_uuid_boxes(Metadata { xmp, exif, geotiff, .. }: &Metadata, out: &mut Vec<u8>) {
    for (identifier, content) in [(GEOTIFF, geotiff), (EXIF, exif), (XMP, xmp)] {
        if let Some(content) = content {
            write_box(out, b"uuid", |out| out.extend(identifier.iter().chain(content)));
        }
    }
}

/// Approximates `value` by a numerator, a denominator and a power of ten. Whole numbers of dots per
/// inch or per centimetre come out exact.
fn as_fraction(value: f64) -> Option<(u16, u16, i8)> {
    let exponent = value.log10().floor();
    let exponent =
        (f64::from(i8::MIN)..=f64::from(i8::MAX)).contains(&exponent).then_some(exponent as i8)?;
    let mantissa = value / 10f64.powi(exponent.into());
    let mut best = (f64::INFINITY, 0, 0);
    for denominator in 1..=(f64::from(u16::MAX) / mantissa) as u16 {
        let numerator = (mantissa * f64::from(denominator)).round();
        let error = (numerator / f64::from(denominator) - mantissa).abs();
        if error < best.0 {
            best = (error, numerator as u16, denominator);
        }
        if error < 1e-12 {
            break;
        }
    }
    Some((best.1, best.2, exponent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_resolutions_are_exact_and_impossible_ones_are_left_out() {
        assert_eq!(as_fraction(300.0 / 0.0254), Some((150, 127, 4)));
        assert_eq!(as_fraction(4e6), Some((4, 1, 6)));
        for value in [0.0, -1.0, f64::NAN, f64::INFINITY, 1e200] {
            assert_eq!(as_fraction(value), None);
        }
    }
}
