//! PGX: one component in each file.

use htscope::{Error, Layout, PixelFormat, Result};

use super::raster::{Raster, Shape};
use super::windows::PlainRows;
use super::words::Words;
use super::{notice_of_rest, sample_bytes};
use crate::files::packing::{ByteOrder, plane, write_plane};

const MAGIC_BYTES: usize = 2;

pub fn shape(file: &[u8]) -> Result<Shape> {
    Ok(header(file)?.0)
}

pub fn plain_rows(file: &[u8]) -> Result<Option<PlainRows>> {
    let (shape, _, words) = header(file)?;
    Ok(Some(PlainRows {
        start: words.start_of_samples(shape.byte_len()),
        pixel_bytes: shape.bytes_per_sample(),
    }))
}

pub fn read(file: Vec<u8>, size: Option<[u32; 2]>, max_memory: u64) -> Result<Raster> {
    let (shape, order, words) = header(&file)?;
    let shape = shape.with_size(size);
    let start = words.start_of_samples(shape.byte_len());
    let bytes = sample_bytes(&file, start, shape.byte_len())?;
    let mut raster = Raster::blank(&shape, max_memory)?;
    raster.copy_from(bytes, order);
    raster.check_range()?;
    raster.notices.extend(notice_of_rest(&file[start + bytes.len()..]));
    Ok(raster)
}

fn header(file: &[u8]) -> Result<(Shape, ByteOrder, Words<'_>)> {
    let mut words = Words::new(file, MAGIC_BYTES);
    let order = match words.word() {
        b"ML" => ByteOrder::Big,
        b"LM" => ByteOrder::Little,
        _ => return Err(Error::corrupt(MAGIC_BYTES, "its byte order is neither ML nor LM")),
    };
    let sign = words.peek().filter(|sign| matches!(sign, b'+' | b'-'));
    words.position += usize::from(sign.is_some());
    let bits = words.number("the depth")?;
    let size = [words.number("the width")?, words.number("the height")?, 1];
    Ok((Shape::new(size, bits, sign == Some(b'-'))?, order, words))
}

/// Joins single-component rasters into one planar image. The smaller ones are taken as subsampled.
pub fn join_components(parts: Vec<Raster>, max_memory: u64) -> Result<Raster> {
    let shapes: Vec<Shape> = parts.iter().map(Raster::shape).collect();
    let width = shapes.iter().map(|shape| shape.width).max().unwrap_or(0);
    let height = shapes.iter().map(|shape| shape.height).max().unwrap_or(0);
    let depths = shapes.iter().map(|shape| shape.depths[0]).collect();
    let mut format: PixelFormat = Shape { width, height, depths }.format(Layout::Planar);
    for (index, shape) in shapes.iter().enumerate() {
        let step = |whole: u32, part| (1..=u8::MAX).find(|&s| whole.div_ceil(s.into()) == part);
        let (Some(across), Some(down), 1) =
            (step(width, shape.width), step(height, shape.height), shape.channels())
        else {
            let (part_width, part_height) = (shape.width, shape.height);
            let cause = format!(
                "file {index} of the set, {part_width}x{part_height}, is not one component of a {width}x{height} image"
            );
            return Err(Error::invalid(cause, "name the files one by one, to encode each alone"));
        };
        format = format.subsampled(index, [across, down]);
    }

    let bytes = format.bytes_per_sample();
    let mut raster = Raster::with_format(format, max_memory)?;
    raster.notices.extend(parts.iter().flat_map(|part| part.notices.clone()));
    let mut rest = raster.image.as_bytes_mut();
    for part in parts {
        write_plane(&mut rest, plane(&part.image.into_image()?, 0), bytes, ByteOrder::NATIVE)
            .expect("the image has room for each of its components");
    }
    Ok(raster)
}
