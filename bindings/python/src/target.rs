//! The caller's array as the place to decode a batch into, one image for each index of its first axis.

use htscope::{DeviceBuffer, HostBuffer, PixelFormat};

use crate::arrays::View;
use crate::options::Arrangement;
use crate::tensor::{Axis, Tensor};

/// An array whose rows are contiguous, and in which no two rows, planes or images overlap.
pub struct Target {
    tensor: Tensor,
    arrangement: Arrangement,
    /// The pitches in bytes, if there are gaps within an image.
    pitches: Option<Pitches>,
    /// The bytes from an image's first sample to the end of its last.
    image_bytes: usize,
}

#[derive(Clone, Copy)]
struct Pitches {
    row: usize,
    plane: usize,
}

/// The two kinds of buffer have these setters in common, but no trait.
macro_rules! with_pitches {
    ($buffer:expr, $pitches:expr) => {
        match $pitches {
            Some(Pitches { row, plane }) => $buffer.row_pitch(row).plane_pitch(plane),
            None => $buffer,
        }
    };
}

impl Target {
    pub fn new(tensor: Tensor, arrangement: Arrangement) -> Option<Self> {
        let (&images, within) = tensor.axes.split_first()?;
        let bytes = tensor.sample.bytes;
        let pitches = match Axis::are_contiguous(within) {
            true => None,
            false => Some(pitches(within, arrangement, bytes)?),
        };
        let image_samples = Axis::span(within);
        images.step_over(image_samples)?;
        let target = Self { arrangement, pitches, image_bytes: image_samples * bytes, tensor };
        (!target.tensor.read_only).then_some(target)
    }

    pub fn count(&self) -> usize {
        self.tensor.axes[0].len
    }

    pub fn is_on_device(&self) -> bool {
        self.tensor.device.is_some()
    }

    /// Whether an image's rows or planes have gaps between them. An image of another shape could
    /// overwrite the gaps, which belong to the caller.
    pub fn has_gaps(&self) -> bool {
        self.pitches.is_some()
    }

    pub fn fits(&self, format: &PixelFormat) -> bool {
        View::whole(format, self.arrangement).is_ok_and(|view| {
            let shape = self.tensor.axes[1..].iter().map(|axis| axis.len);
            view.sample == self.tensor.sample && shape.eq(view.shape().iter().copied())
        })
    }

    /// The buffer for image `number`. Unless `is_open`, it is empty, so that the codec refuses the
    /// image.
    pub fn device_buffer(&self, number: usize, is_open: bool) -> DeviceBuffer {
        let (offset, len) = self.place(number, is_open);
        with_pitches!(self.tensor.device_buffer(offset, len), self.pitches)
    }

    /// Like `device_buffer`, for an array in host memory.
    ///
    /// # Safety
    /// The array is in host memory, and no other buffer of this `number` is alive.
    pub unsafe fn host_buffer(&self, number: usize, is_open: bool) -> HostBuffer<'_> {
        let (offset, len) = self.place(number, is_open);
        let start = std::ptr::with_exposed_provenance_mut(self.tensor.address as usize + offset);
        // SAFETY: the tensor keeps this writable memory, and the images' parts of it are apart.
        // That no other thread uses it during the call is a documented condition.
        let bytes = unsafe { std::slice::from_raw_parts_mut(start, len) };
        with_pitches!(HostBuffer::new(bytes), self.pitches)
    }

    fn place(&self, number: usize, is_open: bool) -> (usize, usize) {
        assert!(number < self.count(), "the array has a place for each image");
        let offset = number * self.tensor.axes[0].stride * self.tensor.sample.bytes;
        (offset, if is_open { self.image_bytes } else { 0 })
    }
}

fn pitches(image: &[Axis], arrangement: Arrangement, bytes: usize) -> Option<Pitches> {
    let (planes, rows, row) = match (image, arrangement) {
        ([rows, _], _) | ([rows, _, _], Arrangement::Interleaved) => (Axis::ONE, rows, &image[1..]),
        ([planes, rows, _], _) => (*planes, rows, &image[2..]),
        _ => return None,
    };
    let row_samples = Axis::are_contiguous(row).then(|| Axis::span(row))?;
    let row_step = rows.step_over(row_samples)?;
    let plane_step = planes.step_over((rows.len - 1) * row_step + row_samples)?;
    Some(Pitches { row: row_step * bytes, plane: plane_step * bytes })
}
