//! Finds a file's codestreams, and writes its boxes or DICOM elements around the new ones.

use std::borrow::Cow;
use std::ops::Range;

use super::Transcoded;
use super::notice::Notice;
use crate::codestream::Quirk;
use crate::container::{
    self, ColourCoding, ContainerKind, DicomRewriter, Frame, FrameBytes, Frames, HtSyntax, Located,
};
use crate::error::{Error, Remedy, Result, Setting};
use crate::image::Layout;
use crate::plan::{ImagePlan, RecodeRequest, Recoded, Selection};

/// One input file, and how its output is to be wrapped.
pub struct Wrapping<'a> {
    file: &'a [u8],
    pub request: Cow<'a, RecodeRequest>,
    form: Form<'a>,
}

enum Form<'a> {
    /// Any boxes are left out.
    Bare(Located),
    NewBoxes(Range<usize>),
    OldBoxes(Vec<Range<usize>>),
    Dicom(Box<(Frames, DicomRewriter<'a>, HtSyntax)>),
}

/// One codestream of a file.
pub struct Part<'a> {
    pub bytes: FrameBytes<'a>,
    pub range: Range<usize>,
    /// Notices about anything around the codestream in `bytes` that is left out.
    pub notices: Vec<Notice>,
    frame: Option<Frame>,
}

impl<'a> Part<'a> {
    fn at(file: &'a [u8], range: Range<usize>) -> Self {
        Self { bytes: FrameBytes::InFile(file), range, notices: Vec::new(), frame: None }
    }

    /// The codestream without any boxes. If it had boxes, it gets the notice `dropped`.
    fn bare(bytes: FrameBytes<'a>, located: &Located, dropped: Notice) -> Self {
        let boxes = (located.kind != ContainerKind::Codestream).then_some(dropped);
        let further = Notice::OfInput(Quirk::FurtherCodestreams);
        let notices = boxes.into_iter().chain(located.has_further_codestreams.then_some(further));
        Self { bytes, range: located.codestream.clone(), notices: notices.collect(), frame: None }
    }

    /// Turns an error's offset in `bytes` into one in the file.
    pub fn in_file(&self, error: Error) -> Error {
        match &self.frame {
            Some(frame) => frame.in_file(error),
            None => error,
        }
    }
}

impl<'a> Wrapping<'a> {
    pub fn new(
        file: &'a [u8],
        request: &'a RecodeRequest,
        wanted: Option<ContainerKind>,
    ) -> Result<Self> {
        let (frames, mut request) = (Frames::read(file.into())?, Cow::Borrowed(request));
        if frames.dicom.is_none() {
            return Ok(Self { file, request, form: Form::of_image(file, wanted)? });
        }
        if !matches!(wanted, None | Some(ContainerKind::Dicom)) {
            let cause = "DICOM can only become DICOM, or its other elements would be lost";
            return Err(Error::invalid(cause, ("use ", Setting::Container.choice("dicom"))));
        }
        let rewriter = DicomRewriter::new(file)?;
        let mut syntax = rewriter.syntax;
        if syntax == HtSyntax::Lossless && request.prefers_progressive {
            syntax = HtSyntax::Progressive;
        }
        if syntax == HtSyntax::Progressive {
            match request.progressive() {
                Some(progressive) => request = Cow::Owned(progressive),
                None => syntax = HtSyntax::Lossless,
            }
        }
        // A damaged count of frames must not size any list.
        if frames.present() < frames.count() {
            frames.frame(file.into(), frames.present())?;
        }
        Ok(Self { file, request, form: Form::Dicom(Box::new((frames, rewriter, syntax))) })
    }

    pub fn part_count(&self) -> usize {
        match &self.form {
            Form::Bare(_) | Form::NewBoxes(_) => 1,
            Form::OldBoxes(ranges) => ranges.len(),
            Form::Dicom(dicom) => dicom.0.count() as usize,
        }
    }

    /// The memory that the input's other bytes take in the output.
    pub fn kept_bytes(&self) -> u64 {
        match &self.form {
            Form::Bare(_) | Form::NewBoxes(_) => 0,
            Form::OldBoxes(ranges) => {
                (self.file.len() - ranges.iter().map(Range::len).sum::<usize>()) as u64
            }
            Form::Dicom(dicom) => dicom.1.kept_bytes(),
        }
    }

