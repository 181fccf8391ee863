//! The flags of `profile`, `compare` and `tune`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum, value_parser};
use htscope::TranscodeOptions;

use crate::analysis::format::{Operation, Place, Settings};
use crate::arguments::{Common, Region, parse_region};
use crate::encode::{LayoutFlags, RateFlags};
use crate::flags;

const DECODE_ONLY: [&str; 4] = ["reduce", "region", "layers", "frame"];
/// The groups of flags that `profile` and `tune` take with `--encode`. `--transcode` allows the first.
pub const ENCODE_ONLY_GROUPS: [&str; 2] = ["LayoutFlags", "RateFlags"];

#[derive(Args)]
#[command(group = ArgGroup::new("coding").args(["encode", "transcode"]))]
#[command(mut_group(ENCODE_ONLY_GROUPS[0], |group| group.requires("coding")))]
#[command(mut_group(ENCODE_ONLY_GROUPS[1], |group| group.requires("encode").conflicts_with("transcode")))]
pub struct ProfileArguments {
    /// Files or folders. They are repeated if --batch is more than their number
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// Profile encoding these pictures
    #[arg(long, conflicts_with_all = DECODE_ONLY, conflicts_with = "keep_open")]
    pub encode: bool,
    /// Profile transcoding these files
    #[arg(long, conflicts_with_all = DECODE_ONLY, conflicts_with_all = ["keep_open", "pixels"])]
    pub transcode: bool,
    /// Also time the command itself, which really writes this output
    #[arg(short, long, value_name = "FILE|DIR", conflicts_with_all = ["keep_open", "pixels"])]
    pub output: Option<PathBuf>,
    /// The format of the files written to a folder
    #[arg(long, value_name = "EXT", requires = "output")]
    pub format: Option<String>,
    /// Profile the re-coded copies in this folder in place of the inputs that have one
    #[arg(long, value_name = "DIR", conflicts_with = "encode")]
    pub replaced_by: Option<PathBuf>,
    /// Exactly this many warm runs [default: until the time is known to 1%]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    pub runs: Option<u32>,
    /// How long to keep repeating at most. Each remedy gets a quarter of this time
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = parse_seconds)]
    pub time_limit: Duration,
    /// Only measure; try no remedies
    #[arg(long)]
    pub no_findings: bool,
    /// Count start-up too, as for a job that has a process to itself
    #[arg(long)]
    pub cold: bool,
    /// Save the profile with all its samples, for `htscope compare`
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Save a page that needs no network
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Save a Chrome trace of a typical call
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Keep the files open between runs, as a `Source` does
    #[arg(long)]
    pub keep_open: bool,
    #[command(flatten)]
    pub request: RequestFlags,
    #[command(flatten)]
    pub rate: RateFlags,
    #[command(flatten)]
    pub layout: LayoutFlags,
}

#[derive(Args)]
pub struct CompareArguments {
    /// Saved by `htscope profile --json`
    #[arg(value_name = "OLD.json")]
    pub old: PathBuf,
    /// A profile saved after the change
    #[arg(value_name = "NEW.json")]
    pub new: PathBuf,
    /// Exit with 4 if the run, or a major stage, is slower by more than this
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub fail_above: Option<f64>,
    /// Save the changes and the verdict
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}

#[derive(Args)]
#[command(mut_group(ENCODE_ONLY_GROUPS[0], |group| group.requires("encode")))]
#[command(mut_group(ENCODE_ONLY_GROUPS[1], |group| group.requires("encode")))]
pub struct TuneArguments {
    /// A file or a folder
    pub input: PathBuf,
    /// Tune encoding these pictures
    #[arg(long, conflicts_with_all = DECODE_ONLY)]
    pub encode: bool,
    /// Start no attempt that would end after this time
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_seconds)]
    pub total_time: Duration,
    /// The longest to repeat each attempt for
    #[arg(long, value_name = "SECONDS", default_value = "0.5", value_parser = parse_seconds)]
    pub time_limit: Duration,
    /// Save every attempt
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    #[command(flatten)]
    pub request: RequestFlags,
    #[command(flatten)]
    pub rate: RateFlags,
    #[command(flatten)]
    pub layout: LayoutFlags,
}

