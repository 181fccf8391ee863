//! The box structure of JP2 and its relatives (T.800 I.4).

use std::ops::Range;

use super::EOC;
use crate::error::{Error, Result};
use crate::io::Input;

/// One box. Positions count from the start of the file.
pub struct FileBox {
    pub name: [u8; 4],
    pub offset: usize,
    pub content: Range<usize>,
}

/// The boxes that fill a range of a file. It ends after the first error.
pub struct Boxes<'a> {
    file: Input<'a>,
    rest: Range<usize>,
    clipped: Option<[u8; 4]>,
}

impl<'a> Boxes<'a> {
    pub fn within(file: Input<'a>, range: Range<usize>) -> Self {
        Self { file, rest: range, clipped: None }
    }

    /// Tolerates a wrong length in boxes of this name, since the codestream in them marks its own end.
    /// Such a box may be cut short. If its length leads neither to an EOC marker nor to another box,
    /// the box extends over all that follows.
    pub fn clipping(self, name: [u8; 4]) -> Self {
        Self { clipped: Some(name), ..self }
    }

    fn read(&self) -> Result<FileBox> {
        let offset = self.rest.start;
        let (bytes, room) =
            (self.file.up_to(self.rest.end).take(offset, 16)?, self.rest.len() as u64);
        let Some(&[a, b, c, d, name @ ..]) = bytes.first_chunk::<8>() else {
            return Err(self.overrun("a box header"));
        };
        let (header_length, length) = match u32::from_be_bytes([a, b, c, d]) {
            0 => (8, room),
            1 => {
                let extended = bytes[8..].first_chunk();
                (16, u64::from_be_bytes(*extended.ok_or_else(|| self.overrun("a box header"))?))
            }
            length => (8, length.into()),
        };
        let shown = name.escape_ascii();
        if length < header_length as u64 {
            let fault = format_args!("the '{shown}' box is shorter than its own header");
            return Err(Error::corrupt(offset, fault));
        }
        if length > room && self.clipped != Some(name) {
            return Err(self.overrun(&format!("the '{shown}' box of {length} bytes")));
        }
        let mut length = length.min(room) as usize;
        if self.clipped == Some(name) && !self.can_end_at(offset + length)? {
            length = room as usize;
        }
        Ok(FileBox { name, offset, content: offset + header_length..offset + length })
    }

    fn can_end_at(&self, end: usize) -> Result<bool> {
        if end == self.rest.end {
            return Ok(true);
        }
        let around = self.file.up_to(self.rest.end).take(end - EOC.len(), EOC.len() + 8)?;
        let starts_box = match *around {
            [_, _, a, b, c, d, ref name @ ..] if name.len() == 4 => {
                u32::from_be_bytes([a, b, c, d]) as usize <= self.rest.end - end
                    && name.iter().all(|byte| matches!(byte, b' '..=b'~'))
            }
            _ => false,
        };
        Ok(around.starts_with(&EOC) || starts_box)
    }

    fn overrun(&self, what: &str) -> Error {
        if self.rest.end == self.file.len() {
            Error::truncated(self.file.len(), what)
        } else {
            Error::corrupt(self.rest.start, format_args!("{what} overruns the box around it"))
        }
    }
}

impl Iterator for Boxes<'_> {
    type Item = Result<FileBox>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let found = self.read();
        self.rest.start = found.as_ref().map_or(self.rest.end, |found| found.content.end);
        Some(found)
    }
}
