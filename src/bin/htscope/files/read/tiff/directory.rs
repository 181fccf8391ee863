//! The raw entries of a TIFF's directories, for the two things that the library cannot do.

use std::collections::HashSet;

use htscope::{Error, Result};
use tiff::tags::{PhotometricInterpretation, Tag, Type};

/// An entry's tag and type come before its count and its value.
const COUNT_OFFSET: usize = 4;

#[derive(Clone, Copy)]
struct Dialect {
    is_big_endian: bool,
    /// The size of an offset, and of an entry's count and value.
    word: usize,
}

impl Dialect {
    fn of(file: &[u8]) -> Self {
        Self { is_big_endian: file[0] == b'M', word: if file[2..4].contains(&43) { 8 } else { 4 } }
    }

    fn number(self, file: &[u8], at: usize, bytes: usize) -> Option<usize> {
        let digits = file.get(at..)?.get(..bytes)?.iter();
        let append = |number: usize, &byte: &u8| number << 8 | usize::from(byte);
        Some(if self.is_big_endian { digits.fold(0, append) } else { digits.rev().fold(0, append) })
    }

    /// Where the entries of the directory that `pointer` names are, and the pointer to the next.
    fn entries(self, file: &[u8], pointer: usize) -> Option<(Vec<usize>, usize)> {
        let start = self.number(file, pointer, self.word).filter(|&start| start != 0)?;
        let (count_bytes, entry_bytes) = (if self.word == 8 { 8 } else { 2 }, 4 + 2 * self.word);
        let length = self.number(file, start, count_bytes)?.checked_mul(entry_bytes)?;
        let end = (start + count_bytes).checked_add(length).filter(|&end| end <= file.len())?;
        Some(((start + count_bytes..end).step_by(entry_bytes).collect(), end))
    }
}

/// Refuses a tag with more values than the file has bytes, for which the library would reserve
/// memory, or print a line of its own.
pub fn check_counts(file: &[u8]) -> Result<()> {
    let dialect = Dialect::of(file);
    let (mut pointer, mut seen) = (dialect.word, HashSet::new());
    while let Some((entries, next)) = dialect.entries(file, pointer) {
        for entry in entries {
            if !seen.insert(entry) {
                return Err(Error::corrupt(entry, "its pages overlap"));
            }
            if dialect.number(file, entry + COUNT_OFFSET, dialect.word) > Some(file.len()) {
                return Err(Error::truncated(entry, "the values of a tag"));
            }
        }
        // Only empty directories can loop without sharing an entry.
        if !seen.insert(next) {
            break;
        }
        pointer = next;
    }
    Ok(())
}

/// Marks the first page as BlackIsZero. For any other colour space the library drops further
/// channels or refuses the page; for this one it gives every sample as it is.
pub fn relabel_as_grey(file: &mut [u8]) {
    let dialect @ Dialect { is_big_endian, word } = Dialect::of(file);
    let fields = [
        (2, 2, Type::SHORT.to_u16()),
        (COUNT_OFFSET, word, 1),
        (COUNT_OFFSET + word, 2, PhotometricInterpretation::BlackIsZero.to_u16()),
    ];
    for entry in dialect.entries(file, word).unwrap_or_default().0 {
        if dialect.number(file, entry, 2) == Some(Tag::PhotometricInterpretation.to_u16().into()) {
            for (at, bytes, value) in fields {
                let field = &mut file[entry + at..][..bytes];
                field.fill(0);
                field[if is_big_endian { bytes - 1 } else { 0 }] = value as u8;
            }
        }
    }
}