#[derive(Args)]
pub struct RequestFlags {
    /// Where decoded pixels end, or pixels to encode start [default: device for a decode with --backend
    /// cuda or wgpu, else host]
    #[arg(long, value_enum, ignore_case = true)]
    pixels: Option<PlaceName>,
    /// Halve the width and height N times
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u8).range(..=32))]
    reduce: u8,
    /// Decode only this rectangle, in full-resolution pixels from the top left corner
    #[arg(long, value_name = "X,Y,W,H", value_parser = parse_region)]
    region: Option<Region>,
    /// Decode only the first N quality layers
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    layers: Option<u16>,
    /// Decode only this frame of a DICOM file, counted from 0 [default: all]
    #[arg(long, value_name = "N")]
    frame: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum PlaceName {
    Host,
    Device,
}

impl RequestFlags {
    /// `may_stay_on_device` is true of a decode that writes nothing.
    pub fn settings(
        &self,
        common: &Common,
        rate: &RateFlags,
        may_stay_on_device: bool,
    ) -> Settings {
        let region = |Region { corner: [x, y], size: [width, height] }| [x, y, width, height];
        Settings {
            backend: common.backend.into(),
            device: common.device,
            threads: common.threads.into(),
            batch: common.batch.map(usize::from),
            max_memory: common.max_memory,
            unfused: common.unfused,
            pixels: match self.pixels {
                Some(PlaceName::Device) => Place::Device,
                None if common.names_a_gpu() && may_stay_on_device => Place::Device,
                _ => Place::Host,
            },
            keep_open: false,
            cold: false,
            reduce: self.reduce,
            region: self.region.map(region),
            layers: self.layers,
            frame: self.frame,
            qstep: rate.qstep,
            quality: rate.quality,
            bpp: rate.bpp,
            refine: rate.refine,
            layout: None,
            transcode: None,
            only: None,
            format: None,
        }
    }
}

impl ProfileArguments {
    pub fn operation(&self) -> Operation {
        match (self.encode, self.transcode) {
            (true, _) => Operation::Encode,
            (_, true) => Operation::Transcode,
            _ => Operation::Decode,
        }
    }

    pub fn settings(&self, common: &Common) -> Settings {
        let only_decodes = self.operation() == Operation::Decode && self.output.is_none();
        Settings {
            keep_open: self.keep_open,
            cold: self.cold,
            format: self.format.as_deref().map(str::to_ascii_lowercase),
            ..self.request.settings(common, &self.rate, only_decodes)
        }
    }
}

/// The transcode options from the layout flags that were typed, and those flags as text for a command
/// line.
pub fn transcode_layout(layout: &LayoutFlags) -> (TranscodeOptions, Vec<String>) {
    let (mut options, mut words) = (TranscodeOptions::default(), Vec::new());
    let size = |[width, height]: [u32; 2]| format!("{width}x{height}");
    let precincts = Vec::from_iter(layout.precincts.iter().copied().map(size)).join(",");
    let ([width, height], tile) = (layout.block, layout.tile.unwrap_or_default());
    let mut take = |id, value: String, change: &dyn Fn(TranscodeOptions) -> TranscodeOptions| {
        if flags::running().was_given(id) {
            options = change(options.clone());
            words.push(format!("--{id} {value}").trim_end().to_owned());
        }
    };
    take("levels", layout.levels.to_string(), &|it| it.levels(layout.levels));
    take("block", size(layout.block), &|it| it.block_size(width, height));
    take("tile", size(tile), &|it| it.tile_size(tile[0], tile[1]));
    take("precincts", precincts, &|it| it.precincts(&layout.precincts));
    take("order", layout.order.to_string(), &|it| it.order(layout.order));
    take("tlm", String::new(), &|it| it.tlm(true));
    take("plt", String::new(), &|it| it.plt(true));
    (options, words)
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give 0.001 to 3600 seconds")
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse::<f64>().ok();
    percent.filter(|it| it.is_finite() && *it >= 0.0).ok_or("give a number from 0, such as 10")
}
