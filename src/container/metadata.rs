//! Tells which kinds of metadata a file's boxes hold (T.800 I.5.3.7, I.6 and I.7).

use super::BOXED_START;
use super::boxes::{Boxes, FileBox};
use crate::io::Input;

/// The identifiers that start a UUID box.
const UUIDS: [(&[u8; 16], &str); 5] = [
    (b"JpgTiffExif->JP2", "EXIF"),
    (b"\x05\x37\xCD\xAB\x9D\x0C\x44\x31\xA7\x2A\xFA\x56\x1F\x2A\x11\x3E", "EXIF"),
    (b"\xBE\x7A\xCF\xCB\x97\xA9\x42\xE8\x9C\x71\x99\x94\x91\xE3\xAF\xAC", "XMP"),
    (b"\x33\xC7\xA4\xD2\xB8\x1D\x47\x23\xA0\xBA\xF1\xA3\xE0\x97\xAD\x38", "IPTC"),
    (b"\xB1\x4B\xF8\xBD\x08\x3D\x4B\x43\xA5\xAE\x8C\xD7\xD5\xA6\xCE\x03", "GeoTIFF"),
];

/// Each kind once, as far as the boxes can be read. Decoding reports any damage that matters.
pub fn metadata_kinds(file: Input) -> Vec<&'static str> {
    let mut kinds = Vec::new();
    if file.take(0, BOXED_START.len()).is_ok_and(|start| *start == *BOXED_START) {
        for found in Boxes::within(file, 0..file.len()).flatten() {
            kinds.extend(kind_of(file, found).filter(|kind| !kinds.contains(kind)));
        }
    }
    kinds
}

fn kind_of(file: Input, found: FileBox) -> Option<&'static str> {
    match &found.name {
        b"jp2h" => {
            let mut inner = Boxes::within(file, found.content).flatten();
            inner.any(|inner| &inner.name == b"res ").then_some("resolution")
        }
        b"uuid" => {
            let identifier = file.take(found.content.start, 16).ok()?;
            let known = UUIDS.iter().find(|(uuid, _)| uuid[..] == *identifier);
            Some(known.map_or("vendor data", |&(_, kind)| kind))
        }
        b"xml " => Some("XML"),
        b"asoc" | b"lbl " => Some("labelled data"),
        b"jp2i" => Some("rights information"),
        _ => None,
    }
}
