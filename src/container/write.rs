//! Writes the boxes that make a codestream a JPH file (T.814 Annex D).

use super::BOXED_START;
use super::metadata::{write_resolution, write_uuid_boxes};
use crate::error::Result;
use crate::image::{Component, PixelFormat, Pixels};
use crate::memory;

const JPEG_2000: u8 = 7;
const DEPTHS_VARY: u8 = 0xFF;
const ENUMERATED: u8 = 1;
const ANY_ICC: u8 = 3;
const RESTRICTED_ICC: u8 = 2;
const SRGB: u32 = 16;
const GREY: u32 = 17;
const SYCC: u32 = 18;
const UNSPECIFIED: u16 = u16::MAX;

pub(super) fn write_box(out: &mut Vec<u8>, name: &[u8; 4], content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; 4]);
    out.extend(name);
    content(out);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// What a header says of the components beside their sizes and depths.
struct Meaning<'a> {
    icc_profile: Option<&'a [u8]>,
    colours: usize,
    alpha: bool,
    is_ycc: bool,
}

/// All that comes before a codestream of `codestream_len` bytes.
pub fn jph_boxes(pixels: &Pixels, codestream_len: usize) -> Vec<u8> {
    let mut out = jph_head(pixels, [pixels.format.width, pixels.format.height]);
    write_codestream_header(codestream_len, &mut out);
    out
}

/// The boxes before the codestream box, for an image of this size that is otherwise like `pixels`.
pub fn jph_head(pixels: &Pixels, [width, height]: [u32; 2]) -> Vec<u8> {
    let (mut out, format) =
        (jph_start(), PixelFormat { width, height, ..(*pixels.format).clone() });
    let meaning = Meaning {
        icc_profile: pixels.carried_profile(),
        colours: pixels.colour_count(),
        alpha: pixels.alpha,
        is_ycc: pixels.ycc,
    };
    write_box(&mut out, b"jp2h", |out| {
        write_header(&format, meaning, out);
        if let Some(metadata) = pixels.metadata {
            write_resolution(metadata, out);
        }
    });
    if let Some(metadata) = pixels.metadata {
        write_uuid_boxes(metadata, &mut out);
    }
    out
}

/// Like [`jph_head`], for a bare codestream. The boxes state the colour space and alpha that a reader
/// would have guessed.
pub fn guessed_jph_head(format: &PixelFormat) -> Vec<u8> {
    let (mut out, alpha) = (jph_start(), matches!(format.components.len(), 2 | 4));
    let colours = if format.components.len() < 3 { 1 } else { 3 };
    let meaning = Meaning { icc_profile: None, colours, alpha, is_ycc: false };
    write_box(&mut out, b"jp2h", |out| write_header(format, meaning, out));
    out
}

/// Makes a JPH file of a bare codestream.
pub fn wrap_as_jph(format: &PixelFormat, codestream: &[u8]) -> Result<Vec<u8>> {
    let mut out = guessed_jph_head(format);
    write_codestream_header(codestream.len(), &mut out);
    memory::append(&mut out, codestream).map(|()| out)
}

/// The signature and the file type box.
pub(super) fn jph_start() -> Vec<u8> {
    let mut out = BOXED_START.to_vec();
    write_box(&mut out, b"ftyp", |out| out.extend(b"jph \0\0\0\0jph "));
    out
}

pub(super) fn write_codestream_header(codestream_len: usize, out: &mut Vec<u8>) {
    let short = u32::try_from(codestream_len + 8).ok();
    out.extend(short.unwrap_or(1).to_be_bytes());
    out.extend(b"jp2c");
    if short.is_none() {
        out.extend((codestream_len as u64 + 16).to_be_bytes());
    }
}

fn write_header(
    format: &PixelFormat,
    Meaning { icc_profile, colours, alpha, is_ycc }: Meaning,
    out: &mut Vec<u8>,
) {
    let components = &format.components;
    let depth = |component: &Component| (component.bit_depth - 1) | u8::from(component.signed) << 7;
    let alike = components.iter().all(|each| depth(each) == depth(&components[0]));
    write_box(out, b"ihdr", |out| {
        out.extend(format.height.to_be_bytes());
        out.extend(format.width.to_be_bytes());
        out.extend((components.len() as u16).to_be_bytes());
        let colour_space_is_a_guess =
            icc_profile.is_none() && components.len() > colours + usize::from(alpha);
        out.extend([
            if alike { depth(&components[0]) } else { DEPTHS_VARY },
            JPEG_2000,
            colour_space_is_a_guess.into(),
            0,
        ]);
    });
    if !alike {
        write_box(out, b"bpcc", |out| out.extend(components.iter().map(depth)));
    }
    write_box(out, b"colr", |out| match icc_profile {
        Some(profile) => {
            out.extend([if is_restricted(profile) { RESTRICTED_ICC } else { ANY_ICC }, 0, 0]);
            out.extend(profile);
        }
        None => {
            out.extend([ENUMERATED, 0, 0]);
            let space = if colours == 1 {
                GREY
            } else if is_ycc || format.has_subsampled_chroma() {
                SYCC
            } else {
                SRGB
            };
            out.extend(space.to_be_bytes());
        }
    });
    if components.len() > colours {
        write_box(out, b"cdef", |out| {
            out.extend((components.len() as u16).to_be_bytes());
            for channel in 0..components.len() {
                let (kind, association) = match channel {
                    _ if channel < colours => (0, channel as u16 + 1),
                    _ if channel == colours && alpha => (1, 0),
                    _ => (UNSPECIFIED, UNSPECIFIED),
                };
                out.extend(
                    [channel as u16, kind, association].into_iter().flat_map(u16::to_be_bytes),
                );
            }
        });
    }
}

/// Whether an ICC profile is of JP2's restricted kind, which every reader accepts: an input or display
/// profile made of curves and a matrix.
fn is_restricted(profile: &[u8]) -> bool {
    let Some((count, tags)) = profile.get(128..).and_then(<[u8]>::split_first_chunk) else {
        return false;
    };
    let has = |name: &[u8; 4]| {
        tags.chunks(12).take(u32::from_be_bytes(*count) as usize).any(|tag| tag.starts_with(name))
    };
    matches!(&profile[12..16], b"scnr" | b"mntr")
        && &profile[20..24] == b"XYZ "
        && (has(b"kTRC") || has(b"rTRC"))
}
