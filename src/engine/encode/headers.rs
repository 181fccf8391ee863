//! Writes the headers of files whose blocks have been coded.

use super::EncodeSettings;
use crate::backend::Session;
use crate::codestream::{
    Assembly, CodedBlock, MainHeader, TileAssembly, TileLayout, comment_segments,
};
use crate::container::{self, ContainerKind};
use crate::error::Result;
use crate::image::{Metadata, Pixels};
use crate::memory;
use crate::plan::EncodeWork;
use crate::profile::{Activity, Laps};

/// One more thread writes packet headers for each this many blocks.
const BLOCKS_PER_THREAD: usize = 512;

/// Lays out a file for each image whose blocks are given.
pub fn lay_out_files(
    work: &[EncodeWork],
    blocks: &[Option<&[CodedBlock]>],
    EncodeSettings { structure, container, .. }: &EncodeSettings,
    Session { workers, recorder }: &mut Session,
) -> Vec<Option<Result<Assembly>>> {
    let per_thread =
        |items: usize, blocks: usize| items.div_ceil(1 + blocks / BLOCKS_PER_THREAD).max(1);
    let layout =
        TileLayout { plt: structure.plt, part_per_resolution: structure.part_per_resolution };
    let images = Vec::from_iter(work.iter().zip(blocks));
    let all_blocks = blocks.iter().flatten().map(|blocks| blocks.len()).sum();
    recorder.region_of(Activity::Packetize, |region| {
        let file = |work: &EncodeWork, mut blocks: &[CodedBlock], laps: &mut Laps| {
            let tiles_per_thread = per_thread(work.tiles.len(), work.block_count());
            let tiles = Vec::from_iter(work.tiles.iter().enumerate().map(|(number, tile)| {
                (number, tile, blocks.split_off(..tile.block_count).unwrap_or_default())
            }));
            let lay_out = |&(number, tile, blocks): &(_, _, &[CodedBlock]), laps: &mut Laps| {
                // Share a tile's headers among threads only if it is the only tile. Otherwise the
                // threads are busy with other tiles and images.
                let large = match images.len() * work.tiles.len() {
                    1 => TileAssembly::large_headers(tile, &work.params, blocks, workers, region)?,
                    _ => Vec::new(),
                };
                laps.skip();
                let tile =
                    TileAssembly::new(number, tile, &work.params, blocks, &large, &[], layout);
                laps.lap(Activity::Packetize);
                tile
            };
            let tiles = match &tiles[..] {
                [only] => vec![lay_out(only, laps)?],
                tiles => workers.try_map(region, tiles, tiles_per_thread, lay_out)?,
            };
            // The headers hold copies of these, in lists that double as they grow.
            let Pixels { icc_profile, metadata, comment, .. } = work.pixels;
            let copied =
                icc_profile.map_or(0, <[u8]>::len) + metadata.map_or(0, Metadata::byte_len);
            memory::expect(3 * (copied + comment.len()) as u64)?;
            let boxes = |length| match container {
                ContainerKind::Jph => container::jph_boxes(work.pixels, length),
                _ => Vec::new(),
            };
            let file = Assembly::new(
                &MainHeader {
                    markers: &comment_segments(comment),
                    ..MainHeader::new(&work.size, &work.params)
                },
                tiles,
                structure.tlm,
                boxes,
            );
            laps.lap(Activity::Packetize);
            Ok(file)
        };
        workers.map(
            region,
            &images,
            per_thread(images.len(), all_blocks),
            |&(work, blocks), laps| blocks.map(|blocks| file(work, blocks, laps)),
        )
    })
}
