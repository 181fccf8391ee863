//! Takes one group of images through an encoding lane.

use std::sync::Arc;

use super::headers::lay_out_files;
use super::{EncodeEngine, EncodeJob};
use crate::backend::{EncodeLane, Session, Workspace};
use crate::codestream::Assembly;
use crate::engine::job::Seat;
use crate::error::Result;
use crate::image::PixelFormat;
use crate::plan::rate::Steps;
use crate::plan::{EncodeFault, EncodePlan, EncodeWork, Goal};
use crate::profile::Activity;
use crate::runtime::lock;

const PLANS_PER_THREAD: usize = 16;

/// The images that are in one workspace of a lane.
pub struct Batch<'a> {
    pub space: Workspace,
    pub numbers: Vec<usize>,
    pub work: Vec<EncodeWork<'a>>,
    /// For each image that is to be written, once its blocks are coded.
    pub files: Vec<Option<Assembly>>,
}

impl EncodeEngine {
    fn plan(&self, format: &PixelFormat, steps: Steps) -> Result<Arc<EncodePlan>> {
        if let Some((last_format, last_steps, plan)) = &*lock(&self.last_plan)
            && (last_format, *last_steps) == (format, steps)
        {
            return Ok(plan.clone());
        }
        let plan =
            EncodePlan::new(format, &self.settings.structure, &steps, self.fleet.max_memory)?;
        let plan = Arc::new(plan);
        let _older = lock(&self.last_plan).replace((format.clone(), steps, plan.clone()));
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
        let mut batch = self.plan(numbers, Workspace::Main, steps, &mut seat.session);
        if batch.work.is_empty() {
            return Ok(());
        }
        seat.lane.start(batch.space, &batch.work, Goal::Code, &mut seat.session)?;
        self.lay_out(&mut batch, seat).await?;
        self.write(batch, seat).await
    }

    /// Images that cannot be planned are settled.
    pub(super) fn plan(
        &self,
        numbers: &[usize],
        space: Workspace,
        steps: Steps,
        Session { workers, recorder }: &mut Session,
    ) -> Batch<'_> {
        let mut batch = Batch { space, numbers: Vec::new(), work: Vec::new(), files: Vec::new() };
        recorder.region_of(Activity::Plan, |region| {
            let runs = Vec::from_iter(
                numbers.chunk_by(|&a, &b| self.images[a].format == self.images[b].format),
            );
            let plans = workers.map(region, &runs, PLANS_PER_THREAD, |run, laps| {
                let plan = self.engine.plan(&self.images[run[0]].format, steps);
                laps.lap(Activity::Plan);
                plan
            });
            for (run, plan) in runs.into_iter().zip(plans) {
                for &number in run {
                    let Ok(plan) = plan.clone().map_err(|error| self.settle(number, Err(error)))
                    else {
                        continue;
                    };
                    batch.numbers.push(number);
                    batch.work.push(EncodeWork {
                        pixels: &self.images[number],
                        plan,
                        byte_limit: u64::MAX,
                    });
                }
            }
        });
        batch
    }

    /// Waits for the blocks, and lays out a file for each unsettled image that is within its limit.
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

    /// Settles the images that have a file.
    pub(super) async fn write(
        &self,
        batch: Batch<'_>,
        seat: &mut Seat<dyn EncodeLane>,
    ) -> Result<()> {
        seat.lane.assemble(batch.space, &batch.files, &mut seat.session)?;
        seat.lane_is_idle().await?;
        let finished = seat.lane.finish(batch.space, &batch.files, &mut seat.session)?;
        let images = batch.numbers.iter().zip(&batch.work).zip(&batch.files);
        for (((&number, work), _), mut file) in images.filter(|(_, it)| it.is_some()).zip(finished)
        {
            file.lossless = work.is_reversible();
            self.settle(number, Ok((file, work.block_count() as u64)));
        }
        Ok(())
    }
}
