//! Takes one group of images through a decoding lane.

use std::collections::HashMap;

use super::effort::Effort;
use super::open::{Opened, Planning, plan_all};
use super::outputs::Output;
use super::presenting::Converter;
use super::{DecodeJob, Item};
use crate::backend::{Capabilities, DecodeLane, Session, Target, drop_faulty_blocks, use_the_cpu};
use crate::engine::fleet::Place;
use crate::engine::job::{Group, Seat};
use crate::error::{Error, ErrorKind, Result};
use crate::image::{Image, Pitch};
use crate::plan::ImageWork;
use crate::profile::Activity;
use crate::runtime::lock;

/// Each image needs a separate copy, and a submission with many copies takes long to build.
const IMAGES_PER_UPLOAD: usize = 16;

/// The images of a group that have been planned and given an output.
#[derive(Default)]
pub struct Started<'a, 'b> {
    numbers: Vec<usize>,
    work: Vec<ImageWork<'b>>,
    outputs: Vec<Output<'a, 'b>>,
    /// The converters of the images that still have to become pictures, by image number.
    converters: HashMap<usize, Converter>,
    /// The offset of each image's file on the device, if the files were uploaded early.
    places: Vec<usize>,
}

/// Where each file lies on the GPU, if the files were sent ahead.
type PrefetchedAt = Option<Vec<usize>>;

