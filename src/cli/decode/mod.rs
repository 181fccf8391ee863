//! The `decode` command.

mod job;

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::arguments::{BackendName, Common, DecodeArguments};
use super::batches::BatchLimits;
use super::console::Progress;
use super::outputs::Destination;
use super::pipeline::{Stages, run_batches};
use super::{Failure, inputs};
use crate::error::Result;
use crate::image::files::{Notice, ProtectedFiles};
use crate::{Decoder, Image};
use job::{Job, Outputs, Settings};

/// The image is `None` if it was left on the device.
type Decoded = (Job, Option<Image>);

pub fn run(arguments: &DecodeArguments, common: &Common) -> std::result::Result<(), Failure> {
    let several = arguments.inputs.len() > 1 || arguments.inputs[0].is_dir();
    let destination = (arguments.output.as_deref())
        .map(|output| Destination::new(output, arguments.format.as_deref(), several))
        .transpose()?;
    let inputs = inputs::expand(&arguments.inputs, &inputs::JPEG2000)?;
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
    let (send_spent, spent) = channel();
    let pipeline = Pipeline { inputs: &inputs, settings, stays_on_device, send_spent };
    let mut progress = Progress::new(inputs.len());
    if several {
        pipeline.run_batches(&mut decoder, &spent, common, &mut progress)?;
    } else {
        progress.file_done(&inputs[0], pipeline.run_single(&mut decoder));
    }
    progress.finish()
}

struct Pipeline<'a> {
    inputs: &'a [PathBuf],
    settings: Settings<'a>,
    stays_on_device: bool,
    /// Takes written images back to the decoder, which reuses their memory.
    send_spent: Sender<Image>,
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
        spent: &Receiver<Image>,
        common: &Common,
        progress: &mut Progress,
    ) -> Result<()> {
        let threads = if self.settings.outputs.is_some() { common.threads.into() } else { 1 };
        run_batches(self, BatchLimits::new(common), threads, progress, |jobs| {
            spent.try_iter().for_each(|image| decoder.recycle(image));
            self.decode_batch(decoder, jobs)
        })
    }

    fn decode_batch(&self, decoder: &mut Decoder, jobs: Vec<Job>) -> Vec<Result<Decoded>> {
        let requests: Vec<_> = jobs.iter().map(|job| job.request(&self.settings)).collect();
        let images: Vec<Result<Option<Image>>> = if self.stays_on_device {
            let surfaces = decoder.decode_batch_to_device(requests);
            surfaces.into_iter().map(|surface| surface.map(|_| None)).collect()
        } else {
            decoder.decode_batch(requests).into_iter().map(|image| image.map(Some)).collect()
        };
        jobs.into_iter().zip(images).map(|(job, image)| Ok((job, image?))).collect()
    }
}

impl Stages for Pipeline<'_> {
    type Loaded = Job;
    type Unpacked = Job;
    type Coded = Decoded;

    fn inputs(&self) -> &[PathBuf] {
        self.inputs
    }

    fn load(&self, index: usize) -> Result<(Job, u64)> {
        let job = Job::load(&self.inputs[index], &self.settings)?;
        let bytes = job.bytes;
        Ok((job, bytes))
    }

    fn unpack(&self, job: Job) -> Result<Job> {
        Ok(job)
    }

    fn write(&self, index: usize, (job, image): Decoded) -> Result<Vec<Notice>> {
        let Some(image) = image else { return Ok(Vec::new()) };
        let outcome = job.write(&image, index, &self.settings);
        // After the last batch nothing needs the memory back.
        let _ = self.send_spent.send(image);
        outcome
    }
}
