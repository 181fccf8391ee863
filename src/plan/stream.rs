//! One frame's codestream, and the index that grows as requests reach into it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::{ImagePlan, Selection, Shortfall, TilePlan, TileShape};
use crate::codestream::{Header, TilePart, TileParts, TileReader};
use crate::container::Frame;
use crate::error::Result;
use crate::limits::WorkLimits;
use crate::profile::{Activity, Laps};

/// By tile, and by the layers that were asked for.
type KeptTiles = Mutex<HashMap<(usize, u16), Arc<Mutex<Option<TileReader>>>>>;

#[derive(Debug)]
pub struct Stream {
    pub frame: Frame,
    pub header: Header,
    listed: OnceLock<Option<TileParts>>,
    walked: OnceLock<TileParts>,
    kept: Option<KeptTiles>,
}

/// What the tiles of one request have in common.
pub struct TileRequest<'a> {
    /// Of the frame, up to the end of its codestream.
    pub bytes: &'a [u8],
    pub image: &'a ImagePlan,
    pub limits: &'a WorkLimits,
    pub allow_partial: bool,
}

impl Stream {
    /// Reads the main header. Errors have their offsets in `file`.
    pub fn new(file: &[u8], frame: Frame, keeps_tiles: bool) -> Result<Self> {
        let header = Header::read_main(&frame.bytes(file), frame.codestream.clone())
            .map_err(|error| frame.in_file(error))?;
        let kept = keeps_tiles.then(KeptTiles::default);
        Ok(Self { frame, header, listed: OnceLock::new(), walked: OnceLock::new(), kept })
    }

    /// The list that a request starts from. Only a region has tiles to skip.
    pub fn tile_parts(&self, bytes: &[u8], selection: Selection) -> &TileParts {
        self.listed(bytes, selection).unwrap_or_else(|| self.walked(bytes))
    }

    pub fn plan_tile(
        &self,
        tile: usize,
        request: &TileRequest,
        laps: &mut Laps,
    ) -> Result<TilePlan> {
        let TileRequest { bytes, image, limits, .. } = *request;
        let open = || {
            let parts = self.parts_of(tile, request)?;
            TileReader::new(bytes, &self.header, tile, parts, image.selection.layers, limits)
        };
        let (shape, shortfall, index) = if let Some(kept) = &self.kept {
            let key = (tile, image.selection.layers);
            let slot =
                kept.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
            let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
            let reader = match &mut *slot {
                Some(reader) => reader.add_to(&self.header, limits).map(|()| reader)?,
                empty => empty.insert(open()?),
            };
            let (shape, shortfall) = self.read_for(reader, request, laps)?;
            let index = reader.excerpt(&shape.wanted_blocks);
            (shape, shortfall, index)
        } else {
            let mut reader = open()?;
            let (shape, shortfall) = self.read_for(&mut reader, request, laps)?;
            let index = match shape.block_count == reader.geometry.block_count {
                true => reader.into_index(),
                false => reader.excerpt(&shape.wanted_blocks),
            };
            (shape, shortfall, index)
        };
        let plan = TilePlan::new(shape, index, shortfall, request.allow_partial)?;
        laps.lap(Activity::Plan);
        Ok(plan)
    }

    /// Chooses the blocks, and has the reader find their bytes.
    fn read_for(
        &self,
        reader: &mut TileReader,
        request: &TileRequest,
        laps: &mut Laps,
    ) -> Result<(Arc<TileShape>, Option<Box<Shortfall>>)> {
        if !request.allow_partial {
            reader.check_length(&self.header)?;
        }
        laps.lap(Activity::Parse);
        let shape = TileShape::of(&reader.geometry, request.image)?;
        let takes_all = request.image.selection == Selection::WHOLE && self.kept.is_none();
        let wanted = (!takes_all).then_some(&shape.wanted_blocks[..]);
        laps.lap(Activity::Plan);
        let precincts = reader.read(request.bytes, &self.header, wanted) as u64;
        laps.lap(Activity::Parse);
        match reader.failure.clone() {
            Some(cause) if !request.allow_partial => Err(cause),
            Some(cause) => Ok((shape, Some(Box::new(Shortfall { cause, precincts, blocks: 0 })))),
            None => Ok((shape, None)),
        }
    }

    fn parts_of(&self, tile: usize, request: &TileRequest) -> Result<&[TilePart]> {
        let listed = self.listed(request.bytes, request.image.selection);
        if let Some(parts) = listed.and_then(|listed| listed.confirmed(request.bytes, tile)) {
            return Ok(parts);
        }
        let walked = self.walked(request.bytes);
        match &walked.damage {
            Some(damage) if !request.allow_partial => Err(damage.clone()),
            _ => Ok(walked.of(tile)),
        }
    }

    fn listed(&self, bytes: &[u8], selection: Selection) -> Option<&TileParts> {
        selection.region?;
        self.listed.get_or_init(|| TileParts::listed(bytes, &self.header)).as_ref()
    }

    fn walked(&self, bytes: &[u8]) -> &TileParts {
        self.walked.get_or_init(|| TileParts::walk(bytes, &self.header))
    }
}
