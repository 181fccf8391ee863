//! Where jobs run.

pub mod cpu;
pub mod gpu;
