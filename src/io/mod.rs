//! Where a file's bytes come from.

mod file;

pub use file::{FileBytes, FileOptions};
