//! The metadata that is carried over from a decoded file to its picture file.

use htscope::Metadata;

use super::PictureFormat;
use super::geo::{self, View};
use super::tags::{self, Field};

#[derive(Default)]
pub struct Carried {
    /// Pixels per metre.
    pub resolution: Option<[f64; 2]>,
    pub xmp: Option<Vec<u8>>,
    /// The EXIF block, for PNG only.
    pub exif: Option<Vec<u8>>,
    /// The EXIF and GeoTIFF tags, for TIFF only.
    pub fields: Vec<Field>,
}

impl Carried {
    /// Takes the metadata that `format` can store. `kinds` lists the kinds of metadata that are left
    /// out, and each kind that is taken is removed from it.
    pub fn new(
        metadata: Metadata,
        view: View,
        format: PictureFormat,
        kinds: &mut Vec<&'static str>,
    ) -> Self {
        let (mut carried, is_tiff) = (Self::default(), format == PictureFormat::Tiff);
        if !is_tiff && format != PictureFormat::Png {
            return carried;
        }
        let mut take = |kind| kinds.retain(|it| *it != kind);
        // Both formats store the resolution in 32-bit numbers.
        let fits = |pixels: &[f64; 2]| {
            pixels.iter().all(|it| (if is_tiff { 1e-3 } else { 0.5 }..2e9).contains(it))
        };
        carried.resolution = metadata
            .resolution
            .map(|it| it.map(|pixels| pixels / view.scale))
            .filter(fits)
            .inspect(|_| take("resolution"));
        carried.xmp = metadata
            .xmp
            .filter(|it| is_tiff || str::from_utf8(it).is_ok())
            .inspect(|_| take("XMP"));
        let fields = |structure: &Option<Vec<u8>>, wanted| {
            tags::read_from(structure.as_ref()?, wanted).ok().filter(|it| !it.is_empty())
        };
        if !is_tiff {
            carried.exif =
                metadata.exif.filter(|it| super::read::is_tiff(it)).inspect(|_| take("EXIF"));
            return carried;
        }
        carried.fields =
            fields(&metadata.exif, &tags::EXIF).inspect(|_| take("EXIF")).unwrap_or_default();
        if let Some(mut geotiff) =
            fields(&metadata.geotiff, &geo::TAGS).inspect(|_| take("GeoTIFF"))
        {
            geo::adjust(&mut geotiff, view);
            carried.fields.extend(geotiff);
        }
        carried
    }
}
