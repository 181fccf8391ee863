//! The samples of a file that was read, and what the file says about them.

use bytemuck::{cast_slice, cast_slice_mut};
use htscope::{
    Depth, Error, ErrorKind, Image, Layout, Metadata, PixelFormat, Pixels, Result, Setting,
};

use super::stored::Stored;
use super::{damaged, deep_samples, odd_floats};
use crate::files::Notice;
use crate::files::packing::{ByteOrder, bytes_for};
use crate::memory;

/// The most components that a codestream can have.
const MAX_CHANNELS: usize = 16384;

/// The size and sample types of a picture whose channels all have one size.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shape {
    pub width: u32,
    pub height: u32,
    pub depths: Vec<Depth>,
}

impl Shape {
    /// Makes a shape of integer samples from a header's numbers, and checks them.
    pub fn new([width, height, channels]: [u64; 3], bits: u64, signed: bool) -> Result<Self> {
        if width == 0 || height == 0 || channels == 0 || bits == 0 {
            let cause =
                format!("the picture is empty: {width}x{height}, {channels} channels, {bits} bits");
            return Err(Error::new(ErrorKind::Corrupt, cause, "give one with at least a sample"));
        }
        if bits > 32 {
            return Err(deep_samples(bits));
        }
        match (u32::try_from(width), u32::try_from(height)) {
            (Ok(width), Ok(height)) if channels <= MAX_CHANNELS as u64 => {
                let depths = vec![Depth::new(bits as u8, signed); channels as usize];
                Ok(Self { width, height, depths })
            }
            _ => Err(Error::unsupported(
                format_args!("a picture of {width}x{height} with {channels} channels"),
                "JPEG 2000 holds up to 16384 channels, and 4294967295 pixels each way",
            )),
        }
    }

    /// Like [`new`](Self::new), for floats of 16 or 32 bits.
    pub fn of_floats(size: [u64; 3], bits: u64) -> Result<Self> {
        if !matches!(bits, 16 | 32) {
            return Err(odd_floats(bits));
        }
        let mut shape = Self::new(size, bits, true)?;
        shape.depths.fill(Depth::of_floats(bits as u8));
        Ok(shape)
    }

    pub fn with_size(self, size: Option<[u32; 2]>) -> Self {
        let [width, height] = size.unwrap_or([self.width, self.height]);
        Self { width, height, ..self }
    }

    pub fn channels(&self) -> usize {
        self.depths.len()
    }

    fn common_depth(&self) -> Option<Depth> {
        Some(self.depths[0]).filter(|first| self.depths.iter().all(|depth| depth == first))
    }

    pub fn sample_count(&self) -> u64 {
        (u64::from(self.width) * u64::from(self.height)).saturating_mul(self.channels() as u64)
    }

    pub fn bytes_per_sample(&self) -> usize {
        self.depths.iter().map(|depth| bytes_for(depth.bits)).max().unwrap_or(1)
    }

    pub fn byte_len(&self) -> u64 {
        self.sample_count().saturating_mul(self.bytes_per_sample() as u64)
    }

    pub fn format(&self, layout: Layout) -> PixelFormat {
        let mut format =
            PixelFormat::new(self.width, self.height, self.channels(), 8, false, layout);
        for (component, depth) in format.components.iter_mut().zip(&self.depths) {
            (component.bit_depth, component.signed, component.float) =
                (depth.bits, depth.signed, depth.float);
        }
        format
    }
}

/// A picture in memory. Its methods take the samples as interleaved.
pub struct Raster {
    pub image: Stored,
    pub icc_profile: Option<Vec<u8>>,
    pub metadata: Metadata,
    /// Whether the channel after the colours is opacity.
    pub has_alpha: bool,
    /// Whether the file says that it is grey, however many channels it has.
    pub is_grey: bool,
    pub notices: Vec<Notice>,
}

impl Raster {
    pub(super) fn blank(shape: &Shape, max_memory: u64) -> Result<Self> {
        Self::with_format(shape.format(Layout::Interleaved), max_memory)
    }

    pub(super) fn with_format(format: PixelFormat, max_memory: u64) -> Result<Self> {
        check_memory(format.byte_len(), max_memory)?;
        memory::check_available(format.byte_len())?;
        Ok(Self::of(Stored::Apart(Image::new(format)?)))
    }

    /// Takes over a file that has all the samples from `start` on.
    pub(super) fn in_file(
        shape: &Shape,
        file: Vec<u8>,
        start: usize,
        order: ByteOrder,
    ) -> Result<Self> {
        let mut raster = Self::of(Stored::in_file(shape.format(Layout::Interleaved), file, start)?);
        raster.make_native(order);
        Ok(raster)
    }

    fn of(image: Stored) -> Self {
        // Two or four channels are taken to include alpha. Decoding assumes the same when a file does
        // not say.
        let has_alpha = matches!(image.format().components.len(), 2 | 4);
        Self {
            image,
            icc_profile: None,
            metadata: Metadata::default(),
            has_alpha,
            is_grey: false,
            notices: Vec::new(),
        }
    }

