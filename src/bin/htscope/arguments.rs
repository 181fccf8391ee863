//! The commands and their flags.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, value_parser};
use htscope::{Backend, DecoderOptions, EncoderOptions, TranscodeOptions};

use super::encode::{EncodeArguments, parse_dimensions};
use super::migrate::MigrateArguments;
use super::profiling::{CompareArguments, ProfileArguments, TuneArguments};
use super::recording::{RecordArguments, ReportArguments};
use super::transcode::TranscodeArguments;
use crate::files::{FileFormat, TiffCompression};

const AFTER_HELP: &str = "\
Profiling:
  J2K_PROFILE_STAGES=1        print the time of every stage, one row per operation
  J2K_PROFILE_STAGES=summary  print totals at exit
  J2K_CUDA_TRACE=FILE         write a Chrome trace, on any backend

Exit status: 0 done, 1 error, 2 wrong usage, 3 partial image (--allow-partial), 4 regression (compare)";

#[derive(Parser)]
#[command(name = "htscope", version, about, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show how a file is coded, or the levels of a slide
    Info {
        /// A JPH, JP2 or DICOM file, a bare codestream or a slide; an http(s) address; or -
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the CPU, the CUDA devices and wgpu's adapters
    Devices,
    /// Decode files, or folders of them
    #[command(after_help = AFTER_HELP)]
    Decode(DecodeArguments),
    /// Encode pictures, or folders of them, as HTJ2K
    #[command(after_help = AFTER_HELP)]
    Encode(EncodeArguments),
    /// Re-code JPEG 2000 files, or folders of them, as HTJ2K without changing a sample
    Transcode(TranscodeArguments),
    /// Mirror a tree of files, with its JPEG 2000 and DICOM images as HTJ2K
    #[command(after_help = AFTER_HELP)]
    Migrate(MigrateArguments),
    /// Show where a decode, an encode or a transcode spends its time, and what to change
    Profile(ProfileArguments),
    /// Run any program that uses htscope, and show where its time went
    Record(RecordArguments),
    /// Show where the time went, from logs, traces or saved profiles
    Report(ReportArguments),
    /// Show what changed between two saved profiles
    Compare(CompareArguments),
    /// Try backends, lossless re-codings, threads and batches, and name the fastest settings
    Tune(TuneArguments),
    /// Print a script that completes htscope's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct DecodeArguments {
    /// Files, folders, http(s) addresses, or - for standard input
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// A file, whose extension gives the format; a folder; or - for standard output. Without it the pixels are discarded
    #[arg(short, long, value_name = "FILE|DIR")]
    pub output: Option<PathBuf>,
    /// The format of the files written to a folder or to - [default: png]
    #[arg(long, requires = "output", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(FileFormat::BY_EXTENSION.map(|known| known.0)))]
    pub format: Option<String>,
    /// Halve the width and height N times
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u8).range(..=32))]
    pub reduce: u8,
    /// Decode only this rectangle, in full-resolution pixels (for a slide, the level's pixels) from the
    /// top left corner
    #[arg(long, value_name = "X,Y,W,H", value_parser = parse_region)]
    pub region: Option<Region>,
    /// Decode only the first N quality layers
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub layers: Option<u16>,
    /// Decode only this frame of a DICOM file or a sequence, counted from 0 [default: each, to NAME-N.EXT]
    #[arg(long, value_name = "N")]
    pub frame: Option<u32>,
    /// Decode what there is of a cut or damaged file, say what is missing, and exit with 3
    #[arg(long)]
    pub allow_partial: bool,
    /// Decode this level of a slide; 0 is the largest. A folder is then one slide's DICOM files
    #[arg(long, value_name = "N", conflicts_with_all = ["reduce", "layers", "frame", "sequence"])]
    pub level: Option<usize>,
    /// Treat the concatenated codestreams in a file as its frames, as is always done for standard input
    #[arg(long)]
    pub sequence: bool,
    /// Frames a second of a Y4M output [default: those of the video that was encoded, or 25]
    #[arg(long, value_name = "N[/D]", requires = "output", value_parser = parse_frame_rate)]
    pub frame_rate: Option<[u32; 2]>,
    /// Write a TIFF in tiles of this size, in multiples of 16 [default: strips]
    #[arg(long, value_name = "WxH", requires = "output", value_parser = parse_tiff_tile)]
    pub tiff_tile: Option<[u32; 2]>,
    /// Compress a TIFF, without loss [default: none]
    #[arg(long, value_enum, ignore_case = true, requires = "output")]
    pub tiff_compression: Option<TiffCompression>,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Where to do the work
    #[arg(long, global = true, ignore_case = true, default_value_t = Backend::Auto)]
    #[arg(value_parser = backend_parser())]
    pub backend: Backend,
    /// The CUDA device or wgpu adapter, as numbered by `htscope devices`
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    pub device: usize,
    /// The most images in one batch [default: 16 a thread and at least 64, or fewer if they are large]
    #[arg(long, global = true, value_name = "N")]
    pub batch: Option<NonZeroUsize>,
    /// CPU threads; 0 is one per core
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u16).range(..=1024))]
    pub threads: u16,
    /// The memory budget, such as 512M or 16GiB
    #[arg(long, global = true, value_name = "SIZE", default_value = "8GiB", value_parser = parse_size)]
    pub max_memory: u64,
    /// Run each stage alone, so that the profile times each. Slower, with the same output
    #[arg(long, global = true)]
    pub unfused: bool,
    /// Repeat each call N more times between cuProfilerStart and cuProfilerStop, for Nsight
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub capture_runs: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub corner: [u32; 2],
    pub size: [u32; 2],
}

