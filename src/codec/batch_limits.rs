//! Groups a long list of images into calls of bounded count and size.

use std::num::NonZeroUsize;

use crate::limits::DEFAULT_MAX_MEMORY;

const DEFAULT_COUNT: usize = 64;
const DEFAULT_BYTES: u64 = 128 << 20;
/// One batch is being read, one coded and one written, and the codec needs room of its own.
const BATCHES_IN_BUDGET: u64 = 4;

/// How many images go into one call, for a job with more of them than memory holds.
///
/// An image's size is the memory that its file and its pixels take, or whichever of the two is known.
/// A binding can group a list of sizes with this, and cut its own list of inputs to match.
///
/// ```
/// let sizes = [100 << 20, 20 << 20, 20 << 20];
/// let batches = htscope::BatchLimits::default().group(["a", "b", "c"].into_iter().zip(sizes));
/// assert_eq!(Vec::from_iter(batches), [vec!["a", "b"], vec!["c"]]);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchLimits {
    count: usize,
    bytes: u64,
}

impl Default for BatchLimits {
    fn default() -> Self {
        Self::new(DEFAULT_MAX_MEMORY, None)
    }
}

impl BatchLimits {
    /// A batch holds at most `count` images, in a quarter of `max_memory`. Without a count it holds
    /// at most 64 images and 128 MiB, which is enough to keep a GPU busy.
    pub fn new(max_memory: u64, count: Option<NonZeroUsize>) -> Self {
        let bytes = max_memory / BATCHES_IN_BUDGET;
        match count {
            Some(count) => Self { count: count.get(), bytes },
            None => Self { count: DEFAULT_COUNT, bytes: bytes.min(DEFAULT_BYTES) },
        }
    }

    /// The most bytes that the images of a batch may take together. A batch of one image can exceed it.
    pub fn max_bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether this many images, which take `bytes` together, may share a batch.
    pub fn allow(&self, count: usize, bytes: u64) -> bool {
        count <= self.count && bytes <= self.bytes
    }

    /// Groups `(item, size)` pairs into batches, lazily and in order. An item that is over the byte
    /// limit gets a batch of its own.
    pub fn group<T>(
        self,
        items: impl IntoIterator<Item = (T, u64)>,
    ) -> impl Iterator<Item = Vec<T>> {
        let mut items = items.into_iter().peekable();
        std::iter::from_fn(move || {
            let (first, mut bytes) = items.next()?;
            let mut batch = vec![first];
            while batch.len() < self.count
                && let Some((item, size)) =
                    items.next_if(|(_, size)| bytes.saturating_add(*size) <= self.bytes)
            {
                batch.push(item);
                bytes += size;
            }
            Some(batch)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_end_at_either_limit() {
        let sizes = [1, 1, 1, 1, 9, 50, 6, 5];
        let limits = BatchLimits { count: 3, bytes: 10 };
        let batches: Vec<_> = limits.group(sizes.into_iter().map(|size| (size, size))).collect();
        assert_eq!(batches, [vec![1, 1, 1], vec![1, 9], vec![50], vec![6], vec![5]]);
    }
}
