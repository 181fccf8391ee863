//! What a DICOM header says about how its samples make a picture (PS3.3 C.7.6.3).

use std::ops::Range;

use super::elements::{text, words};
use super::{Dicom, palette};
use crate::error::{Error, Result, Setting};
use crate::image::colour::{ChannelMapping, ColourDescription, ColourSpace, oversized_profile};
use crate::io::{Bytes, Input};
use crate::limits::MAX_ICC_PROFILE_BYTES;
use crate::memory;

pub const PHOTOMETRIC_INTERPRETATION: u32 = 0x0028_0004;
pub const BITS_STORED: u32 = 0x0028_0101;
pub const PIXEL_REPRESENTATION: u32 = 0x0028_0103;
const RESCALE_INTERCEPT: u32 = 0x0028_1052;
const RESCALE_SLOPE: u32 = 0x0028_1053;
/// The tags of the red palette. Those for green and blue are 1 and 2 higher.
const RED_PALETTE_DESCRIPTOR: u32 = 0x0028_1101;
const RED_PALETTE_DATA: u32 = 0x0028_1201;
const RED_SEGMENTED_DATA: u32 = 0x0028_1221;
pub const ICC_PROFILE: u32 = 0x0028_2000;

pub struct PixelDescription {
    pub colour: ColourDescription,
    pub bit_depth: Option<u8>,
    pub signed: Option<bool>,
    pub lowest_is_white: bool,
}

impl Dicom {
    /// `colour_transform` says whether decoding turns the components into RGB by itself.
    pub fn presentation(&self, file: Input, colour_transform: bool) -> Result<PixelDescription> {
        let photometric = self.value(file, PHOTOMETRIC_INTERPRETATION)?;
        let photometric = text(&photometric);
        let number = |tag| self.value(file, tag).map(|value| words(&value).next());
        let signed = number(PIXEL_REPRESENTATION)?.map(|representation| representation != 0);
        let mut colour = ColourDescription::default();
        match self.place(ICC_PROFILE).len() {
            0 => {}
            1..=MAX_ICC_PROFILE_BYTES => {
                colour.icc_profile = Some(memory::copied(&self.value(file, ICC_PROFILE)?)?);
            }
            _ => colour.warn(oversized_profile()),
        }
        colour.space = match photometric {
            "" => ColourSpace::Unstated,
            "MONOCHROME1" | "MONOCHROME2" => ColourSpace::Grey,
            "YBR_FULL" | "YBR_FULL_422" => ColourSpace::Sycc,
            "YBR_ICT" if !colour_transform => ColourSpace::Sycc,
            "RGB" | "YBR_ICT" | "YBR_RCT" => ColourSpace::Rgb,
            "CMYK" => ColourSpace::Cmyk,
            "PALETTE COLOR" => {
                for column in 0..3 {
                    let descriptor = self.value(file, RED_PALETTE_DESCRIPTOR + column as u32)?;
                    let data = self.value(file, RED_PALETTE_DATA + column as u32)?;
                    let segmented = self.value(file, RED_SEGMENTED_DATA + column as u32)?;
                    let palette =
                        palette::column(&descriptor, &data, &segmented, signed == Some(true));
                    let palette = palette.ok_or_else(|| {
                        let feature = "a DICOM palette that is incomplete";
                        Error::unsupported(
                            feature,
                            ("take the indices, with ", Setting::RawComponents),
                        )
                    })?;
                    colour.palette.push(palette);
                    colour
                        .mappings
                        .push(ChannelMapping { component: 0, palette_column: Some(column) });
                }
                ColourSpace::Rgb
            }
            other => ColourSpace::Other(format!("{other:.16}")),
        };
        Ok(PixelDescription {
            colour,
            bit_depth: number(BITS_STORED)?
                .filter(|bits| (1..=32).contains(bits))
                .map(|bits| bits as u8),
            signed,
            lowest_is_white: photometric == "MONOCHROME1",
        })
    }

    /// Names the kinds of metadata in the header that are not part of making a picture, and that a
    /// decoded image therefore lacks.
    pub fn metadata_kinds(&self, file: Input) -> Vec<&'static str> {
        let number = |tag| text(&self.value(file, tag).ok()?).parse::<f64>().ok();
        let rescales = number(RESCALE_SLOPE).is_some_and(|slope| slope != 1.0)
            || number(RESCALE_INTERCEPT).is_some_and(|intercept| intercept != 0.0);
        let kinds = [
            (self.has_metadata, "the DICOM header"),
            (rescales, "its rescale slope and intercept, which were not applied"),
        ];
        kinds.into_iter().filter_map(|(is_there, kind)| is_there.then_some(kind)).collect()
    }

    /// Empty if there is no such element.
    fn value<'a>(&self, file: Input<'a>, tag: u32) -> Result<Bytes<'a>> {
        file.get(self.place(tag))
    }

    fn place(&self, tag: u32) -> Range<usize> {
        let element = self.image_elements.iter().find(|element| element.0 == tag);
        element.map_or(0..0, |(_, value)| value.clone())
    }
}