impl<'a> DecodeJob<'a> {
    /// Plans the images and starts them in the lane. An image that fails before that gets its error as
    /// its result.
    pub(super) fn start<'b>(
        &'b self,
        items: &[Item],
        seat: &mut Seat<dyn DecodeLane>,
    ) -> Result<Started<'a, 'b>> {
        let images = Vec::from_iter(items.iter().filter_map(Item::as_coded));
        let (planned, prefetched) = self.plan_and_prefetch(&images, seat)?;
        seat.session.workers.go_on()?;
        let mut started = seat.session.recorder.host(Activity::Alloc, || {
            self.give_outputs(&images, planned, prefetched.as_deref(), seat.place)
        });
        let Started { numbers, work, outputs, places, .. } = &mut started;
        if !work.is_empty() {
            let buffers =
                numbers.iter().filter_map(|&number| self.destination.device_buffer(number));
            self.fences.hold_back(&mut *seat.lane, buffers);
            let mut targets = Vec::from_iter(outputs.iter_mut().map(Output::target));
            let places = prefetched.and(Some(&places[..]));
            let rivals = seat.neighbours + seat.queued;
            seat.lane.start(work, &mut targets, places, rivals, &mut seat.session)?;
        }
        // Freeing the plans takes a while, which the GPU's work hides.
        work.iter_mut().for_each(|work| work.tiles = Vec::new());
        Ok(started)
    }

    /// Stores the results of the finished images, and returns upload groups for those that still have
    /// to go to a GPU.
    pub(super) fn collect(
        &self,
        started: Started,
        seat: &mut Seat<dyn DecodeLane>,
    ) -> Result<Vec<Group<Item>>> {
        let Started { numbers, work, mut outputs, mut converters, .. } = started;
        if work.is_empty() {
            return Ok(Vec::new());
        }
        let mut targets = Vec::from_iter(outputs.iter_mut().map(Output::target));
        let outcomes = seat.lane.finish(&work, &mut targets, &mut seat.session)?;
        drop(targets);
        let (mut staged, mut to_convert) = (Vec::new(), Vec::new());
        for (((number, work), output), outcome) in
            numbers.into_iter().zip(work).zip(outputs).zip(outcomes)
        {
            match (outcome, output, converters.remove(&number)) {
                (Err(error), ..) => self.settle_faulty(number, work.origin.in_frame(error)),
                (Ok(()), Output::Image(pixels), Some(it)) => to_convert.push((number, pixels, it)),
                (Ok(()), Output::Image(pixels), _) if self.destination.is_on_device() => {
                    staged.push((number, pixels));
                }
                (Ok(()), output, _) => {
                    self.settle(number, Ok(output.into_decoded(work.plan.format)))
                }
            }
        }
        staged.extend(self.present(to_convert, &mut seat.session));
        Ok(self.uploads_of(staged))
    }

    /// Fails an image, converting the offset of `error` from the frame to the file. This is rare, so
    /// the frame is looked up again instead of being kept.
    #[cold]
    fn settle_faulty(&self, number: usize, error: Error) {
        lock(&self.entries[number]).has_faulty_block = error.kind() == ErrorKind::Corrupt;
        let stream = self.request(number).stream();
        self.settle(number, stream.and_then(|stream| Err(stream.frame.in_file(error))));
    }

    /// Plans the images. If the GPU is idle and the files are large, they are uploaded while their
    /// packet headers are being read, and their offsets on the GPU are returned with the plans.
    fn plan_and_prefetch<'b>(
        &'b self,
        images: &[&Opened],
        Seat { lane, session, place, neighbours, .. }: &mut Seat<dyn DecodeLane>,
    ) -> Result<(Vec<Result<ImageWork<'b>>>, PrefetchedAt)> {
        let least_bytes = self.engine.fleet.station(*place).capacity.least_prefetched_bytes;
        let large_file = |image: &&Opened| {
            let file = image.needed_whole(self.request(image.number))?;
            (*neighbours == 0 && file.len() >= least_bytes).then_some(file)
        };
        let Some(files) = images.iter().map(large_file).collect::<Option<Vec<_>>>() else {
            return Ok((self.plan(images, *place, session), None));
        };
        let files = Vec::from_iter(files.iter().map(|file| &file[..]));
        let (planned, places) = session.join(
            |session| self.plan(images, *place, session),
            |session| lane.prefetch(&files, session),
        );
        Ok((planned, Some(places?)))
    }

    fn plan<'b>(
        &'b self,
        images: &[&Opened],
        place: Place,
        session: &mut Session,
    ) -> Vec<Result<ImageWork<'b>>> {
        let (settings, is_on_device) = (&self.engine.settings, place != Place::Host);
        let plannings = Vec::from_iter(images.iter().map(|&image| Planning {
            image,
            request: self.request(image.number),
            pitch: match image.converter() {
                Some(_) => Pitch::PACKED,
                None => self.destination.pitch(image.number, is_on_device),
            },
        }));
        let bytes_per_sample = self.engine.fleet.station(place).capacity.bytes_per_sample;
        let working_bytes = if is_on_device { bytes_per_sample } else { 0 };
        let mut planned = plan_all(&plannings, settings, working_bytes, session);
        for (image, work) in images.iter().zip(&mut planned).filter(|_| settings.allow_partial) {
            let screens_blocks = lock(&self.entries[image.number]).screens_blocks;
            if let (Ok(planned), true) = (&mut *work, screens_blocks)
                && let Err(error) =
                    drop_faulty_blocks(planned, &session.workers, &mut session.recorder)
            {
                *work = Err(error);
            }
        }
        planned
    }

    fn give_outputs<'b>(
        &'b self,
        images: &[&Opened],
        planned: Vec<Result<ImageWork<'b>>>,
        prefetched: Option<&[usize]>,
        place: Place,
    ) -> Started<'a, 'b> {
        let (mut started, mut kept) = (Started::default(), Vec::with_capacity(images.len()));
        for (index, (&image, work)) in images.iter().zip(planned).enumerate() {
            match work.and_then(|work| self.check_capabilities(&work, place).map(|()| work)) {
                Ok(work) => kept.push((index, work)),
                Err(error) => self.settle(image.number, Err(error)),
            }
        }
        let direct = kept.iter().filter(|(index, _)| images[*index].converter().is_none());
        let (numbers, formats): (Vec<_>, Vec<_>) =
            direct.map(|(index, work)| (images[*index].number, &work.plan.format)).unzip();
        let device = self.engine.fleet.station(place).backend().device();
        let mut outputs =
            self.destination.outputs(&numbers, &formats, device, &self.engine.spare).into_iter();
        started.work.reserve(kept.len());
        started.outputs.reserve(kept.len());
        for (index, work) in kept {
            let image = images[index];
            let output = match image.converter() {
                Some(converter) => {
                    started.converters.insert(image.number, converter.clone());
                    lock(&self.engine.spare).image(work.plan.format.clone()).map(Output::Image)
                }
                None => outputs.next().expect("each of the others has an output"),
            };
            let Ok(output) = output.map_err(|error| self.settle(image.number, Err(error))) else {
                continue;
            };
            self.note_planned(image, &work, place);
            started.numbers.push(image.number);
            started.work.push(work);
            started.outputs.push(output);
            started.places.extend(prefetched.map(|places| places[index]));
        }
        started
    }

    fn check_capabilities(&self, work: &ImageWork, place: Place) -> Result<()> {
        let Capabilities { name, decodes_classic_blocks, decodes_deep_samples, .. } =
            self.engine.fleet.capabilities();
        let format = &work.plan.format;
        let feature = if place == Place::Host {
            return Ok(());
        } else if !decodes_deep_samples && format.is_deep() {
            if format.has_floats() { "floating-point samples" } else { "samples of over 16 bits" }
        } else if !decodes_classic_blocks && work.tiles.iter().any(|tile| tile.has_classic) {
            "JPEG 2000 Part 1 (classic) code-blocks"
        } else {
            return Ok(());
        };
        let cause = format!("{feature} on {name}");
        Err(Error::unsupported(cause, use_the_cpu()))
    }

    fn note_planned(&self, image: &Opened, work: &ImageWork, place: Place) {
        let mut entry = lock(&self.entries[image.number]);
        (entry.result, entry.loss, entry.ran_at) = (None, image.loss(work), Some(place));
        entry.warnings = image.warnings(work);
        entry.block_count = work.tiles.iter().map(|tile| tile.block_count as u64).sum();
        entry.payload_bytes = work.tiles.iter().map(|tile| tile.payload_bytes).sum();
        if self.is_profiled {
            entry.effort = Effort::of(work);
        }
    }

    pub(super) fn uploads_of(&self, staged: Vec<(usize, Image)>) -> Vec<Group<Item>> {
        let mut uploads: Vec<(Place, Vec<_>)> = Vec::new();
        for (number, image) in staged {
            let place = self.gpu_for(number).expect("the image was admitted");
            match uploads.last_mut() {
                Some((at, images)) if *at == place && images.len() < IMAGES_PER_UPLOAD => {
                    images.push((number, image));
                }
                _ => uploads.push((place, vec![(number, image)])),
            }
        }
        let group = |(place, images)| Group::of(place, Item::Staged(images));
        uploads.into_iter().map(group).collect()
    }

    /// Copies what the host has decoded to the lane's GPU.
    pub(super) async fn upload(
        &self,
        images: &[(usize, Image)],
        seat: &mut Seat<dyn DecodeLane>,
    ) -> Result<()> {
        let (numbers, formats): (Vec<_>, Vec<_>) =
            images.iter().map(|(number, image)| (*number, image.format())).unzip();
        let device = Some(self.engine.fleet.device(seat.place));
        let mut outputs = seat.session.recorder.host(Activity::Alloc, || {
            self.destination.outputs(&numbers, &formats, device, &self.engine.spare)
        });
        let copies = images.iter().zip(&mut outputs).filter_map(|((_, image), output)| {
            let Target::Device(memory) = output.as_mut().ok()?.target() else { return None };
            Some((image, memory))
        });
        let copies = Vec::from_iter(copies);
        self.fences.hold_back(&mut *seat.lane, copies.iter().map(|&(_, memory)| memory));
        seat.lane.upload(&copies, &mut seat.session)?;
        seat.lane_is_idle().await?;
        seat.lane.finish(&[], &mut [], &mut seat.session)?;
        for ((number, image), output) in images.iter().zip(outputs) {
            self.settle(*number, output.map(|output| output.into_decoded(image.format().clone())));
        }
        Ok(())
    }
}
