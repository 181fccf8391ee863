//! The `decode` command: reading, decoding and writing overlap, a batch at a time.

mod job;

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::arguments::{BackendName, Common, DecodeArguments};
use super::batches::BatchLimits;
use super::console::Progress;
use super::outputs::Destination;
use super::{Failure, inputs};
use crate::error::{Error, ErrorKind, Result};
use crate::image::files::{Notice, ProtectedFiles};
use crate::{Decoder, Image};
use job::{Job, Outputs, Settings};

/// One input, by its index, at some point of the pipeline.
type Item<T> = (usize, Result<T>);
/// The image is `None` if it was left on the device.
type Decoded = (Job, Option<Image>);

pub fn run(arguments: &DecodeArguments, common: &Common) -> std::result::Result<(), Failure> {
    let several = arguments.inputs.len() > 1 || arguments.inputs[0].is_dir();
    let destination = (arguments.output.as_deref())
        .map(|output| Destination::new(output, arguments.format.as_deref(), several))
        .transpose()?;
    let inputs = inputs::expand(&arguments.inputs)?;
    let outputs = match &destination {
        Some(destination) => Some(Outputs {
            format: destination.format,
            paths: destination.paths(&inputs)?,
            protected: ProtectedFiles::new(inputs.iter().map(PathBuf::as_path)),
        }),
        None => None,
    };
    let mut decoder = Decoder::new(common.decoder_options())?;
    destination.as_ref().map(Destination::prepare).transpose()?;

    let stays_on_device = outputs.is_none() && common.backend == BackendName::Cuda;
    let settings = Settings { arguments, max_memory: common.max_memory, outputs };
    let pipeline = Pipeline { inputs: &inputs, settings, stays_on_device };
    let mut progress = Progress::new(inputs.len());
    if several {
        pipeline.run_batches(&mut decoder, common, &mut progress)?;
    } else {
        progress.file_done(&inputs[0], pipeline.run_single(&mut decoder));
    }
    progress.finish()
}

struct Pipeline<'a> {
    inputs: &'a [PathBuf],
    settings: Settings<'a>,
    stays_on_device: bool,
}

impl Pipeline<'_> {
    fn run_single(&self, decoder: &mut Decoder) -> Result<Vec<Notice>> {
        let job = Job::load(&self.inputs[0], &self.settings)?;
        let request = job.request(&self.settings);
        if self.stays_on_device {
            decoder.decode_to_device(request).map(|_| Vec::new())
        } else {
            job.write(&decoder.decode(request)?, 0, &self.settings)
        }
    }

    fn run_batches(
        &self,
        decoder: &mut Decoder,
        common: &Common,
        progress: &mut Progress,
    ) -> Result<()> {
        let threads = if self.settings.outputs.is_some() { common.threads.into() } else { 1 };
        let writers = ThreadPoolBuilder::new().num_threads(threads).build().map_err(|error| {
            Error::new(
                ErrorKind::Limit,
                format!("cannot start threads: {error}"),
                "lower --threads",
            )
        })?;
        // These hold nothing, so each of the three stages has at most one batch.
        let (send_loaded, loaded) = sync_channel(0);
        let (send_decoded, decoded) = sync_channel(0);
        let (send_spent, spent) = channel();
        thread::scope(|scope| {
            scope.spawn(move || {
                let jobs = self.inputs.iter().enumerate().map(|(index, path)| {
                    let job = Job::load(path, &self.settings);
                    let bytes = job.as_ref().map_or(0, |job| job.bytes);
                    ((index, job), bytes)
                });
                BatchLimits::new(common).group(jobs).try_for_each(|batch| send_loaded.send(batch))
            });
            scope.spawn(move || self.write_batches(decoded, &writers, &send_spent, progress));
            // Moved here, so that the writer ends when this loop does.
            let send_decoded = send_decoded;
            for batch in loaded {
                spent.try_iter().for_each(|image| decoder.recycle(image));
                if send_decoded.send(self.decode_batch(decoder, batch)).is_err() {
                    break;
                }
            }
        });
        Ok(())
    }

    fn decode_batch(&self, decoder: &mut Decoder, batch: Vec<Item<Job>>) -> Vec<Item<Decoded>> {
        let jobs = batch.iter().filter_map(|(_, job)| job.as_ref().ok());
        let requests: Vec<_> = jobs.map(|job| job.request(&self.settings)).collect();
        let images: Vec<Result<Option<Image>>> = if requests.is_empty() {
            Vec::new()
        } else if self.stays_on_device {
            let surfaces = decoder.decode_batch_to_device(requests);
            surfaces.into_iter().map(|surface| surface.map(|_| None)).collect()
        } else {
            decoder.decode_batch(requests).into_iter().map(|image| image.map(Some)).collect()
        };
        let mut images = images.into_iter();
        let mut with_image = |job| Ok((job, images.next().expect("a result for each request")?));
        batch.into_iter().map(|(index, job)| (index, job.and_then(&mut with_image))).collect()
    }

    fn write_batches(
        &self,
        batches: Receiver<Vec<Item<Decoded>>>,
        writers: &ThreadPool,
        spent: &Sender<Image>,
        progress: &mut Progress,
    ) {
        let write = |(index, decoded): Item<Decoded>| {
            let outcome = decoded.and_then(|(job, image)| {
                let Some(image) = image else { return Ok(Vec::new()) };
                let outcome = job.write(&image, index, &self.settings);
                // After the last batch nothing needs the memory back.
                let _ = spent.send(image);
                outcome
            });
            (index, outcome)
        };
        for batch in batches {
            let outcomes: Vec<_> = writers.install(|| batch.into_par_iter().map(write).collect());
            for (index, outcome) in outcomes {
                progress.file_done(&self.inputs[index], outcome);
            }
        }
    }
}
