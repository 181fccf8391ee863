//! Decodes the tiles that patches need, and puts the patches together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::tiles::Place;
use super::{Patch, Slide};
use crate::codec::{BatchLimits, Decoder};
use crate::codestream::Rect;
use crate::container::FrameBytes;
use crate::engine::Request;
use crate::error::{Error, ErrorKind, Result, Setting, Warning, WarningKind};
use crate::image::{Image, Layout, Pitch, PixelFormat};
use crate::io::Gather;
use crate::limits::check_memory;
use crate::memory;
use crate::picture::Depth;
use crate::plan::wanted_area;
use crate::profile::{JobProfile, JobSpan, JobStage, Region};
use crate::runtime::lock;

const HALF_FLOAT_ONE: u32 = 0x3C00;

/// The limits on the number of tiles in a batch, and on their bytes.
const MOST_TILES: usize = 1 << 13;
const MOST_BYTES: u64 = 512 << 20;
const TILES_PER_THREAD: usize = 8;
/// About how much bookkeeping memory each tile of a patch needs.
const BYTES_PER_USE: u64 = 256;

/// One tile, and what is wanted of it. Areas are in the pixels of its level.
struct Need {
    level: usize,
    tile: u64,
    corner: [u32; 2],
    area: Rect,
    /// The numbers of the patches that reach into it.
    users: Vec<usize>,
}

/// A patch that is being assembled.
struct Canvas {
    area: Rect,
    /// `None` until its first tile has shown the format.
    image: Result<Option<Image>>,
    /// The areas for which the slide has no tile.
    gaps: Vec<Rect>,
}

pub fn read(slide: &Slide, decoder: &mut Decoder, patches: &[Patch]) -> Vec<Result<Image>> {
    let (max_memory, mut needs) = (decoder.common().max_memory, BTreeMap::new());
    let canvases = Vec::from_iter(patches.iter().enumerate().map(|(number, patch)| {
        let area = add_needs(slide, number, patch, max_memory, &mut needs);
        Mutex::new(Canvas {
            area: area.clone().unwrap_or_default(),
            image: area.map(|_| None),
            gaps: Vec::new(),
        })
    }));
    // A tile's file and its pixels are each about this size at most.
    let sized = needs.into_values().map(|need: Need| {
        let [width, height] = slide.tiles[need.level].tile_size;
        (need, (u64::from(width) * u64::from(height)).saturating_mul(slide.facts.pixel.byte_len()))
    });
    let limits = BatchLimits::new(max_memory.min(4 * MOST_BYTES), MOST_TILES.try_into().ok());
    let mut reports = Vec::new();
    for needs in limits.group(sized) {
        paint(slide, decoder, &needs, &canvases);
        reports.append(&mut decoder.reports);
    }
    decoder.reports = reports;
    let blank = PixelFormat { layout: decoder.layout(), ..slide.facts.pixel.clone() };
    let finished = canvases.into_iter().enumerate().map(|(number, canvas)| {
        canvas.into_inner().unwrap_or_else(PoisonError::into_inner).finish(number, &blank)
    });
    finished.collect()
}

/// Adds the tiles that a patch needs to `needs`, and returns the patch's area.
fn add_needs(
    slide: &Slide,
    number: usize,
    patch: &Patch,
    max_memory: u64,
    needs: &mut BTreeMap<(usize, u64), Need>,
) -> Result<Rect> {
    let Patch { level, region } = *patch;
    let tiles = slide.tiles.get(level).ok_or_else(|| {
        let cause =
            format!("there is no level {level}: the slide's last is {}", slide.tiles.len() - 1);
        Error::invalid(cause, ("lower ", Setting::Level, ", which counts from 0"))
    })?;
    let ([x1, y1], [width, height]) = (tiles.size, tiles.tile_size);
    let area = wanted_area(Rect { x0: 0, y0: 0, x1, y1 }, Some(region))?;
    let cells = Rect {
        x0: area.x0 / width,
        y0: area.y0 / height,
        x1: area.x1.div_ceil(width),
        y1: area.y1.div_ceil(height),
    };
    let bytes = area.area().saturating_mul(slide.facts.pixel.byte_len());
    check_memory(bytes.max(cells.area().saturating_mul(BYTES_PER_USE)), max_memory)?;
    memory::expect(cells.area() * BYTES_PER_USE)?;
    for [column, row] in cells.points() {
        let (tile, corner @ [x0, y0]) =
            (u64::from(row) * tiles.grid()[0] + u64::from(column), [column * width, row * height]);
        let own = Rect { x0, y0, x1: x0.saturating_add(width), y1: y0.saturating_add(height) }
            .intersect(area);
        let need = needs.entry((level, tile)).or_insert(Need {
            level,
            tile,
            corner,
            area: own,
            users: Vec::new(),
        });
        need.area = need.area.enclosing(own);
        need.users.push(number);
    }
    Ok(area)
}

