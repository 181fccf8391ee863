//! The wrappers around a codestream: JP2, JPH and JPX boxes, and DICOM.

mod boxes;
mod colour;
mod dicom;
mod foreign;
mod frame;
mod metadata;
mod rebox;
pub mod tiff;
mod write;

pub use foreign::foreign_format;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::io::{Input, OrDamage};
use boxes::{Boxes, FileBox};
pub use colour::colour_description;
pub use dicom::{
    ColourCoding, Dicom, DicomRewriter, HtSyntax, PixelDescription, SlideInstance, dicom_values,
};
pub use frame::{Frame, FrameBytes, Frames};
pub use metadata::{box_names, metadata_kinds, read_metadata};
pub use rebox::{boxed_codestreams, rebox_as_jph, reboxed_head};
pub use write::{guessed_jph_head, jph_boxes, jph_head, wrap_as_jph};
#[cfg(feature = "migrate")]
pub use {
    dicom::{Meta, NativeFrames, not_exact},
    foreign::refusal as not_an_image,
};

/// The SOC marker and the SIZ marker that must follow it.
const CODESTREAM_START: &[u8] = &[0xFF, 0x4F, 0xFF, 0x51];
const EOC: [u8; 2] = [0xFF, 0xD9];
/// The whole signature box.
const BOXED_START: &[u8] = b"\0\0\0\x0CjP  \r\n\x87\n";

/// Enough bytes from the start of a file to identify its format.
const START_BYTES: usize = 256;

/// What holds the codestream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ContainerKind {
    /// Nothing: the file is a bare codestream.
    Codestream,
    /// The boxes of JPEG 2000 Part 1.
    Jp2,
    /// The boxes of Part 15.
    Jph,
    /// The boxes of Part 2. Only the first codestream is read.
    Jpx,
    /// The pixel data of a DICOM file.
    Dicom,
}

/// Where a file keeps its codestream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Located {
    pub kind: ContainerKind,
    pub codestream: Range<usize>,
    /// Whether a later box holds a codestream too.
    pub has_further_codestreams: bool,
}

/// Finds the first codestream, by the file's content. Reads box headers only.
/// If its box is cut short, the codestream itself will tell what is missing.
pub fn locate(file: Input) -> Result<Located> {
    let start = file.take(0, START_BYTES)?;
    if start.starts_with(CODESTREAM_START) {
        let (kind, codestream) = (ContainerKind::Codestream, 0..file.len());
        return Ok(Located { kind, codestream, has_further_codestreams: false });
    }
    if !start.starts_with(BOXED_START) {
        return Err(if could_start_signature(&start) && !start.is_empty() {
            Error::truncated(file.len(), "its signature")
        } else {
            foreign::refusal(&start)
        });
    }
    let mut boxes = Boxes::within(file, BOXED_START.len()..file.len()).clipping(*b"jp2c");
    let file_type =
        boxes.next().ok_or_else(|| Error::truncated(file.len(), "its file type box"))??;
    let kind = kind_from_brands(file, &file_type)?;
    while let Some(found) = boxes.next() {
        let found = found?;
        match &found.name {
            b"jp2c" => {
                let has_further_codestreams = has_codestream(boxes)?;
                return Ok(Located { kind, codestream: found.content, has_further_codestreams });
            }
            b"ftbl" => {
                return Err(Error::unsupported(
                    "a JPX codestream stored in fragments",
                    "save the image as JP2 or JPH",
                ));
            }
            _ => {}
        }
    }
    Err(Error::truncated(file.len(), "its boxes, before the codestream"))
}

