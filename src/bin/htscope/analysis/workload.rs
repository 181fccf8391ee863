//! The files or pictures under study, held in memory.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use htscope::{
    Decoder, DecoderOptions, Encoder, EncoderOptions, Error, ErrorKind, Image, PacketOrder, Rate,
    Remedy, Request, Result, Setting, Source, TranscodeOptions, transcode,
};

use super::format::{Backend, Layout, Operation, Recoding, Settings};
use crate::memory;

pub enum InputFile {
    Coded(Vec<u8>),
    Picture(Image),
}

/// At least one file, and all of one kind.
pub struct Workload {
    /// The files and folders as the user named them.
    pub arguments: Vec<PathBuf>,
    pub files: Vec<(String, InputFile)>,
    pub read_time: Duration,
    /// Holds the layout of an encode whose settings name none.
    pub encoder_options: EncoderOptions,
}

impl Workload {
    pub fn operation(&self) -> Operation {
        match self.files[0].1 {
            InputFile::Coded(_) => Operation::Decode,
            InputFile::Picture(_) => Operation::Encode,
        }
    }

    /// What a decode with these settings reads, or an encode writes.
    pub(super) fn coded(&self, settings: &Settings) -> Result<Vec<Cow<'_, [u8]>>> {
        let on_cpu = Settings { backend: Backend::Cpu, threads: 0, ..settings.clone() };
        let options = self.encoder_options(&on_cpu);
        let mut encoder = Encoder::new(options.clone())?;
        let mut encode = |image: &Image| {
            memory::check_for_codec(options.working_memory(image.format())?, on_cpu.threads)?;
            memory::copied(&encoder.encode(image)?).map(Cow::Owned)
        };
        let mut room = settings.max_memory;
        let mut coded = Vec::new();
        for (name, file) in &self.files {
            let made = match (file, &settings.transcode) {
                (InputFile::Coded(file), _) if settings.layout.is_some() => {
                    decode_whole(file, settings).and_then(|image| encode(&image))
                }
                (InputFile::Coded(file), Some(recoding)) => {
                    let options = recoding.options().max_memory(settings.max_memory);
                    memory::check_for_codec(
                        memory::for_transcoding(file.len() as u64),
                        on_cpu.threads,
                    )
                    .and_then(|()| transcode(file, &options))
                    .map(|it| it.bytes.into())
                }
                (InputFile::Coded(file), None) => Ok(Cow::Borrowed(&file[..])),
                (InputFile::Picture(image), _) => encode(image),
            };
            let made = made.map_err(|error| blame(name, error))?;
            room = room.checked_sub(made.len() as u64).ok_or_else(|| {
                let cause = "the coded files together pass the memory budget";
                let remedy = Remedy::new("name fewer files").or(("raise ", Setting::MaxMemory));
                Error::new(ErrorKind::Limit, cause, remedy)
            })?;
            coded.push(made);
        }
        Ok(coded)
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

fn decode_whole(file: &[u8], settings: &Settings) -> Result<Image> {
    let mut decoder = Decoder::new(settings.decoder_options().backend(htscope::Backend::Cpu))?;
    let bytes = decoder.format_of(file)?.byte_len();
    memory::check_for_codec(bytes.min(settings.max_memory), settings.threads)?;
    decoder.decode(file)
}

pub(super) fn blame(name: &str, error: Error) -> Error {
    error.prefixed(&format!("{name}: "))
}

impl Layout {
    fn encoder_options(&self) -> EncoderOptions {
        let order = self.order.parse().unwrap_or(PacketOrder::Rpcl);
        let mut options = EncoderOptions::default().levels(self.levels).order(order);
        if let Some([width, height]) = self.tile {
            options = options.tile_size(width, height);
        }
        let options = options.block_size(self.block[0], self.block[1]).precincts(&self.precincts);
        options.tlm(self.tlm).plt(self.plt)
    }
}

impl Recoding {
    fn options(&self) -> TranscodeOptions {
        let mut options = TranscodeOptions::default();
        if let Some([width, height]) = self.block {
            options = options.block_size(width, height);
        }
        if let Some(size) = self.precincts {
            options = options.precincts(&[size]);
        }
        if self.index { options.tlm(true).plt(true) } else { options }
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
        let mut request = Request::from(source).frame(frame).reduce(self.reduce);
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
        }
    }
}
