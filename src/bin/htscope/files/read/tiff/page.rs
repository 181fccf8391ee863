//! What the tags of a TIFF's first page say.

use htscope::{Depth, Error, Metadata, Result};
use tiff::tags::{ExtraSamples, PhotometricInterpretation, Predictor, SampleFormat, Tag};

use super::chunks::Chunks;
use super::compression::Compression;
use super::directory::Directory;
use super::{SAVE_PLAINLY, metadata};
use crate::files::metadata_notice;
use crate::files::packing::{ByteOrder, bytes_for};
use crate::files::read::raster::{Raster, Shape};
use crate::files::read::{cmyk, damaged, several_images};
use crate::memory;

/// The bit of NewSubfileType that marks a thumbnail or a level of a pyramid.
const REDUCED_RESOLUTION: u64 = 1;
/// The bit that marks a page as the transparency mask of another.
const MASK: u64 = 4;
/// The tag by which SGI and tifffile store a volume in one page.
const IMAGE_DEPTH: Tag = Tag::Unknown(32997);

pub enum Colours {
    Grey,
    WhiteIsZero,
    Rgb,
    /// YCbCr as JPEG defines it.
    YCbCr,
    /// `entries` has all the reds, then the greens, then the blues.
    Palette {
        entries: Vec<u16>,
        bits: u8,
    },
}

pub struct Page {
    /// The size and depth of the samples as they are stored.
    pub shape: Shape,
    pub colours: Colours,
    pub compression: Compression,
    pub byte_order: ByteOrder,
    pub predictor: Predictor,
    pub has_reversed_bits: bool,
    pub orientation: u16,
    /// The depth that the range tags give, if that is less than the stored depth.
    pub recorded_depth: Option<Depth>,
    pub chunks: Chunks,
    first_extra: Option<ExtraSamples>,
    icc_profile: Option<Vec<u8>>,
    metadata: Metadata,
    left_out: Vec<&'static str>,
    has_reduced_copies: bool,
}

impl Page {
    pub fn read(file: &[u8]) -> Result<Self> {
        let tags = &Directory::first(file)?;
        let has_reduced_copies = check_single_image(tags, file.len())?;
        let shape = stored_shape(tags)?;
        let compression = Compression::new(tags.number_or(Tag::Compression, 1)?, &shape)?;
        let predictor = match tags.number_or(Tag::Predictor, 1)? {
            0 | 1 => Predictor::None,
            2 | 3 if !matches!(compression, Compression::Bytes(_)) => Predictor::None,
            2 => Predictor::Horizontal,
            3 if shape.depths[0].float => Predictor::FloatingPoint,
            other => return refuse(&format!("a TIFF with predictor {other}")),
        };
        let profile = memory::copied(tags.bytes(Tag::IccProfile)?)?;
        let first_extra = tags.number_or(Tag::ExtraSamples, u64::MAX)?;
        let orientation = tags.number_or(Tag::Orientation, 1)? as u16;
        let (metadata, left_out) = metadata::read(tags, orientation);
        Ok(Self {
            colours: colours(tags, &shape, compression)?,
            compression,
            byte_order: tags.order,
            predictor,
            // A JPEG stream has a bit order of its own.
            has_reversed_bits: tags.number_or(Tag::FillOrder, 1)? == 2
                && compression != Compression::Jpeg,
            orientation,
            recorded_depth: recorded_depth(tags, shape.depths[0]),
            chunks: Chunks::read(tags, &shape)?,
            first_extra: ExtraSamples::from_u16(first_extra as u16),
            icc_profile: Some(profile).filter(|profile| !profile.is_empty()),
            metadata,
            left_out,
            shape,
            has_reduced_copies,
        })
    }

    /// Adds to `raster` what the tags say beyond the samples. If the page is read in windows, only the
    /// first gets the ICC profile and the metadata.
    pub fn describe(&mut self, raster: &mut Raster) {
        raster.icc_profile = self.icc_profile.take();
        raster.metadata = std::mem::take(&mut self.metadata);
        raster.notices.extend(metadata_notice(&self.left_out));
        let is_rgb = matches!(self.colours, Colours::Rgb | Colours::YCbCr);
        let channels = self.shape.channels();
        raster.is_grey = matches!(self.colours, Colours::Grey | Colours::WhiteIsZero);
        let has_place = if is_rgb { channels > 3 } else { raster.is_grey && channels > 1 };
        raster.has_alpha = has_place
            && match self.first_extra {
                Some(extra) => extra == ExtraSamples::UnassociatedAlpha,
                None => raster.has_alpha && (is_rgb || channels == 2),
            };
        if self.first_extra == Some(ExtraSamples::AssociatedAlpha) {
            raster.notices.push(
                "the premultiplied alpha is kept as a further channel, and is not marked as such"
                    .into(),
            );
        }
        if self.has_reduced_copies {
            raster.notices.push("the TIFF's reduced copies of the picture were left out".into());
        }
    }
}

fn refuse<T>(what: &str) -> Result<T> {
    Err(Error::unsupported(what, SAVE_PLAINLY))
}

fn stored_shape(tags: &Directory) -> Result<Shape> {
    let channels = tags.number_or(Tag::SamplesPerPixel, 1)?;
    let common_value = |tag, what: &str| match &tags.numbers(tag)?[..] {
        [] => Ok(1),
        all if all.iter().take(channels as usize).all(|&value| value == all[0]) => {
            Ok(all[0] as u64)
        }
        _ => refuse(&format!("a TIFF whose channels differ in {what}")),
    };
    let format = common_value(Tag::SampleFormat, "type")? as u16;
    let size =
        [tags.number_or(Tag::ImageWidth, 0)?, tags.number_or(Tag::ImageLength, 0)?, channels];
    let bits = common_value(Tag::BitsPerSample, "depth")?;
    match SampleFormat::from_u16_exhaustive(format) {
        SampleFormat::Uint | SampleFormat::Void => Shape::new(size, bits, false),
        SampleFormat::Int => Shape::new(size, bits, true),
        SampleFormat::IEEEFP => Shape::of_floats(size, bits),
        _ => refuse("complex samples"),
    }
}

