//! The `decode` command.

mod input;
mod job;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use htscope::{Decoder, ErrorKind, Image, JobStage, Result, Warning, WarningKind};

use super::arguments::{Common, DecodeArguments};
use super::capture::Capture;
use super::console::{self, Progress};
use super::job::{JOB, close_down, shared_step, step};
use super::outputs::Destination;
use super::pipeline::{Stages, run_batches};
use super::{Failure, flags, inputs, memory};
use crate::files::{Notice, ProtectedFiles};
use input::Frames;
use job::{Job, Outputs, Settings, image_bytes};

/// The image is `None` if it was left on the device, or goes to no file.
type Decoded = (Job, Option<Image>);

pub fn run(arguments: &DecodeArguments, common: &Common) -> std::result::Result<(), Failure> {
    let setting_up = JOB.enter(JobStage::Start, None);
    let several = arguments.inputs.len() > 1 || arguments.inputs[0].is_dir();
    let destination = (arguments.output.as_deref())
        .map(|output| Destination::new(output, arguments.format.as_deref(), several))
        .transpose()?;
    let inputs = inputs::expand(&arguments.inputs, &inputs::JPEG2000)?;
    let paths = destination.as_ref().map_or(Ok(Vec::new()), |it| it.paths(&inputs))?;
    let protected = ProtectedFiles::new(&inputs, &paths)?;
    let outputs = destination.as_ref().map(|it| Outputs::new(it.format, paths, protected));
    let mut decoder =
        Decoder::new(common.decoder_options().allow_partial(arguments.allow_partial))?;
    destination.as_ref().map(Destination::prepare).transpose()?;

    let stays_on_device = outputs.is_none() && common.names_a_gpu();
    let settings = Settings { arguments, max_memory: common.max_memory, outputs };
    let (spent, opened, is_partial, told) = Default::default();
    let capture = Capture::new(common);
    let pipeline = Pipeline {
        inputs: &inputs,
        settings,
        stays_on_device,
        capture,
        spent,
        opened,
        is_partial,
        told,
    };
    let mut progress = Progress::new(inputs.len());
    drop(setting_up);
    match (!several).then(|| Frames::open(&inputs[0], &pipeline.settings)).transpose() {
        Ok(Some(only)) if only.input.series_length.is_none() => {
            progress.file_done(&inputs[0], pipeline.run_single(only, &mut decoder, common));
        }
        Ok(series) => {
            *pipeline.opened.lock().unwrap_or_else(PoisonError::into_inner) = series;
            pipeline.run_batches(&mut decoder, common, &mut progress)?;
        }
        Err(error) => progress.file_done(&inputs[0], Err(error)),
    }
    let is_partial = pipeline.is_partial.load(Ordering::Relaxed);
    close_down((decoder, pipeline));
    progress.finish()?;
    if is_partial { Err(Failure::Partial) } else { Ok(()) }
}

struct Pipeline<'a> {
    inputs: &'a [PathBuf],
    settings: Settings<'a>,
    stays_on_device: bool,
    capture: Capture,
    /// Written images, whose memory the decoder can reuse.
    spent: Mutex<Vec<Image>>,
    /// The only input, if it has turned out to be a series. A pipe could not be read again.
    opened: Mutex<Option<Frames>>,
    is_partial: AtomicBool,
    /// The warnings that have been printed, each with its file unless it holds for a whole run.
    told: Mutex<HashSet<(Option<PathBuf>, Warning)>>,
}

