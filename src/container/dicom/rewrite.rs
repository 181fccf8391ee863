//! Writes a DICOM file again with HTJ2K frames, and its other elements as they are.

use super::elements::{Element, ITEM, text};
use super::presentation::PHOTOMETRIC_INTERPRETATION;
use super::{
    COMPRESSED_SYNTAXES, EXTENDED_OFFSET_TABLE, PIXEL_DATA, PREAMBLE_BYTES, PREFIX,
    TRANSFER_SYNTAX, first_element,
};
use crate::container::foreign::is_tiff;
use crate::error::{Error, Result};
use crate::memory;

pub const META_GROUP: u32 = 0x0002;
const META_LENGTH: u32 = 0x0002_0000;
const META_VERSION: u32 = 0x0002_0001;
pub const STORAGE_CLASS: u32 = 0x0002_0002;
const STORAGE_INSTANCE: u32 = 0x0002_0003;
const IMPLEMENTATION_CLASS: u32 = 0x0002_0012;
const IMPLEMENTATION_VERSION: u32 = 0x0002_0013;
const SOP_CLASS: u32 = 0x0008_0016;
const SOP_INSTANCE: u32 = 0x0008_0018;
const IMAGE_GROUP_LENGTH: u32 = 0x0028_0000;
pub const PLANAR_CONFIGURATION: u32 = 0x0028_0006;
const ICON_SEQUENCE: u32 = 0x0088_0200;
const PIXEL_GROUP_LENGTH: u32 = 0x7FE0_0000;
const EXTENDED_LENGTHS: u32 = 0x7FE0_0002;
const TOTAL_LENGTH: u32 = 0x7FE0_0003;
const ITEM_HEADER_BYTES: u64 = 8;
/// The header of encapsulated pixel data.
const PIXEL_DATA_START: &[u8] = b"\xE0\x7F\x10\0OB\0\0\xFF\xFF\xFF\xFF";

const DELIMITER: &[u8] = b"\xFE\xFF\xDD\xE0\0\0\0\0";
/// A UID made from a random UUID (PS3.5 B.2), which needs no registered root.
const OUR_CLASS: &str = "2.25.182048305226894700540966704063906497684";
const OUR_VERSION: &str = concat!("HTSCOPE_", env!("CARGO_PKG_VERSION"));
const _: () = assert!(OUR_VERSION.len() <= 16, "DICOM has no room for a longer version name");

/// The transfer syntaxes of HTJ2K, by the last number of their UIDs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HtSyntax {
    Lossless = 201,
    /// Lossless too, in a layout that lets a viewer fetch one resolution after another.
    Progressive = 202,
    MaybeLossy = 203,
}

/// How the frames code their first three components.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColourCoding {
    Apart,
    Reversible,
    Irreversible,
}