    /// Attaches the file's ICC profile, metadata and channel roles to `pixels`, which may be all of its
    /// samples or a part.
    pub fn described<'a>(&'a self, pixels: Pixels<'a>) -> Pixels<'a> {
        let pixels = pixels.alpha(self.has_alpha).grey(self.is_grey).metadata(&self.metadata);
        match &self.icc_profile {
            Some(profile) => pixels.icc_profile(profile),
            None => pixels,
        }
    }

    /// Drops the ICC profile and the metadata, which a bare codestream cannot hold, and adds a notice.
    pub fn fit_to_codestream(&mut self) {
        let Metadata { resolution, xmp, exif, geotiff, .. } = std::mem::take(&mut self.metadata);
        let kinds = [
            (exif.is_some(), "EXIF"),
            (xmp.is_some(), "XMP"),
            (geotiff.is_some(), "GeoTIFF tags"),
            (resolution.is_some(), "resolution"),
        ];
        let kinds = Vec::from_iter(
            kinds.into_iter().filter_map(|(is_there, kind)| is_there.then_some(kind)),
        )
        .join(", ");
        for what in self
            .icc_profile
            .take()
            .map(|_| "the ICC profile")
            .into_iter()
            .chain(Some(&*kinds).filter(|it| !it.is_empty()))
        {
            self.notices
                .push(format!("a bare codestream has no place for {what}; .jph keeps it").into());
        }
    }

    pub(super) fn shape(&self) -> Shape {
        let PixelFormat { width, height, components, .. } = self.image.format();
        let depths = components.iter().map(Depth::of);
        Shape { width: *width, height: *height, depths: depths.collect() }
    }

    /// Sets all samples from bytes of the same size.
    pub(super) fn copy_from(&mut self, bytes: &[u8], order: ByteOrder) {
        self.image.as_bytes_mut().copy_from_slice(bytes);
        self.make_native(order);
    }

    /// Converts the samples from `order` to the host's byte order.
    pub(super) fn make_native(&mut self, order: ByteOrder) {
        let (size, bytes) = (self.image.format().bytes_per_sample(), self.image.as_bytes_mut());
        match size {
            _ if order == ByteOrder::NATIVE => {}
            2 => cast_slice_mut(bytes).iter_mut().for_each(|it: &mut u16| *it = it.swap_bytes()),
            4 => cast_slice_mut(bytes).iter_mut().for_each(|it: &mut u32| *it = it.swap_bytes()),
            _ => {}
        }
    }

    /// Sets the samples, from the first on.
    pub(super) fn fill(&mut self, values: impl Iterator<Item = i32>) {
        let (size, bytes) = (self.image.format().bytes_per_sample(), self.image.as_bytes_mut());
        match size {
            1 => bytes.iter_mut().zip(values).for_each(|(place, value)| *place = value as u8),
            2 => cast_slice_mut(bytes)
                .iter_mut()
                .zip(values)
                .for_each(|(place, value): (&mut u16, _)| *place = value as u16),
            _ => cast_slice_mut(bytes)
                .iter_mut()
                .zip(values)
                .for_each(|(place, value): (&mut i32, _)| *place = value),
        }
    }

    /// Returns a function that gives the sample at a pixel's index and a channel. For a sample that an
    /// `i32` cannot represent, it gives the bits.
    pub(super) fn sampler(&self) -> impl Fn(usize, usize) -> i32 + Copy {
        let (bytes, components) = (self.image.as_bytes(), &self.image.format().components[..]);
        let size = self.image.format().bytes_per_sample();
        move |pixel, channel| {
            let index = pixel * components.len() + channel;
            match (size, components[channel].signed) {
                (1, false) => bytes[index].into(),
                (1, true) => (bytes[index] as i8).into(),
                (2, false) => u16::from_ne_bytes(bytes.as_chunks().0[index]).into(),
                (2, true) => i16::from_ne_bytes(bytes.as_chunks().0[index]).into(),
                _ => i32::from_ne_bytes(bytes.as_chunks().0[index]),
            }
        }
    }

    /// Whether every sample passes a test, which is also given its channel.
    pub(super) fn all(&self, test: impl Fn(i32, usize) -> bool) -> bool {
        let sample = self.sampler();
        places(&self.shape()).all(|(pixel, channel)| test(sample(pixel, channel), channel))
    }

    /// Whether every sample is within its channel's depth.
    pub(super) fn is_in_range(&self) -> bool {
        let shape = self.shape();
        match shape.common_depth() {
            Some(depth) => self.all_within(depth.lowest(), depth.highest()),
            None => self.all(|value, channel| shape.depths[channel].holds(value)),
        }
    }

    /// Whether every sample is from `lowest` to `highest`. Both bounds must fit the samples' type.
    pub(super) fn all_within(&self, lowest: i32, highest: i32) -> bool {
        let (bytes, span) = (self.image.as_bytes(), highest.wrapping_sub(lowest) as u32);
        let most = match self.image.format().bytes_per_sample() {
            size if span == u32::MAX >> (32 - 8 * size) => 0,
            1 => {
                bytes.iter().fold(0, |most, byte| byte.wrapping_sub(lowest as u8).max(most)).into()
            }
            2 => cast_slice(bytes)
                .iter()
                .fold(0, |most, it: &u16| it.wrapping_sub(lowest as u16).max(most))
                .into(),
            _ => cast_slice(bytes)
                .iter()
                .fold(0, |most, it: &u32| it.wrapping_sub(lowest as u32).max(most)),
        };
        most <= span
    }

