//! Quantisation steps from a base step, a quality or a target size.

mod search;
mod steps;

pub use search::{REFERENCE_STEP, Search};
pub use steps::Steps;
