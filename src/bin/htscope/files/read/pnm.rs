//! Netpbm's formats, P1 to P7.

use htscope::{Error, Result};

use super::raster::{Raster, Shape, apply_signs, unpack_bits};
use super::windows::PlainRows;
use super::words::Words;
use super::{cmyk, damaged, sample_bytes, several_images};
use crate::files::packing::ByteOrder;
use crate::files::pnm::SIGNS_COMMENT;
use crate::files::{Notice, metadata_notice};

const MAGIC_BYTES: usize = 2;

struct Header<'a> {
    shape: Shape,
    maxval: u64,
    /// The digit after the `P`.
    kind: u8,
    tuple_type: &'a [u8],
    /// The reader, positioned just after the header's last word.
    words: Words<'a>,
}

pub fn has_signature(start: &[u8]) -> bool {
    matches!(start, [b'P', b'1'..=b'7', next, ..] if next.is_ascii_whitespace() || *next == b'#')
}

pub fn shape(file: &[u8]) -> Result<Shape> {
    Ok(header(file)?.shape)
}

pub fn plain_rows(file: &[u8]) -> Result<Option<PlainRows>> {
    let Header { shape, kind, words, .. } = header(file)?;
    let pixel_bytes = shape.channels() * shape.bytes_per_sample();
    Ok((kind > 4)
        .then(|| PlainRows { start: words.start_of_samples(shape.byte_len()), pixel_bytes }))
}

/// The length of a file of binary samples, from its first bytes.
pub fn file_length(start: &[u8]) -> Option<usize> {
    let Header { shape, kind, words, .. } = header(start).ok()?;
    let samples = match kind {
        ..=3 => return None,
        4 => bitmap_bytes(&shape),
        _ => shape.byte_len(),
    };
    words.start_of_samples(samples).checked_add(samples.try_into().ok()?)
}

fn bitmap_bytes(shape: &Shape) -> u64 {
    u64::from(shape.width.div_ceil(8)) * u64::from(shape.height)
}

pub fn read(file: Vec<u8>, size: Option<[u32; 2]>, max_memory: u64) -> Result<Raster> {
    let Header { shape, maxval, kind, tuple_type, words } = header(&file)?;
    let shape = shape.with_size(size);
    let mut depths = shape.depths.clone();
    let mut lines = file[..words.position].split(|&byte| byte == b'\n');
    if let Some(signs) = lines.clone().find_map(|line| line.strip_prefix(SIGNS_COMMENT.as_bytes()))
    {
        apply_signs(&mut depths, signs.trim_ascii());
    }

    let is_comment =
        |line: &[u8]| line.contains(&b'#') && !line.starts_with(SIGNS_COMMENT.as_bytes());
    let mut notices =
        Vec::from_iter(lines.any(is_comment).then(|| metadata_notice(&["comments"])).flatten());
    let tuple_type = tuple_type.to_vec();

    let mut raster = if kind <= 4 {
        let (raster, end) = match kind {
            4 => read_bitmap(&file, words, &shape, max_memory)?,
            _ => read_plain(words, &shape, kind == 1, maxval, max_memory)?,
        };
        notices.extend(notice_of_rest(&file, end)?);
        raster
    } else {
        let start = words.start_of_samples(shape.byte_len());
        let length = sample_bytes(&file, start, shape.byte_len())?.len();
        notices.extend(notice_of_rest(&file, start + length)?);
        Raster::in_file(&shape, file, start, ByteOrder::Big)?
    };
    raster.notices = notices;
    if !raster.all_within(0, maxval as i32) {
        return Err(over_maxval(maxval));
    }
    if !(maxval + 1).is_power_of_two() {
        raster
            .notices
            .push("the samples are kept as they are, but the maxval grows to 2^depth - 1".into());
    }
    if !tuple_type.is_empty() {
        raster.has_alpha &= tuple_type.ends_with(b"_ALPHA");
        raster.is_grey = tuple_type.starts_with(b"GRAYSCALE");
    }
    raster.unscaled(depths, max_memory)
}

