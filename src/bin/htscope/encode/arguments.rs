//! The flags of the `encode` command.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, Args, value_parser};
use htscope::{ContainerKind, EncoderOptions, PacketOrder, Rate};

use crate::outputs::OutputFormat;

impl OutputFormat for ContainerKind {
    const EXTENSIONS: &'static [(&'static str, Self)] = &[
        ("jph", Self::Jph),
        ("j2c", Self::Codestream),
        ("j2k", Self::Codestream),
        ("jhc", Self::Codestream),
        ("dcm", Self::Dicom),
    ];
}

#[derive(Args)]
pub struct EncodeArguments {
    /// PNG, TIFF, PNM, PGX, NPY, Y4M or DICOM files; folders of them; http(s) addresses; or -
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// A .jph file, a bare codestream (.j2c, .j2k, .jhc), DICOM (.dcm), a folder, or -
    #[arg(short, long, value_name = "FILE|DIR")]
    pub output: PathBuf,
    /// The format of the files written to a folder [default: jph] or to - [default: j2c]
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(ContainerKind::EXTENSIONS.iter().map(|known| known.0)))]
    pub format: Option<String>,
    /// Write all images one after another into the one output file, as is always done for standard
    /// output
    #[arg(long)]
    pub sequence: bool,
    /// With --bpp, use the 9/7 wavelet even where lossless coding would fit, as a video needs
    #[arg(long, requires = "bpp")]
    pub irreversible: bool,
    #[command(flatten)]
    pub rate: RateFlags,
    #[command(flatten)]
    pub layout: LayoutFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Loss (none by default)")]
#[command(group = ArgGroup::new("loss").args(["qstep", "quality", "bpp"]))]
pub struct RateFlags {
    /// The quantisation step, as a fraction of the samples' range: 0.00001 to 0.5
    #[arg(long, value_name = "S", allow_negative_numbers = true)]
    pub qstep: Option<f64>,
    /// Visual quality, from 1 to 100
    #[arg(long, value_name = "Q", allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(u8).range(1..=100))]
    pub quality: Option<u8>,
    /// The largest size of the whole file, in bits per pixel
    #[arg(long, value_name = "B", allow_negative_numbers = true)]
    pub bpp: Option<f64>,
    /// Add SigProp and MagRef passes. Needs --qstep or --quality
    #[arg(long)]
    pub refine: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Layout")]
pub struct LayoutFlags {
    /// Wavelet levels
    #[arg(long, value_name = "N", default_value_t = 5, allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(u8).range(..=32))]
    pub levels: u8,
    /// The size of code-blocks: powers of two from 4, with at most 4096 samples
    #[arg(long, value_name = "WxH", default_value = "64x64", value_parser = parse_dimensions)]
    pub block: [u32; 2],
    /// The size of tiles [default: the whole image]
    #[arg(long, value_name = "WxH", value_parser = parse_dimensions)]
    pub tile: Option<[u32; 2]>,
    /// The sizes of precincts, from the lowest resolution up; the last one repeats
    #[arg(long, value_name = "WxH,...", value_delimiter = ',', value_parser = parse_dimensions)]
    pub precincts: Vec<[u32; 2]>,
    /// The packet order: LRCP, RLCP, RPCL, PCRL or CPRL
    #[arg(long, default_value = "RPCL", value_parser = parse_order)]
    pub order: PacketOrder,
    /// List the tile-parts' lengths in the main header
    #[arg(long)]
    pub tlm: bool,
    /// List the packets' lengths in each tile-part's header
    #[arg(long)]
    pub plt: bool,
}

impl RateFlags {
    pub fn apply(&self, options: EncoderOptions) -> EncoderOptions {
        let rate = (self.qstep.map(Rate::Step))
            .or(self.quality.map(Rate::Quality))
            .or(self.bpp.map(Rate::BitsPerPixel));
        options.rate(rate.unwrap_or(Rate::Lossless)).refine(self.refine)
    }
}

impl LayoutFlags {
    pub fn apply(&self, mut options: EncoderOptions) -> EncoderOptions {
        if let Some([width, height]) = self.tile {
            options = options.tile_size(width, height);
        }
        if !self.precincts.is_empty() {
            options = options.precincts(&self.precincts);
        }
        let [width, height] = self.block;
        let options = options.levels(self.levels).block_size(width, height);
        options.order(self.order).tlm(self.tlm).plt(self.plt)
    }
}

pub fn parse_dimensions(text: &str) -> Result<[u32; 2], &'static str> {
    let numbers: Result<Vec<u32>, _> =
        text.split(['x', 'X', '×']).map(|part| part.trim().parse()).collect();
    match numbers.as_deref() {
        Ok([0, _] | [_, 0]) => Err("the width and height must be at least 1"),
        Ok(&[width, height]) => Ok([width, height]),
        _ => Err("give a width and a height, such as 64x64"),
    }
}

pub fn parse_order(text: &str) -> Result<PacketOrder, &'static str> {
    text.parse().map_err(|_| "give LRCP, RLCP, RPCL, PCRL or CPRL")
}
