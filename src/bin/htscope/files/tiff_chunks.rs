//! Cuts a picture's rows into a TIFF's strips or tiles, and compresses them.

use std::io::{self, Seek, Write};

use clap::ValueEnum;
use rayon::ThreadPool;
use rayon::prelude::*;
use tiff::TiffResult;
use tiff::encoder::{DirectoryEncoder, TiffKind};
use tiff::tags::{CompressionMethod, PlanarConfiguration, Predictor, Tag};

use super::fitted::Fitted;
use super::packing::{ByteOrder, bytes_for};
use super::predictors;
use super::tags::pad_to_word;

const STRIP_BYTES: u64 = 1 << 16;
/// This many strips are compressed in parallel.
const STRIPS_AT_ONCE: usize = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum TiffCompression {
    #[default]
    None,
    Lzw,
    Deflate,
}

/// How a TIFF's samples are stored.
#[derive(Default)]
pub struct TiffLayout {
    pub tile: Option<[u32; 2]>,
    pub compression: TiffCompression,
    /// The threads that compress the strips or tiles.
    pub pool: Option<ThreadPool>,
}

/// The size of strips or tiles, in bytes and rows.
#[derive(Clone, Copy)]
struct Cut {
    row_bytes: usize,
    rows: usize,
    pixel_bytes: usize,
    sample_bytes: usize,
    has_floats: bool,
}

impl TiffLayout {
    /// The memory that writing takes: the rows that wait to be cut up, and the strips or tiles made from
    /// them.
    pub fn memory(&self, fitted: &Fitted) -> u64 {
        let rows = self.tile.map_or(0, |[_, height]| height.into());
        2 * rows * self.padded(fitted)[0]
            + 2 * STRIP_BYTES * STRIPS_AT_ONCE as u64 * u64::from(self.pool.is_some())
    }

    /// An upper bound on the bytes that the samples take in the file. LZW makes noise longer by up to a
    /// half.
    pub fn most_bytes(&self, fitted: &Fitted) -> u64 {
        let [row_bytes, rows] = self.padded(fitted);
        row_bytes
            .saturating_mul(rows)
            .saturating_mul(if self.compression == TiffCompression::None { 2 } else { 3 })
            / 2
    }

    /// The bytes of a row and the number of rows, with the picture padded to whole tiles.
    fn padded(&self, fitted: &Fitted) -> [u64; 2] {
        let [width, height] = self.tile.unwrap_or([1, 1]).map(u64::from);
        let pixel_bytes = fitted.row_bytes() / u64::from(fitted.width);
        [
            u64::from(fitted.width).next_multiple_of(width) * pixel_bytes,
            u64::from(fitted.height).next_multiple_of(height),
        ]
    }

