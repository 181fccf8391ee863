//! Writes what the `decode` command has decoded, in the format that was asked for.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use htscope::{
    ColourSpace, Conversion, Error, ErrorKind, Image, ImageInfo, JobStage, Label, Metadata,
    Presentation, Remedy, Result, Setting, Warning, WarningKind,
};

use crate::files::{
    Banded, Carried, ComponentFormat, FileFormat, Fitted, Notice, Out, PictureFormat, TiffLayout,
    View, io_error, metadata_notice, profile_notice, write_pgx, write_raw,
};
use crate::job::JOB;
use crate::outlets::{Outlets, Piece, Target, Written};
use crate::sequence::{FrameNumber, y4m};
use crate::{console, flags};

const SERIES_NOTICE: &str =
    "each frame has its own file, with its number in the name; --frame picks one";
/// Upsampling chroma or applying a palette usually makes a picture at most this many times as large as
/// its decoded image.
const USUAL_GROWTH: u64 = 4;

pub struct Outputs {
    pub format: FileFormat,
    pub outlets: Outlets,
    pub tiff_layout: TiffLayout,
    pub frame_rate: Option<[u32; 2]>,
    pub max_memory: u64,
    /// The warnings already printed, which every file of a series would otherwise repeat.
    pub warned: Mutex<HashSet<String>>,
}

/// What is known of an image to write, beside its samples.
pub struct Product<'a> {
    /// The index of the image's input.
    pub index: usize,
    pub path: &'a Path,
    pub label: &'a Label,
    pub frame: Option<FrameNumber>,
    /// Whether the image is too large for memory.
    pub is_large: bool,
    pub presentation: Result<Presentation>,
    /// Where the picture starts on the reduced reference grid. The decoded image can start earlier, if
    /// it has a margin for upsampling.
    pub first_pixel: [u32; 2],
    pub view: View,
    pub metadata_kinds: Vec<&'static str>,
    pub metadata: &'a dyn Fn() -> Result<Metadata>,
    pub info: Option<&'a ImageInfo>,
}

/// An image whose bands can be read more than once.
pub trait ImageSource {
    fn banded(&mut self) -> Result<Banded<'_>>;

    fn discard(&mut self) -> Result<Written> {
        let outcome = self.banded()?.for_each(|_| Ok(()));
        outcome.map(|()| Written::default()).map_err(|error| io_error("cannot decode", error))
    }
}

impl ImageSource for &Image {
    fn banded(&mut self) -> Result<Banded<'_>> {
        Ok(Banded::whole(self))
    }
}

impl Outputs {
    /// Whether an input's frames all go into one file.
    pub fn joins(&self, frame: Option<FrameNumber>) -> bool {
        match self.format {
            FileFormat::Components(ComponentFormat::Y4m) => true,
            FileFormat::Components(ComponentFormat::Raw)
                if frame.is_some_and(|it| it.count.is_none()) =>
            {
                true
            }
            _ => self.outlets.is_standard_output(),
        }
    }

    pub fn write(&self, mut product: Product, image: &mut dyn ImageSource) -> Result<Written> {
        let joins = self.joins(product.frame);
        let target = self.outlets.target(product.index, product.frame, joins, product.is_large)?;
        let mut written = match self.format {
            FileFormat::Components(format) => {
                self.write_components(&product, image, format, &target)?
            }
            FileFormat::Picture(format) => {
                self.write_picture(&mut product, image, format, &target)?
            }
        };
        written.notices.extend(metadata_notice(&product.metadata_kinds));
        written.notices.extend((product.frame.is_some() && !joins).then_some(SERIES_NOTICE.into()));
        Ok(written)
    }

