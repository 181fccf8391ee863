//! TIFF: integers of 8, 16 or 32 bits, with their true range in tags, or floats of 16 or 32 bits.
//! Samples are written as they are.

use std::io::{self, Seek, Write};

use htscope::{Alpha, ColourSpace, Error, Result};
use tiff::encoder::{
    DirectoryEncoder, Rational, TiffEncoder, TiffKind, TiffKindBig, TiffKindStandard,
};
use tiff::tags::{
    ExtraSamples, PhotometricInterpretation, ResolutionUnit, SampleFormat, Tag, Type,
};
use tiff::{TiffError, TiffResult};

use super::fitted::Fitted;
use super::packing::bytes_for;
use super::tiff_chunks::TiffLayout;
use super::{Out, tags};

const XMP: Tag = Tag::Unknown(700);
/// Leaves room for the tags below the 4 GiB that plain TIFF can address.
const BIG_TIFF_FROM_BYTES: u64 = 4_000_000_000;

pub fn fit(fitted: &mut Fitted) -> Result<()> {
    if matches!(fitted.space, ColourSpace::Other(_)) {
        return Err(fitted.refusal("TIFF"));
    }
    if fitted.are_all_floats("TIFF")? {
        return Ok(());
    }
    fitted.store_lab_as_tiff()?;
    let signed = fitted.depths[0].signed;
    if fitted.depths.iter().any(|depth| depth.signed != signed) {
        let feature = "signed and unsigned channels in one TIFF";
        return Err(Error::unsupported(feature, "write .npy or .pgx"));
    }
    fitted.store_at_one_depth(signed);
    Ok(())
}

pub fn write(out: &mut dyn Out, fitted: &mut Fitted, layout: &TiffLayout) -> io::Result<()> {
    let written = if layout.most_bytes(fitted) < BIG_TIFF_FROM_BYTES {
        write_as::<TiffKindStandard>(out, fitted, layout)
    } else {
        write_as::<TiffKindBig>(out, fitted, layout)
    };
    written.map_err(as_io_error)
}

pub fn as_io_error(error: TiffError) -> io::Error {
    match error {
        TiffError::IoError(error) => error,
        other => io::Error::other(other),
    }
}

fn write_as<K: TiffKind>(
    out: &mut dyn Out,
    fitted: &mut Fitted,
    layout: &TiffLayout,
) -> TiffResult<()> {
    let mut encoder = TiffEncoder::<_, K>::new_generic(out)?;
    let fields = tags::settle(&mut encoder, &fitted.metadata.fields)?;
    let mut directory = encoder.image_directory()?;
    tags::pad_to_word(&mut directory)?;
    layout.write(&mut directory, fitted)?;
    write_sample_tags(&mut directory, fitted)?;
    write_colour_tags(&mut directory, fitted)?;
    write_resolution(&mut directory, fitted.metadata.resolution)?;
    tags::add(&mut directory, &fields)?;
    if let Some(xmp) = &fitted.metadata.xmp {
        tags::add_bytes(&mut directory, XMP, Type::BYTE, xmp)?;
    }
    directory.write_tag(Tag::ImageWidth, fitted.width)?;
    directory.write_tag(Tag::ImageLength, fitted.height)?;
    directory.finish()
}

