//! HTJ2K (JPEG 2000 Part 15) on CUDA and the CPU, with a profiler in every stage.

mod container;
mod error;
mod image;
mod profile;

pub use container::ContainerKind;
pub use error::{Error, ErrorKind, Result};
pub use image::{Component, Image, Layout, PixelFormat, Samples};
pub use profile::{
    ActivityTime, Bound, DecodeReport, EncodeReport, KeySummary, Launch, RanOn, Residency, Summary,
    Verdict, flush_profile, profile_summaries,
};
