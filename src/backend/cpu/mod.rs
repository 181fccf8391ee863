//! Runs the plan's jobs on the processor.

mod classic;
mod decode;
mod encode;
mod filter;
mod grid;
mod ht;
mod recode;
mod routines;
mod rows;
mod scratch;
mod screen;
mod strips;
mod synthesis;
mod wavelet;

pub use decode::CpuDecoder;
pub use encode::CpuEncoder;
pub use recode::{Depth, Recoder, SourceBand, too_deep};
pub use screen::drop_faulty_blocks;
