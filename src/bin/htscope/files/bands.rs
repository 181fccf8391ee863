//! An image on its way into a file: whole, or in bands that are decoded as the writer asks for them.

use std::io;

use htscope::{Image, PixelFormat, Result};

pub struct Banded<'a> {
    /// The format of the whole image.
    pub format: PixelFormat,
    first: First<'a>,
    rest: Box<dyn Iterator<Item = Result<Image>> + 'a>,
}

enum First<'a> {
    Whole(&'a Image),
    /// `None` once it has been written.
    Band(Option<Image>),
}

impl<'a> Banded<'a> {
    pub fn whole(image: &'a Image) -> Self {
        Self {
            format: image.format().clone(),
            first: First::Whole(image),
            rest: Box::new(std::iter::empty()),
        }
    }

    /// `format` derives the format of the whole image from that of the first band.
    pub fn new(
        mut bands: impl Iterator<Item = Result<Image>> + 'a,
        format: impl FnOnce(&PixelFormat) -> PixelFormat,
    ) -> Result<Self> {
        let first = bands.next().expect("an image has a band")?;
        Ok(Self {
            format: format(first.format()),
            first: First::Band(Some(first)),
            rest: Box::new(bands),
        })
    }

    pub fn first(&self) -> &Image {
        match &self.first {
            First::Whole(image) => image,
            First::Band(band) => {
                band.as_ref().expect("the bands are looked at before they are written")
            }
        }
    }

    /// Passes each band to `take`, from the top down. Only one band is in memory at a time.
    pub fn for_each(&mut self, mut take: impl FnMut(&Image) -> io::Result<()>) -> io::Result<()> {
        let first = match &mut self.first {
            First::Whole(image) => return take(image),
            First::Band(band) => band.take().map(Ok),
        };
        first
            .into_iter()
            .chain(&mut self.rest)
            .try_for_each(|band| take(&band.map_err(io::Error::other)?))
    }
}
