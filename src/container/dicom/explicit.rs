//! Rewrites a data set in explicit little-endian form, the only one that can hold HTJ2K (PS3.5 A.4).

use dicom_core::dictionary::{DataDictionary, DataDictionaryEntry, VirtualVr};
use dicom_dictionary_std::StandardDataDictionary;

use super::elements::{Coding, Element, ITEM, ITEM_END, SEQUENCE_END, has_short_length, words};
use super::presentation::PIXEL_REPRESENTATION;
use crate::error::{Error, Result};
use crate::memory;

/// Real files nest a few levels deep.
const MAX_DEPTH: usize = 64;
const UNDEFINED_LENGTH: [u8; 4] = [0xFF; 4];

/// Appends the data set that fills `file` from `start` on.
pub fn append_as_explicit(
    file: &[u8],
    start: usize,
    coding: Coding,
    out: &mut Vec<u8>,
) -> Result<()> {
    memory::reserve(out, file.len() - start + (1 << 16))?;
    let mut rewriting = Rewriting { file, coding, out, of_either_sign: Vec::new() };
    rewriting.data_set(start, Some(file.len()), 0).map(drop)
}

struct Rewriting<'a> {
    file: &'a [u8],
    coding: Coding,
    out: &'a mut Vec<u8>,
    /// The output positions of elements that can be US or SS. They are written as "US" until a Pixel
    /// Representation gives their sign.
    of_either_sign: Vec<usize>,
}

