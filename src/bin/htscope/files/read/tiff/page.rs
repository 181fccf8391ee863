//! What the tags of a TIFF's first page say.

use std::io::Cursor;

use htscope::{Error, Result};
use tiff::decoder::Decoder;
use tiff::tags::{CompressionMethod, ExtraSamples, PhotometricInterpretation, SampleFormat, Tag};
use tiff::{TiffError, TiffResult};

use super::directory::check_counts;
use super::{SAVE_PLAINLY, translate};
use crate::files::depth::Depth;
use crate::files::read::raster::{Raster, Shape};
use crate::files::read::{cmyk, damaged, float_samples, several_images};

/// The bit of NewSubfileType that marks a thumbnail or a level of a pyramid.
const REDUCED_RESOLUTION: u64 = 1;
/// The tag by which SGI and tifffile store a volume in one page.
const IMAGE_DEPTH: Tag = Tag::Unknown(32997);

pub enum Colours {
    Grey,
    WhiteIsZero,
    Rgb,
    /// As JPEG has it.
    YCbCr,
    /// All reds, then the greens, then the blues.
    Palette {
        entries: Vec<u16>,
        bits: u8,
    },
}

pub struct Page {
    /// Of the samples as they are stored.
    pub shape: Shape,
    pub colours: Colours,
    pub compression: CompressionMethod,
    pub is_planar: bool,
    pub has_reversed_bits: bool,
    pub orientation: u16,
    /// What the range tags say, if that is less than the samples' size.
    pub recorded_depth: Option<Depth>,
    /// The offset and length of each strip or tile.
    pub chunks: Vec<(u64, u64)>,
    first_extra: Option<ExtraSamples>,
    icc_profile: Option<Vec<u8>>,
    has_reduced_copies: bool,
}

/// Carries the library's errors and ours through one `?`.
enum Fault {
    Library(TiffError),
    Own(Error),
}

