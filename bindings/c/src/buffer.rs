//! The caller's memory for pixels.

use std::ffi::c_void;
use std::ops::Range;

use htscope::{DeviceBuffer, Error, HostBuffer, Layout, PixelFormat, Pixels, Result, Strided};

use crate::arguments::{bytes, check_count};

/// Where a buffer lies.
#[repr(C)]
pub enum htscope_memory {
    Host = 0,
    /// In the primary context of the codec's GPU, as from cudaMalloc.
    Cuda = 1,
}

/// The caller's memory for one image. A call is done with it when it returns, unless its error says
/// that the GPU did not answer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct htscope_buffer {
    pub struct_size: usize,
    /// The first sample, aligned for its type. An encoder only reads it.
    pub data: *mut c_void,
    pub length: usize,
    /// The bytes from the start of one row to that of the next, in every plane. 0 for no gaps.
    pub row_pitch: usize,
    /// The same for the components of a planar image. 0 for the row pitch times the height.
    pub plane_pitch: usize,
    /// For CUDA memory: the cudaStream_t whose work so far the call has to follow, or null for the
    /// default stream.
    pub stream: *mut c_void,
    /// An htscope_memory.
    pub memory: u32,
}

/// Gives a host or device buffer the caller's pitches.
macro_rules! pitched {
    ($caller:expr, $buffer:expr) => {{
        let mut buffer = $buffer;
        if $caller.row_pitch != 0 {
            buffer = buffer.row_pitch($caller.row_pitch);
        }
        if $caller.plane_pitch != 0 {
            buffer = buffer.plane_pitch($caller.plane_pitch);
        }
        buffer
    }};
}

impl htscope_buffer {
    /// It checks the buffer too.
    pub fn is_on_device(&self) -> Result<bool> {
        check_count::<u8>(self.length)?;
        if self.data.is_null() {
            return Err(Error::invalid("a buffer's data is null", "give a valid pointer"));
        }
        match self.memory {
            host if host == htscope_memory::Host as u32 => Ok(false),
            cuda if cuda == htscope_memory::Cuda as u32 => Ok(true),
            other => Err(Error::invalid(
                format!("a buffer's memory is {other}"),
                "give an htscope_memory",
            )),
        }
    }

    pub unsafe fn on_host<'a>(&self) -> HostBuffer<'a> {
        // SAFETY: it has been checked, and the caller vouches for it.
        pitched!(
            self,
            HostBuffer::new(unsafe {
                std::slice::from_raw_parts_mut(self.data.cast(), self.length)
            })
        )
    }

    pub unsafe fn on_device(&self) -> DeviceBuffer {
        // SAFETY: the caller vouches for it.
        pitched!(self, unsafe {
            DeviceBuffer::from_raw(self.data.addr() as u64, self.length, self.stream)
        })
    }

    /// A buffer on the host, to encode from.
    pub unsafe fn host_pixels<'a>(&self, format: PixelFormat) -> Result<Pixels<'a>> {
        // SAFETY: the caller vouches for it.
        let (all, size) =
            (unsafe { bytes(self.data.cast(), self.length, "data") }?, format.bytes_per_sample());
        if self.row_pitch == 0 && self.plane_pitch == 0 {
            let packed =
                usize::try_from(format.byte_len()).ok().and_then(|length| all.get(..length));
            return Pixels::new(format, packed.unwrap_or(all));
        }
        let (is_planar, mut start) = (format.layout == Layout::Planar, 0usize);
        let step = if is_planar { 1 } else { format.components.len() };
        let planes = format.components.iter().map(|component| {
            let row = component.width as usize * step * size;
            let pitch = if self.row_pitch == 0 { row } else { self.row_pitch };
            let plane = pitch.saturating_mul(component.height as usize);
            let next = match is_planar {
                true if self.plane_pitch != 0 => self.plane_pitch,
                true => plane,
                false => size,
            };
            if pitch < row || is_planar && next < plane || !(pitch | next).is_multiple_of(size) {
                return Err(Error::invalid(
                    "a buffer's pitch is too small, or splits a sample",
                    "give pitches in bytes",
                ));
            }
            let own = all.get(start..).unwrap_or_default();
            start = start.saturating_add(next);
            Ok(Strided::new(own, pitch / size, step))
        });
        Pixels::strided(format.clone(), &planes.collect::<Result<Vec<_>>>()?)
    }

    fn addresses(&self) -> Range<usize> {
        self.data.addr()..self.data.addr().saturating_add(self.length)
    }
}

/// Whether the buffers that a batch writes are on a GPU. They have to be all there or none, and those
/// on the host must not overlap.
pub fn are_on_device(buffers: &[htscope_buffer]) -> Result<bool> {
    let places = buffers.iter().map(htscope_buffer::is_on_device).collect::<Result<Vec<_>>>()?;
    if places.contains(&true) && places.contains(&false) {
        return Err(Error::invalid(
            "a batch has buffers on the host and on a GPU",
            "make a call for each kind",
        ));
    }
    let mut ranges = Vec::from_iter(buffers.iter().map(htscope_buffer::addresses));
    ranges.sort_unstable_by_key(|range| range.start);
    if places.contains(&false) && ranges.windows(2).any(|pair| pair[0].end > pair[1].start) {
        return Err(Error::invalid(
            "two buffers of a batch overlap",
            "give each the length of its own image",
        ));
    }
    Ok(places.contains(&true))
}
