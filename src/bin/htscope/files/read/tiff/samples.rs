//! Gathers a TIFF's strips or tiles into interleaved samples, whatever they mean.

use std::io::Cursor;

use htscope::{Error, Result};
use tiff::decoder::{Decoder, Limits};
use tiff::tags::CompressionMethod;

use super::directory::relabel_as_grey;
use super::page::Page;
use super::{SAVE_PLAINLY, translate};
use crate::files::packing::{ByteOrder, pack};
use crate::files::read::raster::{Raster, check_memory, unpack_bits};
use crate::files::read::sample_bytes;

pub fn read(mut file: Vec<u8>, page: &Page, max_memory: u64) -> Result<Raster> {
    check_compression(page)?;
    let file_length = file.len();
    let failed = |error| translate(error, file_length);
    relabel_as_grey(&mut file);
    let mut decoder =
        Decoder::new(Cursor::new(file)).map_err(failed)?.with_limits(Limits::unlimited());
    if page.has_reversed_bits {
        // The tags have been read, so only the samples matter now.
        decoder.inner().get_mut().iter_mut().for_each(|byte| *byte = byte.reverse_bits());
    }

    let shape = &page.shape;
    let (width, height, depth) = (shape.width as usize, shape.height as usize, shape.depths[0]);
    let (bits, bytes) = (usize::from(depth.bits), shape.bytes_per_sample());
    let chunk_channels = if page.is_planar { 1 } else { shape.channels() };
    let (chunk_width, chunk_height) = decoder.chunk_dimensions();
    let (chunk_width, chunk_height) = (chunk_width as usize, chunk_height as usize);
    let across = width.div_ceil(chunk_width);
    let per_plane = across * height.div_ceil(chunk_height);
    let mut raster = Raster::blank(shape, max_memory)?;
    let (mut buffer, mut values, mut unpacked) = (Vec::new(), Vec::new(), Vec::new());

    for (index, &(offset, length)) in page.chunks.iter().enumerate() {
        // A sparse file leaves out the chunks that are all zero.
        if (offset, length) == (0, 0) {
            continue;
        }
        let (plane, place) = (index / per_plane, index % per_plane);
        let (left, top) = (place % across * chunk_width, place / across * chunk_height);
        let columns = chunk_width.min(width - left);
        let (chunk, row_bytes) = if page.compression == CompressionMethod::None && bits % 8 != 0 {
            // The library does not know all such depths.
            let row_bytes = (chunk_width * chunk_channels * bits).div_ceil(8);
            let length = (row_bytes as u64).saturating_mul(chunk_height.min(height - top) as u64);
            (sample_bytes(decoder.inner().get_ref(), offset as usize, length)?, row_bytes)
        } else {
            let rows = decoder.chunk_data_dimensions(index as u32).1;
            let row_bytes = (columns * chunk_channels * bits).div_ceil(8);
            let needed = (row_bytes as u64).saturating_mul(rows.into());
            if needed > buffer.len() as u64 {
                check_memory(needed, max_memory)?;
                buffer = vec![0; needed as usize];
            }
            let chunk = &mut buffer[..needed as usize];
            decoder.read_chunk_bytes(index as u32, chunk).map_err(failed)?;
            (&*chunk, row_bytes)
        };

        let pixel_bytes = shape.channels() * bytes;
        let lines = raster.image.as_bytes_mut().chunks_mut(width * pixel_bytes).skip(top);
        for (line, mut row) in lines.zip(chunk.chunks(row_bytes)) {
            if bits % 8 != 0 {
                let spare = if depth.signed { 32 - bits } else { 0 };
                values.clear();
                let samples = unpack_bits(row, depth.bits, columns * chunk_channels);
                values.extend(samples.map(|sample| sample << spare >> spare));
                pack(&values, bytes, ByteOrder::NATIVE, &mut unpacked);
                row = &unpacked;
            }
            let line = &mut line[left * pixel_bytes..][..columns * pixel_bytes];
            if chunk_channels == shape.channels() {
                line.copy_from_slice(row);
            } else {
                for (pixel, sample) in line.chunks_mut(pixel_bytes).zip(row.chunks(bytes)) {
                    pixel[plane * bytes..][..bytes].copy_from_slice(sample);
                }
            }
        }
    }
    Ok(raster)
}

fn check_compression(page: &Page) -> Result<()> {
    use CompressionMethod as Method;
    let (bits, channels) = (page.shape.depths[0].bits, page.shape.channels());
    let name = match page.compression {
        Method::None => return Ok(()),
        Method::LZW | Method::Deflate | Method::OldDeflate | Method::PackBits
            if bits <= 8 || bits == 16 =>
        {
            return Ok(());
        }
        Method::ModernJPEG if bits == 8 => return Ok(()),
        Method::Fax4 if bits == 1 && channels == 1 => return Ok(()),
        Method::Unknown(code) => format!("method {code}"),
        known => format!("{known:?}"),
    };
    let what = format!("a TIFF of {bits}-bit samples compressed with {name}");
    Err(Error::unsupported(what, SAVE_PLAINLY))
}
