//! Whole-slide images: pyramids in which each tile is a separate JPEG 2000 image.

mod dicom;
mod opening;
mod patches;
mod tiff;
mod tiles;

use serde::{Deserialize, Serialize};

use self::tiles::Tiles;
use crate::backend::DeviceImage;
use crate::codec::Decoder;
use crate::container::SlideInstance;
use crate::error::{Error, ErrorKind, Result, Warning};
use crate::image::{Image, PixelFormat};
use crate::io::SourceBytes;
use crate::picture::Presentation;
use crate::profile::Label;

type File = Box<dyn SourceBytes + Send + Sync>;

/// A tiled TIFF or SVS file with JPEG 2000 tiles, or the DICOM instances of a slide.
///
/// It reads only the tiles that patches need. Threads can share it, each with its own decoder.
///
/// ```no_run
/// use htscope::{Decoder, DecoderOptions, Layout, Patch, Slide};
///
/// let slide = Slide::open("biopsy.svs")?;
/// let mut decoder = Decoder::new(DecoderOptions::default().layout(Layout::Interleaved))?;
/// let patches = (0..64).map(|column| Patch::new(0, 224 * column, 5000, 224, 224));
/// for patch in slide.read(&mut decoder, patches) {
///     assert_eq!(patch?.as_bytes().len(), 224 * 224 * 3);
/// }
/// # Ok::<(), htscope::Error>(())
/// ```
pub struct Slide {
    files: Vec<File>,
    levels: Vec<SlideLevel>,
    /// The tiles of each level.
    tiles: Vec<Tiles>,
    facts: Facts,
    label: Option<Label>,
}

/// What holds for all levels.
struct Facts {
    /// The format of a one-pixel patch, according to the headers.
    pixel: PixelFormat,
    /// The colour space and ICC profile of the patches.
    presentation: Presentation,
    microns_per_pixel: Option<[f64; 2]>,
    warnings: Vec<Warning>,
}

/// One resolution of a [`Slide`].
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SlideLevel {
    /// Pixels in a row.
    pub width: u32,
    /// Rows of pixels.
    pub height: u32,
    /// A tile's width and height.
    pub tile_size: [u32; 2],
    /// The downsampling factor relative to level 0, as the mean of the horizontal and vertical factors.
    pub downsample: f64,
}

/// A rectangle of one level of a [`Slide`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Patch {
    level: usize,
    region: [u32; 4],
}

impl Patch {
    /// A patch at `x`, `y` from the top left corner of `level`, in that level's pixels. It must lie
    /// within the level.
    pub fn new(level: usize, x: u32, y: u32, width: u32, height: u32) -> Self {
        Self { level, region: [x, y, width, height] }
    }
}

impl Slide {
    /// Opens one TIFF, or DICOM instances in any order. Instances that are not pyramid levels, such as
    /// the label, are ignored.
    pub fn new<B: SourceBytes + Send + Sync + 'static>(
        files: impl IntoIterator<Item = B>,
    ) -> Result<Self> {
        Self::of_files(files.into_iter().map(|file| Box::new(file) as File).collect())
    }

    fn of_files(files: Vec<File>) -> Result<Self> {
        let as_tiff = match &files[..] {
            // Check for DICOM first. Some DICOM files are also TIFF files, but of their own level only.
            [only] if SlideInstance::read(only.as_input())?.is_none() => {
                tiff::read(only.as_input())?
            }
            _ => None,
        };
        let (tiles, facts) = as_tiff.map_or_else(|| dicom::read(&files), Ok)?;
        let level = |Tiles { size, tile_size, .. }: &Tiles| {
            let [across, down] =
                [0, 1].map(|it| f64::from(tiles[0].size[it]) / f64::from(size[it]));
            SlideLevel {
                width: size[0],
                height: size[1],
                tile_size: *tile_size,
                downsample: across.midpoint(down),
            }
        };
        Ok(Self { files, levels: tiles.iter().map(level).collect(), tiles, facts, label: None })
    }

    /// Names the slide's tiles in the profile. [`open`](Self::open) sets the label to the path.
    #[must_use]
    pub fn label(self, label: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { label: Some(Label::new(label)), ..self }
    }

    /// The levels, from the largest to the smallest.
    pub fn levels(&self) -> &[SlideLevel] {
        &self.levels
    }

    /// The width and height of a pixel of level 0 in micrometres, if the slide states them.
    pub fn microns_per_pixel(&self) -> Option<[f64; 2]> {
        self.facts.microns_per_pixel
    }

    /// The patches' colour space, and the slide's ICC profile, which is carried and not applied.
    pub fn presentation(&self) -> &Presentation {
        &self.facts.presentation
    }

    /// Warnings about parts of the slide that cannot be read.
    pub fn warnings(&self) -> &[Warning] {
        &self.facts.warnings
    }

    /// Decodes patches as grey or RGB pictures, in the decoder's layout. Each patch succeeds or fails
    /// independently.
    ///
    /// The patches' tiles are decoded as one batch, or as several if they are too many for the memory
    /// budget; [`Decoder::reports`] has a report for each. A tile that several patches share is
    /// decoded once, and only over the area that they cover. Where the slide has no tile, a colour
    /// patch is white and a grey patch is 0.
    pub fn read(
        &self,
        decoder: &mut Decoder,
        patches: impl IntoIterator<Item = Patch>,
    ) -> Vec<Result<Image>> {
        patches::read(self, decoder, &Vec::from_iter(patches))
    }

    /// Like [`read`](Self::read), but leaves the patches in GPU memory. They are assembled on the host
    /// and then uploaded.
    pub fn read_to_device(
        &self,
        decoder: &mut Decoder,
        patches: impl IntoIterator<Item = Patch>,
    ) -> Vec<Result<DeviceImage>> {
        let mut images = Vec::new();
        let outcomes =
            self.read(decoder, patches).into_iter().map(|it| it.map(|image| images.push(image)));
        let outcomes = Vec::from_iter(outcomes);
        let mut uploaded = decoder.upload_batch(images).into_iter();
        let mut next = |()| uploaded.next().expect("each image has a result");
        outcomes.into_iter().map(|outcome| outcome.and_then(&mut next)).collect()
    }
}

fn not_a_slide(cause: &str) -> Error {
    let remedy =
        "give a tiled TIFF or SVS file with JPEG 2000 tiles, or the DICOM files of a slide";
    Error::new(ErrorKind::UnknownFormat, cause, remedy)
}

impl std::fmt::Debug for Slide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Slide").field("levels", &self.levels).finish_non_exhaustive()
    }
}
