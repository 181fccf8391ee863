//! The `encode` command.

mod arguments;
mod source;

use std::path::PathBuf;

pub use arguments::{EncodeArguments, LayoutFlags, RateFlags, parse_dimensions, parse_order};

use htscope::{ContainerKind, Encoded, Encoder, ErrorKind, Pixels, Result};

use super::arguments::Common;
use super::capture::Capture;
use super::console::Progress;
use super::outputs::Destination;
use super::pipeline::{Stages, run_batches};
use super::{Failure, flags, inputs};
use crate::files::read::Raster;
use crate::files::{Notice, ProtectedFiles, write_bytes};
pub use source::{PICTURES, Source};

type Coded = (Encoded, Vec<Notice>);

pub fn run(arguments: &EncodeArguments, common: &Common) -> std::result::Result<(), Failure> {
    let several = arguments.inputs.len() > 1 || arguments.inputs[0].is_dir();
    let destination = Destination::new(&arguments.output, arguments.format.as_deref(), several)?;
    let options = common.encoder_options().container(destination.format);
    let options = arguments.layout.apply(arguments.rate.apply(options));
    let mut encoder = Encoder::new(options).map_err(|error| match error.kind() {
        ErrorKind::InvalidRequest => Failure::Usage(error.worded(flags::running())),
        _ => Failure::Error(error),
    })?;
    let inputs = inputs::expand(&arguments.inputs, &PICTURES)?;
    let pipeline = Pipeline {
        outputs: destination.paths(&inputs)?,
        protected: ProtectedFiles::new(inputs.iter().map(PathBuf::as_path)),
        inputs,
        container: destination.format,
        has_size_target: arguments.rate.bpp.is_some(),
        max_memory: common.max_memory,
    };
    destination.prepare()?;

    let capture = Capture::new(common);
    let mut progress = Progress::new(pipeline.inputs.len());
    if several {
        let (limits, threads) = (common.batch_limits(), common.threads.into());
        let mut left = pipeline.inputs.len();
        run_batches(&pipeline, limits, threads, &mut progress, |rasters| {
            left = left.saturating_sub(rasters.len());
            encoder.expect_later_calls(left / rasters.len().max(1));
            let files = capture
                .run_batch(rasters.len(), || encoder.encode_batch(rasters.iter().map(pixels)));
            let pairs = files.into_iter().zip(rasters);
            pairs.map(|(file, raster)| Ok((file?, raster.notices))).collect()
        })?;
    } else {
        progress.file_done(&pipeline.inputs[0], pipeline.run_single(&mut encoder, capture));
    }
    progress.finish()
}

fn pixels(raster: &Raster) -> Pixels<'_> {
    let pixels = Pixels::from(&raster.image).alpha(raster.has_alpha);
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
    container: ContainerKind,
    has_size_target: bool,
    max_memory: u64,
}

impl Pipeline {
    fn run_single(&self, encoder: &mut Encoder, capture: Capture) -> Result<Vec<Notice>> {
        let raster = self.unpack(self.load(0)?.0)?;
        self.write(0, (capture.run(|| encoder.encode(pixels(&raster)))?, raster.notices))
    }
}

impl Stages for Pipeline {
    type Loaded = Source;
    type Unpacked = Raster;
    type Coded = Coded;

    fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    fn load(&self, index: usize) -> Result<(Source, u64)> {
        let source = Source::load(&self.inputs[index], self.max_memory)?;
        let bytes = source.bytes;
        Ok((source, bytes))
    }

    fn unpack(&self, source: Source) -> Result<Raster> {
        let mut raster = source.unpack(self.max_memory)?;
        if self.container == ContainerKind::Codestream && raster.icc_profile.take().is_some() {
            raster
                .notices
                .push("a bare codestream has no place for the ICC profile; .jph keeps it".into());
        }
        Ok(raster)
    }

    fn write(&self, index: usize, (file, mut notices): Coded) -> Result<Vec<Notice>> {
        write_bytes(&file, &self.outputs[index], &self.protected)?;
        if self.has_size_target && file.is_lossless() {
            notices.push("the lossless file fits within --bpp, so that was written".into());
        }
        Ok(notices)
    }
}
