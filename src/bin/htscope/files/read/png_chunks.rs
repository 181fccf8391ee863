//! What a PNG's ancillary chunks say beside the samples.

use std::io::{self, BufReader, Read, Seek};

use flate2::bufread::ZlibDecoder;
use htscope::{Metadata, Result};

use super::raster::Raster;
use crate::files::metadata_notice;
use crate::files::png::{SIGNS_KEYWORD, XMP_KEYWORD};
use crate::memory;

pub const SIGNATURE_BYTES: usize = 8;
pub const HEADER_BYTES: usize = 8;
const CHECKSUM_BYTES: usize = 4;
const MAX_PROFILE_BYTES: u64 = 256 << 20;
const MAX_METADATA_BYTES: u64 = 32 << 20;
/// An ICC profile may take only the budget divided by this, since it is copied on its way into the
/// output.
const PROFILES_IN_BUDGET: u64 = 4;
/// An ICC profile of up to this size is accepted whatever the budget.
const SMALL_PROFILE_BYTES: u64 = 4 << 20;

/// Adds to `raster` the ICC profile and the metadata that JPH can carry, and a notice of what is left
/// out.
pub fn describe(file: &[u8], raster: &mut Raster, max_memory: u64) -> Result<()> {
    let limit = (max_memory / PROFILES_IN_BUDGET).clamp(SMALL_PROFILE_BYTES, MAX_PROFILE_BYTES);
    if let Some((_, content)) = chunks(file).find(|(name, _)| *name == b"iCCP") {
        read_profile(content, limit, raster)?;
    }
    // An ICC profile or an sRGB chunk overrides the gamma and the chromaticities. JPH keeps both, so
    // nothing is lost then.
    let keeps_colours =
        raster.icc_profile.is_some() || chunks(file).any(|(name, _)| name == b"sRGB");
    let mut kinds = Vec::new();
    for (name, content) in chunks(file) {
        if carry(name, content, limit.min(MAX_METADATA_BYTES), &mut raster.metadata)? {
            continue;
        }
        let kind = match name {
            b"eXIf" => "EXIF",
            b"iTXt" if content.starts_with(XMP_KEYWORD) => "XMP",
            b"tEXt" if signs_in(content).is_some() => continue,
            b"tEXt" | b"zTXt" | b"iTXt" => "text",
            b"pHYs" | b"sCAL" => "resolution",
            b"gAMA" if !keeps_colours => "gamma",
            b"cHRM" if !keeps_colours => "chromaticities",
            b"cICP" | b"mDCV" | b"cLLI" => "HDR or video colour space",
            b"pCAL" => "calibration",
            b"oFFs" => "offset",
            b"bKGD" => "background colour",
            _ => continue,
        };
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    raster.notices.extend(metadata_notice(&kinds));
    Ok(())
}

/// Returns whether the chunk has been taken into `metadata`.
fn carry(name: &[u8; 4], content: &[u8], limit: u64, metadata: &mut Metadata) -> Result<bool> {
    match (name, content) {
        _ if content.len() as u64 > limit => return Ok(false),
        (b"eXIf", _) if metadata.exif.is_none() => {
            metadata.exif =
                Some(memory::copied(content.strip_prefix(b"Exif\0\0").unwrap_or(content))?);
        }
        // The unit is the metre.
        (b"pHYs", &[a, b, c, d, e, f, g, h, 1])
            if [a, b, c, d] != [0; 4] && [e, f, g, h] != [0; 4] =>
        {
            metadata.resolution =
                Some([[a, b, c, d], [e, f, g, h]].map(|it| u32::from_be_bytes(it).into()));
        }
        (b"iTXt", _) if metadata.xmp.is_none() => {
            let Some([is_compressed, _, rest @ ..]) = content.strip_prefix(XMP_KEYWORD) else {
                return Ok(false);
            };
            // A language and a translated keyword come first.
            let text = rest.splitn(3, |&byte| byte == 0).nth(2).unwrap_or_default();
            metadata.xmp = if *is_compressed == 0 {
                Some(memory::copied(text)?)
            } else {
                inflated(text, limit)?.ok()
            };
            return Ok(metadata.xmp.is_some());
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Reads the signature and every chunk but the image data, as far as the file goes. Fails if they take
/// `most` bytes or more.
pub fn without_image_data(
    mut file: BufReader<impl Read + Seek>,
    most: usize,
) -> io::Result<Vec<u8>> {
    let (mut kept, mut header) = (vec![0; SIGNATURE_BYTES], [0; 8]);
    file.read_exact(&mut kept)?;
    while file.read_exact(&mut header).is_ok() && &header[4..] != b"IEND" {
        let length = u32::from_be_bytes([header[0], header[1], header[2], header[3]]) as usize
            + CHECKSUM_BYTES;
        if &header[4..] == b"IDAT" {
            file.seek_relative(length as i64)?;
        } else {
            kept.extend(header);
            file.by_ref()
                .take(length.min(most.saturating_sub(kept.len())) as u64)
                .read_to_end(&mut kept)?;
        }
        if kept.len() >= most {
            return Err(io::Error::other("its chunks beside the picture are too large"));
        }
    }
    Ok(kept)
}

/// The whole length of the chunk with this header, and whether it is the file's last.
pub fn extent(&[a, b, c, d, ref name @ ..]: &[u8; HEADER_BYTES]) -> (usize, bool) {
    let content = u32::from_be_bytes([a, b, c, d]) as usize;
    (content.saturating_add(HEADER_BYTES + CHECKSUM_BYTES), name == b"IEND")
}

/// What follows the file's last chunk.
pub fn rest(file: &[u8]) -> &[u8] {
    let framing = HEADER_BYTES + CHECKSUM_BYTES;
    let before_last: usize = chunks(file).map(|(_, content)| framing + content.len()).sum();
    let last = &file[SIGNATURE_BYTES + before_last..];
    match last.first_chunk().map(extent) {
        Some((length, true)) => last.get(length..).unwrap_or_default(),
        _ => &[],
    }
}

/// The record of signed channels that our writer leaves.
pub fn signs(file: &[u8]) -> Option<&[u8]> {
    chunks(file).filter(|(name, _)| *name == b"tEXt").find_map(|(_, content)| signs_in(content))
}

fn signs_in(text: &[u8]) -> Option<&[u8]> {
    text.strip_prefix(SIGNS_KEYWORD.as_bytes())?.strip_prefix(b"\0")
}

fn read_profile(content: &[u8], limit: u64, raster: &mut Raster) -> Result<()> {
    // A name and the compression method come first.
    let after_name = content.splitn(2, |&byte| byte == 0).nth(1).unwrap_or_default();
    match inflated(after_name.get(1..).unwrap_or_default(), limit)? {
        Ok(profile) => raster.icc_profile = Some(profile),
        Err(why) => raster
            .notices
            .push(format!("the ICC profile was left out: {why}, so colours may differ").into()),
    }
    Ok(())
}

/// Inflates zlib data of at most `limit` bytes. The inner error says why the data cannot be used.
fn inflated(compressed: &[u8], limit: u64) -> Result<std::result::Result<Vec<u8>, String>> {
    // A first pass only measures the length, so that data over the limit costs no memory.
    Ok(match io::copy(&mut ZlibDecoder::new(compressed).take(limit + 1), &mut io::sink()) {
        Ok(length) if length > limit => Err(format!("it has over {limit} bytes")),
        Ok(length @ 1..) => {
            let mut content = memory::zeroed(length as usize)?;
            ZlibDecoder::new(compressed)
                .read_exact(&mut content)
                .expect("it has been inflated once already");
            Ok(content)
        }
        _ => Err("it cannot be read".into()),
    })
}

/// Each chunk's name and content, up to the first chunk that is cut short.
fn chunks(file: &[u8]) -> impl Iterator<Item = (&[u8; 4], &[u8])> {
    let mut rest = &file[SIGNATURE_BYTES..];
    let all = std::iter::from_fn(move || {
        let (length, after_length) = rest.split_first_chunk()?;
        let (name, after_name) = after_length.split_first_chunk()?;
        let (content, after) = after_name.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        rest = after.get(CHECKSUM_BYTES..)?;
        Some((name, content))
    });
    all.take_while(|(name, _)| *name != b"IEND")
}
