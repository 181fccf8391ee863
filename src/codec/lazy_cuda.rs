//! Starts a codec's CUDA backend when the first call needs it.

use super::common::Common;
use super::options::Backend;
use super::route::Route;
use crate::backend::gpu::cuda;
use crate::error::Result;
use crate::profile::{Activity, Recorder};

/// Takes the device, the memory budget and whether stages run unfused.
type Start<T> = fn(usize, u64, bool) -> Result<T>;

pub struct LazyCuda<T> {
    pub started: Option<T>,
    /// How many more calls like the next are to be expected. They share the cost of starting.
    pub later_calls: u64,
    /// `Auto` looks for a GPU only once.
    no_gpu: bool,
    options: Common,
    start: Start<T>,
}

impl<T> LazyCuda<T> {
    /// Starts at once if CUDA was asked for by name.
    pub fn new(options: Common, start: Start<T>) -> Result<Self> {
        let mut lazy = Self { started: None, later_calls: 0, no_gpu: false, options, start };
        if options.backend == Backend::Cuda {
            lazy.started = Some(lazy.start()?);
        }
        Ok(lazy)
    }

    /// Where a call would best run. `samples` are those that the GPU could take, if any.
    pub fn choose(&self, pixels_on_device: bool, samples: Option<u64>) -> Route {
        let in_all = samples.unwrap_or(0).saturating_mul(self.later_calls + 1);
        let is_paid = cuda::has_started(self.options.device) || Route::repays_starting(in_all);
        Route::choose(self.options.backend, pixels_on_device, samples, is_paid)
    }

    /// Starts CUDA if `route` needs it, or else falls back to the CPU. If it is `required`, it
    /// starts on any route, and there is no falling back.
    pub fn prepare(
        &mut self,
        route: Route,
        required: bool,
        recorder: &mut Recorder,
    ) -> Result<Route> {
        if self.started.is_some() || !(route.on_gpu || required) {
            return Ok(route);
        }
        if required || !self.no_gpu {
            match recorder.host(Activity::Alloc, || self.start()) {
                Ok(backend) => self.started = Some(backend),
                Err(error) if required => return Err(error),
                Err(_) => self.no_gpu = true,
            }
        }
        Ok(if self.started.is_some() { route } else { Route::NO_GPU })
    }

    fn start(&self) -> Result<T> {
        (self.start)(self.options.device, self.options.max_memory, self.options.unfused)
    }
}
