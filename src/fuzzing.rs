//! The entry points of the fuzz targets in `fuzz/`. Each treats arbitrary bytes as a file, and panics
//! only if htscope has a bug.

use std::cell::RefCell;

use crate::codestream::{Header, TileParts};
use crate::container::{self, Frames};
use crate::io::Input;
use crate::limits::WorkLimits;
use crate::plan::FileIndex;
use crate::plan::{Gather, ImagePlan, Selection};
use crate::profile::Region;
use crate::{
    Backend, BlockCoder, ByRange, Decoder, DecoderOptions, ErrorKind, Layout, Patch, Picture,
    ReadRanges, Request, Slide, SlideLevel, Source, inspect,
};

/// Larger images would only make each run slower.
const MAX_MEMORY: u64 = 1 << 20;
const MAX_FRAMES: u32 = 16;
const TRANSFER_SYNTAX: u32 = 0x0002_0010;
const ROWS: u32 = 0x0028_0010;
const NO_READ_FAILS: &str = "the file is in memory";

pub fn boxes(file: &[u8]) {
    if let Ok(located) = container::locate(file.into()) {
        assert!(file.get(located.codestream).is_some());
    }
    drop(container::colour_description(file.into()));
    drop(container::metadata_kinds(file.into()));
    drop(container::read_metadata(file.into()));
    drop(container::box_names(file.into()));
}

pub fn markers(file: &[u8]) {
    drop(inspect(file));
    drop(Source::for_one_pass(file).and_then(|source| source.contents()));
    let input = Input::from(file);
    let Ok(header) = Header::read_main(input, 0..file.len()) else { return };
    drop(header.estimate_index(header.size.tile_grid(), MAX_MEMORY));
    let walked = TileParts::walk(input, &header).expect(NO_READ_FAILS);
    let listed = TileParts::listed(input, &header).expect(NO_READ_FAILS);
    for tile in 0..header.size.tile_grid().area().min(64) as usize {
        let confirmed =
            listed.as_ref().and_then(|listed| listed.confirmed(input, tile).expect(NO_READ_FAILS));
        for part in confirmed.iter().chain(&[walked.of(tile)]).flat_map(|it| it.parts) {
            assert!(file.get(part.header..part.end).is_some());
        }
    }
}

/// Plans a region and then the whole image from the same cached index, without decoding anything.
pub fn packets(file: &[u8]) {
    let input = Input::from(file);
    let Ok(stream) = FileIndex::keeping(input).and_then(|index| index.stream(input, None)) else {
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
            crate::plan::TileRequest { file: input, image: &image, limits, allow_partial: true };
        let plan = |tile| stream.plan_tile(tile, &request, &mut Region::DISABLED.laps()).ok();
        for tile in image.tiles().filter_map(plan) {
            for (range, _) in Gather::of(&tile).unwrap_or_default().pieces {
                assert!(bytes.get(range).is_some());
            }
        }
    }
}

pub fn dicom(file: &[u8]) {
    drop(container::dicom_values(file, &[TRANSFER_SYNTAX, ROWS]));
    let Ok(frames) = Frames::read(file.into()) else { return };
    for number in 0..frames.count().min(MAX_FRAMES) {
        match frames.frame(file.into(), number) {
            Ok(frame) => assert!(frame.bytes(file).get(frame.codestream).is_some()),
            Err(error) => assert!(error.offset().is_none_or(|at| at <= file.len() as u64)),
        }
    }
    if let Some(dicom) = frames.dicom {
        drop(dicom.presentation(file.into(), false));
        drop(dicom.metadata_kinds(file.into()));
    }
}

