//! Netpbm's PGM, PPM and PAM: samples as they are, with their depth as the maxval.

use std::io::{self, Write};

use htscope::{ColourSpace, Result};

use super::fitted::Fitted;
use super::packing::{ByteOrder, bytes_for};
use super::profile_notice;

/// Starts the line on which the signs are recorded.
pub const SIGNS_COMMENT: &str = "# htscope:signs";

/// The kind of picture that the file's extension promises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    Grey,
    Rgb,
    GreyOrRgb,
    Arbitrary,
}

pub fn fit(fitted: &mut Fitted, flavour: Flavour) -> Result<()> {
    let is_grey = fitted.space == ColourSpace::Grey && fitted.depths.len() == 1;
    let is_rgb = fitted.space == ColourSpace::Rgb && fitted.depths.len() == 3;
    let (name, fits) = match flavour {
        Flavour::Grey => ("PGM", is_grey),
        Flavour::Rgb => ("PPM", is_rgb),
        Flavour::GreyOrRgb => ("PNM", is_grey || is_rgb),
        Flavour::Arbitrary => {
            ("PAM", !matches!(fitted.space, ColourSpace::Lab | ColourSpace::Other(_)))
        }
    };
    fitted.refuse_deep_samples(name)?;
    if !fits {
        return Err(fitted.refusal(name));
    }
    if fitted.icc_profile.is_some() {
        fitted.notices.push(profile_notice("PNM"));
    }
    fitted.straighten_alpha();
    fitted.store_at_one_depth(false);
    Ok(())
}

pub fn write(out: &mut dyn Write, fitted: &mut Fitted, flavour: Flavour) -> io::Result<()> {
    let (width, height, count) = (fitted.width, fitted.height, fitted.depths.len());
    let stored = fitted.stored();
    let maxval = stored.highest();
    let signs = fitted.signs_to_record().map(|signs| format!("{SIGNS_COMMENT} {signs}\n"));
    let comment = signs.unwrap_or_default();
    if flavour == Flavour::Arbitrary {
        write!(
            out,
            "P7\n{comment}WIDTH {width}\nHEIGHT {height}\nDEPTH {count}\nMAXVAL {maxval}\n"
        )?;
        if fitted.other_channel_count() == 0 {
            let colours = match fitted.space {
                ColourSpace::Grey => "GRAYSCALE",
                ColourSpace::Cmyk => "CMYK",
                _ => "RGB",
            };
            let alpha = if fitted.alpha.is_some() { "_ALPHA" } else { "" };
            writeln!(out, "TUPLTYPE {colours}{alpha}")?;
        }
        writeln!(out, "ENDHDR")?;
    } else {
        let magic = if count == 1 { "P5" } else { "P6" };
        write!(out, "{magic}\n{comment}{width} {height}\n{maxval}\n")?;
    }
    fitted.write_rows(out, bytes_for(stored.bits), ByteOrder::Big)
}
