//! What has become of each image of a call.

use std::sync::Arc;

use super::loss::Loss;
use super::open::{Numbered, Opened};
use crate::error::{Error, ErrorKind, Result};
use crate::plan::Stream;
use crate::plan::{ImageWork, Origin};
use crate::runtime::Workers;

pub struct Progress<T> {
    images: Vec<Entry<T>>,
    pub block_count: u64,
    pub payload_bytes: u64,
    /// The images that each backend has been given.
    pub ran_on_cpu: usize,
    pub ran_on_gpu: usize,
}

struct Entry<T> {
    result: Option<Result<T>>,
    /// Once it has been planned. Until the end, its errors count from the start of its frame.
    stream: Option<Arc<Stream>>,
    damage: Option<Error>,
    loss: Option<Box<Loss>>,
    /// Once it has been planned, so that any later error is a backend's.
    origin: Option<Origin>,
}

impl<T> Progress<T> {
    pub fn new(count: usize) -> Self {
        let entry =
            |_| Entry { result: None, stream: None, damage: None, loss: None, origin: None };
        let images = (0..count).map(entry).collect();
        Self { images, block_count: 0, payload_bytes: 0, ran_on_cpu: 0, ran_on_gpu: 0 }
    }

    /// Returns the images that could be opened.
    pub fn admit<'a>(
        &mut self,
        opened: impl Iterator<Item = (usize, Result<Opened<'a>>)>,
    ) -> Vec<Numbered<'a>> {
        let mut admitted = Vec::with_capacity(opened.size_hint().0);
        for (number, image) in opened {
            let entry = &mut self.images[number];
            match image {
                Ok(mut image) => {
                    entry.damage = image.damage.take();
                    admitted.push((number, image));
                }
                Err(error) => (entry.stream, entry.result) = (None, Some(Err(error))),
            }
        }
        admitted
    }

    pub fn keep_stream(&mut self, number: usize, stream: Arc<Stream>) {
        self.images[number].stream = Some(stream);
    }

    pub fn note_planned(&mut self, number: usize, work: &ImageWork) {
        let entry = &mut self.images[number];
        entry.loss = Loss::of(number, work, entry.damage.as_ref()).map(Box::new);
        entry.origin = Some(work.origin.clone());
        for tile in &work.tiles {
            self.block_count += tile.block_count as u64;
            self.payload_bytes += tile.payload_bytes;
        }
    }

    pub fn settle(&mut self, number: usize, result: Result<T>) {
        let entry = &mut self.images[number];
        entry.result = Some(match &entry.origin {
            Some(origin) => result.map_err(|error| origin.in_frame(error)),
            None => result,
        });
    }

    /// The images in which decoding itself found damage.
    pub fn with_faulty_blocks(&self) -> Vec<usize> {
        let is_faulty = |entry: &Entry<T>| {
            entry.origin.is_some()
                && matches!(&entry.result, Some(Err(why)) if why.kind() == ErrorKind::Corrupt)
        };
        (0..self.images.len()).filter(|&number| is_faulty(&self.images[number])).collect()
    }

    pub fn finish(self, workers: &Workers) -> (Vec<Result<T>>, Vec<Loss>) {
        let (mut losses, mut streams) = (Vec::new(), Vec::with_capacity(self.images.len()));
        let results = self.images.into_iter().map(|Entry { result, stream, loss, .. }| {
            let in_file = |error| match &stream {
                Some(stream) => stream.frame.in_file(error),
                None => error,
            };
            let output = result.expect("every image is settled").map_err(in_file)?;
            losses.extend(loss.map(|loss| Loss { cause: in_file(loss.cause), ..*loss }));
            streams.push(stream);
            Ok(output)
        });
        let results = results.collect();
        workers.discard(streams);
        (results, losses)
    }
}
