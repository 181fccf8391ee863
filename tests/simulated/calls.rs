//! Small batches whose right results are known, in each direction.

use htscope::{
    Backend, Decoder, DecoderOptions, DeviceImage, Encoder, EncoderOptions, Error, Image, Launch,
    Result,
};

use crate::support::cases::named;
use crate::support::{decoder, read};

/// So little that each image is a group of its own.
const DECODER_MEMORY: u64 = 64 << 10;
const ENCODER_MEMORY: u64 = 11 << 10;
/// More than can run at once in that memory, so that some streams are used again, and with other images.
const LAST_CASES: [&str; 2] = ["size-17x15-lossy", "size-3x5"];
pub const IMAGES: usize = 8 + LAST_CASES.len();

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    DecodeToHost,
    DecodeToDevice,
    CpuDecodeToDevice,
    Encode,
}

pub const KINDS: [Kind; 4] =
    [Kind::DecodeToHost, Kind::DecodeToDevice, Kind::CpuDecodeToDevice, Kind::Encode];

/// The inputs, and what the CPU makes of them.
pub struct Batch {
    files: Vec<Vec<u8>>,
    images: Vec<Image>,
    encoded: Vec<Vec<u8>>,
}

pub struct Caller<'a> {
    batch: &'a Batch,
    kind: Kind,
    profile: bool,
    decoder: Option<Decoder>,
    encoder: Option<Encoder>,
}

/// What went wrong in a call, and what it timed.
#[derive(Debug, Default)]
pub struct Outcome {
    pub errors: Vec<Error>,
    pub timing_error: Option<String>,
    pub launches: Vec<Launch>,
    /// Whether the report has a busy time or a verdict.
    pub has_totals: bool,
}

impl Batch {
    pub fn new() -> Self {
        let names = std::iter::repeat_n("size-17x15", IMAGES - LAST_CASES.len()).chain(LAST_CASES);
        let files: Vec<_> = names.map(|name| read(&named(name))).collect();
        let images: Vec<_> = Result::from_iter(decoder(Backend::Cpu).decode_batch(&files)).unwrap();
        let mut encoder = Encoder::new(EncoderOptions::default().backend(Backend::Cpu)).unwrap();
        let encoded = images.iter().map(|image| encoder.encode(image).unwrap().to_vec()).collect();
        Self { files, images, encoded }
    }

    pub fn caller(&self, kind: Kind, profile: bool) -> Caller<'_> {
        Caller { batch: self, kind, profile, decoder: None, encoder: None }
    }
}

impl Outcome {
    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(self.errors.is_empty() && self.timing_error.is_none(), "{self:?}");
    }
}

macro_rules! outcome {
    ($codec:expr, $errors:expr) => {{
        let report = $codec.report().cloned().unwrap_or_default();
        Outcome {
            errors: $errors,
            has_totals: report.gpu_busy_us.is_some() || report.verdict.is_some(),
            timing_error: report.timing_error,
            launches: report.launches,
        }
    }};
}

impl Caller<'_> {
    /// Makes the codec if there is none yet, and calls it. Whatever it returns must be right.
    pub fn call(&mut self) -> Outcome {
        let outcome = if self.kind == Kind::Encode { self.encode() } else { self.decode() };
        outcome.unwrap_or_else(|error| Outcome { errors: vec![error], ..Outcome::default() })
    }

    fn decode(&mut self) -> Result<Outcome> {
        let on_cpu = self.kind == Kind::CpuDecodeToDevice;
        let options = DecoderOptions::default().threads(1).profile(self.profile);
        let options = match on_cpu {
            true => options.backend(Backend::Cpu),
            false => options.backend(Backend::Cuda).max_memory(DECODER_MEMORY),
        };
        let decoder = self.decoder.take().map_or_else(|| Decoder::new(options), Ok)?;
        let (decoder, files) = (self.decoder.insert(decoder), &self.batch.files);
        let fetch = |image: Result<DeviceImage>| image?.to_host();
        let images = match self.kind {
            Kind::DecodeToHost => decoder.decode_batch(files),
            _ => decoder.decode_batch_to_device(files).into_iter().map(fetch).collect(),
        };
        let check = |(image, right): (Result<Image>, _)| {
            image.map(|image| assert!(&image == right, "wrong pixels")).err()
        };
        Ok(outcome!(
            decoder,
            images.into_iter().zip(&self.batch.images).filter_map(check).collect()
        ))
    }

    fn encode(&mut self) -> Result<Outcome> {
        let options = EncoderOptions::default().backend(Backend::Cuda).max_memory(ENCODER_MEMORY);
        let new = || Encoder::new(options.threads(1).profile(self.profile));
        let encoder = self.encoder.take().map_or_else(new, Ok)?;
        let encoder = self.encoder.insert(encoder);
        let files = encoder.encode_batch(&self.batch.images).into_iter().zip(&self.batch.encoded);
        let errors = files.filter_map(|(file, right)| {
            file.map(|file| assert!(file[..] == right[..], "wrong bytes")).err()
        });
        Ok(outcome!(encoder, errors.collect()))
    }
}
