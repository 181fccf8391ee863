//! Gathers a TIFF's strips or tiles into interleaved samples, whatever they mean.

use std::borrow::Cow;
use std::io::{self, Cursor, Read, Seek, SeekFrom};

use htscope::{Error, Result};
use tiff::TiffError;
use tiff::decoder::{Decoder, Limits};
use tiff::tags::Predictor;

use super::SAVE_PLAINLY;
use super::chunks::Chunk;
use super::compression::{ByteCoding, Compression, JpegFrame};
use super::directory::Directory;
use super::page::Page;
use crate::files::packing::{ByteOrder, pack};
use crate::files::predictors::restore_floats;
use crate::files::read::damaged;
use crate::files::read::raster::{Raster, check_memory, unpack_bits};
use crate::files::read::windows::{Viewed, Window};
use crate::memory;

/// A JPEG's samples are held as coefficients too, if it is progressive.
const JPEG_BYTES_PER_SAMPLE: u64 = 3;

/// An uncompressed strip is looked at in pieces of this size, since it can be the whole file.
const PIECE_BYTES: usize = 4 << 20;

pub fn read(file: &mut dyn Viewed, page: &Page, window: Window, max_memory: u64) -> Result<Raster> {
    let raster = Raster::blank(
        &page.shape.clone().with_size(Some(window.size.map(|it| it as u32))),
        max_memory,
    )?;
    let mut canvas = Canvas { raster, window, page, values: Vec::new(), native: Vec::new() };
    // A row is held in up to three forms, of which the widest has four bytes a sample.
    let (row_samples, row_bytes) = (
        page.chunks.width as u64 * page.chunks.channels as u64,
        canvas.row_bytes(page.chunks.width),
    );
    check_memory(row_bytes as u64, max_memory)?;
    memory::check_available(row_samples.saturating_mul(8))?;
    let chunks = page.chunks.present().filter(|chunk| !chunk.rows_in(window).is_empty());
    match page.compression {
        Compression::Bytes(ByteCoding::None) => {
            for chunk in chunks {
                let (wanted, step) = (chunk.rows_in(window), (PIECE_BYTES / row_bytes).max(1));
                for first in wanted.clone().step_by(step) {
                    let (offset, rows) = (
                        chunk.offset.saturating_add(first.saturating_mul(row_bytes)),
                        step.min(wanted.end - first),
                    );
                    // The geometry gives the length, and some writers state a wrong one.
                    let piece =
                        Chunk { offset, top: chunk.top + first, rows, length: None, ..chunk };
                    expand(file.bytes(rows * row_bytes)?, ByteCoding::None, &piece, &mut canvas)?;
                }
            }
        }
        Compression::Bytes(coding) => {
            for chunk in chunks {
                expand(file.bytes(chunk.length.unwrap_or(0))?, coding, &chunk, &mut canvas)?;
            }
        }
        Compression::Jpeg | Compression::Fax4 => {
            let length = page
                .chunks
                .present()
                .filter(|it| !it.rows_in(window).is_empty())
                .flat_map(|it| it.length)
                .fold(0, usize::saturating_add);
            decode_pictures(file.bytes(length)?, chunks, &mut canvas, max_memory)?;
        }
    }
    Ok(canvas.raster)
}

