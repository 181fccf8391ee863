//! One file of a call, while groups re-code its codestreams in any order.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::Transcoded;
use super::notice::Notice;
use super::wrapping::Wrapping;
use crate::error::{Error, Result};
use crate::limits::check_memory;
use crate::memory;
use crate::plan::{COPIES_OF_OUTPUT, Recoded};
use crate::runtime::lock;

/// How much work a file was.
#[derive(Default, Clone, Copy)]
pub struct Extent {
    pub codestream_count: u64,
    pub pixel_count: u64,
    pub block_count: u64,
    pub classic_block_count: u64,
}

pub type Done = (Recoded, Vec<Notice>);

#[derive(Default)]
pub struct File<'a> {
    wrapping: OnceLock<Wrapping<'a>>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    parts: Vec<Option<Done>>,
    /// The memory that the input's other bytes and the finished codestreams take in the output.
    held: u64,
    extent: Extent,
    /// The error of the lowest-numbered part that has failed, so that it does not depend on the order
    /// in which the parts run.
    fault: Option<(usize, Error)>,
    output: Option<Result<Transcoded>>,
}

impl<'a> File<'a> {
    pub fn open(&self, wrapping: Wrapping<'a>) -> Result<&Wrapping<'a>> {
        let (mut progress, count) = (lock(&self.progress), wrapping.part_count());
        memory::reserve(&mut progress.parts, count)?;
        progress.parts.resize_with(count, || None);
        progress.held = wrapping.kept_bytes();
        if count == 0 {
            progress.output = Some(wrapping.write(Vec::new()));
        }
        Ok(self.wrapping.get_or_init(|| wrapping))
    }

    /// The file's wrapping and the memory that the file holds so far, or `None` if `part` is no longer
    /// needed.
    pub fn wanting(&self, part: usize) -> Option<(&Wrapping<'a>, u64)> {
        let progress = lock(&self.progress);
        Some((self.wrapping.get()?, progress.held)).filter(|_| progress.needs(part))
    }

    pub fn fail(&self, part: usize, error: Error) {
        let mut progress = lock(&self.progress);
        if self.wrapping.get().is_none() || progress.needs(part) {
            progress.fault = Some((part, error));
        }
    }

    /// Stores a re-coded part. When the last part arrives, this writes the file.
    pub fn add(&self, part: usize, done: Done) {
        let (wrapping, recoded) = (self.wrapping.get().expect("the file is open"), &done.0);
        let mut progress = lock(&self.progress);
        if !progress.needs(part) {
            return;
        }
        progress.held += (COPIES_OF_OUTPUT - 1) * recoded.bytes.len() as u64;
        if let Err(error) = check_memory(progress.held, wrapping.request.max_memory) {
            progress.fault = Some((part, error));
            return;
        }
        progress.extent.add(recoded);
        progress.parts[part] = Some(done);
        if progress.extent.codestream_count == progress.parts.len() as u64 {
            let parts = std::mem::take(&mut progress.parts);
            progress.output = Some(wrapping.write(parts.into_iter().flatten().collect()));
        }
    }

    pub fn finish(self) -> Result<(Transcoded, Extent)> {
        let progress = self.progress.into_inner().unwrap_or_else(PoisonError::into_inner);
        match (progress.fault, progress.output) {
            (Some((_, error)), _) => Err(error),
            (None, output) => Ok((output.expect("every part is settled")?, progress.extent)),
        }
    }
}

impl Progress {
    fn needs(&self, part: usize) -> bool {
        let is_open = self.parts.get(part).is_some_and(Option::is_none);
        is_open && self.fault.as_ref().is_none_or(|&(failed, _)| part < failed)
    }
}

impl Extent {
    fn add(&mut self, recoded: &Recoded) {
        self.codestream_count += 1;
        self.pixel_count += recoded.pixel_count;
        self.block_count += recoded.block_count;
        self.classic_block_count += recoded.classic_block_count;
    }
}