    /// Refuses samples that the header's own depth does not allow.
    pub(super) fn check_range(&self) -> Result<()> {
        if self.is_in_range() {
            return Ok(());
        }
        Err(damaged(format_args!("a sample does not fit its {} bits", self.shape().depths[0].bits)))
    }

    /// The same picture in another shape, with each sample made from its pixel's index and channel.
    pub(super) fn remade(
        &self,
        shape: &Shape,
        max_memory: u64,
        sample: impl Fn(usize, usize) -> i32,
    ) -> Result<Self> {
        let mut raster = Self::blank(shape, max_memory)?;
        raster.fill(places(shape).map(|(pixel, channel)| sample(pixel, channel)));
        let icc_profile = self.icc_profile.as_deref().map(memory::copied).transpose()?;
        let notices = self.notices.clone();
        Ok(Self {
            icc_profile,
            metadata: self.metadata.clone(),
            notices,
            has_alpha: self.has_alpha,
            is_grey: self.is_grey,
            ..raster
        })
    }

    /// Restores the original `depths` of channels that a writer has scaled up. If scaling the result up
    /// again would not reproduce every sample, the samples have more bits than the file claims. They
    /// then keep their stored depths, and only the signs change.
    pub(super) fn unscaled(self, mut depths: Vec<Depth>, max_memory: u64) -> Result<Self> {
        let stored = self.shape();
        let comes_back = |value, channel: usize| {
            let (from, to) = (stored.depths[channel], depths[channel]);
            to.rescale(from.rescale(value, to), from) == value
        };
        let is_scaled = depths.iter().zip(&stored.depths).any(|(to, from)| to.bits != from.bits);
        if is_scaled && !self.all(comes_back) {
            depths.iter_mut().zip(&stored.depths).for_each(|(to, from)| to.bits = from.bits);
        }
        if depths == stored.depths {
            return Ok(self);
        }
        let shape = Shape { depths, ..stored };
        if let (Some(from), Some(to)) = (stored.common_depth(), shape.common_depth())
            && from.bits == to.bits
        {
            return self.shifted(&shape, to.lowest() - from.lowest(), max_memory);
        }
        let sample = self.sampler();
        self.remade(&shape, max_memory, |pixel, channel| {
            stored.depths[channel].rescale(sample(pixel, channel), shape.depths[channel])
        })
    }

    /// Adds `amount` to each sample, which brings it into the depth of `shape`.
    fn shifted(mut self, shape: &Shape, amount: i32, max_memory: u64) -> Result<Self> {
        match &mut self.image {
            Stored::InFile { format, .. } => *format = shape.format(Layout::Interleaved),
            Stored::Apart(image) => {
                let mut other = Self::blank(shape, max_memory)?.image;
                other.as_bytes_mut().copy_from_slice(image.as_bytes());
                self.image = other;
            }
        }
        let bytes = self.image.as_bytes_mut();
        if shape.bytes_per_sample() == 1 {
            bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(amount as u8));
        } else {
            let words: &mut [u16] = cast_slice_mut(bytes);
            words.iter_mut().for_each(|word| *word = word.wrapping_add(amount as u16));
        }
        Ok(self)
    }
}

/// Each sample's pixel and channel, in interleaved order.
pub fn places(shape: &Shape) -> impl Iterator<Item = (usize, usize)> + use<> {
    let (pixels, channels) = (shape.width as usize * shape.height as usize, shape.channels());
    (0..pixels).flat_map(move |pixel| (0..channels).map(move |channel| (pixel, channel)))
}

/// Applies a record of `+` and `-`, if it has one for each channel.
pub fn apply_signs(depths: &mut [Depth], signs: &[u8]) {
    if signs.len() == depths.len() {
        depths.iter_mut().zip(signs).for_each(|(depth, &sign)| depth.signed = sign == b'-');
    }
}

/// The first `count` samples of a row packed from the high bit down.
pub fn unpack_bits(row: &[u8], bits: u8, count: usize) -> impl Iterator<Item = i32> {
    let bits = usize::from(bits);
    (0..count).map(move |index| {
        let (first, skipped) = (index * bits / 8, index * bits % 8);
        let length = (skipped + bits).div_ceil(8);
        let byte = |at: usize| u64::from(*row.get(at).unwrap_or(&0));
        let window = (first..first + length).fold(0, |window, at| window << 8 | byte(at));
        (window >> (8 * length - skipped - bits) & ((1 << bits) - 1)) as i32
    })
}

pub fn check_memory(needed: u64, max_memory: u64) -> Result<()> {
    if needed > max_memory {
        let cause = format!("the picture needs {needed} bytes, over the budget of {max_memory}");
        return Err(Error::new(ErrorKind::Limit, cause, ("raise ", Setting::MaxMemory)));
    }
    Ok(())
}
