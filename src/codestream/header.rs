//! The main header.

use std::ops::Range;

use super::marker::{self, COM, PPM, SIZ, SOC, SOT, Segment, TLM, marker_at};
use super::params::Params;
use super::rect::Rect;
use super::size::Size;
use crate::error::{Error, Result};
use crate::limits::WorkLimits;

#[derive(Debug, Clone)]
pub struct Header {
    pub size: Size,
    pub params: Params,
    /// The parameters of the COM markers.
    pub comments: Vec<Range<usize>>,
    /// The contents of the PPM markers.
    pub packed_headers: Vec<u8>,
    /// The codestream's place in the file.
    pub range: Range<usize>,
    /// The parameters of the TLM markers.
    pub(super) tile_lengths: Vec<Range<usize>>,
    pub(super) first_tile_part: usize,
}

impl Header {
    /// Reads the main header of the codestream at `range` in `file`.
    pub fn read_main(file: &[u8], range: Range<usize>) -> Result<Self> {
        let file = &file[..range.end];
        let mut offset = range.start + 2;
        if marker_at(file, range.start).is_some_and(|marker| marker != SOC) {
            return Err(Error::corrupt(range.start, "the codestream does not start with SOC"));
        }
        let siz = Segment::read(file, &mut offset)?;
        if siz.marker != SIZ {
            return Err(Error::corrupt(siz.offset, "SOC is not followed by the SIZ marker"));
        }
        let size = Size::read(siz)?;
        let segments = Segment::read_until(file, &mut offset, SOT)?;
        let params = Params::of_main_header(&segments, size.components.len(), offset)?;
        let all =
            |marker| segments.iter().filter(|s| s.marker == marker).map(Segment::range).collect();
        let mut packed_headers = Vec::new();
        marker::join_packed_headers(&segments, PPM, &mut packed_headers)?;
        let (comments, tile_lengths) = (all(COM), all(TLM));
        Ok(Self {
            size,
            params,
            comments,
            packed_headers,
            range,
            tile_lengths,
            first_tile_part: offset,
        })
    }

    /// Whether there are TLM markers, and PLT markers in the first tile-part.
    pub fn has_tlm_and_plt(&self, file: &[u8]) -> [bool; 2] {
        let first = Segment::read_until(file, &mut { self.first_tile_part }, marker::SOD);
        let has_plt = first.is_ok_and(|all| all.iter().any(|it| it.marker == marker::PLT));
        [!self.tile_lengths.is_empty(), has_plt]
    }

    /// The least memory that indexing these cells of the tile grid takes, if their own headers
    /// change nothing. An error if that alone passes a limit, so that no tile has to be opened.
    pub fn estimate_index(&self, tiles: Rect, max_memory: u64) -> Result<u64> {
        let area_of = |cell| self.size.tile_area(self.size.tile_grid().index_of(cell));
        let area = area_of([tiles.x0, tiles.y0]).enclosing(area_of([tiles.x1 - 1, tiles.y1 - 1]));
        let limits = WorkLimits::new(max_memory);
        for (component, coding) in self.size.components.iter().zip(&self.params.components) {
            let style = &coding.style;
            limits.add_resolutions(tiles.area() * (u64::from(style.levels) + 1))?;
            let precincts = (0..=style.levels).map(|resolution| {
                let extent = component.window(area, style.levels - resolution);
                extent.cells(style.precinct_log2[usize::from(resolution)]).area()
            });
            let precincts = precincts.fold(0, u64::saturating_add);
            let blocks =
                component.window(area, 0).area() >> (style.block_log2[0] + style.block_log2[1]);
            limits.add_cells(precincts, blocks, self.params.tile.layers, 1)?;
        }
        Ok(limits.memory())
    }
}