    pub fn part(&self, number: usize) -> Result<Part<'a>> {
        let file = self.file;
        Ok(match &self.form {
            Form::Bare(it) => Part::bare(FrameBytes::InFile(file), it, Notice::BoxesDropped),
            Form::NewBoxes(range) => Part::at(file, range.clone()),
            Form::OldBoxes(ranges) => Part::at(file, ranges[number].clone()),
            Form::Dicom(dicom) => {
                let frame = dicom.0.frame(file.into(), number as u32)?;
                let bytes = frame.bytes(file);
                let located = container::locate((*bytes).into()).map_err(|it| frame.in_file(it))?;
                Part {
                    frame: Some(frame),
                    ..Part::bare(bytes, &located, Notice::FrameBoxesDropped)
                }
            }
        })
    }

    /// Writes the output file from each part's new codestream and notices.
    pub fn write(&self, parts: Vec<(Recoded, Vec<Notice>)>) -> Result<Transcoded> {
        let mut notices = Notices::default();
        if let Form::Dicom(dicom) = &self.form {
            notices.add(of_header(&dicom.1));
        }
        for (recoded, own) in &parts {
            notices.add(own.iter().copied());
            notices.add(recoded.had_layers.then_some(Notice::LayersMerged));
            notices.add(recoded.quirks.iter().map(Notice::OfInput));
        }
        let mut parts = parts.into_iter().map(|(recoded, _)| recoded);
        let mut next = || parts.next().expect("each part has been re-coded");
        let bytes = match &self.form {
            Form::Bare(_) => next().bytes,
            Form::NewBoxes(_) => {
                let Recoded { bytes, size, .. } = next();
                let format = ImagePlan::new(&size, Selection::WHOLE, Layout::Planar)?.format;
                container::wrap_as_jph(&format, &bytes)?
            }
            Form::OldBoxes(_) => {
                let (bytes, had_index) = container::rebox_as_jph(self.file, || next().bytes)?;
                notices.add(had_index.then_some(Notice::IndexDropped));
                bytes
            }
            Form::Dicom(dicom) => {
                write_dicom(&dicom.1, dicom.2, self.request.corrects_dicom, parts, &mut notices)?
            }
        };
        Ok(notices.with(bytes))
    }
}

fn of_header(header: &DicomRewriter) -> impl Iterator<Item = Notice> {
    let icon = header.has_coded_icon().then_some(Notice::IconKept);
    icon.into_iter().chain(header.is_also_tiff().then_some(Notice::PreambleCleared))
}

#[cfg(feature = "migrate")]
impl Transcoded {
    /// The result for the DICOM file `bytes`, which `header` has written.
    pub(crate) fn of_dicom(bytes: Vec<u8>, header: &DicomRewriter) -> Self {
        Notices(of_header(header).collect()).with(bytes)
    }

    pub(crate) fn now_is_progressive(&mut self, bytes: Vec<u8>) {
        self.bytes = bytes;
        self.warnings.retain(|warning| *warning != Notice::NotProgressive.warning());
        self.notices.retain(|&text| text != Notice::NotProgressive.text());
    }
}

impl Form<'_> {
    /// The output form for a file that is not DICOM.
    fn of_image(file: &[u8], wanted: Option<ContainerKind>) -> Result<Self> {
        let located = container::locate(file.into())?;
        match (located.kind != ContainerKind::Codestream, wanted) {
            (false, None) | (_, Some(ContainerKind::Codestream)) => Ok(Self::Bare(located)),
            (false, Some(ContainerKind::Jph)) => Ok(Self::NewBoxes(located.codestream)),
            (true, None | Some(ContainerKind::Jph)) => {
                container::boxed_codestreams(file).map(Self::OldBoxes)
            }
            (_, Some(_)) => Err(unwritable_container()),
        }
    }
}

pub(super) fn unwritable_container() -> Error {
    Error::invalid(
        "a file that is not DICOM can only become JPH or a bare codestream",
        Remedy::new(("use ", Setting::Container.choice("jph")))
            .or(("use ", Setting::Container.choice("codestream"))),
    )
}

/// Notices without duplicates, in the order in which they first occurred.
#[derive(Default)]
struct Notices(Vec<Notice>);

impl Notices {
    fn with(self, bytes: Vec<u8>) -> Transcoded {
        let warnings = self.0.iter().map(|notice| notice.warning()).collect();
        Transcoded { bytes, warnings, notices: self.0.into_iter().map(Notice::text).collect() }
    }

    fn add(&mut self, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            if !self.0.contains(&notice) {
                self.0.push(notice);
            }
        }
    }
}

fn write_dicom(
    rewriter: &DicomRewriter,
    mut syntax: HtSyntax,
    corrects_header: bool,
    frames: impl Iterator<Item = Recoded>,
    notices: &mut Notices,
) -> Result<Vec<u8>> {
    let (mut coded, mut colours) = (Vec::new(), Some(ColourCoding::Apart));
    for recoded in frames {
        let own = match (recoded.has_colour_transform, recoded.is_reversible) {
            (false, _) => ColourCoding::Apart,
            (true, true) => ColourCoding::Reversible,
            (true, false) => ColourCoding::Irreversible,
        };
        // A header cannot describe frames that differ in their colour transform.
        colours = Some(own).filter(|_| coded.is_empty() || colours == Some(own));
        if !recoded.is_reversible {
            syntax = HtSyntax::MaybeLossy;
        } else if syntax == HtSyntax::Progressive && !recoded.has_thumbnail() {
            syntax = HtSyntax::Lossless;
        }
        coded.push(recoded.bytes);
    }
    let is_demoted = rewriter.syntax == HtSyntax::Progressive && syntax != HtSyntax::Progressive;
    notices.add(is_demoted.then_some(Notice::NotProgressive));
    rewriter.write(&coded, syntax, colours.filter(|_| corrects_header))
}
