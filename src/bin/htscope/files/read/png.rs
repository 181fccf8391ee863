//! PNG. A palette becomes RGB, and a transparent colour becomes an alpha channel.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Seek};
use std::path::Path;

use htscope::{Depth, Error, ErrorKind, Result};
use png::{ColorType, Decoder, DecodingError, Limits, Reader, Transformations};

use super::raster::{Raster, Shape, apply_signs, unpack_bits};
use super::windows::only_whole;
use super::{damaged, notice_of_rest, png_chunks, several_images};
use crate::files::io_error;
use crate::files::packing::ByteOrder;
use crate::memory;

/// The memory limit for the decoder's own rows and the chunks that it holds.
const DECODER_BYTES: usize = 256 << 20;
/// About how many rows the decoder holds at once.
const DECODER_ROWS: u64 = 8;

/// A picture whose rows are read from the top down.
pub struct Rows<R: BufRead + Seek> {
    reader: Reader<R>,
    shape: Shape,
    file_length: usize,
    /// The file's chunks without the image data. Empty if the whole file is in memory.
    chunks: Vec<u8>,
}

pub fn has_signature(start: &[u8]) -> bool {
    start.starts_with(b"\x89PNG")
}

pub fn shape(file: &[u8]) -> Result<Shape> {
    Ok(Rows::new(|| Ok(Cursor::new(file)), file.len())?.shape)
}

pub fn read(file: Vec<u8>, _: Option<[u32; 2]>, max_memory: u64) -> Result<Raster> {
    let mut rows = Rows::new(|| Ok(Cursor::new(&file[..])), file.len())?;
    let mut raster = rows.fill(rows.shape.height, max_memory, |reader, bytes, _| {
        reader.next_frame(bytes).map(drop)
    })?;
    let depths = rows.describe(&file, &mut raster, max_memory)?;
    raster.notices.extend(notice_of_rest(png_chunks::rest(&file)));
    // Undoing the scaling makes a second picture, so the file is freed first to make room.
    drop(rows);
    drop(file);
    raster.unscaled(depths, max_memory)
}

impl Rows<BufReader<File>> {
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |error| io_error("cannot read the file", error);
        let open = || File::open(path).map(BufReader::new).map_err(unreadable);
        let rows = Self::new(open, path.metadata().map_err(unreadable)?.len() as usize)?;
        if rows.reader.info().interlaced {
            return Err(only_whole("an interlaced PNG"));
        }
        Ok(Self {
            chunks: png_chunks::without_image_data(open()?, DECODER_BYTES).map_err(unreadable)?,
            ..rows
        })
    }

    /// Reads the next `count` rows.
    pub fn read(&mut self, count: u32, max_memory: u64) -> Result<Raster> {
        let mut raster = self.fill(count, max_memory, |reader, bytes, row_bytes| {
            bytes.chunks_mut(row_bytes).try_for_each(|row| reader.read_row(row).map(drop))
        })?;
        let depths = self.describe(&self.chunks, &mut raster, max_memory)?;
        raster.unscaled(depths, max_memory)
    }
}

impl<R: BufRead + Seek> Rows<R> {
    fn new(open: impl Fn() -> Result<R>, file_length: usize) -> Result<Self> {
        // The decoder allocates its tables and buffers as it starts.
        memory::check_available(0)?;
        let with = |transformations| {
            let mut decoder = Decoder::new_with_limits(open()?, Limits { bytes: DECODER_BYTES });
            decoder.set_transformations(transformations);
            // The decoder would silently drop an ICC profile that is too large for it, so `png_chunks`
            // reads the profile and the text chunks instead.
            decoder.set_ignore_iccp_chunk(true);
            decoder.set_ignore_text_chunk(true);
            decoder.read_info().map_err(|error| translate(error, file_length))
        };
        // Expanding would also scale plain grey of under 8 bits, whose depth is worth keeping.
        let mut reader = with(Transformations::IDENTITY)?;
        if reader.info().color_type == ColorType::Indexed || reader.info().trns.is_some() {
            reader = with(Transformations::EXPAND)?;
        }
        let info = reader.info();
        // If the default image has no frame control chunk, it is a further picture beside the
        // animation's frames.
        let still_pictures = u32::from(info.frame_control.is_none());
        if info.animation_control.is_some_and(|control| control.num_frames > 1 - still_pictures) {
            return Err(several_images("an animated PNG"));
        }
        let (colour, depth) = reader.output_color_type();
        let size = [info.width.into(), info.height.into(), colour.samples() as u64];
        let shape = Shape::new(size, depth as u64, false)?;
        Ok(Self { reader, shape, file_length, chunks: Vec::new() })
    }

    /// Makes a raster of `height` rows. `decode` is given a buffer to fill with those rows as PNG stores
    /// them, and the length of one row.
    fn fill(
        &mut self,
        height: u32,
        max_memory: u64,
        decode: impl FnOnce(&mut Reader<R>, &mut [u8], usize) -> std::result::Result<(), DecodingError>,
    ) -> Result<Raster> {
        let (shape, failed) =
            (Shape { height, ..self.shape.clone() }, |error| translate(error, self.file_length));
        let mut raster = Raster::blank(&shape, max_memory)?;
        let (bits, width) = (shape.depths[0].bits, shape.width as usize);
        let row_bytes = (width * shape.channels() * usize::from(bits)).div_ceil(8);
        memory::check_available(DECODER_ROWS * row_bytes as u64)?;
        if bits >= 8 {
            decode(&mut self.reader, raster.image.as_bytes_mut(), row_bytes).map_err(failed)?;
            raster.make_native(ByteOrder::Big);
        } else {
            let mut packed = memory::zeroed(row_bytes * height as usize)?;
            decode(&mut self.reader, &mut packed, row_bytes).map_err(failed)?;
            raster.fill(packed.chunks(row_bytes).flat_map(|row| unpack_bits(row, bits, width)));
        }
        Ok(raster)
    }

    /// Adds the chunks' profile and metadata to `raster`, and returns the depths and signs that they
    /// record.
    fn describe(&self, chunks: &[u8], raster: &mut Raster, max_memory: u64) -> Result<Vec<Depth>> {
        let mut depths = self.shape.depths.clone();
        png_chunks::describe(chunks, raster, max_memory)?;
        if let Some(significant) =
            self.reader.info().sbit.as_deref().filter(|list| list.len() == depths.len())
        {
            for (depth, &bits) in depths.iter_mut().zip(significant) {
                depth.bits = bits.clamp(1, depth.bits);
            }
        }
        if let Some(signs) = png_chunks::signs(chunks) {
            apply_signs(&mut depths, signs);
        }
        Ok(depths)
    }
}

fn translate(error: DecodingError, file_length: usize) -> Error {
    match error {
        DecodingError::IoError(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Error::truncated(file_length, "a chunk")
        }
        DecodingError::LimitsExceeded => {
            let cause = "a row or a chunk of the PNG is too large to read";
            Error::new(ErrorKind::Limit, cause, "if the file is not damaged, save it as TIFF")
        }
        other => damaged(other.to_string().trim_end_matches('.')),
    }
}
