//! `--capture-runs`: repeats a codec call for NVIDIA's profilers, once it is warm.

use htscope::{ProfilerCapture, Result};

use super::arguments::Common;

#[derive(Clone, Copy)]
pub struct Capture {
    device: usize,
    runs: u32,
}

impl Capture {
    pub fn new(common: &Common) -> Self {
        Self { device: common.device, runs: common.capture_runs.unwrap_or(0) }
    }

    /// Makes the call, repeats it under capture as often as was asked, and returns the last result.
    pub fn run<T>(self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let mut result = call()?;
        let _capture = (self.runs > 0).then(|| ProfilerCapture::start(self.device)).transpose()?;
        for _ in 0..self.runs {
            // Dropped before the next call, so that the call can reuse this memory from its pool.
            drop(result);
            result = call()?;
        }
        Ok(result)
    }

    /// Like [`run`](Self::run), for a call that returns a result for each of `count` images.
    pub fn run_batch<T>(
        self,
        count: usize,
        mut call: impl FnMut() -> Vec<Result<T>>,
    ) -> Vec<Result<T>> {
        self.run(|| Ok(call())).unwrap_or_else(|why| (0..count).map(|_| Err(why.clone())).collect())
    }
}
