//! The `transcode` command.

mod stages;

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use clap::builder::PossibleValuesParser;
use clap::{Args, value_parser};
use htscope::{
    Backend, ContainerKind, JobStage, PacketOrder, Result, Signature, TranscodeOptions, Transcoder,
};

use super::arguments::Common;
use super::capture::Capture;
use super::console::{self, Progress};
use super::document::figures::size;
use super::encode::{parse_dimensions, parse_order};
use super::job::{JOB, close_down};
use super::outlets::Outlets;
use super::outputs::{Destination, OutputFormat};
use super::pipeline::run_batches;
use super::remote::{self, Remote};
use super::sequence::FrameNumber;
use super::{Failure, flags, inputs};
use stages::{Bytes, File, Output, Pipeline};

#[derive(Args)]
pub struct TranscodeArguments {
    /// JP2, JPH or DICOM files, bare codestreams, folders of them, http(s) addresses, or -
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// A .jph file, a bare codestream (.j2c, .j2k, .jhc), a DICOM file (.dcm), a folder, or -
    #[arg(short, long, value_name = "FILE|DIR")]
    output: PathBuf,
    /// The format of the files written to a folder or to - [default: each input's own kind]
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(Format::EXTENSIONS.iter().map(|known| known.0)))]
    format: Option<String>,
    /// Treat the concatenated codestreams in a file as its frames, as is always done for standard input
    #[arg(long)]
    sequence: bool,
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
    let destination = Destination::<Format>::new(
        &arguments.output,
        arguments.format.as_deref(),
        several,
        |_| false,
    )?;
    let options = arguments.layout.apply(common.transcode_options());
    // Invalid options are wrong usage, but a missing GPU is not, so the options are checked on the CPU
    // backend.
    Transcoder::new(options.clone().backend(Backend::Cpu))
        .map_err(|error| Failure::Usage(error.worded(flags::running())))?;
    let inputs = inputs::expand(&arguments.inputs, &inputs::JPEG2000)?;
    let (mut paths, keeps_kinds) = (destination.paths(&inputs)?, arguments.format.is_none());
    // Standard output has no extension to match, so without `--format` each input keeps its kind.
    let kind = Some(destination.format.0)
        .filter(|_| !(keeps_kinds && inputs::is_standard_stream(&arguments.output)));
    let mut kinds = vec![kind; inputs.len()];
    if keeps_kinds && destination.is_folder() {
        keep_kinds(&inputs, &mut paths, &mut kinds)?;
    }
    let (outlets, max_memory, sizes) =
        (Outlets::new(&inputs, paths)?, common.max_memory, Mutex::default());
    let pipeline =
        Pipeline { inputs, kinds, outlets, is_sequence: arguments.sequence, max_memory, sizes };
    let mut transcoder = Transcoder::new(options)?;
    destination.prepare()?;
    drop(setting_up);

    let mut progress = Progress::new(pipeline.inputs.len());
    let capture = Capture::new(common);
    run_batches(&pipeline, None, common, &mut progress, |files, later_calls| {
        transcoder.expect_later_calls(later_calls);
        let whole = Vec::from_iter(files.iter().filter_map(|file| pipeline.whole(file)));
        let outputs = capture.run_batch(whole.len(), || match &whole[..] {
            [] => Vec::new(),
            [only] if !several && files[0].frame.is_none() => {
                vec![transcoder.transcode(only.clone())]
            }
            _ => transcoder.transcode_batch(whole.iter().cloned()),
        });
        let mut outputs = outputs.into_iter();
        let mut code = |file: &File| {
            let output = match &file.bytes {
                Bytes::Whole(_) => Output::Whole(outputs.next().expect("each file has a result")?),
                Bytes::ByRange(source) => pipeline.run_in_tiles(file, source, &mut transcoder)?,
            };
            Result::Ok((output, file.length, file.frame))
        };
        Ok(files
            .iter()
            .map(|file| code(file).map_err(|it| it.prefixed(&FrameNumber::prefix(file.frame))))
            .collect())
    })?;
    close_down(transcoder);
    let sizes = pipeline.sizes.into_inner().unwrap_or_else(PoisonError::into_inner);
    progress.suspend(|| sizes.tell());
    progress.finish()
}

/// The total sizes of the files that have been written, before and after transcoding.
#[derive(Default)]
pub struct Sizes {
    files: u64,
    before: u64,
    after: u64,
}

impl Sizes {
    pub fn add(&mut self, before: u64, after: u64) {
        (self.files, self.before, self.after) =
            (self.files + 1, self.before + before, self.after + after);
    }

    pub fn tell(&self) {
        if self.before > 0 {
            console::notice(self);
        }
    }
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

/// Gives each output in a folder the kind of its input. A codestream stays bare. A DICOM file also keeps
/// its name, to which other files may refer.
fn keep_kinds(
    inputs: &[PathBuf],
    paths: &mut [PathBuf],
    kinds: &mut [Option<ContainerKind>],
) -> std::result::Result<(), Failure> {
    let mut taken = HashSet::new();
    for ((input, path), kind) in inputs.iter().zip(paths).zip(kinds) {
        *kind = kind_of(input).or(*kind);
        match *kind {
            Some(ContainerKind::Dicom) => {
                path.set_file_name(remote::shown(input).file_name().unwrap_or_default())
            }
            Some(ContainerKind::Codestream) => *path = path.with_extension("j2c"),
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
    let start = match Remote::open(input).ok()? {
        Some(remote) => remote.start(),
        // A pipe cannot be read twice.
        None => input.is_file().then(|| inputs::read_start(input))?,
    };
    Signature::of(&start.ok()?).container()
}
