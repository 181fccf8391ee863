//! Groups items into batches of bounded count and size.

use super::arguments::Common;
use crate::limits::batches::{DEFAULT_BYTES, DEFAULT_COUNT, IN_BUDGET};

#[derive(Clone, Copy)]
pub struct BatchLimits {
    count: usize,
    bytes: u64,
}

impl BatchLimits {
    pub fn new(common: &Common) -> Self {
        let bytes = common.max_memory / IN_BUDGET;
        match common.batch {
            Some(count) => Self { count: count.get(), bytes },
            None => Self { count: DEFAULT_COUNT, bytes: bytes.min(DEFAULT_BYTES) },
        }
    }

    /// Takes items with their sizes, lazily. One that is over the limit gets a batch of its own.
    pub fn group<T>(self, items: impl Iterator<Item = (T, u64)>) -> impl Iterator<Item = Vec<T>> {
        let mut items = items.peekable();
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
