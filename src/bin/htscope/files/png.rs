//! PNG: samples scaled to 8 or 16 bits, with their true depth in sBIT.

use std::io::{self, Write};

use htscope::{ColourSpace, Depth, Result};
use png::{BitDepth, ColorType, Compression, Encoder, Info, PixelDimensions, Unit};

use super::fitted::Fitted;
use super::packing::{ByteOrder, bytes_for};

/// The tEXt keyword under which the signs are recorded.
pub const SIGNS_KEYWORD: &str = "htscope:signs";
pub const XMP_KEYWORD: &[u8] = b"XML:com.adobe.xmp\0";
const IDAT_BYTES: usize = 1 << 16;

pub fn fit(fitted: &mut Fitted) -> Result<()> {
    fitted.refuse_deep_samples("PNG")?;
    let is_grey_or_rgb = matches!(fitted.space, ColourSpace::Grey | ColourSpace::Rgb);
    if !is_grey_or_rgb || fitted.other_channel_count() > 0 {
        return Err(fitted.refusal("PNG"));
    }
    fitted.straighten_alpha();
    fitted.store_as(Depth::new(fitted.deepest().next_multiple_of(8), false));
    Ok(())
}

pub fn write(out: &mut dyn Write, fitted: &mut Fitted) -> io::Result<()> {
    let bytes = bytes_for(fitted.deepest());
    let mut info = Info::with_size(fitted.width, fitted.height);
    info.bit_depth = if bytes == 1 { BitDepth::Eight } else { BitDepth::Sixteen };
    info.color_type = match fitted.depths.len() {
        1 => ColorType::Grayscale,
        2 => ColorType::GrayscaleAlpha,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    };
    info.icc_profile = fitted.icc_profile.map(Into::into);
    info.pixel_dims = fitted.metadata.resolution.map(|pixels| {
        let [xppu, yppu] = pixels.map(|it| it.round() as u32);
        PixelDimensions { xppu, yppu, unit: Unit::Meter }
    });
    info.exif_metadata = fitted.metadata.exif.take().map(Into::into);
    let mut encoder = Encoder::with_info(out, info)?;
    // Stronger compression would take many times as long as the decode.
    encoder.set_compression(Compression::Fast);
    if let Some(signs) = fitted.signs_to_record() {
        encoder.add_text_chunk(SIGNS_KEYWORD.to_owned(), signs)?;
    }
    let mut writer = encoder.write_header()?;
    if fitted.depths.iter().any(|depth| depth.bits != fitted.stored().bits) {
        let depths: Vec<u8> = fitted.depths.iter().map(|depth| depth.bits).collect();
        writer.write_chunk(png::chunk::sBIT, &depths)?;
    }
    if let Some(xmp) = &fitted.metadata.xmp {
        // Uncompressed, with no language and no translated keyword.
        writer.write_chunk(png::chunk::iTXt, &[XMP_KEYWORD, &[0; 4], xmp].concat())?;
    }
    let mut stream = writer.stream_writer_with_size(IDAT_BYTES)?;
    fitted.write_rows(&mut stream, bytes, ByteOrder::Big)?;
    stream.finish()?;
    Ok(writer.finish()?)
}
