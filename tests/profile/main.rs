//! What the profile's switches print and write.

#[path = "../support/profiled.rs"]
pub mod profiled;
#[path = "../support/mod.rs"]
pub mod support;

mod calls;
#[cfg(feature = "cli")]
mod jobs;
mod lines;
mod switches;
mod trace;
