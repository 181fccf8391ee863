//! The pages of a TIFF or BigTIFF file, as far as a slide needs them (TIFF 6.0, sections 2 and 15).

use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use super::foreign::is_tiff;
use crate::error::{Error, Result};
use crate::io::{Bytes, Input};
use crate::memory;

pub const IMAGE_WIDTH: u16 = 256;
pub const IMAGE_LENGTH: u16 = 257;
pub const BITS_PER_SAMPLE: u16 = 258;
pub const COMPRESSION: u16 = 259;
pub const PHOTOMETRIC: u16 = 262;
pub const DESCRIPTION: u16 = 270;
pub const SAMPLES_PER_PIXEL: u16 = 277;
pub const X_RESOLUTION: u16 = 282;
pub const Y_RESOLUTION: u16 = 283;
pub const PLANAR_CONFIGURATION: u16 = 284;
pub const RESOLUTION_UNIT: u16 = 296;
pub const TILE_WIDTH: u16 = 322;
pub const TILE_LENGTH: u16 = 323;
pub const TILE_OFFSETS: u16 = 324;
pub const TILE_BYTE_COUNTS: u16 = 325;
const SUB_PAGES: u16 = 330;
pub const SAMPLE_FORMAT: u16 = 339;
pub const ICC_PROFILE: u16 = 34675;

/// A slide has about a dozen pages. Pages beyond this limit are ignored.
const MAX_PAGES: usize = 256;
const MAX_FIELDS: u64 = 1 << 12;
/// The size of a value, by the number of its type.
const TYPE_BYTES: [usize; 19] = [0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8];

/// An image file directory.
pub struct Page {
    fields: Vec<(u16, Values)>,
}

/// Where the values of one tag are. They are read when they are needed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Values {
    start: usize,
    pub count: usize,
    size: usize,
    is_big_endian: bool,
}

/// The pages in this order: the first, its SubIFDs, and then the rest. Empty if the file is not a TIFF.
pub fn tiff_pages(file: Input) -> Result<Vec<Page>> {
    let start = file.take(0, 4)?;
    if !is_tiff(&start) {
        return Ok(Vec::new());
    }
    let (is_big_endian, word) = (start[0] == b'M', if start[2..].contains(&b'+') { 8 } else { 4 });
    let number = |start, size| Values { start, count: 1, size, is_big_endian }.get(file, 0);
    let count_bytes = if word == 8 { 8 } else { 2 };
    let (mut waiting, mut seen) = (VecDeque::from([number(word, word)?]), HashSet::from([0]));
    let mut pages = Vec::new();
    while let Some(offset) = waiting.pop_front().filter(|_| pages.len() < MAX_PAGES) {
        if !seen.insert(offset) {
            continue;
        }
        let count = number(offset as usize, count_bytes)?;
        if count > MAX_FIELDS {
            return Err(Error::corrupt(offset as usize, "a TIFF page has too many tags"));
        }
        let (mut page, mut place) = (Page { fields: Vec::new() }, offset as usize + count_bytes);
        for _ in 0..count {
            let size = TYPE_BYTES.get(number(place + 2, 2)? as usize).copied().unwrap_or(0);
            let (count, field) = (number(place + 4, word)? as usize, place + 4 + word);
            let start = if count.saturating_mul(size) <= word {
                field
            } else {
                number(field, word)? as usize
            };
            if size > 0 {
                page.fields
                    .push((number(place, 2)? as u16, Values { start, count, size, is_big_endian }));
            }
            place = field + word;
        }
        let sub_pages = page.values(SUB_PAGES);
        for index in 0..if pages.is_empty() { sub_pages.count.min(MAX_PAGES) } else { 0 } {
            waiting.push_back(sub_pages.get(file, index)?);
        }
        waiting.push_back(number(place, word)?);
        pages.push(page);
    }
    Ok(pages)
}

impl Page {
    /// The values of a tag. Their count is 0 if the page lacks the tag.
    pub fn values(&self, tag: u16) -> Values {
        self.fields.iter().find(|field| field.0 == tag).map(|field| field.1).unwrap_or_default()
    }

    /// The tag's first value, capped at `u32::MAX`, or `default` if it has none.
    pub fn number_or(&self, file: Input, tag: u16, default: u32) -> Result<u32> {
        match self.values(tag) {
            Values { count: 0, .. } => Ok(default),
            values => Ok(values.get(file, 0)?.try_into().unwrap_or(u32::MAX)),
        }
    }

    pub fn fraction(&self, file: Input, tag: u16) -> Result<Option<f64>> {
        let values @ Values { count: 1.., size: 8, .. } = self.values(tag) else { return Ok(None) };
        let halves = Values { count: 2, size: 4, ..values };
        Ok(Some(halves.get(file, 0)? as f64 / halves.get(file, 1)? as f64)
            .filter(|it| it.is_normal()))
    }

    /// The tag's values as raw bytes. `None` if there are no bytes, or more than `most`.
    pub fn bytes(&self, file: Input, tag: u16, most: usize) -> Result<Option<Vec<u8>>> {
        let values = self.values(tag);
        let is_wanted = (1..=most).contains(&values.count.saturating_mul(values.size));
        is_wanted.then(|| memory::copied(&values.read(file, 0..values.count)?)).transpose()
    }
}

impl Values {
    /// The range of the file that holds the values with these indices.
    pub fn place(self, indices: Range<usize>) -> Range<usize> {
        let start_of = |index: usize| self.start.saturating_add(index.saturating_mul(self.size));
        start_of(indices.start)..start_of(indices.end)
    }

    pub fn get(self, file: Input, index: usize) -> Result<u64> {
        let (digits, mut padded) = (self.read(file, index..index + 1)?, [0; 8]);
        padded[..self.size].copy_from_slice(&digits);
        if self.is_big_endian {
            padded[..self.size].reverse();
        }
        Ok(u64::from_le_bytes(padded))
    }

    fn read(self, file: Input, indices: Range<usize>) -> Result<Bytes> {
        match self.place(indices) {
            place if place.end <= file.len() => file.get(place),
            _ => Err(Error::truncated(file.len(), "its TIFF tags")),
        }
    }
}
