//! What a partial image lacks.

use std::fmt;

use crate::error::{Error, RustNames, Vocabulary};

/// What is missing from an image that was decoded with
/// [`allow_partial`](crate::DecoderOptions::allow_partial). Missing coefficients count as 0, so the
/// picture is blurred there, or mid-grey if a tile has no data at all.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// The index of the image's request in its batch.
    pub image: usize,
    /// The first fault that was found.
    pub cause: Error,
    /// The tiles that the request needs.
    pub tiles: u64,
    /// The number of needed tiles that are cut short or damaged.
    pub damaged_tiles: u64,
    /// The precincts that lack some or all of their packets.
    pub incomplete_precincts: u64,
    /// The code-blocks that were received, but could not be decoded.
    pub dropped_blocks: u64,
}

impl Loss {
    /// The message, with settings named as `vocabulary` names them. `Display` uses the names of the
    /// Rust API.
    pub fn worded(&self, vocabulary: &dyn Vocabulary) -> String {
        let Self { cause, tiles, damaged_tiles, incomplete_precincts, dropped_blocks, .. } = self;
        format!(
            "partial image, with data missing in {damaged_tiles} of {tiles} tiles (incomplete precincts: \
             {incomplete_precincts}, dropped code-blocks: {dropped_blocks}): {}",
            cause.worded(vocabulary)
        )
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.worded(&RustNames))
    }
}
