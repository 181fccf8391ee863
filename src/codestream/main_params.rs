//! The sizes and coding parameters of a main header, which the images of a series share.

use std::sync::Arc;

use super::marker::{Segment, Segments, sets_parameters};
use super::non_linearity;
use super::params::Params;
use super::recent::{Recent, mix};
use super::rect::Rect;
use super::size::Size;
use crate::error::Result;
use crate::limits::WorkLimits;

/// Parameters whose marker segments are longer than this are not cached. SIZ spends three bytes on
/// each component, so this also excludes images with very many components, whose parameters are large
/// once parsed.
const MAX_KEPT_KEY_BYTES: usize = 384;

thread_local! {
    static RECENT: Recent<MainParams> = const { Recent::new() };
}

#[derive(Debug)]
pub struct MainParams {
    pub size: Size,
    pub params: Params,
    /// The segments that the parameters were read from, if they are short enough to be cached.
    pub(super) key: Option<Key>,
    /// The result of [`estimate_index`](Self::estimate_index) for the whole tile grid. `None` if that
    /// fails even without a memory limit.
    whole_index_bytes: Option<u64>,
}

/// The segments that the parameters depend on. TLM and COM are not among them, because they often
/// differ within a series.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Key {
    pub hash: u64,
    /// For each segment: its marker, the length of its parameters, and the parameters.
    bytes: Box<[u8]>,
}

impl MainParams {
    /// `later` are the segments after SIZ.
    pub(super) fn of(siz: Segment, later: &Segments) -> Result<Arc<Self>> {
        let matters = |it: &Segment| sets_parameters(it.marker);
        let segments = std::iter::once(siz).chain(later.iter().filter(matters));
        let mut room = [0; MAX_KEPT_KEY_BYTES];
        let key = join(segments, &mut room).map(|bytes| (hash_of(bytes), bytes));
        if let Some((hash, bytes)) = key {
            let is_equal = |kept: &Self| kept.key.as_ref().is_some_and(|key| *key.bytes == *bytes);
            if let Some(kept) = Recent::find(&RECENT, hash, is_equal) {
                return Ok(kept);
            }
        }

        let mut size = Size::read(siz)?;
        let segments = Vec::from_iter(later.iter());
        non_linearity::read(&segments, &mut size.components)?;
        let params = Params::of_main_header(&segments, size.components.len(), later.end())?;
        let key = key.map(|(hash, bytes)| Key { hash, bytes: bytes.into() });
        let mut new = Self { size, params, key, whole_index_bytes: None };
        new.whole_index_bytes = new.estimate_index(new.size.tile_grid(), u64::MAX).ok();
        let new = Arc::new(new);
        if let Some(key) = &new.key {
            Recent::keep(&RECENT, key.hash, &new);
        }
        Ok(new)
    }

    /// The least memory that indexing these cells of the tile grid takes, assuming that no tile's
    /// header overrides the parameters. Fails if the estimate already exceeds a limit, so that the
    /// request is refused before any tile is opened.
    pub fn estimate_index(&self, tiles: Rect, max_memory: u64) -> Result<u64> {
        if let Some(bytes) = self.whole_index_bytes
            && bytes <= max_memory
            && tiles == self.size.tile_grid()
        {
            return Ok(bytes);
        }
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

/// Writes the segments into `room` in the form of a [`Key`]'s bytes. `None` if they do not fit.
fn join<'a, 'b>(
    segments: impl Iterator<Item = Segment<'a>>,
    room: &'b mut [u8],
) -> Option<&'b [u8]> {
    let mut end = 0;
    for segment in segments {
        let own = room.get_mut(end..end + 4 + segment.rest.len())?;
        own[..2].copy_from_slice(&segment.marker.to_be_bytes());
        own[2..4].copy_from_slice(&(segment.rest.len() as u16).to_be_bytes());
        own[4..].copy_from_slice(segment.rest);
        end += own.len();
    }
    Some(&room[..end])
}

fn hash_of(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().copied().map(u64::from_le_bytes);
    words.chain(rest.iter().copied().map(u64::from)).fold(0, mix)
}
