//! Runs many files through a codec: reading, coding and writing overlap, a batch at a time.

use std::path::PathBuf;
use std::sync::mpsc::sync_channel;
use std::thread;

use htscope::{BatchLimits, Error, ErrorKind, Result, Setting};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use super::console::Progress;
use crate::files::Notice;

/// One input, by its index, at some point of the pipeline.
type Item<T> = (usize, Result<T>);

/// What a command does with each input before and after the codec.
pub trait Stages: Sync {
    type Loaded: Send;
    type Unpacked: Send;
    type Coded: Send;

    fn inputs(&self) -> &[PathBuf];

    /// Reads an input, and estimates the memory that it will take. Runs in order, on one thread.
    fn load(&self, index: usize) -> Result<(Self::Loaded, u64)>;

    /// The images of an input, each with its estimate, for a command whose inputs can hold several.
    fn split(&self, loaded: Self::Loaded, bytes: u64) -> impl Iterator<Item = (Self::Loaded, u64)> {
        std::iter::once((loaded, bytes))
    }

    /// The slow part of reading. Runs on a batch's inputs in parallel.
    fn unpack(&self, loaded: Self::Loaded) -> Result<Self::Unpacked>;

    /// Runs on a batch's inputs in parallel.
    fn write(&self, index: usize, coded: Self::Coded) -> Result<Vec<Notice>>;
}

/// `code` runs on the calling thread, and gives a result for each item that it is given.
pub fn run_batches<S: Stages>(
    stages: &S,
    limits: BatchLimits,
    threads: usize,
    progress: &mut Progress,
    mut code: impl FnMut(Vec<S::Unpacked>) -> Vec<Result<S::Coded>>,
) -> Result<()> {
    let pool = &ThreadPoolBuilder::new().num_threads(threads).build().map_err(|error| {
        Error::new(
            ErrorKind::Limit,
            format!("cannot start threads: {error}"),
            ("lower ", Setting::Threads),
        )
    })?;
    // These hold nothing, so each of the three stages has at most one batch.
    let (send_unpacked, unpacked) = sync_channel(0);
    let (send_coded, coded) = sync_channel::<Vec<Item<S::Coded>>>(0);
    thread::scope(|scope| {
        scope.spawn(move || {
            let loaded = (0..stages.inputs().len()).flat_map(|index| {
                let (images, failure) = match stages.load(index) {
                    Ok((loaded, bytes)) => (Some(stages.split(loaded, bytes)), None),
                    Err(error) => (None, Some(((index, Err(error)), 0))),
                };
                let numbered = move |(image, bytes)| ((index, Ok(image)), bytes);
                images.into_iter().flatten().map(numbered).chain(failure)
            });
            limits.group(loaded).try_for_each(|batch| {
                let batch = pool.install(|| for_each(batch, |_, loaded| stages.unpack(loaded)));
                send_unpacked.send(batch)
            })
        });
        scope.spawn(move || {
            let mut last_index = None;
            for batch in coded {
                let write = |index, coded| stages.write(index, coded);
                for (index, outcome) in pool.install(|| for_each(batch, write)) {
                    if last_index.replace(index) == Some(index) {
                        progress.add_frame();
                    }
                    progress.file_done(&stages.inputs()[index], outcome);
                }
            }
        });
        // Moved here, so that the writer ends when this loop does.
        let send_coded = send_coded;
        for batch in unpacked {
            if send_coded.send(for_all(batch, &mut code)).is_err() {
                break;
            }
        }
    });
    Ok(())
}

/// Takes each item that has not failed a step further, in parallel.
fn for_each<T: Send, U: Send>(
    batch: Vec<Item<T>>,
    step: impl Fn(usize, T) -> Result<U> + Sync,
) -> Vec<Item<U>> {
    let advance = |(index, item): Item<T>| (index, item.and_then(|item| step(index, item)));
    batch.into_par_iter().map(advance).collect()
}

/// Takes the items that have not failed a step further, in one call.
fn for_all<T, U>(batch: Vec<Item<T>>, step: impl FnOnce(Vec<T>) -> Vec<Result<U>>) -> Vec<Item<U>> {
    let mut sound = Vec::new();
    let places: Vec<Item<()>> =
        batch.into_iter().map(|(index, item)| (index, item.map(|item| sound.push(item)))).collect();
    let mut results = if sound.is_empty() { Vec::new() } else { step(sound) }.into_iter();
    let mut next = |()| results.next().expect("a result for each item");
    places.into_iter().map(|(index, place)| (index, place.and_then(&mut next))).collect()
}
