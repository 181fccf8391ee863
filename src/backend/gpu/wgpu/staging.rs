//! What a round uploads, and where that lies in its staging buffer.

use std::ops::Range;

use super::context::Context;
use super::dispatches::Dispatch;
use super::shaders::Params;
use crate::backend::Session;
use crate::backend::gpu::copying::{copy_in_parallel, copy_past_the_cache, pieces_into};
use crate::backend::gpu::decode::staging::GroupLayout;
use crate::backend::gpu::memory::{ALIGNMENT, Places};
use crate::codestream::ht_tables::{DECODE_TABLES, MEL_STEPS};
use crate::error::Result;
use crate::plan::ImageWork;

/// A faulty block's status packs its payload offset and its fault into 32 bits, which limits the
/// payload's size.
const MOST_PAYLOAD_BYTES: usize = 1 << 28;
/// An upper bound on a round's dispatches, even with 32 levels of both wavelets.
const MOST_DISPATCHES: usize = 80;
pub const TABLE_BYTES: usize = size_of_val(&DECODE_TABLES) + size_of_val(&MEL_STEPS);

/// Where things lie in the staging buffer, after the layout's tables.
pub struct Staging {
    pub params: Range<usize>,
    pub payload: Range<usize>,
    pub tables: Range<usize>,
}

impl Staging {
    pub fn of(layout: &GroupLayout, dispatches: usize) -> Self {
        let mut places = Places { len: layout.offsets.outputs };
        let mut take = |bytes| places.take(bytes)..places.len;
        // No binding may be empty.
        let (params, payload) = (take(dispatches * ALIGNMENT), take(layout.payload_len().max(1)));
        Self { params, payload, tables: take(TABLE_BYTES) }
    }

    pub fn write(
        &self,
        staging: &mut [u8],
        work: &[ImageWork],
        layout: &GroupLayout,
        dispatches: &[Dispatch],
        has_tables: bool,
        session: &mut Session,
    ) -> Result<()> {
        let pieces = layout.payload(work)?;
        let copies = pieces_into(&pieces, &mut staging[self.payload.clone()]);
        copy_in_parallel(copies, copy_past_the_cache, session)?;
        let outputs = Vec::from_iter(layout.outputs.iter().map(|&place| place as u64));
        layout.fill(work, &outputs, staging, session)?;
        let slots = staging[self.params.clone()].chunks_mut(ALIGNMENT);
        for (slot, dispatch) in slots.zip(dispatches) {
            slot[..size_of::<Params>()].copy_from_slice(bytemuck::bytes_of(&dispatch.params));
        }
        if !has_tables {
            let tables = [bytemuck::bytes_of(&DECODE_TABLES), bytemuck::bytes_of(&MEL_STEPS)];
            staging[self.tables.start..][..TABLE_BYTES].copy_from_slice(&tables.concat());
        }
        Ok(())
    }
}

/// Whether each of a layout's buffers fits one binding.
pub fn fits(layout: &GroupLayout, context: &Context) -> bool {
    let (offsets, staging) = (&layout.offsets, Staging::of(layout, MOST_DISPATCHES));
    let readback = offsets.blocks + (offsets.scratch - offsets.outputs);
    let needs = [
        staging.tables.end,
        readback,
        offsets.arena - offsets.scratch,
        offsets.end - offsets.arena,
    ];
    needs.iter().all(|&bytes| bytes <= context.most_bytes)
        && staging.payload.len() <= MOST_PAYLOAD_BYTES
}