impl Pipeline<'_> {
    fn run_single(
        &self,
        frame: Frames,
        decoder: &mut Decoder,
        common: &Common,
    ) -> Result<Vec<Notice>> {
        let job = Job::new(frame, &self.settings)?;
        self.check_room(std::slice::from_ref(&job), 0, common)?;
        let request = job.request(&self.settings);
        let image = self.capture.run(|| match self.stays_on_device {
            true => decoder.decode_to_device(request).map(|_| None),
            false => decoder.decode(request).map(Some),
        })?;
        count_parts_read(decoder, std::slice::from_ref(&job));
        self.report_flaws(decoder, std::slice::from_ref(&job));
        self.write(0, (job, image))
    }

    fn report_flaws(&self, decoder: &Decoder, jobs: &[Job]) {
        for (image, warning) in decoder.warnings() {
            let (path, text) = (&jobs[*image].frame.input.path, warning.worded(flags::running()));
            // The frames of a series would all repeat it, and every cinema frame has XYZ colours.
            let subject = (warning.kind() != WarningKind::Unchanged).then(|| path.clone());
            let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
            if told.insert((subject, warning.clone())) {
                console::warning(path, text);
            }
        }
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
        common: &Common,
        progress: &mut Progress,
    ) -> Result<()> {
        let mut left = self.inputs.len();
        run_batches(self, common, progress, |jobs| {
            left = left.saturating_sub(jobs.len());
            decoder.expect_later_calls(left / jobs.len().max(1));
            self.check_room(&jobs, self.recycle(decoder, &jobs), common)?;
            Ok(self.decode_batch(decoder, jobs))
        })
    }

    /// Gives the decoder only the spent images that these jobs will use. It would keep any others,
    /// out of the budget's sight. Returns their size.
    fn recycle(&self, decoder: &mut Decoder, jobs: &[Job]) -> u64 {
        let mut recycled = 0;
        let mut wanted = HashMap::<u64, usize>::new();
        jobs.iter().for_each(|job| *wanted.entry(job.image_bytes).or_default() += 1);
        let mut spare = Vec::new();
        for image in self.take_spent() {
            if let Some(count @ 1..) = wanted.get_mut(&image.format().byte_len()) {
                *count -= 1;
                recycled += image.format().byte_len();
                decoder.recycle(image);
            } else {
                spare.push(image);
            }
        }
        // The rest can serve later batches, unless new images need their room.
        if wanted.values().all(|&count| count == 0) {
            self.spent().extend(spare);
        }
        recycled
    }

    fn check_room(&self, jobs: &[Job], recycled: u64, common: &Common) -> Result<()> {
        // The decoder itself refuses an image that is over the budget.
        let takes_room = |bytes: &u64| !self.stays_on_device && *bytes <= common.max_memory;
        let sizes = jobs.iter().map(|job| job.image_bytes).filter(takes_room);
        let bytes = sizes.fold(0, u64::saturating_add).saturating_sub(recycled);
        shared_step(jobs.iter().map(|job| &job.label), || {
            memory::check_for_codec(bytes, common.threads.into())
        })
    }

    fn spent(&self) -> MutexGuard<'_, Vec<Image>> {
        self.spent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_spent(&self) -> Vec<Image> {
        std::mem::take(&mut self.spent())
    }

    /// An image that goes to no file is spent at once, so that the very next batch has its memory.
    fn if_wanted(&self, image: Image, job: &Job) -> Option<Image> {
        if self.settings.outputs.is_some() {
            return Some(image);
        }
        job.note_held(&image);
        self.spent().push(image);
        None
    }

    fn decode_batch(&self, decoder: &mut Decoder, jobs: Vec<Job>) -> Vec<Result<Decoded>> {
        let requests: Vec<_> = jobs.iter().map(|job| job.request(&self.settings)).collect();
        let images = self.capture.run_batch(jobs.len(), || {
            let requests = requests.iter().copied();
            if self.stays_on_device {
                let surfaces = decoder.decode_batch_to_device(requests);
                surfaces.into_iter().map(|surface| surface.map(|_| None)).collect()
            } else {
                let images = decoder.decode_batch(requests).into_iter();
                let keep = |(image, job): (Result<Image>, &Job)| Ok(self.if_wanted(image?, job));
                images.zip(&jobs).map(keep).collect()
            }
        });
        count_parts_read(decoder, &jobs);
        self.report_flaws(decoder, &jobs);
        let paired = |(job, image): (Job, Result<_>)| match image {
            Ok(image) => Ok((job, image)),
            Err(error) => Err(job.frame.blame(error)),
        };
        jobs.into_iter().zip(images).map(paired).collect()
    }
}

/// How much is read of a file that is wanted in part is known only once it has been decoded.
fn count_parts_read(decoder: &Decoder, jobs: &[Job]) {
    if let Some(report) = decoder.report() {
        let in_part = jobs.iter().filter(|job| job.frame.input.is_read_in_part).count();
        JOB.count_bytes(report.payload_bytes * in_part as u64 / jobs.len() as u64, 0);
    }
}

impl Stages for Pipeline<'_> {
    type Loaded = Frames;
    type Unpacked = Job;
    type Coded = Decoded;

    fn inputs(&self) -> &[PathBuf] {
        self.inputs
    }

    fn bytes_to_load(&self, index: usize) -> u64 {
        let length = inputs::length(&self.inputs[index]);
        // A large file is then mapped, and little of it is read.
        let wants_a_part = self.settings.arguments.wants_a_part();
        if wants_a_part { length.min(inputs::LARGE_FILE_BYTES) } else { length }
    }

    fn load(&self, index: usize) -> Result<(Frames, u64)> {
        let opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner).take();
        let frames =
            opened.map_or_else(|| Frames::open(&self.inputs[index], &self.settings), Ok)?;
        let bytes = frames.input.memory;
        Ok((frames, bytes))
    }

    fn split(&self, frames: Frames) -> (impl Iterator<Item = (Frames, u64)>, u64) {
        let (arguments, count) = (self.settings.arguments, frames.count());
        let (share, mut any_received) = (frames.input.frame_memory, false);
        let images = frames.one_by_one().filter_map(move |frame| match frame.info() {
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
        });
        (images, count)
    }

    fn unpack(&self, frame: Frames) -> Result<Job> {
        Job::new(frame, &self.settings)
    }

    fn write(&self, index: usize, (job, image): Decoded) -> Result<Vec<Notice>> {
        let Some(image) = image else { return Ok(Vec::new()) };
        let stage = if self.settings.outputs.is_some() { JobStage::Write } else { JobStage::Other };
        let outcome = step(stage, &job.label, || job.write(&image, index, &self.settings));
        self.spent().push(image);
        outcome
    }

    fn free_spare_memory(&self) {
        self.take_spent();
    }
}
