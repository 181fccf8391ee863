//! Reads one component of an image, in whichever layout, at the size of the picture.

use bytemuck::cast_slice;

use super::restatement::Restatement;
use crate::image::{Component, Image, Placement, SampleWidth, Samples};

#[derive(Clone, Copy)]
pub struct Plane<'a> {
    pub component: Component,
    pub restatement: Restatement,
    /// The image's whole buffer, as samples of this component's type.
    buffer: Samples<'a>,
    placement: Placement,
    /// The image's top left pixel on the reference grid.
    origin: [u32; 2],
}

impl<'a> Plane<'a> {
    pub fn all_of(
        image: &'a Image,
        restate: impl Fn(&Component, SampleWidth) -> Restatement,
    ) -> Vec<Self> {
        let (format, bytes) = (image.format(), image.as_bytes());
        let sample_width = format.sample_width();
        let plane = |(&component, placement): (&Component, Placement)| {
            let buffer = Samples::of(component.sample_type(sample_width), bytes);
            let restatement = restate(&component, sample_width);
            Self { component, restatement, buffer, placement, origin: format.origin }
        };
        format.components.iter().zip(format.placements()).map(plane).collect()
    }

    /// Whether any sample lies outside the range that the DICOM header states.
    pub fn is_clipped(&self) -> bool {
        let Restatement { coded, stated, .. } = self.restatement;
        if coded == stated {
            return false;
        }
        // Read the stored samples without upsampling, by treating the component as not subsampled.
        let component = Component { subsampling: [1, 1], ..self.component };
        let unscaled = Self { component, origin: [0, 0], ..*self };
        let mut piece = [0; 1024];
        let starts = (0..component.width).step_by(piece.len());
        (0..component.height).flat_map(|y| starts.clone().map(move |x| [x, y])).any(|[x, y]| {
            let length = piece.len().min((component.width - x) as usize);
            unscaled.read_coded([x, y], &mut piece[..length], 1);
            piece[..length].iter().any(|&sample| self.restatement.clips(sample))
        })
    }

    /// Sets every `stride`th place of `row` to a pixel's sample, from the pixel at `start` on the
    /// reference grid rightwards.
    pub fn read(&self, start: [u32; 2], row: &mut [i32], stride: usize) {
        self.read_coded(start, row, stride);
        if self.restatement.changes_samples() {
            for sample in row.iter_mut().step_by(stride) {
                *sample = self.restatement.apply(*sample);
            }
        }
    }

    fn read_coded(&self, start: [u32; 2], row: &mut [i32], stride: usize) {
        match self.buffer {
            Samples::U8(buffer) => self.upsample(buffer, start, row, stride),
            Samples::I8(buffer) => self.upsample(buffer, start, row, stride),
            Samples::I32(buffer) => self.upsample(buffer, start, row, stride),
            Samples::U32(bits) | Samples::F32(bits) => {
                self.upsample::<i32>(cast_slice(bits), start, row, stride)
            }
            Samples::U16(buffer) | Samples::F16(buffer) => {
                self.upsample(buffer, start, row, stride)
            }
            Samples::I16(buffer) => self.upsample(buffer, start, row, stride),
        }
    }

    /// Each pixel takes the sample at or before it on the reference grid.
    fn upsample<T: Copy + Into<i32>>(
        &self,
        buffer: &[T],
        [x, y]: [u32; 2],
        row: &mut [i32],
        stride: usize,
    ) {
        let Component { width, height, subsampling, .. } = self.component;
        let sample_at = |axis: usize, pixel: u32| {
            let step = u32::from(subsampling[axis]);
            let from_first = (pixel / step).saturating_sub(self.origin[axis].div_ceil(step));
            from_first.min([width, height][axis] - 1) as usize
        };
        let Placement { first, row_stride, sample_stride } = self.placement;
        let line = &buffer[first + sample_at(1, y) * row_stride..];
        if subsampling[0] == 1 && sample_stride == 1 {
            let line = &line[sample_at(0, x)..];
            match stride {
                1 => spread(line, row, 1),
                3 => spread(line, row, 3),
                _ => spread(line, row, stride),
            }
        } else {
            // As `sample_at`, without its division for each pixel.
            let (step, last) = (u32::from(subsampling[0]), width as usize - 1);
            let (first_cell, mut cell, mut phase) =
                (self.origin[0].div_ceil(step), x / step, x % step);
            for pixel in row.chunks_mut(stride) {
                pixel[0] = line
                    [(cell.saturating_sub(first_cell) as usize).min(last) * sample_stride]
                    .into();
                phase += 1;
                if phase == step {
                    (cell, phase) = (cell.saturating_add(1), 0);
                }
            }
        }
    }
}

/// Sets every `stride`th place of `row`. It is inlined, so that a known stride gets a tight loop.
#[inline(always)]
fn spread<T: Copy + Into<i32>>(samples: &[T], row: &mut [i32], stride: usize) {
    let whole = row.len() / stride;
    for (places, &sample) in row.chunks_exact_mut(stride).zip(samples) {
        places[0] = sample.into();
    }
    if let Some(last) = row.get_mut(whole * stride) {
        *last = samples[whole].into();
    }
}