    fn write_components(
        &self,
        product: &Product,
        image: &mut dyn ImageSource,
        format: ComponentFormat,
        target: &Target,
    ) -> Result<Written> {
        let piece = match (format, target) {
            (ComponentFormat::Pgx, Target::File(path)) => {
                if let Some(stale) =
                    write_pgx(path, &self.outlets.protected, |write| write(image.banded()?))?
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
                None
            }
            (ComponentFormat::Y4m, _) => {
                self.write_video_frame(product, image.banded()?, target)?
            }
            _ => {
                let mut image = image.banded()?;
                self.outlets.write(target, |out| write_raw(out, &mut image))?
            }
        };
        // These formats must work even where the colour boxes cannot be read.
        let has_profile = product.presentation.as_ref().is_ok_and(|it| it.icc_profile().is_some());
        Ok(Written {
            notices: Vec::from_iter(has_profile.then(|| profile_notice("a file of components"))),
            piece,
        })
    }

    fn write_video_frame(
        &self,
        product: &Product,
        mut image: Banded,
        target: &Target,
    ) -> Result<Option<Piece>> {
        let (format, presentation) =
            (&image.format, product.presentation.as_ref().map_err(Clone::clone)?);
        let chroma = format.components.get(1).map_or([1, 1], |it| it.subsampling.map(u32::from));
        let is_ycc = chroma != [1, 1]
            || matches!(presentation.colour_space(), ColourSpace::Sycc | ColourSpace::Unstated);
        let is_colour = format.components.len() >= 3
            && (!is_ycc || product.info.is_none_or(|it| it.colour_transform));
        if is_colour || presentation.unapplied(format).iter().any(|it| *it != Conversion::YccToRgb)
        {
            let remedy =
                "write pictures, which ffmpeg reads from `--format ppm -o -` with `-f image2pipe`";
            return Err(Error::unsupported(
                "Y4M of frames that are neither YCbCr nor plain grey",
                remedy,
            ));
        }
        if (0..2).any(|axis| format.origin[axis] % chroma[axis] != 0) {
            return Err(Error::invalid(
                "the frame starts between two samples of its chroma",
                ("start ", Setting::Region, " at even numbers"),
            ));
        }
        let head = y4m::header(
            format,
            product.info.and_then(|it| y4m::note_in(&it.comments)),
            self.frame_rate,
        )?;
        let write = |out: &mut dyn Out| {
            out.write_all(y4m::FRAME_START).and_then(|()| write_raw(out, &mut image))
        };
        Ok(self.outlets.write(target, write)?.map(|piece| piece.after(head)))
    }

    fn write_picture(
        &self,
        product: &mut Product,
        image: &mut dyn ImageSource,
        format: PictureFormat,
        target: &Target,
    ) -> Result<Written> {
        let image = image.banded()?;
        let converting = JOB.enter(JobStage::Convert, Some(product.label));
        let mut presentation =
            std::mem::replace(&mut product.presentation, Ok(Presentation::default()))?;
        // An NPY array is for computing, not for display, so its values are never inverted.
        if format == PictureFormat::Npy {
            presentation = presentation.without_inversion();
        }
        let mut fitted = Fitted::new(image, &presentation, product.first_pixel)?;
        let bytes = fitted.row_bytes().saturating_mul(fitted.height.into());
        // Upsampling and palettes can make a picture far larger than its image.
        if bytes > self.max_memory.max(fitted.image_bytes().saturating_mul(USUAL_GROWTH)) {
            let cause = format!("the picture would take {bytes} bytes");
            let remedy = Remedy::new(("raise ", Setting::MaxMemory)).or("write .pgx");
            return Err(Error::new(ErrorKind::Limit, cause, remedy));
        }
        format.fit(&mut fitted, &self.tiff_layout, self.max_memory)?;
        if !product.metadata_kinds.is_empty() {
            fitted.metadata = Carried::new(
                (product.metadata)()?,
                product.view,
                format,
                &mut product.metadata_kinds,
            );
        }
        drop(converting);
        let piece =
            self.outlets.write(target, |out| format.write(out, &mut fitted, &self.tiff_layout))?;
        let mut notices = self.tell(product.path, &fitted.warnings);
        notices.append(&mut fitted.notices);
        Ok(Written { notices, piece })
    }

    /// Prints the warnings that report a fault in the file, and returns the others as notices.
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
