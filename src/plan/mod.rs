//! Turns a request into plain-data jobs, the same for both backends.

mod block;
mod classic;
mod encode;
mod file_index;
mod gather;
mod image;
pub mod rate;
mod shape;
mod stream;
#[cfg(test)]
mod tests;
mod tile;
mod work;

#[cfg(feature = "internals")]
pub use block::REFINEMENT_LEFT_OUT;
pub use block::{BlockCoding, BlockFault, BlockJob};
pub use classic::ClassicJob;
pub use encode::{
    Coded, EncodeBackend, EncodeFault, EncodeWork, Goal, HISTOGRAM_BINS, Histogram, Session,
    StepSizes, Structure, histogram_bin, histogram_bin_start, quantiser_scale,
};
pub use file_index::FileIndex;
pub use image::{ImagePlan, Selection};
pub use shape::{ComponentJob, LevelJob, StoreJob, TileShape};
pub use stream::{Stream, TileRequest};
pub use tile::{Shortfall, TilePlan};
pub use work::{ImageWork, Origin};

pub use crate::io::Gather;