pub struct DicomRewriter<'a> {
    /// Empty if the file has no preamble.
    pub(super) preamble: &'a [u8],
    /// The tag and all the bytes of each element before the pixel data.
    pub(super) elements: Vec<(u32, &'a [u8])>,
    /// All that follows the pixel data.
    pub(super) trailer: &'a [u8],
    /// The pixels and where they end, if they are uncompressed.
    pub(super) native_pixels: (&'a [u8], usize),
    /// The HTJ2K transfer syntax that makes the same guarantees as the input's syntax.
    pub syntax: HtSyntax,
}

impl<'a> DicomRewriter<'a> {
    pub fn new(file: &'a [u8]) -> Result<Self> {
        let (header, pixels) = Self::up_to_pixels(file)?;
        let cut = || Error::truncated(file.len(), "its DICOM elements, or it holds no image");
        Ok(Self { trailer: after_pixel_data(file, &pixels.ok_or_else(cut)?), ..header })
    }

    /// Reads the elements before Pixel Data. Also returns the header of Pixel Data, if there is one.
    pub(super) fn up_to_pixels(file: &'a [u8]) -> Result<(Self, Option<Element>)> {
        let mut offset = first_element(file).unwrap_or(0);
        let preamble = &file[..offset.saturating_sub(PREFIX.len())];
        let (elements, trailer, native_pixels) = Default::default();
        let mut header =
            Self { preamble, elements, trailer, native_pixels, syntax: HtSyntax::Lossless };
        // Some writers pad a file with zeros.
        while file[offset..].iter().any(|&byte| byte != 0) {
            let element = Element::read(file.into(), offset)?;
            if element.tag == PIXEL_DATA {
                return Ok((header, Some(element)));
            }
            offset = element.end(file.into())?;
            memory::push(&mut header.elements, (element.tag, &file[element.offset..offset]))?;
            if element.tag == TRANSFER_SYNTAX {
                let ending = text(&file[element.value()]).strip_prefix(COMPRESSED_SYNTAXES);
                header.syntax = match ending {
                    Some("91" | "203") => HtSyntax::MaybeLossy,
                    Some("202") => HtSyntax::Progressive,
                    _ => HtSyntax::Lossless,
                };
            }
        }
        Ok((header, None))
    }

    /// The value of an element that comes before the pixel data.
    pub(super) fn value(&self, wanted: u32) -> Option<&'a [u8]> {
        let &(_, bytes) = self.elements.iter().find(|&&(tag, _)| tag == wanted)?;
        bytes.get(Element::read(bytes.into(), 0).ok()?.value())
    }

    pub fn kept_bytes(&self) -> u64 {
        let elements = self.elements.iter().map(|(_, bytes)| bytes.len());
        (self.trailer.len() + elements.sum::<usize>()) as u64
    }

    pub fn has_coded_icon(&self) -> bool {
        let is_coded =
            |icon: &[u8]| icon.windows(PIXEL_DATA_START.len()).any(|it| it == PIXEL_DATA_START);
        self.elements.iter().any(|&(tag, bytes)| tag == ICON_SEQUENCE && is_coded(bytes))
    }

    /// Whether the preamble is a TIFF header. It then points at the frames, which move, so it is
    /// written as zeros (PS3.10 7.5).
    pub fn is_also_tiff(&self) -> bool {
        is_tiff(self.preamble)
    }

    /// Writes the file, with one fragment for each frame. If `colours` is given, the header is
    /// corrected to match that coding.
    pub fn write(
        &self,
        frames: &[impl AsRef<[u8]>],
        syntax: HtSyntax,
        colours: Option<ColourCoding>,
    ) -> Result<Vec<u8>> {
        let frames = Vec::from_iter(frames.iter().map(AsRef::as_ref));
        let corrections = colours.map(|colours| self.corrections(colours)).unwrap_or_default();
        let lengths =
            Vec::from_iter(frames.iter().map(|frame| frame.len().next_multiple_of(2) as u64));
        if lengths.iter().any(|&length| length >= u32::MAX.into()) {
            return Err(Error::unsupported(
                "a DICOM frame of over 4 GiB",
                "keep the file as it is",
            ));
        }
        let (mut offsets, mut end) = (Vec::with_capacity(frames.len()), 0);
        for length in &lengths {
            offsets.push(end);
            end += ITEM_HEADER_BYTES + length;
        }

        let length = (self.kept_bytes() + end) as usize + 16 * frames.len() + 512;
        let mut out = memory::with_capacity(length)?;
        if !self.is_also_tiff() {
            out.extend_from_slice(self.preamble);
        }
        out.resize(PREAMBLE_BYTES, 0);
        out.extend_from_slice(PREFIX);
        self.write_meta(syntax, &corrections, &mut out);
        for &(tag, bytes) in &self.elements {
            if tag >> 16 != META_GROUP && !(PIXEL_GROUP_LENGTH..=TOTAL_LENGTH).contains(&tag) {
                let corrected = corrections.iter().find(|correction| correction.0 == tag);
                out.extend_from_slice(corrected.map_or(bytes, |(_, bytes)| bytes));
            }
        }
        if self.has(EXTENDED_OFFSET_TABLE) || end > u32::MAX.into() {
            write_words(EXTENDED_OFFSET_TABLE, b"OV", &offsets, &mut out);
            write_words(EXTENDED_LENGTHS, b"OV", &lengths, &mut out);
            // With an extended offset table, the basic one has to be empty.
            offsets.clear();
        }
        if self.has(TOTAL_LENGTH) {
            write_words(TOTAL_LENGTH, b"UV", &[lengths.iter().sum()], &mut out);
        }
        out.extend_from_slice(PIXEL_DATA_START);
        let basic =
            Vec::from_iter(offsets.iter().flat_map(|&offset| (offset as u32).to_le_bytes()));
        for value in std::iter::once(&basic[..]).chain(frames) {
            write_item(value, &mut out);
        }
        out.extend_from_slice(DELIMITER);
        out.extend_from_slice(self.trailer);
        Ok(out)
    }

    /// Whole elements, to replace those of the data set or to complete the meta information (PS3.5 8.2.4).
    fn corrections(&self, colours: ColourCoding) -> Vec<(u32, Vec<u8>)> {
        let mut corrections = Vec::new();
        let mut set = |tag, representation, value: &[u8]| {
            corrections.push((tag, short_element(tag, representation, value)));
        };
        let stated = self.value(PHOTOMETRIC_INTERPRETATION).unwrap_or_default();
        let photometric = match (colours, text(stated)) {
            (ColourCoding::Reversible, "RGB" | "YBR_ICT") => Some(b"YBR_RCT "),
            (ColourCoding::Irreversible, "RGB" | "YBR_RCT") => Some(b"YBR_ICT "),
            (_, "YBR_FULL_422") if !self.native_pixels.0.is_empty() => Some(b"YBR_FULL"),
            _ => None,
        };
        if let Some(photometric) = photometric {
            set(PHOTOMETRIC_INTERPRETATION, b"CS", photometric);
            if let Some(&[a, b, c, d]) = self.value(IMAGE_GROUP_LENGTH) {
                let length = u32::from_le_bytes([a, b, c, d]).wrapping_sub(stated.len() as u32);
                set(
                    IMAGE_GROUP_LENGTH,
                    b"UL",
                    &length.wrapping_add(photometric.len() as u32).to_le_bytes(),
                );
            }
        }
        if self.value(PLANAR_CONFIGURATION) == Some(&[1, 0]) {
            set(PLANAR_CONFIGURATION, b"US", &[0, 0]);
        }
        for (tag, of_data_set) in [(STORAGE_CLASS, SOP_CLASS), (STORAGE_INSTANCE, SOP_INSTANCE)] {
            if let Some(uid) =
                self.value(of_data_set).filter(|uid| !self.has(tag) && uid.len() <= 64)
            {
                set(tag, b"UI", uid);
            }
        }
        if !self.has(META_VERSION) {
            corrections.push((META_VERSION, b"\x02\0\x01\0OB\0\0\x02\0\0\0\0\x01".into()));
        }
        corrections
    }

    fn has(&self, wanted: u32) -> bool {
        self.elements.iter().any(|&(tag, _)| tag == wanted)
    }

    /// The transfer syntax, the implementation that wrote the file and the group's length are
    /// stated even if the input lacks them.
    fn write_meta(&self, syntax: HtSyntax, corrections: &[(u32, Vec<u8>)], out: &mut Vec<u8>) {
        let syntax = format!("{COMPRESSED_SYNTAXES}{}", syntax as u8);
        let own = [
            (TRANSFER_SYNTAX, b"UI", syntax.as_str(), 0),
            (IMPLEMENTATION_CLASS, b"UI", OUR_CLASS, 0),
            (IMPLEMENTATION_VERSION, b"SH", OUR_VERSION, b' '),
        ];
        let own = own.map(|(tag, representation, text, padding)| {
            let value = [text.as_bytes(), &[padding][..text.len() % 2]];
            (tag, short_element(tag, representation, &value.concat()))
        });
        let is_kept = |&(tag, _): &(u32, _)| {
            tag >> 16 == META_GROUP && tag != META_LENGTH && own.iter().all(|it| it.0 != tag)
        };
        let mut group = Vec::from_iter(self.elements.iter().copied().filter(is_kept));
        let added = own.iter().chain(corrections.iter().filter(|it| it.0 >> 16 == META_GROUP));
        group.extend(added.map(|(tag, bytes)| (*tag, &bytes[..])));
        group.sort_by_key(|&(tag, _)| tag);
        let length = group.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() as u32;
        out.extend(short_element(META_LENGTH, b"UL", &length.to_le_bytes()));
        group.iter().for_each(|(_, bytes)| out.extend_from_slice(bytes));
    }
}

