//! Wraps a codestream in JPH boxes.

use super::cases::Case;

pub const SRGB: u8 = 16;
pub const GREY: u8 = 17;
pub const SYCC: u8 = 18;

pub fn boxed(name: &[u8; 4], content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32 + 8).to_be_bytes(), name, content].concat()
}

pub fn enumerated_colours(space: u8) -> Vec<u8> {
    boxed(b"colr", &[1, 0, 0, 0, 0, 0, space])
}

/// Each entry is a channel, its type and its colour.
pub fn channel_definitions(entries: &[[u16; 3]]) -> Vec<u8> {
    let numbers = [&[entries.len() as u16], entries.as_flattened()].concat();
    boxed(b"cdef", &numbers.into_iter().flat_map(u16::to_be_bytes).collect::<Vec<_>>())
}

pub fn jph(case: &Case, codestream: &[u8], colour_boxes: &[Vec<u8>]) -> Vec<u8> {
    let first = case.components[0];
    let depth = (first.bit_depth - 1) | u8::from(first.signed) << 7;
    let image_header = [
        &case.size[1].to_be_bytes()[..],
        &case.size[0].to_be_bytes(),
        &(case.components.len() as u16).to_be_bytes(),
        &[depth, 7, 0, 0],
    ];
    let header = [boxed(b"ihdr", &image_header.concat()), colour_boxes.concat()];
    let boxes = [
        boxed(b"jP  ", b"\r\n\x87\n"),
        boxed(b"ftyp", b"jph \0\0\0\0jph "),
        boxed(b"jp2h", &header.concat()),
        boxed(b"jp2c", codestream),
    ];
    boxes.concat()
}
