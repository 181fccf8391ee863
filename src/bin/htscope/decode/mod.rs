//! The `decode` command.

mod input;
mod job;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, PoisonError};

use htscope::{Backend, Decoder, ErrorKind, Image, Result};

use super::arguments::{Common, DecodeArguments};
use super::capture::Capture;
use super::console::{self, Progress};
use super::outputs::Destination;
use super::pipeline::{Stages, run_batches};
use super::{Failure, flags, inputs};
use crate::files::Notice;
use input::Frames;
use job::{Job, Outputs, Settings, image_bytes};

/// The image is `None` if it was left on the device.
type Decoded = (Job, Option<Image>);

pub fn run(arguments: &DecodeArguments, common: &Common) -> std::result::Result<(), Failure> {
    let several = arguments.inputs.len() > 1 || arguments.inputs[0].is_dir();
    let destination = (arguments.output.as_deref())
        .map(|output| Destination::new(output, arguments.format.as_deref(), several))
        .transpose()?;
    let inputs = inputs::expand(&arguments.inputs, &inputs::JPEG2000)?;
    let outputs = match &destination {
        Some(destination) => {
            Some(Outputs::new(destination.format, destination.paths(&inputs)?, &inputs))
        }
        None => None,
    };
    let mut decoder =
        Decoder::new(common.decoder_options().allow_partial(arguments.allow_partial))?;
    destination.as_ref().map(Destination::prepare).transpose()?;

    let stays_on_device = outputs.is_none() && common.backend == Backend::Cuda;
    let settings = Settings { arguments, max_memory: common.max_memory, outputs };
    let (send_spent, spent) = channel();
    let (opened, is_partial) = Default::default();
    let capture = Capture::new(common);
    let pipeline = Pipeline {
        inputs: &inputs,
        settings,
        stays_on_device,
        capture,
        send_spent,
        opened,
        is_partial,
    };
    let mut progress = Progress::new(inputs.len());
    match (!several).then(|| Frames::open(&inputs[0], &pipeline.settings)).transpose() {
        Ok(Some(only)) if only.input.series_length.is_none() => {
            progress.file_done(&inputs[0], pipeline.run_single(only, &mut decoder));
        }
        Ok(series) => {
            *pipeline.opened.lock().unwrap_or_else(PoisonError::into_inner) = series;
            pipeline.run_batches(&mut decoder, &spent, common, &mut progress)?;
        }
        Err(error) => progress.file_done(&inputs[0], Err(error)),
    }
    progress.finish()?;
    if pipeline.is_partial.into_inner() { Err(Failure::Partial) } else { Ok(()) }
}

struct Pipeline<'a> {
    inputs: &'a [PathBuf],
    settings: Settings<'a>,
    stays_on_device: bool,
    capture: Capture,
    /// Takes written images back to the decoder, which reuses their memory.
    send_spent: Sender<Image>,
    /// The only input, if it has turned out to be a series. A pipe could not be read again.
    opened: Mutex<Option<Frames>>,
    is_partial: AtomicBool,
}

impl Pipeline<'_> {
    fn run_single(&self, frame: Frames, decoder: &mut Decoder) -> Result<Vec<Notice>> {
        let job = Job::new(frame, &self.settings)?;
        let request = job.request(&self.settings);
        let image = self.capture.run(|| match self.stays_on_device {
            true => decoder.decode_to_device(request).map(|_| None),
            false => decoder.decode(request).map(Some),
        })?;
        self.report_losses(decoder, std::slice::from_ref(&job));
        self.write(0, (job, image))
    }

    fn report_losses(&self, decoder: &Decoder, jobs: &[Job]) {
        for loss in decoder.losses() {
            let frame = &jobs[loss.image].frame;
            self.warn_of_loss(
                frame,
                format_args!("{}{}", frame.label(), loss.worded(flags::running())),
            );
        }
    }

    fn warn_of_loss(&self, frame: &Frames, message: std::fmt::Arguments) {
        self.is_partial.store(true, Ordering::Relaxed);
        console::warning(&frame.input.path, message);
    }

    fn run_batches(
        &self,
        decoder: &mut Decoder,
        spent: &Receiver<Image>,
        common: &Common,
        progress: &mut Progress,
    ) -> Result<()> {
        let threads = if self.settings.outputs.is_some() { common.threads.into() } else { 1 };
        let mut left = self.inputs.len();
        run_batches(self, common.batch_limits(), threads, progress, |jobs| {
            left = left.saturating_sub(jobs.len());
            decoder.expect_later_calls(left / jobs.len().max(1));
            spent.try_iter().for_each(|image| decoder.recycle(image));
            self.decode_batch(decoder, jobs)
        })
    }

    fn decode_batch(&self, decoder: &mut Decoder, jobs: Vec<Job>) -> Vec<Result<Decoded>> {
        let requests: Vec<_> = jobs.iter().map(|job| job.request(&self.settings)).collect();
        let images = self.capture.run_batch(jobs.len(), || {
            let requests = requests.iter().copied();
            if self.stays_on_device {
                let surfaces = decoder.decode_batch_to_device(requests);
                surfaces.into_iter().map(|surface| surface.map(|_| None)).collect()
            } else {
                decoder.decode_batch(requests).into_iter().map(|image| image.map(Some)).collect()
            }
        });
        self.report_losses(decoder, &jobs);
        let paired = |(job, image): (Job, Result<_>)| match image {
            Ok(image) => Ok((job, image)),
            Err(error) => Err(job.frame.blame(error)),
        };
        jobs.into_iter().zip(images).map(paired).collect()
    }
}

impl Stages for Pipeline<'_> {
    type Loaded = Frames;
    type Unpacked = Job;
    type Coded = Decoded;

    fn inputs(&self) -> &[PathBuf] {
        self.inputs
    }

    fn load(&self, index: usize) -> Result<(Frames, u64)> {
        let opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner).take();
        let frames =
            opened.map_or_else(|| Frames::open(&self.inputs[index], &self.settings), Ok)?;
        let bytes = frames.input.memory;
        Ok((frames, bytes))
    }

    fn split(&self, frames: Frames, bytes: u64) -> impl Iterator<Item = (Frames, u64)> {
        let (arguments, share) = (self.settings.arguments, bytes / frames.count());
        let mut any_received = false;
        frames.one_by_one().filter_map(move |frame| match frame.info() {
            Ok(info) => {
                any_received = true;
                Some((frame, image_bytes(&info, arguments).saturating_add(share)))
            }
            Err(why)
                if arguments.allow_partial
                    && any_received
                    && matches!(why.kind(), ErrorKind::Truncated | ErrorKind::Corrupt) =>
            {
                let why = why.worded(flags::running());
                self.warn_of_loss(&frame, format_args!("left out {why}"));
                None
            }
            // Unpacking it will report the error.
            Err(_) => Some((frame, share)),
        })
    }

    fn unpack(&self, frame: Frames) -> Result<Job> {
        Job::new(frame, &self.settings)
    }

    fn write(&self, index: usize, (job, image): Decoded) -> Result<Vec<Notice>> {
        let Some(image) = image else { return Ok(Vec::new()) };
        let outcome = job.write(&image, index, &self.settings);
        // After the last batch nothing needs the memory back.
        let _ = self.send_spent.send(image);
        outcome
    }
}
