//! Runs the plan's jobs on the processor.

mod classic;
mod decode;
mod encode;
mod filter;
mod grid;
mod ht;
mod lanes;
mod lifting;
mod recode;
mod routines;
mod rows;
mod scratch;
mod screen;
mod strips;
mod synthesis;
mod transcode;
mod vector;
mod wavelet;

pub use lanes::Cpu;
use recode::Recoder;
pub use screen::{drop_faulty_blocks, time_each_block};
