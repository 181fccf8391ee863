//! Writes a DICOM file again with HTJ2K frames, and its other elements as they are.

use super::elements::{Element, ITEM, text};
use super::{
    COMPRESSED_SYNTAXES, EXTENDED_OFFSET_TABLE, PIXEL_DATA, PREAMBLE_BYTES, PREFIX,
    TRANSFER_SYNTAX, first_element,
};
use crate::container::foreign::is_tiff;
use crate::error::{Error, Result};
use crate::memory;

const META_GROUP: u32 = 0x0002;
const META_LENGTH: u32 = 0x0002_0000;
const IMPLEMENTATION_CLASS: u32 = 0x0002_0012;
const IMPLEMENTATION_VERSION: u32 = 0x0002_0013;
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

pub struct DicomRewriter<'a> {
    /// Empty if the file has none.
    preamble: &'a [u8],
    /// The tag and all the bytes of each element before the pixel data.
    elements: Vec<(u32, &'a [u8])>,
    /// All that follows the pixel data.
    trailer: &'a [u8],
    /// The one that promises what the input's does.
    pub syntax: HtSyntax,
}

impl<'a> DicomRewriter<'a> {
    pub fn new(file: &'a [u8]) -> Result<Self> {
        let mut offset = first_element(file).unwrap_or(0);
        let preamble = &file[..offset.saturating_sub(PREFIX.len())];
        let (mut elements, mut syntax) = (Vec::new(), HtSyntax::Lossless);
        loop {
            let element = Element::read(file.into(), offset)?;
            if element.tag == PIXEL_DATA {
                let trailer = after_pixel_data(file, &element);
                return Ok(Self { preamble, elements, trailer, syntax });
            }
            offset = element.end(file.into())?;
            memory::push(&mut elements, (element.tag, &file[element.offset..offset]))?;
            if element.tag == TRANSFER_SYNTAX {
                let ending = text(&file[element.value()]).strip_prefix(COMPRESSED_SYNTAXES);
                syntax = match ending {
                    Some("91" | "203") => HtSyntax::MaybeLossy,
                    Some("202") => HtSyntax::Progressive,
                    _ => HtSyntax::Lossless,
                };
            }
        }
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

    /// Such a preamble points at the frames, which move, so it is written as zeros (PS3.10 7.5).
    pub fn is_also_tiff(&self) -> bool {
        is_tiff(self.preamble)
    }

    /// Each frame becomes one fragment.
    pub fn write(&self, frames: &[Vec<u8>], syntax: HtSyntax) -> Result<Vec<u8>> {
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
        self.write_meta(syntax, &mut out);
        for &(tag, bytes) in &self.elements {
            if tag >> 16 != META_GROUP && !(PIXEL_GROUP_LENGTH..=TOTAL_LENGTH).contains(&tag) {
                out.extend_from_slice(bytes);
            }
        }
        if self.has(EXTENDED_OFFSET_TABLE) || end > u32::MAX.into() {
            write_words(EXTENDED_OFFSET_TABLE, b"OV", &offsets, &mut out);
            write_words(EXTENDED_LENGTHS, b"OV", &lengths, &mut out);
            // With that table, the basic one has to be empty.
            offsets.clear();
        }
        if self.has(TOTAL_LENGTH) {
            write_words(TOTAL_LENGTH, b"UV", &[lengths.iter().sum()], &mut out);
        }
        out.extend_from_slice(PIXEL_DATA_START);
        let basic =
            Vec::from_iter(offsets.iter().flat_map(|&offset| (offset as u32).to_le_bytes()));
        std::iter::once(&basic).chain(frames).for_each(|value| write_item(value, &mut out));
        out.extend_from_slice(DELIMITER);
        out.extend_from_slice(self.trailer);
        Ok(out)
    }

    fn has(&self, wanted: u32) -> bool {
        self.elements.iter().any(|&(tag, _)| tag == wanted)
    }

    /// The transfer syntax, the implementation that wrote the file and the group's length are
    /// stated even if the input lacks them.
    fn write_meta(&self, syntax: HtSyntax, out: &mut Vec<u8>) {
        let syntax = format!("{COMPRESSED_SYNTAXES}{}", syntax as u8);
        let own = [
            (TRANSFER_SYNTAX, b"UI", syntax.as_str(), 0),
            (IMPLEMENTATION_CLASS, b"UI", OUR_CLASS, 0),
            (IMPLEMENTATION_VERSION, b"SH", OUR_VERSION, b' '),
        ];
        let own = own.map(|(tag, representation, text, padding)| {
            let (value, mut bytes) = ([text.as_bytes(), &[padding][..text.len() % 2]], Vec::new());
            write_short(tag, representation, &value.concat(), &mut bytes);
            (tag, bytes)
        });
        let is_kept = |&(tag, _): &(u32, _)| {
            tag >> 16 == META_GROUP && tag != META_LENGTH && own.iter().all(|it| it.0 != tag)
        };
        let mut group = Vec::from_iter(self.elements.iter().copied().filter(is_kept));
        group.extend(own.iter().map(|(tag, bytes)| (*tag, &bytes[..])));
        group.sort_by_key(|&(tag, _)| tag);
        let length = group.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() as u32;
        write_short(META_LENGTH, b"UL", &length.to_le_bytes(), out);
        group.iter().for_each(|(_, bytes)| out.extend_from_slice(bytes));
    }
}

/// Whole frames need no delimiter after them. Where the pixel data states a length, its items are
/// believed before that, as they are in reading the frames.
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

fn write_short(tag: u32, representation: &[u8; 2], value: &[u8], out: &mut Vec<u8>) {
    write_tag(tag, out);
    out.extend(representation);
    out.extend((value.len() as u16).to_le_bytes());
    out.extend_from_slice(value);
}

fn write_words(tag: u32, representation: &[u8; 2], words: &[u64], out: &mut Vec<u8>) {
    write_short(tag, representation, &[], out);
    out.extend((size_of_val(words) as u32).to_le_bytes());
    out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
}

fn write_item(value: &[u8], out: &mut Vec<u8>) {
    write_tag(ITEM, out);
    out.extend((value.len().next_multiple_of(2) as u32).to_le_bytes());
    out.extend_from_slice(value);
    out.extend(&[0][..value.len() % 2]);
}