impl Common {
    /// Whether a GPU was asked for by name.
    pub fn names_a_gpu(&self) -> bool {
        matches!(self.backend, Backend::Cuda | Backend::Wgpu)
    }
}

impl Region {
    pub fn lies_within(self, size: [u32; 2]) -> bool {
        (0..2).all(|axis| {
            u64::from(self.corner[axis]) + u64::from(self.size[axis]) <= size[axis].into()
        })
    }
}

impl DecodeArguments {
    /// Whether decoding will leave some of a file unread.
    pub fn wants_a_part(&self) -> bool {
        self.region.is_some() || self.reduce > 0 || self.layers.is_some() || self.frame.is_some()
    }
}

impl Common {
    pub fn encoder_options(&self) -> EncoderOptions {
        EncoderOptions::default()
            .backend(self.backend)
            .device(self.device)
            .threads(self.threads.into())
            .max_memory(self.max_memory)
            .unfused(self.unfused)
    }

    pub fn transcode_options(&self) -> TranscodeOptions {
        TranscodeOptions::default()
            .backend(self.backend)
            .device(self.device)
            .threads(self.threads.into())
            .max_memory(self.max_memory)
    }

    pub fn decoder_options(&self) -> DecoderOptions {
        DecoderOptions::default()
            .backend(self.backend)
            .device(self.device)
            .threads(self.threads.into())
            .max_memory(self.max_memory)
            .unfused(self.unfused)
    }
}

fn backend_parser() -> impl TypedValueParser<Value = Backend> {
    let names = Backend::ALL.iter().map(|backend| backend.name());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Backend>())
}

pub fn parse_region(text: &str) -> Result<Region, &'static str> {
    let numbers: Result<Vec<u32>, _> = text.split(',').map(|part| part.trim().parse()).collect();
    match numbers.as_deref() {
        Ok([_, _, 0, _] | [_, _, _, 0]) => Err("the width and height must be at least 1"),
        Ok(&[x, y, width, height]) => Ok(Region { corner: [x, y], size: [width, height] }),
        _ => Err("give four whole numbers, such as 0,0,512,512"),
    }
}

fn parse_tiff_tile(text: &str) -> Result<[u32; 2], &'static str> {
    let is_possible = |size: &[u32; 2]| size.iter().all(|side| side % 16 == 0 && *side <= 1 << 15);
    Some(parse_dimensions(text)?)
        .filter(is_possible)
        .ok_or("give multiples of 16 up to 32768, such as 256x256")
}

fn parse_frame_rate(text: &str) -> Result<[u32; 2], &'static str> {
    let (frames, seconds) = text.split_once(['/', ':']).unwrap_or((text, "1"));
    match [frames, seconds].map(|part| part.trim().parse()) {
        [Ok(frames @ 1..), Ok(seconds @ 1..)] => Ok([frames, seconds]),
        _ => Err("give a whole number or a fraction, such as 24 or 30000/1001"),
    }
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "give a size above 0, such as 512M or 16GiB";
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit: u64 = match text[number.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "t" | "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return Err(EXPECTED),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| EXPECTED)? * unit as f64;
    if bytes >= 1.0 { Ok(bytes as u64) } else { Err(EXPECTED) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        let good = [("4096", 4096), ("512m", 512 << 20), ("1.5 GiB", 3 << 29), ("2MB", 2_000_000)];
        for (text, bytes) in good {
            assert_eq!(parse_size(text), Ok(bytes));
        }
        for text in ["", "0", "-1G", "G", "1X", "nan", "inf", "1é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
