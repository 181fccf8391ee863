//! The header that says which part of a file a reply holds (RFC 9110, 14.4).

use std::ops::Range;

/// The part and the file's length. `None` unless it states both, and the part is within the file.
pub fn parse(value: &str) -> Option<(Range<u64>, u64)> {
    let (range, length) = value.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let [first, last, length] = [first, last, length].map(|number| number.parse::<u64>().ok());
    let (part, length) = (first?..last?.checked_add(1)?, length?);
    (!part.is_empty() && part.end <= length).then_some((part, length))
}
