//! Samples to bytes.

use std::io::{self, Write};

use htscope::{Image, Samples};

/// Few enough to stay in cache.
const SAMPLES_PER_WRITE: usize = 1 << 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ByteOrder {
    Big,
    Little,
}

impl ByteOrder {
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };
}

/// The whole bytes that a sample of this depth is stored in.
pub fn bytes_for(bit_depth: u8) -> usize {
    usize::from(bit_depth.div_ceil(8)).next_power_of_two()
}

pub fn plane(image: &Image, index: usize) -> Samples<'_> {
    image.plane(index).expect("files are written from planar images, by a checked index")
}

/// Replaces the content of `packed` with the low `bytes` bytes of each sample.
pub fn pack<T: Copy + Into<i32>>(
    samples: &[T],
    bytes: usize,
    order: ByteOrder,
    packed: &mut Vec<u8>,
) {
    let samples = samples.iter().map(|&sample| sample.into());
    packed.clear();
    match (bytes, order) {
        (1, _) => packed.extend(samples.map(|sample| sample as u8)),
        (2, ByteOrder::Big) => packed.extend(samples.flat_map(|s| (s as u16).to_be_bytes())),
        (2, ByteOrder::Little) => packed.extend(samples.flat_map(|s| (s as u16).to_le_bytes())),
        (_, ByteOrder::Big) => packed.extend(samples.flat_map(i32::to_be_bytes)),
        (_, ByteOrder::Little) => packed.extend(samples.flat_map(i32::to_le_bytes)),
    }
}

pub fn write_plane(
    out: &mut dyn Write,
    plane: Samples,
    bytes: usize,
    order: ByteOrder,
) -> io::Result<()> {
    fn write<T: Copy + Into<i32>>(
        out: &mut dyn Write,
        samples: &[T],
        bytes: usize,
        order: ByteOrder,
    ) -> io::Result<()> {
        let mut packed = Vec::new();
        samples.chunks(SAMPLES_PER_WRITE).try_for_each(|chunk| {
            pack(chunk, bytes, order, &mut packed);
            out.write_all(&packed)
        })
    }
    match plane {
        Samples::U8(samples) if bytes == 1 => out.write_all(samples),
        Samples::U8(samples) => write(out, samples, bytes, order),
        Samples::I8(samples) => write(out, samples, bytes, order),
        Samples::U16(samples) => write(out, samples, bytes, order),
        Samples::I16(samples) => write(out, samples, bytes, order),
        other => write(out, &other.to_i32(), bytes, order),
    }
}
