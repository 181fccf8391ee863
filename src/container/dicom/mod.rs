//! DICOM files whose pixel data is JPEG 2000 or HTJ2K. Only the elements that locate and describe the
//! frames are read.

mod elements;
#[cfg(feature = "migrate")]
mod explicit;
mod fragments;
#[cfg(feature = "migrate")]
mod native;
mod palette;
mod presentation;
mod rewrite;
mod slide;

use std::ops::{Range, RangeInclusive};

use crate::error::{Error, Result};
use crate::io::Input;
use elements::{Element, text};
pub use fragments::Fragments;
#[cfg(feature = "migrate")]
pub use native::{Meta, NativeFrames, not_exact};
pub use presentation::PixelDescription;
pub use rewrite::{ColourCoding, DicomRewriter, HtSyntax};
pub use slide::SlideInstance;

const PREAMBLE_BYTES: usize = 128;
const PREFIX: &[u8] = b"DICM";
const TRANSFER_SYNTAX: u32 = 0x0002_0010;
const NUMBER_OF_FRAMES: u32 = 0x0028_0008;
const ROWS: u32 = 0x0028_0010;
const COLUMNS: u32 = 0x0028_0011;
const EXTENDED_OFFSET_TABLE: u32 = 0x7FE0_0001;
const PIXEL_DATA: u32 = 0x7FE0_0010;
const IMAGE_GROUP: u32 = 0x0028;
/// More elements than the standard defines in the image group.
const MAX_IMAGE_ELEMENTS: usize = 512;

const COMPRESSED_SYNTAXES: &str = "1.2.840.10008.1.2.4.";
const JPEG_2000_SYNTAXES: [&str; 5] = ["90", "91", "201", "202", "203"];

#[derive(Debug)]
pub struct Dicom {
    /// Empty if the file has no meta information.
    pub transfer_syntax: String,
    pub fragments: Fragments,
    stated_frames: usize,
    /// The tags and values of the group that describes the pixels.
    image_elements: Vec<(u32, Range<usize>)>,
    has_metadata: bool,
}

/// Where the first element is, if this is the start of a DICOM file.
pub fn first_element(file: &[u8]) -> Option<usize> {
    let prefixed = |&at: &usize| file.get(at..).is_some_and(|rest| rest.starts_with(PREFIX));
    let after_prefix = [PREAMBLE_BYTES, 0].into_iter().find(prefixed).map(|at| at + PREFIX.len());
    let bare = matches!(file, [2 | 8, 0, _, 0, b'A'..=b'Z', b'A'..=b'Z', ..]);
    after_prefix.or(bare.then_some(0))
}

/// Whether `start` is the start of a DICOM file that names no transfer syntax other than JPEG 2000 or
/// HTJ2K.
pub fn could_hold_jpeg2000(start: &[u8]) -> bool {
    let unsupported = |error: Error| error.kind() == crate::ErrorKind::Unsupported;
    first_element(start)
        .is_some_and(|first| !Dicom::read(start.into(), first).is_err_and(unsupported))
}

/// Looks up elements of a little-endian DICOM file, and returns the value of each, or `None` if it is
/// absent. A tag has the group in its high 16 bits and the element number in its low 16.
///
/// Elements within sequences and after Pixel Data are not searched, so `file` may end with the header
/// of Pixel Data. A sequence of undefined length gives an empty value.
///
/// ```
/// let file = std::fs::read("testdata/series.dcm")?;
/// let values = htscope::dicom_values(&file, &[0x0028_0004, 0x0010_4000])?;
/// assert!(values[0].is_some_and(|photometric| photometric.starts_with(b"MONOCHROME2")));
/// assert_eq!(values[1], None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn dicom_values<'a>(file: &'a [u8], tags: &[u32]) -> Result<Vec<Option<&'a [u8]>>> {
    let not_dicom = || Error::invalid("this is not a DICOM file", "give the file from its start");
    let (mut offset, mut values) =
        (first_element(file).ok_or_else(not_dicom)?, vec![None; tags.len()]);
    loop {
        let element = Element::read(file.into(), offset)?;
        if element.tag == PIXEL_DATA {
            return Ok(values);
        }
        offset = element.end(file.into())?;
        for (value, _) in values.iter_mut().zip(tags).filter(|&(_, &tag)| tag == element.tag) {
            *value = Some(&file[element.value()]);
        }
    }
}

