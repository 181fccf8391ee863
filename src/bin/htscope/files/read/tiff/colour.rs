//! Turns a TIFF's samples into the grey or RGB that they stand for.

use htscope::{ColourSpace, Depth, Picture, Result};

use super::page::{Colours, Page};
use crate::files::read::raster::{Raster, Shape};
use crate::files::read::stored::Stored;

pub fn final_shape(page: &Page) -> Shape {
    match page.colours {
        Colours::Palette { bits, .. } => {
            Shape { depths: vec![Depth::new(bits, false); 3], ..page.shape }
        }
        _ => page.shape.clone(),
    }
}

pub fn as_grey_or_rgb(raster: Raster, page: &Page, max_memory: u64) -> Result<Raster> {
    let shape = raster.shape();
    let depth = shape.depths[0];
    match &page.colours {
        Colours::Grey | Colours::Rgb => Ok(raster),
        Colours::WhiteIsZero => {
            let sample = raster.sampler();
            raster.remade(&shape, max_memory, |pixel, channel| match channel {
                0 => (depth.lowest() + depth.highest()).wrapping_sub(sample(pixel, 0)),
                _ => sample(pixel, channel),
            })
        }
        Colours::Palette { entries, .. } => {
            let (sample, colours) = (raster.sampler(), entries.len() / 3);
            raster.remade(
                &final_shape(page).with_size(Some([shape.width, shape.height])),
                max_memory,
                |pixel, channel| entries[channel * colours + sample(pixel, 0) as usize].into(),
            )
        }
        Colours::YCbCr => {
            let image =
                Picture::new(&raster.image.into_image()?, &ColourSpace::Sycc.into())?.to_image()?;
            Ok(Raster { image: Stored::Apart(image), ..raster })
        }
    }
}
