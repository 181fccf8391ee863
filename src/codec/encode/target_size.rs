//! Encodes to a target size: one transform, and a few trials of the block coder.

use super::pipeline::{Pipeline, SubBatch, lay_out_files};
use crate::codestream::CodedBlock;
use crate::error::{Error, Remedy, Result, Setting};
use crate::image::Pixels;
use crate::plan::Goal;
use crate::plan::rate::{REFERENCE_STEP, Search, Steps};
use crate::profile::Activity;

const LOSSY_SLOT: usize = 0;
const LOSSLESS_SLOT: usize = 1;

fn target_bytes(pixels: &Pixels, bits_per_pixel: f64) -> u64 {
    (bits_per_pixel * f64::from(pixels.format.width) * f64::from(pixels.format.height) / 8.0) as u64
}

impl<'a> Pipeline<'a> {
    pub fn fill_target(&mut self, numbers: &[usize], bits: f64) {
        let mut batch = self.plan(numbers, LOSSY_SLOT, Steps::Base(REFERENCE_STEP));
        let assembling = self.attempt(&mut batch, |this, batch| {
            this.backend.start(batch.slot, &batch.work, Goal::Measure, &mut this.session)?;
            let smallest = this.smallest_sizes(batch)?;
            let histograms = this.backend.histograms(batch.slot, &mut this.session)?;
            let targets: Vec<_> =
                batch.work.iter().map(|work| target_bytes(work.pixels, bits)).collect();
            let search =
                |index: usize| Search::new(&histograms[index], targets[index], smallest[index]);
            let mut searches: Vec<_> = (0..targets.len()).map(search).collect();

            let may_fit = |&index: &usize| {
                let depths = batch.work[index].size.components.iter().map(|each| each.bit_depth);
                searches[index].lossless_may_fit(depths.min().unwrap_or(1))
            };
            let hopeful: Vec<_> =
                (0..targets.len()).filter(may_fit).map(|index| batch.numbers[index]).collect();
            this.write_if_lossless_fits(&hopeful, bits);
            for ((&number, target), smallest) in batch.numbers.iter().zip(targets).zip(smallest) {
                if target < smallest {
                    let sizes = format!(
                        " allows {target} bytes, and the smallest possible file has {smallest}"
                    );
                    let cause = (Setting::BitsPerPixel.number(bits), sizes);
                    let remedy = Remedy::new(("raise ", Setting::BitsPerPixel))
                        .or("use larger tiles and precincts");
                    this.results[number].get_or_insert(Err(Error::invalid(cause, remedy)));
                }
            }
            this.settle_steps(batch, &mut searches)?;
            this.backend.assemble(batch.slot, &batch.files, &mut this.session)
        });
        if assembling {
            self.finish(batch);
        }
    }

    /// The size of each image's file without any block.
    fn smallest_sizes(&mut self, batch: &SubBatch) -> Result<Vec<u64>> {
        let empty = vec![
            CodedBlock::default();
            batch.work.iter().map(|work| work.block_count()).max().unwrap_or(0)
        ];
        let blocks = vec![Some(&empty[..]); batch.work.len()];
        let files = lay_out_files(
            &batch.work,
            &blocks,
            self.structure,
            self.options.container,
            &mut self.session,
        );
        files.into_iter().flatten().map(|file| Ok(file?.len as u64)).collect()
    }

    fn write_if_lossless_fits(&mut self, numbers: &[usize], bits: f64) {
        let mut batch = self.plan(numbers, LOSSLESS_SLOT, Steps::Lossless);
        batch.work.iter_mut().for_each(|work| work.byte_limit = target_bytes(work.pixels, bits));
        let assembling = self.attempt(&mut batch, |this, batch| {
            this.backend.start(batch.slot, &batch.work, Goal::Code, &mut this.session)?;
            this.lay_out(batch)?;
            for (file, work) in batch.files.iter_mut().zip(&batch.work) {
                file.take_if(|file| file.len as u64 > work.byte_limit);
            }
            this.backend.assemble(batch.slot, &batch.files, &mut this.session)
        });
        if assembling {
            self.finish(batch);
        }
    }

    /// Leaves in the batch the files of the steps that were settled on.
    fn settle_steps(&mut self, batch: &mut SubBatch, searches: &mut [Search]) -> Result<()> {
        let mut open: Vec<_> =
            batch.numbers.iter().map(|&number| self.results[number].is_none()).collect();
        while open.contains(&true) {
            self.session.recorder.host(Activity::Plan, || {
                let mut images =
                    batch.work.iter_mut().zip(&*searches).zip(&open).filter(|(_, open)| **open);
                images.try_for_each(|((work, search), _)| {
                    work.set_steps(self.structure.style, &Steps::Base(search.step))
                })
            })?;
            self.backend.recode(batch.slot, &batch.work, &mut self.session)?;
            self.lay_out(batch)?;
            for ((open, search), file) in open.iter_mut().zip(&mut *searches).zip(&batch.files) {
                *open =
                    *open && file.as_ref().is_some_and(|file| !search.settles_at(file.len as u64));
            }
        }
        Ok(())
    }
}
