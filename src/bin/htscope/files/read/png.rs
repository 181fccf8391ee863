//! PNG. A palette becomes RGB, and a transparent colour becomes an alpha channel.

use std::io::{self, Cursor};

use htscope::{Error, ErrorKind, Result};
use png::{ColorType, Decoder, DecodingError, Limits, Reader, Transformations};

use super::raster::{Raster, Shape, apply_signs, unpack_bits};
use super::{damaged, png_chunks, several_images};
use crate::files::packing::ByteOrder;
use crate::memory;

/// For the decoder's own rows and the chunks that it holds.
const DECODER_BYTES: usize = 256 << 20;
/// About how many rows the decoder holds at once.
const DECODER_ROWS: u64 = 8;

pub fn shape(file: &[u8]) -> Result<Shape> {
    Ok(open(file)?.1)
}

pub fn read(file: Vec<u8>, max_memory: u64) -> Result<Raster> {
    let (mut reader, shape) = open(&file)?;
    let failed = |error| translate(error, &file);
    let mut raster = Raster::blank(&shape, max_memory)?;
    let (bits, width) = (shape.depths[0].bits, shape.width as usize);
    let row_bytes = (width * shape.channels() * usize::from(bits)).div_ceil(8);
    memory::check_available(DECODER_ROWS * row_bytes as u64)?;
    if bits >= 8 {
        reader.next_frame(raster.image.as_bytes_mut()).map_err(failed)?;
        raster.make_native(ByteOrder::Big);
    } else {
        let mut packed = memory::zeroed(row_bytes * shape.height as usize)?;
        reader.next_frame(&mut packed).map_err(failed)?;
        raster.fill(packed.chunks(row_bytes).flat_map(|row| unpack_bits(row, bits, width)));
    }

    let (info, mut depths) = (reader.info(), shape.depths);
    png_chunks::describe(&file, &mut raster, max_memory)?;
    if let Some(significant) = info.sbit.as_deref().filter(|list| list.len() == depths.len()) {
        for (depth, &bits) in depths.iter_mut().zip(significant) {
            depth.bits = bits.clamp(1, depth.bits);
        }
    }
    if let Some(signs) = png_chunks::signs(&file) {
        apply_signs(&mut depths, signs);
    }
    // Undoing the scaling makes a second picture, for which the file can make room.
    drop(reader);
    drop(file);
    raster.unscaled(depths, max_memory)
}

fn open(file: &[u8]) -> Result<(Reader<Cursor<&[u8]>>, Shape)> {
    // The decoder allocates its tables and buffers as it starts.
    memory::check_available(0)?;
    let with = |transformations| {
        let mut decoder =
            Decoder::new_with_limits(Cursor::new(file), Limits { bytes: DECODER_BYTES });
        decoder.set_transformations(transformations);
        // It would drop a profile that it cannot hold without a word, so these are read apart.
        decoder.set_ignore_iccp_chunk(true);
        decoder.set_ignore_text_chunk(true);
        decoder.read_info().map_err(|error| translate(error, file))
    };
    // Expanding would also scale plain grey of under 8 bits, whose depth is worth keeping.
    let mut reader = with(Transformations::IDENTITY)?;
    if reader.info().color_type == ColorType::Indexed || reader.info().trns.is_some() {
        reader = with(Transformations::EXPAND)?;
    }
    let info = reader.info();
    // Without a frame control of its own, the still picture comes on top of the frames.
    let still_pictures = u32::from(info.frame_control.is_none());
    if info.animation_control.is_some_and(|control| control.num_frames > 1 - still_pictures) {
        return Err(several_images("an animated PNG"));
    }
    let (colour, depth) = reader.output_color_type();
    let size = [info.width.into(), info.height.into(), colour.samples() as u64];
    let shape = Shape::new(size, depth as u64, false)?;
    Ok((reader, shape))
}

fn translate(error: DecodingError, file: &[u8]) -> Error {
    match error {
        DecodingError::IoError(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Error::truncated(file.len(), "a chunk")
        }
        DecodingError::LimitsExceeded => {
            let cause = "a row or a chunk of the PNG is too large to read";
            Error::new(ErrorKind::Limit, cause, "if the file is not damaged, save it as TIFF")
        }
        other => damaged(other.to_string().trim_end_matches('.')),
    }
}
