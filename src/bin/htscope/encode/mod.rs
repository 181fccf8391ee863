//! The `encode` command.

mod arguments;
mod source;

use std::path::PathBuf;

pub use arguments::{EncodeArguments, LayoutFlags, RateFlags, parse_dimensions, parse_order};

use htscope::{
    ContainerKind, Encoded, Encoder, EncoderOptions, ErrorKind, JobStage, Label, Pixels, Result,
};

use super::arguments::Common;
use super::capture::Capture;
use super::console::{self, Progress};
use super::job::{JOB, close_down, step};
use super::outputs::Destination;
use super::pipeline::{Stages, run_batches};
use super::{Failure, flags, inputs};
use crate::files::read::Raster;
use crate::files::{Notice, ProtectedFiles, write_bytes};
pub use source::{PICTURES, Source, members};

/// Between batches the encoder may keep this part of the budget.
const KEPT_IN_BUDGET: u64 = 4;

type Unpacked = (Raster, Label);
type Coded = (Encoded, Vec<Notice>);

pub fn run(arguments: &EncodeArguments, common: &Common) -> std::result::Result<(), Failure> {
    let setting_up = JOB.enter(JobStage::Start, None);
    let several = arguments.inputs.len() > 1 || arguments.inputs[0].is_dir();
    let destination = Destination::new(&arguments.output, arguments.format.as_deref(), several)?;
    let options = common.encoder_options().container(destination.format);
    let options = arguments.layout.apply(arguments.rate.apply(options));
    let mut encoder = Encoder::new(options.clone()).map_err(|error| match error.kind() {
        ErrorKind::InvalidRequest => Failure::Usage(error.worded(flags::running())),
        _ => Failure::Error(error),
    })?;
    let inputs = inputs::expand(&arguments.inputs, &PICTURES)?;
    let outputs = destination.paths(&inputs)?;
    let files = Vec::from_iter(inputs.iter().flat_map(|input| members(input)));
    let pipeline = Pipeline {
        protected: ProtectedFiles::new(&files, &outputs)?,
        inputs,
        outputs,
        options,
        container: destination.format,
        has_size_target: arguments.rate.bpp.is_some(),
        max_memory: common.max_memory,
    };
    destination.prepare()?;
    drop(setting_up);

    let mut progress = Progress::new(pipeline.inputs.len());
    if several {
        let (capture, mut left) = (Capture::new(common), pipeline.inputs.len());
        run_batches(&pipeline, common, &mut progress, |rasters| {
            left = left.saturating_sub(rasters.len());
            encoder.expect_later_calls(left / rasters.len().max(1));
            let working_bytes = pipeline.working_memory(&rasters);
            let files = capture
                .run_batch(rasters.len(), || encoder.encode_batch(rasters.iter().map(pixels)));
            // An encoder keeps its working memory, whose room the next picture's file may need.
            if working_bytes > common.max_memory / KEPT_IN_BUDGET {
                encoder = Encoder::new(pipeline.options.clone())?;
            }
            let pairs = files.into_iter().zip(rasters);
            Ok(pairs.map(|(file, (raster, _))| Ok((file?, raster.notices))).collect())
        })?;
    } else {
        progress.file_done(&pipeline.inputs[0], pipeline.run_single(&mut encoder, common));
    }
    close_down(encoder);
    progress.finish()
}

fn pixels((raster, label): &Unpacked) -> Pixels<'_> {
    let pixels = raster.image.pixels().alpha(raster.has_alpha).grey(raster.is_grey).label(label);
    match &raster.icc_profile {
        Some(profile) => pixels.icc_profile(profile),
        None => pixels,
    }
}

struct Pipeline {
    inputs: Vec<PathBuf>,
    /// One for each input.
    outputs: Vec<PathBuf>,
    protected: ProtectedFiles,
    options: EncoderOptions,
    container: ContainerKind,
    has_size_target: bool,
    max_memory: u64,
}

impl Pipeline {
    fn run_single(&self, encoder: &mut Encoder, common: &Common) -> Result<Vec<Notice>> {
        let raster = self.unpack(self.load(0)?.0)?;
        let file = Capture::new(common).run(|| encoder.encode(pixels(&raster)))?;
        let (Raster { image, notices, .. }, _) = raster;
        close_down(image);
        self.write(0, (file, notices))
    }

    /// A picture that is over the budget counts for nothing, since the encoder will refuse it.
    fn working_memory(&self, rasters: &[Unpacked]) -> u64 {
        let formats = rasters.iter().map(|(raster, _)| raster.image.format());
        formats.flat_map(|format| source::working_bytes(format, &self.options)).sum()
    }
}

impl Stages for Pipeline {
    type Loaded = Source;
    type Unpacked = Unpacked;
    type Coded = Coded;

    fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    fn bytes_to_load(&self, index: usize) -> u64 {
        members(&self.inputs[index]).iter().map(|file| inputs::length(file)).sum()
    }

    fn load(&self, index: usize) -> Result<(Source, u64)> {
        let path = &self.inputs[index];
        let source = step(JobStage::Read, &Label::new(path), || {
            Source::load(path, &self.options, self.max_memory)
        })?;
        let bytes = source.file_bytes;
        Ok((source, bytes))
    }

    fn split(&self, source: Source) -> (impl Iterator<Item = (Source, u64)>, u64) {
        let bytes = source.sample_bytes;
        (std::iter::once((source, bytes)), 1)
    }

    fn working_bytes(&self, source: &Source) -> u64 {
        source.working_bytes
    }

    fn unpack(&self, source: Source) -> Result<Unpacked> {
        let label = source.label.clone();
        let mut raster = step(JobStage::Unpack, &label, || source.unpack(self.max_memory))?;
        if self.container == ContainerKind::Codestream && raster.icc_profile.take().is_some() {
            raster
                .notices
                .push("a bare codestream has no place for the ICC profile; .jph keeps it".into());
        }
        Ok((raster, label))
    }

    fn write(&self, index: usize, (file, mut notices): Coded) -> Result<Vec<Notice>> {
        let label = Label::new(&self.inputs[index]);
        step(JobStage::Write, &label, || {
            write_bytes(&file, &self.outputs[index], &self.protected)
        })?;
        for warning in file.warnings() {
            console::warning(&self.inputs[index], warning.worded(flags::running()));
        }
        if self.has_size_target && file.is_lossless() {
            notices.push("the lossless file fits within --bpp, so that was written".into());
        }
        Ok(notices)
    }
}
