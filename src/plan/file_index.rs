//! What has been read of a file's structure: where its frames are, and the indexes of their
//! codestreams.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use super::stream::Stream;
use crate::container::Frames;
use crate::error::Result;
use crate::io::Input;

/// The most frames whose indexes are cached. A series can have so many frames that all their indexes
/// would be larger than the file.
const KEPT_FRAMES: usize = 16;

type NumberedStream = (u32, Arc<Stream>);

#[derive(Debug)]
pub struct FileIndex {
    pub frames: Frames,
    /// The cached frames, with the most recently used first. `None` if no request will come back to a
    /// frame.
    streams: Option<Mutex<VecDeque<NumberedStream>>>,
}

impl FileIndex {
    /// An index that caches what requests read, for later requests.
    pub fn keeping(file: Input) -> Result<Self> {
        Ok(Self { frames: Frames::read(file)?, streams: Some(Mutex::default()) })
    }

    /// An index that remembers only where the frames are.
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
                // Opening a frame can wait for a read. Release the lock, so that requests for other
                // frames do not wait too.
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