/// Whether any of `boxes` holds a codestream. Bytes that are not a box are ignored, since padding after
/// a codestream is harmless.
fn has_codestream(boxes: Boxes) -> Result<bool> {
    for found in boxes {
        if found.or_damage()?.is_ok_and(|found| matches!(&found.name, b"jp2c" | b"ftbl")) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a file that starts like this is worth reading.
pub fn could_be_jpeg2000(start: &[u8]) -> bool {
    could_start_signature(start) || dicom::could_hold_jpeg2000(start)
}

/// The container that a file's first bytes indicate. JP2 and JPX count as JPH.
pub fn kind_by_signature(start: &[u8]) -> Option<ContainerKind> {
    match start {
        _ if start.starts_with(CODESTREAM_START) => Some(ContainerKind::Codestream),
        _ if start.starts_with(BOXED_START) => Some(ContainerKind::Jph),
        _ => dicom::first_element(start).map(|_| ContainerKind::Dicom),
    }
}

/// Whether this range of the file starts as JPEG 2000 does.
fn has_signature(file: Input, range: Range<usize>) -> Result<bool> {
    let start = file.at_least(BOXED_START.len(), range)?;
    Ok(start.starts_with(CODESTREAM_START) || start.starts_with(BOXED_START))
}

/// Whether `start` matches a JPEG 2000 signature, over the length of the shorter of the two.
fn could_start_signature(start: &[u8]) -> bool {
    [CODESTREAM_START, BOXED_START].iter().any(|magic| magic.iter().zip(start).all(|(a, b)| a == b))
}

fn kind_from_brands(file: Input, file_type: &FileBox) -> Result<ContainerKind> {
    let content = file.get(file_type.content.clone())?;
    let (words, _) = content.as_chunks::<4>();
    let (b"ftyp", [brand, _minor_version, compatible @ ..]) = (&file_type.name, words) else {
        return Err(Error::corrupt(file_type.offset, "no file type box follows the signature"));
    };
    std::iter::once(brand)
        .chain(compatible)
        .find_map(|brand| match brand {
            b"jp2 " => Some(ContainerKind::Jp2),
            b"jph " => Some(ContainerKind::Jph),
            b"jpx " | b"jpxb" => Some(ContainerKind::Jpx),
            _ => None,
        })
        // Treat any other brand as JP2, except for video and documents, which keep their images
        // elsewhere.
        .or((!matches!(brand, b"mjp2" | b"mj2s" | b"jpm ")).then_some(ContainerKind::Jp2))
        .ok_or_else(|| {
            Error::unsupported(
                format_args!("JPEG 2000 files of the brand '{}'", brand.escape_ascii()),
                "extract the video frames or document pages as JP2, JPH or bare codestreams",
            )
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    fn locate(file: &[u8]) -> Result<Located> {
        super::locate(file.into())
    }

    pub(super) fn boxed(name: &[u8; 4], content: &[u8]) -> Vec<u8> {
        [&(content.len() as u32 + 8).to_be_bytes(), name, content].concat()
    }

    pub(super) fn file_of(brands: &[u8], rest: &[u8]) -> Vec<u8> {
        [BOXED_START, &boxed(b"ftyp", brands), rest].concat()
    }

    #[test]
    fn finds_the_codestream_behind_every_form_of_length() {
        let plain = boxed(b"jp2c", b"data");
        let to_the_end = b"\0\0\0\0jp2cdata".to_vec();
        let extended = b"\0\0\0\x01jp2c\0\0\0\0\0\0\0\x14data".to_vec();
        for codestream_box in [plain, to_the_end, extended] {
            let file = file_of(b"jph \0\0\0\0", &[boxed(b"what", b"?"), codestream_box].concat());
            let located = locate(&file).unwrap();
            assert_eq!(located.kind, ContainerKind::Jph);
            assert_eq!(&file[located.codestream], b"data");
        }
    }

    #[test]
    fn a_compatible_brand_is_enough() {
        let kind = |brands| locate(&file_of(brands, &boxed(b"jp2c", b""))).map(|at| at.kind);
        assert_eq!(kind(b"jpx \0\0\0\0jp2 "), Ok(ContainerKind::Jpx));
        assert_eq!(kind(b"new!\0\0\0\0old!jp2 "), Ok(ContainerKind::Jp2));
        assert_eq!(kind(b"mjp2\0\0\0\0mjp2").unwrap_err().kind(), ErrorKind::Unsupported);
    }

    #[test]
    fn every_cut_before_the_codestream_is_reported_where_the_file_ends() {
        let file = file_of(b"jp2 \0\0\0\0", &boxed(b"jp2c", b"data"));
        for length in 1..file.len() - b"data".len() {
            let error = locate(&file[..length]).unwrap_err();
            assert_eq!((error.kind(), error.offset()), (ErrorKind::Truncated, Some(length as u64)));
        }
    }

    #[test]
    fn a_box_shorter_than_its_header_is_damage() {
        let error = locate(&file_of(b"jp2 \0\0\0\0", b"\0\0\0\x07jp2cdata")).unwrap_err();
        assert_eq!((error.kind(), error.offset()), (ErrorKind::Corrupt, Some(28)));
    }

    #[test]
    fn other_formats_are_named() {
        let cases: [(&[u8], &str); 5] = [
            (b"", "empty"),
            (b"\x89PNG\r\n\x1A\n", "a PNG"),
            (b"\xFF\xD8\xFF\xE0", "a JPEG"),
            (b"II*\0", "a TIFF"),
            (b"hello", "not a JPEG 2000"),
        ];
        for (file, words) in cases {
            let message = locate(file).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
