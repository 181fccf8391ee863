//! The `encode` command.

mod arguments;
mod coding;
mod in_tiles;
mod source;
mod subjects;

use std::path::{Path, PathBuf};

pub use arguments::{EncodeArguments, LayoutFlags, RateFlags, parse_dimensions, parse_order};

use htscope::{ContainerKind, Encoder, EncoderOptions, ErrorKind, JobStage, Result, Signature};

use super::arguments::Common;
use super::console::{self, Progress};
use super::job::{JOB, close_down, step};
use super::outlets::{Outlets, Written};
use super::outputs::{Destination, check_distinct};
use super::pipeline::{Stages, run_batches};
use super::{Failure, flags, inputs, remote};
use coding::{Codecs, Coded, Output};
pub use source::{PICTURES, Source, members};
use subjects::{Loaded, Subject, Unpacked};

const SEQUENCE_NOTICE: &str = "the frames follow each other in one file; decode it with --sequence";

pub fn run(arguments: &EncodeArguments, common: &Common) -> std::result::Result<(), Failure> {
    let setting_up = JOB.enter(JobStage::Start, None);
    let several = arguments.inputs.len() > 1 || arguments.inputs[0].is_dir();
    // A pipe has no file name to tell its reader the format, and ffmpeg takes bare codestreams.
    let format = arguments
        .format
        .as_deref()
        .or(inputs::is_standard_stream(&arguments.output).then_some("j2c"));
    let destination = Destination::new(&arguments.output, format, several, |_| arguments.sequence)?;
    let is_for_dicom = destination.format == ContainerKind::Dicom;
    let container = if is_for_dicom { ContainerKind::Codestream } else { destination.format };
    let options =
        arguments.layout.apply(arguments.rate.apply(common.encoder_options().container(container)));
    let options = options.irreversible(arguments.irreversible);
    let encoder = Encoder::new(options.clone()).map_err(|error| match error.kind() {
        ErrorKind::InvalidRequest => Failure::Usage(error.worded(flags::running())),
        _ => Failure::Error(error),
    })?;
    let inputs = list(&arguments.inputs, is_for_dicom, arguments.format.is_none())?;
    let mut paths = destination.paths(&inputs)?;
    let is_dicom = Vec::from_iter(inputs.iter().map(|it| {
        is_for_dicom || arguments.format.is_none() && destination.is_folder() && is_dicom(it)
    }));
    if destination.is_folder() && is_dicom.contains(&true) {
        // A DICOM file keeps its name, because other files may refer to it by that name.
        for ((path, input), _) in paths.iter_mut().zip(&inputs).zip(&is_dicom).filter(|it| *it.1) {
            path.set_file_name(remote::shown(input).file_name().unwrap_or_default());
        }
        check_distinct(&paths)?;
    }
    let files = Vec::from_iter(inputs.iter().flat_map(|input| members(input)));
    let pipeline = Pipeline {
        outlets: Outlets::new(&files, paths)?,
        inputs,
        is_dicom,
        arguments,
        options,
        container,
        is_one_file: !destination.is_folder(),
        max_memory: common.max_memory,
    };
    destination.prepare()?;
    drop(setting_up);

    let (mut codecs, mut progress) =
        (Codecs::new(encoder, &pipeline, common), Progress::new(pipeline.inputs.len()));
    match (!several).then(|| pipeline.load(0)).transpose() {
        Ok(Some((Loaded::One(only), _))) => {
            let coded = pipeline.unpack(only).and_then(|it| codecs.code_single(it));
            let written = pipeline.outlets.deliver(0, coded.and_then(|it| pipeline.write(0, it)));
            progress.file_done(
                &pipeline.inputs[0],
                written.and_then(|it| pipeline.outlets.finish().map(|()| it)),
            );
        }
        Ok(first) => run_batches(&pipeline, first, common, &mut progress, |batch, later| {
            codecs.code(batch, later)
        })?,
        Err(error) => progress.file_done(&pipeline.inputs[0], Err(error)),
    }
    close_down(codecs);
    progress.finish()
}

