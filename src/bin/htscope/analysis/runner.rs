//! Makes the codec calls of one run, with the same batches and backends as the real command would use.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use htscope::{
    Backend, Decoder, Encoder, EncoderOptions, Error, ErrorKind, Label, Pixels, Remedy, Result,
    Setting, Source, TranscodeInput, Transcoder, inspect,
};

use super::call::Report;
use super::format::{Operation, Place, Settings};
use super::workload::{Content, Workload};
use crate::memory;
use crate::pipeline::batch_limits;

const MAX_BATCH: u64 = 4096;

/// A file that failed: its index in the workload, and its error.
pub type Fault = (usize, Error);

/// One unit of a call's input: a picture, a frame, or a file to transcode.
#[derive(Clone, Copy)]
pub struct Item {
    /// The index of its file in the workload.
    pub file: usize,
    pub pixels: u64,
    pixel_bytes: u64,
    /// Its share of the file's length.
    file_bytes: u64,
    /// The host memory that a call needs for it.
    memory: u64,
}

pub struct Outcome {
    pub results: Vec<Result<()>>,
    pub wall: Duration,
    /// `None` if every item failed.
    pub report: Option<Report>,
}

#[derive(Default)]
pub struct Run {
    pub wall: Duration,
    /// Each call's time, and its report.
    pub calls: Vec<(Duration, Report)>,
    pub faults: Vec<Fault>,
}

/// Makes one codec call. It takes the indices of the items, and the number of calls that will follow.
type Call<'a> = dyn FnMut(&[usize], usize) -> Outcome + 'a;

pub struct Runner<'a> {
    pub start_time: Duration,
    pub items: Vec<Item>,
    /// The files that gave no items.
    pub faults: Vec<Fault>,
    files: usize,
    batches: Vec<Vec<usize>>,
    pub call: &'a mut Call<'a>,
}

impl Runner<'_> {
    /// The bytes of pixels in one run.
    pub fn pixel_bytes(&self) -> u64 {
        let items = self.batches.iter().flatten().map(|&item| self.items[item].pixel_bytes);
        items.fold(0, u64::saturating_add)
    }

    pub fn run(&mut self) -> Run {
        let (mut run, mut left) = (Run::default(), self.files);
        for batch in &self.batches {
            left = left.saturating_sub(batch.len());
            let Outcome { results, wall, report } = (self.call)(batch, left / batch.len());
            let files = batch.iter().map(|&item| self.items[item].file);
            run.faults.extend(files.zip(results).filter_map(|(file, it)| Some((file, it.err()?))));
            run.wall += wall;
            run.calls.extend(report.map(|report| (wall, report)));
        }
        run
    }
}

/// Sets up the codec and its inputs, and passes a [`Runner`] for them to `study`.
pub fn with_runner<T>(
    workload: &Workload,
    settings: &Settings,
    study: impl FnOnce(Runner) -> Result<T>,
) -> Result<T> {
    let setup = Setup { workload, settings, items: Vec::new(), faults: Vec::new() };
    match workload.operation {
        Operation::Decode => setup.decode(study),
        Operation::Encode => setup.encode(study),
        Operation::Transcode => setup.transcode(study),
    }
}

/// The parts of a [`Runner`], while it is being set up.
struct Setup<'a> {
    workload: &'a Workload,
    settings: &'a Settings,
    items: Vec<Item>,
    faults: Vec<Fault>,
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

fn done<T>(results: Vec<Result<T>>, mut dispose: impl FnMut(T)) -> Vec<Result<()>> {
    results.into_iter().map(|result| result.map(&mut dispose)).collect()
}