fn colours(tags: &Directory, shape: &Shape, compression: Compression) -> Result<Colours> {
    use PhotometricInterpretation as Photometric;
    let (channels, depth) = (shape.channels(), shape.depths[0]);
    let is_jpeg = compression == Compression::Jpeg;
    let usual = if channels >= 3 { Photometric::RGB } else { Photometric::BlackIsZero };
    let code = tags.number_or(Tag::PhotometricInterpretation, usual.to_u16().into())?;
    match Photometric::from_u16(code as u16) {
        Some(Photometric::BlackIsZero) => Ok(Colours::Grey),
        Some(Photometric::WhiteIsZero) if depth.float => {
            refuse("a TIFF of floats in which 0 is white")
        }
        Some(Photometric::WhiteIsZero) => Ok(Colours::WhiteIsZero),
        Some(Photometric::RGB) if channels >= 3 => Ok(Colours::Rgb),
        Some(Photometric::YCbCr) if is_jpeg && channels == 3 && depth.bits == 8 => {
            Ok(Colours::YCbCr)
        }
        Some(Photometric::YCbCr) => refuse("a YCbCr TIFF that is not JPEG-compressed"),
        Some(Photometric::RGBPalette) if channels == 1 && !depth.signed => {
            let entries = tags.numbers(Tag::ColorMap)?;
            let mut entries = memory::collected(entries.iter().map(|&entry| entry as u16))?;
            if entries.len() < 3 << depth.bits {
                return Err(damaged("its palette is too short"));
            }
            // Writers widen 8-bit colours by 256 or by 257, or not at all.
            let all = |test: fn(u16) -> bool| entries.iter().all(|&entry| test(entry));
            let is_widened = all(|entry| entry % 256 == 0) || all(|entry| entry % 257 == 0);
            let bits = if is_widened || all(|entry| entry < 256) { 8 } else { 16 };
            if is_widened {
                entries.iter_mut().for_each(|entry| *entry >>= 8);
            }
            Ok(Colours::Palette { entries, bits })
        }
        Some(Photometric::RGBPalette) => refuse("a TIFF palette with further channels or a sign"),
        Some(Photometric::CMYK) => Err(cmyk()),
        Some(Photometric::CIELab | Photometric::IccLab | Photometric::ItuLab) => {
            refuse("a CIELab TIFF")
        }
        Some(Photometric::RGB) => Err(damaged("it is RGB with under three channels")),
        _ if matches!(code, 32803 | 34892) => refuse("a camera's raw samples"),
        _ => refuse("a TIFF that is not grey, RGB or of a palette"),
    }
}

/// The true depth of the samples, from the tags for their minimum and maximum. Other programs use those
/// tags for statistics, so they count only if they give the full range of a depth that needs as many
/// bytes as the stored one.
fn recorded_depth(tags: &Directory, stored: Depth) -> Option<Depth> {
    let uniform = |tag| {
        let values = tags.numbers(tag).ok()?;
        values.first().copied().filter(|first| values.iter().all(|value| value == first))
    };
    let range = if stored.signed {
        [uniform(Tag::SMinSampleValue)?, uniform(Tag::SMaxSampleValue)?]
    } else {
        [0, uniform(if stored.bits > 16 { Tag::SMaxSampleValue } else { Tag::MaxSampleValue })?]
    };
    let has_same_size = |&bits: &u8| 8 * bytes_for(bits) == usize::from(stored.bits);
    let candidates = (1..stored.bits).filter(has_same_size).filter(|_| !stored.float);
    candidates
        .map(|bits| Depth::new(bits, stored.signed))
        .find(|depth| [depth.lowest(), depth.highest()].map(i64::from) == range)
}

/// Refuses a file with a second picture. Tells whether it has smaller copies of the first.
fn check_single_image(tags: &Directory, file_length: usize) -> Result<bool> {
    // ImageJ writes a large stack as a single page, and only the description reveals the other images.
    let description = tags.bytes(Tag::ImageDescription).unwrap_or_default();
    let mut lines = description.split(|&byte| byte == b'\n');
    let is_stack = description.starts_with(b"ImageJ=")
        && lines.any(|line| line.starts_with(b"images=") && line != b"images=1");
    if is_stack || tags.number_or(IMAGE_DEPTH, 1)? > 1 {
        return Err(several_images("a TIFF stack of several images"));
    }
    let has_sub_pages = tags.has(Tag::SubIfd);
    if has_sub_pages && tags.number_or(Tag::NewSubfileType, 0)? & REDUCED_RESOLUTION != 0 {
        return refuse("a TIFF whose first page is a preview, as in a camera's raw file");
    }
    let (mut next, mut directory_bytes) = (tags.next()?, 0);
    while let Some(page) = next {
        // If pages loop or overlap, their directories add up to more than the file's length. An empty
        // directory adds nothing, but the match below refuses it.
        directory_bytes += page.entries.len();
        if directory_bytes > file_length {
            return Err(Error::corrupt(page.entries.start, "its pages overlap"));
        }
        match page.number_or(Tag::NewSubfileType, 0)? {
            kind if kind & REDUCED_RESOLUTION != 0 => next = page.next()?,
            kind if kind & MASK != 0 => return refuse("a TIFF with a transparency mask"),
            _ => return Err(several_images("a TIFF of several pages")),
        }
    }
    Ok(has_sub_pages || directory_bytes > 0)
}
