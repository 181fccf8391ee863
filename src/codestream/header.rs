//! Reads the main header (T.800 A.3).

use std::ops::{Deref, Range};
use std::sync::Arc;

use super::capabilities::Capabilities;
use super::main_params::MainParams;
use super::marker::{self, COM, PPM, SIZ, SOC, SOT, Segments, TLM, read_marker};
use super::quirks::{Quirk, Quirks};
use super::size::Size;
use crate::error::{Error, Result};
use crate::io::{Input, OrDamage};

#[derive(Debug, Clone)]
pub struct Header {
    shared: Arc<MainParams>,
    /// The file ranges of the COM markers' parameters.
    pub comments: Vec<Range<usize>>,
    /// The contents of the PPM markers.
    pub packed_headers: Vec<u8>,
    /// The codestream's byte range in the file.
    pub range: Range<usize>,
    pub(super) capabilities: Capabilities,
    /// The file ranges of the TLM markers' parameters.
    pub(super) tile_lengths: Vec<Range<usize>>,
    pub(super) first_tile_part: usize,
}

impl Header {
    /// Whether the main header allows Part 1 blocks in any component. A tile's own header can still
    /// differ.
    pub fn announces_classic(&self) -> bool {
        self.params.components.iter().any(|each| each.style.block_coder() != super::BlockCoder::Ht)
    }

    /// Reads the main header of the codestream at `range` in `file`.
    pub fn read_main(file: Input, range: Range<usize>) -> Result<Self> {
        let file = file.up_to(range.end);
        if read_marker(file, range.start)?.is_some_and(|marker| marker != SOC) {
            return Err(Error::corrupt(range.start, "the codestream does not start with SOC"));
        }
        let first = Segments::one(file, range.start + 2)?;
        let siz = first.first()?;
        if siz.marker != SIZ {
            return Err(Error::corrupt(siz.offset, "SOC is not followed by the SIZ marker"));
        }
        let segments = match Segments::until(file, first.end(), SOT) {
            Ok(segments) => segments,
            // If SIZ is faulty too, report that fault, since it comes first in the file.
            Err(error) => return Size::read(siz).and(Err(error)),
        };
        let capabilities = Capabilities::of(siz);
        capabilities.check(Size::component_count(siz), segments.iter())?;
        let shared = MainParams::of(siz, &segments)?;
        let all = |marker| {
            segments.iter().filter(|it| it.marker == marker).map(|it| it.range()).collect()
        };
        let mut packed_headers = Vec::new();
        marker::join_packed_headers(&segments, PPM, &mut packed_headers)?;
        let (comments, tile_lengths) = (all(COM), all(TLM));
        Ok(Self {
            shared,
            comments,
            packed_headers,
            range,
            capabilities,
            tile_lengths,
            first_tile_part: segments.end(),
        })
    }

    pub fn profile(&self) -> String {
        self.capabilities.profile()
    }

    pub fn quirks(&self) -> Quirks {
        Quirk::CinemaColours.when(self.capabilities.is_cinema() && self.size.components.len() == 3)
    }

    /// Whether there are TLM markers, and PLT markers in the first tile-part.
    pub fn has_tlm_and_plt(&self, file: Input) -> Result<[bool; 2]> {
        let first = Segments::until(file, self.first_tile_part, marker::SOD).or_damage()?;
        let has_plt = first.is_ok_and(|all| all.iter().any(|it| it.marker == marker::PLT));
        Ok([!self.tile_lengths.is_empty(), has_plt])
    }
}

impl Deref for Header {
    type Target = MainParams;

    fn deref(&self) -> &MainParams {
        &self.shared
    }
}
