//! Transcoding as a job: a lane re-codes a file's codestreams, and its boxes or DICOM elements are
//! written around them again.

mod notice;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use self::notice::Notice;
use super::fleet::Place;
use super::job::{Group, Job, Seat};
use crate::backend::{COPIES_OF_OUTPUT, Session, TranscodeLane};
use crate::codestream::Quirk;
use crate::container::{self, ContainerKind, DicomRewriter, Frames, HtSyntax, Located};
use crate::error::{Error, Remedy, Result, Setting, Warning};
use crate::image::Layout;
use crate::plan::{ImagePlan, RecodeRequest, Recoded, Selection};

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

pub struct TranscodeJob<'a> {
    file: &'a [u8],
    request: &'a RecodeRequest,
    wanted: Option<ContainerKind>,
    result: OnceLock<Result<(Transcoded, Extent)>>,
}

/// How much work a file was.
#[derive(Default, Clone, Copy)]
pub struct Extent {
    pub codestream_count: u64,
    pub pixel_count: u64,
    pub block_count: u64,
    pub classic_block_count: u64,
}

/// The work on one file.
struct Rewriting<'a> {
    request: Cow<'a, RecodeRequest>,
    seat: &'a mut Seat<dyn TranscodeLane>,
    notices: Vec<Notice>,
    /// The memory that the input's other bytes and the finished codestreams take in the output.
    held: u64,
    extent: Extent,
}

impl<'a> TranscodeJob<'a> {
    pub fn new(file: &'a [u8], request: &'a RecodeRequest, wanted: Option<ContainerKind>) -> Self {
        Self { file, request, wanted, result: OnceLock::new() }
    }

    pub fn finish(self) -> Result<(Transcoded, Extent)> {
        self.result.into_inner().expect("the file is settled")
    }
}

impl Job for TranscodeJob<'_> {
    type Lane = dyn TranscodeLane;
    /// The one file.
    type Item = ();

    fn begin(&self, _: &mut Session) -> Vec<Group<()>> {
        vec![Group::of(Place::Host, ())]
    }

    async fn run(&self, _: &[()], seat: &mut Seat<dyn TranscodeLane>) -> Result<Vec<Group<()>>> {
        let (request, notices) = (Cow::Borrowed(self.request), Vec::new());
        let mut rewriting =
            Rewriting { request, seat, notices, held: 0, extent: Extent::default() };
        let transcoded = rewriting.file(self.file, self.wanted)?;
        self.result.get_or_init(|| Ok((transcoded, rewriting.extent)));
        Ok(Vec::new())
    }

    fn fail(&self, _: &[()], error: &Error, _: bool) {
        self.result.get_or_init(|| Err(error.clone()));
    }
}

impl Rewriting<'_> {
    fn file(&mut self, file: &[u8], wanted: Option<ContainerKind>) -> Result<Transcoded> {
        let frames = Frames::read(file.into())?;
        let bytes = match (&frames.dicom, wanted) {
            (Some(_), None | Some(ContainerKind::Dicom)) => self.dicom(file, &frames)?,
            (Some(_), Some(_)) => {
                let cause = "DICOM can only become DICOM, or its other elements would be lost";
                return Err(Error::invalid(cause, ("use ", Setting::Container.choice("dicom"))));
            }
            (None, _) => self.image(file, wanted)?,
        };
        let warnings = self.notices.iter().map(|notice| notice.warning()).collect();
        Ok(Transcoded {
            bytes,
            warnings,
            notices: self.notices.iter().copied().map(Notice::text).collect(),
        })
    }

    fn notice(&mut self, applies: bool, notice: Notice) {
        if applies && !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }

    fn codestream(&mut self, file: &[u8], range: Range<usize>) -> Result<Recoded> {
        let Seat { lane, session, .. } = &mut *self.seat;
        let recoded = lane.recode(file, range, &self.request, self.held, session)?;
        self.held += (COPIES_OF_OUTPUT - 1) * recoded.bytes.len() as u64;
        self.extent.codestream_count += 1;
        self.extent.pixel_count += recoded.size.image.area();
        self.extent.block_count += recoded.block_count;
        self.extent.classic_block_count += recoded.classic_block_count;
        self.notice(recoded.had_layers, Notice::LayersMerged);
        recoded.quirks.iter().for_each(|quirk| self.notice(true, Notice::OfInput(quirk)));
        Ok(recoded)
    }

    /// Leaves out any boxes, and tells of them with `dropped`.
    fn bare(&mut self, file: &[u8], located: Located, dropped: Notice) -> Result<Recoded> {
        self.notice(located.kind != ContainerKind::Codestream, dropped);
        self.notice(located.has_further_codestreams, Notice::OfInput(Quirk::FurtherCodestreams));
        self.codestream(file, located.codestream)
    }

    /// A file that is not DICOM.
    fn image(&mut self, file: &[u8], wanted: Option<ContainerKind>) -> Result<Vec<u8>> {
        let located = container::locate(file.into())?;
        let is_boxed = located.kind != ContainerKind::Codestream;
        match (is_boxed, wanted) {
            (false, None) | (_, Some(ContainerKind::Codestream)) => {
                Ok(self.bare(file, located, Notice::BoxesDropped)?.bytes)
            }
            (false, Some(ContainerKind::Jph)) => {
                let Recoded { bytes, size, .. } = self.codestream(file, located.codestream)?;
                let format = ImagePlan::new(&size, Selection::WHOLE, Layout::Planar)?.format;
                container::wrap_as_jph(&format, &bytes)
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
        self.notice(rewriter.is_also_tiff(), Notice::PreambleCleared);
        let (mut coded, mut syntax) = (Vec::new(), rewriter.syntax);
        if syntax == HtSyntax::Progressive {
            match self.request.progressive() {
                Some(progressive) => self.request = Cow::Owned(progressive),
                None => syntax = HtSyntax::Lossless,
            }
        }
        for number in 0..frames.count() {
            let frame = frames.frame(file.into(), number)?;
            let bytes = frame.bytes(file);
            let recoded = container::locate((*bytes).into())
                .and_then(|located| self.bare(&bytes, located, Notice::FrameBoxesDropped))
                .map_err(|error| frame.in_file(error))?;
            if !recoded.is_reversible {
                syntax = HtSyntax::MaybeLossy;
            } else if syntax == HtSyntax::Progressive && !recoded.has_thumbnail() {
                syntax = HtSyntax::Lossless;
            }
            coded.push(recoded.bytes);
        }
        let was_progressive = rewriter.syntax == HtSyntax::Progressive;
        self.notice(was_progressive && syntax != HtSyntax::Progressive, Notice::NotProgressive);
        rewriter.write(&coded, syntax)
    }
}
