//! Gathers a TIFF's strips or tiles into interleaved samples, whatever they mean.

use std::io::{self, Cursor};

use htscope::{Error, Result};
use tiff::TiffError;
use tiff::decoder::{Decoder, Limits};

use super::SAVE_PLAINLY;
use super::chunks::Chunk;
use super::compression::{ByteCoding, Compression, JpegFrame};
use super::directory::Directory;
use super::page::Page;
use crate::files::packing::{ByteOrder, pack};
use crate::files::read::damaged;
use crate::files::read::raster::{Raster, check_memory, unpack_bits};
use crate::memory;

/// A JPEG's samples are held as coefficients too, if it is progressive.
const JPEG_BYTES_PER_SAMPLE: u64 = 3;

pub fn read(mut file: Vec<u8>, page: &Page, max_memory: u64) -> Result<Raster> {
    let raster = Raster::blank(&page.shape, max_memory)?;
    let mut canvas = Canvas { raster, page, values: Vec::new(), native: Vec::new() };
    // A row is held in up to three forms, of which the widest has four bytes a sample.
    let row_samples = page.chunks.width as u64 * page.chunks.channels as u64;
    check_memory(canvas.row_bytes(page.chunks.width) as u64, max_memory)?;
    memory::check_available(row_samples.saturating_mul(8))?;
    match page.compression {
        Compression::Bytes(coding) => {
            undo_fill_order(&mut file, page);
            for chunk in page.chunks.present() {
                expand(&file, coding, &chunk, &mut canvas)?;
            }
        }
        Compression::Jpeg | Compression::Fax4 => decode_pictures(file, &mut canvas, max_memory)?,
    }
    Ok(canvas.raster)
}

/// It spoils the tags, so they must have been read.
fn undo_fill_order(file: &mut [u8], page: &Page) {
    if page.has_reversed_bits {
        file.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
    }
}

fn expand(file: &[u8], coding: ByteCoding, chunk: &Chunk, canvas: &mut Canvas) -> Result<()> {
    let rest = file.get(chunk.offset..).unwrap_or_default();
    // Without compression the geometry gives the length, and some writers state a wrong one.
    let stated = chunk.length.filter(|_| coding != ByteCoding::None);
    let whole = stated.and_then(|length| rest.get(..length));
    let cut_short = || Error::truncated(file.len(), "its samples");
    let mut row = vec![0; canvas.row_bytes(canvas.page.chunks.width)];
    let expected = row.len() as u64 * chunk.rows as u64;
    let mut expanded = match coding.expand(whole.unwrap_or(rest), expected) {
        Err(_) if stated.is_some() && whole.is_none() => return Err(cut_short()),
        outcome => outcome?,
    };
    for y in 0..chunk.rows {
        expanded.read_exact(&mut row).map_err(|error| match (whole, error.kind()) {
            (None, _) => cut_short(),
            (_, io::ErrorKind::UnexpectedEof) => {
                Error::corrupt(chunk.offset, "a strip or tile holds too few samples")
            }
            _ => Error::corrupt(chunk.offset, format_args!("in a strip or tile, {error}")),
        })?;
        canvas.put_row(chunk, y, &row);
    }
    Ok(())
}

/// For the compressions that code pictures and not bytes, which the `tiff` crate decodes.
fn decode_pictures(mut file: Vec<u8>, canvas: &mut Canvas, max_memory: u64) -> Result<()> {
    let (page, file_length) = (canvas.page, file.len());
    let failed = |error| translate(error, file_length);
    if page.compression == Compression::Fax4 && page.chunks.width > u16::MAX.into() {
        return Err(Error::unsupported("a Fax4 TIFF over 65535 pixels wide", SAVE_PLAINLY));
    }
    let tags = Directory::first(&file)?;
    tags.check_counts()?;
    tags.relabelling_as_grey()(&mut file);
    let mut decoder =
        Decoder::new(Cursor::new(file)).map_err(failed)?.with_limits(Limits::unlimited());
    undo_fill_order(decoder.inner().get_mut(), page);
    for chunk in page.chunks.present() {
        let row_bytes = canvas.row_bytes(chunk.columns);
        // In every plane but the first, the crate also gives a tile's rows below the picture.
        let length = decoder.image_chunk_buffer_layout(chunk.index as u32).map_err(failed)?.len;
        // It reads the tags itself. Where a damaged file repeats one, it can take the other.
        if length < row_bytes * chunk.rows {
            return Err(damaged("its tags disagree about its strips or tiles"));
        }
        check_memory(length as u64, max_memory)?;
        let mut rows = memory::zeroed(length)?;
        let mut frame = JpegFrame::default();
        if page.compression == Compression::Jpeg {
            let coded = decoder.inner().get_ref().get(chunk.offset..).unwrap_or_default();
            frame = JpegFrame::of(coded);
            let (samples, copied) = (frame.samples(), chunk.length.unwrap_or(0).min(coded.len()));
            check_memory(samples, max_memory)?;
            memory::check_available(JPEG_BYTES_PER_SAMPLE * samples + 2 * copied as u64)?;
        }
        let decoded = decoder.read_chunk_bytes(chunk.index as u32, &mut rows);
        decoded.map_err(|error| frame.refusal().unwrap_or_else(|| failed(error)))?;
        for (y, row) in rows.chunks(row_bytes).take(chunk.rows).enumerate() {
            canvas.put_row(&chunk, y, row);
        }
    }
    Ok(())
}

