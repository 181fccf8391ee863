//! Uncompressed TIFF: samples as they are, in 8 or 16 bits, with their true range in tags.

use std::io::{self, Seek, Write};

use htscope::{Alpha, ColourSpace, Error, Result};
use tiff::encoder::{
    DirectoryEncoder, Rational, TiffEncoder, TiffKind, TiffKindBig, TiffKindStandard,
};
use tiff::tags::{
    CompressionMethod, ExtraSamples, PhotometricInterpretation, PlanarConfiguration,
    ResolutionUnit, SampleFormat, Tag, Type,
};
use tiff::{Directory, TiffError, TiffResult};

use super::fitted::Fitted;
use super::packing::{ByteOrder, bytes_for};

const STRIP_BYTES: u64 = 1 << 16;
/// Leaves room for the tags below the 4 GiB that plain TIFF can address.
const BIG_TIFF_FROM_BYTES: u64 = 4_000_000_000;

pub fn fit(fitted: &mut Fitted) -> Result<()> {
    if matches!(fitted.picture.colour_space(), ColourSpace::Other(_)) {
        return Err(fitted.refusal("TIFF"));
    }
    fitted.store_lab_as_tiff();
    let signed = fitted.depths[0].signed;
    if fitted.depths.iter().any(|depth| depth.signed != signed) {
        let feature = "signed and unsigned channels in one TIFF";
        return Err(Error::unsupported(feature, "write .npy or .pgx"));
    }
    fitted.store_at_one_depth(signed);
    Ok(())
}

pub fn write(out: &mut (impl Write + Seek), fitted: &Fitted) -> io::Result<()> {
    let written = if fitted.picture.format().byte_len() < BIG_TIFF_FROM_BYTES {
        write_as::<TiffKindStandard>(out, fitted)
    } else {
        write_as::<TiffKindBig>(out, fitted)
    };
    written.map_err(|error| match error {
        TiffError::IoError(error) => error,
        other => io::Error::other(other),
    })
}

fn write_as<K: TiffKind>(out: &mut (impl Write + Seek), fitted: &Fitted) -> TiffResult<()> {
    let mut encoder = TiffEncoder::<_, K>::new_generic(out)?;
    let mut directory = encoder.image_directory()?;
    write_strips(&mut directory, fitted)?;
    write_sample_tags(&mut directory, fitted)?;
    write_colour_tags(&mut directory, fitted)?;
    directory.write_tag(Tag::ImageWidth, fitted.width)?;
    directory.write_tag(Tag::ImageLength, fitted.height)?;
    directory.write_tag(Tag::XResolution, Rational { n: 1, d: 1 })?;
    directory.write_tag(Tag::YResolution, Rational { n: 1, d: 1 })?;
    directory.write_tag(Tag::ResolutionUnit, ResolutionUnit::None.to_u16())?;
    directory.finish()
}

fn write_strips<K: TiffKind>(
    directory: &mut DirectoryEncoder<impl Write + Seek, K>,
    fitted: &Fitted,
) -> TiffResult<()> {
    let bytes = bytes_for(fitted.deepest());
    let start = pad_to_word(directory)?;
    fitted.for_each_row(bytes, ByteOrder::NATIVE, |row| {
        directory.write_data(row).map(drop).map_err(io::Error::other)
    })?;
    pad_to_word(directory)?;

    let (row_bytes, height) = (fitted.row_bytes(), u64::from(fitted.height));
    let rows_per_strip = (STRIP_BYTES / row_bytes).clamp(1, height);
    let (mut offsets, mut lengths) = (Vec::new(), Vec::new());
    for row in (0..height).step_by(rows_per_strip as usize) {
        offsets.push(K::convert_offset(start + row * row_bytes)?);
        lengths.push(K::convert_offset(rows_per_strip.min(height - row) * row_bytes)?);
    }
    directory.write_tag(Tag::Compression, CompressionMethod::None.to_u16())?;
    directory.write_tag(Tag::PlanarConfiguration, PlanarConfiguration::Chunky.to_u16())?;
    directory.write_tag(Tag::RowsPerStrip, rows_per_strip as u32)?;
    directory.write_tag(Tag::StripOffsets, K::convert_slice(&offsets))?;
    directory.write_tag(Tag::StripByteCounts, K::convert_slice(&lengths))
}

fn write_sample_tags<K: TiffKind>(
    directory: &mut DirectoryEncoder<impl Write + Seek, K>,
    fitted: &Fitted,
) -> TiffResult<()> {
    let (count, depth) = (fitted.depths.len(), fitted.stored());
    let container_bits = depth.bits.next_multiple_of(8);
    let format = if depth.signed { SampleFormat::Int } else { SampleFormat::Uint };
    directory.write_tag(Tag::SamplesPerPixel, count as u16)?;
    directory.write_tag(Tag::BitsPerSample, &vec![u16::from(container_bits); count][..])?;
    directory.write_tag(Tag::SampleFormat, &vec![format.to_u16(); count][..])?;
    if depth.bits == container_bits {
        Ok(())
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
    let interpretation = match *fitted.picture.colour_space() {
        ColourSpace::Grey => PhotometricInterpretation::BlackIsZero,
        ColourSpace::Cmyk => PhotometricInterpretation::CMYK,
        ColourSpace::Lab => PhotometricInterpretation::CIELab,
        _ => PhotometricInterpretation::RGB,
    };
    directory.write_tag(Tag::PhotometricInterpretation, interpretation.to_u16())?;
    let alpha = fitted.picture.alpha().map(|alpha| match alpha {
        Alpha::Premultiplied => ExtraSamples::AssociatedAlpha,
        _ => ExtraSamples::UnassociatedAlpha,
    });
    let others = std::iter::repeat_n(ExtraSamples::Unspecified, fitted.other_channel_count());
    let extras: Vec<u16> = alpha.into_iter().chain(others).map(|extra| extra.to_u16()).collect();
    if !extras.is_empty() {
        directory.write_tag(Tag::ExtraSamples, &extras[..])?;
    }
    if let Some(profile) = fitted.picture.icc_profile() {
        let entry = directory.write_entry_bytes(Type::UNDEFINED, profile)?;
        directory.extend_from(&Directory::from_iter([(Tag::IccProfile, entry)]));
        pad_to_word(directory)?;
    }
    Ok(())
}

/// TIFF wants values and directories at even offsets. Returns the offset reached.
fn pad_to_word<K: TiffKind>(
    directory: &mut DirectoryEncoder<impl Write + Seek, K>,
) -> TiffResult<u64> {
    let offset = directory.write_data(&[0u8; 0][..])?;
    if offset % 2 == 1 {
        directory.write_data(0u8)?;
    }
    Ok(offset.next_multiple_of(2))
}
