//! What has been learnt about a file: the way to its frames, and their codestreams' indexes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use super::stream::Stream;
use crate::container::Frames;
use crate::error::Result;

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
    pub fn keeping(file: &[u8]) -> Result<Self> {
        Ok(Self { frames: Frames::read(file)?, streams: Some(Mutex::default()) })
    }

    /// An index that keeps only the way to the frames.
    pub fn of_frames(file: &[u8]) -> Result<Self> {
        Ok(Self { frames: Frames::read(file)?, streams: None })
    }

    pub fn stream(&self, file: &[u8], frame: Option<u32>) -> Result<Arc<Stream>> {
        let number = self.frames.choose(file, frame)?;
        let open = |keeps| Stream::new(file, self.frames.frame(file, number)?, keeps).map(Arc::new);
        let Some(streams) = &self.streams else { return open(false) };
        let mut streams = streams.lock().unwrap_or_else(PoisonError::into_inner);
        let place = streams.iter().position(|&(kept, _)| kept == number);
        let stream = place
            .and_then(|place| streams.remove(place))
            .map_or_else(|| open(true), |it| Ok(it.1))?;
        streams.truncate(KEPT_FRAMES - 1);
        streams.push_front((number, stream.clone()));
        Ok(stream)
    }
}
