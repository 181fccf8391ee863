//! Gives each kind of image of the `encode` command to the codec that it needs.

use htscope::{Encoded, Encoder, Migrator, Pixels, Result, TranscodeInput, Transcoded, Warning};

use super::subjects::{Content, Unpacked};
use super::{Pipeline, in_tiles};
use crate::arguments::Common;
use crate::capture::Capture;
use crate::files::Notice;
use crate::job::close_down;
use crate::outlets::Piece;
use crate::sequence::FrameNumber;

/// Between batches, the encoder may keep working memory of up to the budget divided by this.
const KEPT_IN_BUDGET: u64 = 4;

pub(super) struct Codecs<'a> {
    pipeline: &'a Pipeline<'a>,
    encoder: Encoder,
    /// Made when the first DICOM file comes.
    migrator: Option<Result<Migrator>>,
    capture: Capture,
}

pub struct Coded {
    pub output: Output,
    pub frame: Option<FrameNumber>,
    pub notices: Vec<Notice>,
}

pub enum Output {
    Encoded(Encoded),
    Dicom(Transcoded),
    /// The file was written as it was encoded.
    Written(Option<Piece>, Vec<Warning>),
}

/// The pixels to pass to the encoder. `None` for a DICOM file or a picture that is encoded tile by tile,
/// which take other routes.
fn pixels(image: &Unpacked) -> Option<Pixels<'_>> {
    let pixels = match &image.content {
        Content::Picture(raster) => raster.described(raster.image.pixels()),
        Content::Frame(frame, note, _) => {
            Pixels::from(frame).ycc(true).alpha(frame.format().components.len() == 4).comment(note)
        }
        Content::Dicom(_) | Content::InTiles(_) => return None,
    };
    Some(pixels.label(&image.label))
}

impl<'a> Codecs<'a> {
    pub fn new(encoder: Encoder, pipeline: &'a Pipeline, common: &Common) -> Self {
        Self { pipeline, encoder, migrator: None, capture: Capture::new(common) }
    }

    pub fn code_single(&mut self, image: Unpacked) -> Result<Coded> {
        let file = pixels(&image).map(|pixels| self.capture.run(|| self.encoder.encode(&pixels)));
        let dicom = self.recode(std::slice::from_ref(&image), 0);
        self.complete(image, &mut file.into_iter(), &mut dicom.into_iter())
    }

    pub fn code(
        &mut self,
        images: Vec<Unpacked>,
        later_calls: usize,
    ) -> Result<Vec<Result<Coded>>> {
        self.encoder.expect_later_calls(later_calls);
        let files = match Vec::from_iter(images.iter().filter_map(pixels)) {
            batch if batch.is_empty() => Vec::new(),
            batch => self.capture.run_batch(batch.len(), || self.encoder.encode_batch(&batch)),
        };
        // An encoder keeps its working memory. A new encoder frees it, since the next picture's file may
        // need the room.
        if images.iter().map(|it| it.working_bytes).sum::<u64>()
            > self.pipeline.max_memory / KEPT_IN_BUDGET
        {
            self.encoder = Encoder::new(self.pipeline.options.clone())?;
        }
        let (mut files, mut dicom) =
            (files.into_iter(), self.recode(&images, later_calls).into_iter());
        Ok(images.into_iter().map(|image| self.complete(image, &mut files, &mut dicom)).collect())
    }

    /// Re-codes the DICOM files among the images, and returns a result for each of those files.
    fn recode(&mut self, images: &[Unpacked], later_calls: usize) -> Vec<Result<Transcoded>> {
        let files = Vec::from_iter(images.iter().filter_map(|image| match &image.content {
            Content::Dicom(file) => Some(TranscodeInput::new(file).label(&image.label)),
            _ => None,
        }));
        if files.is_empty() {
            return Vec::new();
        }
        match self.migrator.get_or_insert_with(|| Migrator::new(self.pipeline.options.clone())) {
            Ok(migrator) => {
                migrator.expect_later_calls(later_calls);
                migrator.recode_batch(files)
            }
            Err(error) => vec![Err(error.clone()); files.len()],
        }
    }

    fn complete(
        &mut self,
        Unpacked { content, index, label, frame, .. }: Unpacked,
        files: &mut dyn Iterator<Item = Result<Encoded>>,
        dicom: &mut dyn Iterator<Item = Result<Transcoded>>,
    ) -> Result<Coded> {
        let mut encoded = || files.next().expect("each image has a result").map(Output::Encoded);
        let (output, notices) = match content {
            Content::Picture(raster) => {
                close_down(raster.image);
                (encoded(), raster.notices)
            }
            Content::Frame(_, _, lost) => (encoded(), Vec::from_iter(lost)),
            Content::Dicom(_) => {
                (dicom.next().expect("each file has a result").map(Output::Dicom), Vec::new())
            }
            Content::InTiles(windows) => {
                return in_tiles::encode(*windows, index, &label, &mut self.encoder, self.pipeline);
            }
        };
        Ok(Coded {
            output: output.map_err(|error| error.prefixed(&FrameNumber::prefix(frame)))?,
            frame,
            notices,
        })
    }
}