/// Decodes these tiles as one batch.
fn paint(slide: &Slide, decoder: &mut Decoder, needs: &[Need], canvases: &[Mutex<Canvas>]) {
    let reading = JobSpan::in_current_job(JobStage::Read);
    let fetched = Fetched::new(slide, needs);
    let files = Vec::from_iter(
        fetched.places.iter().map(|place| fetched.tile(place.as_ref().map_err(Clone::clone)?)),
    );
    drop(reading);
    let requests = needs.iter().zip(&files).filter_map(|(need, file)| {
        let (Need { area, corner: [x, y], .. }, file) = (need, file.as_ref().ok()?.as_ref()?);
        let mut request =
            Request::new(file).region(area.x0 - x, area.y0 - y, area.width(), area.height());
        request.presenter = Some(&slide.tiles[need.level]);
        Some(slide.label.as_ref().map_or(request, |label| request.label(label)))
    });
    let mut images = decoder.decode_batch(requests).into_iter();

    let _converting = JobSpan::in_current_job(JobStage::Convert);
    let tiles = Vec::from_iter(needs.iter().zip(&fetched.places).zip(files).map(
        |((need, place), file)| {
            let mut decoded = |place: &Place| {
                images.next().expect("each request has a result").map_err(|it| place.in_file(it))
            };
            let image =
                file.and_then(|file| file.and(place.as_ref().ok()).map(&mut decoded).transpose());
            (
                need,
                image.map_err(|error| {
                    error.prefixed(&format!("tile {} of level {}: ", need.tile, need.level))
                }),
            )
        },
    ));
    decoder.workers().map(&Region::DISABLED, &tiles, TILES_PER_THREAD, |(need, tile), _| {
        for &user in &need.users {
            lock(&canvases[user]).add(need.area, tile);
        }
    });
    for image in tiles.into_iter().filter_map(|(_, tile)| tile.ok()?) {
        decoder.recycle(image);
    }
}

/// The bytes of a batch's tiles.
struct Fetched<'a> {
    /// Where each tile is.
    places: Vec<Result<Place>>,
    /// For each of the slide's files, either the whole file or the gathered ranges end to end.
    files: Vec<Result<(FrameBytes<'a>, Option<Gather>)>>,
}

impl<'a> Fetched<'a> {
    /// A file that is read by range needs two calls: one for the tiles' locations, and one for the
    /// tiles.
    fn new(slide: &'a Slide, needs: &[Need]) -> Self {
        let mut looks = vec![Vec::new(); slide.files.len()];
        for need in needs {
            let (file, ranges) = slide.tiles[need.level].needed_to_place(need.tile);
            looks[file].extend(
                ranges.into_iter().filter(|it| it.end <= slide.files[file].as_input().len()),
            );
        }
        let expected = Vec::from_iter(
            slide.files.iter().zip(looks).map(|(file, it)| file.as_input().expect(sorted(it))),
        );
        let places = Vec::from_iter(needs.iter().map(|need| {
            let tiles = &slide.tiles[need.level];
            expected[tiles.needed_to_place(need.tile).0].clone()?;
            tiles.place(&slide.files, need.tile)
        }));
        let files =
            slide.files.iter().map(|file| file.as_input()).enumerate().map(|(number, file)| {
                if let Some(bytes) = file.as_slice() {
                    return Ok((FrameBytes::InFile(bytes), None));
                }
                let own = places.iter().flatten().filter(|place| place.file == number);
                let ranges =
                    file.cover(sorted(own.flat_map(|place| place.ranges.clone()).collect()));
                // A remote source counts its own traffic, which is more than these bytes.
                if file.remoteness().is_none() {
                    JobProfile::current().count_bytes(ranges.len as u64, 0);
                }
                Ok((FrameBytes::Joined(file.gather(&ranges)?.into()), Some(ranges)))
            });
        Self { files: files.collect(), places }
    }

    /// `None` for a tile that the slide leaves out.
    fn tile(&self, place: &Place) -> Result<Option<FrameBytes<'_>>> {
        let (bytes, gathered) = self.files[place.file].as_ref().map_err(Clone::clone)?;
        let piece = |range: &Range<usize>| {
            let start =
                gathered.as_ref().map_or(range.start, |it| it.locate(range.start as u64) as usize);
            &bytes[start..][..range.len()]
        };
        Ok(match &place.ranges[..] {
            [] => None,
            [only] => Some(FrameBytes::InFile(piece(only))),
            several => {
                let mut joined = Vec::new();
                several.iter().try_for_each(|range| memory::append(&mut joined, piece(range)))?;
                Some(FrameBytes::Joined(joined.into()))
            }
        })
    }
}

