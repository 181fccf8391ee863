//! Takes one group of images through an encoding lane.

use std::borrow::Cow;
use std::sync::Arc;

use super::headers::lay_out_files;
use super::{EncodeEngine, EncodeJob, Written, warnings};
use crate::backend::{EncodeLane, Session, Workspace};
use crate::codestream::Assembly;
use crate::engine::job::Seat;
use crate::error::Result;
use crate::image::{PixelFormat, Pixels, Plane, check_format};
use crate::plan::rate::Steps;
use crate::plan::{EncodeFault, EncodePlan, EncodeWork, Goal};
use crate::profile::{Activity, Laps};
use crate::runtime::lock;

const PLANS_PER_THREAD: usize = 16;

/// The images that are in one workspace of a lane.
pub struct Batch<'a> {
    pub space: Workspace,
    pub numbers: Vec<usize>,
    pub work: Vec<EncodeWork<'a>>,
    /// The file layout of each image that is to be written, once its blocks are coded.
    pub files: Vec<Option<Assembly>>,
}

/// Consecutive images that are laid out alike, and so share their plan.
pub struct Series<'a> {
    numbers: &'a [usize],
    planes: Vec<Plane>,
    plan: Arc<EncodePlan>,
}

/// A plan, and what it was made for.
pub struct KeptPlan {
    format: PixelFormat,
    is_ycc: bool,
    steps: Steps,
    plan: Arc<EncodePlan>,
}

impl EncodeEngine {
    fn plan(&self, Pixels { format, ycc, .. }: &Pixels, steps: Steps) -> Result<Arc<EncodePlan>> {
        if let Some(last) = &*lock(&self.last_plan)
            && (&last.format, last.is_ycc, last.steps) == (format, *ycc, steps)
        {
            return Ok(last.plan.clone());
        }
        check_format(format)?;
        let (structure, goal) = (&self.settings.structure, self.settings.quantiser.goal());
        let plan = EncodePlan::new(format, *ycc, structure, &steps, goal, self.fleet.max_memory)?;
        let (format, plan) = (PixelFormat::clone(format), Arc::new(plan));
        let _older = lock(&self.last_plan).replace(KeptPlan {
            format,
            is_ycc: *ycc,
            steps,
            plan: plan.clone(),
        });
        Ok(plan)
    }
}

impl EncodeJob<'_> {
    pub(super) async fn encode(
        &self,
        numbers: &[usize],
        steps: Steps,
        seat: &mut Seat<dyn EncodeLane>,
    ) -> Result<()> {
        let series = self.plan(numbers, steps, &mut seat.session);
        let mut batch = self.batch(&series, Workspace::Main);
        if batch.work.is_empty() {
            return Ok(());
        }
        seat.lane.start(batch.space, &batch.work, Goal::Code, &mut seat.session)?;
        self.lay_out(&mut batch, seat).await?;
        self.write(batch, seat).await
    }

    /// Plans each run of similar images. An image that cannot be planned gets its error as its result.
    pub(super) fn plan<'b>(
        &self,
        numbers: &'b [usize],
        steps: Steps,
        Session { workers, recorder }: &mut Session,
    ) -> Vec<Series<'b>> {
        let plan = |&numbers: &&'b [usize], laps: &mut Laps| {
            let first = &self.images[numbers[0]];
            let series = match self.engine.plan(first, steps) {
                Ok(plan) => Some(Series { numbers, planes: first.planes(), plan }),
                Err(error) => {
                    numbers.iter().for_each(|&number| self.settle(number, Err(error.clone())));
                    None
                }
            };
            laps.lap(Activity::Plan);
            series
        };
        recorder.region_of(Activity::Plan, |region| {
            let runs = numbers.chunk_by(|&a, &b| self.images[a].is_laid_out_like(&self.images[b]));
            workers
                .map(region, &Vec::from_iter(runs), PLANS_PER_THREAD, plan)
                .into_iter()
                .flatten()
                .collect()
        })
    }

    pub(super) fn batch<'b>(&'b self, all: &'b [Series], space: Workspace) -> Batch<'b> {
        let images = all.iter().flat_map(|Series { numbers, planes, plan }| {
            numbers.iter().map(move |&number| {
                let (pixels, plan) = (&self.images[number], Cow::Borrowed(plan));
                (number, EncodeWork { pixels, planes, plan, byte_limit: u64::MAX })
            })
        });
        let count = all.iter().map(|series| series.numbers.len()).sum();
        let mut lists = (Vec::with_capacity(count), Vec::with_capacity(count));
        lists.extend(images);
        let (numbers, work) = lists;
        Batch { space, numbers, work, files: Vec::new() }
    }

    /// Waits for the blocks, and lays out a file for each image that has no result yet and is within
    /// its byte limit.
    pub(super) async fn lay_out(
        &self,
        batch: &mut Batch<'_>,
        seat: &mut Seat<dyn EncodeLane>,
    ) -> Result<()> {
        seat.lane_is_idle().await?;
        let coded = seat.lane.coded(batch.space, &mut seat.session)?;
        let (mut rest, mut blocks) = (coded.blocks, Vec::with_capacity(batch.work.len()));
        for ((work, &number), fault) in batch.work.iter().zip(&batch.numbers).zip(coded.faults) {
            let own = rest.split_off(..work.block_count()).unwrap_or_default();
            if let Some(fault) = fault.filter(|&fault| fault != EncodeFault::OverLimit) {
                self.settle(number, Err(fault.error()));
            }
            let is_within = work.byte_limit == u64::MAX
                || own.iter().map(|block| block.bytes() as u64).sum::<u64>() <= work.byte_limit;
            blocks.push((fault.is_none() && is_within && !self.is_settled(number)).then_some(own));
        }
        let files = lay_out_files(&batch.work, &blocks, &self.engine.settings, &mut seat.session);
        let settle_if_failed = |(file, &number): (Option<Result<Assembly>>, &usize)| {
            file?.map_err(|error| self.settle(number, Err(error))).ok()
        };
        batch.files = files.into_iter().zip(&batch.numbers).map(settle_if_failed).collect();
        Ok(())
    }

    /// Assembles the files that have been laid out, and stores them as their images' results.
    pub(super) async fn write(
        &self,
        batch: Batch<'_>,
        seat: &mut Seat<dyn EncodeLane>,
    ) -> Result<()> {
        let Batch { space, numbers, work, files } = batch;
        seat.lane.assemble(space, &files, &mut seat.session)?;
        let images = numbers.into_iter().zip(work).zip(&files).filter(|(_, file)| file.is_some());
        let written = Vec::from_iter(images.map(|(image, _)| image));
        seat.lane_is_idle().await?;
        let finished = seat.lane.finish(space, files, &mut seat.session)?;
        for ((number, work), mut file) in written.into_iter().zip(finished) {
            file.lossless = work.is_reversible();
            file.warnings = warnings::of(work.pixels, &self.engine.settings);
            let (block_count, input_bytes) =
                (work.block_count() as u64, work.pixels.format.byte_len());
            self.settle(number, Ok(Written { file, block_count, input_bytes }));
        }
        Ok(())
    }
}
