//! The CPU encoder. Level by level, each task transforms a window and codes its blocks while they
//! are in cache; only the low-pass subbands go through memory.

mod analysis;
mod backend;
mod bits;
mod cleanup;
mod coefficients;
mod long;
mod refine;
pub mod rows;
mod task;
mod windows;

pub use backend::CpuEncoder;
pub use cleanup::{BlockEncoder, encode_cleanup, quantise};
pub use coefficients::{Coefficients, Quantiser, count_quads, largest_magnitude};
pub use long::{encode_long, largest_long_magnitude};
pub use refine::{RefinementStyle, encode_refinement};

/// An upper bound on the bytes of one block's passes: 4096 samples of 48 bits, with their VLC bits
/// and bit stuffing.
pub const MOST_BLOCK_BYTES: usize = 32 << 10;
