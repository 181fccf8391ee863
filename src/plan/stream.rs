//! One frame's codestream, and its index, which grows as requests read more of the codestream.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::{ImagePlan, Selection, TilePlan, TileShape};
use crate::codestream::{
    Header, PacketOrder, PartsOfTile, Quirk, Quirks, Rect, TileParts, TileReader,
};
use crate::container::Frame;
use crate::error::Result;
use crate::io::Input;
use crate::limits::{BYTES_PER_RESOLUTION, WorkLimits};
use crate::memory;
use crate::profile::{Activity, Laps};
use crate::runtime::lock;

/// About what the small allocations for an open image take, which add up in a long batch.
const BYTES_PER_STREAM: u64 = 4096;

/// Finding the blocks of a remote tile takes about this many round trips. A tile that downloads in
/// less time is read whole.
const ROUND_TRIPS_IN_TILE: usize = 16;

/// The cached tile readers, keyed by the tile's number and the number of layers that were asked for.
type KeptTiles = Mutex<HashMap<(usize, u16), Arc<Mutex<Option<TileReader>>>>>;

#[derive(Debug)]
pub struct Stream {
    pub frame: Frame,
    pub header: Header,
    listed: OnceLock<Option<TileParts>>,
    walked: OnceLock<TileParts>,
    /// Held while `listed` or `walked` is filled, so that concurrent requests do not each read the
    /// file for it.
    listing: Mutex<()>,
    kept: Option<KeptTiles>,
}

/// What the tiles of one request have in common.
pub struct TileRequest<'a> {
    /// The whole file, and not only the frame.
    pub file: Input<'a>,
    pub image: &'a ImagePlan,
    pub limits: &'a WorkLimits,
    pub allow_partial: bool,
}

impl Stream {
    /// Reads the main header. An error's offset refers to `file`, and not to the frame.
    pub fn new(file: Input, frame: Frame, keeps_tiles: bool) -> Result<Self> {
        memory::expect(BYTES_PER_STREAM)?;
        let header = Header::read_main(frame.input(file), frame.codestream.clone())
            .map_err(|error| frame.in_file(error))?;
        let kept = keeps_tiles.then(KeptTiles::default);
        Ok(Self {
            frame,
            header,
            listed: OnceLock::new(),
            walked: OnceLock::new(),
            listing: Mutex::default(),
            kept,
        })
    }

    /// The list of tile-parts for a request. A request for part of the image uses the TLM markers if
    /// it can. A request for the whole image has no bytes to skip, and walks the SOT markers.
    pub fn tile_parts(&self, file: Input, selection: Selection) -> Result<&TileParts> {
        let input = self.input(file);
        self.listed(input, selection)?.map_or_else(|| self.walked(input), Ok)
    }

    /// For a remote file, fetches in one call the bytes that planning the wanted tiles would fetch in
    /// many.
    pub fn read_ahead(&self, file: Input, image: &ImagePlan) -> Result<()> {
        let Some(round_trip) = file.remoteness() else { return Ok(()) };
        let Selection { reduce, layers, .. } = image.selection;
        let (parts, mut ranges) = (self.tile_parts(file, image.selection)?, Vec::new());
        let is_known = |&tile: &usize| {
            self.kept.as_ref().is_some_and(|it| lock(it).contains_key(&(tile, layers)))
        };
        let starts_low = matches!(
            self.header.params.tile.order,
            PacketOrder::Rlcp | PacketOrder::Rpcl | PacketOrder::Lrcp
        );
        for tile in image.tiles().filter(|tile| !is_known(tile)).map(|tile| parts.of(tile)) {
            // Leaving out a resolution leaves about a third of the bytes.
            let divisor = if starts_low { 3u64.saturating_pow(reduce.into()) } else { 1 };
            let likely = (tile.byte_len() / divisor) as usize;
            let mut left = if likely <= ROUND_TRIPS_IN_TILE * round_trip { likely } else { 0 };
            for range in tile.ranges() {
                let length = range.len().min(left.max(round_trip / 2));
                ranges.push(range.start..range.start + length);
                left = left.saturating_sub(length);
            }
        }
        ranges.sort_unstable_by_key(|range| range.start);
        self.input(file).expect(ranges.into_iter())
    }

    /// Frees the index of tiles that no request will come back to.
    pub fn forget_tiles_before(&self, first_kept: usize) {
        if let Some(kept) = &self.kept {
            lock(kept).retain(|&(tile, _), _| tile >= first_kept);
        }
    }

