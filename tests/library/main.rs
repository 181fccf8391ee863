//! Decoding through the public API.

#[path = "../support/mod.rs"]
pub mod support;

mod by_range;
mod classic;
mod damage;
mod decode;
mod device;
mod messages;
mod partial;
mod pictures;
mod regions;
mod streams;
mod wgpu;
