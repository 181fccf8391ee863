//! Tells which kinds of metadata a TIFF's page holds.

use tiff::tags::{ResolutionUnit, Tag};

use super::directory::Directory;

/// Software and DateTime are not listed: they describe the TIFF itself, and not its picture.
const KINDS: [(&str, &[u16]); 9] = [
    ("EXIF", &[34665, 34853]),
    ("XMP", &[700]),
    ("IPTC", &[33723]),
    ("Photoshop data", &[34377, 37724]),
    ("GeoTIFF tags", &[33550, 33922, 34264, 34735, 50844]),
    ("GDAL tags", &[42112, 42113]),
    ("gamma", &[301]),
    ("chromaticities", &[318, 319]),
    ("text", &[269, 271, 272, 285, 315, 33432]),
];

pub fn kinds(tags: &Directory) -> Vec<&'static str> {
    let has = |code: &u16| tags.has(Tag::Unknown(*code));
    let listed = KINDS.iter().filter(|(_, codes)| codes.iter().any(has));
    let mut kinds = Vec::from_iter(listed.map(|&(kind, _)| kind));
    kinds.extend(has_description(tags).then_some("description"));
    kinds.extend(has_resolution(tags).then_some("resolution"));
    kinds
}

/// By default tifffile writes one that only repeats the size.
fn has_description(tags: &Directory) -> bool {
    let text = tags.bytes(Tag::ImageDescription).unwrap_or_default();
    let is_shape = text.starts_with(b"{\"shape\":") && !text[9..].contains(&b':');
    !is_shape && text.iter().any(|&byte| byte != 0)
}

/// Square pixels with no unit are what writers state when they know nothing.
fn has_resolution(tags: &Directory) -> bool {
    let no_unit = ResolutionUnit::None.to_u16().into();
    let has_unit = tags.number_or(Tag::ResolutionUnit, 0) != Ok(no_unit);
    tags.has(Tag::XResolution)
        && (has_unit || tags.bytes(Tag::XResolution) != tags.bytes(Tag::YResolution))
}
