//! DICOM files whose pixels are uncompressed (PS3.5 8.1 and 8.2, PS3.3 C.7.6.3).

use std::borrow::Cow;
use std::io::Read;

use super::elements::{Coding, Element, text, words};
use super::explicit::append_as_explicit;
use super::presentation::{BITS_STORED, PHOTOMETRIC_INTERPRETATION, PIXEL_REPRESENTATION};
use super::rewrite::{DicomRewriter, META_GROUP, PLANAR_CONFIGURATION, STORAGE_CLASS};
use super::{COLUMNS, Dicom, NUMBER_OF_FRAMES, ROWS, TRANSFER_SYNTAX, check_syntax, first_element};
use crate::error::{Error, Result};
use crate::image::{Layout, PixelFormat};
use crate::limits::check_memory;
use crate::memory;

const IMPLICIT: &str = "1.2.840.10008.1.2";
const EXPLICIT: &str = "1.2.840.10008.1.2.1";
const DEFLATED: &str = "1.2.840.10008.1.2.1.99";
const BIG_ENDIAN: &str = "1.2.840.10008.1.2.2";
const LOSSLESS_HT: &str = "1.2.840.10008.1.2.4.201";
const DIRECTORY_CLASS: &str = "1.2.840.10008.1.3.10";
const SAMPLES_PER_PIXEL: u32 = 0x0028_0002;
const BITS_ALLOCATED: u32 = 0x0028_0100;
const HIGH_BIT: u32 = 0x0028_0102;
const DIGITAL_SIGNATURES: u32 = 0xFFFA_FFFA;
/// Memory holds the file itself, its frames, and two copies of the HTJ2K output.
const COPIES_OF_FILE: u64 = 4;

/// What the meta information says of a DICOM file.
pub struct Meta {
    /// The UID of the transfer syntax. Empty if it is not stated.
    syntax: String,
    /// Where the data set starts.
    end: usize,
    /// Whether it is a DICOMDIR.
    pub is_directory: bool,
}

/// The frames of a file, as the encoder takes them.
pub struct NativeFrames<'a> {
    pub format: PixelFormat,
    pub samples: Cow<'a, [u8]>,
    /// Whether the components are Y, Cb and Cr.
    pub is_ycc: bool,
}

pub fn not_exact(what: impl std::fmt::Display) -> Error {
    Error::unsupported(what, "keep the file as it is")
}

impl Meta {
    /// Reads the meta information, or returns `None` if the file is not DICOM. The start of the file is
    /// enough, if it holds all the meta information.
    pub fn read(file: &[u8]) -> Option<Result<Self>> {
        let is_bare_implicit = matches!(file, [8, 0, _, 0, _, 0, 0, 0, ..]);
        let mut meta = Self {
            syntax: String::new(),
            is_directory: false,
            end: first_element(file).or(is_bare_implicit.then_some(0))?,
        };
        Some(meta.read_group(file).map(|()| meta))
    }

