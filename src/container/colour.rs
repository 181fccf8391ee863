//! Reads the colour boxes of a JP2 header (T.800 I.5.3, T.814 D.4).

use super::BOXED_START;
use super::boxes::{Boxes, FileBox};
use crate::error::{Error, Result, Setting};
use crate::image::colour::{
    Alpha, ChannelMapping, ChannelRole, ColourDescription, ColourSpace, PaletteColumn,
};
use crate::io::{Input, OrDamage};

const ICC_SPACE_OFFSET: usize = 16;

/// What `file` says about its colours.
pub fn colour_description(file: Input) -> Result<ColourDescription> {
    let mut description = ColourDescription::default();
    let Some(header) = header_box(file)? else {
        return Ok(description);
    };
    for found in Boxes::within(file, header.content) {
        let found = found?;
        let content = file.get(found.content.clone())?;
        let mut fields = Fields { rest: &content, of: &found };
        match &found.name {
            // A file may state its colours in several ways. The first usable one counts.
            b"colr"
                if matches!(description.space, ColourSpace::Unstated | ColourSpace::Other(_)) =>
            {
                (description.space, description.icc_profile) = read_space(&mut fields)?;
            }
            b"pclr" => description.palette = read_palette(&mut fields)?,
            b"cmap" => description.mappings = read_mappings(&mut fields)?,
            b"cdef" => description.roles = read_roles(&mut fields)?,
            _ => {}
        }
    }
    if !description.palette.is_empty() && description.mappings.is_empty() {
        return Err(Error::corrupt(header.offset, "its palette has no 'cmap' box"));
    }
    Ok(description)
}

