//! Keeps the memory of images that are no longer needed, for later images to reuse.

use std::collections::BTreeMap;

use super::buffer::{WORD_BYTES, Word};
use super::{Image, PixelFormat};
use crate::error::Result;

pub struct ImagePool {
    max_bytes: u64,
    bytes: u64,
    by_capacity: BTreeMap<usize, Vec<Vec<Word>>>,
}

impl ImagePool {
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, bytes: 0, by_capacity: BTreeMap::new() }
    }

    /// An image whose samples are left for the caller to write.
    pub fn image(&mut self, format: PixelFormat) -> Result<Image> {
        let words = format.byte_len().div_ceil(WORD_BYTES) as usize;
        let fitting = self.by_capacity.range(words..=words.saturating_mul(2)).next();
        // If no buffer fits, the largest is freed. Otherwise buffers that fit no request would pile
        // up.
        let capacity = fitting.or(self.by_capacity.last_key_value()).map(|(&capacity, _)| capacity);
        let fits = fitting.is_some();
        let storage = capacity.and_then(|capacity| self.take(capacity)).filter(|_| fits);
        let storage = storage.unwrap_or_default();
        if fits || self.by_capacity.is_empty() {
            return Image::reusing(format, storage);
        }
        Image::reusing(format.clone(), storage).or_else(|_| {
            *self = Self::new(self.max_bytes);
            Image::reusing(format, Vec::new())
        })
    }

    pub fn recycle(&mut self, image: Image) {
        let storage = image.into_storage();
        let bytes = WORD_BYTES * storage.capacity() as u64;
        if self.bytes + bytes <= self.max_bytes {
            self.bytes += bytes;
            self.by_capacity.entry(storage.capacity()).or_default().push(storage);
        }
    }

    fn take(&mut self, capacity: usize) -> Option<Vec<Word>> {
        let list = self.by_capacity.get_mut(&capacity)?;
        let storage = list.pop();
        if list.is_empty() {
            self.by_capacity.remove(&capacity);
        }
        self.bytes -= WORD_BYTES * capacity as u64;
        storage
    }
}
