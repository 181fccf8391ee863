//! Decoding through the command line, and the files that it writes.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
pub mod support;

mod basics;
mod dicom;
mod losses;
#[cfg(target_os = "linux")]
mod memory;
mod picture_files;
#[cfg(target_os = "linux")]
mod wgpu;
