//! The settings that messages name, and how each front end names them.

use std::fmt;

use super::Phrase;

/// Something that the caller controls, and that a message may name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Setting {
    /// Where the work runs: `auto`, `cpu`, `cuda` or `wgpu`.
    Backend,
    /// The GPU.
    Device,
    /// The way to list the GPUs.
    DeviceList,
    /// The number of threads.
    Threads,
    /// The memory budget.
    MaxMemory,
    /// The number of images in a batch.
    Batch,
    /// The part of the image to decode.
    Region,
    /// The number of resolutions to leave out.
    Reduce,
    /// The number of quality layers to decode.
    Layers,
    /// The frame to decode.
    Frame,
    /// The order of the samples in memory: `interleaved` or `planar`.
    Layout,
    /// The way to get the components without a palette or a colour conversion.
    RawComponents,
    /// The kind of file to write: `codestream`, `jph` or `dicom`.
    Container,
    /// The number of wavelet levels.
    Levels,
    /// The size of code-blocks.
    Block,
    /// The size of tiles.
    Tile,
    /// The sizes of precincts.
    Precincts,
    /// Whether the packets' lengths are listed.
    Plt,
    /// The base quantisation step.
    Step,
    /// The quality, from 1 to 100.
    Quality,
    /// The target size, in bits per pixel.
    BitsPerPixel,
    /// Whether refinement passes are written.
    Refine,
    /// The bits that the samples to encode are declared to have.
    BitDepth,
    /// The level of a slide.
    Level,
    /// Whether codestreams that follow each other are frames.
    Sequence,
}

/// What a message says of a [`Setting`]'s value.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SettingValue {
    /// Nothing: the message needs only the name.
    Unstated,
    /// The message shows how a value is written, as in `region=(x, y, width, height)`.
    Placeholder,
    /// One of the lower-case names that the setting lists.
    Choice(&'static str),
    /// A number, in decimal.
    Number(String),
    /// A width and a height.
    Size([u32; 2]),
}

/// The names that one front end gives to settings. A front end is a command, a function of a binding,
/// or the Rust API.
pub trait Vocabulary {
    /// How a user of this front end writes `setting` with `value`. Return `None` if the front end has
    /// no such setting. Remedies that need it are then left out of messages.
    fn name(&self, setting: Setting, value: &SettingValue) -> Option<String>;
}

impl Setting {
    /// Every setting, so that a front end can test its vocabulary.
    pub const ALL: &'static [Self] = &[
        Self::Backend,
        Self::Device,
        Self::DeviceList,
        Self::Threads,
        Self::MaxMemory,
        Self::Batch,
        Self::Region,
        Self::Reduce,
        Self::Layers,
        Self::Frame,
        Self::Layout,
        Self::RawComponents,
        Self::Container,
        Self::Levels,
        Self::Block,
        Self::Tile,
        Self::Precincts,
        Self::Plt,
        Self::Step,
        Self::Quality,
        Self::BitsPerPixel,
        Self::Refine,
        Self::BitDepth,
        Self::Level,
        Self::Sequence,
    ];

    /// A short name in snake case, from which front ends derive most of their own names.
    pub fn name(self) -> &'static str {
        match self {
            Self::Backend => "backend",
            Self::Device => "device",
            Self::DeviceList => "devices",
            Self::Threads => "threads",
            Self::MaxMemory => "max_memory",
            Self::Batch => "batch",
            Self::Region => "region",
            Self::Reduce => "reduce",
            Self::Layers => "layers",
            Self::Frame => "frame",
            Self::Layout => "layout",
            Self::RawComponents => "raw_components",
            Self::Container => "container",
            Self::Levels => "levels",
            Self::Block => "block",
            Self::Tile => "tile",
            Self::Precincts => "precincts",
            Self::Plt => "plt",
            Self::Step => "qstep",
            Self::Quality => "quality",
            Self::BitsPerPixel => "bpp",
            Self::Refine => "refine",
            Self::BitDepth => "bit_depth",
            Self::Level => "level",
            Self::Sequence => "sequence",
        }
    }

    /// Names this setting with one of its choices.
    pub fn choice(self, name: &'static str) -> Phrase {
        Phrase::setting(self, SettingValue::Choice(name))
    }

    pub(crate) fn number(self, number: impl fmt::Display) -> Phrase {
        Phrase::setting(self, SettingValue::Number(number.to_string()))
    }

    pub(crate) fn size(self, size: [u32; 2]) -> Phrase {
        Phrase::setting(self, SettingValue::Size(size))
    }

    pub(crate) fn placeholder(self) -> Phrase {
        Phrase::setting(self, SettingValue::Placeholder)
    }
}

/// The value as a command line takes it, or nothing if there is none.
impl fmt::Display for SettingValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unstated | Self::Placeholder => Ok(()),
            Self::Choice(name) => f.write_str(name),
            Self::Number(number) => f.write_str(number),
            Self::Size([width, height]) => write!(f, "{width}x{height}"),
        }
    }
}

/// The names of the Rust API, which `Display` uses.
pub(crate) struct RustNames;

impl Vocabulary for RustNames {
    fn name(&self, setting: Setting, value: &SettingValue) -> Option<String> {
        let name = match setting {
            Setting::DeviceList => "htscope::devices()",
            Setting::Batch => "the batch's size",
            Setting::Region => "Request::region",
            Setting::Reduce => "Request::reduce",
            Setting::Layers => "Request::layers",
            Setting::Frame => "Request::frame",
            Setting::Sequence => return None,
            Setting::Level => "the patch's level",
            Setting::RawComponents => "Image::plane",
            Setting::Block => "block_size",
            Setting::Tile => "tile_size",
            Setting::Step => "Rate::Step",
            Setting::Quality => "Rate::Quality",
            Setting::BitsPerPixel => "Rate::BitsPerPixel",
            _ => setting.name(),
        };
        Some(match value {
            SettingValue::Unstated | SettingValue::Placeholder => name.to_owned(),
            SettingValue::Number(number) if setting == Setting::BitDepth => {
                format!("the components a {name} of {number}")
            }
            SettingValue::Number(number) => format!("{name}({number})"),
            SettingValue::Size([width, height]) => format!("{name}({width}, {height})"),
            SettingValue::Choice(choice) if setting == Setting::Container => {
                format!("ContainerKind::{}", capitalised(choice))
            }
            SettingValue::Choice(choice) => {
                format!("{}::{}", capitalised(name), capitalised(choice))
            }
        })
    }
}

fn capitalised(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect()
}
