//! Which fragments of encapsulated pixel data make up each frame (PS3.5 A.4).

use std::ops::Range;
use std::sync::OnceLock;

use super::elements::{Element, ITEM, SEQUENCE_END};
use crate::container::{EOC, could_start_signature, has_signature};
use crate::error::{Error, Result};
use crate::io::{Input, OrDamage};
use crate::memory;

const ITEM_TAG: &[u8] = b"\xFE\xFF\0\xE0";
const CODESTREAM_BOX: &[u8] = b"jp2c";

#[derive(Debug)]
pub struct Fragments {
    first_item: usize,
    /// Where the pixel data ends, if it states a length. It should have a delimiter instead.
    end: Option<usize>,
    /// The number of frames that the header states.
    stated: usize,
    /// Where each frame's first item is, if an offset table says so.
    table: Vec<usize>,
    /// The result of walking all fragments, for a file whose table is missing or wrong. Walking reads
    /// the file at every fragment.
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
    /// Whether pixel data of a defined length is compressed after all. Such data should be
    /// uncompressed, so this checks whether its available bytes start like an item or a codestream.
    pub fn could_fill(file: Input, value: Range<usize>) -> Result<bool> {
        let start = file.take(value.start, ITEM_TAG.len())?;
        let is_coded = ITEM_TAG.starts_with(&start) || could_start_signature(&start);
        Ok(is_coded && value.len() >= ITEM_TAG.len())
    }

    pub fn new(
        file: Input,
        pixels: &Element,
        extended_table: Range<usize>,
        stated: usize,
    ) -> Result<Self> {
        let (start, end) = (pixels.value_start, pixels.length.map(|_| pixels.value().end));
        if let Some(whole) = end.map(|end| start..end.min(file.len()))
            && has_signature(file, whole.clone())?
        {
            // The value is a bare codestream: the writer has left out the items as well as the
            // delimiter.
            let walk = Walk { fragments: vec![whole], starts: vec![0], obstacle: None }.into();
            return Ok(Self { first_item: start, end, stated, table: Vec::new(), walk });
        }
        let basic = Element::read(file, start)?;
        if basic.tag != ITEM || basic.length.is_none() {
            return Err(Error::corrupt(start, "the DICOM pixel data does not start with an item"));
        }
        let first_item = basic.end(file)?;
        let (basic, mut table) = (basic.value(), Vec::new());
        let place = |offset: u64| first_item.saturating_add(offset as usize);
        if extended_table.len() == stated.saturating_mul(8) {
            let entries = file.get(extended_table)?;
            memory::reserve(&mut table, stated)?;
            table.extend(entries.as_chunks().0.iter().map(|&at| place(u64::from_le_bytes(at))));
        } else if basic.len() == stated.saturating_mul(4) {
            let entries = file.get(basic.clone())?;
            memory::reserve(&mut table, stated)?;
            let offsets = entries.as_chunks().0.iter().map(|&at| u32::from_le_bytes(at));
            table.extend(offsets.map(|offset| place(offset.into())));
        }
        // Some writers leave out even the empty table.
        let first_item = if has_signature(file, basic)? { start } else { first_item };
        let mut fragments = Self { first_item, end, stated, table, walk: OnceLock::new() };
        let plausible = fragments.table.first() == Some(&first_item)
            && fragments.table.is_sorted_by(|a, b| a < b)
            && fragments.by_table(file, stated - 1)?.is_some();
        if !plausible {
            fragments.table = Vec::new();
            fragments.walked(file)?;
        }
        Ok(fragments)
    }

    /// The number of frames that have any data in the file.
    pub fn present(&self) -> usize {
        match self.walk.get() {
            Some(walk) if self.table.is_empty() => walk.starts.len(),
            _ => self.table.len(),
        }
    }

    /// The range of the file that finding a frame's fragments will read. Empty if the table does not
    /// give it.
    pub fn span(&self, frame: usize) -> Range<usize> {
        match self.table.get(frame..frame + 2) {
            Some(&[start, end]) => start..end,
            _ => 0..0,
        }
    }

