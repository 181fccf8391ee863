//! Pixels to encode, borrowed or owned, in host or device memory.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::pitch::check_address;
use super::{DeviceBuffer, DeviceMemory, Image, Metadata, Owner, Pitch, PixelFormat, Placement};
use crate::error::{Error, Result, Setting};
use crate::limits::{MAX_BIT_DEPTH, MAX_COMPONENTS, MAX_ICC_PROFILE_BYTES};
use crate::profile::Label;

/// An image to encode. Samples have [`PixelFormat::bytes_per_sample`] bytes, in native order.
///
/// A `Pixels<'static>` owns its samples, which an [`EncodeStream`](crate::EncodeStream) requires.
#[derive(Clone)]
pub struct Pixels<'a> {
    // The fields borrow where they can, because a batch can have thousands of images and the caller's
    // thread makes them all.
    pub(crate) format: Cow<'a, PixelFormat>,
    memory: Memory<'a>,
    pub(crate) icc_profile: Option<&'a [u8]>,
    pub(crate) metadata: Option<&'a Metadata>,
    pub(crate) comment: &'a str,
    pub(crate) alpha: bool,
    pub(crate) grey: bool,
    pub(crate) ycc: bool,
    pub(crate) label: Option<Label>,
}

#[derive(Clone)]
enum Memory<'a> {
    /// Laid out as the format and the buffer's pitch say.
    Whole(Buffer<'a>),
    /// A buffer for each component, and each component's placement in its buffer.
    Strided(Vec<Buffer<'a>>, Vec<Placement>),
}

/// The index of a component's buffer, and the component's placement in that buffer.
pub type Plane = (usize, Placement);

#[derive(Clone)]
pub enum Buffer<'a> {
    Borrowed(&'a [u8]),
    Owned(OwnedBytes),
    Device(Cow<'a, DeviceMemory>),
}

/// Owned pixel bytes. They are unwind-safe because they are only read.
pub struct OwnedBytes(AssertUnwindSafe<Arc<dyn AsRef<[u8]> + Send + Sync>>);

struct SharedImage(Arc<Image>);

/// One component, with gaps between its rows or samples.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    memory: StridedMemory<'a>,
    placement: Placement,
}

#[derive(Clone, Copy)]
enum StridedMemory<'a> {
    Host(&'a [u8]),
    Device(&'a DeviceBuffer),
}

impl Buffer<'_> {
    fn owning(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::Owned(OwnedBytes(AssertUnwindSafe(Arc::new(bytes))))
    }

    fn pitch(&self) -> Pitch {
        self.on_device().map_or(Pitch::PACKED, |memory| memory.pitch)
    }

    pub fn on_host(&self) -> Option<&[u8]> {
        match self {
            Self::Borrowed(bytes) => Some(bytes),
            Self::Owned(OwnedBytes(bytes)) => Some((*bytes.0).as_ref()),
            Self::Device(_) => None,
        }
    }

    pub fn host_owner(&self) -> Option<Owner> {
        match self {
            Self::Owned(bytes) => Some(Arc::new(bytes.clone())),
            Self::Borrowed(_) | Self::Device(_) => None,
        }
    }

    pub fn on_device(&self) -> Option<&DeviceMemory> {
        match self {
            Self::Device(memory) => Some(memory),
            Self::Borrowed(_) | Self::Owned(_) => None,
        }
    }
}

impl Clone for OwnedBytes {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(Arc::clone(&self.0)))
    }
}

impl AsRef<[u8]> for SharedImage {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl<'a> Strided<'a> {
    /// A component in host memory. `bytes` starts at the first sample. The strides count samples, not
    /// bytes.
    pub fn new(bytes: &'a [u8], row_stride: usize, sample_stride: usize) -> Self {
        let placement = Placement { first: 0, row_stride, sample_stride };
        Self { memory: StridedMemory::Host(bytes), placement }
    }

    /// A component in device memory. All three numbers count samples, and the buffer's pitches are
    /// ignored.
    pub fn on_device(
        buffer: &'a DeviceBuffer,
        first_sample: usize,
        row_stride: usize,
        sample_stride: usize,
    ) -> Self {
        let placement = Placement { first: first_sample, row_stride, sample_stride };
        Self { memory: StridedMemory::Device(buffer), placement }
    }

