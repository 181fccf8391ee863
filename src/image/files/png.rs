//! PNG: samples scaled to 8 or 16 bits, with their true depth in sBIT.

use std::io::{self, Write};

use png::{BitDepth, ColorType, Compression, Encoder, Info};

use super::Picture;
use super::channels::Depth;
use super::packing::{ByteOrder, bytes_for};
use crate::error::Result;
use crate::image::colour::ColourSpace;

/// The tEXt keyword under which the signs are recorded.
pub const SIGNS_KEYWORD: &str = "htscope:signs";
const IDAT_BYTES: usize = 1 << 16;

pub fn fit(picture: &mut Picture) -> Result<()> {
    let is_grey_or_rgb = matches!(picture.space, ColourSpace::Grey | ColourSpace::Rgb);
    if !is_grey_or_rgb || picture.other_channel_count() > 0 {
        return Err(picture.refusal("PNG"));
    }
    picture.straighten_alpha();
    picture.store_as(Depth { bits: picture.deepest().next_multiple_of(8), signed: false });
    Ok(())
}

pub fn write(out: &mut impl Write, picture: &Picture) -> io::Result<()> {
    let bytes = bytes_for(picture.deepest());
    let mut info = Info::with_size(picture.width, picture.height);
    info.bit_depth = if bytes == 1 { BitDepth::Eight } else { BitDepth::Sixteen };
    info.color_type = match picture.channels.len() {
        1 => ColorType::Grayscale,
        2 => ColorType::GrayscaleAlpha,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    };
    info.icc_profile = picture.icc_profile.map(Into::into);
    let mut encoder = Encoder::with_info(out, info)?;
    // Stronger compression would take many times as long as the decode.
    encoder.set_compression(Compression::Fast);
    if let Some(signs) = picture.signs_to_record() {
        encoder.add_text_chunk(SIGNS_KEYWORD.to_owned(), signs)?;
    }
    let mut writer = encoder.write_header()?;
    if picture.channels.iter().any(|channel| channel.depth.bits != channel.stored.bits) {
        let depths: Vec<u8> = picture.channels.iter().map(|channel| channel.depth.bits).collect();
        writer.write_chunk(png::chunk::sBIT, &depths)?;
    }
    let mut stream = writer.stream_writer_with_size(IDAT_BYTES)?;
    picture.write_rows(&mut stream, bytes, ByteOrder::Big)?;
    stream.finish()?;
    Ok(writer.finish()?)
}
