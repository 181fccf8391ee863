//! Takes one group of images through a decoding lane.

use super::open::{Opened, Planning, plan_all};
use super::outputs::{Decoded, Output};
use super::{DecodeJob, Item};
use crate::backend::{DecodeLane, Session, Target, drop_faulty_blocks};
use crate::engine::fleet::Place;
use crate::engine::job::{Group, Seat};
use crate::engine::route::Policy;
use crate::error::{Error, ErrorKind, Remedy, Result, Setting};
use crate::image::Image;
use crate::plan::ImageWork;
use crate::profile::Activity;
use crate::runtime::lock;

/// Each is a copy of its own, and a submission of many takes long to build.
const IMAGES_PER_UPLOAD: usize = 16;

/// The images of a group that have been planned and given an output.
struct Ready<'a, 'b> {
    images: Vec<&'b Opened>,
    work: Vec<ImageWork<'b>>,
    outputs: Vec<Output<'a, 'b>>,
    /// Of each one's file on the device, if the files went there early.
    places: Vec<usize>,
    /// Those that turned out to have blocks which only the host decodes.
    for_host: Vec<Item>,
}

impl<'a> DecodeJob<'a> {
    pub(super) async fn decode(
        &self,
        images: Vec<&Opened>,
        seat: &mut Seat<dyn DecodeLane>,
    ) -> Result<Vec<Group<Item>>> {
        let prefetched = self.prefetch(&images, seat)?;
        let Ready { images, mut work, mut outputs, places, for_host } =
            self.prepare(&images, prefetched.as_deref(), seat);
        seat.session.workers.go_on()?;
        let mut following = self.engine.fleet.cut(Place::Host, for_host, Item::cost);
        if work.is_empty() {
            return Ok(following);
        }
        let buffers =
            images.iter().filter_map(|image| self.destination.device_buffer(image.number));
        self.fences.hold_back(&mut *seat.lane, buffers);
        let mut targets = Vec::from_iter(outputs.iter_mut().map(Output::target));
        seat.lane.start(&work, &mut targets, prefetched.and(Some(&places)), &mut seat.session)?;
        // Freeing the plans takes a while, which the GPU's work hides.
        work.iter_mut().for_each(|work| work.tiles = Vec::new());
        seat.lane_is_idle().await?;
        let outcomes = seat.lane.finish(&work, &mut targets, &mut seat.session)?;
        drop(targets);

        let mut staged = Vec::new();
        for (((image, work), output), outcome) in images.iter().zip(work).zip(outputs).zip(outcomes)
        {
            let mut entry = lock(&self.entries[image.number]);
            match (outcome, output) {
                (Err(error), _) => {
                    entry.has_faulty_block = error.kind() == ErrorKind::Corrupt;
                    entry.result =
                        Some(Err(image.stream.frame.in_file(work.origin.in_frame(error))));
                }
                (Ok(()), Output::Image(pixels)) if self.destination.is_on_device() => {
                    staged.push((image.number, pixels));
                }
                (Ok(()), output) => entry.result = Some(Ok(output.into_decoded(work.plan.format))),
            }
        }
        following.extend(self.uploads_of(staged));
        Ok(following)
    }

    /// An idle GPU can be sent whole files while their packet headers are being read.
    fn prefetch(
        &self,
        images: &[&Opened],
        seat: &mut Seat<dyn DecodeLane>,
    ) -> Result<Option<Vec<usize>>> {
        if seat.place == Place::Host || !seat.is_alone {
            return Ok(None);
        }
        let whole = |image: &&Opened| image.needed_whole(self.inputs.request(image.number));
        let Some(files) = images.iter().map(whole).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        seat.lane.prefetch(&Vec::from_iter(files.iter().map(|file| &file[..])), &mut seat.session)
    }

