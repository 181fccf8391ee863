//! NumPy arrays, shaped (height, width) or (height, width, channels).

use htscope::{Depth, Error, Result};

use super::raster::{Raster, Shape, places};
use super::windows::PlainRows;
use super::{damaged, deep_samples, sample_bytes};
use crate::files::npy::DEPTHS_COMMENT;
use crate::files::packing::ByteOrder;

pub const MAGIC: &[u8] = b"\x93NUMPY";

#[derive(Clone, Copy)]
struct ItemType {
    order: ByteOrder,
    bytes: usize,
    signed: bool,
    is_bool: bool,
    is_float: bool,
}

struct Header {
    shape: Shape,
    item: ItemType,
    is_fortran_order: bool,
    end: usize,
}

pub fn shape(file: &[u8]) -> Result<Shape> {
    Ok(header(file)?.shape)
}

pub fn plain_rows(file: &[u8]) -> Result<Option<PlainRows>> {
    let Header { shape, item, is_fortran_order, end } = header(file)?;
    Ok((!is_fortran_order)
        .then(|| PlainRows { start: end, pixel_bytes: shape.channels() * item.bytes }))
}

pub fn read(file: Vec<u8>, size: Option<[u32; 2]>, max_memory: u64) -> Result<Raster> {
    let Header { shape, item, is_fortran_order, end } = header(&file)?;
    let has_more_channels_than_rows = shape.channels() > (shape.height as usize).max(4);
    let shape = shape.with_size(size);
    let items = sample_bytes(&file, end, shape.sample_count().saturating_mul(item.bytes as u64))?;
    if file[end + items.len()..].starts_with(MAGIC) {
        return Err(super::several_images("an NPY file of several arrays"));
    }
    let left_out = super::notice_of_rest(&file[end + items.len()..]);
    let (width, height) = (shape.width as usize, shape.height as usize);
    let is_as_in_memory = !is_fortran_order
        && !item.is_bool
        && item.bytes == shape.bytes_per_sample()
        && shape.depths.iter().all(|depth| depth.signed == item.signed);
    let (all_fit, mut raster) = if is_as_in_memory {
        let raster = Raster::in_file(&shape, file, end, item.order)?;
        (raster.is_in_range(), raster)
    } else {
        let mut raster = Raster::blank(&shape, max_memory)?;
        let mut all_fit = true;
        raster.fill(places(&shape).map(|(pixel, channel)| {
            let index = if is_fortran_order {
                (channel * width + pixel % width) * height + pixel / width
            } else {
                pixel * shape.channels() + channel
            };
            let value = item.value(&items[index * item.bytes..][..item.bytes]);
            all_fit &= shape.depths[channel].holds(value);
            value
        }));
        (all_fit, raster)
    };
    if !all_fit {
        return Err(damaged("a sample does not fit the depth in its header's comment"));
    }
    raster.notices.extend(left_out);
    if has_more_channels_than_rows {
        raster.notices.push(
            "the array was taken as (height, width, channels); if its channels come first, move them last".into(),
        );
    }
    Ok(raster)
}