    /// The part of its memory that holds component `index`.
    fn buffer(self, format: &PixelFormat, index: usize) -> Result<Buffer<'a>> {
        let (component, sample_bytes) = (format.components[index], format.bytes_per_sample());
        let Placement { first, row_stride, sample_stride } = self.placement;
        let reach =
            |count: u32, stride: usize| u128::from(count.saturating_sub(1)) * stride as u128;
        let samples = first as u128
            + reach(component.height, row_stride)
            + reach(component.width, sample_stride)
            + u128::from(component.sample_count() > 0);
        let len = match self.memory {
            StridedMemory::Host(bytes) => bytes.len(),
            StridedMemory::Device(buffer) => buffer.0.len,
        };
        let needed = samples * sample_bytes as u128;
        if needed > len as u128 || !(1..=usize::from(u16::MAX)).contains(&sample_stride) {
            let cause = format!("the strides of plane {index} do not fit its {len} bytes");
            let remedy = "count strides in samples, from 1 to 65,535 within a row";
            return Err(Error::invalid(cause, remedy));
        }
        Ok(match self.memory {
            StridedMemory::Host(bytes) => Buffer::Borrowed(&bytes[..needed as usize]),
            StridedMemory::Device(DeviceBuffer(memory)) => {
                check_address(memory.address, format)?;
                Buffer::Device(Cow::Borrowed(memory))
            }
        })
    }
}

impl<'a> Pixels<'a> {
    /// `bytes` holds exactly the image, laid out as `format` says.
    pub fn new(format: PixelFormat, bytes: &'a [u8]) -> Result<Self> {
        check_length(&format, bytes)?;
        Ok(Self::in_buffer(Cow::Owned(format), Buffer::Borrowed(bytes)))
    }

    /// Like [`new`](Self::new), but takes ownership of `bytes`.
    pub fn owning(
        format: PixelFormat,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self> {
        check_length(&format, bytes.as_ref())?;
        Ok(Self::in_buffer(Cow::Owned(format), Buffer::owning(bytes)))
    }

    /// An image in the caller's device memory, laid out as `format` and the buffer's pitches say.
    pub fn on_device(format: PixelFormat, buffer: &'a DeviceBuffer) -> Result<Self> {
        check_format(&format)?;
        buffer.0.check(&format)?;
        Ok(Self::in_buffer(Cow::Owned(format), Buffer::Device(Cow::Borrowed(&buffer.0))))
    }

    /// An image with one of `planes` for each component. The planes may share memory. The format's
    /// layout is ignored.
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
        let buffer = |(index, plane): (usize, &Strided<'a>)| plane.buffer(&format, index);
        let buffers: Vec<_> = planes.iter().enumerate().map(buffer).collect::<Result<_>>()?;
        let place = |buffer: &Buffer| buffer.on_device().map(|memory| memory.device);
        if buffers.iter().any(|buffer| place(buffer) != place(&buffers[0])) {
            let remedy = "give all planes on the host, or all on one GPU";
            return Err(Error::invalid("the planes are not in one memory", remedy));
        }
        let memory = Memory::Strided(buffers, planes.iter().map(|plane| plane.placement).collect());
        Ok(Self::of(Cow::Owned(format), memory))
    }

    /// The colour profile to carry in a JPH file. A bare codestream has no place for it.
    #[must_use]
    pub fn icc_profile(self, profile: &'a [u8]) -> Self {
        Self { icc_profile: Some(profile), ..self }
    }

    /// The metadata to carry in a JPH file. A bare codestream has no place for it.
    #[must_use]
    pub fn metadata(self, metadata: &'a Metadata) -> Self {
        Self { metadata: Some(metadata), ..self }
    }

    /// Text for the codestream's main header, which [`ImageInfo::comments`](crate::ImageInfo) gives back.
    #[must_use]
    pub fn comment(self, comment: &'a str) -> Self {
        Self { comment, ..self }
    }

    /// Says that the first three components are Y, Cb and Cr. They get no colour transform, and a JPH
    /// file calls them sYCC.
    #[must_use]
    pub fn ycc(self, ycc: bool) -> Self {
        Self { ycc, ..self }
    }

    /// Says in a JPH file that the component after the colour ones is opacity.
    #[must_use]
    pub fn alpha(self, alpha: bool) -> Self {
        Self { alpha, ..self }
    }

    /// Says in a JPH file that the picture is grey, with further channels. Otherwise, if there are at
    /// least three components, the first three are taken as colours.
    #[must_use]
    pub fn grey(self, grey: bool) -> Self {
        Self { grey, ..self }
    }

    /// Names the image in the profile. Text, a path or a [`Label`] will do.
    #[must_use]
    pub fn label(self, label: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { label: Some(Label::new(label)), ..self }
    }

    /// How many of the first components are colours.
    pub(crate) fn colour_count(&self) -> usize {
        let has_grey_profile = self.icc_profile.is_some_and(|it| it.get(16..20) == Some(b"GRAY"));
        let is_grey = self.grey || has_grey_profile;
        if is_grey || self.format.components.len() < 3 + usize::from(self.alpha) { 1 } else { 3 }
    }

    /// The ICC profile, unless it is too large for a reader to accept.
    pub(crate) fn carried_profile(&self) -> Option<&'a [u8]> {
        self.icc_profile.filter(|profile| profile.len() <= MAX_ICC_PROFILE_BYTES)
    }

