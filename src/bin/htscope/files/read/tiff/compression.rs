//! The compressions of a TIFF's strips and tiles.

use std::io::{self, Read};

use flate2::bufread::ZlibDecoder;
use htscope::{Error, Result};
use ruzstd::decoding::StreamingDecoder;
use weezl::{BitOrder, LzwStatus};

use super::SAVE_PLAINLY;
use crate::files::read::damaged;
use crate::files::read::raster::Shape;
use crate::memory;

/// The window size of Zstandard's highest level.
const MAX_ZSTD_WINDOW: u64 = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    /// A general-purpose compression of bytes, which knows nothing of pixels.
    Bytes(ByteCoding),
    Jpeg,
    Fax4,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ByteCoding {
    None,
    Lzw,
    Deflate,
    PackBits,
    Zstd,
}

impl Compression {
    /// `code` is the value of the Compression tag. For a method that cannot be read, the error names it.
    pub fn new(code: u64, shape: &Shape) -> Result<Self> {
        let bits = shape.depths[0].bits;
        let name = match code {
            1 => return Ok(Self::Bytes(ByteCoding::None)),
            5 => return Ok(Self::Bytes(ByteCoding::Lzw)),
            8 | 32946 => return Ok(Self::Bytes(ByteCoding::Deflate)),
            32773 => return Ok(Self::Bytes(ByteCoding::PackBits)),
            34926 | 50000 => return Ok(Self::Bytes(ByteCoding::Zstd)),
            7 if bits == 8 => return Ok(Self::Jpeg),
            4 if bits == 1 && shape.channels() == 1 => return Ok(Self::Fax4),
            2 | 32771 => "CCITT run lengths",
            3 => "Fax3",
            4 => "Fax4",
            6 => "old-style JPEG",
            7 | 34892 => "JPEG",
            9 | 10 | 34661 => "JBIG",
            32766 => "NeXT",
            32809 => "ThunderScan",
            32909 => "PixarLog",
            33003..=33005 | 34712 => "JPEG 2000",
            34676 | 34677 => "SGILog",
            34887 => "LERC",
            34925 => "LZMA",
            34927 | 50001 => "WebP",
            34933 => "PNG",
            22610 | 34934 => "JPEG XR",
            50002 | 52546 => "JPEG XL",
            _ => &format!("method {code}"),
        };
        Err(refusal(format_args!("of {bits}-bit samples compressed with {name}")))
    }
}

impl ByteCoding {
    /// Returns a reader that decompresses a strip or tile piece by piece, since one strip can be the
    /// whole picture. `expected` is the decompressed size.
    pub fn expand<'a>(self, chunk: &'a [u8], expected: u64) -> Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::None => Box::new(chunk),
            // TIFF 5.0 started a chunk with the clear code in the opposite bit order.
            Self::Lzw if matches!(chunk, [0, second, ..] if second & 1 == 1) => {
                return Err(refusal("compressed with old-style LZW"));
            }
            Self::Lzw => {
                let decoder = weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8);
                Box::new(Lzw { decoder, rest: chunk })
            }
            Self::Deflate => Box::new(ZlibDecoder::new(chunk)),
            Self::PackBits => Box::new(PackBits { rest: chunk, left: 0, repeats: false }),
            Self::Zstd => {
                // The decoder's window grows by doubling, up to the chunk's decompressed size.
                memory::check_available(2 * expected.min(MAX_ZSTD_WINDOW))?;
                Box::new(StreamingDecoder::new(chunk).map_err(damaged)?)
            }
        })
    }
}

/// What the frame header of a JPEG strip or tile says (T.81 B.2.2).
#[derive(Default)]
pub struct JpegFrame {
    marker: u8,
    size: [u16; 2],
    channels: u8,
}

impl JpegFrame {
    /// Reads the chunk's frame header. All fields are 0 if it has none.
    pub fn of(chunk: &[u8]) -> Self {
        let mut rest = chunk.get(2..).unwrap_or_default();
        while let [0xFF, marker, high, low, ref fields @ ..] = *rest {
            if let (
                0xC0..=0xC3 | 0xC5..=0xC7 | 0xC9..=0xCB | 0xCD..=0xCF,
                &[_, a, b, c, d, channels, ..],
            ) = (marker, fields)
            {
                return Self { marker, size: [[c, d], [a, b]].map(u16::from_be_bytes), channels };
            }
            rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
        }
        Self::default()
    }

    pub fn samples(&self) -> u64 {
        u64::from(self.size[0]) * u64::from(self.size[1]) * u64::from(self.channels)
    }

    /// An error that names a rare JPEG feature of this frame, as the likely reason why decoding failed.
    /// The `tiff` crate reports every failure as damage.
    pub fn refusal(&self) -> Option<Error> {
        const MAX_SIDE: u16 = 16384;
        let [width, height] = self.size;
        Some(match self.marker {
            _ if width.max(height) > MAX_SIDE => {
                refusal(format_args!("with JPEG strips of {width}x{height} pixels"))
            }
            0xC3 => refusal("compressed with this kind of lossless JPEG"),
            0xC5..=0xC7 => refusal("compressed with hierarchical JPEG"),
            0xC9.. => refusal("compressed with arithmetic-coded JPEG"),
            _ => return None,
        })
    }
}

/// `what` completes "a TIFF …".
fn refusal(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format_args!("a TIFF {what}"), SAVE_PLAINLY)
}

struct Lzw<'a> {
    decoder: weezl::decode::Decoder,
    rest: &'a [u8],
}

impl Read for Lzw<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut has_stalled = false;
        loop {
            let step = self.decoder.decode_bytes(self.rest, out);
            self.rest = &self.rest[step.consumed_in..];
            match step.status {
                // Some writers leave the end code out, so what follows the last row must not matter.
                _ if step.consumed_out > 0 => return Ok(step.consumed_out),
                Ok(LzwStatus::Ok) => has_stalled = false,
                // The decoder also reports no progress when it has decoded into its internal buffer, so
                // it is called once more.
                Ok(LzwStatus::NoProgress) if !has_stalled || step.consumed_in > 0 => {
                    has_stalled = true
                }
                Ok(LzwStatus::Done | LzwStatus::NoProgress) => return Ok(0),
                Err(error) => return Err(io::Error::other(error)),
            }
        }
    }
}

/// TIFF 6.0, section 9.
struct PackBits<'a> {
    rest: &'a [u8],
    /// The bytes that the current run has yet to give.
    left: usize,
    repeats: bool,
}

impl Read for PackBits<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.left == 0 {
            let Some(&header) = self.rest.split_off_first() else { return Ok(0) };
            (self.left, self.repeats) = match header as i8 {
                i8::MIN => (0, false),
                count => (usize::from(count.unsigned_abs()) + 1, count < 0),
            };
        }
        let wanted = out.len().min(self.left);
        let given = match self.rest {
            [value, after @ ..] if self.repeats => {
                out[..wanted].fill(*value);
                if wanted == self.left {
                    self.rest = after;
                }
                wanted
            }
            _ => self.rest.read(&mut out[..wanted])?,
        };
        self.left -= given;
        Ok(given)
    }
}