fn header(file: &[u8]) -> Result<Header> {
    let (start, length) = match file[MAGIC.len()..] {
        [1, _, low, high, ..] => (10, u16::from_le_bytes([low, high]).into()),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        [version @ (0 | 4..), ..] => {
            let remedy = "save the array again with numpy.save";
            return Err(Error::unsupported(format_args!("version {version} of NPY"), remedy));
        }
        _ => return Err(Error::truncated(file.len(), "its header")),
    };
    let text = file[start..].get(..length);
    let text = text.ok_or_else(|| Error::truncated(file.len(), "its header"))?;
    let text = String::from_utf8_lossy(text).replace('"', "'");
    let value_of = |key: &str| {
        let after_key = text.split_once(&format!("'{key}'")).map(|(_, rest)| rest.trim_start());
        let value = after_key.and_then(|rest| rest.strip_prefix(':')).map(str::trim_start);
        value.ok_or_else(|| Error::corrupt(start, format_args!("its header has no {key}")))
    };

    let item = ItemType::parse(value_of("descr")?)?;
    let size = parse_size(value_of("shape")?)?;
    let recorded = text.split_once(DEPTHS_COMMENT).and_then(|(_, list)| parse_depths(list));
    let shape = match recorded {
        _ if item.is_float => Shape::of_floats(size, 8 * item.bytes as u64)?,
        Some(depths) if item.bytes <= 4 && [1, size[2]].contains(&(depths.len() as u64)) => {
            let shape = Shape::new(size, 16, false)?;
            Shape { depths: depths.into_iter().cycle().take(shape.channels()).collect(), ..shape }
        }
        _ if item.bytes > 4 => return Err(deep_samples(8 * item.bytes)),
        _ => Shape::new(size, if item.is_bool { 1 } else { 8 * item.bytes as u64 }, item.signed)?,
    };
    let is_fortran_order = value_of("fortran_order")?.starts_with("True");
    Ok(Header { shape, item, is_fortran_order, end: start + length })
}

/// The width, height and channels, from text that starts with a tuple.
fn parse_size(text: &str) -> Result<[u64; 3]> {
    let tuple = text.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    let lengths = tuple.and_then(|(inside, _)| {
        // Python 2 marked long integers with an L.
        let parts = inside.split(',').map(|part| part.trim().trim_end_matches('L'));
        parts.filter(|part| !part.is_empty()).map(|part| part.parse().ok()).collect()
    });
    let lengths: Vec<u64> =
        lengths.ok_or_else(|| damaged("its shape is not a tuple of numbers"))?;
    match lengths[..] {
        [height, width] => Ok([width, height, 1]),
        [height, width, channels] => Ok([width, height, channels]),
        _ => Err(Error::unsupported(
            format_args!("a {}-dimensional array", lengths.len()),
            "shape it as (height, width) or (height, width, channels)",
        )),
    }
}

fn parse_depths(list: &str) -> Option<Vec<Depth>> {
    let depth = |word: &str| {
        let number: i8 = word.parse().ok()?;
        let bits = number.unsigned_abs();
        (1..=32).contains(&bits).then_some(Depth::new(bits, number < 0))
    };
    list.split_whitespace().map(depth).collect()
}

impl ItemType {
    /// From text that starts with a quoted type, such as `'<u2'`.
    fn parse(text: &str) -> Result<Self> {
        const REMEDY: &str = "convert the array to integers or floats of up to 32 bits";
        let Some((name, _)) = text.strip_prefix('\'').and_then(|rest| rest.split_once('\'')) else {
            return Err(Error::unsupported("a structured array", REMEDY));
        };
        let order = match name.as_bytes().first() {
            Some(b'>') => ByteOrder::Big,
            Some(b'<') => ByteOrder::Little,
            _ => ByteOrder::NATIVE,
        };
        match *name.trim_start_matches(['<', '>', '|', '=']).as_bytes() {
            [b'b', b'1'] => {
                Ok(Self { order, bytes: 1, signed: false, is_bool: true, is_float: false })
            }
            [kind @ (b'u' | b'i' | b'f'), size @ (b'1' | b'2' | b'4' | b'8')] => {
                let bytes = usize::from(size - b'0');
                Ok(Self {
                    order,
                    bytes,
                    signed: kind != b'u',
                    is_bool: false,
                    is_float: kind == b'f',
                })
            }
            _ => Err(Error::unsupported(format_args!("an array of type {name:.16}"), REMEDY)),
        }
    }

    /// The value of an item of up to four bytes. A float gives its bits.
    fn value(self, item: &[u8]) -> i32 {
        let append = |word: i32, &byte: &u8| word << 8 | i32::from(byte);
        let word = match self.order {
            ByteOrder::Big => item.iter().fold(0, append),
            ByteOrder::Little => item.iter().rev().fold(0, append),
        };
        let spare = 32 - 8 * item.len();
        match self {
            Self { is_bool: true, .. } => (word != 0).into(),
            Self { signed: true, .. } => word << spare >> spare,
            _ => word,
        }
    }
}