/// A folder stands for its DICOM files if those are asked for, or if it has no pictures.
fn list(arguments: &[PathBuf], is_for_dicom: bool, may_be_dicom: bool) -> Result<Vec<PathBuf>> {
    match inputs::expand(arguments, if is_for_dicom { &source::DICOM } else { &PICTURES }) {
        Err(error) if may_be_dicom && !is_for_dicom => {
            inputs::expand(arguments, &source::DICOM).map_err(|_| error)
        }
        outcome => outcome,
    }
}

fn is_dicom(input: &Path) -> bool {
    let extension = input.extension().unwrap_or_default();
    let start = || input.is_file().then(|| inputs::read_start(input))?.ok();
    !PICTURES.extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
        && start().is_some_and(|it| Signature::of(&it).container() == Some(ContainerKind::Dicom))
}

struct Pipeline<'a> {
    inputs: Vec<PathBuf>,
    /// For each input, whether its output is DICOM.
    is_dicom: Vec<bool>,
    outlets: Outlets,
    arguments: &'a EncodeArguments,
    options: EncoderOptions,
    container: ContainerKind,
    is_one_file: bool,
    max_memory: u64,
}

impl Stages for Pipeline<'_> {
    type Loaded = Loaded;
    type Image = Subject;
    type Unpacked = Unpacked;
    type Coded = Coded;

    fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    fn outlets(&self) -> Option<&Outlets> {
        Some(&self.outlets)
    }

    fn bytes_to_load(&self, index: usize) -> u64 {
        members(&self.inputs[index]).iter().map(|file| inputs::length(file)).sum()
    }

    fn load(&self, index: usize) -> Result<(Loaded, u64)> {
        step(JobStage::Read, &inputs::label(&self.inputs[index]), || Loaded::open(index, self))
    }

    fn split(&self, loaded: Loaded) -> (impl Iterator<Item = (Result<Subject>, u64)>, u64) {
        let sized = loaded.subjects().map(|subject| {
            let bytes = subject.as_ref().map_or(0, |it| it.bytes);
            (subject, bytes)
        });
        (sized, 1)
    }

    fn working_bytes(&self, subject: &Subject) -> u64 {
        subject.working_bytes
    }

    fn unpack(&self, subject: Subject) -> Result<Unpacked> {
        subject.unpack(self)
    }

    fn write(&self, index: usize, Coded { output, frame, mut notices }: Coded) -> Result<Written> {
        let (input, is_sequence) = (
            &self.inputs[index],
            self.arguments.sequence
                || frame.is_some() && self.container == ContainerKind::Codestream,
        );
        let joins = is_sequence && self.is_one_file;
        let write = |bytes: &[u8]| {
            let target = self.outlets.target(index, frame, joins, false)?;
            step(JobStage::Write, &inputs::label(input), || {
                self.outlets.write(&target, |out| out.write_all(bytes))
            })
        };
        let (piece, warnings) = match output {
            Output::Encoded(file) => {
                if self.arguments.rate.bpp.is_some() && file.is_lossless() {
                    let remedy = if frame.is_some() || joins {
                        "; --irreversible keeps one wavelet throughout"
                    } else {
                        ""
                    };
                    notices.push(
                        format!("the lossless file fits within --bpp, so that was written{remedy}")
                            .into(),
                    );
                }
                (write(&file)?, file.warnings().to_vec())
            }
            Output::Dicom(file) => (write(&file.bytes)?, file.warnings),
            Output::Written(piece, warnings) => (piece, warnings),
        };
        // Only a video's first frame prints its warnings, since all the others would repeat them.
        for warning in warnings.iter().filter(|_| frame.is_none_or(|it| it.number == 0)) {
            console::warning(input, warning.worded(flags::running()));
        }
        notices.extend(
            (joins && !self.arguments.sequence && !self.outlets.is_standard_output())
                .then_some(SEQUENCE_NOTICE.into()),
        );
        Ok(Written { notices, piece })
    }
}
