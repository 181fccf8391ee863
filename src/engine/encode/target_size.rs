//! Encodes to a target size: one transform, and a few trials of the block coder.

use std::sync::Arc;

use super::EncodeJob;
use super::headers::lay_out_files;
use super::steps::Batch;
use crate::backend::{EncodeLane, Session, Workspace};
use crate::codestream::CodedBlock;
use crate::engine::job::Seat;
use crate::error::{Error, Remedy, Result, Setting};
use crate::image::Pixels;
use crate::memory;
use crate::plan::Goal;
use crate::plan::rate::{REFERENCE_STEP, Search, Steps};
use crate::profile::Activity;

/// About what a sample takes in the lane's second workspace.
pub const TRIAL_BYTES_PER_SAMPLE: u64 = 12;

fn target_bytes(pixels: &Pixels, bits_per_pixel: f64) -> u64 {
    (bits_per_pixel * f64::from(pixels.format.width) * f64::from(pixels.format.height) / 8.0) as u64
}

fn too_small(bits: f64, target: u64, smallest: u64) -> Error {
    let sizes = format!(" allows {target} bytes, and the smallest possible file has {smallest}");
    let remedy =
        Remedy::new(("raise ", Setting::BitsPerPixel)).or("use larger tiles and precincts");
    Error::invalid((Setting::BitsPerPixel.number(bits), sizes), remedy)
}

impl EncodeJob<'_> {
    pub(super) async fn fill_target(
        &self,
        numbers: &[usize],
        bits: f64,
        seat: &mut Seat<dyn EncodeLane>,
    ) -> Result<()> {
        let series = self.plan(numbers, Steps::Base(REFERENCE_STEP), &mut seat.session);
        let mut batch = self.batch(&series, Workspace::Main);
        if batch.work.is_empty() {
            return Ok(());
        }
        seat.lane.start(batch.space, &batch.work, Goal::Measure, &mut seat.session)?;
        let smallest = self.smallest_sizes(&batch, &mut seat.session)?;
        seat.lane_is_idle().await?;
        let histograms = seat.lane.histograms(batch.space, &mut seat.session)?;
        let targets: Vec<_> =
            batch.work.iter().map(|work| target_bytes(work.pixels, bits)).collect();
        let search =
            |index: usize| Search::new(&histograms[index], targets[index], smallest[index]);
        let mut searches: Vec<_> = (0..targets.len()).map(search).collect();

        let may_fit = |&index: &usize| {
            let depths = batch.work[index].size.components.iter().map(|each| each.bit_depth);
            !self.engine.settings.irreversible
                && searches[index].lossless_may_fit(depths.min().unwrap_or(1))
        };
        let hopeful: Vec<_> =
            (0..targets.len()).filter(may_fit).map(|index| batch.numbers[index]).collect();
        self.write_if_lossless_fits(&hopeful, bits, seat).await?;
        for ((&number, target), smallest) in batch.numbers.iter().zip(targets).zip(smallest) {
            if target < smallest {
                self.settle(number, Err(too_small(bits, target, smallest)));
            }
        }
        self.settle_steps(&mut batch, &mut searches, seat).await?;
        self.write(batch, seat).await
    }

    /// The size of each image's file without any block.
    fn smallest_sizes(&self, batch: &Batch, session: &mut Session) -> Result<Vec<u64>> {
        let most_blocks = batch.work.iter().map(|work| work.block_count()).max().unwrap_or(0);
        let empty = memory::zeroed::<CodedBlock>(most_blocks)?;
        let blocks = vec![Some(&empty[..]); batch.work.len()];
        let files = lay_out_files(&batch.work, &blocks, &self.engine.settings, session);
        files.into_iter().flatten().map(|file| Ok(file?.len as u64)).collect()
    }

    async fn write_if_lossless_fits(
        &self,
        numbers: &[usize],
        bits: f64,
        seat: &mut Seat<dyn EncodeLane>,
    ) -> Result<()> {
        let series = self.plan(numbers, Steps::Lossless, &mut seat.session);
        let mut batch = self.batch(&series, Workspace::Trial);
        if batch.work.is_empty() {
            return Ok(());
        }
        batch.work.iter_mut().for_each(|work| work.byte_limit = target_bytes(work.pixels, bits));
        seat.lane.start(batch.space, &batch.work, Goal::Code, &mut seat.session)?;
        self.lay_out(&mut batch, seat).await?;
        for (file, work) in batch.files.iter_mut().zip(&batch.work) {
            file.take_if(|file| file.len as u64 > work.byte_limit);
        }
        self.write(batch, seat).await
    }

    /// Runs trial encodes until every search has chosen its step, and leaves the files for those steps
    /// in the batch.
    async fn settle_steps(
        &self,
        batch: &mut Batch<'_>,
        searches: &mut [Search],
        seat: &mut Seat<dyn EncodeLane>,
    ) -> Result<()> {
        let style = self.engine.settings.structure.style;
        let mut open: Vec<_> =
            batch.numbers.iter().map(|&number| !self.is_settled(number)).collect();
        while open.contains(&true) {
            seat.session.workers.go_on()?;
            seat.session.recorder.host(Activity::Plan, || {
                let mut images =
                    batch.work.iter_mut().zip(&*searches).zip(&open).filter(|(_, open)| **open);
                images.try_for_each(|((work, search), _)| {
                    Arc::make_mut(work.plan.to_mut()).set_steps(style, &Steps::Base(search.step))
                })
            })?;
            seat.lane.recode(batch.space, &batch.work, &mut seat.session)?;
            self.lay_out(batch, seat).await?;
            for ((open, search), file) in open.iter_mut().zip(&mut *searches).zip(&batch.files) {
                *open =
                    *open && file.as_ref().is_some_and(|file| !search.settles_at(file.len as u64));
            }
        }
        Ok(())
    }
}
