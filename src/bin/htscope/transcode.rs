//! The `transcode` command.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use clap::builder::PossibleValuesParser;
use clap::{Args, value_parser};
use htscope::{
    Backend, ContainerKind, FileBytes, JobStage, Label, PacketOrder, Result, Signature,
    TranscodeInput, TranscodeOptions, Transcoded, Transcoder,
};

use super::arguments::Common;
use super::capture::Capture;
use super::console::{self, Progress};
use super::document::figures::size;
use super::encode::{parse_dimensions, parse_order};
use super::job::{JOB, close_down, step};
use super::outputs::{Destination, OutputFormat};
use super::pipeline::{Stages, run_batches};
use super::{Failure, flags, inputs, memory};
use crate::files::{Notice, ProtectedFiles, write_bytes};

#[derive(Args)]
pub struct TranscodeArguments {
    /// JP2, JPH or DICOM files, bare codestreams, or folders of them
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// A .jph file, a bare codestream (.j2c, .j2k, .jhc), a DICOM file (.dcm), or a folder
    #[arg(short, long, value_name = "FILE|DIR")]
    output: PathBuf,
    /// The format of the files written to a folder [default: each input's own kind]
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(Format::EXTENSIONS.iter().map(|known| known.0)))]
    format: Option<String>,
    #[command(flatten)]
    layout: LayoutChanges,
}

#[derive(Args)]
#[command(next_help_heading = "Layout (the input's by default)")]
struct LayoutChanges {
    /// Wavelet levels; only the input's own are possible
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=32))]
    levels: Option<u8>,
    /// The size of code-blocks: powers of two from 4, with at most 4096 samples
    #[arg(long, value_name = "WxH", value_parser = parse_dimensions)]
    block: Option<[u32; 2]>,
    /// The size of tiles; only the input's own is possible
    #[arg(long, value_name = "WxH", value_parser = parse_dimensions)]
    tile: Option<[u32; 2]>,
    /// The sizes of precincts, from the lowest resolution up; the last one repeats
    #[arg(long, value_name = "WxH,...", value_delimiter = ',', value_parser = parse_dimensions)]
    precincts: Vec<[u32; 2]>,
    /// The packet order: LRCP, RLCP, RPCL, PCRL or CPRL
    #[arg(long, value_parser = parse_order)]
    order: Option<PacketOrder>,
    /// List the tile-parts' lengths in the main header
    #[arg(long)]
    tlm: bool,
    /// List the packets' lengths in each tile-part's header
    #[arg(long)]
    plt: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Format(ContainerKind);

impl OutputFormat for Format {
    const EXTENSIONS: &'static [(&'static str, Self)] = &[
        ("jph", Self(ContainerKind::Jph)),
        ("j2c", Self(ContainerKind::Codestream)),
        ("j2k", Self(ContainerKind::Codestream)),
        ("jhc", Self(ContainerKind::Codestream)),
        ("dcm", Self(ContainerKind::Dicom)),
    ];
}

impl LayoutChanges {
    fn apply(&self, mut options: TranscodeOptions) -> TranscodeOptions {
        if let Some(levels) = self.levels {
            options = options.levels(levels);
        }
        if let Some([width, height]) = self.block {
            options = options.block_size(width, height);
        }
        if let Some([width, height]) = self.tile {
            options = options.tile_size(width, height);
        }
        if !self.precincts.is_empty() {
            options = options.precincts(&self.precincts);
        }
        if let Some(order) = self.order {
            options = options.order(order);
        }
        if self.tlm {
            options = options.tlm(true);
        }
        if self.plt { options.plt(true) } else { options }
    }
}

pub fn run(arguments: &TranscodeArguments, common: &Common) -> std::result::Result<(), Failure> {
    let setting_up = JOB.enter(JobStage::Start, None);
    let several = arguments.inputs.len() > 1 || arguments.inputs[0].is_dir();
    let destination =
        Destination::<Format>::new(&arguments.output, arguments.format.as_deref(), several)?;
    let options = arguments.layout.apply(common.transcode_options());
    // A flag that no input could take is wrong usage, which a missing GPU is not.
    Transcoder::new(options.clone().backend(Backend::Cpu))
        .map_err(|error| Failure::Usage(error.worded(flags::running())))?;
    let inputs = inputs::expand(&arguments.inputs, &inputs::JPEG2000)?;
    let mut outputs = Vec::from_iter(
        destination.paths(&inputs)?.into_iter().map(|path| (path, destination.format.0)),
    );
    if arguments.format.is_none() && outputs[0].0 != arguments.output {
        keep_kinds(&inputs, &mut outputs)?;
    }
    let paths = Vec::from_iter(outputs.iter().map(|(path, _)| path.clone()));
    let protected = ProtectedFiles::new(&inputs, &paths)?;
    let (max_memory, sizes) = (common.max_memory, Mutex::default());
    let pipeline = Pipeline { inputs, outputs, protected, max_memory, sizes };
    let mut transcoder = Transcoder::new(options)?;
    destination.prepare()?;
    drop(setting_up);

    let mut progress = Progress::new(pipeline.inputs.len());
    let (capture, mut left) = (Capture::new(common), pipeline.inputs.len());
    run_batches(&pipeline, common, &mut progress, |files| {
        left = left.saturating_sub(files.len());
        transcoder.expect_later_calls(left / files.len().max(1));
        let outputs = capture.run_batch(files.len(), || {
            let mut inputs = files
                .iter()
                .map(|(file, kind, label)| TranscodeInput::new(file).container(*kind).label(label));
            match several {
                true => transcoder.transcode_batch(inputs),
                false => Vec::from_iter(inputs.next().map(|only| transcoder.transcode(only))),
            }
        });
        let lengths = files.iter().map(|(file, ..)| file.len() as u64);
        Ok(outputs.into_iter().zip(lengths).map(|(file, length)| Ok((file?, length))).collect())
    })?;
    close_down(transcoder);
    let sizes = pipeline.sizes.into_inner().unwrap_or_else(PoisonError::into_inner);
    if sizes.files > 0 {
        progress.suspend(|| console::notice(sizes));
    }
    progress.finish()
}