impl Rewriting<'_> {
    /// Rewrites the data set at `offset`, and returns the offset after it. Without an `end`, a
    /// delimiter ends the data set.
    fn data_set(&mut self, mut offset: usize, end: Option<usize>, depth: usize) -> Result<usize> {
        let (undecided_before, mut is_signed) = (self.of_either_sign.len(), None);
        // The group that has a length element, and where that element's value ends.
        let mut measured_group: Option<(u32, usize)> = None;
        while Some(offset) != end {
            if depth == 0 && self.file[offset..].iter().all(|&byte| byte == 0) {
                memory::append(self.out, &self.file[offset..])?;
                break;
            }
            let element = self.read(offset, end)?;
            if element.tag == ITEM_END && end.is_none() {
                offset = element.value_start;
                break;
            }
            offset = self.element(&element, depth)?;
            if element.tag == PIXEL_REPRESENTATION {
                is_signed = words(&self.file[element.value()]).next().map(|it| it != 0);
            }
            // The elements' headers change in length, so the group's length has to be updated (PS3.5
            // 7.2).
            if element.tag & 0xFFFF == 0 && element.length == Some(4) {
                measured_group = Some((element.tag >> 16, self.out.len()));
            } else if let Some((_, start)) = measured_group.filter(|it| it.0 == element.tag >> 16) {
                self.set_length(start)?;
            }
        }
        if let Some(is_signed) = is_signed {
            for place in self.of_either_sign.drain(undecided_before..).filter(|_| is_signed) {
                self.out[place] = b'S';
            }
        }
        Ok(offset)
    }

    /// Rewrites one element, and returns the offset of the next.
    fn element(&mut self, element: &Element, depth: usize) -> Result<usize> {
        if element.tag >> 16 == ITEM >> 16 {
            return Err(Error::corrupt(element.offset, "a DICOM item is outside a sequence"));
        }
        let known = element.representation.map_or_else(|| from_dictionary(element.tag), Some);
        let representation = match (known.unwrap_or(*b"US"), element.length) {
            (known @ [b'S', b'Q'], _) => known,
            (_, None) => *b"UN",
            (short, Some(0xFFFF..)) if has_short_length(short) => *b"UN",
            (known, _) => known,
        };
        self.header(element.tag, &representation)?;
        if known.is_none() && &representation == b"US" {
            memory::push(&mut self.of_either_sign, self.out.len() - representation.len())?;
        }
        let length = element.length.map_or(UNDEFINED_LENGTH, |it| (it as u32).to_le_bytes());
        match has_short_length(representation) {
            true => memory::append(self.out, &length[..2])?,
            false => memory::append(self.out, &[&[0, 0], &length[..]].concat())?,
        }
        if &representation == b"SQ" {
            return self.sequence(element, depth + 1);
        }
        // What is nested in an unknown element stays implicit (PS3.5 6.2.2).
        let (end, start) = (element.as_unknown().end(self.file.into())?, self.out.len());
        memory::append(self.out, &self.file[element.value_start..end])?;
        if self.coding == Coding::BigEndian {
            let numbers = self.out[start..].chunks_exact_mut(number_bytes(representation));
            numbers.for_each(<[u8]>::reverse);
        }
        Ok(end)
    }

    fn sequence(&mut self, sequence: &Element, depth: usize) -> Result<usize> {
        if depth > MAX_DEPTH {
            return Err(Error::corrupt(sequence.offset, "DICOM sequences are nested without end"));
        }
        let (mut offset, end) =
            (sequence.value_start, sequence.length.map(|_| sequence.value().end));
        let start = self.out.len();
        while Some(offset) != end {
            let item = self.read(offset, end)?;
            if item.tag == SEQUENCE_END && end.is_none() {
                self.header(SEQUENCE_END, &[0; 4])?;
                return Ok(item.value_start);
            }
            if item.tag != ITEM {
                return Err(Error::corrupt(offset, "a DICOM sequence holds what is no item"));
            }
            self.header(ITEM, &UNDEFINED_LENGTH)?;
            let (content, item_end) = (self.out.len(), item.length.map(|_| item.value().end));
            offset = self.data_set(item.value_start, item_end, depth)?;
            match item_end {
                Some(_) => self.set_length(content)?,
                None => self.header(ITEM_END, &[0; 4])?,
            }
        }
        self.set_length(start).map(|()| offset)
    }

    /// Reads an element's header. `end` is the end of the enclosing item or sequence, if that has a
    /// defined length.
    fn read(&self, offset: usize, end: Option<usize>) -> Result<Element> {
        let element = Element::read_as(self.file.into(), offset, self.coding)?;
        match element.value().end {
            own if own > self.file.len() => {
                Err(Error::truncated(self.file.len(), "its DICOM elements"))
            }
            own if end.is_some_and(|end| own > end) => {
                Err(Error::corrupt(offset, "a DICOM element overruns its item or sequence"))
            }
            _ => Ok(element),
        }
    }

    fn header(&mut self, tag: u32, rest: &[u8]) -> Result<()> {
        memory::append(self.out, &tag.rotate_left(16).to_le_bytes())?;
        memory::append(self.out, rest)
    }

    /// Writes the length of all that has followed `start` into the four bytes before it.
    fn set_length(&mut self, start: usize) -> Result<()> {
        let length = u32::try_from(self.out.len() - start).ok().filter(|&it| it < u32::MAX);
        let too_long =
            || Error::unsupported("a DICOM group of over 4 GiB", "keep the file as it is");
        self.out[start - 4..start].copy_from_slice(&length.ok_or_else(too_long)?.to_le_bytes());
        Ok(())
    }
}

/// The value representation of a tag. `None` if it is US or SS depending on the sign of the pixels.
fn from_dictionary(tag: u32) -> Option<[u8; 2]> {
    let (group, number) = ((tag >> 16) as u16, tag as u16);
    match number {
        0 => return Some(*b"UL"),
        0x10..=0xFF if group % 2 == 1 => return Some(*b"LO"),
        _ if group % 2 == 1 => return Some(*b"UN"),
        _ => {}
    }
    match StandardDataDictionary.by_tag(dicom_core::Tag(group, number)).map(|entry| entry.vr()) {
        Some(VirtualVr::Exact(representation)) => Some(representation.to_bytes()),
        Some(VirtualVr::Xs) => None,
        // Pixels, overlays and look-up tables, which are words in an implicit file (PS3.5 A.1).
        Some(_) => Some(*b"OW"),
        None => Some(*b"UN"),
    }
}

/// The size of the units whose bytes are swapped in converting from big-endian.
fn number_bytes(representation: [u8; 2]) -> usize {
    match &representation {
        b"AT" | b"OW" | b"SS" | b"US" => 2,
        b"FL" | b"OF" | b"OL" | b"SL" | b"UL" => 4,
        b"FD" | b"OD" | b"OV" | b"SV" | b"UV" => 8,
        _ => 1,
    }
}