/// The bytes that follow the pixel data, whose delimiter may be missing. If the pixel data states a
/// length, its items take precedence over that length, as they do when the frames are read.
fn after_pixel_data<'a>(file: &'a [u8], pixels: &Element) -> &'a [u8] {
    let item_at = |offset| Element::read(file.into(), offset).ok().filter(|it| it.tag == ITEM);
    let first = item_at(pixels.value_start).filter(|_| pixels.length.is_some());
    let end = match std::iter::successors(first, |item| item_at(item.value().end)).last() {
        Some(last) => last.value().end.min(file.len()),
        None => pixels.end(file.into()).unwrap_or(file.len()),
    };
    file[end..].strip_prefix(DELIMITER).unwrap_or(&file[end..])
}

fn write_tag(tag: u32, out: &mut Vec<u8>) {
    out.extend(tag.rotate_left(16).to_le_bytes());
}

fn short_element(tag: u32, representation: &[u8; 2], value: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    write_tag(tag, &mut out);
    out.extend(representation);
    out.extend((value.len() as u16).to_le_bytes());
    out.extend_from_slice(value);
    out
}

fn write_words(tag: u32, representation: &[u8; 2], words: &[u64], out: &mut Vec<u8>) {
    out.extend(short_element(tag, representation, &[]));
    out.extend((size_of_val(words) as u32).to_le_bytes());
    out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
}

fn write_item(value: &[u8], out: &mut Vec<u8>) {
    write_tag(ITEM, out);
    out.extend((value.len().next_multiple_of(2) as u32).to_le_bytes());
    out.extend_from_slice(value);
    out.extend(&[0][..value.len() % 2]);
}
