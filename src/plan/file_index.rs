//! What has been learnt about a file: the way to its frames, and their codestreams' indexes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use super::stream::Stream;
use crate::container::Frames;
use crate::error::Result;
use crate::io::Input;

/// The frames whose indexes are kept. A series can have so many that all would outgrow the file.
const KEPT_FRAMES: usize = 16;

type NumberedStream = (u32, Arc<Stream>);

#[derive(Debug)]
pub struct FileIndex {
    pub frames: Frames,
    /// The most recently used first. `None` if no request will come back to a frame.
    streams: Option<Mutex<VecDeque<NumberedStream>>>,
}

impl FileIndex {
    /// An index that keeps all that requests have read.
    pub fn keeping(file: Input) -> Result<Self> {
        Ok(Self { frames: Frames::read(file)?, streams: Some(Mutex::default()) })
    }

    /// An index that keeps only the way to the frames.
    pub fn of_frames(file: Input) -> Result<Self> {
        Ok(Self { frames: Frames::read(file)?, streams: None })
    }

    pub fn stream(&self, file: Input, frame: Option<u32>) -> Result<Arc<Stream>> {
        let number = self.frames.choose(frame)?;
        let open = |keeps| Stream::new(file, self.frames.frame(file, number)?, keeps).map(Arc::new);
        let Some(streams) = &self.streams else { return open(false) };
        let lock = || streams.lock().unwrap_or_else(PoisonError::into_inner);
        let take = |streams: &mut VecDeque<NumberedStream>| {
            streams.remove(streams.iter().position(|&(kept, _)| kept == number)?).map(|it| it.1)
        };
        let mut streams = lock();
        let stream = match take(&mut streams) {
            Some(kept) => kept,
            None => {
                // Opening can wait for a read, which requests for other frames need not do.
                drop(streams);
                let new = open(true)?;
                streams = lock();
                take(&mut streams).unwrap_or(new)
            }
        };
        streams.truncate(KEPT_FRAMES - 1);
        streams.push_front((number, stream.clone()));
        Ok(stream)
    }
}
