//! Reads the `pclr`, `cmap` and `cdef` boxes (T.800 I.5.3.4 to I.5.3.6).

use super::fields::Fields;
use super::irregular;
use crate::error::{Warning, WarningKind};
use crate::image::colour::{Alpha, ChannelMapping, ChannelRole, ColourDescription, PaletteColumn};
use crate::limits::MAX_COMPONENTS;

/// The most bits that the standard allows in a palette entry. Entries are cut to `MAX_KEPT_BITS`.
const MAX_STATED_BITS: u8 = 38;
const MAX_KEPT_BITS: u8 = 16;
/// Memory for each byte of the box. An entry is held twice: as a `u64` in a list that doubles as it
/// grows, and then as an `i32`.
pub const MEMORY_PER_PALETTE_BYTE: u64 = 20;
/// The value for "unspecified" as a channel type or an association in `cdef`.
const UNSPECIFIED: usize = 0xFFFF;

/// A column of a palette as the box has it.
struct StoredColumn {
    bits: u8,
    signed: bool,
    entries: Vec<u64>,
}

impl StoredColumn {
    fn bytes(&self) -> u8 {
        self.bits.div_ceil(8)
    }

    /// Signed columns are not checked, because their spare bits may just repeat the sign.
    fn exceeds_its_depth(&self) -> bool {
        !self.signed && self.entries.iter().any(|entry| entry >> self.bits != 0)
    }

    fn kept(&self) -> PaletteColumn {
        let (unused, bit_depth) = (64 - self.bits, self.bits.min(MAX_KEPT_BITS));
        let entry = |&stored: &u64| match self.signed {
            true => ((stored << unused) as i64 >> (64 - bit_depth)) as i32,
            false => (stored << unused >> (64 - bit_depth)) as i32,
        };
        let entries = self.entries.iter().map(entry).collect();
        PaletteColumn { bit_depth, signed: self.signed, first_index: 0, entries }
    }
}

pub fn read_palette(mut fields: Fields, colour: &mut ColourDescription) {
    let Some((mut columns, is_whole)) = read_columns(&mut fields) else {
        return colour.warn(irregular("the 'pclr' box holds no palette, so it was ignored"));
    };
    if !is_whole {
        colour.warn(irregular("the palette lacks entries, for which its last one stands in"));
    }
    // If one column exceeds its depth, widen every unsigned column. The others may just happen to have
    // only small entries.
    if columns.iter().any(StoredColumn::exceeds_its_depth) {
        for column in columns.iter_mut().filter(|column| !column.signed) {
            column.bits = 8 * column.bytes();
        }
        let cause = "the palette's entries have more bits than it declares; they were kept whole";
        colour.warn(Warning::new(WarningKind::Contradiction, cause));
    }
    if columns.iter().any(|column| column.bits > MAX_KEPT_BITS) {
        let cause = "the palette's entries were cut to their top 16 bits";
        colour.warn(Warning::new(WarningKind::Dropped, cause));
    }
    colour.palette = columns.iter().map(StoredColumn::kept).collect();
}

/// Returns the columns, and whether they have all the entries that the box states. `None` if they have
/// no entries.
fn read_columns(fields: &mut Fields) -> Option<(Vec<StoredColumn>, bool)> {
    let (stated_entries, column_count) = (fields.index(2)?, fields.index(1)?);
    let column = |&depth: &u8| {
        let (bits, signed) = ((depth & 0x7F) + 1, depth >= 0x80);
        (bits <= MAX_STATED_BITS).then_some(StoredColumn { bits, signed, entries: Vec::new() })
    };
    let mut columns: Vec<_> =
        fields.bytes(column_count)?.iter().map(column).collect::<Option<_>>()?;
    let entry_bytes = columns.iter().map(|column| usize::from(column.bytes())).sum();
    let entries = stated_entries.min(fields.0.len().checked_div(entry_bytes)?);
    for _ in 0..entries {
        for column in &mut columns {
            column.entries.push(fields.number(column.bytes().into())?);
        }
    }
    (entries > 0).then_some((columns, entries == stated_entries))
}

pub fn read_mappings(mut fields: Fields, colour: &mut ColourDescription) {
    let count = fields.0.len().div_ceil(4);
    let mapping = |_| {
        let (component, kind, column) = (fields.index(2)?, fields.index(1)?, fields.index(1)?);
        (kind <= 1)
            .then_some(ChannelMapping { component, palette_column: (kind == 1).then_some(column) })
    };
    match (count <= MAX_COMPONENTS).then(|| (0..count).map(mapping).collect()).flatten() {
        Some(mappings) => colour.mappings = mappings,
        None => colour.warn(irregular("the 'cmap' box cannot be read, so it was ignored")),
    }
}

pub fn read_roles(mut fields: Fields, colour: &mut ColourDescription) {
    let count = fields.index(2);
    let role = |_| {
        let (channel, kind, association) = (fields.index(2)?, fields.index(2)?, fields.index(2)?);
        let role = match (kind, association) {
            (0, 0 | UNSPECIFIED) => ChannelRole::AnyColour,
            (0, _) => ChannelRole::Colour(association - 1),
            (1, _) => ChannelRole::Alpha(Alpha::Straight),
            (2, _) => ChannelRole::Alpha(Alpha::Premultiplied),
            _ => ChannelRole::Other,
        };
        Some((channel, role))
    };
    colour.roles = (0..count.unwrap_or(0)).map_while(role).collect();
    if count != Some(colour.roles.len()) {
        colour.warn(irregular("the 'cdef' box is too short, so not all channels are defined"));
    }
}
