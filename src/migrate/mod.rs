//! Moves an archive to HTJ2K: JPEG 2000 and DICOM files in memory, and whole trees on a disk.

mod comparing;
mod encoding;
mod files;
mod outcome;
mod progressive;
mod sighting;
mod task;
mod trees;

use std::borrow::Cow;
use std::collections::BTreeMap;

pub use self::outcome::{MigratedFile, MigrationOutcome};
pub use self::trees::Trees;
use crate::codec::{
    Decoder, DecoderOptions, Encoder, EncoderOptions, Rate, TranscodeInput, TranscodeOptions,
    Transcoder,
};
use crate::codestream::Quirk;
use crate::container::{self, ContainerKind, DicomRewriter, Meta};
use crate::engine::Transcoded;
use crate::error::{Error, ErrorKind, Result, Warning};
use crate::profile::{JobSpan, JobStage, Label, Region};
use crate::runtime::Cancellation;

/// Re-codes JPEG 2000 files and DICOM files as HTJ2K with the same samples, and verifies each output by
/// decoding it and comparing it with its source.
///
/// JPEG 2000 is [transcoded](crate::Transcoder), and uncompressed DICOM is encoded without loss.
/// It needs the `migrate` feature, which the default features include.
///
/// ```no_run
/// use htscope::{EncoderOptions, Migrator, Trees};
///
/// let trees = Trees::new("archive", "archive-ht")?;
/// let mut migrator = Migrator::new(EncoderOptions::default())?;
/// for file in migrator.migrate(&trees, &Vec::from_iter(trees.files())) {
///     println!("{}: {:?}", file.source.display(), file.outcome);
/// }
/// # Ok::<(), htscope::Error>(())
/// ```
pub struct Migrator {
    options: EncoderOptions,
    is_progressive: bool,
    transcoder: Transcoder,
    /// One encoder for each number of wavelet levels.
    encoders: BTreeMap<u8, Encoder>,
    decoder: Decoder,
    cancellation: Option<Cancellation>,
    later_calls: usize,
}

/// A file to re-code, and its name in the profile.
#[derive(Clone, Copy)]
struct Input<'a> {
    file: &'a [u8],
    label: &'a Label,
}

enum Way<'a> {
    Transcode,
    /// The file, with its data set in explicit little-endian form.
    Encode(Cow<'a, [u8]>),
}

/// An output that has been compared with its source.
struct Recoded {
    file: Transcoded,
    /// `Transcoded` or `Encoded`.
    outcome: MigrationOutcome,
}

impl Migrator {
    /// Creates a migrator. The options give the backend, threads and memory for all the work, and the
    /// layout of frames that are encoded. Their rate has to be lossless.
    pub fn new(options: EncoderOptions) -> Result<Self> {
        Self::with(options, false)
    }

    /// Like [`new`](Self::new), but lossless DICOM gets the progressive transfer syntax, `.202`. Frames
    /// with too few wavelet levels for that syntax are encoded again. Lossy files get `.203`, with a
    /// warning.
    pub fn progressive(options: EncoderOptions) -> Result<Self> {
        Self::with(options, true)
    }

    fn with(options: EncoderOptions, is_progressive: bool) -> Result<Self> {
        if options.rate != Rate::Lossless {
            let what = "lossy DICOM, which would be a new instance with a new header";
            return Err(Error::unsupported(what, "encode it without loss"));
        }
        let options = options.container(ContainerKind::Codestream);
        let mut transcoding = TranscodeOptions::default().max_memory(options.common.max_memory);
        transcoding.common = options.common.clone();
        (transcoding.request.corrects_dicom, transcoding.request.prefers_progressive) =
            (true, is_progressive);
        let mut decoding = DecoderOptions::default();
        decoding.common = options.common.clone();
        let (transcoder, decoder) = (Transcoder::new(transcoding)?, Decoder::new(decoding)?);
        let encoders = BTreeMap::new();
        let mut migrator = Self {
            options,
            is_progressive,
            transcoder,
            encoders,
            decoder,
            cancellation: None,
            later_calls: 0,
        };
        migrator.encoder(migrator.options.levels)?;
        Ok(migrator)
    }

    /// Lets `cancellation` end later calls.
    pub fn set_cancellation(&mut self, cancellation: Option<Cancellation>) {
        self.transcoder.set_cancellation(cancellation.clone());
        self.decoder.set_cancellation(cancellation.clone());
        self.cancellation = cancellation;
    }

    /// As [`Decoder::expect_later_calls`].
    pub fn expect_later_calls(&mut self, calls: usize) {
        self.transcoder.expect_later_calls(calls);
        self.decoder.expect_later_calls(calls);
        self.later_calls = calls;
    }

