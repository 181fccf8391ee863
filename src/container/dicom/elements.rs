//! The data elements of a little-endian DICOM file (PS3.5 7.1, 7.5).

use std::ops::Range;

use crate::error::{Error, Result};
use crate::io::Input;

pub const ITEM: u32 = 0xFFFE_E000;
pub const ITEM_END: u32 = 0xFFFE_E00D;
pub const SEQUENCE_END: u32 = 0xFFFE_E0DD;
const LONGEST_HEADER: usize = 12;
const UNDEFINED_LENGTH: u32 = u32::MAX;
/// The value representations whose length field has 16 bits. Any that DICOM adds later will have 32.
const SHORT_FORMS: [&[u8; 2]; 21] = [
    b"AE", b"AS", b"AT", b"CS", b"DA", b"DS", b"DT", b"FD", b"FL", b"IS", b"LO", b"LT", b"PN",
    b"SH", b"SL", b"SS", b"ST", b"TM", b"UI", b"UL", b"US",
];

/// How the headers of elements are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coding {
    Explicit,
    Implicit,
    /// Big-endian, with explicit value representations.
    BigEndian,
}

/// The header of an element, an item or a delimiter.
#[derive(Clone, Copy)]
pub struct Element {
    /// The group number in the high 16 bits, and the element number in the low 16.
    pub tag: u32,
    pub offset: usize,
    pub value_start: usize,
    /// `None` if a delimiter ends the value.
    pub length: Option<usize>,
    pub representation: Option<[u8; 2]>,
}

impl Element {
    pub fn read(file: Input, offset: usize) -> Result<Self> {
        Self::read_as(file, offset, Coding::Explicit)
    }

    pub fn read_as(file: Input, offset: usize, coding: Coding) -> Result<Self> {
        let cut = || Error::truncated(file.len(), "its DICOM elements");
        let rest = file.take(offset, LONGEST_HEADER)?;
        let &[g0, g1, e0, e1, a, b, c, d] = rest.first_chunk().ok_or_else(cut)?;
        let is_big = coding == Coding::BigEndian;
        let short = if is_big { u16::from_be_bytes } else { u16::from_le_bytes };
        let long = if is_big { u32::from_be_bytes } else { u32::from_le_bytes };
        let tag = u32::from(short([g0, g1])) << 16 | u32::from(short([e0, e1]));
        // Some writers leave the representation out although the transfer syntax demands it.
        let stated = coding != Coding::Implicit
            && tag >> 16 != ITEM >> 16
            && [a, b].iter().all(u8::is_ascii_uppercase);
        let (header, length) = if !stated {
            (8, long([a, b, c, d]))
        } else if has_short_length([a, b]) {
            (8, short([c, d]).into())
        } else {
            (12, long(*rest[8..].first_chunk().ok_or_else(cut)?))
        };
        Ok(Self {
            tag,
            offset,
            value_start: offset + header,
            length: (length != UNDEFINED_LENGTH).then_some(length as usize),
            representation: stated.then_some([a, b]),
        })
    }

    #[cfg(feature = "migrate")]
    pub fn as_unknown(&self) -> Self {
        Self { representation: Some(*b"UN"), ..*self }
    }

    /// Whether the elements within it state no value representation.
    fn holds_implicit(&self) -> bool {
        self.representation == Some(*b"UN")
    }

    /// The range of the value, which is empty if the length is undefined. It can reach past the end of
    /// the file.
    pub fn value(&self) -> Range<usize> {
        self.value_start..self.value_start.saturating_add(self.length.unwrap_or(0))
    }

    /// Where the next element starts, after all that is nested in this one.
    pub fn end(&self, file: Input) -> Result<usize> {
        let (mut offset, mut depth) = (self.value().end, usize::from(self.length.is_none()));
        let mut implicit_from = self.holds_implicit().then_some(depth);
        while depth > 0 {
            let coding = if implicit_from.is_some() { Coding::Implicit } else { Coding::Explicit };
            let nested = Self::read_as(file, offset, coding)?;
            offset = nested.value().end;
            if matches!(nested.tag, ITEM_END | SEQUENCE_END) {
                (depth, offset) = (depth - 1, nested.value_start);
                implicit_from = implicit_from.filter(|&from| from <= depth);
            } else if nested.length.is_none() {
                depth += 1;
                implicit_from = implicit_from.or(nested.holds_implicit().then_some(depth));
            }
        }
        if offset > file.len() {
            return Err(Error::truncated(file.len(), "its DICOM elements"));
        }
        Ok(offset)
    }
}

pub fn has_short_length(representation: [u8; 2]) -> bool {
    SHORT_FORMS.contains(&&representation)
}

/// A text value without its padding.
pub fn text(value: &[u8]) -> &str {
    std::str::from_utf8(value).unwrap_or_default().trim_matches([' ', '\0'])
}

pub fn words(value: &[u8]) -> impl Iterator<Item = u16> {
    value.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes))
}
