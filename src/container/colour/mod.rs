//! Finds the colour boxes of a file (T.800 I.5.3, T.801 M.11, T.814 D.4).
//!
//! Writers get these boxes wrong in many ways, and none of that harms the samples. So a box that
//! cannot be read is left out with a warning, and only a failed read is an error.

mod channels;
mod fields;
mod space;

use std::ops::Range;

use self::fields::Fields;
use self::space::Statement;
use super::BOXED_START;
use super::boxes::{Boxes, FileBox};
use crate::error::{Result, Warning, WarningKind};
use crate::image::colour::ColourDescription;
use crate::io::{Input, OrDamage};
use crate::limits::MAX_ICC_PROFILE_BYTES;
use crate::memory;

/// Enough for the largest palette, and for the start of a profile that is too large.
const MAX_BOX_BYTES: usize = MAX_ICC_PROFILE_BYTES + 4;

/// What `file` says about its colours.
pub fn colour_description(file: Input) -> Result<ColourDescription> {
    let mut reader = Reader { file, found: ColourDescription::default(), best: None };
    if *file.take(0, BOXED_START.len())? == *BOXED_START {
        reader.read_file()?;
    }
    let Reader { mut found, best, .. } = reader;
    if let Some(best) = best {
        best.add_to(&mut found);
    }
    Ok(found)
}

struct Reader<'a> {
    file: Input<'a>,
    found: ColourDescription,
    /// The best colour space statement so far. A file may state its colour space in several ways.
    best: Option<Statement>,
}

impl Reader<'_> {
    /// The JP2 header takes precedence. Anything that it lacks is taken from the JPX headers of the
    /// first codestream and layer, and then from boxes that a writer has put outside any header.
    fn read_file(&mut self) -> Result<()> {
        const HEADERS: [&[u8; 4]; 3] = [b"jp2h", b"jpch", b"jplh"];
        const BOXES: [&[u8; 4]; 4] = [b"colr", b"pclr", b"cmap", b"cdef"];
        let (mut first_of_name, mut passed_codestream) = (Vec::<FileBox>::new(), false);
        let after_signature = BOXED_START.len()..self.file.len();
        for found in Boxes::within(self.file, after_signature).clipping(*b"jp2c") {
            let found = match found.or_damage()? {
                // A second signature box means that another file has been appended to this one.
                Ok(found) if &found.name == b"jP  " => break,
                Ok(found) => found,
                // Padding after the codestream is harmless.
                Err(_) if passed_codestream => break,
                Err(error) => return Err(error),
            };
            passed_codestream |= &found.name == b"jp2c";
            let matters = HEADERS.contains(&&found.name) || BOXES.contains(&&found.name);
            if matters && first_of_name.iter().all(|earlier| earlier.name != found.name) {
                first_of_name.push(found);
            }
        }
        let named = |name: &[u8; 4]| first_of_name.iter().find(|it| &it.name == name);
        for header in HEADERS.into_iter().filter_map(named) {
            self.read_header(header.content.clone(), true)?;
        }
        BOXES.into_iter().filter_map(named).try_for_each(|misplaced| self.read_box(misplaced))
    }

    fn read_header(&mut self, content: Range<usize>, may_hold_groups: bool) -> Result<()> {
        for found in Boxes::within(self.file, content) {
            match found.or_damage()? {
                Ok(group) if &group.name == b"cgrp" && may_hold_groups => {
                    self.read_header(group.content, false)?;
                }
                Ok(found) => self.read_box(&found)?,
                Err(_) => self.found.warn(irregular(
                    "a box in the header has a wrong length, so the rest of that was ignored",
                )),
            }
        }
        Ok(())
    }

    fn read_box(&mut self, found: &FileBox) -> Result<()> {
        let Self { file, found: colour, best } = self;
        let length = found.content.len().min(MAX_BOX_BYTES);
        let content = || file.take(found.content.start, length);
        match &found.name {
            b"colr" => {
                let content = content()?;
                memory::expect(length as u64)?;
                let new = Statement::read(Fields(&content), colour);
                if best.as_ref().is_none_or(|best| new.is_better_than(best)) {
                    *best = Some(new);
                }
            }
            b"pclr" if colour.palette.is_empty() => {
                let content = content()?;
                memory::expect(length as u64 * channels::MEMORY_PER_PALETTE_BYTE)?;
                channels::read_palette(Fields(&content), colour);
            }
            b"cmap" if colour.mappings.is_empty() => {
                channels::read_mappings(Fields(&content()?), colour);
            }
            b"cdef" if colour.roles.is_empty() => channels::read_roles(Fields(&content()?), colour),
            _ => {}
        }
        Ok(())
    }
}

fn irregular(cause: &str) -> Warning {
    Warning::new(WarningKind::Irregular, cause)
}

#[cfg(test)]
mod tests {
    use super::super::tests::{boxed, file_of};
    use super::*;
    use crate::image::colour::ColourSpace;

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
    fn short_boxes_are_left_out_with_a_warning() {
        for name in [b"colr", b"pclr", b"cmap", b"cdef"] {
            let mut description = described(&[boxed(name, &[1, 1, 1])]).unwrap();
            let [warning] = &std::mem::take(&mut description.warnings)[..] else { panic!() };
            assert_eq!(warning.kind(), WarningKind::Irregular);
            assert!(warning.to_string().contains(str::from_utf8(name).unwrap()), "{warning}");
            assert_eq!(description, ColourDescription::default());
        }
    }
}
