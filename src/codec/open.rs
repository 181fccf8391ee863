//! From requests to planned work: first each image's headers, then its tiles.

use super::options::{DecoderOptions, Request};
use crate::codestream::{BlockCoder, Header, TileIndex};
use crate::container;
use crate::error::Result;
use crate::limits::WorkLimits;
use crate::plan::{ImagePlan, ImageWork, TilePlan};
use crate::profile::{Activity, Laps, Recorder};
use crate::workers::Workers;

const HEADERS_PER_THREAD: usize = 64;
/// The samples whose packet headers are worth waking a thread for.
const SAMPLES_PER_THREAD: u64 = 1 << 20;

/// An image whose main header has been read.
pub struct Opened<'a> {
    file: &'a [u8],
    header: Header,
    pub plan: ImagePlan,
    pub limits: WorkLimits,
}

impl<'a> Opened<'a> {
    fn new(request: Request<'a>, options: &DecoderOptions, laps: &mut Laps) -> Result<Self> {
        let header = Header::read(request.file, container::locate(request.file)?.codestream);
        laps.lap(Activity::Parse);
        let header = header?;
        let plan = ImagePlan::new(&header.size, request.selection, options.layout)?;
        let limits = WorkLimits::new(options.max_memory);
        limits.add_memory(plan.format.byte_len())?;
        laps.lap(Activity::Plan);
        Ok(Self { file: request.file, header, plan, limits })
    }

    fn plan_tile(&self, tile: usize, laps: &mut Laps) -> Result<TilePlan> {
        let index = TileIndex::read(
            self.file,
            &self.header,
            tile,
            self.plan.selection.layers,
            &self.limits,
        );
        laps.lap(Activity::Parse);
        let plan = TilePlan::new(index?, &self.plan);
        laps.lap(Activity::Plan);
        plan
    }

    /// Whether the main header speaks of Part 1 blocks. A tile's own header can still differ.
    pub fn announces_classic(&self) -> bool {
        self.header.params.components.iter().any(|each| each.style.block_coder() != BlockCoder::Ht)
    }

    pub fn samples(&self) -> u64 {
        self.plan.format.sample_count()
    }
}

pub fn open_all<'a>(
    requests: &[Request<'a>],
    options: &DecoderOptions,
    workers: &Workers,
    recorder: &mut Recorder,
) -> Vec<Result<Opened<'a>>> {
    recorder.region(|region| {
        workers.map(region, requests, HEADERS_PER_THREAD, |&request, laps| {
            Opened::new(request, options, laps)
        })
    })
}

pub fn plan_all<'a>(
    images: Vec<Opened<'a>>,
    workers: &Workers,
    recorder: &mut Recorder,
) -> Vec<Result<ImageWork<'a>>> {
    let tiles: Vec<_> =
        images.iter().flat_map(|image| image.plan.tiles().map(move |tile| (image, tile))).collect();
    let threads = 1 + images.iter().map(Opened::samples).sum::<u64>() / SAMPLES_PER_THREAD;
    let plans = recorder.region(|region| {
        let per_thread = tiles.len().div_ceil(threads as usize).clamp(1, HEADERS_PER_THREAD);
        workers.map(region, &tiles, per_thread, |&(image, tile), laps| image.plan_tile(tile, laps))
    });
    recorder.host(Activity::Plan, || {
        let mut plans = plans.into_iter();
        let work = |Opened { file, plan, .. }| {
            let mut own = plans.by_ref().take(plan.tiles().count());
            let tiles = own.by_ref().collect::<Result<_>>();
            own.for_each(drop);
            Ok(ImageWork { file, plan, tiles: tiles? })
        };
        images.into_iter().map(work).collect()
    })
}
