//! The tags of a TIFF's pages.
//!
//! The `tiff` crate gives no tag of a page that it could not decode, and calls many valid pages
//! malformed. Reading the tags here lets a refusal say what the file is.

use std::collections::BTreeSet;
use std::ops::Range;

use htscope::{Error, Result};
use tiff::tags::{PhotometricInterpretation, Tag, Type};

use crate::files::packing::ByteOrder;
use crate::memory;

/// An entry's tag and type come before its count and its value.
const TYPE_OFFSET: usize = 2;
const COUNT_OFFSET: usize = 4;
const BIG_TIFF_VERSION: u8 = 43;
/// The most tags that are listed of one directory. EXIF defines about 150.
const MOST_LISTED_TAGS: usize = 1024;

/// One image file directory (TIFF 6.0, section 2).
pub struct Directory<'a> {
    file: &'a [u8],
    pub order: ByteOrder,
    /// The size of an offset, and of an entry's count and value.
    word: usize,
    /// Where the entries lie in the file. The offset of the next directory follows them.
    pub entries: Range<usize>,
}

/// The values of one tag.
struct Values<'a> {
    kind: Type,
    size: usize,
    bytes: &'a [u8],
}

impl<'a> Directory<'a> {
    pub fn first(file: &'a [u8]) -> Result<Self> {
        let order = if file[0] == b'M' { ByteOrder::Big } else { ByteOrder::Little };
        let word = if file[2..4].contains(&BIG_TIFF_VERSION) { 8 } else { 4 };
        let header = Self { file, order, word, entries: word..word };
        header.next()?.ok_or_else(|| Error::corrupt(word, "it has no page"))
    }

    pub fn next(&self) -> Result<Option<Self>> {
        self.at(self.number_at(self.entries.end, self.word)?)
    }

    /// The directory whose offset is the value of `tag`.
    pub fn pointed_to_by(&self, tag: Tag) -> Result<Option<Self>> {
        let Some(Values { size, bytes, .. }) = self.values(tag)? else { return Ok(None) };
        self.at(bytes.get(..size).map_or(0, |digits| self.number(digits) as usize))
    }

    /// The codes of the directory's tags, without duplicates.
    pub fn tags(&self) -> BTreeSet<u16> {
        let entries = self.entries.clone().step_by(self.entry_bytes()).take(MOST_LISTED_TAGS);
        entries.map(|entry| self.number(&self.file[entry..][..2]) as u16).collect()
    }

    /// A tag's type, and its values in this machine's byte order. `None` if it has none.
    pub fn native_bytes(&self, tag: Tag) -> Result<Option<(Type, Vec<u8>)>> {
        let Some(Values { kind, size, bytes: bytes @ [_, ..] }) = self.values(tag)? else {
            return Ok(None);
        };
        let mut bytes = memory::copied(bytes)?;
        if self.order != ByteOrder::NATIVE {
            let is_pair = matches!(kind, Type::RATIONAL | Type::SRATIONAL);
            bytes.chunks_mut(if is_pair { size / 2 } else { size }).for_each(<[u8]>::reverse);
        }
        Ok(Some((kind, bytes)))
    }

    fn at(&self, start: usize) -> Result<Option<Self>> {
        if start == 0 {
            return Ok(None);
        }
        let count_bytes = if self.word == 8 { 8 } else { 2 };
        let length = self.number_at(start, count_bytes)?.saturating_mul(self.entry_bytes());
        let first = start + count_bytes;
        self.bytes_at(first, length)?;
        Ok(Some(Self { entries: first..first + length, ..*self }))
    }

    pub fn has(&self, tag: Tag) -> bool {
        self.entry(tag).is_some()
    }

