//! From requests to planned work: first each image's main header, then its tiles.

use std::sync::Arc;

use super::DecodeSettings;
use super::presenting::{Converter, PicturePlan};
use crate::backend::Session;
use crate::codestream::{Quirk, Quirks};
use crate::container::FrameBytes;
use crate::engine::Request;
use crate::engine::cutting::Cost;
use crate::engine::route::Work;
use crate::error::{Error, Result, Warning};
use crate::image::{Layout, Loss, Pitch, PixelFormat};
use crate::limits::{WorkLimits, check_memory};
use crate::plan::{ImagePlan, ImageWork, Selection, Stream, TileRequest};
use crate::profile::{Activity, Laps};

const HEADERS_PER_THREAD: usize = 32;
/// One more thread reads packet headers for each this many samples.
const SAMPLES_PER_THREAD: u64 = 1 << 20;
/// A codestream with more bytes than this for each sample is mostly padding or comments.
const MOST_BYTES_PER_SAMPLE: u64 = 4;

/// An image whose main header has been read. It borrows nothing, so its input can be owned.
#[derive(Clone)]
pub struct Opened {
    /// The index of its request in the call.
    pub number: usize,
    pub stream: Arc<Stream>,
    pub plan: ImagePlan,
    pub picture: Option<Arc<PicturePlan>>,
    pub cost: Cost,
    /// What is wrong between its tile-parts, if a partial image is allowed.
    damage: Option<Error>,
    /// The irregularities that were found in its tile-parts.
    quirks: Quirks,
    /// About how many bytes of Part 1 blocks are wanted, going by the main header alone.
    classic_bytes: u64,
}

/// An image to plan for a lane.
pub struct Planning<'a, 'b> {
    pub image: &'b Opened,
    pub request: Request<'a>,
    /// The pitch of the memory that the lane will write.
    pub pitch: Pitch,
}

impl DecodeSettings {
    /// The format that decoding would give, from the headers alone.
    pub fn format_of(&self, request: Request) -> Result<PixelFormat> {
        let (plan, picture) = self.plans(request, &*request.stream()?)?;
        Ok(picture.map_or(plan.format, |picture| picture.format.clone()))
    }

    fn plans(
        &self,
        request: Request,
        stream: &Stream,
    ) -> Result<(ImagePlan, Option<Arc<PicturePlan>>)> {
        let (size, layout) = (&stream.header.size, request.layout.unwrap_or(self.layout));
        let Some(presenter) = request.presenter.or(self.presenter) else {
            return Ok((ImagePlan::new(size, request.selection, layout)?, None));
        };
        let picture = presenter.plan(request, stream, layout)?;
        let layout = if picture.converter.is_some() { Layout::Planar } else { layout };
        Ok((ImagePlan::new(size, picture.selection, layout)?, Some(Arc::new(picture))))
    }
}

impl Opened {
    fn new(
        number: usize,
        request: Request,
        settings: &DecodeSettings,
        laps: &mut Laps,
    ) -> Result<Self> {
        let stream = request.stream();
        laps.lap(Activity::Parse);
        let stream = stream?;
        let header = &stream.header;
        let (plan, picture) = settings.plans(request, &stream)?;
        let converted = picture.as_ref().filter(|it| it.converter.is_some());
        let converted_bytes = converted.map_or(0, |picture| picture.format.byte_len());
        check_memory(plan.format.byte_len().saturating_add(converted_bytes), settings.max_memory)?;
        let index_bytes = header.estimate_index(plan.wanted_tiles, settings.max_memory)?;
        laps.lap(Activity::Plan);
        let parts = stream.tile_parts(request.file, plan.selection)?;
        let (damage, quirks) = (parts.damage.clone(), parts.quirks);
        laps.lap(Activity::Parse);
        let wanted_share = f64::from(plan.format.width) * f64::from(plan.format.height)
            / header.size.image.area() as f64;
        let classic_bytes = (header.range.len() as f64 * wanted_share) as u64;
        let classic_bytes = if header.announces_classic() { classic_bytes } else { 0 };
        let cost = Cost { samples: plan.format.weighted_sample_count(), more_bytes: index_bytes };
        match damage {
            Some(damage) if !settings.allow_partial => Err(stream.frame.in_file(damage)),
            damage => {
                Ok(Self { number, stream, plan, picture, cost, damage, quirks, classic_bytes })
            }
        }
    }

    /// The format of the image that the caller gets.
    pub fn format(&self) -> &PixelFormat {
        self.picture.as_ref().map_or(&self.plan.format, |picture| &picture.format)
    }

    pub fn converter(&self) -> Option<&Converter> {
        self.picture.as_ref()?.converter.as_ref()
    }

    pub fn work(&self) -> Work {
        Work { samples: self.cost.samples, classic_bytes: self.classic_bytes }
    }