    /// Images that fail here are settled.
    fn prepare<'b>(
        &'b self,
        images: &[&'b Opened],
        prefetched: Option<&[usize]>,
        Seat { session, place, .. }: &mut Seat<dyn DecodeLane>,
    ) -> Ready<'a, 'b> {
        let station = self.engine.fleet.station(*place);
        let device = station.backend().device();
        let plannings = Vec::from_iter(images.iter().map(|&image| Planning {
            image,
            request: self.inputs.request(image.number),
            pitch: self.destination.pitch(image.number, device.is_some()),
        }));
        let working_bytes = device.map_or(0, |_| station.capacity.bytes_per_sample);
        let mut planned = plan_all(&plannings, &self.engine.settings, working_bytes, session);
        let Session { workers, recorder } = session;
        if self.engine.settings.allow_partial {
            for (image, work) in images.iter().zip(&mut planned) {
                let screens_blocks = lock(&self.entries[image.number]).screens_blocks;
                if let (Ok(work), true) = (work, screens_blocks) {
                    drop_faulty_blocks(work, workers, recorder);
                }
            }
        }
        let mut ready = Ready {
            images: Vec::with_capacity(images.len()),
            work: Vec::with_capacity(images.len()),
            outputs: Vec::with_capacity(images.len()),
            places: Vec::new(),
            for_host: Vec::new(),
        };
        recorder.host(Activity::Alloc, || {
            for (index, (&image, work)) in images.iter().zip(planned).enumerate() {
                let added = work.and_then(|work| {
                    let has_classic = work.tiles.iter().any(|tile| tile.has_classic);
                    if device.is_some() && !self.gpu_can_decode(has_classic) {
                        return self
                            .check_may_leave_gpu()
                            .map(|()| ready.for_host.push(Item::Coded(image.clone())));
                    }
                    let (format, spare) = (&work.plan.format, &self.engine.spare);
                    ready.outputs.push(self.destination.output(
                        image.number,
                        format,
                        device,
                        spare,
                    )?);
                    self.note_planned(image, &work, *place);
                    ready.places.extend(prefetched.map(|places| places[index]));
                    ready.images.push(image);
                    ready.work.push(work);
                    Ok(())
                });
                added.unwrap_or_else(|error| self.settle(image.number, Err(error)));
            }
        });
        ready
    }

    fn check_may_leave_gpu(&self) -> Result<()> {
        if self.engine.fleet.policy != Policy::Gpu {
            return Ok(());
        }
        let name = self.engine.fleet.capabilities().name;
        let remedy = Remedy::new(("use ", Setting::Backend.choice("auto")))
            .or(("use ", Setting::Backend.choice("cpu")));
        Err(Error::unsupported(format!("JPEG 2000 Part 1 (classic) code-blocks on {name}"), remedy))
    }

    fn note_planned(&self, image: &Opened, work: &ImageWork, place: Place) {
        let mut entry = lock(&self.entries[image.number]);
        (entry.result, entry.loss, entry.ran_at) = (None, image.loss(work), Some(place));
        entry.block_count = work.tiles.iter().map(|tile| tile.block_count as u64).sum();
        entry.payload_bytes = work.tiles.iter().map(|tile| tile.payload_bytes).sum();
    }

    fn uploads_of(&self, staged: Vec<(usize, Image)>) -> Vec<Group<Item>> {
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
        let group = |(place, images)| Group { place, items: vec![Item::Staged(images)] };
        uploads.into_iter().map(group).collect()
    }

    /// Copies what the host has decoded to the lane's GPU.
    pub(super) async fn upload(
        &self,
        images: &[(usize, Image)],
        seat: &mut Seat<dyn DecodeLane>,
    ) -> Result<()> {
        let (mut copies, mut results) = (Vec::new(), Vec::<(usize, Decoded)>::new());
        seat.session.recorder.host(Activity::Alloc, || {
            let (device, spare) = (self.engine.fleet.device(seat.place), &self.engine.spare);
            for (number, image) in images {
                match self.destination.output(*number, image.format(), Some(device), spare) {
                    Err(error) => self.settle(*number, Err(error)),
                    Ok(mut output) => {
                        if let Target::Device(memory) = output.target() {
                            copies.push((image, memory));
                        }
                        results.push((*number, output.into_decoded(image.format().clone())));
                    }
                }
            }
        });
        self.fences.hold_back(&mut *seat.lane, copies.iter().map(|(_, memory)| memory));
        seat.lane.upload(&copies, &mut seat.session)?;
        seat.lane_is_idle().await?;
        seat.lane.finish(&[], &mut [], &mut seat.session)?;
        results.into_iter().for_each(|(number, decoded)| self.settle(number, Ok(decoded)));
        Ok(())
    }
}
