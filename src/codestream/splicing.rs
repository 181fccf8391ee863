//! Joins the tiles of several codestreams into one codestream, and writes that to a file as they
//! arrive.

use std::io::{Seek, SeekFrom, Write};

use super::header::Header;
use super::header_writer::{joint_capabilities, write_start, write_tile_lengths};
use super::marker::{CAP, EOC, SIZ, SOT, Segments, TLM};
use super::size::Size;
use super::tile_parts::TileParts;
use crate::error::{Error, ErrorKind, Result};

const BOX_HEADER_BYTES: u64 = 8;
/// The bytes of a tile-part that hold its tile's number: Isot in the SOT marker (T.800 A.4.2).
const TILE_NUMBER: std::ops::Range<usize> = 4..6;

/// The codestreams to join have to come from our own encoder, with one tile-part for each tile, and
/// all with the same parameters.
pub struct Splicer<W> {
    out: W,
    size: Size,
    /// The boxes that go before the codestream box, or `None` for a bare codestream.
    boxes: Option<Vec<u8>>,
    /// The position in `out` at which the file starts.
    start: u64,
    capabilities: u16,
    /// The segments of the first codestream's main header, except SIZ, CAP and TLM.
    parameters: Vec<u8>,
    has_tlm: bool,
    /// The number and length of each tile written so far. Tiles arrive in order.
    lengths: Vec<(u16, u32)>,
}

fn write_error(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write the output: {error}"), "check the disk")
}

impl<W: Write + Seek> Splicer<W> {
    pub fn new(mut out: W, size: Size, boxes: Option<Vec<u8>>) -> Result<Self> {
        let start = out.stream_position().map_err(write_error)?;
        let (parameters, lengths) = Default::default();
        Ok(Self { out, size, boxes, start, capabilities: 0, parameters, has_tlm: false, lengths })
    }

    pub fn size(&self) -> &Size {
        &self.size
    }

    pub fn next_tile(&self) -> usize {
        self.lengths.len()
    }

    /// Appends the tiles of `codestream` as the next ones.
    pub fn add(&mut self, codestream: &[u8]) -> Result<()> {
        let is_first = self.lengths.is_empty();
        for segment in Segments::until(codestream.into(), 2, SOT)?.iter() {
            match (segment.marker, segment.rest) {
                (CAP, &[.., high, low]) => {
                    let own = u16::from_be_bytes([high, low]);
                    self.capabilities = joint_capabilities(self.capabilities, own);
                }
                (TLM, _) => self.has_tlm |= is_first,
                (SIZ, _) => {}
                _ if is_first => {
                    self.parameters.extend(&codestream[segment.offset..segment.range().end])
                }
                _ => {}
            }
        }
        if is_first {
            // The tiles' lengths are not known yet. `finish` writes the header again with them.
            self.write_head(&vec![(0, 0); self.size.tile_grid().area() as usize])?;
        }
        let header = Header::read_main(codestream.into(), 0..codestream.len())?;
        for range in TileParts::walk(codestream.into(), &header)?.all_ranges() {
            let (part, number) = (&codestream[range], self.lengths.len() as u16);
            for bytes in
                [&part[..TILE_NUMBER.start], &number.to_be_bytes(), &part[TILE_NUMBER.end..]]
            {
                self.out.write_all(bytes).map_err(write_error)?;
            }
            self.lengths.push((number, part.len() as u32));
        }
        Ok(())
    }

    /// Ends the codestream, and rewrites its header. All tiles must have been added.
    pub fn finish(mut self) -> Result<()> {
        self.out.write_all(&EOC.to_be_bytes()).map_err(write_error)?;
        let end = self.out.stream_position().map_err(write_error)?;
        self.out.seek(SeekFrom::Start(self.start)).map_err(write_error)?;
        let lengths = std::mem::take(&mut self.lengths);
        self.write_head(&lengths)?;
        self.out.seek(SeekFrom::Start(end)).and_then(|_| self.out.flush()).map_err(write_error)
    }

    fn write_head(&mut self, lengths: &[(u16, u32)]) -> Result<()> {
        let mut main = Vec::new();
        write_start(&self.size, self.capabilities, &mut main);
        main.extend(&self.parameters);
        if self.has_tlm {
            write_tile_lengths(lengths, &mut main);
        }
        if let Some(boxes) = &self.boxes {
            let tiles: u64 = lengths.iter().map(|&(_, length)| u64::from(length)).sum();
            let length = BOX_HEADER_BYTES + (main.len() + size_of_val(&EOC)) as u64 + tiles;
            // A length of 0 says that the box reaches to the end of the file (T.800 I.4).
            let length = u32::try_from(length).unwrap_or(0).to_be_bytes();
            for bytes in [&boxes[..], &length, b"jp2c"] {
                self.out.write_all(bytes).map_err(write_error)?;
            }
        }
        self.out.write_all(&main).map_err(write_error)
    }
}
