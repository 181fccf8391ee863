//! Netpbm's PGM, PPM and PAM: samples as they are, with their depth as the maxval.

use std::io::{self, Write};

use super::Picture;
use super::packing::{ByteOrder, bytes_for};
use crate::error::Result;
use crate::image::colour::ColourSpace;

/// Starts the line on which the signs are recorded.
pub const SIGNS_COMMENT: &str = "# htscope:signs";

/// What the extension promises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    Grey,
    Rgb,
    GreyOrRgb,
    Arbitrary,
}

pub fn fit(picture: &mut Picture, flavour: Flavour) -> Result<()> {
    let is_grey = picture.space == ColourSpace::Grey && picture.channels.len() == 1;
    let is_rgb = picture.space == ColourSpace::Rgb && picture.channels.len() == 3;
    let (name, fits) = match flavour {
        Flavour::Grey => ("PGM", is_grey),
        Flavour::Rgb => ("PPM", is_rgb),
        Flavour::GreyOrRgb => ("PNM", is_grey || is_rgb),
        Flavour::Arbitrary => ("PAM", !matches!(picture.space, ColourSpace::Other(_))),
    };
    if !fits {
        return Err(picture.refusal(name));
    }
    if picture.icc_profile.is_some() {
        picture.notices.push("PNM has no place for the ICC profile; .png and .tif keep it");
    }
    picture.straighten_alpha();
    picture.store_at_one_depth(false);
    Ok(())
}

pub fn write(out: &mut impl Write, picture: &Picture, flavour: Flavour) -> io::Result<()> {
    let (width, height, count) = (picture.width, picture.height, picture.channels.len());
    let stored = picture.channels[0].stored;
    let maxval = stored.highest();
    let signs = picture.signs_to_record().map(|signs| format!("{SIGNS_COMMENT} {signs}\n"));
    let comment = signs.unwrap_or_default();
    if flavour == Flavour::Arbitrary {
        write!(
            out,
            "P7\n{comment}WIDTH {width}\nHEIGHT {height}\nDEPTH {count}\nMAXVAL {maxval}\n"
        )?;
        if picture.other_channel_count() == 0 {
            let colours = match picture.space {
                ColourSpace::Grey => "GRAYSCALE",
                ColourSpace::Cmyk => "CMYK",
                _ => "RGB",
            };
            let alpha = if picture.alpha.is_some() { "_ALPHA" } else { "" };
            writeln!(out, "TUPLTYPE {colours}{alpha}")?;
        }
        writeln!(out, "ENDHDR")?;
    } else {
        let magic = if count == 1 { "P5" } else { "P6" };
        write!(out, "{magic}\n{comment}{width} {height}\n{maxval}\n")?;
    }
    picture.write_rows(out, bytes_for(stored.bits), ByteOrder::Big)
}
