//! Turns a JP2, JPH or JPX file into a JPH file with new codestreams and its other boxes kept.

use std::ops::Range;

use super::BOXED_START;
use super::boxes::{Boxes, FileBox};
use super::write::{jph_start, write_box, write_codestream_header};
use crate::error::{Error, Result};
use crate::io::{Input, OrDamage};
use crate::memory;

const LONGEST_BOX_HEADER: usize = 16;
/// The index boxes of JPIP, which hold offsets into the file.
const INDEX_BOXES: [&[u8; 4]; 3] = [b"iptr", b"cidx", b"fidx"];

/// The part of a JPH file before its codestream box, made from all the other boxes of an input file.
pub struct ReboxedHead {
    pub boxes: Vec<u8>,
    pub had_index: bool,
    /// Whether the last box was followed by bytes that are not a box.
    pub had_trailer: bool,
}

/// Builds the head for a file with one codestream. The codestream box is to come last, so that it can
/// have any length.
pub fn reboxed_head(file: Input) -> Result<ReboxedHead> {
    let mut head = ReboxedHead { boxes: jph_start(), had_index: false, had_trailer: false };
    for found in Boxes::within(file, BOXED_START.len()..file.len()).clipping(*b"jp2c") {
        match found.or_damage()? {
            Ok(FileBox { name, .. }) if matches!(&name, b"ftyp" | b"jp2c") => {}
            Ok(FileBox { name, .. }) if INDEX_BOXES.contains(&&name) => head.had_index = true,
            Ok(FileBox { name, content, .. }) => {
                // Write a new box header, since the old one may say that the box extends to the end of
                // the file.
                let content = file.get(content)?;
                memory::reserve(&mut head.boxes, LONGEST_BOX_HEADER + content.len())?;
                write_box(&mut head.boxes, &name, |out| out.extend_from_slice(&content));
            }
            Err(_) => head.had_trailer = true,
        }
    }
    Ok(head)
}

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

/// `next_codestream` is called for the replacement of each codestream in turn. Returns the new file,
/// and whether index boxes were left out because their offsets no longer hold.
pub fn rebox_as_jph(
    file: &[u8],
    mut next_codestream: impl FnMut() -> Vec<u8>,
) -> Result<(Vec<u8>, bool)> {
    let (mut out, mut had_index, mut end) = (jph_start(), false, BOXED_START.len());
    for found in top_boxes(file) {
        end = found.content.end;
        match &found.name {
            // The signature of a further file that is joined to this one.
            b"jP  " => memory::append(&mut out, &jph_start())?,
            b"ftyp" => {}
            name if INDEX_BOXES.contains(&name) => had_index = true,
            b"jp2c" => {
                let codestream = next_codestream();
                memory::reserve(&mut out, LONGEST_BOX_HEADER)?;
                write_codestream_header(codestream.len(), &mut out);
                // Reserve room for the boxes that follow too, so that the buffer is not reallocated
                // again.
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
