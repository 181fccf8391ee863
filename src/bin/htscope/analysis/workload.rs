//! The files or pictures under study, held in memory.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use htscope::{
    DecoderOptions, Encoder, EncoderOptions, Error, Image, PacketOrder, Rate, Request, Result,
    Source, TranscodeOptions,
};

use super::command::Invocation;
use super::format::{Backend, Input, Layout, Operation, Settings};
use super::structure;
use crate::memory;

pub struct InputFile {
    pub path: PathBuf,
    /// The length of the file.
    pub bytes: u64,
    pub content: Content,
}

pub enum Content {
    Coded(Vec<u8>),
    Picture(Image),
}

/// The inputs under study: pictures for an encode, and coded files otherwise.
#[derive(Clone)]
pub struct Workload {
    pub operation: Operation,
    pub invocation: Invocation,
    pub files: Vec<Arc<InputFile>>,
    /// The time to read all files, which includes `unpack_time`.
    pub read_time: Duration,
    pub unpack_time: Duration,
    /// Supplies the layout of an encode when `Settings::layout` is `None`.
    pub encoder_options: EncoderOptions,
    pub transcode_options: TranscodeOptions,
}

impl InputFile {
    pub fn name(&self) -> String {
        crate::remote::shown(&self.path).display().to_string()
    }

    pub(super) fn blame(&self, error: Error) -> Error {
        error.prefixed(&format!("{}: ", self.name()))
    }
}

impl Workload {
    /// The coded form of a file: the file itself for a decode or a transcode, and for an encode the
    /// result of encoding it with these settings.
    pub(super) fn coded(&self, place: usize, settings: &Settings) -> Result<Cow<'_, [u8]>> {
        let file = &self.files[place];
        match &file.content {
            Content::Coded(bytes) => Ok(bytes.into()),
            Content::Picture(image) => {
                let coded = encode_on_cpu(image, self.encoder_options(settings));
                coded.map(Cow::Owned).map_err(|error| file.blame(error))
            }
        }
    }

    pub(super) fn describe(&self, settings: &Settings) -> Result<Vec<Input>> {
        let described = self.files.iter().enumerate().map(|(place, file)| {
            let coded = self.coded(place, settings)?;
            structure::describe(&file.name(), &coded).map_err(|error| file.blame(error))
        });
        described.collect()
    }

    pub(super) fn encoder_options(&self, settings: &Settings) -> EncoderOptions {
        let rate = (settings.qstep.map(Rate::Step))
            .or(settings.quality.map(Rate::Quality))
            .or(settings.bpp.map(Rate::BitsPerPixel));
        let base =
            settings.layout.as_ref().map_or(self.encoder_options.clone(), Layout::encoder_options);
        base.rate(rate.unwrap_or(Rate::Lossless))
            .refine(settings.refine)
            .backend(settings.backend.into())
            .device(settings.device)
            .threads(settings.threads)
            .max_memory(settings.max_memory)
            .unfused(settings.unfused)
    }
}

pub(super) fn encode_on_cpu(image: &Image, options: EncoderOptions) -> Result<Vec<u8>> {
    let options = options.backend(htscope::Backend::Cpu).threads(0);
    memory::check_for_codec(options.working_memory(image.format())?, 0)?;
    memory::copied(&Encoder::new(options)?.encode(image)?)
}

impl Layout {
    pub(super) fn encoder_options(&self) -> EncoderOptions {
        let order = self.order.parse().unwrap_or(PacketOrder::Rpcl);
        let mut options = EncoderOptions::default().levels(self.levels).order(order);
        if let Some([width, height]) = self.tile {
            options = options.tile_size(width, height);
        }
        let options = options.block_size(self.block[0], self.block[1]).precincts(&self.precincts);
        options.tlm(self.tlm).plt(self.plt)
    }
}

impl Settings {
    pub(super) fn decoder_options(&self) -> DecoderOptions {
        DecoderOptions::default()
            .backend(self.backend.into())
            .device(self.device)
            .threads(self.threads)
            .max_memory(self.max_memory)
            .unfused(self.unfused)
    }

    pub(super) fn request<'a>(&self, source: &'a Source<&[u8]>, frame: u32) -> Request<'a> {
        self.select(source.into(), frame)
    }

    pub(super) fn select<'a>(&self, whole: Request<'a>, frame: u32) -> Request<'a> {
        let mut request = whole.frame(frame).reduce(self.reduce);
        if let Some([x, y, width, height]) = self.region {
            request = request.region(x, y, width, height);
        }
        self.layers.map_or(request, |layers| request.layers(layers))
    }
}

impl From<htscope::Backend> for Backend {
    fn from(backend: htscope::Backend) -> Self {
        serde_json::from_value(backend.name().into()).expect("a profile can name every backend")
    }
}

impl From<Backend> for htscope::Backend {
    fn from(backend: Backend) -> Self {
        match backend {
            Backend::Auto => Self::Auto,
            Backend::Cpu => Self::Cpu,
            Backend::Cuda => Self::Cuda,
            Backend::Wgpu => Self::Wgpu,
        }
    }
}