    /// The fragments of a frame. There is at least one, and the last can be cut short by the end of the
    /// file.
    pub fn of_frame(&self, file: Input, frame: usize) -> Result<Vec<Range<usize>>> {
        if let Some(fragments) = self.by_table(file, frame)? {
            return Ok(fragments);
        }
        let walk @ Walk { fragments, starts, .. } = self.walked(file)?;
        let first = *starts.get(frame).ok_or_else(|| self.absence(walk))?;
        memory::copied(&fragments[first..starts.get(frame + 1).copied().unwrap_or(fragments.len())])
    }

    fn absence(&self, Walk { fragments, starts, obstacle }: &Walk) -> Error {
        let place = format!("its pixel data, after {} of {} frames", starts.len(), self.stated);
        let end = fragments.last().map_or(self.first_item, |last| last.end);
        obstacle.clone().unwrap_or_else(|| Error::truncated(end, place))
    }

    /// A frame's fragments according to the offset table. `None` unless the table's entries enclose
    /// whole items that hold one codestream.
    fn by_table(&self, file: Input, frame: usize) -> Result<Option<Vec<Range<usize>>>> {
        let Some(&(mut offset)) = self.table.get(frame) else { return Ok(None) };
        let (end, mut fragments) = (self.table.get(frame + 1).copied(), Vec::new());
        while Some(offset) != end && Some(offset) != self.end {
            let Ok(item) = Element::read(file, offset).or_damage()? else { return Ok(None) };
            if item.tag == SEQUENCE_END && end.is_none() {
                break;
            }
            offset = item.value().end;
            if item.tag != ITEM
                || offset > end.unwrap_or(usize::MAX).min(file.len())
                || has_signature(file, item.value())? != fragments.is_empty()
            {
                return Ok(None);
            }
            memory::push(&mut fragments, item.value())?;
        }
        Ok((!fragments.is_empty()).then_some(fragments))
    }

    fn walked(&self, file: Input) -> Result<&Walk> {
        if let Some(walk) = self.walk.get() {
            return Ok(walk);
        }
        let (mut fragments, mut offset) = (Vec::new(), self.first_item);
        let mut starts = FrameStarts::default();
        let obstacle = loop {
            if Some(offset) == self.end {
                break None;
            }
            match Element::read(file, offset).or_damage()? {
                Ok(item) if item.tag == ITEM && item.length.is_some() => {
                    offset = item.value().end.min(file.len());
                    if item.value_start < offset {
                        starts.note(file, fragments.len(), item.value_start..offset)?;
                        memory::push(&mut fragments, item.value_start..offset)?;
                    }
                }
                Ok(item) if item.tag != SEQUENCE_END => {
                    break Some(Error::corrupt(offset, "a DICOM fragment has no item tag"));
                }
                _ => break None,
            }
        };
        let FrameStarts { by_signature, by_signature_or_end, .. } = starts;
        let enough = by_signature.len() >= self.stated;
        let starts = if enough { by_signature } else { by_signature_or_end };
        Ok(self.walk.get_or_init(|| Walk { fragments, starts, obstacle }))
    }
}

/// Two guesses at each frame's first fragment. Normally a frame starts at a codestream signature. If
/// that gives too few frames, a signature may be damaged. Also starting a frame after each EOC marker
/// then keeps the later frames' numbers right.
#[derive(Default)]
struct FrameStarts {
    by_signature: Vec<usize>,
    by_signature_or_end: Vec<usize>,
    /// How the previous fragment ended.
    after_box_header: bool,
    after_codestream: bool,
}

impl FrameStarts {
    /// Notes the next fragment. This is called during the walk, while a file that is read by range
    /// still has the fragment's ends cached.
    fn note(&mut self, file: Input, number: usize, fragment: Range<usize>) -> Result<()> {
        let starts =
            number == 0 || has_signature(file, fragment.clone())? && !self.after_box_header;
        if starts {
            memory::push(&mut self.by_signature, number)?;
        }
        if starts || self.after_codestream {
            memory::push(&mut self.by_signature_or_end, number)?;
        }
        let tail =
            file.get(fragment.end - fragment.len().min(CODESTREAM_BOX.len())..fragment.end)?;
        self.after_box_header = tail.ends_with(CODESTREAM_BOX);
        // A byte of padding can follow EOC.
        self.after_codestream = tail.ends_with(&EOC) || tail[..tail.len() - 1].ends_with(&EOC);
        Ok(())
    }
}
