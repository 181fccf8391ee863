//! Reads the inputs into batches, as far ahead of the writer as the memory budget allows.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;

use htscope::{Backend, BatchLimits, DEFAULT_MAX_MEMORY, Result};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::{Item, Stages, batch_limits};
use crate::arguments::Common;
use crate::{memory, threads};

/// The usual number of batches beyond the loader: one is being coded, and one is being written or has
/// left its memory for reuse.
const BATCHES_DOWNSTREAM: usize = 2;
/// A batch of large images has too few images to keep every writer thread busy. More batches may then be
/// passed on, as long as together they take at most the budget divided by this.
const PARTS_OF_BUDGET: u64 = 4;

/// A batch that has been passed on.
struct Passed {
    images: usize,
    memory: u64,
}

/// Reads inputs and groups their images into batches. Its methods return `None` once the later stages
/// have ended.
pub struct Loader<'a, S: Stages, F> {
    stages: &'a S,
    limits: BatchLimits,
    max_memory: u64,
    writers: usize,
    pass_on: F,
    /// Receives a message each time that a batch has been written.
    written: Receiver<()>,
    batch: Vec<Item<S::Image>>,
    /// The batch's size as `limits` counts it. Each frame of a file is charged an equal share of the
    /// file's bytes.
    batch_size: u64,
    /// The memory that is freed with the batch. A file is freed with its last frame.
    batch_memory: u64,
    /// The batches that may still be in memory, oldest first.
    downstream: VecDeque<Passed>,
    /// The memory of the inputs which have been read, and are in no batch yet.
    waiting_memory: u64,
}

impl<'a, S: Stages, F: FnMut(Vec<Item<S::Image>>) -> Option<()>> Loader<'a, S, F> {
    pub fn new(stages: &'a S, common: &Common, pass_on: F, written: Receiver<()>) -> Self {
        let max_memory = memory::budget_under_caps(common);
        Self {
            stages,
            limits: batch_limits(
                max_memory,
                common.batch,
                common.threads.into(),
                common.backend == Backend::Cpu,
            ),
            max_memory,
            writers: threads::count(common.threads.into()),
            pass_on,
            written,
            batch: Vec::new(),
            batch_size: 0,
            batch_memory: 0,
            downstream: VecDeque::new(),
            waiting_memory: 0,
        }
    }

    pub fn run(mut self, first: Option<(S::Loaded, u64)>, pool: &ThreadPool) -> Option<()> {
        let (stages, mut next) = (self.stages, usize::from(first.is_some()));
        first.map_or(Some(()), |first| self.add_input(0, Ok(first)))?;
        while next < stages.inputs().len() {
            let sizes = self.sizes_to_load_together(next);
            self.make_room(sizes.iter().sum())?;
            let (indices, load) = (next..next + sizes.len(), |index| stages.load(index));
            let loaded: Vec<_> = match sizes.len().min(pool.current_num_threads()) {
                1 => indices.map(load).collect(),
                _ => pool.install(|| indices.into_par_iter().map(load).collect()),
            };
            self.waiting_memory = sizes.iter().sum();
            for (loaded, size) in loaded.into_iter().zip(sizes) {
                self.waiting_memory -= size;
                self.add_input(next, loaded)?;
                next += 1;
            }
        }
        self.end_batch()
    }

    /// The sizes of the inputs to read in parallel next, from `first` on. One reading thread cannot keep
    /// up with many coding threads. With a lowered budget, inputs are read one at a time, since those
    /// that wait for a batch could exceed it.
    fn sizes_to_load_together(&self, first: usize) -> Vec<u64> {
        let (mut sizes, mut total) = (Vec::new(), 0u64);
        for index in first..self.stages.inputs().len() {
            let size = self.stages.bytes_to_load(index);
            total = total.saturating_add(size);
            // A pipe has no size, and may have to wait until the inputs before it are done.
            let stands_alone = size == 0 || self.max_memory < DEFAULT_MAX_MEMORY;
            let joins = !stands_alone && self.limits.allow(sizes.len() + 1, total);
            if joins || sizes.is_empty() {
                sizes.push(size);
            }
            if !joins {
                break;
            }
        }
        sizes
    }

    fn add_input(&mut self, index: usize, loaded: Result<(S::Loaded, u64)>) -> Option<()> {
        let (loaded, file_bytes) = match loaded {
            Ok(loaded) => loaded,
            Err(error) => return self.add(index, Err(error), 0, 0, 1),
        };
        let (images, count) = self.stages.split(loaded);
        for (image, bytes) in images {
            self.add(index, image, bytes, file_bytes, count)?;
        }
        self.batch_memory = self.batch_memory.saturating_add(file_bytes);
        Some(())
    }

    /// Adds an image that will take `bytes`, one of `count` in a file that takes `file_bytes`.
    fn add(
        &mut self,
        index: usize,
        image: Result<S::Image>,
        bytes: u64,
        file_bytes: u64,
        count: u64,
    ) -> Option<()> {
        let size = bytes.saturating_add(file_bytes / count);
        if !self.limits.allow(self.batch.len() + 1, self.batch_size.saturating_add(size)) {
            self.end_batch()?;
        }
        let memory =
            bytes.saturating_add(image.as_ref().map_or(0, |it| self.stages.working_bytes(it)));
        self.make_room(memory.saturating_add(file_bytes))?;
        self.batch.push((index, image));
        self.batch_size = self.batch_size.saturating_add(size);
        self.batch_memory = self.batch_memory.saturating_add(memory);
        Some(())
    }

    /// Waits until `bytes` more fit in the budget, or until nothing else is in memory.
    fn make_room(&mut self, bytes: u64) -> Option<()> {
        let bytes = bytes.saturating_add(self.waiting_memory);
        if self.batch_memory.saturating_add(bytes) > self.max_memory {
            self.end_batch()?;
        }
        let room = self.max_memory.saturating_sub(self.batch_memory.saturating_add(bytes));
        while self.downstream_memory() > room {
            self.wait_for_oldest()?;
            self.stages.free_spare_memory();
        }
        Some(())
    }

    fn end_batch(&mut self) -> Option<()> {
        let memory = std::mem::take(&mut self.batch_memory);
        self.batch_size = 0;
        if let images @ 1.. = self.batch.len() {
            (self.pass_on)(std::mem::take(&mut self.batch))?;
            self.downstream.push_back(Passed { images, memory });
        }
        while self.is_far_enough_ahead() {
            self.wait_for_oldest()?;
        }
        Some(())
    }

    fn is_far_enough_ahead(&self) -> bool {
        let older = self.downstream.iter().rev().skip(BATCHES_DOWNSTREAM - 1);
        self.downstream.len() > BATCHES_DOWNSTREAM
            && (older.map(|batch| batch.images).sum::<usize>() > self.writers
                || self.downstream_memory() > self.max_memory / PARTS_OF_BUDGET)
    }

    fn downstream_memory(&self) -> u64 {
        self.downstream.iter().map(|batch| batch.memory).fold(0, u64::saturating_add)
    }

    fn wait_for_oldest(&mut self) -> Option<()> {
        self.written.recv().ok()?;
        self.downstream.pop_front().map(drop)
    }
}
