//! PNG: samples scaled to 8 or 16 bits, with their true depth in sBIT.

use std::io::{self, Write};

use htscope::{ColourSpace, Depth, Result};
use png::{BitDepth, ColorType, Compression, Encoder, Info};

use super::fitted::Fitted;
use super::packing::{ByteOrder, bytes_for};

/// The tEXt keyword under which the signs are recorded.
pub const SIGNS_KEYWORD: &str = "htscope:signs";
const IDAT_BYTES: usize = 1 << 16;

pub fn fit(fitted: &mut Fitted) -> Result<()> {
    let is_grey_or_rgb =
        matches!(fitted.picture.colour_space(), ColourSpace::Grey | ColourSpace::Rgb);
    if !is_grey_or_rgb || fitted.other_channel_count() > 0 {
        return Err(fitted.refusal("PNG"));
    }
    fitted.picture.straighten_alpha();
    fitted.store_as(Depth::new(fitted.deepest().next_multiple_of(8), false));
    Ok(())
}

pub fn write(out: &mut impl Write, fitted: &Fitted) -> io::Result<()> {
    let bytes = bytes_for(fitted.deepest());
    let mut info = Info::with_size(fitted.width, fitted.height);
    info.bit_depth = if bytes == 1 { BitDepth::Eight } else { BitDepth::Sixteen };
    info.color_type = match fitted.depths.len() {
        1 => ColorType::Grayscale,
        2 => ColorType::GrayscaleAlpha,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    };
    info.icc_profile = fitted.picture.icc_profile().map(Into::into);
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
    let mut stream = writer.stream_writer_with_size(IDAT_BYTES)?;
    fitted.write_rows(&mut stream, bytes, ByteOrder::Big)?;
    stream.finish()?;
    Ok(writer.finish()?)
}