impl Dicom {
    pub fn read(file: Input, mut offset: usize) -> Result<Self> {
        let (mut transfer_syntax, mut stated_frames) = (String::new(), 1);
        let (mut extended_table, mut image_elements) = (0..0, Vec::new());
        let mut has_metadata = false;
        let pixels = loop {
            if offset == file.len() {
                return Err(Error::truncated(offset, "its DICOM elements, or it holds no image"));
            }
            let element = Element::read(file, offset)?;
            if element.tag == PIXEL_DATA {
                break element;
            }
            offset = element.end(file)?;
            has_metadata |= element.length != Some(0) && is_metadata(element.tag);
            let value = || file.get(element.value());
            match element.tag {
                TRANSFER_SYNTAX => transfer_syntax = check_syntax(text(&value()?))?.to_owned(),
                NUMBER_OF_FRAMES => {
                    stated_frames = text(&value()?).parse::<u32>().unwrap_or(1).max(1)
                }
                EXTENDED_OFFSET_TABLE => extended_table = element.value(),
                tag if tag >> 16 == IMAGE_GROUP && image_elements.len() < MAX_IMAGE_ELEMENTS => {
                    image_elements.push((tag, element.value()));
                }
                // Zeros, as in space that a download never filled.
                0 if element.value().is_empty() => {
                    return Err(Error::corrupt(element.offset, "a DICOM element has no valid tag"));
                }
                _ => {}
            }
        };
        if pixels.length.is_some() && !Fragments::could_fill(file, pixels.value())? {
            return Err(not_jpeg2000("uncompressed DICOM pixel data").at(pixels.offset));
        }
        let stated_frames = stated_frames as usize;
        Ok(Self {
            transfer_syntax,
            fragments: Fragments::new(file, &pixels, extended_table, stated_frames)?,
            stated_frames,
            image_elements,
            has_metadata,
        })
    }

    /// The number of frames that the header states, or the number present if that is larger.
    pub fn frame_count(&self) -> usize {
        self.stated_frames.max(self.fragments.present())
    }
}

/// Whether an element says whom the image shows, how it was taken, where it lies or what its values
/// mean.
fn is_metadata(tag: u32) -> bool {
    /// Patient, acquisition, study and position, and an enhanced file's functional groups.
    const GROUPS: [u32; 4] = [0x0010, 0x0018, 0x0020, 0x5200];
    const PIXEL_SPACING: u32 = 0x0028_0030;
    const WINDOWS_AND_RESCALING: RangeInclusive<u32> = 0x0028_1050..=0x0028_1056;
    GROUPS.contains(&(tag >> 16)) || tag == PIXEL_SPACING || WINDOWS_AND_RESCALING.contains(&tag)
}

fn check_syntax(uid: &str) -> Result<&str> {
    let ending = uid.strip_prefix(COMPRESSED_SYNTAXES);
    if ending.is_some_and(|ending| JPEG_2000_SYNTAXES.contains(&ending)) {
        return Ok(uid);
    }
    let name = match (uid, ending) {
        ("1.2.840.10008.1.2" | "1.2.840.10008.1.2.1" | "1.2.840.10008.1.2.2", _) => {
            " (uncompressed)"
        }
        ("1.2.840.10008.1.2.5", _) => " (RLE)",
        (_, Some("50" | "51" | "57" | "70")) => " (JPEG)",
        (_, Some("80" | "81")) => " (JPEG-LS)",
        (_, Some("92" | "93")) => " (JPEG 2000 Part 2)",
        _ => "",
    };
    Err(not_jpeg2000(&format!("the DICOM transfer syntax {uid:.64}{name}")))
}

fn not_jpeg2000(what: &str) -> Error {
    Error::unsupported(what, "read it with a DICOM toolkit such as pydicom or DCMTK")
}
