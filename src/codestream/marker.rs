//! Marker codes, and the walk over a header's marker segments (T.800 A.1, A.2).

use std::ops::Range;

use crate::error::{Error, Result};
use crate::io::{Bytes, Input};
use crate::memory;

pub const SOC: u16 = 0xFF4F;
pub const CAP: u16 = 0xFF50;
pub const SIZ: u16 = 0xFF51;
pub const COD: u16 = 0xFF52;
pub const COC: u16 = 0xFF53;
pub const TLM: u16 = 0xFF55;
pub const PLT: u16 = 0xFF58;
pub const QCD: u16 = 0xFF5C;
pub const QCC: u16 = 0xFF5D;
pub const RGN: u16 = 0xFF5E;
pub const POC: u16 = 0xFF5F;
pub const PPM: u16 = 0xFF60;
pub const PPT: u16 = 0xFF61;
pub const CRG: u16 = 0xFF63;
pub const COM: u16 = 0xFF64;
pub const NLT: u16 = 0xFF76;
pub const SOT: u16 = 0xFF90;
pub const SOP: u16 = 0xFF91;
pub const EPH: u16 = 0xFF92;
pub const SOD: u16 = 0xFF93;
pub const EOC: u16 = 0xFFD9;

/// Reserved markers that carry no length.
const BARE: std::ops::RangeInclusive<u16> = 0xFF30..=0xFF3F;

/// A marker and the parameters that have yet to be read from its segment.
#[derive(Debug, Clone, Copy)]
pub struct Segment<'a> {
    pub marker: u16,
    /// Where the marker is in the file.
    pub offset: usize,
    pub rest: &'a [u8],
}

/// Marker segments that follow each other in a file.
pub struct Segments<'a> {
    /// The file offset of the first segment.
    start: usize,
    bytes: Bytes<'a>,
}

/// Whether the marker holds coding parameters.
pub fn sets_parameters(marker: u16) -> bool {
    matches!(marker, COD | COC | QCD | QCC | RGN | POC | NLT)
}

/// Whether another image starts soon after the EOC marker at `eoc`, as a bare codestream or as a file
/// with boxes.
pub fn is_followed_by_codestream(file: Input, eoc: usize) -> Result<bool> {
    /// Leaves room for a few stray bytes and for the start of a signature box.
    const REACH: usize = 64;
    /// Some writers fill each image up to a whole sector or page.
    const REACH_OVER_PADDING: usize = (64 << 10) + REACH;
    let mut after = file.take(eoc + 2, REACH)?;
    if after.len() == REACH && after[..REACH / 2].iter().all(|byte| matches!(byte, 0 | 0xFF)) {
        after = file.take(eoc + 2, REACH_OVER_PADDING)?;
    }
    Ok(after.windows(4).any(|it| matches!(it, b"\xFF\x4F\xFF\x51" | b"jP  ")))
}

pub fn marker_at(bytes: &[u8], offset: usize) -> Option<u16> {
    bytes.get(offset..)?.first_chunk().map(|&bytes| u16::from_be_bytes(bytes))
}

/// The marker at `offset`, or `None` if the file ends before it.
#[inline]
pub fn read_marker(file: Input, offset: usize) -> Result<Option<u16>> {
    Ok(marker_at(&file.take(offset, 2)?, 0))
}

impl<'a> Segments<'a> {
    /// Reads the one segment at `start`.
    pub fn one(file: Input<'a>, start: usize) -> Result<Self> {
        let end = segment_end(file, start, &file.take(start, 4)?)?;
        Ok(Self { start, bytes: file.get(start..end)? })
    }

    /// Reads the segments from `start` on, and stops at the marker `until`.
    pub fn until(file: Input<'a>, start: usize, until: u16) -> Result<Self> {
        let mut end = start;
        loop {
            let next = file.take(end, 4)?;
            if marker_at(&next, 0) == Some(until) {
                return Ok(Self { start, bytes: file.get(start..end)? });
            }
            end = segment_end(file, end, &next)?;
        }
    }

    /// Where the last segment ends.
    pub fn end(&self) -> usize {
        self.start + self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Segment<'_>> {
        let (bytes, mut place) = (&*self.bytes, 0);
        std::iter::from_fn(move || {
            let (marker, offset) = (marker_at(bytes, place)?, self.start + place);
            let body = match BARE.contains(&marker) {
                true => place + 2..place + 2,
                false => place + 4..place + 2 + usize::from(marker_at(bytes, place + 2)?),
            };
            place = body.end;
            Some(Segment { marker, offset, rest: bytes.get(body)? })
        })
    }

    /// The segment that [`one`](Self::one) read. This fails only if the file changed while it was
    /// being read.
    pub fn first(&self) -> Result<Segment<'_>> {
        self.iter().next().ok_or_else(|| Error::corrupt(self.start, "a marker has no length"))
    }
}

/// Checks the segment at `start`, and returns where it ends. `head` has its first four bytes, or
/// fewer at the end of the file.
fn segment_end(file: Input, start: usize, head: &[u8]) -> Result<usize> {
    let cut = || Error::truncated(file.len(), "a header");
    let marker = marker_at(head, 0).ok_or_else(cut)?;
    if marker < *BARE.start() || matches!(marker, SOC | EOC | SOD | EPH | 0xFFFF) {
        return Err(Error::corrupt(start, format!("{marker:04X} is no header marker")));
    }
    if BARE.contains(&marker) {
        return Ok(start + 2);
    }
    let length = usize::from(marker_at(head, 2).ok_or_else(cut)?);
    if length < 2 {
        return Err(Error::corrupt(start, format!("marker {marker:04X} has no length")));
    }
    Some(start + 2 + length).filter(|&end| end <= file.len()).ok_or_else(cut)
}

impl Segment<'_> {
    /// The file range of the segment's parameters. Valid only before any of them has been read.
    pub fn range(&self) -> Range<usize> {
        self.offset + 4..self.offset + 4 + self.rest.len()
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.take().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.take().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.take().map(u32::from_be_bytes)
    }

    /// Fails unless `holds` is true. `fault` is the end of the message "the … marker …".
    pub fn require(&self, holds: bool, fault: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.fault(fault)) }
    }

    pub fn fault(&self, fault: &str) -> Error {
        let name = match self.marker {
            SIZ => "SIZ",
            COD => "COD",
            COC => "COC",
            QCD => "QCD",
            QCC => "QCC",
            RGN => "RGN",
            POC => "POC",
            PPM => "PPM",
            PPT => "PPT",
            NLT => "NLT",
            SOT => "SOT",
            _ => "next",
        };
        Error::corrupt(self.offset, format!("the {name} marker {fault}"))
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) =
            self.rest.split_first_chunk().ok_or_else(|| self.fault("is too short"))?;
        self.rest = rest;
        Ok(*bytes)
    }
}

/// Joins the contents of the PPM or PPT segments among `segments`, in the order of their indices
/// (T.800 A.7.4, A.7.5).
pub fn join_packed_headers(segments: &Segments, marker: u16, joined: &mut Vec<u8>) -> Result<()> {
    let mut pieces = Vec::new();
    for mut segment in segments.iter().filter(|segment| segment.marker == marker) {
        memory::push(&mut pieces, (segment.u8()?, segment.rest))?;
    }
    pieces.sort_by_key(|&(index, _)| index);
    pieces.iter().try_for_each(|(_, piece)| memory::append(joined, piece))
}
