//! Takes a call's sub-batches through a backend's steps.

use std::collections::VecDeque;

use super::options::{EncoderOptions, Rate};
use crate::codestream::{Assembly, CodedBlock, MainHeader, TileAssembly};
use crate::container::{self, ContainerKind};
use crate::error::{ErrorKind, Result};
use crate::image::{Encoded, Pixels};
use crate::plan::rate::Steps;
use crate::plan::{EncodeBackend, EncodeFault, EncodeWork, Goal, Session, Structure};
use crate::profile::Activity;

const IMAGES_PER_THREAD: usize = 16;
/// The blocks whose packet headers are worth waking a thread for.
const BLOCKS_PER_THREAD: usize = 1024;

/// One call in progress.
pub struct Pipeline<'a> {
    pub backend: &'a mut dyn EncodeBackend,
    pub session: Session<'a>,
    pub options: &'a EncoderOptions,
    pub structure: &'a Structure,
    pub images: &'a [Pixels<'a>],
    /// For each image, once it is known.
    pub results: &'a mut [Option<Result<Encoded>>],
    pub block_count: u64,
}

/// Images that share their launches.
pub struct SubBatch<'a> {
    pub slot: usize,
    pub numbers: Vec<usize>,
    pub work: Vec<EncodeWork<'a>>,
    /// For each image that is to be written, once its blocks are coded.
    pub files: Vec<Option<Assembly>>,
}

impl<'a> Pipeline<'a> {
    /// With several `slots`, the host writes one sub-batch's headers while the next is coded.
    pub fn run(&mut self, mut sub_batches: VecDeque<Vec<usize>>, slots: usize) {
        let steps = match self.options.rate {
            Rate::Lossless => Steps::Lossless,
            Rate::Step(step) => Steps::Base(step),
            Rate::Quality(quality) => Steps::Quality(quality),
            Rate::BitsPerPixel(bits) => {
                return sub_batches.iter().for_each(|numbers| self.fill_target(numbers, bits));
            }
        };
        let (mut coding, mut assembling) = (VecDeque::new(), VecDeque::new());
        let mut slot = 0;
        while let Some(numbers) = sub_batches.pop_front() {
            let mut batch = self.plan(&numbers, slot, steps);
            while assembling.front().is_some_and(|older: &SubBatch| older.slot == slot) {
                assembling.pop_front().into_iter().for_each(|older| self.finish(older));
            }
            let started = match &batch.work[..] {
                [] => Ok(()),
                work => self.backend.start(slot, work, Goal::Code, &mut self.session),
            };
            // Other users of the device can leave less of its memory than was counted on.
            if started.as_ref().is_err_and(|it| it.kind() == ErrorKind::Limit)
                && batch.work.len() > 1
            {
                sub_batches.push_front(batch.numbers.split_off(batch.work.len() / 2));
                sub_batches.push_front(batch.numbers);
                continue;
            }
            if self.attempt(&mut batch, |_, _| started) {
                coding.push_back(batch);
            }
            while coding
                .front()
                .is_some_and(|older| (slot + slots - older.slot) % slots >= slots / 2)
            {
                assembling.extend(coding.pop_front().and_then(|older| self.assemble(older)));
            }
            slot = (slot + 1) % slots;
        }
        assembling.extend(
            coding.into_iter().filter_map(|batch| self.assemble(batch)).collect::<Vec<_>>(),
        );
        assembling.into_iter().for_each(|batch| self.finish(batch));
    }