fn header_box(file: Input) -> Result<Option<FileBox>> {
    if *file.take(0, BOXED_START.len())? != *BOXED_START {
        return Ok(None);
    }
    let mut passed_codestream = false;
    for found in Boxes::within(file, 0..file.len()) {
        match found.or_damage()? {
            Ok(found) if &found.name == b"jp2h" => return Ok(Some(found)),
            Ok(found) if &found.name == b"jplh" => {
                return Err(Error::unsupported(
                    "colours stated only in JPX compositing layers",
                    ("take the components as they are, with ", Setting::RawComponents),
                ));
            }
            Ok(found) => passed_codestream |= &found.name == b"jp2c",
            // Padding after the codestream is harmless.
            Err(_) if passed_codestream => break,
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

/// The unread part of a box.
struct Fields<'a> {
    rest: &'a [u8],
    of: &'a FileBox,
}

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| self.fault("is too short"))
    }

    fn number(&mut self, bytes: usize) -> Result<usize> {
        Ok(self.bytes(bytes)?.iter().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    fn fault(&self, fault: &str) -> Error {
        let name = self.of.name.escape_ascii();
        Error::corrupt(self.of.offset, format_args!("the '{name}' box {fault}"))
    }
}

fn read_space(fields: &mut Fields) -> Result<(ColourSpace, Option<Vec<u8>>)> {
    let method = fields.number(1)?;
    let _precedence_and_approximation = fields.bytes(2)?;
    Ok(match method {
        1 => (enumerated_space(fields.number(4)?), None),
        2 | 3 => {
            let profile = fields.rest.to_vec();
            fields.bytes(ICC_SPACE_OFFSET)?;
            let space = match fields.bytes(4)? {
                b"GRAY" => ColourSpace::Grey,
                b"RGB " => ColourSpace::Rgb,
                b"CMYK" => ColourSpace::Cmyk,
                name => ColourSpace::Other(format!("ICC '{}'", name.escape_ascii())),
            };
            (space, Some(profile))
        }
        5 => {
            let (primaries, transfer) = (fields.number(2)?, fields.number(2)?);
            let (matrix, full_range) = (fields.number(2)?, fields.number(1)? >= 0x80);
            // Code points of H.273: primaries 1 with transfer 13 are sRGB's.
            let space = match (primaries, transfer, matrix, full_range) {
                (1, 13, 0, true) => ColourSpace::Rgb,
                (1, 13, 5 | 6, true) => ColourSpace::Sycc,
                _ => ColourSpace::Other(format!("H.273 {primaries}/{transfer}/{matrix}")),
            };
            (space, None)
        }
        _ => (ColourSpace::Other(format!("of method {method}")), None),
    })
}

fn enumerated_space(code: usize) -> ColourSpace {
    match code {
        12 => ColourSpace::Cmyk,
        14 => ColourSpace::Other("CIELab".to_owned()),
        15 | 17 => ColourSpace::Grey,
        16 => ColourSpace::Rgb,
        18 => ColourSpace::Sycc,
        _ => ColourSpace::Other(format!("number {code}")),
    }
}

fn read_palette(fields: &mut Fields) -> Result<Vec<PaletteColumn>> {
    let (entry_count, column_count) = (fields.number(2)?, fields.number(1)?);
    if entry_count == 0 || column_count == 0 {
        return Err(fields.fault("is empty"));
    }
    let column = |&depth: &u8| PaletteColumn {
        bit_depth: (depth & 0x7F) + 1,
        signed: depth >= 0x80,
        entries: Vec::new(),
    };
    let mut columns: Vec<_> = fields.bytes(column_count)?.iter().map(column).collect();
    if columns.iter().any(|column| column.bit_depth > 16) {
        let remedy = ("take the palette indices, with ", Setting::RawComponents);
        return Err(Error::unsupported("a palette of over 16 bits", remedy));
    }
    for _ in 0..entry_count {
        for column in &mut columns {
            let unused = 32 - column.bit_depth;
            let top = (fields.number(column.bit_depth.div_ceil(8).into())? as u32) << unused;
            let entry = if column.signed { top as i32 >> unused } else { (top >> unused) as i32 };
            column.entries.push(entry);
        }
    }
    Ok(columns)
}

fn read_mappings(fields: &mut Fields) -> Result<Vec<ChannelMapping>> {
    let mut mappings = Vec::new();
    while !fields.rest.is_empty() {
        let (component, kind, column) = (fields.number(2)?, fields.number(1)?, fields.number(1)?);
        if kind > 1 {
            return Err(fields.fault("has an unknown kind of mapping"));
        }
        mappings.push(ChannelMapping { component, palette_column: (kind == 1).then_some(column) });
    }
    Ok(mappings)
}

fn read_roles(fields: &mut Fields) -> Result<Vec<(usize, ChannelRole)>> {
    (0..fields.number(2)?)
        .map(|_| {
            let (channel, kind, colour) = (fields.number(2)?, fields.number(2)?, fields.number(2)?);
            let role = match (kind, colour) {
                (0, 1..0xFFFF) => ChannelRole::Colour(colour - 1),
                (1, _) => ChannelRole::Alpha(Alpha::Straight),
                (2, _) => ChannelRole::Alpha(Alpha::Premultiplied),
                _ => ChannelRole::Other,
            };
            Ok((channel, role))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::super::tests::{boxed, file_of};
    use super::*;
    use crate::error::ErrorKind;

    fn described(boxes: &[Vec<u8>]) -> Result<ColourDescription> {
        colour_description(file_of(b"jp2 \0\0\0\0", &boxed(b"jp2h", &boxes.concat()))[..].into())
    }

    #[test]
    fn the_first_usable_colour_space_counts() {
        let colr = |code| boxed(b"colr", &[1, 0, 0, 0, 0, 0, code]);
        assert_eq!(described(&[colr(21), colr(18), colr(16)]).unwrap().space, ColourSpace::Sycc);
    }

    #[test]
    fn signed_palette_entries_keep_their_sign() {
        let palette = boxed(b"pclr", &[0, 2, 1, 0x80 | 11, 0x0F, 0xFF, 0x07, 0xFF]);
        let description = described(&[palette, boxed(b"cmap", &[0, 0, 1, 0])]).unwrap();
        assert_eq!(description.palette[0].entries, [-1, 2047]);
    }

    #[test]
    fn short_boxes_are_damage() {
        for name in [b"colr", b"pclr", b"cmap", b"cdef"] {
            let error = described(&[boxed(name, &[1, 1, 1])]).unwrap_err();
            assert_eq!((error.kind(), error.offset()), (ErrorKind::Corrupt, Some(36)));
        }
    }
}
