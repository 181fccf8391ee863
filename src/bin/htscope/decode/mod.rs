//! The `decode` command.

mod input;
mod job;
mod output;
mod slide;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use htscope::{Decoder, Image, JobStage, Loss, Result, Warning, WarningKind};

use super::arguments::{Common, DecodeArguments};
use super::capture::Capture;
use super::console::{self, Progress};
use super::job::{JOB, close_down, shared_step, step};
use super::outlets::{Outlets, Written};
use super::outputs::Destination;
use super::pipeline::{Stages, run_batches};
use super::sequence::FrameNumber;
use super::{Failure, allocator, flags, inputs, memory, threads};
use crate::files::{
    ComponentFormat, FileFormat, PictureFormat, ProtectedFiles, TiffCompression, TiffLayout,
};
use input::{Frames, Loaded, is_damage};
use job::{Flaws, Job, Settings, image_bytes, is_banded};
use output::Outputs;
use slide::SlideJob;

/// One image of an input: a frame, first as [`Frames`] and then as its [`Job`], or a slide.
enum Subject<Frame> {
    Frame(Frame),
    Slide(Box<SlideJob>),
}

enum Decoded {
    /// The image is `None` if it was left on the device, or goes to no file.
    Image(Box<Job>, Option<Image>),
    /// The image was written as it was decoded.
    Written(Written),
}

pub fn run(arguments: &DecodeArguments, common: &Common) -> std::result::Result<(), Failure> {
    let setting_up = JOB.enter(JobStage::Start, None);
    let expands_folders = arguments.level.is_none();
    let several = arguments.inputs.len() > 1 || expands_folders && arguments.inputs[0].is_dir();
    let is_video = |format| format == FileFormat::Components(ComponentFormat::Y4m);
    let destination = (arguments.output.as_deref())
        .map(|output| Destination::new(output, arguments.format.as_deref(), several, is_video))
        .transpose()?;
    let inputs = match expands_folders {
        true => inputs::expand(&arguments.inputs, &inputs::JPEG2000)?,
        false => arguments.inputs.iter().inspect(|_| JOB.count_files(1, 0)).cloned().collect(),
    };
    let outputs =
        destination.as_ref().map(|it| outputs(it, &inputs, arguments, common)).transpose()?;
    if outputs.is_none() {
        // Even without outputs, the trace file must not overwrite an input.
        ProtectedFiles::new(&inputs, &[])?;
    }
    let mut decoder =
        Decoder::new(common.decoder_options().allow_partial(arguments.allow_partial))?;
    destination.as_ref().map(Destination::prepare).transpose()?;

    let stays_on_device = outputs.is_none() && common.names_a_gpu();
    let settings = Settings { arguments, max_memory: common.max_memory, outputs };
    let ((spent, is_partial, told), capture) = (Default::default(), Capture::new(common));
    let pipeline =
        Pipeline { inputs: &inputs, settings, stays_on_device, capture, spent, is_partial, told };
    let mut progress = Progress::new(inputs.len());
    drop(setting_up);
    let mut run_single = |subject| {
        let written = pipeline.run_single(subject, &mut decoder, common);
        match pipeline.outlets() {
            Some(outlets) => {
                outlets.deliver(0, written).and_then(|notices| outlets.finish().map(|()| notices))
            }
            None => written.map(|written| written.notices),
        }
    };
    match (!several).then(|| pipeline.load(0)).transpose() {
        Ok(Some((Loaded::Frames(only), _))) if only.number().is_none() => {
            progress.file_done(&inputs[0], run_single(Subject::Frame(only)))
        }
        Ok(Some((Loaded::Slide(slide), _))) => {
            progress.file_done(&inputs[0], run_single(Subject::Slide(slide)))
        }
        Ok(first) => {
            run_batches(&pipeline, first, common, &mut progress, |subjects, later_calls| {
                decoder.expect_later_calls(later_calls);
                pipeline.run_batch(subjects, &mut decoder, common)
            })?
        }
        Err(error) => progress.file_done(&inputs[0], Err(error)),
    }
    let is_partial = pipeline.is_partial.load(Ordering::Relaxed);
    close_down((decoder, pipeline));
    progress.finish()?;
    if is_partial { Err(Failure::Partial) } else { Ok(()) }
}

fn outputs(
    destination: &Destination<FileFormat>,
    inputs: &[PathBuf],
    arguments: &DecodeArguments,
    common: &Common,
) -> std::result::Result<Outputs, Failure> {
    let (format, DecodeArguments { tiff_tile: tile, tiff_compression, frame_rate, .. }) =
        (destination.format, arguments);
    let outlets = Outlets::new(inputs, destination.paths(inputs)?)?;
    let misuse = match format {
        FileFormat::Components(ComponentFormat::Pgx) if outlets.is_standard_output() => {
            Some("PGX is a file for each component, and cannot go to -; give another --format")
        }
        _ if (tile.is_some() || tiff_compression.is_some())
            && format != FileFormat::Picture(PictureFormat::Tiff) =>
        {
            Some("--tiff-tile and --tiff-compression are for TIFF; write .tif, or leave them out")
        }
        _ if frame_rate.is_some() && format != FileFormat::Components(ComponentFormat::Y4m) => {
            Some("--frame-rate is for Y4M; write .y4m, or leave it out")
        }
        _ => None,
    };
    if let Some(misuse) = misuse {
        return Err(Failure::Usage(misuse.into()));
    }
    let compression = tiff_compression.unwrap_or_default();
    let pool = (compression != TiffCompression::None)
        .then(|| threads::pool(common.threads.into()))
        .transpose()?;
    let (tiff_layout, warned) = (TiffLayout { tile: *tile, compression, pool }, Mutex::default());
    Ok(Outputs {
        format,
        outlets,
        tiff_layout,
        frame_rate: *frame_rate,
        max_memory: common.max_memory,
        warned,
    })
}

