//! Marks the part of a program that NVIDIA's profilers should capture.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::context::Context;
use super::library::{self, call};
use crate::error::Result;

/// The device of each guard that is alive.
static CAPTURING: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Calls `cuProfilerStart` when it is made and `cuProfilerStop` when it is dropped, so that
/// `nsys profile --capture-range cudaProfilerApi` and `ncu --profile-from-start off` see only what
/// runs meanwhile. Without such a tool it has no effect. Guards may overlap: a device's capture
/// ends with its last one.
///
/// ```no_run
/// # let file = std::fs::read("testdata/rgb8-lossless.j2c")?;
/// # let mut decoder = htscope::Decoder::new(Default::default())?;
/// decoder.decode_to_device(&file)?; // Loads the kernels and fills the pools.
/// let capture = htscope::ProfilerCapture::start(0)?;
/// decoder.decode_to_device(&file)?;
/// drop(capture);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the capture ends when this is dropped"]
pub struct ProfilerCapture(&'static Context);

fn capturing() -> MutexGuard<'static, Vec<usize>> {
    CAPTURING.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ProfilerCapture {
    /// Starts capturing on a GPU, as [`devices`](crate::devices) numbers them.
    pub fn start(device: usize) -> Result<Self> {
        let (gpu, mut capturing) = (Context::get(device)?, capturing());
        if !capturing.contains(&device) {
            let _current = gpu.enter()?;
            // SAFETY: the call has no arguments, and a context is current.
            unsafe { call!(cuProfilerStart())? };
        }
        capturing.push(device);
        Ok(Self(gpu))
    }
}

impl Drop for ProfilerCapture {
    fn drop(&mut self) {
        let (device, mut capturing) = (self.0.properties.index, capturing());
        if let Some(own) = capturing.iter().position(|&other| other == device) {
            capturing.swap_remove(own);
        }
        if !capturing.contains(&device) {
            // SAFETY: the call has no arguments, and `release` makes the context current.
            self.0.release(|| unsafe { library::cuProfilerStop() });
        }
    }
}

impl std::fmt::Debug for ProfilerCapture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ProfilerCapture").field(&self.0.properties.index).finish()
    }
}
