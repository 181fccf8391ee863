//! Runs many files through a codec: reading, coding and writing overlap, a batch at a time.

mod loader;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel, sync_channel};
use std::thread;

use htscope::{BatchLimits, DEFAULT_MAX_MEMORY, JobStage, Result};
use rayon::prelude::*;

use super::arguments::Common;
use super::console::Progress;
use super::job::JOB;
use super::{allocator, memory, threads};
use crate::outlets::{Outlets, Written};
use loader::Loader;

/// Reader threads are kept few, because each has its own heap, which never shrinks from its peak size.
const MOST_READERS: usize = 4;

/// A batch has up to this many images for each thread, so that threads seldom sit idle at its end.
const IMAGES_PER_THREAD: usize = 16;
const LEAST_IMAGES: usize = 64;
/// The most bytes per thread in a batch for the CPU. Only a GPU gains from larger batches, and the first
/// use of memory is slow.
const BYTES_PER_THREAD: u64 = 32 << 20;

/// One input, by its index, at some point of the pipeline.
type Item<T> = (usize, Result<T>);

/// What a command does with each input before and after the codec. Each slow step has to be a
/// [step of the job](crate::job::step).
pub trait Stages: Sync {
    type Loaded: Send;
    /// One of an input's images, as it is in its file.
    type Image: Send;
    type Unpacked: Send;
    type Coded: Send;

    fn inputs(&self) -> &[PathBuf];

    /// `None` if the run writes nothing.
    fn outlets(&self) -> Option<&Outlets>;

    /// The most memory that loading an input will take, told without reading it.
    fn bytes_to_load(&self, index: usize) -> u64;

    /// Reads an input, and gives the memory that it now takes. May run on several inputs at once.
    fn load(&self, index: usize) -> Result<(Self::Loaded, u64)>;

    /// Returns an input's images, each with an estimate of its memory beside the file's, and an upper
    /// bound on their number. The images of a stream are read as the iterator advances.
    fn split(
        &self,
        loaded: Self::Loaded,
    ) -> (impl Iterator<Item = (Result<Self::Image>, u64)>, u64);

    /// The further memory that coding an image takes. It counts against the budget, but not towards the
    /// size of a batch.
    fn working_bytes(&self, _image: &Self::Image) -> u64 {
        0
    }

    /// The slow part of reading. Runs on a batch's inputs in parallel.
    fn unpack(&self, image: Self::Image) -> Result<Self::Unpacked>;

    /// Writes one image. Runs on many images in parallel, which may be from several batches.
    fn write(&self, index: usize, coded: Self::Coded) -> Result<Written>;

    /// Frees what `write` has kept for later batches, because the budget has no room for it.
    fn free_spare_memory(&self) {}
}

/// The limits of a batch. Without a `count`, the limit in bytes is at most the library's default, but
/// the limit on images can be higher than the library's.
pub fn batch_limits(
    max_memory: u64,
    count: Option<NonZeroUsize>,
    threads: usize,
    is_for_cpu: bool,
) -> BatchLimits {
    if count.is_some() {
        return BatchLimits::new(max_memory, count);
    }
    let threads = threads::count(threads);
    let count = (IMAGES_PER_THREAD * threads).max(LEAST_IMAGES);
    let most_bytes = if is_for_cpu { BYTES_PER_THREAD * threads as u64 } else { u64::MAX };
    // Given a count, `BatchLimits` allows a quarter of the budget, so it is passed four times the bytes
    // wanted.
    let budget = 4 * BatchLimits::new(max_memory, None).max_bytes().min(most_bytes);
    BatchLimits::new(budget, NonZeroUsize::new(count))
}

