//! The levels of a tiled TIFF or SVS file.

use std::sync::Arc;

use super::tiles::{Places, Tiles};
use super::{Facts, not_a_slide};
use crate::container::PixelDescription;
use crate::container::tiff::*;
use crate::error::{Error, ErrorKind, Result, Warning, WarningKind};
use crate::image::colour::{ColourDescription, ColourSpace, oversized_profile};
use crate::image::{Layout, PixelFormat};
use crate::io::Input;
use crate::limits::{MAX_COMPONENTS, MAX_ICC_PROFILE_BYTES};
use crate::picture::Presentation;

/// Aperio's two compression codes determine the colour space, whatever the photometric tag says.
const APERIO_YCBCR: u32 = 33003;
const APERIO_RGB: u32 = 33005;
const JPEG_2000: [u32; 4] = [APERIO_YCBCR, 33004, APERIO_RGB, 34712];
const SIGNED_SAMPLES: u32 = 2;
const FLOAT_SAMPLES: u32 = 3;
const MAX_DESCRIPTION_BYTES: usize = 1 << 20;

/// `None` if the file is not a TIFF.
pub fn read(file: Input) -> Result<Option<(Vec<Tiles>, Facts)>> {
    let pages = tiff_pages(file)?;
    if pages.is_empty() {
        return Ok(None);
    }
    // The label, the overview and the thumbnail are in strips.
    let mut tiled = pages.iter().filter(|page| page.values(TILE_WIDTH).count > 0);
    let base = tiled.next().ok_or_else(|| not_a_slide("this is a TIFF picture without tiles"))?;
    let (mut levels, mut facts) = (vec![level(file, base)?], facts(file, base)?);
    for page in tiled {
        let size = [page.number_or(file, IMAGE_WIDTH, 0)?, page.number_or(file, IMAGE_LENGTH, 0)?];
        let left_out =
            match is_reduction(size, levels[0].size) && levels.iter().all(|it| it.size != size) {
                true => level(file, page).map(|level| levels.push(level)).err(),
                false => Some(Error::unsupported("a further picture, channel or focal plane", "")),
            };
        match left_out {
            Some(error) if error.kind() == ErrorKind::Unsupported => {
                let warning = Warning::new(
                    WarningKind::Dropped,
                    ("a page of the TIFF was left out: ", error.cause()),
                );
                if !facts.warnings.contains(&warning) {
                    facts.warnings.push(warning);
                }
            }
            Some(error) => return Err(error),
            None => {}
        }
    }
    levels.sort_by_key(|level| std::cmp::Reverse(level.size));
    Ok(Some((levels, facts)))
}

/// Whether one factor, with some rounding, takes both sides of `base` to those of `size`.
fn is_reduction(size: [u32; 2], base: [u32; 2]) -> bool {
    let [across, down] = [0, 1].map(|axis| f64::from(size[axis]) / f64::from(base[axis]));
    let rounding = 1.0 / f64::from(base[0]) + 1.0 / f64::from(base[1]);
    across.max(down) <= 1.0 && (across - down).abs() <= 2.0 * rounding + 0.1 * across
}

