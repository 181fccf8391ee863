//! Times plain copies, fills and launches, as the speed limits that the codec's stages are compared
//! with.

use std::ptr::null_mut;
use std::time::{Duration, Instant};

use super::context::Context;
use super::handles::{DeviceMemory, PinnedMemory, Stream};
use super::library::call;
use crate::backend::gpu::kernels::{Kernel, Params};
use crate::error::Result;

const TRIES: usize = 3;

/// The best times that [`probe_device`] saw.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceProbe {
    /// The time to copy the bytes from pinned memory to the device.
    pub upload: Duration,
    /// The time to copy the bytes from the device to pinned memory.
    pub download: Duration,
    /// The time to fill that many bytes of device memory.
    pub fill: Duration,
    /// The time to launch a kernel that does nothing.
    pub launch: Duration,
}

/// Times plain copies and fills of this many bytes, and an empty launch, on a CUDA device. No stage
/// of a codec can be faster at the same job.
pub fn probe_device(device: usize, bytes: usize) -> Result<DeviceProbe> {
    let device = Context::get(device)?;
    let current = device.enter()?;
    let (mut pinned, memory) =
        (PinnedMemory::new(device, bytes)?, DeviceMemory::new(device, bytes)?);
    let owned_stream = Stream::new(device)?;
    let (stream, address) = (owned_stream.handle, memory.address);
    let host = pinned.as_mut().as_mut_ptr().cast();
    let function = device.kernels.function(Kernel::Dequantise, &current)?;
    let threads = Kernel::Dequantise.threads();

    let best_of = |repeats: u32, enqueue: &dyn Fn() -> Result<()>| {
        (0..TRIES).try_fold(Duration::MAX, |best, _| {
            let start = Instant::now();
            (0..repeats).try_for_each(|_| enqueue())?;
            // SAFETY: the stream is ours.
            unsafe { call!(cuStreamSynchronize(stream)) }
                .map(|()| best.min(start.elapsed() / repeats))
        })
    };
    // SAFETY: both buffers hold `bytes` and outlive the waits. Zeroed parameters say that there
    // are no blocks, so the kernel touches no memory.
    unsafe {
        Ok(DeviceProbe {
            upload: best_of(1, &|| call!(cuMemcpyHtoDAsync_v2(address, host, bytes, stream)))?,
            download: best_of(1, &|| call!(cuMemcpyDtoHAsync_v2(host, address, bytes, stream)))?,
            fill: best_of(8, &|| call!(cuMemsetD8Async(address, 1, bytes, stream)))?,
            launch: best_of(64, &|| {
                let mut params = Params::default();
                let mut arguments = [params.as_mut_ptr().cast()];
                let (list, extra) = (arguments.as_mut_ptr(), null_mut());
                call!(cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream, list, extra))
            })?,
        })
    }
}