fn sorted(mut ranges: Vec<Range<usize>>) -> impl Iterator<Item = Range<usize>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.into_iter()
}

impl Place {
    /// Turns an error's offset in the tile into one in its file.
    fn in_file(&self, error: Error) -> Error {
        match error.offset() {
            _ if error.kind() == ErrorKind::UnknownFormat => {
                Error::corrupt(self.ranges[0].start, "it holds no JPEG 2000")
            }
            Some(offset) => {
                error.at(Gather::merging(self.ranges.clone(), 0).file_offset(offset) as usize)
            }
            None => error,
        }
    }
}

impl Canvas {
    /// `area` is what was decoded of the tile.
    fn add(&mut self, area: Rect, tile: &Result<Option<Image>>) {
        let Ok(image) = &mut self.image else { return };
        let outcome = match tile {
            Ok(Some(tile)) => paste(tile, area, image, self.area),
            Ok(None) => memory::push(&mut self.gaps, area.intersect(self.area)),
            Err(error) => Err(error.clone()),
        };
        if let Err(error) = outcome {
            self.image = Err(error);
        }
    }

    /// Fills the gaps and returns the patch. A patch without any tile takes its format from `blank`.
    fn finish(self, number: usize, blank: &PixelFormat) -> Result<Image> {
        let mut image = self.image?.map_or_else(|| image_like(blank, self.area), Ok)?;
        if let Some(loss) = &mut image.loss {
            loss.image = number;
        }
        for &gap in &self.gaps {
            let mut filling = image_like(image.format(), gap)?;
            let first = filling.format().components[0];
            if filling.format().components.len() >= 3 {
                let white = match (first.float, filling.format().bytes_per_sample()) {
                    (false, _) => Depth::of(&first).highest() as u32,
                    (true, 2) => HALF_FLOAT_ONE,
                    (true, _) => 1f32.to_bits(),
                };
                match filling.format().bytes_per_sample() {
                    1 => filling.as_bytes_mut().fill(white as u8),
                    2 => {
                        filling.as_bytes_mut().as_chunks_mut().0.fill((white as u16).to_ne_bytes())
                    }
                    _ => filling.as_bytes_mut().as_chunks_mut().0.fill(white.to_ne_bytes()),
                }
            }
            copy_overlap(&filling, gap, &mut image, self.area);
        }
        if !self.gaps.is_empty() {
            image.warnings.push(Warning::new(
                WarningKind::Assumed,
                "the slide has no tile for a part of the patch, which was left blank",
            ));
        }
        Ok(image)
    }
}

fn image_like(format: &PixelFormat, area: Rect) -> Result<Image> {
    Image::new(format.resized([area.width(), area.height()], [0, 0]))
}

fn paste(tile: &Image, tile_area: Rect, patch: &mut Option<Image>, area: Rect) -> Result<()> {
    let patch = match patch {
        Some(patch) => patch,
        empty => empty.insert(image_like(tile.format(), area)?),
    };
    let size = [tile_area.width(), tile_area.height()];
    if patch.format().resized(size, tile.format().origin) != *tile.format() {
        let cause = "the file is damaged: the slide's tiles differ in their channels";
        return Err(Error::new(ErrorKind::Corrupt, cause, "get an intact copy"));
    }
    copy_overlap(tile, tile_area, patch, area);
    patch.loss = patch.loss.take().or_else(|| tile.loss.clone());
    for warning in &tile.warnings {
        if !patch.warnings.contains(warning) {
            patch.warnings.push(warning.clone());
        }
    }
    Ok(())
}

/// Copies the overlap of two images. They have the same layout, and cover these areas of the same
/// level.
fn copy_overlap(source: &Image, source_area: Rect, target: &mut Image, target_area: Rect) {
    let (format, overlap) = (target.format().clone(), source_area.intersect(target_area));
    let channels = if format.layout == Layout::Interleaved { format.components.len() } else { 1 };
    let pixel_bytes = channels * format.bytes_per_sample();
    let length = overlap.width() as usize * pixel_bytes;
    for (from, to) in Pitch::PACKED.planes(source.format()).zip(Pitch::PACKED.planes(&format)) {
        for y in overlap.rows() {
            let from = from.start + source_area.index_of([overlap.x0, y]) * pixel_bytes;
            let to = to.start + target_area.index_of([overlap.x0, y]) * pixel_bytes;
            target.as_bytes_mut()[to..][..length]
                .copy_from_slice(&source.as_bytes()[from..][..length]);
        }
    }
}