    /// Re-codes files in memory, as a batch. Each succeeds or fails independently.
    ///
    /// A file that is sound, but cannot be coded exactly, fails with
    /// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported). A file in any other format fails with
    /// [`ErrorKind::UnknownFormat`](crate::ErrorKind::UnknownFormat).
    pub fn recode_batch<'a>(
        &mut self,
        files: impl IntoIterator<Item = impl Into<TranscodeInput<'a>>>,
    ) -> Vec<Result<Transcoded>> {
        let (files, unnamed) = (Vec::from_iter(files.into_iter().map(Into::into)), Label::new(""));
        let inputs = files
            .iter()
            .map(|it| Input { file: it.file, label: it.label.as_ref().unwrap_or(&unnamed) });
        self.recode(&Vec::from_iter(inputs)).into_iter().map(|it| Ok(it?.file)).collect()
    }

    fn recode(&mut self, inputs: &[Input]) -> Vec<Result<Recoded>> {
        let max_memory = self.options.common.max_memory;
        let ways =
            self.in_parallel(JobStage::Unpack, inputs, |input| way_for(input.file, max_memory));
        let (mut coded, mut native) = (Vec::new(), Vec::new());
        for (&input, way) in inputs.iter().zip(&ways) {
            match way {
                Ok(Way::Transcode) => coded.push(input),
                Ok(Way::Encode(file)) => native.push(Input { file, ..input }),
                Err(_) => {}
            }
        }
        let (mut transcoded, mut encoded) =
            (self.transcode(&coded).into_iter(), self.encode(&native).into_iter());
        let result = |way: &Result<Way>| match way.as_ref().map_err(Clone::clone)? {
            Way::Transcode => transcoded.next().expect("each file has a result"),
            Way::Encode(_) => encoded.next().expect("each file has a result"),
        };
        ways.iter().map(result).collect()
    }

    fn transcode(&mut self, inputs: &[Input]) -> Vec<Result<Recoded>> {
        if inputs.is_empty() {
            return Vec::new();
        }
        let outputs = self
            .transcoder
            .transcode_batch(inputs.iter().map(|it| TranscodeInput::new(it.file).label(it.label)));
        let mut outputs = Vec::from_iter(outputs.into_iter().zip(inputs).map(|(file, input)| {
            let recoded = Recoded { file: file?, outcome: MigrationOutcome::Transcoded };
            check_nothing_unread(&recoded.file.warnings)?;
            if self.is_progressive {
                self.make_progressive(recoded, input.label)
            } else {
                Ok(recoded)
            }
        }));
        self.compare_with_coded(inputs, &mut outputs);
        outputs
    }

    /// Runs host work on the codecs' threads, as a stage of the caller's job.
    fn in_parallel<'a, T: Sync, R: Send>(
        &self,
        stage: JobStage,
        items: &'a [T],
        work: impl Fn(&'a T) -> R + Sync,
    ) -> Vec<R> {
        let (_stage, items) = (JobSpan::in_current_job(stage), Vec::from_iter(items));
        self.decoder.workers().map(&Region::DISABLED, &items, 1, |&item, _| work(item))
    }
}

fn way_for(file: &[u8], max_memory: u64) -> Result<Way<'_>> {
    let is_dicom = matches!(container::kind_by_signature(file), None | Some(ContainerKind::Dicom));
    let Some(meta) = Meta::read(file).filter(|_| is_dicom).transpose()? else {
        let has_several = container::locate(file.into()).is_ok_and(|it| it.has_further_codestreams);
        return if has_several { Err(several_codestreams()) } else { Ok(Way::Transcode) };
    };
    meta.check_syntax()?;
    if !meta.is_native(file) {
        return DicomRewriter::new(file)
            .and_then(|header| header.check_unsigned())
            .map(|()| Way::Transcode);
    }
    // A file without meta information that cannot be parsed may not be DICOM at all.
    let explicit = meta
        .as_explicit(file, max_memory)
        .and_then(|it| DicomRewriter::of_native(&it).map(drop).map(|()| it));
    explicit.map(Way::Encode).map_err(|error| match error.kind() {
        ErrorKind::Corrupt | ErrorKind::Truncated if meta.is_absent() => {
            container::not_an_image(file)
        }
        _ => error,
    })
}

/// Only a file's first codestream can be compared with its source, so the others could be lost unnoticed.
fn several_codestreams() -> Error {
    container::not_exact("a file of several codestreams")
}

/// Fails if the transcoder's `warnings` say that it stopped after the first of several codestreams.
fn check_nothing_unread(warnings: &[Warning]) -> Result<()> {
    let has_several = warnings.contains(&Quirk::FurtherCodestreams.warning());
    if has_several { Err(several_codestreams()) } else { Ok(()) }
}

impl std::fmt::Debug for Migrator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Migrator").field("options", &self.options).finish_non_exhaustive()
    }
}