struct Pipeline<'a> {
    inputs: &'a [PathBuf],
    settings: Settings<'a>,
    stays_on_device: bool,
    capture: Capture,
    /// Written images, whose memory the decoder can reuse.
    spent: Mutex<Vec<Image>>,
    is_partial: AtomicBool,
    /// The warnings that have been printed, each with its file unless it holds for a whole run.
    told: Mutex<HashSet<(Option<PathBuf>, Warning)>>,
}

impl Pipeline<'_> {
    fn run_single(
        &self,
        subject: Subject<Frames>,
        decoder: &mut Decoder,
        common: &Common,
    ) -> Result<Written> {
        let job = match self.unpack(subject)? {
            Subject::Frame(job) if !job.is_banded => job,
            large => return self.run_in_bands(&large, decoder),
        };
        self.check_room(std::slice::from_ref(&job), 0, common)?;
        let request = job.request(&self.settings);
        let image = self.capture.run(|| match self.stays_on_device {
            true => decoder.decode_to_device(request).map(|_| None),
            false => decoder.decode(request).map(Some),
        })?;
        count_parts_read(decoder, std::slice::from_ref(&job));
        self.report_flaws(decoder, std::slice::from_ref(&job));
        self.write(0, Decoded::Image(Box::new(job), image))
    }

    fn run_batch(
        &self,
        subjects: Vec<Subject<Job>>,
        decoder: &mut Decoder,
        common: &Common,
    ) -> Result<Vec<Result<Decoded>>> {
        let (mut jobs, mut large) = (Vec::new(), Vec::new());
        for subject in subjects {
            match subject {
                Subject::Frame(job) if !job.is_banded => {
                    jobs.push(job);
                    large.push(None);
                }
                other => large.push(Some(self.run_in_bands(&other, decoder).map(Decoded::Written))),
            }
        }
        self.check_room(&jobs, self.recycle(decoder, &jobs), common)?;
        let mut decoded =
            if jobs.is_empty() { Vec::new() } else { self.decode_batch(decoder, jobs) }.into_iter();
        Ok(large.into_iter().flat_map(|done| done.or_else(|| decoded.next())).collect())
    }

    fn run_in_bands(&self, subject: &Subject<Job>, decoder: &mut Decoder) -> Result<Written> {
        allocator::return_large_blocks();
        self.free_spare_memory();
        let (mut flaws, settings) = (Flaws::default(), &self.settings);
        let stage = if settings.outputs.is_some() { JobStage::Write } else { JobStage::Other };
        let (path, frame, written) = JOB.during(stage, || match subject {
            Subject::Frame(job) => (
                &job.frame.input.path,
                job.frame.number(),
                job.run_in_bands(decoder, settings, &mut flaws),
            ),
            Subject::Slide(slide) => (&slide.path, None, slide.run(decoder, settings, &mut flaws)),
        });
        flaws.warnings.iter().for_each(|warning| self.warn(path, warning));
        flaws.loss.inspect(|loss| self.warn_of_loss(path, frame, loss));
        written
    }

    fn report_flaws(&self, decoder: &Decoder, jobs: &[Job]) {
        for (image, warning) in decoder.warnings() {
            self.warn(&jobs[*image].frame.input.path, warning);
        }
        for loss in decoder.losses() {
            let frame = &jobs[loss.image].frame;
            self.warn_of_loss(&frame.input.path, frame.number(), loss);
        }
    }

    fn warn(&self, path: &Path, warning: &Warning) {
        // A warning is printed once per file, since every frame of a series would repeat it. One of the
        // kind `Unchanged` is printed once per run, since every file of a cinema package has XYZ
        // colours.
        let subject = (warning.kind() != WarningKind::Unchanged).then(|| path.to_owned());
        if self
            .told
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert((subject, warning.clone()))
        {
            console::warning(path, warning.worded(flags::running()));
        }
    }

    fn warn_of_loss(&self, path: &Path, frame: Option<FrameNumber>, loss: &Loss) {
        self.is_partial.store(true, Ordering::Relaxed);
        console::warning(path, FrameNumber::prefix(frame) + &loss.worded(flags::running()));
    }

    /// Pairs a frame with the memory that it needs in addition to its file. `None` for a damaged frame
    /// that is left out.
    fn sized(
        &self,
        frame: Frames,
        any_received: &mut bool,
    ) -> Option<(Result<Subject<Frames>>, u64)> {
        let (settings, share) = (&self.settings, frame.input.frame_memory);
        let bytes = match frame.info() {
            // A banded image is charged the whole budget, so that it gets a batch to itself.
            Ok(info) if is_banded(&frame, &info, settings) => settings.max_memory,
            Ok(info) => {
                *any_received = true;
                // A frame that waits for its turn in an output stream is held twice: as an image, and as
                // the bytes to write.
                let copies = 1 + u64::from(
                    settings.outputs.as_ref().is_some_and(|it| it.joins(frame.number())),
                );
                image_bytes(&info, settings.arguments).saturating_mul(copies).saturating_add(share)
            }
            Err(why) if settings.arguments.allow_partial && *any_received && is_damage(&why) => {
                self.is_partial.store(true, Ordering::Relaxed);
                console::warning(
                    &frame.input.path,
                    format_args!("left out {}", why.worded(flags::running())),
                );
                return None;
            }
            // `unpack` will report the error.
            Err(_) => share,
        };
        Some((Ok(Subject::Frame(frame)), bytes))
    }

    /// Hands written images back to the decoder for reuse, and returns their total size. It hands back
    /// only those that these jobs can use, because the decoder would keep any others where the budget
    /// does not count them.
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
        // The remaining images are kept for later batches, unless this batch has to allocate and needs
        // the room.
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

    /// Returns the image if it is to be written. Otherwise it is set aside for reuse at once, so that
    /// the very next batch can have its memory.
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
            Ok(image) => Ok(Decoded::Image(Box::new(job), image)),
            Err(error) => Err(job.frame.blame(error)),
        };
        jobs.into_iter().zip(images).map(paired).collect()
    }
}

