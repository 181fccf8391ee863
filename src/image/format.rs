//! Where each sample of an image lies in a buffer.

use serde::{Deserialize, Serialize};

/// How many ordinary samples a *deep* sample, which is a float or has over 16 bits, counts as in
/// memory estimates. It has twice the bytes as a pixel, as a coefficient and when coded. On a GPU it
/// also takes one more plane of coefficients, since its last stages are not fused.
pub const DEEP_SAMPLE_WEIGHT: u64 = 3;

/// The order of samples in a buffer.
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

/// How a sample is stored in memory, in native byte order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SampleType {
    /// Unsigned, in an image of up to 8 bits.
    U8,
    /// Signed, in an image of up to 8 bits.
    I8,
    /// Unsigned, in an image of 9 to 16 bits.
    U16,
    /// Signed, in an image of 9 to 16 bits.
    I16,
    /// Unsigned, in an image with a component of over 16 bits.
    U32,
    /// Signed, in an image with a component of over 16 bits.
    I32,
    /// A half float, in an image of 16 bits.
    F16,
    /// A single float. Half floats are widened to it in an image with a component of over 16 bits.
    F32,
}

/// The storage size of a sample, which all components of an image share. Code that moves samples
/// matches on it without a wildcard, so that the compiler finds every place that a new width
/// concerns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SampleWidth {
    Bits8,
    Bits16,
    Bits32,
}

/// The size, depth and sign of one component.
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
    /// Whether samples are IEEE 754 floats. They then are signed, and have 16 or 32 bits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub float: bool,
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

impl SampleType {
    /// The size of one sample.
    pub fn bytes(self) -> usize {
        let width = match self {
            Self::U8 | Self::I8 => SampleWidth::Bits8,
            Self::U16 | Self::I16 | Self::F16 => SampleWidth::Bits16,
            Self::U32 | Self::I32 | Self::F32 => SampleWidth::Bits32,
        };
        width.bytes()
    }
}

impl SampleWidth {
    #[inline(always)]
    pub fn bytes(self) -> usize {
        match self {
            Self::Bits8 => 1,
            Self::Bits16 => 2,
            Self::Bits32 => 4,
        }
    }
}

impl Component {
    pub(crate) fn sample_type(&self, width: SampleWidth) -> SampleType {
        match (width, self.signed) {
            (SampleWidth::Bits8, false) => SampleType::U8,
            (SampleWidth::Bits8, true) => SampleType::I8,
            (SampleWidth::Bits16, _) if self.float => SampleType::F16,
            (SampleWidth::Bits16, false) => SampleType::U16,
            (SampleWidth::Bits16, true) => SampleType::I16,
            (SampleWidth::Bits32, _) if self.float => SampleType::F32,
            (SampleWidth::Bits32, false) => SampleType::U32,
            (SampleWidth::Bits32, true) => SampleType::I32,
        }
    }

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
        let component =
            Component { width, height, bit_depth, signed, float: false, subsampling: [1, 1] };
        Self { width, height, origin: [0, 0], components: vec![component; components], layout }
    }

    /// Makes every component one of floats: half floats if its depth is 16, and single if 32.
    #[must_use]
    pub fn floats(mut self) -> Self {
        for component in &mut self.components {
            (component.signed, component.float) = (true, true);
        }
        self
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

    /// This format with a new size and origin. Every component gets the full size.
    pub(crate) fn resized(&self, [width, height]: [u32; 2], origin: [u32; 2]) -> Self {
        let components = self.components.iter().map(|&it| Component { width, height, ..it });
        Self { width, height, origin, components: components.collect(), layout: self.layout }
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

    /// How a component's samples are stored, or `None` if there is no such component. All
    /// components take the size that the deepest one needs, and each keeps its own sign.
    pub fn sample_type(&self, component: usize) -> Option<SampleType> {
        Some(self.components.get(component)?.sample_type(self.sample_width()))
    }

    /// The size of every component's [`sample_type`](Self::sample_type): 1, 2 or 4.
    pub fn bytes_per_sample(&self) -> usize {
        self.sample_width().bytes()
    }

    pub(crate) fn sample_width(&self) -> SampleWidth {
        match self.components.iter().fold(0, |most, component| component.bit_depth.max(most)) {
            ..=8 => SampleWidth::Bits8,
            9..=16 => SampleWidth::Bits16,
            _ => SampleWidth::Bits32,
        }
    }

    pub(crate) fn has_floats(&self) -> bool {
        self.components.iter().any(|component| component.float)
    }

    /// Whether it has floats, or samples of over 16 bits.
    pub(crate) fn is_deep(&self) -> bool {
        self.components.iter().any(|component| component.float || component.bit_depth > 16)
    }

    /// The number of samples for memory estimates, in which a deep sample counts as
    /// [`DEEP_SAMPLE_WEIGHT`] ordinary ones.
    pub(crate) fn weighted_sample_count(&self) -> u64 {
        self.sample_count().saturating_mul(if self.is_deep() { DEEP_SAMPLE_WEIGHT } else { 1 })
    }

    /// The size of a buffer that holds the image.
    pub fn byte_len(&self) -> u64 {
        self.sample_count().saturating_mul(self.bytes_per_sample() as u64)
    }

    pub(crate) fn sample_count(&self) -> u64 {
        self.components.iter().map(Component::sample_count).fold(0, u64::saturating_add)
    }

    pub(crate) fn placements(&self) -> impl Iterator<Item = Placement> {
        super::Pitch::PACKED.placements(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::Image;

    #[test]
    fn the_deepest_component_sets_the_width_and_each_keeps_its_sign() {
        let mut format = PixelFormat::new(3, 1, 2, 8, false, Layout::Planar);
        format.components[1].signed = true;
        let types = |format: &PixelFormat| [0, 1, 2].map(|index| format.sample_type(index));
        assert_eq!(types(&format), [Some(SampleType::U8), Some(SampleType::I8), None]);
        assert_eq!(format.byte_len(), 6);
        format.components[1].bit_depth = 9;
        assert_eq!(types(&format), [Some(SampleType::U16), Some(SampleType::I16), None]);
        let image = Image::new(format).unwrap();
        assert_eq!(image.as_bytes().len(), 12);
        assert!(image.as_bytes().as_ptr().cast::<f64>().is_aligned());
    }
}
