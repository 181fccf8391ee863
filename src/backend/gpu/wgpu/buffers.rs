//! Buffers on the device and in mapped memory, which grow to what is asked of them.

use std::ops::Range;

use wgpu::{Buffer, BufferBinding, BufferDescriptor, BufferSize, BufferUsages, BufferViewMut};

use super::context::{Context, failed};
use crate::backend::gpu::memory::{ALIGNMENT, size_class};
use crate::error::Result;

/// How the host accesses a buffer, besides the shaders.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    Never,
    /// The host writes the buffer, which is created mapped.
    Writes,
    Reads,
}

/// Allocates a buffer of at least `bytes`, which have to fit one binding.
pub fn allocate(context: &Context, bytes: usize, host: Host) -> Result<Buffer> {
    let usage = match host {
        Host::Never => BufferUsages::UNIFORM | BufferUsages::COPY_SRC,
        Host::Writes => BufferUsages::MAP_WRITE,
        Host::Reads => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
    };
    let descriptor = BufferDescriptor {
        label: None,
        size: capacity_for(context, bytes),
        usage: usage | BufferUsages::STORAGE,
        mapped_at_creation: host == Host::Writes,
    };
    context.checked(|| Ok(context.device.create_buffer(&descriptor)))
}

pub fn capacity_for(context: &Context, bytes: usize) -> u64 {
    size_class(bytes).min(context.most_bytes / ALIGNMENT * ALIGNMENT) as u64
}

/// The buffer in `slot`, or a new one if that has no room for `bytes`.
pub fn reserve(
    slot: &mut Option<Buffer>,
    context: &Context,
    bytes: usize,
    host: Host,
) -> Result<Buffer> {
    let kept = slot.take().filter(|buffer| buffer.size() >= bytes as u64);
    Ok(slot.insert(kept.map_or_else(|| allocate(context, bytes, host), Ok)?).clone())
}

pub fn whole(buffer: &Buffer) -> BufferBinding<'_> {
    buffer.as_entire_buffer_binding()
}

pub fn part(buffer: &Buffer, range: Range<usize>) -> BufferBinding<'_> {
    let size = BufferSize::new(range.len() as u64);
    BufferBinding { buffer, offset: range.start as u64, size }
}

/// Lets `write` fill a mapped buffer, and then unmaps it for the GPU. `write` should not read the
/// buffer: on a discrete GPU it can lie in the device's own memory, where reading is very slow.
pub fn fill(buffer: &Buffer, write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
    let mut view: BufferViewMut = buffer.get_mapped_range_mut(..).map_err(failed)?;
    let (start, len) = (view.slice(..).as_raw_element_ptr(), view.len());
    // SAFETY: the view has these bytes to itself, and wgpu has initialised them. It offers no slice
    // because atomics may not work on such memory, and `write` has only plain bytes to use.
    write(unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), len) })?;
    drop(view);
    buffer.unmap();
    Ok(())
}

/// Lets `read` see a mapped buffer, and then unmaps it for the GPU.
pub fn read<T>(buffer: &Buffer, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let outcome = read(&buffer.get_mapped_range(..).map_err(failed)?);
    buffer.unmap();
    outcome
}
