//! From requests to planned work: first each image's headers, then its tiles.

use std::sync::Arc;

use super::options::{DecoderOptions, Request};
use crate::codestream::BlockCoder;
use crate::error::{Error, Result};
use crate::io::Input;
use crate::limits::WorkLimits;
use crate::plan::{ImagePlan, ImageWork, TilePlan};
use crate::plan::{Stream, TileRequest};
use crate::profile::{Activity, Laps, Recorder};
use crate::runtime::Workers;

const HEADERS_PER_THREAD: usize = 64;
/// The samples whose packet headers are worth waking a thread for.
const SAMPLES_PER_THREAD: u64 = 1 << 20;

/// An image whose main header has been read. Errors from here on count from the start of its frame.
pub struct Opened<'a> {
    file: Input<'a>,
    stream: Arc<Stream>,
    pub plan: ImagePlan,
    pub limits: WorkLimits,
    /// The least that the index and the job tables of its tiles take.
    pub index_bytes: u64,
    /// What is wrong between its tile-parts, if a partial image is allowed.
    pub damage: Option<Error>,
    /// Whether the main header speaks of Part 1 blocks. A tile's own header can still differ.
    pub announces_classic: bool,
    allow_partial: bool,
    samples: u64,
}

/// With its place among the call's requests.
pub type Numbered<'a> = (usize, Opened<'a>);

pub struct Planned<'a> {
    pub number: usize,
    pub stream: Arc<Stream>,
    pub work: Result<ImageWork<'a>>,
}

impl<'a> Opened<'a> {
    fn new(request: Request<'a>, options: &DecoderOptions, laps: &mut Laps) -> Result<Self> {
        let stream = request.stream();
        laps.lap(Activity::Parse);
        let (stream, allow_partial) = (stream?, options.allow_partial);
        let (header, file) = (&stream.header, request.file);
        let plan = ImagePlan::new(&header.size, request.selection, options.layout)?;
        let limits = WorkLimits::new(options.common.max_memory);
        limits.add_memory(plan.format.byte_len())?;
        let index_bytes = header.estimate_index(plan.wanted_tiles, options.common.max_memory)?;
        laps.lap(Activity::Plan);
        let damage = stream.tile_parts(file, plan.selection)?.damage.clone();
        laps.lap(Activity::Parse);
        let announces_classic =
            header.params.components.iter().any(|each| each.style.block_coder() != BlockCoder::Ht);
        match damage {
            Some(damage) if !allow_partial => Err(stream.frame.in_file(damage)),
            damage => Ok(Self {
                samples: plan.format.sample_count(),
                announces_classic,
                file,
                stream,
                plan,
                limits,
                index_bytes,
                damage,
                allow_partial,
            }),
        }
    }

    fn plan_tile(&self, tile: usize, laps: &mut Laps) -> Result<TilePlan> {
        let Self { plan: image, limits, allow_partial, .. } = self;
        let request = TileRequest { file: self.file, image, limits, allow_partial: *allow_partial };
        self.stream.plan_tile(tile, &request, laps)
    }

    pub fn samples(&self) -> u64 {
        self.samples
    }
}

pub fn open_all<'a>(
    requests: &[Request<'a>],
    options: &DecoderOptions,
    workers: &Workers,
    recorder: &mut Recorder,
) -> Vec<Result<Opened<'a>>> {
    recorder.region_of(Activity::Parse, |region| {
        workers.map(region, requests, HEADERS_PER_THREAD, |&request, laps| {
            Opened::new(request, options, laps)
        })
    })
}

pub fn plan_all<'a>(
    images: Vec<Numbered<'a>>,
    workers: &Workers,
    recorder: &mut Recorder,
) -> Vec<Planned<'a>> {
    let tiles: Vec<_> = images
        .iter()
        .flat_map(|(_, image)| image.plan.tiles().map(move |tile| (image, tile)))
        .collect();
    let threads =
        1 + images.iter().map(|(_, image)| image.samples).sum::<u64>() / SAMPLES_PER_THREAD;
    let plans = recorder.region_of(Activity::Plan, |region| {
        let per_thread = tiles.len().div_ceil(threads as usize).clamp(1, HEADERS_PER_THREAD);
        // The list is made here, since for most images it is the whole.
        let plan =
            |&(image, tile): &(&Opened, _), laps: &mut Laps| Ok(vec![image.plan_tile(tile, laps)?]);
        workers.map(region, &tiles, per_thread, plan)
    });
    recorder.host(Activity::Plan, || {
        let mut plans = plans.into_iter();
        let work = |(number, Opened { file, stream, plan, limits, .. })| {
            let own = plans.by_ref().take(plan.wanted_tiles.area() as usize);
            let joined = own.reduce(|first: Result<Vec<_>>, next| {
                let mut tiles = first?;
                tiles.extend(next?);
                Ok(tiles)
            });
            let work = joined
                .unwrap_or(Ok(Vec::new()))
                .and_then(|tiles| ImageWork::new(file, &stream.frame, plan, tiles, &limits));
            Planned { number, stream, work }
        };
        images.into_iter().map(work).collect()
    })
}
