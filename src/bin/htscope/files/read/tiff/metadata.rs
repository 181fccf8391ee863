//! The metadata of a TIFF's page: what a JPH file can carry, and the kinds that it cannot.

use htscope::Metadata;
use tiff::tags::{ResolutionUnit, Tag, Type};

use super::directory::Directory;
use crate::files::geo;
use crate::files::tags::{self, EXIF_DIRECTORY, Field, GPS_DIRECTORY, ORIENTATION};

const XMP: u16 = 700;
/// Software and DateTime are not listed: they describe the TIFF itself, and not its picture.
const KINDS: [(&str, &[u16]); 9] = [
    ("EXIF", &[EXIF_DIRECTORY, GPS_DIRECTORY]),
    ("XMP", &[XMP]),
    ("IPTC", &[33723]),
    ("Photoshop data", &[34377, 37724]),
    ("GeoTIFF tags", &geo::TAGS),
    ("GDAL tags", &[42112, 42113]),
    ("gamma", &[301]),
    ("chromaticities", &[318, 319]),
    ("text", &[269, 271, 272, 285, 315, 33432]),
];

/// Returns the metadata, adjusted for the picture once it is turned upright, and the names of the kinds
/// that are left out.
pub fn read(page: &Directory, orientation: u16) -> (Metadata, Vec<&'static str>) {
    let has = |code: &u16| page.has(Tag::Unknown(*code));
    let listed = KINDS.iter().filter(|(_, codes)| codes.iter().any(has));
    let mut kinds = Vec::from_iter(listed.map(|&(kind, _)| kind));
    kinds.extend(has_description(page).then_some("description"));
    kinds.extend(has_resolution(page).then_some("resolution"));

    let (mut metadata, is_turned) = (Metadata::default(), (2..=8).contains(&orientation));
    let fields = |wanted: &[u16]| tags::read(page, wanted).ok().filter(|it| !it.is_empty());
    // EXIF has a place for the text too.
    if kinds.iter().any(|kind| ["EXIF", "text"].contains(kind))
        && let Some(mut exif) = fields(&tags::EXIF)
    {
        for field in exif.iter_mut().filter(|field| field.tag == ORIENTATION && is_turned) {
            *field = Field::shorts(ORIENTATION, &[1]);
        }
        metadata.exif = tags::structure_of(&exif, false).ok();
    }
    // GeoTIFF's coordinates refer to the pixels as stored, so they are dropped if the picture is turned.
    if !is_turned && let Some(mut geotiff) = fields(&geo::TAGS) {
        let was_for_points = geo::restate_matrix_for_areas(&mut geotiff);
        kinds
            .extend(was_for_points.then_some("that the pixels are points (their places are kept)"));
        metadata.geotiff = tags::structure_of(&geotiff, true).ok();
    }
    metadata.xmp = page
        .bytes(Tag::Unknown(XMP))
        .ok()
        .filter(|it| !it.is_empty())
        .map(|it| with_upright_orientation(it, orientation));
    metadata.resolution = resolution(page).map(|[across, down]| {
        if (5..=8).contains(&orientation) { [down, across] } else { [across, down] }
    });
    kinds.retain(|&kind| match kind {
        "EXIF" | "text" | "description" => metadata.exif.is_none(),
        "GeoTIFF tags" => metadata.geotiff.is_none(),
        "XMP" => metadata.xmp.is_none(),
        "resolution" => metadata.resolution.is_none(),
        _ => true,
    });
    (metadata, kinds)
}

/// XMP repeats the orientation, as an attribute or as an element. This sets it to 1, which is upright.
fn with_upright_orientation(xmp: &[u8], orientation: u16) -> Vec<u8> {
    let mut xmp = xmp.to_vec();
    for start in ["tiff:Orientation=\"", "tiff:Orientation='", "tiff:Orientation>"] {
        if let Some(place) = memchr::memmem::find(&xmp, format!("{start}{orientation}").as_bytes())
            && (2..=8).contains(&orientation)
        {
            xmp[place + start.len()] = b'1';
        }
    }
    xmp
}

/// The resolution, in pixels per metre.
fn resolution(page: &Directory) -> Option<[f64; 2]> {
    let units_in_metre =
        match ResolutionUnit::from_u16(page.number_or(Tag::ResolutionUnit, 2).ok()? as u16)? {
            ResolutionUnit::Inch => 1.0 / 0.0254,
            ResolutionUnit::Centimeter => 100.0,
            _ => return None,
        };
    let pixels = |tag: Tag| match tags::read(page, &[tag.to_u16()])
        .ok()?
        .first()?
        .numbers::<u32>(Type::RATIONAL)[..]
    {
        [above, below] => {
            Some(f64::from(above) / f64::from(below) * units_in_metre).filter(|it| it.is_normal())
        }
        _ => None,
    };
    Some([pixels(Tag::XResolution)?, pixels(Tag::YResolution)?])
}

/// Whether the page has a description worth keeping. By default, tifffile writes one that only repeats
/// the size.
fn has_description(tags: &Directory) -> bool {
    let text = tags.bytes(Tag::ImageDescription).unwrap_or_default();
    let is_shape = text.starts_with(b"{\"shape\":") && !text[9..].contains(&b':');
    !is_shape && text.iter().any(|&byte| byte != 0)
}

/// Whether the page has a meaningful resolution. Writers that know none state square pixels with no
/// unit.
fn has_resolution(tags: &Directory) -> bool {
    let no_unit = ResolutionUnit::None.to_u16().into();
    let has_unit = tags.number_or(Tag::ResolutionUnit, 0) != Ok(no_unit);
    tags.has(Tag::XResolution)
        && (has_unit || tags.bytes(Tag::XResolution) != tags.bytes(Tag::YResolution))
}