    pub fn plan(&mut self, numbers: &[usize], slot: usize, steps: Steps) -> SubBatch<'a> {
        let (Session { workers, recorder }, images) = (&mut self.session, self.images);
        let (structure, max_memory) = (self.structure, self.options.common.max_memory);
        let planned = recorder.region_of(Activity::Plan, |region| {
            workers.map(region, numbers, IMAGES_PER_THREAD, |&number, laps| {
                let work = EncodeWork::new(&images[number], structure, &steps, max_memory);
                laps.lap(Activity::Plan);
                work
            })
        });
        let mut batch = SubBatch { slot, numbers: Vec::new(), work: Vec::new(), files: Vec::new() };
        for (&number, work) in numbers.iter().zip(planned) {
            match work {
                Ok(work) => {
                    batch.numbers.push(number);
                    batch.work.push(work);
                }
                Err(error) => self.results[number] = Some(Err(error)),
            }
        }
        batch
    }

    /// Returns whether `step` ran and succeeded. If it fails, so do the unfinished images.
    pub fn attempt(
        &mut self,
        batch: &mut SubBatch<'a>,
        step: impl FnOnce(&mut Self, &mut SubBatch<'a>) -> Result<()>,
    ) -> bool {
        if batch.numbers.iter().all(|&number| self.results[number].is_some()) {
            return false;
        }
        let Err(error) = step(self, batch) else { return true };
        for &number in &batch.numbers {
            self.results[number].get_or_insert_with(|| Err(error.clone()));
        }
        false
    }

    fn assemble(&mut self, mut batch: SubBatch<'a>) -> Option<SubBatch<'a>> {
        let assembling = self.attempt(&mut batch, |this, batch| {
            this.lay_out(batch)?;
            this.backend.assemble(batch.slot, &batch.files, &mut this.session)
        });
        assembling.then_some(batch)
    }

    /// Waits for the blocks, and lays out a file for each unfinished image that is within its limit.
    pub fn lay_out(&mut self, batch: &mut SubBatch) -> Result<()> {
        let coded = self.backend.coded(batch.slot, &mut self.session)?;
        let mut rest = coded.blocks;
        let mut blocks_of =
            |(work, (fault, &number)): (&EncodeWork, (Option<EncodeFault>, &usize))| {
                let blocks = rest.split_off(..work.block_count())?;
                if let Some(fault) = fault.filter(|&fault| fault != EncodeFault::OverLimit) {
                    self.results[number].get_or_insert_with(|| Err(fault.error()));
                }
                let within = work.byte_limit == u64::MAX
                    || blocks.iter().map(|block| block.bytes() as u64).sum::<u64>()
                        <= work.byte_limit;
                (fault.is_none() && within && self.results[number].is_none()).then_some(blocks)
            };
        let images = batch.work.iter().zip(coded.faults.iter().copied().zip(&batch.numbers));
        let blocks: Vec<_> = images.map(&mut blocks_of).collect();
        let files = lay_out_files(
            &batch.work,
            &blocks,
            self.structure,
            self.options.container,
            &mut self.session,
        );
        let settle = |(file, &number): (Option<Result<Assembly>>, &usize)| {
            file?.map_err(|error| self.results[number] = Some(Err(error))).ok()
        };
        batch.files = files.into_iter().zip(&batch.numbers).map(settle).collect();
        Ok(())
    }

    pub fn finish(&mut self, mut batch: SubBatch<'a>) {
        // Its slot is waited for even if no file is left in it.
        let finished = self.backend.finish(batch.slot, &batch.files, &mut self.session);
        self.attempt(&mut batch, |this, batch| {
            let written = batch
                .numbers
                .iter()
                .zip(&batch.work)
                .zip(&batch.files)
                .filter(|(_, file)| file.is_some());
            for (((&number, work), _), mut encoded) in written.zip(finished?) {
                encoded.lossless = work.is_reversible();
                this.block_count += work.block_count() as u64;
                this.results[number] = Some(Ok(encoded));
            }
            Ok(())
        });
        let spent = batch.work.into_iter().map(|work| (work.size, work.params, work.tiles));
        self.session.workers.discard(spent.zip(batch.files).collect());
    }
}

/// Writes the headers of each image whose blocks are given.
pub fn lay_out_files(
    work: &[EncodeWork],
    blocks: &[Option<&[CodedBlock]>],
    structure: &Structure,
    container: ContainerKind,
    Session { workers, recorder }: &mut Session,
) -> Vec<Option<Result<Assembly>>> {
    let mut tiles = Vec::new();
    for (work, mut blocks) in
        work.iter().zip(blocks).filter_map(|(work, blocks)| Some((work, (*blocks)?)))
    {
        let own = work.tiles.iter().enumerate();
        tiles.extend(own.map(|(number, tile)| {
            (work, number, blocks.split_off(..tile.block_count).unwrap_or_default())
        }));
    }
    let threads =
        1 + tiles.iter().map(|(_, _, blocks)| blocks.len()).sum::<usize>() / BLOCKS_PER_THREAD;
    let tiles = recorder.region_of(Activity::Packetize, |region| {
        workers.map(
            region,
            &tiles,
            tiles.len().div_ceil(threads).max(1),
            |&(work, number, blocks), laps| {
                let tile = TileAssembly::new(
                    number,
                    &work.tiles[number],
                    &work.params,
                    blocks,
                    &[],
                    structure.plt,
                );
                laps.lap(Activity::Packetize);
                tile
            },
        )
    });
    let mut tiles = tiles.into_iter();
    let mut file = |work: &EncodeWork| {
        let own: Vec<_> = tiles.by_ref().take(work.tiles.len()).collect();
        let boxes = |length| match container {
            ContainerKind::Jph => container::jph_boxes(work.pixels, length),
            _ => Vec::new(),
        };
        Ok(Assembly::new(
            &MainHeader::new(&work.size, &work.params),
            own.into_iter().collect::<Result<_>>()?,
            structure.tlm,
            boxes,
        ))
    };
    recorder.host(Activity::Packetize, || {
        work.iter().zip(blocks).map(|(work, blocks)| blocks.map(|_| file(work))).collect()
    })
}
