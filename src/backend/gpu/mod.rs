//! Runs the plan's jobs on a GPU.

pub mod cuda;