fn translate(error: TiffError, file_length: usize) -> Error {
    match error {
        TiffError::IoError(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Error::truncated(file_length, "its tags or samples")
        }
        TiffError::UnsupportedError(what) => {
            Error::unsupported(format_args!("a TIFF with {what}"), SAVE_PLAINLY)
        }
        other => damaged(other),
    }
}

/// The picture, as the chunks' rows fill it.
struct Canvas<'a> {
    raster: Raster,
    page: &'a Page,
    /// These two are kept from row to row, for their memory.
    values: Vec<i32>,
    native: Vec<u8>,
}

impl Canvas<'_> {
    /// The length of a stored row of this many pixels.
    fn row_bytes(&self, pixels: usize) -> usize {
        let bits = usize::from(self.page.shape.depths[0].bits);
        pixels.saturating_mul(self.page.chunks.channels * bits).div_ceil(8)
    }

    /// Takes row `y` of a chunk, as it is stored.
    fn put_row(&mut self, chunk: &Chunk, y: usize, stored: &[u8]) {
        let Page { shape, chunks, byte_order, is_differenced, .. } = self.page;
        let (bits, bytes) = (shape.depths[0].bits, shape.bytes_per_sample());
        let mut row = &stored[..self.row_bytes(chunk.columns)];
        let is_native = bits == 8 || bits == 16 && *byte_order == ByteOrder::NATIVE;
        if !is_native || *is_differenced {
            self.unpack(row, chunk.columns * chunks.channels);
            pack(&self.values, bytes, ByteOrder::NATIVE, &mut self.native);
            row = &self.native;
        }

        let pixel_bytes = shape.channels() * bytes;
        let first_pixel = (chunk.top + y) * shape.width as usize + chunk.left;
        let picture = self.raster.image.as_bytes_mut();
        let line = &mut picture[first_pixel * pixel_bytes..][..chunk.columns * pixel_bytes];
        if chunks.channels == shape.channels() {
            line.copy_from_slice(row);
        } else {
            for (pixel, sample) in line.chunks_mut(pixel_bytes).zip(row.chunks(bytes)) {
                pixel[chunk.first_channel * bytes..][..bytes].copy_from_slice(sample);
            }
        }
    }

    /// Sets `values` to the first `count` samples of a stored row.
    fn unpack(&mut self, row: &[u8], count: usize) {
        let Page { shape, chunks, byte_order, is_differenced, .. } = self.page;
        let (depth, values) = (shape.depths[0], &mut self.values);
        let pairs = row.as_chunks().0.iter();
        values.clear();
        match (depth.bits, byte_order) {
            (8, _) => values.extend(row.iter().map(|&byte| i32::from(byte))),
            (16, ByteOrder::Big) => {
                values.extend(pairs.map(|&it| i32::from(u16::from_be_bytes(it))))
            }
            (16, _) => values.extend(pairs.map(|&it| i32::from(u16::from_le_bytes(it)))),
            // Other depths are packed from the high bit down, in files of either byte order.
            _ => values.extend(unpack_bits(row, depth.bits, count)),
        }
        if *is_differenced {
            for index in chunks.channels..count {
                values[index] = (values[index] + values[index - chunks.channels]) & depth.span();
            }
        }
        if depth.signed {
            let spare_bits = 32 - depth.bits;
            values.iter_mut().for_each(|value| *value = *value << spare_bits >> spare_bits);
        }
    }
}