impl<'a> Setup<'a> {
    fn coded_files(&self) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        self.workload.files.iter().enumerate().filter_map(|(place, file)| match &file.content {
            Content::Coded(bytes) => Some((place, &bytes[..])),
            Content::Picture(_) => None,
        })
    }

    /// Whether the input is a single image, named on its own. The commands use the one-image call for
    /// that, not a batch.
    fn is_single(&self) -> bool {
        !self.workload.invocation.names_several() && self.items.len() == 1
    }

    fn decode<T>(mut self, study: impl FnOnce(Runner) -> Result<T>) -> Result<T> {
        let Self { workload, settings, .. } = self;
        let open = if settings.keep_open { Source::new } else { Source::for_one_pass };
        let mut sources = Vec::new();
        for (file, bytes) in self.coded_files() {
            match open(bytes) {
                Ok(source) => sources.push((file, source)),
                Err(error) => self.faults.push((file, error)),
            }
        }
        let (decoder, start_time) =
            timed(|| Decoder::new(settings.decoder_options().profile(true)));
        let (mut decoder, mut images) = (decoder?, Vec::new());
        for &(file, ref source) in &sources {
            let frames = settings.frame.map_or(0..=source.frames() - 1, |only| only..=only);
            let file_bytes = workload.files[file].bytes / frames.clone().count() as u64;
            for frame in frames {
                let request = settings.request(source, frame);
                let format = match decoder.format_of(request) {
                    Ok(format) => format,
                    Err(error) => {
                        self.faults.push((file, error));
                        break;
                    }
                };
                let (pixels, pixel_bytes) =
                    (u64::from(format.width) * u64::from(format.height), format.byte_len());
                let memory = if settings.pixels == Place::Host { pixel_bytes } else { 0 };
                self.items.push(Item { file, pixels, pixel_bytes, file_bytes, memory });
                let number = (source.frames() > 1).then_some(frame);
                images.push((
                    request,
                    Label::of_file(&*crate::remote::shown(&workload.files[file].path), number),
                ));
            }
        }
        let is_single = self.is_single();
        self.lend(start_time, study, |places, later_calls| {
            decoder.expect_later_calls(later_calls);
            let requests = places.iter().map(|&place| images[place].0.label(&images[place].1));
            let requests = Vec::from_iter(requests);
            let (results, wall) = timed(|| match (settings.pixels, &requests[..]) {
                (Place::Device, &[only]) if is_single => {
                    vec![decoder.decode_to_device(only).map(drop)]
                }
                (Place::Device, _) => done(decoder.decode_batch_to_device(requests), drop),
                (Place::Host, &[only]) if is_single => {
                    vec![decoder.decode(only).map(|image| decoder.recycle(image))]
                }
                (Place::Host, _) => done(decoder.decode_batch(requests), |it| decoder.recycle(it)),
            });
            Outcome { results, wall, report: decoder.report().cloned().map(Report::Decode) }
        })
    }

    fn encode<T>(mut self, study: impl FnOnce(Runner) -> Result<T>) -> Result<T> {
        let Self { workload, settings, .. } = self;
        let options = workload.encoder_options(settings);
        let (encoder, start_time) = timed(|| Encoder::new(options.clone().profile(true)));
        let (mut encoder, mut pictures, mut surfaces) = (encoder?, Vec::new(), Vec::new());
        for (place, file) in workload.files.iter().enumerate() {
            let Content::Picture(image) = &file.content else { continue };
            let format = image.format();
            self.items.push(Item {
                file: place,
                pixels: u64::from(format.width) * u64::from(format.height),
                pixel_bytes: format.byte_len(),
                file_bytes: file.bytes,
                memory: options.working_memory(format).unwrap_or(0),
            });
            pictures.push((image, &file.path));
        }
        if settings.pixels == Place::Device {
            // The library's way to get pixels onto the device is to encode them losslessly and decode
            // them there.
            let mut packer = Encoder::new(EncoderOptions::default().backend(Backend::Cpu))?;
            let mut unpacker = Decoder::new(settings.decoder_options().backend(Backend::Cuda))?;
            for &(image, _) in &pictures {
                surfaces.push(unpacker.decode_to_device(&packer.encode(image)?)?);
            }
        }
        let is_single = self.is_single();
        self.lend(start_time, study, |places, later_calls| {
            encoder.expect_later_calls(later_calls);
            let mut inputs = Vec::from_iter(places.iter().map(|&place| {
                let (image, path) = pictures[place];
                surfaces.get(place).map_or_else(|| Pixels::from(image), Pixels::from).label(path)
            }));
            let (results, wall) = timed(|| match inputs.len() {
                1 if is_single => vec![encoder.encode(inputs.remove(0)).map(drop)],
                _ => done(encoder.encode_batch(inputs), drop),
            });
            Outcome { results, wall, report: encoder.report().cloned().map(Report::Encode) }
        })
    }

    fn transcode<T>(mut self, study: impl FnOnce(Runner) -> Result<T>) -> Result<T> {
        let Self { workload, settings, .. } = self;
        let options = workload.transcode_options.clone().threads(settings.threads);
        let options = options.backend(settings.backend.into()).device(settings.device);
        let options = options.max_memory(settings.max_memory).profile(true);
        let (transcoder, start_time) = timed(|| Transcoder::new(options));
        let (mut transcoder, mut files) = (transcoder?, Vec::new());
        for (file, bytes) in self.coded_files() {
            match inspect(bytes) {
                Ok(info) => {
                    let area = |width, height| {
                        (u64::from(width) * u64::from(height)).saturating_mul(info.frames.into())
                    };
                    let planes = info.components.iter().map(|it| {
                        area(it.width, it.height)
                            .saturating_mul(it.bit_depth.div_ceil(8).next_power_of_two().into())
                    });
                    self.items.push(Item {
                        file,
                        pixels: area(info.width, info.height),
                        pixel_bytes: planes.fold(0, u64::saturating_add),
                        file_bytes: bytes.len() as u64,
                        memory: memory::for_transcoding(bytes.len() as u64),
                    });
                    files.push(TranscodeInput::new(bytes).label(&workload.files[file].path));
                }
                Err(error) => self.faults.push((file, error)),
            }
        }
        let is_single = self.is_single();
        self.lend(start_time, study, |places, later_calls| {
            transcoder.expect_later_calls(later_calls);
            let mut inputs = Vec::from_iter(places.iter().map(|&place| files[place].clone()));
            let (results, wall) = timed(|| match inputs.len() {
                1 if is_single => vec![transcoder.transcode(inputs.remove(0)).map(drop)],
                _ => done(transcoder.transcode_batch(inputs), drop),
            });
            Outcome { results, wall, report: transcoder.report().cloned().map(Report::Transcode) }
        })
    }

    fn lend<T>(
        self,
        start_time: Duration,
        study: impl FnOnce(Runner) -> Result<T>,
        mut call: impl FnMut(&[usize], usize) -> Outcome,
    ) -> Result<T> {
        let batches = self.batches()?;
        let Self { workload, settings, items, faults } = self;
        for batch in &batches {
            // The codec itself refuses an image that is over the budget.
            let sizes = batch.iter().map(|&item| items[item].memory);
            let accepted = sizes.filter(|&bytes| bytes <= settings.max_memory);
            memory::check_for_codec(accepted.fold(0, u64::saturating_add), settings.threads)?;
        }
        let files = workload.files.len();
        study(Runner { start_time, items, faults, files, batches, call: &mut call })
    }

    /// Groups the items, repeating them if they are fewer than a batch.
    fn batches(&self) -> Result<Vec<Vec<usize>>> {
        let Settings { max_memory, batch, threads, backend, .. } = *self.settings;
        let limits = batch_limits(
            max_memory,
            batch.and_then(NonZeroUsize::new),
            threads,
            backend == Backend::Cpu.into(),
        );
        let sizes = self.items.iter().map(|item| match self.workload.operation {
            // A transcode makes no pixels. Its output is about as long as its input.
            Operation::Transcode => 2 * item.file_bytes,
            _ => item.pixel_bytes.saturating_add(item.file_bytes),
        });
        let count = self.items.len().max(batch.unwrap_or(1));
        let fitting = (limits.max_bytes() / sizes.clone().fold(1, u64::max)).clamp(1, MAX_BATCH);
        // Items are repeated only to measure a batch of the given size, so it is an error if that batch
        // does not fit.
        if count > self.items.len() && count as u64 > fitting {
            let cause = format!("a batch of {count} is too large: {fitting} fit");
            let remedy = Remedy::new(("lower ", Setting::Batch)).or(("raise ", Setting::MaxMemory));
            return Err(Error::new(ErrorKind::Limit, cause, remedy));
        }
        Ok(limits.group(sizes.enumerate().cycle().take(count)).collect())
    }
}