    /// The quirks of the frame as a whole, and of these tiles of it.
    pub fn quirks(&self, parts: Quirks, tiles: &[TilePlan]) -> Quirks {
        let further = Quirk::FurtherCodestreams.when(self.frame.has_further_codestreams);
        tiles.iter().fold(self.header.quirks() | further | parts, |all, tile| all | tile.quirks)
    }

    pub fn plan_tile(
        &self,
        tile: usize,
        request: &TileRequest,
        laps: &mut Laps,
    ) -> Result<TilePlan> {
        let TileRequest { file, image, limits, .. } = *request;
        let open = || {
            let parts = self.parts_of(tile, request)?;
            TileReader::new(
                self.input(file),
                &self.header,
                tile,
                parts,
                image.selection.layers,
                limits,
            )
        };
        let (shape, reading, index) = if let Some(kept) = &self.kept {
            let key = (tile, image.selection.layers);
            let slot =
                kept.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
            let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(reader) = &*slot {
                reader.add_to(&self.header, limits)?;
            }
            let reader = match &mut *slot {
                Some(reader) => reader,
                empty => empty.insert(open()?),
            };
            let shape = self.choose_blocks(reader, request, laps)?;
            let wanted = Some(&shape.wanted_blocks[..]);
            let reading = match reader.read(self.input(file), &self.header, wanted) {
                Ok(reading) => reading,
                Err(failed_read) => {
                    *slot = None;
                    return Err(failed_read);
                }
            };
            laps.lap(Activity::Parse);
            let index = reader.excerpt(&shape.wanted_blocks)?;
            (shape, reading, index)
        } else {
            let mut reader = open()?;
            let shape = self.choose_blocks(&reader, request, laps)?;
            let reading = reader.read(self.input(file), &self.header, part_of(&shape, image))?;
            laps.lap(Activity::Parse);
            let index = match shape.block_count == reader.geometry.block_count {
                true => reader.into_index(),
                false => reader.excerpt(&shape.wanted_blocks)?,
            };
            (shape, reading, index)
        };
        let plan = TilePlan::new(shape, index, reading, request.allow_partial)?;
        laps.lap(Activity::Plan);
        Ok(plan)
    }

    fn choose_blocks(
        &self,
        reader: &TileReader,
        request: &TileRequest,
        laps: &mut Laps,
    ) -> Result<Arc<TileShape>> {
        laps.lap(Activity::Parse);
        memory::expect(reader.geometry.resolutions.len() as u64 * BYTES_PER_RESOLUTION)?;
        let shape = TileShape::of(&reader.geometry, request.image)?;
        if !request.allow_partial {
            reader.check_length(&self.header, part_of(&shape, request.image))?;
        }
        laps.lap(Activity::Plan);
        Ok(shape)
    }

    /// The frame, up to the end of its codestream.
    fn input<'a>(&'a self, file: Input<'a>) -> Input<'a> {
        self.frame.input(file).up_to(self.header.range.end)
    }

    fn parts_of(&self, tile: usize, request: &TileRequest) -> Result<PartsOfTile<'_>> {
        let input = self.input(request.file);
        if let Some(listed) = self.listed(input, request.image.selection)?
            && let Some(parts) = listed.confirmed(input, tile)?
        {
            return Ok(parts);
        }
        let walked = self.walked(input)?;
        match &walked.damage {
            Some(damage) if !request.allow_partial => Err(damage.clone()),
            _ => Ok(walked.of(tile)),
        }
    }

    fn listed(&self, input: Input, selection: Selection) -> Result<Option<&TileParts>> {
        if selection == Selection::WHOLE {
            return Ok(None);
        }
        self.once(&self.listed, || TileParts::listed(input, &self.header)).map(Option::as_ref)
    }

    fn walked(&self, input: Input) -> Result<&TileParts> {
        self.once(&self.walked, || TileParts::walk(input, &self.header))
    }

    /// Returns the value of `cell`, and fills it first if it is empty. After a failed read the cell
    /// stays empty, so that a later request can try again.
    fn once<'a, T>(
        &self,
        cell: &'a OnceLock<T>,
        read: impl FnOnce() -> Result<T>,
    ) -> Result<&'a T> {
        if let Some(known) = cell.get() {
            return Ok(known);
        }
        let _turn = self.listing.lock().unwrap_or_else(PoisonError::into_inner);
        match cell.get() {
            Some(known) => Ok(known),
            None => read().map(|new| cell.get_or_init(|| new)),
        }
    }
}

/// The blocks that a request wants of a tile. `None` if the request is for the whole image.
fn part_of<'a>(shape: &'a TileShape, image: &ImagePlan) -> Option<&'a [Rect]> {
    (image.selection != Selection::WHOLE).then_some(&shape.wanted_blocks)
}
