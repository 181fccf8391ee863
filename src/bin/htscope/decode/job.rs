//! One image of the `decode` command: what to ask the decoder for, and what to do with it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use htscope::{
    Error, ErrorKind, Image, ImageInfo, JobStage, Label, Picture, Remedy, Request, Result, Setting,
    Warning, WarningKind,
};

use super::input::Frames;
use crate::arguments::{DecodeArguments, Region};
use crate::files::{
    ComponentFormat, FileFormat, Notice, PictureFormat, ProtectedFiles, metadata_notice,
    profile_notice, stale_component, write_components, write_picture,
};
use crate::job::{JOB, step};
use crate::{console, flags, memory};

const SERIES_NOTICE: &str =
    "each frame has its own file, with its number in the name; --frame picks one";

/// What all jobs of a run share.
pub struct Settings<'a> {
    pub arguments: &'a DecodeArguments,
    pub max_memory: u64,
    pub outputs: Option<Outputs>,
}

pub struct Outputs {
    format: FileFormat,
    /// One for each input.
    paths: Vec<PathBuf>,
    /// The same, to keep a numbered frame from taking one.
    taken: HashSet<PathBuf>,
    protected: ProtectedFiles,
    /// The files of a series would all repeat the same warning.
    warned: Mutex<HashSet<String>>,
}

pub struct Job {
    pub frame: Frames,
    pub label: Label,
    /// An estimate of the memory that the image takes.
    pub image_bytes: u64,
    region: Option<Region>,
    /// Where the picture starts on the reduced reference grid, if `region` has a margin.
    first_pixel: Option<[u32; 2]>,
}

impl Outputs {
    pub fn new(format: FileFormat, paths: Vec<PathBuf>, protected: ProtectedFiles) -> Self {
        let taken = paths.iter().cloned().collect();
        Self { format, paths, taken, protected, warned: Mutex::default() }
    }

    /// Prints the warnings that speak of a fault in the file, and returns the others as notices.
    fn tell(&self, input: &Path, warnings: &[Warning]) -> Vec<Notice> {
        let mut notices = Vec::new();
        for warning in warnings {
            let text = warning.worded(flags::running());
            match warning.kind() {
                WarningKind::Contradiction | WarningKind::Dropped | WarningKind::Irregular => {
                    self.warn_once(input, text)
                }
                WarningKind::Inverted => {
                    let advised = warning.clone().with_remedy(".npy and .pgx keep the values");
                    notices.push(advised.worded(flags::running()).into());
                }
                _ => notices.push(text.into()),
            }
        }
        notices
    }

    fn warn_once(&self, input: &Path, text: String) {
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(text.clone()) {
            console::warning(input, text);
        }
    }
}

impl Job {
    pub fn new(frame: Frames, settings: &Settings) -> Result<Self> {
        let DecodeArguments { region, reduce, .. } = *settings.arguments;
        let label = frame.profile_label();
        let info = step(JobStage::Read, &label, || frame.info())?;
        let format = settings.outputs.as_ref().map(|outputs| outputs.format);
        let widened = region
            .filter(|_| matches!(format, Some(FileFormat::Picture(_))))
            .and_then(|region| with_upsampling_margin(region, &info, reduce));
        let (region, first_pixel) = widened.map_or((region, None), |(r, at)| (Some(r), Some(at)));
        let image_bytes = image_bytes(&info, settings.arguments);
        Ok(Self { frame, label, image_bytes, region, first_pixel })
    }

    pub fn request(&self, settings: &Settings) -> Request<'_> {
        let mut request = self.frame.request().label(&self.label).reduce(settings.arguments.reduce);
        if let Some(Region { corner: [x, y], size: [width, height] }) = self.region {
            request = request.region(x, y, width, height);
        }
        settings.arguments.layers.map_or(request, |layers| request.layers(layers))
    }

    /// Writes the image of input `index`, if the run has outputs.
    pub fn write(&self, image: &Image, index: usize, settings: &Settings) -> Result<Vec<Notice>> {
        self.note_held(image);
        let Some(outputs) = &settings.outputs else { return Ok(Vec::new()) };
        let path = self.frame.output_path(&outputs.paths[index]);
        let in_series = self.frame.input.series_length.is_some();
        if in_series && outputs.taken.contains(&path) {
            let cause = format!("another input is written to {}", path.display());
            return Err(self.frame.blame(Error::invalid(cause, "write them to separate folders")));
        }
        let written = match outputs.format {
            FileFormat::Components(format) => self.write_components(image, format, &path, outputs),
            FileFormat::Picture(format) => {
                self.write_picture(image, format, &path, outputs, settings.max_memory)
            }
        };
        let mut notices = written.map_err(|error| self.frame.blame(error))?;
        notices.extend(metadata_notice(&self.frame.metadata_kinds()));
        notices.extend(in_series.then_some(SERIES_NOTICE.into()));
        Ok(notices)
    }

    pub fn note_held(&self, image: &Image) {
        memory::note_held(self.frame.input.memory + image.format().byte_len());
    }

    fn write_components(
        &self,
        image: &Image,
        format: ComponentFormat,
        path: &Path,
        outputs: &Outputs,
    ) -> Result<Vec<Notice>> {
        write_components(image, format, path, &outputs.protected)?;
        if format == ComponentFormat::Pgx
            && let Some(stale) = stale_component(image, path)
        {
            let set = path.display();
            console::warning(
                &stale,
                format_args!(
                    "this older file is not part of the image, but encoding {set} would join it; \
                     remove it, or choose another output name"
                ),
            );
        }
        // These formats must work even where the colour boxes cannot be read.
        let has_profile = self.frame.presentation().is_ok_and(|it| it.icc_profile().is_some());
        Ok(Vec::from_iter(has_profile.then(|| profile_notice("a file of components"))))
    }

    fn write_picture(
        &self,
        image: &Image,
        format: PictureFormat,
        path: &Path,
        outputs: &Outputs,
        max_memory: u64,
    ) -> Result<Vec<Notice>> {
        let converting = JOB.enter(JobStage::Convert, Some(&self.label));
        let mut presentation = self.frame.presentation()?;
        // An array is for computing with, not for looking at.
        if format == PictureFormat::Npy {
            presentation = presentation.without_inversion();
        }
        let mut picture = Picture::new(image, &presentation)?;
        let mut notices = outputs.tell(&self.frame.input.path, picture.warnings());
        self.first_pixel.map(|point| picture.crop_before(point)).transpose()?;
        let bytes = picture.format().byte_len();
        // Upsampling and palettes can make a picture far larger than its image.
        if bytes > max_memory {
            let cause = format!("the picture would take {bytes} bytes");
            let remedy = Remedy::new(("raise ", Setting::MaxMemory)).or("write .pgx");
            return Err(Error::new(ErrorKind::Limit, cause, remedy));
        }
        drop(converting);
        notices.extend(write_picture(picture, format, path, &outputs.protected)?);
        Ok(notices)
    }
}

/// An estimate of the memory that the image takes.
pub fn image_bytes(
    info: &ImageInfo,
    &DecodeArguments { region, reduce, .. }: &DecodeArguments,
) -> u64 {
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
