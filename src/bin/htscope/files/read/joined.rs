//! Splits a stream of pictures that are joined end to end, as ffmpeg's `image2pipe` writes them.

use std::io::Read;

use htscope::{Error, Result};

use super::{is_picture, is_tiff, png, png_chunks, pnm, raster_format};
use crate::files::{check_file_length, io_error};

/// Enough for a signature, and for a PNM header with a few comments.
const START_BYTES: usize = 1024;
/// Enough to tell whether a picture starts at some place.
const SIGNATURE_BYTES: usize = 8;
/// A TIFF file's signature can recur among its samples by chance, but seldom more often than this.
const MOST_FALSE_STARTS: usize = 16;

/// An iterator over the files in a stream. An empty stream has one file, and an error is the last item.
pub struct Joined<R> {
    stream: R,
    max_memory: u64,
    /// What has been read of the next file.
    ahead: Vec<u8>,
    has_ended: bool,
}

impl<R: Read> Joined<R> {
    pub fn new(stream: R, max_memory: u64) -> Self {
        Self { stream, max_memory, ahead: Vec::new(), has_ended: false }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Returns a file, and whether another follows it.
    fn read_file(&mut self) -> Result<(Vec<u8>, bool)> {
        self.read_up_to(START_BYTES)?;
        if !is_picture(&self.ahead) {
            return Ok((std::mem::take(&mut self.ahead), false));
        }
        if let Some(end) = self.stated_end()? {
            self.read_up_to(end.saturating_add(SIGNATURE_BYTES))?;
            if self.ahead.get(end..).is_some_and(is_picture) {
                check_file_length(end as u64, self.max_memory)?;
                let next = self.ahead.split_off(end);
                return Ok((std::mem::replace(&mut self.ahead, next), true));
            }
        }
        self.read_up_to(usize::MAX)?;
        check_file_length(self.ahead.len() as u64, self.max_memory)?;
        if is_tiff(&self.ahead) {
            check_single_tiff(&self.ahead)?;
        }
        Ok((std::mem::take(&mut self.ahead), false))
    }

    /// Where the file ends, if its format tells that. Damage is left for the format's reader to report.
    fn stated_end(&mut self) -> Result<Option<usize>> {
        if pnm::has_signature(&self.ahead) {
            return Ok(pnm::file_length(&self.ahead));
        }
        if !png::has_signature(&self.ahead) {
            return Ok(None);
        }
        let mut end = png_chunks::SIGNATURE_BYTES;
        loop {
            self.read_up_to(end.saturating_add(png_chunks::HEADER_BYTES))?;
            let header = self.ahead.get(end..).and_then(<[u8]>::first_chunk);
            let Some((length, is_last)) = header.map(png_chunks::extent) else { return Ok(None) };
            end = end.saturating_add(length);
            if is_last {
                return Ok(Some(end));
            }
        }
    }

    /// Reads until `length` bytes are held, the stream ends, or the budget is clearly exceeded.
    fn read_up_to(&mut self, length: usize) -> Result<()> {
        let length = (length as u64).min(self.max_memory.saturating_add(START_BYTES as u64));
        let mut wanted = self.stream.by_ref().take(length.saturating_sub(self.ahead.len() as u64));
        let outcome = wanted.read_to_end(&mut self.ahead);
        outcome.map(drop).map_err(|error| io_error("cannot read the stream", error))
    }
}

/// Fails if a second TIFF file starts within this one. A TIFF file does not say where it ends, so its
/// reader would not notice that.
fn check_single_tiff(file: &[u8]) -> Result<()> {
    let starts = file.windows(4).enumerate().skip(1).filter(|&(_, bytes)| bytes == &file[..4]);
    if starts.take(MOST_FALSE_STARTS).any(|(at, _)| raster_format(&file[at..]).is_ok()) {
        let remedy = "send the frames as PNG, PPM, PGM, PAM or Y4M";
        return Err(Error::unsupported("a stream of several TIFF files", remedy));
    }
    Ok(())
}

impl<R: Read> Iterator for Joined<R> {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let outcome = self.read_file();
        self.has_ended = !matches!(outcome, Ok((_, true)));
        Some(outcome.map(|(file, _)| file))
    }
}
