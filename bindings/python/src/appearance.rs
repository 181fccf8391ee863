//! A file's colour information and metadata, for the Pillow plug-in.

use htscope::{
    ColourSpace, Depth, Image, Metadata, Picture, PixelFormat, Pixels, Result, SourceBytes,
};
use pyo3::prelude::*;

/// The keys of `Appearance` in `_native.pyi`.
#[derive(IntoPyObject)]
pub struct Appearance {
    space: &'static str,
    has_alpha: bool,
    /// For each channel: its bits, whether it is signed, and whether it has floats.
    depths: Vec<(u8, bool, bool)>,
    notes: Notes,
}

/// The keys of `Notes` in `_native.pyi`.
#[derive(Default, FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub struct Notes {
    icc_profile: Option<Vec<u8>>,
    /// Pixels per metre.
    resolution: Option<[f64; 2]>,
    exif: Option<Vec<u8>>,
    xmp: Option<Vec<u8>>,
}

impl Appearance {
    pub fn of<B: SourceBytes>(source: &htscope::Source<B>) -> Result<Self> {
        // A picture's channels do not depend on its size, so one pixel shows them.
        let mut format = PixelFormat::new(1, 1, 0, 8, false, Default::default());
        format.components = source.info()?.components;
        format.components.iter_mut().for_each(|it| (it.width, it.height) = (1, 1));
        let (pixel, presentation) = (Image::new(format)?, source.presentation(0)?);
        let picture = Picture::new(&pixel, &presentation)?;
        let Metadata { resolution, exif, xmp, .. } = source.metadata()?;
        let depths = picture.format().components.iter().map(Depth::of);
        Ok(Self {
            space: match picture.colour_space() {
                ColourSpace::Grey => "grey",
                ColourSpace::Rgb => "rgb",
                ColourSpace::Cmyk => "cmyk",
                _ => "other",
            },
            has_alpha: picture.alpha().is_some(),
            depths: depths.map(|it| (it.bits, it.signed, it.float)).collect(),
            notes: Notes {
                icc_profile: picture.icc_profile().map(Vec::from),
                resolution,
                exif,
                xmp,
            },
        })
    }
}

/// [`Notes`], in the form that `Pixels` can borrow.
pub struct Carried(Option<Vec<u8>>, Metadata);

impl Carried {
    pub fn new(Notes { icc_profile, resolution, exif, xmp }: Notes) -> Self {
        let mut metadata = Metadata::default();
        (metadata.resolution, metadata.exif, metadata.xmp) = (resolution, exif, xmp);
        Self(icc_profile, metadata)
    }

    pub fn with<'a>(&'a self, pixels: Pixels<'a>) -> Pixels<'a> {
        match &self.0 {
            Some(profile) => pixels.metadata(&self.1).icc_profile(profile),
            None => pixels.metadata(&self.1),
        }
    }
}