    pub fn write<K: TiffKind>(
        &self,
        directory: &mut DirectoryEncoder<impl Write + Seek, K>,
        fitted: &mut Fitted,
    ) -> TiffResult<()> {
        let (line, height) = (fitted.row_bytes() as usize, fitted.height as usize);
        let (sample_bytes, pixel_bytes) =
            (bytes_for(fitted.deepest()), line / fitted.width as usize);
        let has_floats = fitted.depths[0].float;
        let cut = match self.tile {
            Some([width, rows]) => Cut {
                row_bytes: width as usize * pixel_bytes,
                rows: rows as usize,
                pixel_bytes,
                sample_bytes,
                has_floats,
            },
            None => Cut {
                row_bytes: line,
                rows: (STRIP_BYTES as usize / line).clamp(1, height),
                pixel_bytes,
                sample_bytes,
                has_floats,
            },
        };
        let at_once = if self.tile.is_none() && self.pool.is_some() {
            (STRIPS_AT_ONCE * STRIP_BYTES as usize / (cut.rows * line)).max(1)
        } else {
            1
        };
        let (mut offsets, mut lengths, mut waiting, mut rows_left) =
            (Vec::new(), Vec::new(), Vec::new(), height);
        let mut write = |chunk: &[u8]| {
            offsets.push(K::convert_offset(directory.write_data(chunk)?)?);
            lengths.push(K::convert_offset(chunk.len() as u64)?);
            TiffResult::Ok(())
        };
        fitted.for_each_row(sample_bytes, ByteOrder::NATIVE, |row| {
            waiting.extend_from_slice(row);
            rows_left -= 1;
            if waiting.len() == at_once * cut.rows * line || rows_left == 0 {
                match (self.tile, &self.pool) {
                    (None, None) => write(&waiting),
                    _ => self
                        .chunks_of(&waiting, line, cut)?
                        .iter()
                        .try_for_each(|chunk| write(chunk)),
                }
                .map_err(super::tiff::as_io_error)?;
                waiting.clear();
            }
            Ok(())
        })?;
        pad_to_word(directory)?;

        let method = match self.compression {
            TiffCompression::None => CompressionMethod::None,
            TiffCompression::Lzw => CompressionMethod::LZW,
            TiffCompression::Deflate => CompressionMethod::Deflate,
        };
        directory.write_tag(Tag::Compression, method.to_u16())?;
        if self.compression != TiffCompression::None {
            let predictor =
                if has_floats { Predictor::FloatingPoint } else { Predictor::Horizontal };
            directory.write_tag(Tag::Predictor, predictor.to_u16())?;
        }
        directory.write_tag(Tag::PlanarConfiguration, PlanarConfiguration::Chunky.to_u16())?;
        let [offsets_tag, lengths_tag] = if let Some([width, height]) = self.tile {
            directory.write_tag(Tag::TileWidth, width)?;
            directory.write_tag(Tag::TileLength, height)?;
            [Tag::TileOffsets, Tag::TileByteCounts]
        } else {
            directory.write_tag(Tag::RowsPerStrip, cut.rows as u32)?;
            [Tag::StripOffsets, Tag::StripByteCounts]
        };
        directory.write_tag(offsets_tag, K::convert_slice(&offsets))?;
        directory.write_tag(lengths_tag, K::convert_slice(&lengths))
    }

    /// Cuts `rows`, each of `line` bytes, into strips or tiles, and compresses them.
    fn chunks_of(&self, rows: &[u8], line: usize, cut: Cut) -> io::Result<Vec<Vec<u8>>> {
        let places = rows
            .chunks(cut.rows * line)
            .flat_map(|rows| (0..line).step_by(cut.row_bytes).map(move |left| (rows, left)));
        let (compression, is_tiled) = (self.compression, self.tile.is_some());
        let chunk = |(rows, left): (&[u8], usize)| {
            // A tile at an edge is padded to its full size, but the last strip is not.
            let mut chunk =
                vec![0; cut.row_bytes * if is_tiled { cut.rows } else { rows.len() / line }];
            for (to, from) in chunk.chunks_mut(cut.row_bytes).zip(rows.chunks(line)) {
                let length = cut.row_bytes.min(line - left);
                to[..length].copy_from_slice(&from[left..][..length]);
            }
            compressed(chunk, cut, compression)
        };
        let places = Vec::from_iter(places);
        match &self.pool {
            Some(pool) => pool.install(|| places.into_par_iter().map(chunk).collect()),
            None => places.into_iter().map(chunk).collect(),
        }
    }
}

fn compressed(mut chunk: Vec<u8>, cut: Cut, compression: TiffCompression) -> io::Result<Vec<u8>> {
    if compression == TiffCompression::None {
        return Ok(chunk);
    }
    let mut spare = Vec::new();
    for row in chunk.chunks_mut(cut.row_bytes) {
        let channels = cut.pixel_bytes / cut.sample_bytes;
        match cut.has_floats {
            true => predictors::difference_floats(row, channels, cut.sample_bytes, &mut spare),
            false => predictors::difference(row, channels, cut.sample_bytes, &mut spare),
        }
    }
    if compression == TiffCompression::Lzw {
        let mut encoder = weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
        return encoder.encode(&chunk).map_err(io::Error::other);
    }
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(3));
    encoder.write_all(&chunk).and_then(|()| encoder.finish())
}
