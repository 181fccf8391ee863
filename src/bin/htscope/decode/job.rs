//! One image of the `decode` command: what to ask the decoder for, and what to do with it.

use htscope::{
    DEFAULT_MAX_MEMORY, Decoder, Image, ImageInfo, JobStage, Label, Loss, Request, Result, Warning,
};

use super::input::Frames;
use super::output::{ImageSource, Outputs, Product};
use crate::arguments::{DecodeArguments, Region};
use crate::files::{Banded, FileFormat, View};
use crate::job::step;
use crate::memory;
use crate::outlets::Written;

/// A few bytes can claim an image that would fill any disk. So an image larger than the default budget
/// is decoded in bands only if its compression ratio is at most this.
const MOST_COMPRESSION: u64 = 1 << 16;

/// What all jobs of a run share.
pub struct Settings<'a> {
    pub arguments: &'a DecodeArguments,
    pub max_memory: u64,
    pub outputs: Option<Outputs>,
}

pub struct Job {
    pub frame: Frames,
    pub label: Label,
    info: ImageInfo,
    /// An estimate of the memory that the image takes.
    pub image_bytes: u64,
    /// Whether the image is too large to hold, and so is decoded and written in bands of rows.
    pub is_banded: bool,
    region: Option<Region>,
}

/// The warnings and the loss that an image's bands have reported.
#[derive(Default)]
pub struct Flaws {
    pub warnings: Vec<Warning>,
    /// The loss of the first band that had one.
    pub loss: Option<Loss>,
}

struct InBands<'a> {
    decoder: &'a mut Decoder,
    request: Request<'a>,
    flaws: &'a mut Flaws,
}

impl Flaws {
    pub fn note(&mut self, band: &Image) {
        self.loss = self.loss.take().or_else(|| band.loss().cloned());
        for warning in band.warnings() {
            if !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
    }
}

impl ImageSource for InBands<'_> {
    fn banded(&mut self) -> Result<Banded<'_>> {
        let (bands, flaws) = (self.decoder.bands(self.request)?, &mut *self.flaws);
        let format = bands.format().clone();
        Banded::new(bands.inspect(|band| band.iter().for_each(|it| flaws.note(it))), |_| format)
    }
}

impl Job {
    pub fn new(frame: Frames, settings: &Settings) -> Result<Self> {
        let DecodeArguments { region, reduce, .. } = *settings.arguments;
        let label = frame.profile_label();
        let info = step(JobStage::Read, &label, || frame.info())?;
        let is_picture =
            settings.outputs.as_ref().is_some_and(|it| matches!(it.format, FileFormat::Picture(_)));
        let region = region
            .map(|it| if is_picture { with_upsampling_margin(it, &info, reduce) } else { it });
        let (image_bytes, is_banded) =
            (image_bytes(&info, settings.arguments), is_banded(&frame, &info, settings));
        Ok(Self { frame, label, info, image_bytes, is_banded, region })
    }

    pub fn request(&self, settings: &Settings) -> Request<'_> {
        let mut request = self.frame.request().label(&self.label).reduce(settings.arguments.reduce);
        if let Some(Region { corner: [x, y], size: [width, height] }) = self.region {
            request = request.region(x, y, width, height);
        }
        settings.arguments.layers.map_or(request, |layers| request.layers(layers))
    }

    /// Writes the image, if the run has outputs.
    pub fn write(&self, mut image: &Image, settings: &Settings) -> Result<Written> {
        self.note_held(image);
        settings
            .outputs
            .as_ref()
            .map_or(Ok(Written::default()), |it| self.write_to(it, &mut image, settings))
    }

    pub fn run_in_bands(
        &self,
        decoder: &mut Decoder,
        settings: &Settings,
        flaws: &mut Flaws,
    ) -> Result<Written> {
        let mut image = InBands { decoder, request: self.request(settings), flaws };
        match &settings.outputs {
            Some(outputs) => self.write_to(outputs, &mut image, settings),
            None => image.discard().map_err(|error| self.frame.blame(error)),
        }
    }

    pub fn note_held(&self, image: &Image) {
        memory::note_held(self.frame.input.memory + image.format().byte_len());
    }

    fn write_to(
        &self,
        outputs: &Outputs,
        image: &mut dyn ImageSource,
        settings: &Settings,
    ) -> Result<Written> {
        let (DecodeArguments { region, reduce, .. }, origin) =
            (settings.arguments, self.info.origin);
        let (corner, scale) = (region.map_or([0, 0], |it| it.corner), 1u64 << reduce);
        let first_pixel =
            [0, 1].map(|axis| (u64::from(origin[axis]) + u64::from(corner[axis])).div_ceil(scale));
        let product = Product {
            index: self.frame.input.index,
            path: &self.frame.input.path,
            label: &self.label,
            frame: self.frame.number(),
            is_large: self.is_banded,
            presentation: self.frame.presentation(),
            first_pixel: first_pixel.map(|it| it as u32),
            view: View {
                corner: [0, 1]
                    .map(|axis| (first_pixel[axis] * scale - u64::from(origin[axis])) as f64),
                scale: scale as f64,
            },
            metadata_kinds: self.frame.metadata_kinds(),
            metadata: &|| self.frame.metadata(),
            info: Some(&self.info),
        };
        outputs.write(product, image).map_err(|error| self.frame.blame(error))
    }
}

/// Whether an image is too large to decode whole within the budget. `file_bytes` is the coded size of
/// its frame, which counts only up to twice the size of the pixels, since no more of it is read.
pub fn needs_bands(image_bytes: u64, file_bytes: u64, max_memory: u64) -> bool {
    let (read, index) = (file_bytes.min(image_bytes.saturating_mul(2)), image_bytes / 16);
    image_bytes.saturating_add(read).saturating_add(index) > max_memory
}

pub fn is_banded(frame: &Frames, info: &ImageInfo, settings: &Settings) -> bool {
    let (bytes, input) = (image_bytes(info, settings.arguments), &frame.input);
    needs_bands(bytes, input.memory.max(input.frame_memory), settings.max_memory)
        && bytes <= DEFAULT_MAX_MEMORY.max(info.codestream_bytes.saturating_mul(MOST_COMPRESSION))
}

/// An estimate of the memory that the image takes.
pub fn image_bytes(
    info: &ImageInfo,
    &DecodeArguments { region, reduce, .. }: &DecodeArguments,
) -> u64 {
    let [width, height] = region.map_or([info.width, info.height], |region| region.size);
    let deepest = info.components.iter().fold(1, |most, component| component.bit_depth.max(most));
    let samples = info.components.iter().map(|component| {
        let reduced = |length: u32| u64::from(length).div_ceil(1 << reduce);
        reduced(component.width.min(width)) * reduced(component.height.min(height))
    });
    samples
        .fold(0, u64::saturating_add)
        .saturating_mul(deepest.div_ceil(8).next_power_of_two().into())
}

/// Extends a region up and to the left, because its first pixels may share their chroma samples with
/// pixels outside it.
fn with_upsampling_margin(mut region: Region, info: &ImageInfo, reduce: u8) -> Region {
    // The decoder will refuse this region, and its error must quote the user's own numbers.
    if !region.lies_within([info.width, info.height]) {
        return region;
    }
    for axis in [0, 1] {
        let step = info.components.iter().fold(1, |most, it| it.subsampling[axis].max(most));
        let margin = (u64::from(step - 1) << reduce).min(region.corner[axis].into()) as u32;
        region.corner[axis] -= margin;
        region.size[axis] += margin;
    }
    region
}
