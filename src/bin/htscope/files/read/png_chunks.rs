//! What a PNG's ancillary chunks say beside the samples.

use std::io::{self, Read};

use flate2::bufread::ZlibDecoder;
use htscope::Result;

use super::raster::Raster;
use crate::files::metadata_notice;
use crate::files::png::SIGNS_KEYWORD;
use crate::memory;

const SIGNATURE_BYTES: usize = 8;
const CHECKSUM_BYTES: usize = 4;
const MAX_PROFILE_BYTES: u64 = 256 << 20;
/// A profile is copied on its way into the output, so it may take only a part of the budget.
const PROFILES_IN_BUDGET: u64 = 4;
/// One this small does not matter to any budget.
const SMALL_PROFILE_BYTES: u64 = 4 << 20;

/// Passes on the ICC profile, and names all that is left out.
pub fn describe(file: &[u8], raster: &mut Raster, max_memory: u64) -> Result<()> {
    if let Some((_, content)) = chunks(file).find(|(name, _)| *name == b"iCCP") {
        let limit = (max_memory / PROFILES_IN_BUDGET).clamp(SMALL_PROFILE_BYTES, MAX_PROFILE_BYTES);
        read_profile(content, limit, raster)?;
    }
    // Either of these takes precedence over the gamma and the chromaticities, and JPH keeps it.
    let keeps_colours =
        raster.icc_profile.is_some() || chunks(file).any(|(name, _)| name == b"sRGB");
    let mut kinds = Vec::new();
    for (name, content) in chunks(file) {
        let kind = match name {
            b"eXIf" => "EXIF",
            b"iTXt" if content.starts_with(b"XML:com.adobe.xmp\0") => "XMP",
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
    let inflated = || ZlibDecoder::new(after_name.get(1..).unwrap_or_default());
    // It is measured first, so that one which is too large costs no memory.
    match io::copy(&mut inflated().take(limit + 1), &mut io::sink()) {
        Ok(length) if length > limit => raster.notices.push(
            format!(
                "the ICC profile was left out: it has over {limit} bytes, so colours may differ"
            )
            .into(),
        ),
        Ok(length @ 1..) => {
            let mut profile = memory::zeroed(length as usize)?;
            inflated().read_exact(&mut profile).expect("it has been inflated once already");
            raster.icc_profile = Some(profile);
        }
        _ => raster
            .notices
            .push("the ICC profile was left out: it cannot be read, so colours may differ".into()),
    }
    Ok(())
}

/// Each chunk's name and content, as far as they are whole.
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