/// Reads a corner of each level, from memory and by range.
pub fn slides(file: &[u8]) {
    thread_local! {
        static DECODER: RefCell<Decoder> = RefCell::new(Decoder::new(decoder_options()).expect("the CPU is there"));
    }
    let read = |slide: Slide| {
        let corner = |(number, level): (usize, &SlideLevel)| {
            let [width, height] = [level.width, level.height].map(|side| side.min(40));
            Patch::new(number, level.width - width, level.height - height, width, height)
        };
        let patches = slide.levels().iter().enumerate().take(4).map(corner);
        DECODER.with_borrow_mut(|decoder| slide.read(decoder, patches))
    };
    let Ok(whole) = Slide::new([file.to_vec()]).map(read) else { return };
    let by_range = ByRange::new(InRanges(file.to_vec())).and_then(|it| Slide::new([it])).map(read);
    for (one, other) in whole.iter().zip(by_range.expect("it opens from memory")) {
        assert!(one.is_err() || other.is_err() || *one == other);
    }
}

/// Re-codes DICOM of any transfer syntax, and splices the tiles of any other file.
#[cfg(feature = "migrate")]
pub fn migration(file: &[u8]) {
    use crate::{EncoderOptions, Migrator, TranscodeOptions, Transcoder};
    thread_local! {
        static CODECS: RefCell<(Migrator, Transcoder)> = {
            let encoding = EncoderOptions::default().backend(Backend::Cpu).threads(1);
            let transcoding = TranscodeOptions::default().backend(Backend::Cpu).threads(1);
            let migrator = Migrator::progressive(encoding.max_memory(MAX_MEMORY));
            let transcoder = Transcoder::new(transcoding.max_memory(MAX_MEMORY));
            RefCell::new(migrator.ok().zip(transcoder.ok()).expect("the CPU is there"))
        };
    }
    CODECS.with_borrow_mut(|(migrator, transcoder)| {
        if container::Meta::read(file).is_some() {
            if let Ok(output) = migrator.recode_batch([file]).remove(0) {
                assert!(inspect(&output.bytes).is_ok());
            }
        } else if let Ok(source) = Source::for_one_pass(file) {
            drop(transcoder.transcode_in_tiles(&source, None, std::io::Cursor::new(Vec::new())));
        }
    });
}

fn decoder_options() -> DecoderOptions {
    DecoderOptions::default().backend(Backend::Cpu).threads(1).max_memory(MAX_MEMORY)
}

pub fn ht_blocks(file: &[u8]) {
    blocks(file, BlockCoder::Classic);
}

pub fn classic_blocks(file: &[u8]) {
    blocks(file, BlockCoder::Ht);
}

/// A file in memory, to be read by range.
struct InRanges(Vec<u8>);

impl ReadRanges for InRanges {
    fn length(&self) -> std::io::Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn read_range(&self, offset: u64, buffer: &mut [u8]) -> std::io::Result<()> {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

/// Decodes to pixels. A file that decodes in strict mode must give the same image when partial images
/// are allowed. Reading by range must give the same result too, unless it exceeds the memory budget.
fn blocks(file: &[u8], left_out: BlockCoder) {
    thread_local! {
        static DECODERS: RefCell<[Decoder; 2]> = RefCell::new([false, true].map(|partial| {
            Decoder::new(decoder_options().allow_partial(partial)).expect("the CPU is there")
        }));
    }
    let Ok(source) = Source::new(file) else { return };
    if source.info().is_ok_and(|info| info.block_coder != left_out) {
        DECODERS.with_borrow_mut(|[strict, lenient]| {
            let salvaged = lenient.decode(Request::from(&source));
            let by_range = ByRange::new(InRanges(file.to_vec())).and_then(Source::new);
            let by_range = by_range.and_then(|source| lenient.decode(&source));
            let is_over_budget = by_range.as_ref().is_err_and(|why| why.kind() == ErrorKind::Limit);
            assert!(is_over_budget || by_range == salvaged);
            if let (Ok(image), Ok(presentation)) = (&salvaged, source.presentation(0))
                && let Ok(picture) = Picture::new(image, &presentation)
                && picture.format().byte_len() <= MAX_MEMORY
            {
                drop(picture.to_image());
            }
            if let Ok(image) = strict.decode(file) {
                assert!(salvaged == Ok(image) && lenient.losses().is_empty());
            }
        });
    }
}
