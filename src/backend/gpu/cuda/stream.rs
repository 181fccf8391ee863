//! Streams and events that are destroyed on drop, and waiting for them with a time limit.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUresult};

use super::driver::use_the_cpu;
use super::driver::{Current, Device, call, check};
use crate::error::{Error, ErrorKind, Remedy, Result};

const WAIT_LIMIT: Duration = Duration::from_secs(30);
/// A wait that has lasted this long is not made noticeably longer by sleeping.
const SPIN_LIMIT: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_micros(200);

type ElapsedTime = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;

/// In drivers for CUDA 12.8 and later. The older call spends microseconds on looking for errors.
// SAFETY: that is the function's type, and the library stays loaded.
static QUICK_ELAPSED_TIME: LazyLock<Option<ElapsedTime>> =
    LazyLock::new(|| unsafe { sys::culib().get(b"cuEventElapsedTime_v2").ok().map(|it| *it) });

pub struct Stream {
    device: &'static Device,
    pub handle: sys::CUstream,
}

pub struct Event {
    device: &'static Device,
    pub handle: sys::CUevent,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as for `Stream`.
unsafe impl Send for Event {}
// SAFETY: the driver serialises calls on one event.
unsafe impl Sync for Event {}

impl Stream {
    pub fn new(device: &'static Device, _: &Current) -> Result<Self> {
        let (mut handle, flags) =
            (std::ptr::null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING);
        // SAFETY: the call writes only the handle.
        unsafe { call!(cuStreamCreate(&mut handle, flags as u32)) }
            .map(|()| Self { device, handle })
    }

    pub fn wait(&self, current: &Current) -> Result<()> {
        // SAFETY: the stream is ours.
        unsafe { wait_for(self.handle, current) }
    }
}

/// Polls, because the driver's own wait has no time limit.
///
/// # Safety
/// `stream` must be a stream of the current context.
pub unsafe fn wait_for(stream: sys::CUstream, current: &Current) -> Result<()> {
    let start = Instant::now();
    loop {
        // SAFETY: the caller vouches for the stream.
        match unsafe { sys::cuStreamQuery(stream) } {
            CUresult::CUDA_ERROR_NOT_READY => {}
            result => return check("work on the GPU", result),
        }
        match start.elapsed() {
            waited if waited < SPIN_LIMIT => std::hint::spin_loop(),
            waited if waited < WAIT_LIMIT && !current.gave_up.get() => std::thread::sleep(NAP),
            _ => {
                current.gave_up.set(true);
                let cause = format!("the GPU has not answered for {} s", WAIT_LIMIT.as_secs());
                let remedy =
                    Remedy::new("see with nvidia-smi what else is using it").or(use_the_cpu());
                return Err(Error::new(ErrorKind::Cuda, cause, remedy));
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours.
        self.device.release(|| unsafe { sys::cuStreamDestroy_v2(self.handle) });
    }
}

impl Event {
    pub fn new(device: &'static Device, _: &Current) -> Result<Self> {
        let mut handle = std::ptr::null_mut();
        // SAFETY: the call writes only the handle.
        unsafe { call!(cuEventCreate(&mut handle, 0)) }.map(|()| Self { device, handle })
    }

    /// # Safety
    /// `stream` must be a stream of the current context.
    pub unsafe fn record(&self, stream: sys::CUstream, _: &Current) -> Result<()> {
        // SAFETY: the event is ours, and the caller vouches for the stream.
        unsafe { call!(cuEventRecord(self.handle, stream)) }
    }

    pub fn has_happened(&self, _: &Current) -> bool {
        // SAFETY: the event is ours.
        unsafe { sys::cuEventQuery(self.handle) == CUresult::CUDA_SUCCESS }
    }

    /// The device's time from `earlier` to this event.
    pub fn since(&self, earlier: &Self, _: &Current) -> Result<Duration> {
        let mut milliseconds = 0.0;
        let (start, end) = (earlier.handle, self.handle);
        // SAFETY: both events are ours.
        unsafe {
            match *QUICK_ELAPSED_TIME {
                Some(read) => check("cuEventElapsedTime_v2", read(&mut milliseconds, start, end))?,
                None => call!(cuEventElapsedTime(&mut milliseconds, start, end))?,
            }
        }
        let milliseconds = f64::from(milliseconds);
        Duration::try_from_secs_f64(milliseconds / 1e3).map_err(|_| out_of_order(-milliseconds))
    }
}

pub fn out_of_order(milliseconds: f64) -> Error {
    let cause = format!("the GPU reports an end {milliseconds} ms before its start");
    Error::new(ErrorKind::Cuda, cause, "run again, and update the driver if it recurs")
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.device.release(|| unsafe { sys::cuEventDestroy_v2(self.handle) });
    }
}