/// Adds the bytes read from partly read files to the job's profile. Their number is known only after the
/// decode.
fn count_parts_read(decoder: &Decoder, jobs: &[Job]) {
    if let Some(report) = decoder.report() {
        let in_part = jobs.iter().filter(|job| job.frame.input.is_read_in_part).count();
        JOB.count_bytes(report.payload_bytes * in_part as u64 / jobs.len() as u64, 0);
    }
}

impl Stages for Pipeline<'_> {
    type Loaded = Loaded;
    type Image = Subject<Frames>;
    type Unpacked = Subject<Job>;
    type Coded = Decoded;

    fn inputs(&self) -> &[PathBuf] {
        self.inputs
    }

    fn outlets(&self) -> Option<&Outlets> {
        self.settings.outputs.as_ref().map(|outputs| &outputs.outlets)
    }

    fn bytes_to_load(&self, index: usize) -> u64 {
        let length = inputs::length(&self.inputs[index]);
        // For a request of a part, a large file is mapped and little of it is read.
        let wants_a_part = self.settings.arguments.wants_a_part();
        if wants_a_part { length.min(inputs::LARGE_FILE_BYTES) } else { length }
    }

    fn load(&self, index: usize) -> Result<(Loaded, u64)> {
        let loaded = Loaded::open(index, &self.inputs[index], &self.settings)?;
        let bytes = if let Loaded::Frames(frames) = &loaded { frames.input.memory } else { 0 };
        Ok((loaded, bytes))
    }

    fn split(&self, loaded: Loaded) -> (impl Iterator<Item = (Result<Self::Image>, u64)>, u64) {
        let (mut any_received, mut count) = (false, 1);
        let images: Box<dyn Iterator<Item = _>> = match loaded {
            Loaded::Frames(frames) => {
                count = frames.count();
                Box::new(
                    frames
                        .one_by_one()
                        .filter_map(move |frame| self.sized(frame, &mut any_received)),
                )
            }
            Loaded::Slide(slide) => {
                Box::new(std::iter::once((Ok(Subject::Slide(slide)), self.settings.max_memory)))
            }
            Loaded::Sequence(frames) => Box::new(frames.filter_map(move |frame| match frame {
                Ok(frame) => {
                    let file_bytes = frame.input.memory;
                    self.sized(frame, &mut any_received)
                        .map(|(it, bytes)| (it, bytes.saturating_add(file_bytes)))
                }
                Err(error) => Some((Err(error), 0)),
            })),
        };
        (images, count)
    }

    fn unpack(&self, subject: Subject<Frames>) -> Result<Subject<Job>> {
        Ok(match subject {
            Subject::Frame(frame) => Subject::Frame(Job::new(frame, &self.settings)?),
            Subject::Slide(slide) => Subject::Slide(slide),
        })
    }

    fn write(&self, _: usize, decoded: Decoded) -> Result<Written> {
        let (job, image) = match decoded {
            Decoded::Image(job, Some(image)) => (job, image),
            Decoded::Image(_, None) => return Ok(Written::default()),
            Decoded::Written(written) => return Ok(written),
        };
        let stage = if self.settings.outputs.is_some() { JobStage::Write } else { JobStage::Other };
        let outcome = step(stage, &job.label, || job.write(&image, &self.settings));
        self.spent().push(image);
        outcome
    }

    fn free_spare_memory(&self) {
        self.take_spent();
    }
}
