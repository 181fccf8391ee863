//! Stands in for the wgpu back end in a build without its feature.

#[path = "info.rs"]
mod info;

pub use self::info::AdapterInfo;
use super::Settings;
use crate::backend::{DecodeLane, GpuApi, use_the_cpu};
use crate::error::{Error, Remedy, Result};

/// Lists the GPUs that wgpu offers. This build has no wgpu, which the error says.
pub fn adapters() -> Result<Vec<AdapterInfo>> {
    Err(left_out())
}

pub fn decoding_api(_: Settings) -> Result<Box<dyn GpuApi<dyn DecodeLane>>> {
    Err(left_out())
}

fn left_out() -> Error {
    let remedy = Remedy::new("build htscope with its `wgpu` feature").or(use_the_cpu());
    info::unavailable("it was left out of this build", remedy)
}
