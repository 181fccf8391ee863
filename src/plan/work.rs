//! An image's plan together with the bytes that its jobs point into.

use std::sync::Arc;

use super::{ImagePlan, TilePlan};
use crate::container::{Frame, FrameBytes};
use crate::error::{Error, Result};
use crate::io::{Gather, Input};
use crate::limits::WorkLimits;

/// One image, ready for a backend.
pub struct ImageWork<'a> {
    /// The bytes that the jobs' offsets refer to.
    pub file: FrameBytes<'a>,
    /// A back end's error about a block has an offset in `file`. This turns it into an offset in the
    /// frame.
    pub origin: Origin,
    pub plan: ImagePlan,
    pub tiles: Vec<TilePlan>,
}

/// Maps offsets in [`ImageWork::file`] to offsets in the frame. It can outlive the work.
#[derive(Debug, Clone, Default)]
pub struct Origin(Option<Arc<Gather>>);

impl Origin {
    /// Turns an error's offset in the work's bytes into one in the frame.
    #[cold]
    pub fn in_frame(&self, error: Error) -> Error {
        match (&self.0, error.offset()) {
            (Some(fetched), Some(place)) => error.at(fetched.file_offset(place) as usize),
            _ => error,
        }
    }
}

impl<'a> ImageWork<'a> {
    /// If `file` is in memory, it is used as it is. If it is read by range, the bytes that the tiles'
    /// blocks need are read now, within `limits`, and the blocks are pointed at that copy.
    pub fn new(
        file: Input<'a>,
        frame: &Frame,
        plan: ImagePlan,
        mut tiles: Vec<TilePlan>,
        limits: &WorkLimits,
    ) -> Result<Self> {
        if let Some(file) = file.as_slice() {
            return Ok(Self { file: frame.bytes(file), origin: Origin::default(), plan, tiles });
        }
        let (frame, mut needed) = (frame.input(file), Vec::new());
        for tile in &mut tiles {
            // One byte is fetched even for an empty piece, so that an error can still name its
            // offset.
            let pieces = tile.pieces.iter().map(|piece| piece.range());
            let pieces = pieces.map(|it| it.start..it.end.max(it.start + 1).min(frame.len()));
            tile.bodies = Gather::of_ht_blocks_and(tile, pieces)?.ranges().collect();
            needed.extend_from_slice(&tile.bodies);
        }
        needed.sort_unstable_by_key(|range| range.start);
        let fetched = frame.cover(needed);
        limits.add_memory(fetched.len as u64)?;
        let file = FrameBytes::Joined(Arc::new(frame.gather(&fetched)?));
        tiles.iter_mut().for_each(|tile| relocate(tile, &fetched));
        let origin = Origin((!fetched.pieces.is_empty()).then(|| Arc::new(fetched)));
        Ok(Self { file, origin, plan, tiles })
    }
}

fn relocate(tile: &mut TilePlan, fetched: &Gather) {
    for block in &mut tile.blocks {
        block.relocate(|offset| fetched.locate(offset));
    }
    for piece in &mut tile.pieces {
        piece.offset = fetched.locate(piece.offset);
    }
    for body in &mut tile.bodies {
        let start = fetched.locate(body.start as u64) as usize;
        *body = start..start + body.len();
    }
}