/// Runs all inputs through the stages. `code` runs on the calling thread. It takes a batch and the
/// number of further calls to expect, and returns a result for each item, or one error for all of them.
/// `first` is the first input, if that has been loaded already.
pub fn run_batches<S: Stages>(
    stages: &S,
    first: Option<(S::Loaded, u64)>,
    common: &Common,
    progress: &mut Progress,
    mut code: impl FnMut(Vec<S::Unpacked>, usize) -> Result<Vec<Result<S::Coded>>>,
) -> Result<()> {
    // Giving memory back costs page faults later, which is worthwhile only if the budget has been
    // lowered.
    if memory::budget_under_caps(common) < DEFAULT_MAX_MEMORY {
        allocator::return_large_blocks();
    } else {
        allocator::keep_a_batch();
    }
    let pool = &JOB.during(JobStage::Start, || threads::pool(common.threads.into()))?;
    let reader_count = pool.current_num_threads().min(MOST_READERS);
    let readers = &JOB.during(JobStage::Start, || threads::pool(reader_count))?;
    // The channel has no buffer, so the loader is at most one batch ahead of the codec.
    let (send_unpacked, unpacked) = sync_channel(0);
    // For each batch that is being written, where its outcomes will arrive.
    let (send_writing, writing) = channel::<Receiver<Vec<Item<Written>>>>();
    let (send_written, written) = channel();
    thread::scope(|scope| {
        // Moved here, so that the threads end when this closure does, even by an error.
        let (send_writing, unpacked) = (send_writing, unpacked);
        threads::spawn(scope, move || {
            let mut last_index = None;
            for outcomes in writing.into_iter().map_while(|batch| batch.recv().ok()) {
                for (index, outcome) in outcomes {
                    if last_index.replace(index) == Some(index) {
                        progress.add_frame();
                    }
                    let outcome = match stages.outlets() {
                        Some(outlets) => outlets.deliver(index, outcome),
                        None => outcome.map(|written| written.notices),
                    };
                    progress.file_done(&stages.inputs()[index], outcome);
                }
                // This fails once the loader has finished, which does no harm.
                let _ = send_written.send(());
                progress.suspend(|| memory::warn_if_over(common.max_memory));
            }
        })?;
        threads::spawn(scope, move || {
            let pass_on = |batch| {
                let batch = pool.install(|| for_each(batch, |_, loaded| stages.unpack(loaded)));
                send_unpacked
                    .send(batch)
                    .ok()
                    .filter(|()| !stages.outlets().is_some_and(Outlets::is_unheard))
            };
            Loader::new(stages, common, pass_on, written).run(first, readers)
        })?;
        pool.in_place_scope_fifo(|writers| {
            let mut images = 0;
            for batch in unpacked {
                images += batch.len();
                let later = match stages.inputs().len().checked_sub(images) {
                    Some(left) => left / batch.len(),
                    // There are more images than inputs, as in a stream or a series. Assume that about
                    // as many more will follow.
                    None => images / batch.len() - 1,
                };
                let coded =
                    JOB.during(JobStage::Codec, || for_all(batch, |batch| code(batch, later)));
                let (send_outcomes, outcomes) = channel();
                writers.spawn_fifo(move |_| {
                    _ = send_outcomes.send(for_each(coded, |index, it| stages.write(index, it)));
                });
                if send_writing.send(outcomes).is_err() {
                    break;
                }
            }
        });
        Result::Ok(())
    })?;
    stages.outlets().map_or(Ok(()), Outlets::finish)
}

/// Applies `step` in parallel to each item that has not failed.
fn for_each<T: Send, U: Send>(
    batch: Vec<Item<T>>,
    step: impl Fn(usize, T) -> Result<U> + Sync,
) -> Vec<Item<U>> {
    let advance = |(index, item): Item<T>| (index, item.and_then(|item| step(index, item)));
    batch.into_par_iter().map(advance).collect()
}

/// Applies `step` in one call to all the items that have not failed.
fn for_all<T, U>(
    batch: Vec<Item<T>>,
    step: impl FnOnce(Vec<T>) -> Result<Vec<Result<U>>>,
) -> Vec<Item<U>> {
    let mut sound = Vec::new();
    let places: Vec<Item<()>> =
        batch.into_iter().map(|(index, item)| (index, item.map(|item| sound.push(item)))).collect();
    let mut results =
        if sound.is_empty() { Ok(Vec::new()) } else { step(sound) }.map(Vec::into_iter);
    let mut next = |()| match &mut results {
        Ok(results) => results.next().expect("a result for each item"),
        Err(error) => Err(error.clone()),
    };
    places.into_iter().map(|(index, place)| (index, place.and_then(&mut next))).collect()
}
