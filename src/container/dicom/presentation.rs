//! What a DICOM header says about how its samples make a picture (PS3.3 C.7.6.3).

use super::Dicom;
use super::elements::text;
use crate::error::{Error, Result, Setting};
use crate::image::colour::{ChannelMapping, ColourDescription, ColourSpace, PaletteColumn};
use crate::io::{Bytes, Input};

const PHOTOMETRIC_INTERPRETATION: u32 = 0x0028_0004;
const BITS_STORED: u32 = 0x0028_0101;
const PIXEL_REPRESENTATION: u32 = 0x0028_0103;
/// Those of green and blue follow these two.
const RED_PALETTE_DESCRIPTOR: u32 = 0x0028_1101;
const RED_PALETTE_DATA: u32 = 0x0028_1201;
const ICC_PROFILE: u32 = 0x0028_2000;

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
        let icc_profile =
            Some(self.value(file, ICC_PROFILE)?).filter(|profile| !profile.is_empty());
        let mut colour = ColourDescription {
            icc_profile: icc_profile.map(|profile| profile.to_vec()),
            ..Default::default()
        };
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
                    let palette = palette_column(&descriptor, &data).ok_or_else(|| {
                        let feature = "a DICOM palette that is segmented or incomplete";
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
        let number = |tag| self.value(file, tag).map(|value| words(&value).next());
        Ok(PixelDescription {
            colour,
            bit_depth: number(BITS_STORED)?
                .filter(|bits| (1..=16).contains(bits))
                .map(|bits| bits as u8),
            signed: number(PIXEL_REPRESENTATION)?.map(|representation| representation != 0),
            lowest_is_white: photometric == "MONOCHROME1",
        })
    }

    /// Empty if there is no such element.
    fn value<'a>(&self, file: Input<'a>, tag: u32) -> Result<Bytes<'a>> {
        let element = self.image_elements.iter().find(|element| element.0 == tag);
        file.get(element.map_or(0..0, |(_, value)| value.clone()))
    }
}

fn palette_column(descriptor: &[u8], data: &[u8]) -> Option<PaletteColumn> {
    let mut descriptor = words(descriptor);
    let (count, first_index, bits) = (descriptor.next()?, descriptor.next()?, descriptor.next()?);
    let count = if count == 0 { 1 << 16 } else { usize::from(count) };
    // Entries of 8 bits are found both packed and in words of their own.
    let listed: Vec<i32> = match data.len() >= 2 * count {
        true => words(data).take(count).map(i32::from).collect(),
        false => data.get(..count).filter(|_| bits <= 8)?.iter().map(|&it| it.into()).collect(),
    };
    let bit_depth = if bits <= 8 && listed.iter().all(|&entry| entry < 256) { 8 } else { 16 };
    let entries = [vec![listed[0]; first_index.into()], listed].concat();
    Some(PaletteColumn { bit_depth, signed: false, entries })
}

fn words(value: &[u8]) -> impl Iterator<Item = u16> {
    value.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes))
}
