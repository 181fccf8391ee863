//! One file of the `decode` command: what to ask the decoder for, and what to do with the image.

use std::path::{Path, PathBuf};

use crate::cli::arguments::{DecodeArguments, Region};
use crate::cli::inputs;
use crate::container::colour_description;
use crate::error::{Error, ErrorKind, Result};
use crate::image::files::{
    FileFormat, Notice, Picture, ProtectedFiles, write_components, write_picture,
};
use crate::{Image, ImageInfo, Request, inspect};

/// What all jobs of a run share.
pub struct Settings<'a> {
    pub arguments: &'a DecodeArguments,
    pub max_memory: u64,
    pub outputs: Option<Outputs>,
}

pub struct Outputs {
    pub format: FileFormat,
    /// One for each input.
    pub paths: Vec<PathBuf>,
    pub protected: ProtectedFiles,
}

pub struct Job {
    file: Vec<u8>,
    region: Option<Region>,
    /// Where the picture starts on the reduced reference grid, if `region` has a margin.
    first_pixel: Option<[u32; 2]>,
    /// An estimate of the memory that the file and its image take.
    pub bytes: u64,
}

impl Job {
    pub fn load(path: &Path, settings: &Settings) -> Result<Self> {
        let DecodeArguments { region, reduce, .. } = *settings.arguments;
        let file = inputs::read(path, &inputs::JPEG2000, settings.max_memory)?;
        let info = inspect(&file)?;
        let bytes = image_bytes(&info, region, reduce).saturating_add(file.len() as u64);
        let format = settings.outputs.as_ref().map(|outputs| outputs.format);
        let widened = region
            .filter(|_| matches!(format, Some(FileFormat::Picture(_))))
            .and_then(|region| with_upsampling_margin(region, &info, reduce));
        let (region, first_pixel) = widened.map_or((region, None), |(r, at)| (Some(r), Some(at)));
        Ok(Self { file, region, first_pixel, bytes })
    }

    pub fn request(&self, settings: &Settings) -> Request<'_> {
        let mut request = Request::new(&self.file).reduce(settings.arguments.reduce);
        if let Some(Region { corner: [x, y], size: [width, height] }) = self.region {
            request = request.region(x, y, width, height);
        }
        settings.arguments.layers.map_or(request, |layers| request.layers(layers))
    }

    /// Writes the image of input `index`, if the run has outputs.
    pub fn write(&self, image: &Image, index: usize, settings: &Settings) -> Result<Vec<Notice>> {
        let Some(Outputs { format, paths, protected }) = &settings.outputs else {
            return Ok(Vec::new());
        };
        match *format {
            FileFormat::Components(format) => {
                write_components(image, format, &paths[index], protected).map(|()| Vec::new())
            }
            FileFormat::Picture(format) => {
                let colour = colour_description(&self.file)?;
                let mut picture = Picture::new(image, &colour)?;
                self.first_pixel.map(|point| picture.crop_before(point)).transpose()?;
                // Upsampling and palettes can make a picture far larger than its image.
                if picture.byte_len() > settings.max_memory {
                    let cause = format!("the picture would take {} bytes", picture.byte_len());
                    let remedy = "raise --max-memory, or write .pgx";
                    return Err(Error::new(ErrorKind::Limit, cause, remedy));
                }
                write_picture(picture, format, &paths[index], protected)
            }
        }
    }
}

fn image_bytes(info: &ImageInfo, region: Option<Region>, reduce: u8) -> u64 {
    let [width, height] = region.map_or([info.width, info.height], |region| region.size);
    let is_deep = info.components.iter().any(|component| component.bit_depth > 8);
    let samples = info.components.iter().map(|component| {
        let reduced = |length: u32| u64::from(length).div_ceil(1 << reduce);
        reduced(component.width.min(width)) * reduced(component.height.min(height))
    });
    samples.fold(0, u64::saturating_add).saturating_mul(1 + u64::from(is_deep))
}

/// A region's first pixels may share their chroma with pixels before it. Returns the region
/// extended to those, and where the one asked for starts on the reduced reference grid.
fn with_upsampling_margin(
    region: Region,
    info: &ImageInfo,
    reduce: u8,
) -> Option<(Region, [u32; 2])> {
    let end = |axis: usize| u64::from(region.corner[axis]) + u64::from(region.size[axis]);
    // The decoder refuses it, and must quote the user's own numbers.
    if end(0) > info.width.into() || end(1) > info.height.into() {
        return None;
    }
    let (mut widened, mut first_pixel) = (region, [0; 2]);
    for (axis, first) in first_pixel.iter_mut().enumerate() {
        let step = info.components.iter().map(|component| component.subsampling[axis]).max()?;
        let corner = u64::from(region.corner[axis]);
        let margin = (u64::from(step - 1) << reduce).min(corner) as u32;
        widened.corner[axis] -= margin;
        widened.size[axis] += margin;
        *first = (u64::from(info.origin[axis]) + corner).div_ceil(1 << reduce) as u32;
    }
    (widened != region).then_some((widened, first_pixel))
}
