//! Which fragments of encapsulated pixel data make up each frame (PS3.5 A.4).

use std::ops::Range;
use std::sync::OnceLock;

use super::elements::{Element, ITEM, SEQUENCE_END};
use crate::container::has_signature;
use crate::error::{Error, Result};

const EOC: [u8; 2] = [0xFF, 0xD9];

#[derive(Debug)]
pub struct Fragments {
    first_item: usize,
    /// The frames that the header speaks of.
    stated: usize,
    /// Where each frame's first item is, if an offset table says so.
    table: Vec<usize>,
    /// The way without a table, or with a wrong one. It touches the file at every fragment.
    walk: OnceLock<Walk>,
}

#[derive(Debug)]
struct Walk {
    fragments: Vec<Range<usize>>,
    /// Each frame's first fragment.
    starts: Vec<usize>,
    /// What kept the walk from reaching the delimiter.
    obstacle: Option<Error>,
}

impl Fragments {
    /// `start` is where the pixel data's value starts.
    pub fn new(file: &[u8], start: usize, extended_table: &[u8], stated: usize) -> Result<Self> {
        let basic = Element::read(file, start)?;
        if basic.tag != ITEM || basic.length.is_none() {
            return Err(Error::corrupt(start, "the DICOM pixel data does not start with an item"));
        }
        let first_item = basic.end(file)?;
        let (basic, mut table) = (&file[basic.value()], Vec::new());
        let place = |offset: u64| first_item.saturating_add(offset as usize);
        if extended_table.len() == stated.saturating_mul(8) {
            table.extend(
                extended_table.as_chunks().0.iter().map(|&at| place(u64::from_le_bytes(at))),
            );
        } else if basic.len() == stated.saturating_mul(4) {
            table
                .extend(basic.as_chunks().0.iter().map(|&at| place(u32::from_le_bytes(at).into())));
        }
        // Some writers leave out even the empty table.
        let first_item = if has_signature(basic) { start } else { first_item };
        let mut fragments = Self { first_item, stated, table, walk: OnceLock::new() };
        let plausible = fragments.table.first() == Some(&first_item)
            && fragments.table.is_sorted_by(|a, b| a < b)
            && fragments.by_table(file, stated - 1).is_some();
        if !plausible {
            fragments.table = Vec::new();
        }
        Ok(fragments)
    }

    /// The frames that there is any data of.
    pub fn present(&self, file: &[u8]) -> usize {
        if self.table.is_empty() { self.walked(file).starts.len() } else { self.table.len() }
    }

    /// Never empty. The last can be cut short by the end of the file.
    pub fn of_frame(&self, file: &[u8], frame: usize) -> Result<Vec<Range<usize>>> {
        if let Some(fragments) = self.by_table(file, frame) {
            return Ok(fragments);
        }
        let Walk { fragments, starts, .. } = self.walked(file);
        let first = *starts.get(frame).ok_or_else(|| self.absence(file))?;
        Ok(fragments[first..starts.get(frame + 1).copied().unwrap_or(fragments.len())].to_vec())
    }

    fn absence(&self, file: &[u8]) -> Error {
        let Walk { fragments, starts, obstacle } = self.walked(file);
        let place = format!("its pixel data, after {} of {} frames", starts.len(), self.stated);
        let end = fragments.last().map_or(self.first_item, |last| last.end);
        obstacle.clone().unwrap_or_else(|| Error::truncated(end, place))
    }

    /// `None` unless the table's entries frame whole items that hold one codestream.
    fn by_table(&self, file: &[u8], frame: usize) -> Option<Vec<Range<usize>>> {
        let (mut offset, end) = (*self.table.get(frame)?, self.table.get(frame + 1).copied());
        let mut fragments = Vec::new();
        while Some(offset) != end {
            let item = Element::read(file, offset).ok()?;
            if item.tag == SEQUENCE_END && end.is_none() {
                break;
            }
            offset = item.value().end;
            let starts = has_signature(file.get(item.value())?);
            if item.tag != ITEM
                || starts != fragments.is_empty()
                || end.is_some_and(|end| offset > end)
            {
                return None;
            }
            fragments.push(item.value());
        }
        (!fragments.is_empty()).then_some(fragments)
    }

    fn walked(&self, file: &[u8]) -> &Walk {
        self.walk.get_or_init(|| {
            let (mut fragments, mut offset) = (Vec::new(), self.first_item);
            let obstacle = loop {
                match Element::read(file, offset) {
                    Ok(item) if item.tag == ITEM && item.length.is_some() => {
                        offset = item.value().end.min(file.len());
                        fragments
                            .extend(Some(item.value_start..offset).filter(|it| !it.is_empty()));
                    }
                    Ok(item) if item.tag != SEQUENCE_END => {
                        break Some(Error::corrupt(offset, "a DICOM fragment has no item tag"));
                    }
                    _ => break None,
                }
            };
            Walk { starts: frame_starts(file, &fragments, self.stated), fragments, obstacle }
        })
    }
}

/// A frame starts where a codestream does. If that gives too few, a signature may be damaged, and
/// the end of the codestream before it keeps the later frames' numbers right.
fn frame_starts(file: &[u8], fragments: &[Range<usize>], stated: usize) -> Vec<usize> {
    let find = |after_ends: bool| -> Vec<usize> {
        let starts = |&index: &usize| {
            let Some(before) = index.checked_sub(1) else { return true };
            let (before, own) = (&file[fragments[before].clone()], &file[fragments[index].clone()]);
            let ended = || before.ends_with(&EOC) || before[..before.len() - 1].ends_with(&EOC);
            has_signature(own) && !before.ends_with(b"jp2c") || after_ends && ended()
        };
        (0..fragments.len()).filter(starts).collect()
    };
    Some(find(false)).filter(|starts| starts.len() >= stated).unwrap_or_else(|| find(true))
}
