//! Where each sample of an image lies in a buffer.

use serde::{Deserialize, Serialize};

/// The order of samples in a buffer. Rows are never padded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Layout {
    /// One whole component after another.
    #[default]
    Planar,
    /// All components of a pixel together. They must have the same size.
    Interleaved,
}

/// The size and sample type of one component.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Component {
    /// Samples in a row.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// Bits in use in each sample.
    pub bit_depth: u8,
    /// Whether samples are two's complement.
    pub signed: bool,
    /// Pixels per sample, across and down: `[2, 2]` for the chroma of 4:2:0.
    pub subsampling: [u8; 2],
}

/// The shape of an image in host or device memory.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PixelFormat {
    /// Pixels in a row.
    pub width: u32,
    /// Rows of pixels.
    pub height: u32,
    /// The top left pixel on the reference grid. Subsampled components have their samples at the
    /// multiples of their subsampling on that grid.
    pub origin: [u32; 2],
    /// The components, in the codestream's order.
    pub components: Vec<Component>,
    /// The order of the samples.
    pub layout: Layout,
}

/// Where one component lies in a buffer, counted in samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    pub first: usize,
    pub row_stride: usize,
    pub sample_stride: usize,
}

impl Component {
    pub(crate) fn sample_count(&self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }
}

impl PixelFormat {
    /// An image whose components are all alike.
    pub fn new(
        width: u32,
        height: u32,
        components: usize,
        bit_depth: u8,
        signed: bool,
        layout: Layout,
    ) -> Self {
        let component = Component { width, height, bit_depth, signed, subsampling: [1, 1] };
        Self { width, height, origin: [0, 0], components: vec![component; components], layout }
    }

    /// Gives a component one sample for this many pixels across and down.
    ///
    /// # Panics
    /// If there is no such component.
    #[must_use]
    pub fn subsampled(mut self, component: usize, subsampling: [u8; 2]) -> Self {
        let [width, height] = self.size_at(subsampling);
        self.components[component] =
            Component { width, height, subsampling, ..self.components[component] };
        self
    }

    pub(crate) fn size_at(&self, subsampling: [u8; 2]) -> [u32; 2] {
        [0, 1].map(|axis| {
            let (start, step) = (self.origin[axis], u32::from(subsampling[axis].max(1)));
            start.saturating_add([self.width, self.height][axis]).div_ceil(step)
                - start.div_ceil(step)
        })
    }

    /// Whether the second and third components are smaller than the first, as in 4:2:0.
    pub(crate) fn has_subsampled_chroma(&self) -> bool {
        matches!(self.components[..], [y, cb, cr, ..] if cb.subsampling == cr.subsampling && cb.subsampling > y.subsampling)
    }

    /// 1 if no component is deeper than 8 bits, and otherwise 2 for all of them, in native order.
    pub fn bytes_per_sample(&self) -> usize {
        if self.components.iter().all(|component| component.bit_depth <= 8) { 1 } else { 2 }
    }

    /// The size of a buffer that holds the image.
    pub fn byte_len(&self) -> u64 {
        self.sample_count().saturating_mul(self.bytes_per_sample() as u64)
    }

    pub(crate) fn sample_count(&self) -> u64 {
        self.components.iter().map(Component::sample_count).fold(0, u64::saturating_add)
    }

    pub(crate) fn placements(&self) -> impl Iterator<Item = Placement> {
        let mut next = 0;
        self.components.iter().map(move |component| {
            let (sample_stride, advance) = match self.layout {
                Layout::Planar => (1, component.sample_count() as usize),
                Layout::Interleaved => (self.components.len(), 1),
            };
            let first = next;
            next += advance;
            Placement { first, row_stride: component.width as usize * sample_stride, sample_stride }
        })
    }
}
