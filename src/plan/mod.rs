//! Turns a request into plain-data jobs, which are the same for every back end.

mod band_pair;
mod block;
mod classic;
mod encode;
mod file_index;
mod gather;
mod image;
#[cfg(feature = "wgpu")]
mod part;
pub mod rate;
mod recode;
mod recoding;
mod shape;
mod stream;
mod style;
#[cfg(test)]
mod tests;
mod tile;
mod work;

pub use band_pair::{BandPair, Depth, SourceBlock, block_size, too_deep};
#[cfg(feature = "internals")]
pub use block::REFINEMENT_LEFT_OUT;
pub use block::{BlockFault, BlockJob};
pub use classic::ClassicJob;
pub use encode::{
    EncodeFault, EncodePlan, EncodeWork, Goal, HISTOGRAM_BINS, Histogram, StepSizes, Structure,
    check_tile_count, encoding_memory, histogram_bin, histogram_bin_start, quantiser_scale,
};
pub use file_index::FileIndex;
pub use image::{ImagePlan, Selection, wanted_area};
#[cfg(feature = "wgpu")]
pub use part::Patch;
#[cfg(feature = "migrate")]
pub use recode::THUMBNAIL_SIDE;
pub use recode::{RecodeRequest, Recoded};
pub use recoding::{COPIES_OF_OUTPUT, Recoding};
pub use shape::{BandJob, ComponentJob, LevelJob, StoreJob, TileShape};
pub use stream::{Stream, TileRequest};
pub use style::{asked_style, require};
pub use tile::TilePlan;
pub use work::ImageWork;

pub use crate::io::Gather;