/// Of the files that have been written.
#[derive(Default)]
struct Sizes {
    files: u64,
    before: u64,
    after: u64,
}

impl fmt::Display for Sizes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.files > 1 {
            write!(out, "{} files of ", self.files)?;
        }
        let (before, after) = (self.before as f64, self.after as f64);
        let change = 100.0 * (after - before) / before;
        write!(out, "{} became {} ({change:+.1}%)", size(before), size(after))
    }
}

/// In a folder, a codestream stays bare, and a DICOM file keeps its name, to which others may refer.
fn keep_kinds(
    inputs: &[PathBuf],
    outputs: &mut [(PathBuf, ContainerKind)],
) -> std::result::Result<(), Failure> {
    let mut taken = HashSet::new();
    for (input, (path, kind)) in inputs.iter().zip(outputs) {
        *kind = kind_of(input).unwrap_or(*kind);
        match *kind {
            ContainerKind::Dicom => path.set_file_name(input.file_name().unwrap_or_default()),
            ContainerKind::Codestream => *path = path.with_extension("j2c"),
            _ => {}
        }
        if !taken.insert(path.clone()) {
            let shown = path.display();
            return Err(Failure::Usage(format!(
                "two inputs would both be written to {shown}; write them to separate folders"
            )));
        }
    }
    Ok(())
}

fn kind_of(input: &Path) -> Option<ContainerKind> {
    // A pipe cannot be read twice.
    let start = input.is_file().then(|| inputs::read_start(input))?.ok()?;
    Signature::of(&start).container()
}

struct Pipeline {
    inputs: Vec<PathBuf>,
    /// One for each input.
    outputs: Vec<(PathBuf, ContainerKind)>,
    protected: ProtectedFiles,
    max_memory: u64,
    sizes: Mutex<Sizes>,
}

impl Stages for Pipeline {
    type Loaded = (FileBytes, ContainerKind, Label);
    type Unpacked = Self::Loaded;
    /// With the length of its input.
    type Coded = (Transcoded, u64);

    fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    fn bytes_to_load(&self, index: usize) -> u64 {
        inputs::length(&self.inputs[index])
    }

    fn load(&self, index: usize) -> Result<(Self::Loaded, u64)> {
        let (path, label) = (&self.inputs[index], Label::new(&self.inputs[index]));
        // If the file is mapped, the transcoder can refuse it by its header, and no more is read.
        let may_be_refused = memory::for_transcoding(inputs::length(path)) > self.max_memory;
        let file =
            step(JobStage::Read, &label, || inputs::open(path, may_be_refused, self.max_memory))?;
        // All of it will be looked at, so even a mapped file comes into memory.
        let bytes = file.len() as u64;
        Ok(((file, self.outputs[index].1, label), bytes))
    }

    fn split(&self, loaded: Self::Loaded) -> (impl Iterator<Item = (Self::Loaded, u64)>, u64) {
        // The output is about as long as the input.
        let bytes = loaded.0.len() as u64;
        (std::iter::once((loaded, bytes)), 1)
    }

    fn working_bytes(&self, (file, ..): &Self::Loaded) -> u64 {
        memory::for_transcoding(file.len() as u64) - file.len() as u64
    }

    fn unpack(&self, loaded: Self::Loaded) -> Result<Self::Unpacked> {
        Ok(loaded)
    }

    fn write(&self, index: usize, (file, input_bytes): Self::Coded) -> Result<Vec<Notice>> {
        let (path, label) = (&self.outputs[index].0, Label::new(&self.inputs[index]));
        step(JobStage::Write, &label, || write_bytes(&file.bytes, path, &self.protected))?;
        let mut sizes = self.sizes.lock().unwrap_or_else(PoisonError::into_inner);
        sizes.files += 1;
        sizes.before += input_bytes;
        sizes.after += file.bytes.len() as u64;
        Ok(file.warnings.iter().map(|warning| warning.worded(flags::running()).into()).collect())
    }
}