    fn read_group(&mut self, file: &[u8]) -> Result<()> {
        while file[self.end..].starts_with(&(META_GROUP as u16).to_le_bytes()) {
            let element = Element::read(file.into(), self.end)?;
            self.end = element.end(file.into())?;
            match element.tag {
                TRANSFER_SYNTAX => self.syntax = text(&file[element.value()]).into(),
                STORAGE_CLASS => {
                    self.is_directory = text(&file[element.value()]) == DIRECTORY_CLASS
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether the file has neither a DICM prefix nor meta information, so that only its first bytes
    /// suggest DICOM.
    pub fn is_absent(&self) -> bool {
        self.end == 0
    }

    /// Refuses a compression other than JPEG 2000.
    pub fn check_syntax(&self) -> Result<()> {
        if self.says_native() || self.syntax.is_empty() {
            Ok(())
        } else {
            check_syntax(&self.syntax).map(drop)
        }
    }

    pub fn is_plain_lossless_ht(&self) -> bool {
        self.syntax == LOSSLESS_HT
    }

    fn says_native(&self) -> bool {
        [IMPLICIT, EXPLICIT, DEFLATED, BIG_ENDIAN].contains(&self.syntax.as_str())
    }

    pub fn is_native(&self, file: &[u8]) -> bool {
        self.says_native() || self.syntax.is_empty() && Dicom::read(file.into(), self.end).is_err()
    }

    /// A [native](Self::is_native) file with its data set in explicit little-endian form.
    pub fn as_explicit<'a>(&self, file: &'a [u8], max_memory: u64) -> Result<Cow<'a, [u8]>> {
        check_memory(COPIES_OF_FILE * file.len() as u64, max_memory)?;
        // Writers mislabel explicit files as implicit and the reverse, so go by the first element.
        let is_explicit = Element::read(file.into(), self.end)?.representation.is_some();
        let mut out = file[..self.end].to_vec();
        match self.syntax.as_str() {
            DEFLATED => inflate(file, self.end, max_memory, &mut out)?,
            BIG_ENDIAN => append_as_explicit(file, self.end, Coding::BigEndian, &mut out)?,
            _ if is_explicit => return Ok(Cow::Borrowed(file)),
            _ => append_as_explicit(file, self.end, Coding::Implicit, &mut out)?,
        }
        Ok(Cow::Owned(out))
    }
}

fn inflate(file: &[u8], start: usize, max_memory: u64, out: &mut Vec<u8>) -> Result<()> {
    let (mut inflated, mut piece) =
        (flate2::bufread::DeflateDecoder::new(&file[start..]), [0; 1 << 15]);
    loop {
        match inflated.read(&mut piece).map_err(|why| Error::corrupt(start, why))? {
            0 => return Ok(()),
            count => memory::append(out, &piece[..count])?,
        }
        check_memory(COPIES_OF_FILE * out.len() as u64, max_memory)?;
    }
}

impl<'a> DicomRewriter<'a> {
    /// `file` is in explicit little-endian form.
    pub fn of_native(file: &'a [u8]) -> Result<Self> {
        let (header, Some(pixels)) = Self::up_to_pixels(file)? else {
            return Err(not_exact("a DICOM object without integer pixels"));
        };
        if pixels.length.is_none() {
            return Err(not_exact("compressed pixels in an uncompressed transfer syntax"));
        }
        let value = pixels.value();
        let data =
            file.get(value.clone()).ok_or_else(|| Error::truncated(file.len(), "its pixels"))?;
        Ok(Self { trailer: &file[value.end..], native_pixels: (data, value.end), ..header })
    }

    /// Refuses a file with a digital signature, which new pixel data would break.
    pub fn check_unsigned(&self) -> Result<()> {
        let mut trailer =
            std::iter::successors(Element::read(self.trailer.into(), 0).ok(), |last| {
                Element::read(self.trailer.into(), last.end(self.trailer.into()).ok()?).ok()
            });
        match trailer.any(|element| element.tag == DIGITAL_SIGNATURES) {
            true => {
                Err(not_exact("a DICOM file with a digital signature, which would no longer hold"))
            }
            false => Ok(()),
        }
    }
}

impl<'a> NativeFrames<'a> {
    /// Pixel data that would not survive a round trip exactly is refused as [unsupported](not_exact).
    pub fn of(header: &DicomRewriter<'a>) -> Result<Self> {
        let number = |tag| header.value(tag).and_then(|value| words(value).next());
        let stated = |tag, name: &str| {
            number(tag).ok_or_else(|| not_exact(format!("an image without {name}")))
        };
        let (width, height) = (stated(COLUMNS, "Columns")?, stated(ROWS, "Rows")?);
        let allocated = stated(BITS_ALLOCATED, "Bits Allocated")?;
        let stored = number(BITS_STORED).unwrap_or(allocated);
        if !matches!(allocated, 8 | 16)
            || !(1..=allocated).contains(&stored)
            || number(HIGH_BIT).is_some_and(|it| it != stored - 1)
        {
            let high = number(HIGH_BIT).map(|bit| format!(", up to bit {bit}")).unwrap_or_default();
            return Err(not_exact(format!("samples of {stored} bits in {allocated}{high}")));
        }
        let (count, is_signed) =
            (number(SAMPLES_PER_PIXEL).unwrap_or(1), number(PIXEL_REPRESENTATION) == Some(1));
        let photometric = text(header.value(PHOTOMETRIC_INTERPRETATION).unwrap_or_default());
        let is_planar = count > 1 && number(PLANAR_CONFIGURATION) == Some(1);
        let is_halved = photometric == "YBR_FULL_422";
        let can_be_coded = match photometric {
            "MONOCHROME1" | "MONOCHROME2" | "PALETTE COLOR" => count == 1,
            "RGB" | "YBR_FULL" => count == 3 && !is_signed,
            _ => is_halved && count == 3 && !is_signed && !is_planar && width % 2 == 0,
        };
        if !can_be_coded || width == 0 || height == 0 {
            let sign = if is_signed { "signed" } else { "unsigned" };
            return Err(not_exact(format!(
                "{width}x{height} pixels of {count} {sign} samples in {photometric:.16?}"
            )));
        }

        let frames = text(header.value(NUMBER_OF_FRAMES).unwrap_or_default())
            .parse::<u32>()
            .unwrap_or(1)
            .max(1);
        let pixels = u128::from(width) * u128::from(height) * u128::from(frames);
        let length =
            pixels * u128::from(if is_halved { 2 } else { count }) * u128::from(allocated / 8);
        let (data, end) = header.native_pixels;
        match data.len() as u128 {
            present if present < length => {
                return Err(Error::truncated(
                    end,
                    format_args!("its pixels, which lack {} bytes", length - present),
                ));
            }
            present if present > length.next_multiple_of(2) => {
                return Err(not_exact("Pixel Data with more bytes than its frames have"));
            }
            _ => {}
        }
        let mut samples = as_coded(&data[..length as usize], allocated, stored, is_signed)?;
        if is_halved {
            samples = Cow::Owned(with_repeated_chroma(&samples, stored.div_ceil(8).into())?);
        }
        let layout = if is_planar { Layout::Planar } else { Layout::Interleaved };
        let format = PixelFormat::new(
            width.into(),
            height.into(),
            count.into(),
            stored as u8,
            is_signed,
            layout,
        );
        Ok(Self { format, samples, is_ycc: photometric.starts_with("YBR") })
    }
}

/// The samples as the encoder takes them: in the fewest bytes that hold them, in native byte order, and
/// sign-extended if signed.
fn as_coded(data: &[u8], allocated: u16, stored: u16, is_signed: bool) -> Result<Cow<'_, [u8]>> {
    let (step, unused) = (usize::from(allocated / 8), 16 - stored);
    let cells = || {
        data.chunks_exact(step)
            .map(|it| if step == 1 { it[0].into() } else { u16::from_le_bytes([it[0], it[1]]) })
    };
    let value = |cell: u16| {
        if is_signed {
            ((cell << unused) as i16 >> unused) as u16
        } else {
            cell << unused >> unused
        }
    };
    let cell_mask = u16::MAX >> (16 - allocated);
    let is_plain = stored == allocated
        || cells().fold(0, |any, cell| any | (value(cell) & cell_mask) ^ cell) == 0;
    // Signed samples may also have zeros above the sign bit. Any other bits there, such as an overlay,
    // are data that would be lost.
    if !is_plain && cells().any(|cell| cell >> stored != 0) {
        return Err(not_exact(format!("samples with bits set above their {stored}")));
    }
    let bytes = usize::from(stored.div_ceil(8));
    let lies_as_needed =
        step == 1 || cfg!(target_endian = "little") && data.as_ptr().cast::<u16>().is_aligned();
    if is_plain && bytes == step && lies_as_needed {
        return Ok(Cow::Borrowed(data));
    }
    let mut samples = memory::with_capacity(data.len() / step * bytes)?;
    match bytes {
        1 => samples.extend(cells().map(|cell| value(cell) as u8)),
        _ => samples.extend(cells().flat_map(|cell| value(cell).to_ne_bytes())),
    }
    Ok(Cow::Owned(samples))
}

/// Expands YBR_FULL_422, which stores two pixels as Y, Y, Cb, Cr. DICOM does not allow that subsampling
/// in JPEG 2000.
fn with_repeated_chroma(halved: &[u8], bytes: usize) -> Result<Vec<u8>> {
    let mut full = memory::with_capacity(halved.len() / 2 * 3)?;
    for pair in halved.chunks_exact(4 * bytes) {
        let (lumas, chroma) = pair.split_at(2 * bytes);
        for luma in lumas.chunks_exact(bytes) {
            full.extend(luma.iter().chain(chroma));
        }
    }
    Ok(full)
}