    pub(crate) fn in_buffer(format: Cow<'a, PixelFormat>, buffer: Buffer<'a>) -> Self {
        Self::of(format, Memory::Whole(buffer))
    }

    fn of(format: Cow<'a, PixelFormat>, memory: Memory<'a>) -> Self {
        Self {
            format,
            memory,
            icc_profile: None,
            metadata: None,
            comment: "",
            ycc: false,
            alpha: false,
            grey: false,
            label: None,
        }
    }

    pub(crate) fn buffers(&self) -> &[Buffer<'a>] {
        match &self.memory {
            Memory::Whole(buffer) => std::slice::from_ref(buffer),
            Memory::Strided(buffers, _) => buffers,
        }
    }

    pub(crate) fn planes(&self) -> Vec<Plane> {
        match &self.memory {
            Memory::Whole(buffer) => {
                buffer.pitch().placements(&self.format).map(|it| (0, it)).collect()
            }
            Memory::Strided(_, placements) => placements.iter().copied().enumerate().collect(),
        }
    }

    /// Whether both images can use the same encoding plan, and have the same [planes](Self::planes).
    pub(crate) fn is_laid_out_like(&self, other: &Self) -> bool {
        let has_same_planes = match (&self.memory, &other.memory) {
            (Memory::Whole(own), Memory::Whole(other)) => own.pitch() == other.pitch(),
            (Memory::Strided(_, own), Memory::Strided(_, other)) => own == other,
            _ => false,
        };
        has_same_planes && self.format == other.format && self.ycc == other.ycc
    }

    /// The device memory that holds the pixels. Empty if they are on the host.
    pub(crate) fn device_memories(&self) -> impl Iterator<Item = &DeviceMemory> {
        self.buffers().iter().filter_map(Buffer::on_device)
    }
}

fn check_length(format: &PixelFormat, bytes: &[u8]) -> Result<()> {
    check_format(format)?;
    if bytes.len() as u64 != format.byte_len() {
        let cause =
            format!("the buffer has {} bytes, and its format {}", bytes.len(), format.byte_len());
        return Err(Error::invalid(cause, "give a format that describes the buffer"));
    }
    Ok(())
}

/// Checks that a format is consistent. Its fields are public, so they may have been set to anything.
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
        if !(1..=MAX_BIT_DEPTH).contains(&component.bit_depth) {
            return refuse("samples have 1 to 32 bits", remedy);
        }
        if component.float && !(component.signed && matches!(component.bit_depth, 16 | 32)) {
            return refuse("floats are signed, and have 16 or 32 bits", remedy);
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
        Self::in_buffer(Cow::Borrowed(image.format()), Buffer::Borrowed(image.as_bytes()))
    }
}

impl From<Arc<Image>> for Pixels<'_> {
    fn from(image: Arc<Image>) -> Self {
        Self::in_buffer(Cow::Owned(image.format().clone()), Buffer::owning(SharedImage(image)))
    }
}

impl From<Image> for Pixels<'_> {
    fn from(image: Image) -> Self {
        Arc::new(image).into()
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
        f.debug_tuple("Strided").field(&self.placement).finish()
    }
}