/// Writes the resolution per inch if that gives round numbers, as scanners have, and otherwise per
/// centimetre.
fn write_resolution<K: TiffKind>(
    directory: &mut DirectoryEncoder<impl Write + Seek, K>,
    in_a_metre: Option<[f64; 2]>,
) -> TiffResult<()> {
    let is_round = |pixels: f64| (pixels * 4.0 - (pixels * 4.0).round()).abs() < 1e-7 * pixels;
    let (unit, pixels) = match in_a_metre.map(|it| (it, it.map(|pixels| pixels * 0.0254))) {
        None => (ResolutionUnit::None, [1.0; 2]),
        Some((_, in_an_inch)) if in_an_inch.into_iter().all(is_round) => {
            (ResolutionUnit::Inch, in_an_inch)
        }
        Some((in_a_metre, _)) => (ResolutionUnit::Centimeter, in_a_metre.map(|it| it / 100.0)),
    };
    for (tag, pixels) in [Tag::XResolution, Tag::YResolution].into_iter().zip(pixels) {
        let is_exact = |d: &u32| {
            (pixels * f64::from(*d) - (pixels * f64::from(*d)).round()).abs()
                < 1e-9 * pixels * f64::from(*d)
        };
        let fitting = (0..10)
            .map(|digits| 10u32.pow(digits))
            .filter(|&d| pixels * f64::from(d) < f64::from(u32::MAX));
        let d = fitting.clone().find(is_exact).or(fitting.max()).unwrap_or(1);
        directory.write_tag(tag, Rational { n: (pixels * f64::from(d)).round() as u32, d })?;
    }
    directory.write_tag(Tag::ResolutionUnit, unit.to_u16())
}

fn write_sample_tags<K: TiffKind>(
    directory: &mut DirectoryEncoder<impl Write + Seek, K>,
    fitted: &Fitted,
) -> TiffResult<()> {
    let (count, depth) = (fitted.depths.len(), fitted.stored());
    let container_bits = 8 * bytes_for(depth.bits) as u8;
    let format = match (depth.float, depth.signed) {
        (true, _) => SampleFormat::IEEEFP,
        (_, true) => SampleFormat::Int,
        _ => SampleFormat::Uint,
    };
    directory.write_tag(Tag::SamplesPerPixel, count as u16)?;
    directory.write_tag(Tag::BitsPerSample, &vec![u16::from(container_bits); count][..])?;
    directory.write_tag(Tag::SampleFormat, &vec![format.to_u16(); count][..])?;
    if depth.bits == container_bits {
        Ok(())
    } else if depth.bits > 16 && depth.signed {
        directory.write_tag(Tag::SMinSampleValue, &vec![depth.lowest(); count][..])?;
        directory.write_tag(Tag::SMaxSampleValue, &vec![depth.highest(); count][..])
    } else if depth.bits > 16 {
        // MaxSampleValue has only 16 bits.
        directory.write_tag(Tag::SMaxSampleValue, &vec![depth.highest() as u32; count][..])
    } else if depth.signed {
        directory.write_tag(Tag::SMinSampleValue, &vec![depth.lowest() as i16; count][..])?;
        directory.write_tag(Tag::SMaxSampleValue, &vec![depth.highest() as i16; count][..])
    } else {
        directory.write_tag(Tag::MaxSampleValue, &vec![depth.highest() as u16; count][..])
    }
}

fn write_colour_tags<K: TiffKind>(
    directory: &mut DirectoryEncoder<impl Write + Seek, K>,
    fitted: &Fitted,
) -> TiffResult<()> {
    let interpretation = match fitted.space {
        ColourSpace::Grey => PhotometricInterpretation::BlackIsZero,
        ColourSpace::Cmyk => PhotometricInterpretation::CMYK,
        ColourSpace::Lab => PhotometricInterpretation::CIELab,
        _ => PhotometricInterpretation::RGB,
    };
    directory.write_tag(Tag::PhotometricInterpretation, interpretation.to_u16())?;
    let alpha = fitted.alpha.map(|alpha| match alpha {
        Alpha::Premultiplied => ExtraSamples::AssociatedAlpha,
        _ => ExtraSamples::UnassociatedAlpha,
    });
    let others = std::iter::repeat_n(ExtraSamples::Unspecified, fitted.other_channel_count());
    let extras: Vec<u16> = alpha.into_iter().chain(others).map(|extra| extra.to_u16()).collect();
    if !extras.is_empty() {
        directory.write_tag(Tag::ExtraSamples, &extras[..])?;
    }
    if let Some(profile) = fitted.icc_profile {
        tags::add_bytes(directory, Tag::IccProfile, Type::UNDEFINED, profile)?;
    }
    Ok(())
}
