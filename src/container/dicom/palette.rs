//! A DICOM palette's lookup tables, plain (PS3.3 C.7.6.3.1.5) or segmented (PS3.3 C.7.9.2).

use super::elements::words;
use crate::image::colour::PaletteColumn;

const DISCRETE: u16 = 0;
const LINEAR: u16 = 1;
const INDIRECT: u16 = 2;
const MAX_ENTRIES: usize = 1 << 16;
/// A segment of one entry has at most four words, so no table needs more bytes than this.
const MAX_SEGMENTED_BYTES: usize = 8 * MAX_ENTRIES;

/// One colour's table, from whichever of the two forms the file has. `None` if it lacks entries.
pub fn column(
    descriptor: &[u8],
    plain: &[u8],
    segmented: &[u8],
    has_signed_indices: bool,
) -> Option<PaletteColumn> {
    let mut descriptor = words(descriptor);
    let (count, first_index, bits) = (descriptor.next()?, descriptor.next()?, descriptor.next()?);
    let count = if count == 0 { MAX_ENTRIES } else { usize::from(count) };
    let segmented = &segmented[..segmented.len().min(MAX_SEGMENTED_BYTES)];
    // Entries of 8 bits are found both packed and in words of their own.
    let entries: Vec<i32> = if plain.len() >= 2 * count {
        words(plain).take(count).map(i32::from).collect()
    } else if plain.len() >= count && bits <= 8 {
        plain[..count].iter().map(|&entry| entry.into()).collect()
    } else {
        let packed = || Segments::of(segmented.iter().map(|&byte| byte.into()), 1).expand(count);
        let in_words = || Segments::of(words(segmented), 2).expand(count);
        (bits <= 8).then(packed).flatten().or_else(in_words)?
    };
    let bit_depth = if bits <= 8 && entries.iter().all(|&entry| entry < 256) { 8 } else { 16 };
    let first_index =
        if has_signed_indices { (first_index as i16).into() } else { first_index.into() };
    Some(PaletteColumn { bit_depth, signed: false, first_index, entries })
}

/// Segmented data, in units as wide as an entry.
struct Segments {
    units: Vec<u16>,
    unit_bytes: usize,
}

impl Segments {
    fn of(units: impl Iterator<Item = u16>, unit_bytes: usize) -> Self {
        Self { units: units.collect(), unit_bytes }
    }

    fn expand(&self, count: usize) -> Option<Vec<i32>> {
        let (mut entries, mut place) = (Vec::new(), 0);
        while entries.len() < count {
            place = match *self.units.get(place..)? {
                [INDIRECT, copies, ref rest @ ..] => {
                    let offset = rest.get(..4 / self.unit_bytes)?;
                    let join = |high, &low| high << (8 * self.unit_bytes) | usize::from(low);
                    let mut copied = offset.iter().rfold(0, join) / self.unit_bytes;
                    for _ in 0..copies {
                        if entries.len() < count {
                            copied = self.add_direct(copied, &mut entries)?;
                        }
                    }
                    (copies > 0).then_some(place + 2 + offset.len())?
                }
                _ => self.add_direct(place, &mut entries)?,
            };
        }
        entries.truncate(count);
        Some(entries)
    }

    /// Adds the entries of the discrete or linear segment at `place`, and returns where it ends.
    fn add_direct(&self, place: usize, entries: &mut Vec<i32>) -> Option<usize> {
        match *self.units.get(place..)? {
            [DISCRETE, length @ 1..=u16::MAX, ref rest @ ..] => {
                entries.extend(rest.get(..length.into())?.iter().map(|&entry| i32::from(entry)));
                Some(place + 2 + usize::from(length))
            }
            [LINEAR, length @ 1..=u16::MAX, last, ..] => {
                let before = f64::from(*entries.last()?);
                let slope = (f64::from(last) - before) / f64::from(length);
                let entry = |step| (before + slope * f64::from(step)).round_ties_even() as i32;
                entries.extend((1..=length).map(entry));
                Some(place + 3)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(words: &[u16]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn entries(descriptor: [u16; 3], segmented: &[u8]) -> Option<Vec<i32>> {
        column(&bytes(&descriptor), &[], segmented, false).map(|column| column.entries)
    }

    #[test]
    fn each_kind_of_segment_expands_at_either_width() {
        let expected = [10, 20, 30, 40, 50, 0, 17, 33, 50];
        // The indirect segment copies the linear one, which then starts from another entry.
        let in_words = bytes(&[0, 2, 10, 20, 1, 3, 50, 0, 1, 0, 2, 1, 8, 0]);
        let packed = [0, 2, 10, 20, 1, 3, 50, 0, 1, 0, 2, 1, 4, 0, 0, 0];
        assert_eq!(entries([9, 0, 16], &in_words).unwrap(), expected);
        assert_eq!(entries([9, 0, 8], &in_words).unwrap(), expected);
        assert_eq!(entries([9, 0, 8], &packed).unwrap(), expected);
    }

    #[test]
    fn segments_that_do_not_give_the_table_are_refused() {
        let too_few: &[u16] = &[0, 2, 10, 20];
        let (starts_linear, copies_itself, is_unknown) = (&[1, 4, 9], &[2, 1, 0, 0], &[3, 4, 9]);
        for segments in [too_few, starts_linear, copies_itself, is_unknown] {
            assert_eq!(entries([4, 0, 16], &bytes(segments)), None, "{segments:?}");
        }
    }

    #[test]
    fn the_first_index_has_the_sign_of_the_samples() {
        let first = |signed| column(&bytes(&[1, 0xFFFE, 16]), &[0, 0], &[], signed).unwrap();
        assert_eq!([first(true).first_index, first(false).first_index], [-2, 0xFFFE]);
    }
}
