//! Re-codes JPEG 2000 as HTJ2K block by block, with no wavelet and no further loss.

mod blocks;
mod codestream;
mod notice;
mod options;

use std::ops::Range;

use crate::container::{self, ContainerKind, DicomRewriter, Frames};
use crate::error::{Error, Remedy, Result, Setting, Warning};
use crate::image::Layout;
use crate::plan::{ImagePlan, Selection};
use blocks::COPIES_OF_OUTPUT;
use codestream::{CodestreamRecoder, Recoded};
use notice::Notice;
pub use options::TranscodeOptions;

/// An HTJ2K file that decodes to the same samples as the one it was made from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transcoded {
    /// The whole file.
    pub bytes: Vec<u8>,
    /// What the input had that it lacks.
    pub warnings: Vec<Warning>,
    /// The same as `warnings`, as plain text.
    pub notices: Vec<&'static str>,
}

/// Re-codes a file with Part 1 or HT code-blocks as HTJ2K, on the CPU.
///
/// A codestream stays bare, JP2 becomes JPH, and DICOM stays DICOM. A layout that would alter
/// samples is refused with [`ErrorKind::InvalidRequest`](crate::ErrorKind::InvalidRequest).
pub fn transcode(file: &[u8], options: &TranscodeOptions) -> Result<Transcoded> {
    Transcoder::new(options.clone())?.transcode(file)
}

/// Does what [`transcode`] does, and keeps its threads from one file to the next.
pub struct Transcoder {
    options: TranscodeOptions,
    recoder: CodestreamRecoder,
}

/// The work on one file.
struct Job<'a> {
    transcoder: &'a mut Transcoder,
    notices: Vec<Notice>,
    /// The memory that the input's other bytes and the finished codestreams take in the output.
    held: u64,
    is_reversible: bool,
}

impl Transcoder {
    /// Fails if the options are impossible for any input.
    pub fn new(options: TranscodeOptions) -> Result<Self> {
        options.check()?;
        Ok(Self { recoder: CodestreamRecoder::new(options.threads), options })
    }

    /// Re-codes a file, into the container that the options name.
    pub fn transcode(&mut self, file: &[u8]) -> Result<Transcoded> {
        self.run(file, self.options.container)
    }

    /// Re-codes a file into this container, whichever the options name.
    pub fn transcode_to(&mut self, file: &[u8], container: ContainerKind) -> Result<Transcoded> {
        self.run(file, Some(container))
    }

    fn run(&mut self, file: &[u8], wanted: Option<ContainerKind>) -> Result<Transcoded> {
        let frames = Frames::read(file.into())?;
        let mut job = Job { transcoder: self, notices: Vec::new(), held: 0, is_reversible: true };
        let bytes = match (&frames.dicom, wanted) {
            (Some(_), None | Some(ContainerKind::Dicom)) => job.dicom(file, &frames)?,
            (Some(_), Some(_)) => {
                let cause = "DICOM can only become DICOM, or its other elements would be lost";
                return Err(Error::invalid(cause, ("use ", Setting::Container.choice("dicom"))));
            }
            (None, _) => job.image(file, wanted)?,
        };
        let warnings = job.notices.iter().map(|notice| notice.warning()).collect();
        Ok(Transcoded {
            bytes,
            warnings,
            notices: job.notices.into_iter().map(Notice::text).collect(),
        })
    }
}

impl std::fmt::Debug for Transcoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transcoder").field("options", &self.options).finish_non_exhaustive()
    }
}

impl Job<'_> {
    fn notice(&mut self, applies: bool, notice: Notice) {
        if applies && !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }

    fn codestream(&mut self, file: &[u8], range: Range<usize>) -> Result<Recoded> {
        let Transcoder { options, recoder } = self.transcoder;
        let recoded = recoder.recode(file, range, options, self.held)?;
        self.held += (COPIES_OF_OUTPUT - 1) * recoded.bytes.len() as u64;
        self.is_reversible &= recoded.is_reversible;
        self.notice(recoded.had_layers, Notice::LayersMerged);
        Ok(recoded)
    }

    /// A file or a DICOM frame, bare or in boxes.
    fn image(&mut self, file: &[u8], wanted: Option<ContainerKind>) -> Result<Vec<u8>> {
        let located = container::locate(file.into())?;
        let is_boxed = located.kind != ContainerKind::Codestream;
        match (is_boxed, wanted) {
            (false, None) | (_, Some(ContainerKind::Codestream)) => {
                self.notice(is_boxed, Notice::BoxesDropped);
                Ok(self.codestream(file, located.codestream)?.bytes)
            }
            (false, Some(ContainerKind::Jph)) => {
                let Recoded { bytes, size, .. } = self.codestream(file, located.codestream)?;
                let format = ImagePlan::new(&size, Selection::WHOLE, Layout::Planar)?.format;
                Ok(container::wrap_as_jph(&format, &bytes))
            }
            (true, None | Some(ContainerKind::Jph)) => {
                self.held += (file.len() - located.codestream.len()) as u64;
                let (bytes, had_index) =
                    container::rebox_as_jph(file, |range| Ok(self.codestream(file, range)?.bytes))?;
                self.notice(had_index, Notice::IndexDropped);
                Ok(bytes)
            }
            (_, Some(_)) => Err(Error::invalid(
                "a file that is not DICOM can only become JPH or a bare codestream",
                Remedy::new(("use ", Setting::Container.choice("jph")))
                    .or(("use ", Setting::Container.choice("codestream"))),
            )),
        }
    }

    fn dicom(&mut self, file: &[u8], frames: &Frames) -> Result<Vec<u8>> {
        let rewriter = DicomRewriter::new(file)?;
        self.held += rewriter.kept_bytes();
        self.notice(rewriter.has_coded_icon(), Notice::IconKept);
        let mut coded = Vec::new();
        for number in 0..frames.count() {
            let frame = frames.frame(file.into(), number)?;
            coded.push(self.image(&frame.bytes(file), None).map_err(|error| frame.in_file(error))?);
        }
        rewriter.write(&coded, self.is_reversible)
    }
}