    /// Its frame, if that is in memory and nearly all of it will be needed.
    pub fn needed_whole<'a>(&self, request: Request<'a>) -> Option<FrameBytes<'a>> {
        let frame = self.stream.frame.bytes(request.file.as_slice()?);
        let is_dense =
            frame.len() as u64 <= self.cost.samples.saturating_mul(MOST_BYTES_PER_SAMPLE);
        (request.selection == Selection::WHOLE && is_dense).then_some(frame)
    }

    pub fn warnings(&self, work: &ImageWork) -> Vec<Warning> {
        let of_picture = self.picture.iter().flat_map(|picture| picture.warnings.iter().cloned());
        self.stream
            .quirks(self.quirks, &work.tiles)
            .iter()
            .map(Quirk::warning)
            .chain(of_picture)
            .collect()
    }

    pub fn loss(&self, work: &ImageWork) -> Option<Box<Loss>> {
        let shortfalls = || work.tiles.iter().filter_map(|tile| tile.shortfall.as_deref());
        let cause = self.damage.as_ref().or(shortfalls().map(|tile| &tile.cause).next())?;
        Some(Box::new(Loss {
            image: self.number,
            cause: self.stream.frame.in_file(cause.clone()),
            tiles: work.tiles.len() as u64,
            damaged_tiles: shortfalls().count() as u64,
            incomplete_precincts: shortfalls().map(|tile| tile.precincts).sum(),
            dropped_blocks: shortfalls().map(|tile| tile.blocks).sum(),
        }))
    }
}

/// Opens the requests that have these numbers.
pub fn open_all<'a>(
    numbers: &[usize],
    request: impl Fn(usize) -> Request<'a> + Sync,
    settings: &DecodeSettings,
    Session { workers, recorder }: &mut Session,
) -> Vec<Result<Opened>> {
    recorder.region_of(Activity::Parse, |region| {
        workers.map(region, numbers, HEADERS_PER_THREAD, |&number, laps| {
            workers.go_on().and_then(|()| Opened::new(number, request(number), settings, laps))
        })
    })
}

/// Plans the tiles of each image. The lane needs `working_bytes` for each sample, which count towards
/// the image's budget.
pub fn plan_all<'a>(
    images: &[Planning<'a, '_>],
    settings: &DecodeSettings,
    working_bytes: u64,
    Session { workers, recorder }: &mut Session,
) -> Vec<Result<ImageWork<'a>>> {
    let samples: u64 = images.iter().map(|it| it.image.cost.samples).sum();
    let threads = (1 + samples / SAMPLES_PER_THREAD) as usize;
    let per_thread = images.len().div_ceil(threads).clamp(1, HEADERS_PER_THREAD);
    recorder.region_of(Activity::Plan, |region| {
        workers.map(region, images, per_thread, |&Planning { image, request, pitch }, laps| {
            let (stream, file) = (&image.stream, request.file);
            let (plan, limits) =
                (image.plan.clone().with_pitch(pitch), WorkLimits::new(settings.max_memory));
            limits.add_memory(plan.format.byte_len())?;
            limits.add_memory(image.cost.samples.saturating_mul(working_bytes))?;
            stream.read_ahead(file, &plan)?;
            let tile_request = TileRequest {
                file,
                image: &plan,
                limits: &limits,
                allow_partial: settings.allow_partial,
            };
            let plan_tile = |tile, laps: &mut Laps| {
                workers.go_on().and_then(|()| stream.plan_tile(tile, &tile_request, laps))
            };
            let tiles: Result<Vec<_>> = if plan.wanted_tiles.area() == 1 {
                plan.tiles().map(|tile| plan_tile(tile, laps)).collect()
            } else {
                let numbers = Vec::from_iter(plan.tiles());
                let threads = (1 + image.cost.samples / SAMPLES_PER_THREAD) as usize;
                let per_thread = numbers.len().div_ceil(threads).clamp(1, HEADERS_PER_THREAD);
                workers.try_map(region, &numbers, per_thread, |&it, laps| plan_tile(it, laps))
            };
            let work =
                tiles.and_then(|tiles| ImageWork::new(file, &stream.frame, plan, tiles, &limits));
            laps.lap(Activity::Plan);
            work.map_err(|error| stream.frame.in_file(error))
        })
    })
}

/// Plans one request on the calling thread, and lets `look` inspect its blocks.
pub fn plan_alone<R>(
    request: Request,
    settings: &DecodeSettings,
    session: &mut Session,
    look: impl FnOnce(&ImageWork) -> R,
) -> Result<R> {
    let image = &open_all(&[0], |_| request, settings, session).remove(0)?;
    let planning = Planning { image, request, pitch: Pitch::PACKED };
    plan_all(&[planning], settings, 0, session).remove(0).map(|work| look(&work))
}
