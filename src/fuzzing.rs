//! What the targets in `fuzz/` run. Each takes any bytes as a file, and panics only on a fault of ours.

use std::cell::RefCell;

use crate::codestream::{Header, TileParts};
use crate::container::{self, Frames};
use crate::limits::WorkLimits;
use crate::plan::FileIndex;
use crate::plan::{Gather, ImagePlan, Selection};
use crate::profile::Region;
use crate::{Backend, BlockCoder, Decoder, DecoderOptions, Layout, Request, Source, inspect};

/// Larger images would only make each run slower.
const MAX_MEMORY: u64 = 1 << 20;
const MAX_FRAMES: u32 = 16;

pub fn boxes(file: &[u8]) {
    if let Ok(located) = container::locate(file) {
        assert!(file.get(located.codestream).is_some());
    }
    drop(container::colour_description(file));
}

pub fn markers(file: &[u8]) {
    drop(inspect(file));
    let Ok(header) = Header::read_main(file, 0..file.len()) else { return };
    drop(header.estimate_index(header.size.tile_grid(), MAX_MEMORY));
    let (walked, listed) = (TileParts::walk(file, &header), TileParts::listed(file, &header));
    for tile in 0..header.size.tile_grid().area().min(64) as usize {
        let confirmed = listed.as_ref().and_then(|listed| listed.confirmed(file, tile));
        for part in walked.of(tile).iter().chain(confirmed.unwrap_or_default()) {
            assert!(file.get(part.header..part.end).is_some());
        }
    }
}

/// Plans a part and then the whole from one kept index, and decodes nothing.
pub fn packets(file: &[u8]) {
    let Ok(stream) = FileIndex::keeping(file).and_then(|index| index.stream(file, None)) else {
        return;
    };
    let (header, frame) = (&stream.header, stream.frame.bytes(file));
    let part = Selection { region: Some([0, 0, 1, 1]), ..Selection::WHOLE };
    for selection in [part, Selection::WHOLE, Selection { reduce: 1, layers: 1, ..part }] {
        let Ok(image) = ImagePlan::new(&header.size, selection, Layout::Planar) else { continue };
        if header.estimate_index(image.wanted_tiles, MAX_MEMORY).is_err() {
            continue;
        }
        let (bytes, limits) = (&frame[..header.range.end], &WorkLimits::new(MAX_MEMORY));
        let request =
            crate::plan::TileRequest { bytes, image: &image, limits, allow_partial: true };
        let plan = |tile| stream.plan_tile(tile, &request, &mut Region::DISABLED.laps()).ok();
        for tile in image.tiles().filter_map(plan) {
            for (range, _) in Gather::of(&tile).pieces {
                assert!(bytes.get(range).is_some());
            }
        }
    }
}

pub fn dicom(file: &[u8]) {
    let Ok(frames) = Frames::read(file) else { return };
    for number in 0..frames.count(file).min(MAX_FRAMES) {
        match frames.frame(file, number) {
            Ok(frame) => assert!(frame.bytes(file).get(frame.codestream).is_some()),
            Err(error) => assert!(error.offset().is_none_or(|at| at <= file.len() as u64)),
        }
    }
    drop(frames.dicom.map(|dicom| dicom.presentation(file, false)));
}

pub fn ht_blocks(file: &[u8]) {
    blocks(file, BlockCoder::Classic);
}

pub fn classic_blocks(file: &[u8]) {
    blocks(file, BlockCoder::Ht);
}

/// Decodes to pixels. What decodes strictly must be the same when a partial image is allowed.
fn blocks(file: &[u8], left_out: BlockCoder) {
    thread_local! {
        static DECODERS: RefCell<[Decoder; 2]> = RefCell::new([false, true].map(|partial| {
            let options = DecoderOptions::default().backend(Backend::Cpu).threads(1);
            Decoder::new(options.max_memory(MAX_MEMORY).allow_partial(partial)).expect("the CPU is there")
        }));
    }
    let Ok(source) = Source::new(file) else { return };
    if source.info().is_ok_and(|info| info.block_coder != left_out) {
        DECODERS.with_borrow_mut(|[strict, lenient]| {
            let salvaged = lenient.decode(Request::from(&source));
            if let Ok(image) = strict.decode(file) {
                assert!(salvaged == Ok(image) && lenient.losses().is_empty());
            }
        });
    }
}
