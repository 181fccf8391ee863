//! Writes a DICOM file again with HTJ2K frames, and its other elements as they are.

use super::elements::{Element, ITEM, SEQUENCE_END, text};
use super::{
    COMPRESSED_SYNTAXES, EXTENDED_OFFSET_TABLE, PIXEL_DATA, TRANSFER_SYNTAX, first_element,
};
use crate::error::{Error, Result};

const META_GROUP: u32 = 0x0002;
const META_LENGTH: u32 = 0x0002_0000;
const ICON_SEQUENCE: u32 = 0x0088_0200;
const PIXEL_GROUP_LENGTH: u32 = 0x7FE0_0000;
const EXTENDED_LENGTHS: u32 = 0x7FE0_0002;
const TOTAL_LENGTH: u32 = 0x7FE0_0003;
const ITEM_HEADER_BYTES: u64 = 8;
/// The header of encapsulated pixel data.
const PIXEL_DATA_START: &[u8] = b"\xE0\x7F\x10\0OB\0\0\xFF\xFF\xFF\xFF";

pub struct DicomRewriter<'a> {
    preamble: &'a [u8],
    /// The tag and all the bytes of each element before the pixel data.
    elements: Vec<(u32, &'a [u8])>,
    /// All that follows the pixel data.
    trailer: &'a [u8],
    may_be_lossy: bool,
}

impl<'a> DicomRewriter<'a> {
    pub fn new(file: &'a [u8]) -> Result<Self> {
        let mut offset = first_element(file).unwrap_or(0);
        let (preamble, mut elements, mut may_be_lossy) = (&file[..offset], Vec::new(), false);
        loop {
            let element = Element::read(file.into(), offset)?;
            if element.tag == PIXEL_DATA {
                // Whole frames need no delimiter after them.
                let trailer = &file[element.end(file.into()).unwrap_or(file.len())..];
                return Ok(Self { preamble, elements, trailer, may_be_lossy });
            }
            offset = element.end(file.into())?;
            elements.push((element.tag, &file[element.offset..offset]));
            if element.tag == TRANSFER_SYNTAX {
                let ending = text(&file[element.value()]).strip_prefix(COMPRESSED_SYNTAXES);
                may_be_lossy = matches!(ending, Some("91" | "203"));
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

    /// Each frame becomes one fragment.
    pub fn write(&self, frames: &[Vec<u8>], is_reversible: bool) -> Result<Vec<u8>> {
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

        let mut out =
            Vec::with_capacity((self.kept_bytes() + end) as usize + 16 * frames.len() + 512);
        out.extend_from_slice(self.preamble);
        self.write_meta(is_reversible && !self.may_be_lossy, &mut out);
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
        std::iter::once(&basic).chain(frames).for_each(|value| write_item(ITEM, value, &mut out));
        write_item(SEQUENCE_END, &[], &mut out);
        out.extend_from_slice(self.trailer);
        Ok(out)
    }

    fn has(&self, wanted: u32) -> bool {
        self.elements.iter().any(|&(tag, _)| tag == wanted)
    }

    /// The transfer syntax and the group's length are stated even if the input lacks them.
    fn write_meta(&self, is_lossless: bool, out: &mut Vec<u8>) {
        let syntax = format!("{COMPRESSED_SYNTAXES}{}\0", if is_lossless { 201 } else { 203 });
        let mut own = Vec::new();
        write_short(TRANSFER_SYNTAX, b"UI", syntax.as_bytes(), &mut own);
        let is_kept = |&(tag, _): &(u32, _)| {
            tag >> 16 == META_GROUP && ![META_LENGTH, TRANSFER_SYNTAX].contains(&tag)
        };
        let mut group = Vec::from_iter(self.elements.iter().copied().filter(is_kept));
        group.push((TRANSFER_SYNTAX, &own));
        group.sort_by_key(|&(tag, _)| tag);
        let length = group.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() as u32;
        write_short(META_LENGTH, b"UL", &length.to_le_bytes(), out);
        group.iter().for_each(|(_, bytes)| out.extend_from_slice(bytes));
    }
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

fn write_item(tag: u32, value: &[u8], out: &mut Vec<u8>) {
    write_tag(tag, out);
    out.extend((value.len().next_multiple_of(2) as u32).to_le_bytes());
    out.extend_from_slice(value);
    out.extend(&[0][..value.len() % 2]);
}
