//! Decoded pixels on the device. The images of a round share one buffer, which is kept for later
//! rounds so that a warm call allocates none.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use wgpu::{Buffer, MapMode};

use super::adapters::is_forked;
use super::buffers::{self, Host};
use super::context::{Context, Mappings};
use crate::backend::{Signal, Surface};
use crate::error::{Error, Remedy, Result, Setting};
use crate::image::{Pitch, PixelFormat};
use crate::plan::Patch;
use crate::runtime::lock;

pub struct OutputPool {
    context: Arc<Context>,
    max_idle_bytes: u64,
    idle: Mutex<Vec<Buffer>>,
}

/// An output buffer that goes back to its pool when it is dropped. That is safe while work on it is
/// still queued, since the queue runs such work before that of the buffer's next user.
pub struct Output {
    pub buffer: Buffer,
    pool: Weak<OutputPool>,
}

/// An image, or a part of one that was too large for a buffer.
pub struct Stored {
    pub output: Arc<Output>,
    pub bytes: Range<usize>,
    /// If this is only a part: where it belongs in the whole image, and the whole image's format.
    pub patch: Option<(Patch, PixelFormat)>,
}

pub struct WgpuSurface {
    context: Arc<Context>,
    stored: Mutex<Vec<Stored>>,
}

impl OutputPool {
    pub fn new(context: Arc<Context>, max_idle_bytes: u64) -> Arc<Self> {
        Arc::new(Self { context, max_idle_bytes, idle: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Arc<Output>> {
        let capacity = buffers::capacity_for(&self.context, bytes);
        let mut idle = lock(&self.idle);
        let spare = idle.iter().rposition(|it| it.size() == capacity).map(|it| idle.remove(it));
        drop(idle);
        let new = || buffers::allocate(&self.context, bytes, Host::Never);
        Ok(Arc::new(Output { buffer: spare.map_or_else(new, Ok)?, pool: Arc::downgrade(self) }))
    }

    pub fn free_idle(&self) {
        lock(&self.idle).clear();
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if is_forked() {
            // Leak the buffer, since freeing it in the driver would take it from the parent process
            // too.
            return std::mem::forget(self.buffer.clone());
        }
        let Some(pool) = self.pool.upgrade() else { return };
        let mut idle = lock(&pool.idle);
        idle.push(self.buffer.clone());
        // Free the oldest buffers first, since they may be left from calls of another size.
        let mut bytes: u64 = idle.iter().map(Buffer::size).sum();
        while bytes > pool.max_idle_bytes {
            bytes -= idle.remove(0).size();
        }
    }
}

impl WgpuSurface {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, stored: Mutex::default() }
    }

    pub fn add(&self, stored: Stored) {
        lock(&self.stored).push(stored);
    }

    fn download_one(&self, Stored { output, bytes, patch }: &Stored, to: &mut [u8]) -> Result<()> {
        let (context, mappings) = (&*self.context, Mappings::new(self.context.clone()));
        let readback = buffers::allocate(context, bytes.len(), Host::Reads)?;
        context.checked(|| {
            let mut encoder = context.device.create_command_encoder(&Default::default());
            let size = (bytes.len() as u64).next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
            encoder.copy_buffer_to_buffer(&output.buffer, bytes.start as u64, &readback, 0, size);
            mappings.submit(encoder, [(&readback, MapMode::Read)]);
            if !mappings.wait(|| Ok(()))? {
                return Err(mappings.no_answer());
            }
            buffers::read(&readback, |pixels| {
                match patch {
                    Some((patch, format)) => patch.paste(pixels, to, format, Pitch::PACKED),
                    None => to.copy_from_slice(&pixels[..to.len()]),
                }
                Ok(())
            })
        })
    }
}

impl Surface for WgpuSurface {
    fn device(&self) -> usize {
        self.context.index
    }

    fn address(&self) -> Option<u64> {
        None
    }

    fn download(&self, bytes: &mut [u8], _consumers: &[usize]) -> Result<()> {
        lock(&self.stored).iter().try_for_each(|stored| self.download_one(stored, bytes))
    }

    fn duplicate(&self, _bytes: usize, _consumers: &[usize]) -> Result<Arc<dyn Surface>> {
        let remedy =
            Remedy::new("copy them with `to_host`").or(("use ", Setting::Backend.choice("cuda")));
        Err(Error::unsupported("copying pixels within the GPU on wgpu", remedy))
    }

    /// No stream can use an image that has no address.
    fn reuse_after(&self, _consumer: usize) {}

    fn never_reuse(&self) {}
}
