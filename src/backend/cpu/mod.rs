//! Runs the plan's jobs on the processor.

mod classic;
mod decode;
mod encode;
mod filter;
mod grid;
mod ht;
mod lanes;
mod recode;
mod routines;
mod rows;
mod scratch;
mod screen;
mod strips;
mod synthesis;
mod transcode;
mod wavelet;

pub use lanes::Cpu;
use recode::{Depth, Recoder, SourceBand, too_deep};
pub use screen::{drop_faulty_blocks, time_each_block};
pub use transcode::COPIES_OF_OUTPUT;
