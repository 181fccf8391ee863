//! Borrowed pixels to encode, in host or device memory.

use super::{Image, PixelFormat, Placement};
use crate::error::{Error, Result, Setting};
use crate::limits::MAX_COMPONENTS;

/// An image to encode. Samples have [`PixelFormat::bytes_per_sample`] bytes, in native order.
#[derive(Clone)]
pub struct Pixels<'a> {
    pub(crate) format: PixelFormat,
    pub(crate) buffers: Vec<Buffer<'a>>,
    /// For each component, its buffer and its place in that.
    pub(crate) planes: Vec<(usize, Placement)>,
    pub(crate) icc_profile: Option<&'a [u8]>,
    pub(crate) alpha: bool,
}

#[derive(Clone, Copy)]
pub enum Buffer<'a> {
    Host(&'a [u8]),
    /// `stream` may still be writing it.
    Device {
        device: Option<usize>,
        address: u64,
        stream: Option<usize>,
    },
}

/// One component in host memory, with gaps between its rows or samples.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    bytes: &'a [u8],
    row_stride: usize,
    sample_stride: usize,
}

impl<'a> Strided<'a> {
    /// `bytes` starts at the first sample. The strides count samples, not bytes.
    pub fn new(bytes: &'a [u8], row_stride: usize, sample_stride: usize) -> Self {
        Self { bytes, row_stride, sample_stride }
    }
}

impl<'a> Pixels<'a> {
    /// `bytes` holds exactly the image, laid out as `format` says.
    pub fn new(format: PixelFormat, bytes: &'a [u8]) -> Result<Self> {
        check_format(&format)?;
        if bytes.len() as u64 != format.byte_len() {
            let cause = format!(
                "the buffer has {} bytes, and its format {}",
                bytes.len(),
                format.byte_len()
            );
            return Err(Error::invalid(cause, "give a format that describes the buffer"));
        }
        Ok(Self::packed(format, Buffer::Host(bytes)))
    }

    /// One of `planes` for each component. They may share memory. The format's layout is ignored.
    pub fn strided(format: PixelFormat, planes: &[Strided<'a>]) -> Result<Self> {
        let format = PixelFormat { layout: super::Layout::Planar, ..format };
        check_format(&format)?;
        if planes.len() != format.components.len() {
            let cause = format!(
                "{} planes were given for {} components",
                planes.len(),
                format.components.len()
            );
            return Err(Error::invalid(cause, "give one plane for each component"));
        }
        let mut pixels = Self {
            buffers: Vec::new(),
            planes: Vec::new(),
            icc_profile: None,
            alpha: false,
            format,
        };
        for (index, (plane, component)) in planes.iter().zip(&pixels.format.components).enumerate()
        {
            let Strided { bytes, row_stride, sample_stride } = *plane;
            let reach =
                |count: u32, stride: usize| u128::from(count.saturating_sub(1)) * stride as u128;
            let samples = reach(component.height, row_stride)
                + reach(component.width, sample_stride)
                + u128::from(component.sample_count() > 0);
            let needed = samples * pixels.format.bytes_per_sample() as u128;
            if needed > bytes.len() as u128 || !(1..=usize::from(u16::MAX)).contains(&sample_stride)
            {
                let cause =
                    format!("the strides of plane {index} do not fit its {} bytes", bytes.len());
                return Err(Error::invalid(
                    cause,
                    "count strides in samples, from 1 to 65,535 within a row",
                ));
            }
            pixels.buffers.push(Buffer::Host(&bytes[..needed as usize]));
            pixels.planes.push((index, Placement { first: 0, row_stride, sample_stride }));
        }
        Ok(pixels)
    }

    /// The colour profile to carry in a JPH file. A bare codestream has no place for it.
    #[must_use]
    pub fn icc_profile(self, profile: &'a [u8]) -> Self {
        Self { icc_profile: Some(profile), ..self }
    }

    /// Says in a JPH file that the component after the colour ones is opacity.
    #[must_use]
    pub fn alpha(self, alpha: bool) -> Self {
        Self { alpha, ..self }
    }

    pub(crate) fn packed(format: PixelFormat, buffer: Buffer<'a>) -> Self {
        let planes = format.placements().map(|placement| (0, placement)).collect();
        Self { format, buffers: vec![buffer], planes, icc_profile: None, alpha: false }
    }

    pub(crate) fn is_on_device(&self) -> bool {
        matches!(self.buffers[0], Buffer::Device { .. })
    }
}

/// A format's fields are public, so they may have been set to anything.
pub fn check_format(format: &PixelFormat) -> Result<()> {
    let refuse = |cause: &str, remedy| Err(Error::invalid(cause, remedy));
    let (PixelFormat { width, height, origin, components, .. }, remedy) =
        (format, "correct the pixel format");
    if *width == 0
        || *height == 0
        || origin[0].checked_add(*width).and(origin[1].checked_add(*height)).is_none()
    {
        return refuse("the image is empty, or reaches past 2^32 - 1", remedy);
    }
    if !(1..=MAX_COMPONENTS).contains(&components.len()) {
        return refuse("an image has 1 to 16,384 components", remedy);
    }
    for component in components {
        if !(1..=16).contains(&component.bit_depth) {
            return refuse("samples have 1 to 16 bits", remedy);
        }
        if component.subsampling.contains(&0)
            || [component.width, component.height] != format.size_at(component.subsampling)
        {
            return refuse(
                "a component's size does not follow from its subsampling",
                "use PixelFormat::subsampled",
            );
        }
        if format.layout == super::Layout::Interleaved
            && component.subsampling != components[0].subsampling
        {
            let cause = "components of different sizes cannot be interleaved";
            return Err(Error::invalid(cause, ("use ", Setting::Layout.choice("planar"))));
        }
    }
    Ok(())
}

impl<'a> From<&'a Image> for Pixels<'a> {
    fn from(image: &'a Image) -> Self {
        Self::packed(image.format().clone(), Buffer::Host(image.as_bytes()))
    }
}

impl<'a> From<&Pixels<'a>> for Pixels<'a> {
    fn from(pixels: &Self) -> Self {
        pixels.clone()
    }
}

impl std::fmt::Debug for Pixels<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pixels").field("format", &self.format).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Strided<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { bytes, row_stride, sample_stride } = self;
        write!(f, "Strided({} bytes, {row_stride}, {sample_stride})", bytes.len())
    }
}