impl From<TiffError> for Fault {
    fn from(error: TiffError) -> Self {
        Self::Library(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

type Tags<'a> = Decoder<Cursor<&'a [u8]>>;

impl Page {
    pub fn read(file: &[u8]) -> Result<Self> {
        check_counts(file)?;
        Self::from_tags(file).map_err(|fault| match fault {
            Fault::Library(error) => translate(error, file.len()),
            Fault::Own(error) => error,
        })
    }

    fn from_tags(file: &[u8]) -> std::result::Result<Self, Fault> {
        let tags = &mut Decoder::new(Cursor::new(file))?;
        let signed =
            match SampleFormat::from_u16_exhaustive(first(tags, Tag::SampleFormat, 1)? as u16) {
                SampleFormat::Uint | SampleFormat::Void => false,
                SampleFormat::Int => true,
                SampleFormat::IEEEFP => return Err(float_samples().into()),
                _ => return Err(Error::unsupported("complex samples", SAVE_PLAINLY).into()),
            };
        let (width, height) = tags.dimensions()?;
        let size = [width.into(), height.into(), first(tags, Tag::SamplesPerPixel, 1)?];
        let shape = Shape::new(size, first(tags, Tag::BitsPerSample, 1)?, signed)?;
        let compression =
            CompressionMethod::from_u16_exhaustive(first(tags, Tag::Compression, 1)? as u16);
        let [offsets, lengths] = match list(tags, Tag::TileOffsets)? {
            tiles if tiles.is_empty() => {
                [list(tags, Tag::StripOffsets)?, list(tags, Tag::StripByteCounts)?]
            }
            tiles => [tiles, list(tags, Tag::TileByteCounts)?],
        };
        Ok(Self {
            colours: colours(tags, &shape, compression)?,
            compression,
            is_planar: first(tags, Tag::PlanarConfiguration, 1)? == 2,
            has_reversed_bits: first(tags, Tag::FillOrder, 1)? == 2,
            orientation: first(tags, Tag::Orientation, 1)? as u16,
            recorded_depth: recorded_depth(tags, shape.depths[0]),
            chunks: offsets.into_iter().zip(lengths).collect(),
            first_extra: ExtraSamples::from_u16(first(tags, Tag::ExtraSamples, u64::MAX)? as u16),
            icc_profile: icc_profile(tags)?,
            shape,
            // Last, because it moves on from the first page.
            has_reduced_copies: check_single_image(tags)?,
        })
    }

    /// Passes on what the tags say beyond the samples.
    pub fn describe(&self, raster: &mut Raster) {
        raster.icc_profile.clone_from(&self.icc_profile);
        let is_rgb = matches!(self.colours, Colours::Rgb | Colours::YCbCr);
        let channels = self.shape.channels();
        // Three channels or more are stored as RGB, where the second cannot be alpha.
        let has_place = if is_rgb { channels > 3 } else { channels == 2 };
        raster.has_alpha = has_place
            && match self.first_extra {
                Some(extra) => extra == ExtraSamples::UnassociatedAlpha,
                None => raster.has_alpha,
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

fn list(tags: &mut Tags, tag: Tag) -> TiffResult<Vec<u64>> {
    Ok(tags.find_tag_unsigned_vec(tag)?.unwrap_or_default())
}

fn first(tags: &mut Tags, tag: Tag, default: u64) -> TiffResult<u64> {
    Ok(list(tags, tag)?.first().copied().unwrap_or(default))
}

fn colours(
    tags: &mut Tags,
    shape: &Shape,
    compression: CompressionMethod,
) -> std::result::Result<Colours, Fault> {
    use PhotometricInterpretation as Photometric;
    let (channels, depth) = (shape.channels(), shape.depths[0]);
    let refuse = |what: &str| Err(Error::unsupported(what, SAVE_PLAINLY).into());
    let is_jpeg = compression == CompressionMethod::ModernJPEG;
    match Photometric::from_u16(first(tags, Tag::PhotometricInterpretation, 1)? as u16) {
        Some(Photometric::BlackIsZero) => Ok(Colours::Grey),
        Some(Photometric::WhiteIsZero) => Ok(Colours::WhiteIsZero),
        Some(Photometric::RGB) if channels >= 3 => Ok(Colours::Rgb),
        Some(Photometric::YCbCr) if is_jpeg && channels == 3 && depth.bits == 8 => {
            Ok(Colours::YCbCr)
        }
        Some(Photometric::YCbCr) => refuse("a YCbCr TIFF that is not JPEG-compressed"),
        Some(Photometric::RGBPalette) if channels == 1 && !depth.signed => {
            let mut entries: Vec<u16> =
                tags.find_tag_unsigned_vec(Tag::ColorMap)?.unwrap_or_default();
            if entries.len() < 3 << depth.bits {
                return Err(damaged("its palette is too short").into());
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
        Some(Photometric::CMYK) => Err(cmyk().into()),
        Some(Photometric::CIELab | Photometric::IccLab | Photometric::ItuLab) => {
            refuse("a CIELab TIFF")
        }
        Some(Photometric::RGB) => Err(damaged("it is RGB with under three channels").into()),
        _ => refuse("a TIFF that is not grey, RGB or of a palette"),
    }
}

/// Other programs use these tags for statistics, so only a whole range of the same byte size counts.
fn recorded_depth(tags: &mut Tags, stored: Depth) -> Option<Depth> {
    let mut uniform = |tag| {
        let value = tags.find_tag(tag).ok()??;
        let values: Vec<i64> = if stored.signed {
            value.into_i64_vec().ok()?
        } else {
            value.into_u16_vec().ok()?.into_iter().map(i64::from).collect()
        };
        values.first().copied().filter(|first| values.iter().all(|value| value == first))
    };
    let range = if stored.signed {
        [uniform(Tag::SMinSampleValue)?, uniform(Tag::SMaxSampleValue)?]
    } else {
        [0, uniform(Tag::MaxSampleValue)?]
    };
    let candidates = (1..stored.bits).filter(|bits| bits.next_multiple_of(8) == stored.bits);
    candidates
        .map(|bits| Depth { bits, ..stored })
        .find(|depth| [depth.lowest(), depth.highest()].map(i64::from) == range)
}

fn icc_profile(tags: &mut Tags) -> TiffResult<Option<Vec<u8>>> {
    let mut directory = tags.image_ifd();
    let Some(entry) = directory.find_entry(Tag::IccProfile) else { return Ok(None) };
    let mut profile = vec![0; entry.count() as usize];
    directory.find_tag_bytes(Tag::IccProfile, &mut profile, 0)?;
    Ok(Some(profile).filter(|profile| !profile.is_empty()))
}

/// Refuses a file with a second picture. Tells whether it has smaller copies of the first.
fn check_single_image(tags: &mut Tags) -> std::result::Result<bool, Fault> {
    // ImageJ gives a large stack a single page, and says so only here.
    let description = tags.get_tag_ascii_string(Tag::ImageDescription).unwrap_or_default();
    let is_stack = description.starts_with("ImageJ=")
        && description.lines().any(|line| line.starts_with("images=") && line != "images=1");
    if is_stack || first(tags, IMAGE_DEPTH, 1)? > 1 {
        return Err(several_images("a TIFF stack of several images").into());
    }
    let mut has_copies = tags.image_ifd().find_entry(Tag::SubIfd).is_some();
    if has_copies && first(tags, Tag::NewSubfileType, 0)? & REDUCED_RESOLUTION != 0 {
        let what = "a TIFF whose first page is a preview, as in a camera's raw file";
        return Err(Error::unsupported(what, SAVE_PLAINLY).into());
    }
    while tags.more_images() {
        tags.next_image()?;
        if first(tags, Tag::NewSubfileType, 0)? & REDUCED_RESOLUTION == 0 {
            return Err(several_images("a TIFF of several pages").into());
        }
        has_copies = true;
    }
    Ok(has_copies)
}
