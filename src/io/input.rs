//! What every parser reads through: a slice, or a file that is read by range.

use std::ops::{Deref, Range};
use std::sync::Arc;

use super::cache::{RangeCache, SMALL_GAP};
use super::gather::Gather;
use super::meter::ReadMeter;
use crate::error::{Error, ErrorKind, Result};
use crate::memory;

/// The most that a parser is given in one piece of a file that is read by range.
const LONGEST_HEADER: usize = 256 << 20;

/// A file, or the part of one that holds a frame. Reading a slice never fails, and copies nothing.
#[derive(Clone, Copy)]
pub struct Input<'a>(Kind<'a>);

#[derive(Clone, Copy)]
enum Kind<'a> {
    Slice(&'a [u8]),
    ByRange(Ranged<'a>),
}

#[derive(Clone, Copy)]
struct Ranged<'a> {
    file: &'a RangeCache,
    /// The parts of the file that make up the input. `None` if the input starts at the start of the
    /// file.
    parts: Option<&'a Gather>,
    meter: Option<&'a ReadMeter>,
    len: usize,
}

/// Some bytes of an [`Input`].
pub enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Read(Arc<Vec<u8>>, Range<usize>),
}

impl<'a> From<&'a [u8]> for Input<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(Kind::Slice(bytes))
    }
}

impl<'a> Input<'a> {
    pub(super) fn by_range(file: &'a RangeCache) -> Self {
        Self(Kind::ByRange(Ranged { file, parts: None, meter: None, len: file.len }))
    }

    /// The same input, whose reads count in `meter`.
    #[inline]
    pub fn metered(self, meter: &'a ReadMeter) -> Self {
        match self.0 {
            Kind::Slice(_) => self,
            Kind::ByRange(ranged) => Self(Kind::ByRange(Ranged { meter: Some(meter), ..ranged })),
        }
    }

    /// For a source that is slower to reach than a disk, the bytes that could be read in one round
    /// trip. Otherwise `None`.
    #[inline]
    pub fn remoteness(self) -> Option<usize> {
        match self.0 {
            Kind::Slice(_) => None,
            Kind::ByRange(ranged) => Some(ranged.file.gap).filter(|&gap| gap > SMALL_GAP),
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Kind::Slice(bytes) => bytes.len(),
            Kind::ByRange(ranged) => ranged.len,
        }
    }

    /// Limits the cache of a file that is read by range.
    pub fn keep_at_most(self, bytes: u64) {
        if let Kind::ByRange(ranged) = self.0 {
            ranged.file.keep_at_most(bytes.try_into().unwrap_or(usize::MAX));
        }
    }