fn level(file: Input, page: &Page) -> Result<Tiles> {
    let number = |tag, default| page.number_or(file, tag, default);
    let compression = number(COMPRESSION, 1)?;
    if !JPEG_2000.contains(&compression) {
        let name = match compression {
            1 => "uncompressed".into(),
            6 | 7 => "JPEG".into(),
            other => format!("of compression {other}"),
        };
        return Err(Error::unsupported(
            format!("a TIFF whose tiles are {name}, and not JPEG 2000"),
            "read it with OpenSlide or tifffile",
        ));
    }
    let channels = number(SAMPLES_PER_PIXEL, 1)?;
    if channels > 1 && number(PLANAR_CONFIGURATION, 1)? == 2 {
        return Err(Error::unsupported(
            "a TIFF with tiles of its own for each channel",
            "read it with tifffile",
        ));
    }
    let photometric = number(PHOTOMETRIC, if channels < 3 { 1 } else { 2 })?;
    let spaces = match (compression, photometric) {
        (_, 0 | 1) => [ColourSpace::Grey, ColourSpace::Grey],
        (APERIO_YCBCR, 2 | 6) => [ColourSpace::Sycc, ColourSpace::Sycc],
        (APERIO_RGB, 6) | (_, 2) => [ColourSpace::Rgb, ColourSpace::Rgb],
        (_, 6) => [ColourSpace::Sycc, ColourSpace::Rgb],
        _ => {
            return Err(Error::unsupported(
                "a slide that is neither grey nor RGB",
                "read it with tifffile",
            ));
        }
    };
    let presentation = |space| {
        let colour = ColourDescription::of_channels_in_order(space);
        Arc::new(Presentation::as_stated(PixelDescription {
            colour,
            bit_depth: None,
            signed: None,
            lowest_is_white: photometric == 0,
        }))
    };
    let (offsets, lengths) = (page.values(TILE_OFFSETS), page.values(TILE_BYTE_COUNTS));
    let tiles = Tiles {
        size: [number(IMAGE_WIDTH, 0)?, number(IMAGE_LENGTH, 0)?],
        tile_size: [number(TILE_WIDTH, 0)?, number(TILE_LENGTH, 0)?],
        places: Places::Tiff { offsets, lengths },
        presentations: spaces.map(presentation),
    };
    let is_listed = |[across, down]: [u64; 2]| {
        across * down <= offsets.count.min(lengths.count).min(file.len()) as u64
    };
    if tiles.size.contains(&0) || tiles.tile_size.contains(&0) || !is_listed(tiles.grid()) {
        return Err(Error::corrupt(
            offsets.place(0..0).start.min(file.len()),
            "a level's size does not fit its list of tiles",
        ));
    }
    Ok(tiles)
}

fn facts(file: Input, base: &Page) -> Result<Facts> {
    let channels = (base.number_or(file, SAMPLES_PER_PIXEL, 1)? as usize).clamp(1, MAX_COMPONENTS);
    let bits = base.number_or(file, BITS_PER_SAMPLE, 8)?.clamp(1, 32) as u8;
    let is_grey = channels < 3 || base.number_or(file, PHOTOMETRIC, 2)? < 2;
    let profile = base.bytes(file, ICC_PROFILE, MAX_ICC_PROFILE_BYTES)?;
    let is_oversized = profile.is_none() && base.values(ICC_PROFILE).count > 0;
    let kind = base.number_or(file, SAMPLE_FORMAT, 1)?;
    let pixel = PixelFormat::new(1, 1, channels, bits, kind == SIGNED_SAMPLES, Layout::Planar);
    Ok(Facts {
        pixel: if kind == FLOAT_SAMPLES && matches!(bits, 16 | 32) {
            pixel.floats()
        } else {
            pixel
        },
        presentation: Presentation::from(if is_grey {
            ColourSpace::Grey
        } else {
            ColourSpace::Rgb
        })
        .with_icc_profile(profile),
        microns_per_pixel: microns_per_pixel(file, base)?,
        warnings: Vec::from_iter(is_oversized.then(oversized_profile)),
    })
}

/// Aperio states the pixel size in the description, as in `|MPP = 0.499`. Otherwise it comes from the
/// resolution tags.
fn microns_per_pixel(file: Input, base: &Page) -> Result<Option<[f64; 2]>> {
    let description = base.bytes(file, DESCRIPTION, MAX_DESCRIPTION_BYTES)?.unwrap_or_default();
    let stated = String::from_utf8_lossy(&description).split('|').find_map(|field| {
        let value = field.trim().strip_prefix("MPP")?.trim_start().strip_prefix('=')?;
        value.trim_matches([' ', '\0']).parse::<f64>().ok().filter(|&it| it.is_normal() && it > 0.0)
    });
    let microns_in_unit = match base.number_or(file, RESOLUTION_UNIT, 0)? {
        2 => Some(25_400.0),
        3 => Some(10_000.0),
        _ => None,
    };
    let resolution = base.fraction(file, X_RESOLUTION)?.zip(base.fraction(file, Y_RESOLUTION)?);
    let from_tags =
        microns_in_unit.zip(resolution).map(|(unit, (across, down))| [unit / across, unit / down]);
    Ok(stated.map(|microns| [microns; 2]).or(from_tags))
}
