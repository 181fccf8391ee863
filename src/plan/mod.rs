//! Turns a request into plain-data jobs, the same for both backends.

mod block;
mod classic;
mod encode;
mod file_index;
mod gather;
mod image;
pub mod rate;
mod recode;
mod shape;
mod stream;
mod style;
#[cfg(test)]
mod tests;
mod tile;
mod work;

#[cfg(feature = "internals")]
pub use block::REFINEMENT_LEFT_OUT;
pub use block::{BlockCoding, BlockFault, BlockJob};
pub use classic::{ClassicJob, count_classic};
pub use encode::{
    EncodeFault, EncodePlan, EncodeWork, Goal, HISTOGRAM_BINS, Histogram, StepSizes, Structure,
    encoding_memory, histogram_bin, histogram_bin_start, quantiser_scale,
};
pub use file_index::FileIndex;
pub use image::{ImagePlan, Selection};
pub use recode::{RELAYOUT_REMEDY, RecodeRequest, Recoded};
pub use shape::{BandJob, ComponentJob, LevelJob, StoreJob, TileShape};
pub use stream::{Stream, TileRequest};
pub use style::{asked_style, require};
pub use tile::TilePlan;
pub use work::ImageWork;

pub use crate::io::Gather;