    /// `None` if the input is read by range.
    #[inline]
    pub fn as_slice(self) -> Option<&'a [u8]> {
        match self.0 {
            Kind::Slice(bytes) => Some(bytes),
            Kind::ByRange(_) => None,
        }
    }

    /// The same input, ending at `end` at the latest.
    #[inline]
    pub fn up_to(self, end: usize) -> Self {
        let len = end.min(self.len());
        Self(match self.0 {
            Kind::Slice(bytes) => Kind::Slice(&bytes[..len]),
            Kind::ByRange(ranged) => Kind::ByRange(Ranged { len, ..ranged }),
        })
    }

    /// Joins these parts of a whole file into one input. `None` for several parts of a slice, which
    /// could only be joined by copying.
    pub fn joining(self, parts: &'a Gather) -> Option<Self> {
        match (self.0, &parts.pieces[..]) {
            (Kind::Slice(bytes), [(only, _)]) => Some(Self::from(&bytes[only.clone()])),
            (Kind::Slice(_), _) => None,
            (Kind::ByRange(whole), _) => {
                Some(Self(Kind::ByRange(Ranged { parts: Some(parts), len: parts.len, ..whole })))
            }
        }
    }

    /// The bytes of `range`, as far as the input reaches.
    #[inline]
    pub fn get(self, range: Range<usize>) -> Result<Bytes<'a>> {
        self.at_least(usize::MAX, range)
    }

    /// `count` bytes from `offset` on, or as many as there are.
    #[inline]
    pub fn take(self, offset: usize, count: usize) -> Result<Bytes<'a>> {
        self.get(offset..offset.saturating_add(count))
    }

    /// The first `count` bytes of what [`get`](Self::get) would give, and as many of the rest as
    /// cost no further read.
    #[inline]
    pub fn at_least(self, count: usize, range: Range<usize>) -> Result<Bytes<'a>> {
        let end = range.end.min(self.len());
        let range = range.start.min(end)..end;
        match self.0 {
            Kind::Slice(bytes) => Ok(Bytes::Borrowed(&bytes[range])),
            Kind::ByRange(ranged) => ranged.at_least(count.min(range.len()), range),
        }
    }

    /// Prefetches these ranges in one call. They must be in file order.
    pub fn expect(self, ranges: impl Iterator<Item = Range<usize>>) -> Result<()> {
        match self.0 {
            Kind::Slice(_) => Ok(()),
            Kind::ByRange(ranged) => {
                ranged.file.prefetch(ranged.in_file(ranges).into_iter(), ranged.meter)
            }
        }
    }

    /// Prefetches the headers at the starts of these ranges, which can be in any order.
    pub fn expect_headers(self, ranges: impl Iterator<Item = Range<usize>>) -> Result<()> {
        let Kind::ByRange(ranged) = self.0 else { return Ok(()) };
        let length = ranged.file.first_read();
        let mut headers = Vec::from_iter(ranges.map(|it| it.start..it.end.min(it.start + length)));
        headers.sort_unstable_by_key(|header| header.start);
        self.expect(headers.into_iter())
    }

    /// Merges nearby ranges, so that few reads cover them all. `ranges` must be sorted by their starts.
    pub fn cover(self, ranges: impl IntoIterator<Item = Range<usize>>) -> Gather {
        Gather::merging(ranges, self.remoteness().unwrap_or(SMALL_GAP))
    }

    /// A copy of these ranges, end to end.
    pub fn gather(self, ranges: &Gather) -> Result<Vec<u8>> {
        match self.0 {
            Kind::Slice(bytes) => {
                let mut gathered = memory::zeroed(ranges.len)?;
                for (range, place) in &ranges.pieces {
                    gathered[*place..][..range.len()].copy_from_slice(&bytes[range.clone()]);
                }
                Ok(gathered)
            }
            Kind::ByRange(ranged) => ranged
                .file
                .gather(&Gather::merging(ranged.in_file(ranges.ranges()), 0), ranged.meter),
        }
    }
}

impl Ranged<'_> {
    /// `range` lies within the input, and has at least `count` bytes.
    fn at_least(self, count: usize, range: Range<usize>) -> Result<Bytes<'static>> {
        if range.is_empty() {
            return Ok(Bytes::Borrowed(&[]));
        }
        if count > LONGEST_HEADER {
            let cause = format!("a header of {count} bytes is too long to be read by range");
            return Err(Error::new(ErrorKind::Limit, cause, "open the file's bytes as a whole"));
        }
        let first = self.start_of(range.clone(), count)?;
        if first.len() >= count {
            return Ok(first);
        }
        let (mut joined, mut filled) = (memory::zeroed(count)?, first.len());
        joined[..filled].copy_from_slice(&first);
        while filled < count {
            let next = self.start_of(range.start + filled..range.start + count, count - filled)?;
            joined[filled..][..next.len()].copy_from_slice(&next);
            filled += next.len();
        }
        Ok(Bytes::Read(Arc::new(joined), 0..count))
    }

    /// As much of the start of `range` as one chunk holds: a byte at least.
    fn start_of(self, range: Range<usize>, wanted: usize) -> Result<Bytes<'static>> {
        let range = match self.parts {
            Some(parts) => parts.file_ranges(range).next().expect("the range is within the parts"),
            None => range,
        };
        let chunk = self.file.chunk_at(range.start, wanted, self.meter)?;
        let within = range.start - chunk.start..range.end.min(chunk.end()) - chunk.start;
        Ok(Bytes::Read(chunk.bytes, within))
    }

    fn in_file(self, ranges: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
        let ranges = ranges.filter(|range| !range.is_empty());
        match self.parts {
            Some(parts) => ranges.flat_map(|range| parts.file_ranges(range)).collect(),
            None => ranges.collect(),
        }
    }
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Read(bytes, range) => &bytes[range.clone()],
        }
    }
}

/// Separates damage, which a parser can note and work around, from a failed read. A failed read says
/// nothing about the file, so it must not be cached or treated as a partial image.
pub trait OrDamage<T> {
    /// The inner error is damage, and the outer one is anything else.
    fn or_damage(self) -> Result<Result<T>>;
}

impl<T> OrDamage<T> for Result<T> {
    #[inline]
    fn or_damage(self) -> Result<Result<T>> {
        match self {
            Err(error) if !matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Truncated) => {
                Err(error)
            }
            outcome => Ok(outcome),
        }
    }
}
