//! Turns a JP2, JPH or JPX file into a JPH file with new codestreams and its other boxes kept.

use std::ops::Range;

use super::BOXED_START;
use super::boxes::{Boxes, FileBox};
use super::write::{jph_start, write_codestream_header};
use crate::error::{Error, Result};
use crate::memory;

const LONGEST_BOX_HEADER: usize = 16;

fn top_boxes(file: &[u8]) -> impl Iterator<Item = FileBox> {
    let range = BOXED_START.len()..file.len();
    Boxes::within(file.into(), range).clipping(*b"jp2c").map_while(Result::ok)
}

/// Where the codestreams are that [`rebox_as_jph`] replaces.
pub fn boxed_codestreams(file: &[u8]) -> Result<Vec<Range<usize>>> {
    let mut ranges = Vec::new();
    for found in top_boxes(file) {
        match &found.name {
            b"ftbl" => {
                let feature = "a JPX codestream stored in fragments";
                return Err(
                    Error::unsupported(feature, "save the image as JP2 or JPH").at(found.offset)
                );
            }
            b"jp2c" => memory::push(&mut ranges, found.content)?,
            _ => {}
        }
    }
    Ok(ranges)
}

/// `next_codestream` gives what replaces each in turn. With the new file comes whether index boxes,
/// which hold offsets into the old one, were left out.
pub fn rebox_as_jph(
    file: &[u8],
    mut next_codestream: impl FnMut() -> Vec<u8>,
) -> Result<(Vec<u8>, bool)> {
    let (mut out, mut had_index, mut end) = (jph_start(), false, BOXED_START.len());
    for found in top_boxes(file) {
        end = found.content.end;
        match &found.name {
            b"ftyp" => {}
            b"iptr" | b"cidx" | b"fidx" => had_index = true,
            b"jp2c" => {
                let codestream = next_codestream();
                memory::reserve(&mut out, LONGEST_BOX_HEADER)?;
                write_codestream_header(codestream.len(), &mut out);
                // With room for the boxes that follow, the file is not moved again.
                memory::reserve(&mut out, codestream.len() + file.len() - end)?;
                out.extend_from_slice(&codestream);
            }
            _ => memory::append(&mut out, &file[found.offset..end])?,
        }
    }
    // Padding or other bytes after the boxes harm no reader, and are not ours to drop.
    memory::append(&mut out, &file[end..])?;
    Ok((out, had_index))
}