fn expand(file: &[u8], coding: ByteCoding, chunk: &Chunk, canvas: &mut Canvas) -> Result<()> {
    let rest = file.get(chunk.offset..).unwrap_or_default();
    let whole = chunk.length.and_then(|length| rest.get(..length));
    let cut_short = || Error::truncated(file.len(), "its samples");
    let mut row = vec![0; canvas.row_bytes(canvas.page.chunks.width)];
    let expected = row.len() as u64 * chunk.rows as u64;
    let mut stored = Cow::Borrowed(whole.unwrap_or(rest));
    if canvas.page.has_reversed_bits {
        let length = if coding == ByteCoding::None {
            stored.len().min(expected as usize)
        } else {
            stored.len()
        };
        stored = memory::collected(stored[..length].iter().map(|byte| byte.reverse_bits()))?.into();
    }
    let mut expanded = match coding.expand(&stored, expected) {
        Err(_) if chunk.length.is_some() && whole.is_none() => return Err(cut_short()),
        outcome => outcome?,
    };
    for y in 0..chunk.rows_in(canvas.window).end {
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

/// Reads JPEG or Fax4 chunks. These methods code pictures and not bytes, and the `tiff` crate decodes
/// them.
fn decode_pictures(
    file: &[u8],
    chunks: impl Iterator<Item = Chunk>,
    canvas: &mut Canvas,
    max_memory: u64,
) -> Result<()> {
    let (page, failed) = (canvas.page, |error| translate(error, file.len()));
    if page.compression == Compression::Fax4 && page.chunks.width > u16::MAX.into() {
        return Err(Error::unsupported("a Fax4 TIFF over 65535 pixels wide", SAVE_PLAINLY));
    }
    let tags = Directory::first(file)?;
    tags.check_counts()?;
    let edited =
        Edited { file: Cursor::new(file), edit: tags.relabelling_as_grey(), reverses_bits: false };
    let mut decoder = Decoder::new(edited).map_err(failed)?.with_limits(Limits::unlimited());
    // Set only now, because reversing the bits earlier would have garbled the tags.
    decoder.inner().reverses_bits = page.has_reversed_bits;
    for chunk in chunks {
        let row_bytes = canvas.row_bytes(chunk.columns);
        // In every plane but the first, the crate also gives a tile's rows below the picture.
        let length = decoder.image_chunk_buffer_layout(chunk.index as u32).map_err(failed)?.len;
        // The crate reads the tags itself. If a damaged file has a tag twice, it may use the other copy
        // than we did.
        if length < row_bytes * chunk.rows {
            return Err(damaged("its tags disagree about its strips or tiles"));
        }
        check_memory(length as u64, max_memory)?;
        let mut rows = memory::zeroed(length)?;
        let mut frame = JpegFrame::default();
        if page.compression == Compression::Jpeg {
            let coded = file.get(chunk.offset..).unwrap_or_default();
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

/// A file as the `tiff` crate is to see it.
struct Edited<'a> {
    file: Cursor<&'a [u8]>,
    /// An offset in the file, and the bytes that replace the file's own from there on.
    edit: (usize, Vec<u8>),
    reverses_bits: bool,
}

impl Read for Edited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (start, count) = (self.file.position() as usize, self.file.read(buffer)?);
        for (place, &byte) in (self.edit.0..).zip(&self.edit.1) {
            if let Some(own) = place.checked_sub(start).and_then(|it| buffer[..count].get_mut(it)) {
                *own = byte;
            }
        }
        if self.reverses_bits {
            buffer[..count].iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        Ok(count)
    }
}

impl Seek for Edited<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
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

/// A window of the picture, as the chunks' rows fill it.
struct Canvas<'a> {
    raster: Raster,
    window: Window,
    page: &'a Page,
    /// `values` and `native` are scratch buffers, which are reused from row to row.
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
        if !chunk.rows_in(self.window).contains(&y) {
            return;
        }
        let Page { shape, chunks, byte_order, predictor, .. } = self.page;
        let (bits, bytes) = (shape.depths[0].bits, shape.bytes_per_sample());
        let mut row = &stored[..self.row_bytes(chunk.columns)];
        let is_native = bits == 8 || matches!(bits, 16 | 32) && *byte_order == ByteOrder::NATIVE;
        if *predictor == Predictor::FloatingPoint {
            // This predictor reorders the bytes of the whole stored row, including the part of a tile
            // that is outside the picture.
            restore_floats(stored, chunks.channels, bytes, &mut self.native);
            row = &self.native;
        } else if !is_native || *predictor == Predictor::Horizontal {
            self.unpack(row, chunk.columns * chunks.channels);
            pack(&self.values, bytes, ByteOrder::NATIVE, &mut self.native);
            row = &self.native;
        }

        let pixel_bytes = shape.channels() * bytes;
        let Window { corner: [left, top], size: [width, _] } = self.window;
        let columns = chunk.left.max(left)..(chunk.left + chunk.columns).min(left + width);
        let row = &row[(columns.start - chunk.left) * chunks.channels * bytes..]
            [..columns.len() * chunks.channels * bytes];
        let first_pixel = (chunk.top + y - top) * width + columns.start - left;
        let picture = self.raster.image.as_bytes_mut();
        let line = &mut picture[first_pixel * pixel_bytes..][..columns.len() * pixel_bytes];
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
        let Page { shape, chunks, byte_order, predictor, .. } = self.page;
        let (depth, values) = (shape.depths[0], &mut self.values);
        let pairs = row.as_chunks().0.iter();
        values.clear();
        match (depth.bits, byte_order) {
            (8, _) => values.extend(row.iter().map(|&byte| i32::from(byte))),
            (16, ByteOrder::Big) => {
                values.extend(pairs.map(|&it| i32::from(u16::from_be_bytes(it))))
            }
            (16, _) => values.extend(pairs.map(|&it| i32::from(u16::from_le_bytes(it)))),
            (24, ByteOrder::Little) => values.extend(
                row.as_chunks().0.iter().map(|&[a, b, c]| i32::from_le_bytes([a, b, c, 0])),
            ),
            (32, ByteOrder::Little) => {
                values.extend(row.as_chunks().0.iter().map(|&it| i32::from_le_bytes(it)))
            }
            // Other depths are packed from the high bit down, in files of either byte order.
            _ => values.extend(unpack_bits(row, depth.bits, count)),
        }
        if *predictor == Predictor::Horizontal {
            for index in chunks.channels..count {
                values[index] =
                    values[index].wrapping_add(values[index - chunks.channels]) & depth.span();
            }
        }
        if depth.signed {
            let spare_bits = 32 - depth.bits;
            values.iter_mut().for_each(|value| *value = *value << spare_bits >> spare_bits);
        }
    }
}
