//! Transcodes a file that is too large to hold, a few tiles at a time.

use std::io::{Seek, Write};

use super::Transcoded;
use super::notice::Notice;
use super::wrapping::unwritable_container;
use crate::codestream::{Rect, Size, Splicer, TileParts};
use crate::container::{self, ContainerKind};
use crate::error::{Error, Result, Setting, Warning};
use crate::image::Layout;
use crate::io::{Gather, Input};
use crate::limits::check_memory;
use crate::memory;
use crate::plan::{COPIES_OF_OUTPUT, ImagePlan, RecodeRequest, Selection, Stream};

/// The tiles of one call are limited to the budget divided by this, both in coded bytes and in samples.
const CALLS_IN_BUDGET: u64 = 24;
/// Larger calls are no faster.
const AMPLE_SAMPLES: u64 = 256 << 20;
const EOC: [u8; 2] = [0xFF, 0xD9];

/// `recode` is given a codestream that holds only the tiles which its request names.
pub fn transcode_in_tiles(
    file: Input,
    stream: &Stream,
    request: &RecodeRequest,
    wanted: Option<ContainerKind>,
    out: impl Write + Seek,
    mut recode: impl FnMut(&[u8], &RecodeRequest) -> Result<Transcoded>,
) -> Result<Vec<Warning>> {
    let (header, size) = (&stream.header, &stream.header.size);
    if stream.frame.kind == ContainerKind::Dicom || !header.packed_headers.is_empty() {
        let what = "transcoding DICOM, or a codestream with PPM markers, tile by tile";
        return Err(Error::unsupported(what, ("raise ", Setting::MaxMemory)));
    }
    let parts = stream.tile_parts(file, Selection::WHOLE)?;
    if let Some(damage) = &parts.damage {
        return Err(damage.clone());
    }
    let (boxes, mut notices) = boxes_for(file, stream, wanted, request.max_memory)?;
    notices.extend(stream.quirks(parts.quirks, &[]).iter().map(Notice::OfInput));
    let mut warnings = Vec::from_iter(notices.into_iter().map(Notice::warning));
    let mut splicer = Splicer::new(out, size.clone(), boxes)?;
    while let Some(tiles) = next_tiles(size, parts, splicer.next_tile(), request.max_memory) {
        let ranges = Gather::merging(parts.excerpt(header, tiles), 0);
        check_memory((1 + COPIES_OF_OUTPUT) * ranges.len as u64, request.max_memory)?;
        let mut excerpt = file.gather(&ranges)?;
        // Without an EOC marker, empty packets at the end would look like an unfinished download.
        if !excerpt.ends_with(&EOC) {
            memory::append(&mut excerpt, &EOC)?;
        }
        let request = RecodeRequest { tiles: Some(tiles), ..request.clone() };
        let recoded = recode(&excerpt, &request).map_err(|error| match error.offset() {
            Some(place) => error.at(ranges.file_offset(place) as usize),
            None => error,
        })?;
        splicer.add(&recoded.bytes)?;
        for warning in recoded.warnings {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
    }
    splicer.finish().map(|()| warnings)
}

/// The tiles for the next call: as many as fit, starting at `first` and staying within its row.
fn next_tiles(size: &Size, parts: &TileParts, first: usize, max_memory: u64) -> Option<Rect> {
    let (across, most) =
        (size.tile_grid().width(), (max_memory / CALLS_IN_BUDGET).min(AMPLE_SAMPLES));
    let (x0, y0) = (first as u32 % across, first as u32 / across);
    if y0 >= size.tile_grid().height() {
        return None;
    }
    let costs = (first..first + (across - x0) as usize).scan(0u64, |sum, tile| {
        let cost = size.samples_in(size.tile_area(tile)).max(parts.of(tile).byte_len());
        *sum = sum.saturating_add(cost);
        Some(*sum)
    });
    let count = costs.take_while(|&sum| sum <= most).count().max(1);
    Some(Rect { x0, y0, x1: x0 + count as u32, y1: y0 + 1 })
}

/// The boxes to write before the codestream, if any, and notices of what is lost from the input's
/// boxes.
fn boxes_for(
    file: Input,
    stream: &Stream,
    wanted: Option<ContainerKind>,
    max_memory: u64,
) -> Result<(Option<Vec<u8>>, Vec<Notice>)> {
    match (stream.frame.kind != ContainerKind::Codestream, wanted) {
        (false, None | Some(ContainerKind::Codestream)) => Ok((None, Vec::new())),
        (true, Some(ContainerKind::Codestream)) => Ok((None, vec![Notice::BoxesDropped])),
        (false, Some(ContainerKind::Jph)) => {
            let plan = ImagePlan::new(&stream.header.size, Selection::WHOLE, Layout::Planar)?;
            Ok((Some(container::guessed_jph_head(&plan.format)), Vec::new()))
        }
        (true, None | Some(ContainerKind::Jph)) => {
            if stream.frame.has_further_codestreams {
                let what = "transcoding a file of several codestreams tile by tile";
                return Err(Error::unsupported(what, ("raise ", Setting::MaxMemory)));
            }
            check_memory(2 * (file.len() - stream.header.range.len()) as u64, max_memory)?;
            let head = container::reboxed_head(file)?;
            let notices = [
                (head.had_index, Notice::IndexDropped),
                (head.had_trailer, Notice::TrailerDropped),
            ];
            let notices =
                notices.into_iter().filter_map(|(applies, notice)| applies.then_some(notice));
            Ok((Some(head.boxes), notices.collect()))
        }
        (_, Some(_)) => Err(unwritable_container()),
    }
}
