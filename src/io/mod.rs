//! Where a file's bytes come from.

mod by_range;
mod cache;
mod file;
mod gather;
mod input;
mod meter;

pub use by_range::{ByRange, ReadRanges, SourceBytes};
pub use file::{FileBytes, FileOptions};
pub use gather::Gather;
pub use input::{Bytes, Input, OrDamage};
pub use meter::ReadMeter;
