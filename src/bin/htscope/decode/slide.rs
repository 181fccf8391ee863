//! A slide as an input of the `decode` command: one of its levels, or a region of that.

use std::path::PathBuf;

use htscope::{Decoder, Error, Image, Label, Metadata, Patch, PixelFormat, Result, Setting, Slide};

use super::job::{Flaws, Settings};
use super::output::{ImageSource, Product};
use crate::arguments::{DecodeArguments, Region};
use crate::console;
use crate::files::{Banded, View};
use crate::flags;
use crate::outlets::Written;

/// A band may take the budget divided by this. It is held three times: as its tiles' codestreams, as
/// their pixels, and as the assembled band.
const BANDS_IN_BUDGET: u64 = 8;
const AMPLE_BAND_BYTES: u64 = 128 << 20;
/// The bytes per pixel that are assumed when the height of the bands is chosen.
const PIXEL_BYTES: u64 = 4;

pub struct SlideJob {
    index: usize,
    pub path: PathBuf,
    slide: Slide,
    level: usize,
    region: Region,
    band_rows: u32,
}

struct Patches<'a> {
    job: &'a SlideJob,
    decoder: &'a mut Decoder,
    flaws: &'a mut Flaws,
}

impl SlideJob {
    pub fn new(index: usize, path: PathBuf, slide: Slide, settings: &Settings) -> Result<Self> {
        let DecodeArguments { level, region, reduce, layers, frame, .. } = *settings.arguments;
        if reduce > 0 || layers.is_some() || frame.is_some() {
            let cause = ("a slide is not decoded with ", Setting::Reduce, ", ", Setting::Layers);
            return Err(Error::invalid(
                (cause, " or ", Setting::Frame),
                ("choose a resolution with ", Setting::Level),
            ));
        }
        let level = level.unwrap_or(0);
        let size = slide.levels().get(level).map(|it| [it.width, it.height]);
        let region = region.unwrap_or(Region { corner: [0, 0], size: size.unwrap_or([1, 1]) });
        // The slide will refuse a region outside the level. Such a region stays one band, so that the
        // error quotes the user's own numbers.
        let band_rows = match size.filter(|&size| region.lies_within(size)) {
            Some(_) => {
                (settings.max_memory / BANDS_IN_BUDGET).min(AMPLE_BAND_BYTES)
                    / (PIXEL_BYTES * u64::from(region.size[0]))
            }
            None => u32::MAX.into(),
        };
        for warning in slide.warnings() {
            console::warning(&path, warning.worded(flags::running()));
        }
        Ok(Self {
            index,
            slide: slide.label(&path),
            path,
            level,
            region,
            band_rows: band_rows.max(1) as u32,
        })
    }

    /// Decodes and writes the region, band by band.
    pub fn run(
        &self,
        decoder: &mut Decoder,
        settings: &Settings,
        flaws: &mut Flaws,
    ) -> Result<Written> {
        let mut patches = Patches { job: self, decoder, flaws };
        let Some(outputs) = &settings.outputs else { return patches.discard() };
        let mut metadata = Metadata::default();
        metadata.resolution =
            self.slide.microns_per_pixel().map(|it| it.map(|microns| 1e6 / microns));
        let scale = self.slide.levels().get(self.level).map_or(1.0, |level| level.downsample);
        let product = Product {
            index: self.index,
            path: &self.path,
            label: &Label::new(&self.path),
            frame: None,
            is_large: self.band_rows < self.region.size[1],
            presentation: Ok(self.slide.presentation().clone()),
            first_pixel: [0, 0],
            view: View { scale, ..View::WHOLE },
            metadata_kinds: metadata
                .resolution
                .map(|_| "resolution")
                .into_iter()
                .chain(["the slide's description"])
                .collect(),
            metadata: &|| Ok(metadata.clone()),
            info: None,
        };
        outputs.write(product, &mut patches)
    }

    /// Cuts the region into bands. A band ends at the edge of a row of tiles, if it is tall enough to
    /// reach one.
    fn bands(&self) -> impl Iterator<Item = Patch> {
        let Region { corner: [x, mut top], size: [width, mut rows_left] } = self.region;
        let tile_rows = self.slide.levels().get(self.level).map_or(1, |level| level.tile_size[1]);
        std::iter::from_fn(move || {
            let past_tiles = top.saturating_add(self.band_rows) % tile_rows;
            let rows = match self.band_rows {
                most if most >= rows_left => rows_left,
                most => Some(most.saturating_sub(past_tiles)).filter(|&it| it > 0).unwrap_or(most),
            };
            let band = (rows > 0).then(|| Patch::new(self.level, x, top, width, rows));
            (top, rows_left) = (top.saturating_add(rows), rows_left - rows);
            band
        })
    }
}

impl ImageSource for Patches<'_> {
    fn banded(&mut self) -> Result<Banded<'_>> {
        let Self { job, decoder, flaws } = self;
        let bands = job.bands().map(|band| {
            job.slide.read(decoder, [band]).remove(0).inspect(|it: &Image| flaws.note(it))
        });
        Banded::new(bands, |first: &PixelFormat| {
            let mut whole = first.clone();
            whole.height = job.region.size[1];
            whole.components.iter_mut().for_each(|component| component.height = job.region.size[1]);
            whole
        })
    }
}