/// A notice about any bytes after the last sample. Fails if they are another image.
fn notice_of_rest(file: &[u8], end: usize) -> Result<Option<Notice>> {
    let mut rest = Words::new(file, end);
    if rest.peek().is_none() {
        return Ok(None);
    }
    if has_signature(&file[rest.position..]) {
        return Err(several_images("a PNM file of several images"));
    }
    Ok(super::notice_of_rest(&file[rest.position..]))
}

fn header(file: &[u8]) -> Result<Header<'_>> {
    let (kind, mut words) = (file[1] - b'0', Words::new(file, MAGIC_BYTES));
    let (mut size, mut maxval, mut tuple_type) = ([0; 3], 0, &b""[..]);
    if kind == 7 {
        loop {
            match words.word() {
                b"WIDTH" => size[0] = words.number("the width")?,
                b"HEIGHT" => size[1] = words.number("the height")?,
                b"DEPTH" => size[2] = words.number("the depth")?,
                b"MAXVAL" => maxval = words.number("the maxval")?,
                b"TUPLTYPE" => tuple_type = words.rest_of_line().trim_ascii(),
                b"ENDHDR" => break,
                _ if words.peek().is_none() => {
                    return Err(Error::truncated(file.len(), "its header"));
                }
                _ => return Err(Error::corrupt(words.position, "an unknown line in its header")),
            }
        }
    } else {
        let channels = if matches!(kind, 3 | 6) { 3 } else { 1 };
        size = [words.number("the width")?, words.number("the height")?, channels];
        maxval = if matches!(kind, 1 | 4) { 1 } else { words.number("the maxval")? };
    }
    if tuple_type.starts_with(b"CMYK") {
        return Err(cmyk());
    }
    if maxval > u16::MAX.into() {
        return Err(Error::unsupported(
            "a PNM file with a maxval over 65535",
            "save the picture as TIFF or NPY",
        ));
    }
    let shape = Shape::new(size, (u64::BITS - maxval.leading_zeros()).into(), false)?;
    Ok(Header { shape, maxval, kind, tuple_type, words })
}

/// Reads samples that are written as text (P1 to P3). Like `read_bitmap`, it also returns where they
/// end.
fn read_plain(
    mut words: Words,
    shape: &Shape,
    is_bitmap: bool,
    maxval: u64,
    max_memory: u64,
) -> Result<(Raster, usize)> {
    let mut raster = Raster::blank(shape, max_memory)?;
    let mut next = || match words.digits(if is_bitmap { 1 } else { usize::MAX }, "a sample")? {
        sample if sample > maxval => Err(over_maxval(maxval)),
        // In a bitmap, 1 is black.
        sample => Ok(sample as i32 ^ i32::from(is_bitmap)),
    };
    let mut outcome = Ok(());
    raster.fill(std::iter::from_fn(|| next().map_err(|error| outcome = Err(error)).ok()));
    outcome.map(|()| (raster, words.position))
}

fn read_bitmap(
    file: &[u8],
    words: Words,
    shape: &Shape,
    max_memory: u64,
) -> Result<(Raster, usize)> {
    let (row_bytes, length) = (shape.width.div_ceil(8), bitmap_bytes(shape));
    let start = words.start_of_samples(length);
    let bytes = sample_bytes(file, start, length)?;
    let mut raster = Raster::blank(shape, max_memory)?;
    let rows = bytes.chunks(row_bytes as usize);
    raster.fill(rows.flat_map(|row| unpack_bits(row, 1, shape.width as usize)).map(|bit| bit ^ 1));
    Ok((raster, start + bytes.len()))
}

fn over_maxval(maxval: u64) -> Error {
    damaged(format_args!("a sample is over the maxval of {maxval}"))
}
