//! The workloads, and the calls that are made on them.

use std::path::Path;

use htscope::{
    Backend, Decoder, DecoderOptions, Encoder, EncoderOptions, Launch, Pixels, Rate, Verdict,
};

use crate::{Outcome, files};

/// Each workload's name, its rate, and a batch size that is large enough for the GPU to overlap groups
/// of images.
const WORKLOADS: [(&str, Rate, usize); 4] = [
    ("uhd-lossless", Rate::Lossless, 8),
    ("uhd-lossy", Rate::Step(0.02), 8),
    ("ct-series", Rate::Lossless, 256),
    ("slide-tiles", Rate::Step(0.02), 256),
];

pub struct Workload {
    pub name: &'static str,
    pub files: Vec<Vec<u8>>,
    pub batch: usize,
    rate: Rate,
}

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    Decode,
    Encode,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub direction: Direction,
    pub backend: Backend,
    pub threads: usize,
    pub images: usize,
    pub profile: bool,
}

/// What decode and encode reports both say about the device.
pub struct DeviceReport {
    pub launches: Vec<Launch>,
    pub dispatch_count: u64,
    pub gpu_busy_us: Option<u64>,
    pub verdict: Option<Verdict>,
}

pub trait Call {
    fn run(&mut self) -> Outcome;
    fn report(&self) -> Outcome<DeviceReport>;
}

struct Decode<'a> {
    decoder: Decoder,
    files: Vec<&'a Vec<u8>>,
    backend: Backend,
}

struct Encode<T> {
    encoder: Encoder,
    images: Vec<T>,
}

macro_rules! device_report {
    ($codec:expr) => {{
        let report = $codec.report().ok_or("the call has no report")?;
        if let Some(error) = &report.timing_error {
            return Err(error.clone().into());
        }
        Ok(DeviceReport {
            launches: report.launches.clone(),
            dispatch_count: report.dispatch_count,
            gpu_busy_us: report.gpu_busy_us,
            verdict: report.verdict,
        })
    }};
}

impl Call for Decode<'_> {
    fn run(&mut self) -> Outcome {
        let files = self.files.iter().copied();
        if self.backend == Backend::Cuda {
            let images = self.decoder.decode_batch_to_device(files);
            return Ok(images.into_iter().try_for_each(|image| image.map(drop))?);
        }
        for image in self.decoder.decode_batch(files) {
            self.decoder.recycle(image?);
        }
        Ok(())
    }

    fn report(&self) -> Outcome<DeviceReport> {
        device_report!(self.decoder)
    }
}

impl<T> Call for Encode<T>
where
    for<'a> &'a T: Into<Pixels<'a>>,
{
    fn run(&mut self) -> Outcome {
        let files = self.encoder.encode_batch(&self.images);
        Ok(files.into_iter().try_for_each(|file| file.map(drop))?)
    }

    fn report(&self) -> Outcome<DeviceReport> {
        device_report!(self.encoder)
    }
}

impl Workload {
    /// The two UHD workloads come first.
    pub fn read_all(folder: &Path) -> Outcome<Vec<Self>> {
        let read = |(name, rate, batch)| {
            Ok(Self { name, files: files::read(&folder.join(name))?, batch, rate })
        };
        WORKLOADS.into_iter().map(read).collect()
    }

    /// A call that is already warm. On CUDA, the pixels are in device memory.
    pub fn call(&self, setup: Setup) -> Outcome<Box<dyn Call + '_>> {
        let Setup { direction, backend, threads, images, profile } = setup;
        let files: Vec<_> = self.files.iter().cycle().take(images).collect();
        let options = DecoderOptions::default().backend(backend).threads(threads);
        let mut decoder = Decoder::new(options.profile(profile))?;
        let options = EncoderOptions::default().backend(backend).threads(threads).rate(self.rate);
        let encoder = || Encoder::new(options.profile(profile));
        let mut call: Box<dyn Call> = match (direction, backend) {
            (Direction::Decode, _) => Box::new(Decode { decoder, files, backend }),
            (Direction::Encode, Backend::Cuda) => {
                let images = Result::from_iter(decoder.decode_batch_to_device(files))?;
                Box::new(Encode::<htscope::DeviceImage> { encoder: encoder()?, images })
            }
            (Direction::Encode, _) => {
                let images = Result::from_iter(decoder.decode_batch(files))?;
                Box::new(Encode::<htscope::Image> { encoder: encoder()?, images })
            }
        };
        call.run()?;
        call.run()?;
        Ok(call)
    }
}