    /// The bytes of a tag's values, or none if it is absent.
    pub fn bytes(&self, tag: Tag) -> Result<&'a [u8]> {
        Ok(self.values(tag)?.map_or(&[], |values| values.bytes))
    }

    /// A tag's whole numbers, or none if it is absent or of another type.
    pub fn numbers(&self, tag: Tag) -> Result<Vec<i64>> {
        let Some(Values { kind, size, bytes }) = self.values(tag)? else { return Ok(Vec::new()) };
        let spare_bits = match kind {
            Type::BYTE | Type::SHORT | Type::LONG | Type::LONG8 => 0,
            Type::SBYTE | Type::SSHORT | Type::SLONG | Type::SLONG8 => 64 - 8 * size,
            _ => return Ok(Vec::new()),
        };
        let number = |digits| (self.number(digits) as i64) << spare_bits >> spare_bits;
        memory::collected(bytes.chunks(size).map(number))
    }

    /// The first of a tag's whole numbers.
    pub fn number_or(&self, tag: Tag, default: u64) -> Result<u64> {
        Ok(self.numbers(tag)?.first().map_or(default, |&number| number as u64))
    }

    /// A patch that marks this page as BlackIsZero: an offset in the file, and the bytes to put there.
    /// For any other colour space, the `tiff` crate drops extra channels or refuses the page. For
    /// BlackIsZero it returns every sample unchanged.
    pub fn relabelling_as_grey(&self) -> (usize, Vec<u8>) {
        let Some(entry) = self.entry(Tag::PhotometricInterpretation) else {
            return (0, Vec::new());
        };
        let fields = [
            (2, Type::SHORT.to_u16()),
            (self.word, 1),
            (2, PhotometricInterpretation::BlackIsZero.to_u16()),
        ];
        let field = |(bytes, value): (usize, u16)| {
            let low = if self.order == ByteOrder::Big { bytes - 1 } else { 0 };
            (0..bytes).map(move |place| if place == low { value as u8 } else { 0 })
        };
        (entry + TYPE_OFFSET, fields.into_iter().flat_map(field).collect())
    }

    /// Refuses a tag with more values than the file has bytes, for which the `tiff` crate would
    /// reserve memory, or print a line of its own.
    pub fn check_counts(&self) -> Result<()> {
        for entry in self.entries.clone().step_by(self.entry_bytes()) {
            if self.number_at(entry + COUNT_OFFSET, self.word)? > self.file.len() {
                return Err(Error::truncated(entry, "the values of a tag"));
            }
        }
        Ok(())
    }

    fn entry(&self, tag: Tag) -> Option<usize> {
        let mut entries = self.entries.clone().step_by(self.entry_bytes());
        entries.find(|&entry| self.number(&self.file[entry..][..2]) == u64::from(tag.to_u16()))
    }

    fn values(&self, tag: Tag) -> Result<Option<Values<'a>>> {
        let Some(entry) = self.entry(tag) else { return Ok(None) };
        // The standard tells readers to skip a tag of an unknown type.
        let Some(kind) = Type::from_u16(self.number_at(entry + TYPE_OFFSET, 2)? as u16) else {
            return Ok(None);
        };
        let size = match kind {
            Type::BYTE | Type::SBYTE | Type::ASCII | Type::UNDEFINED => 1,
            Type::SHORT | Type::SSHORT => 2,
            Type::LONG | Type::SLONG | Type::FLOAT | Type::IFD => 4,
            _ => 8,
        };
        let length = self.number_at(entry + COUNT_OFFSET, self.word)?.saturating_mul(size);
        let field = entry + COUNT_OFFSET + self.word;
        let start = if length <= self.word { field } else { self.number_at(field, self.word)? };
        Ok(Some(Values { kind, size, bytes: self.bytes_at(start, length)? }))
    }

    fn entry_bytes(&self) -> usize {
        COUNT_OFFSET + 2 * self.word
    }

    fn bytes_at(&self, start: usize, length: usize) -> Result<&'a [u8]> {
        let bytes = self.file.get(start..).and_then(|rest| rest.get(..length));
        bytes.ok_or_else(|| Error::truncated(self.file.len(), "its tags"))
    }

    fn number_at(&self, start: usize, length: usize) -> Result<usize> {
        Ok(self.number(self.bytes_at(start, length)?).try_into().unwrap_or(usize::MAX))
    }

    fn number(&self, digits: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        match self.order {
            ByteOrder::Big => digits.iter().fold(0, append),
            ByteOrder::Little => digits.iter().rev().fold(0, append),
        }
    }
}
