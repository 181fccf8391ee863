//! Decoding as a job: where each image runs, and what has become of it.

mod effort;
mod open;
mod outputs;
mod presenting;
mod steps;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use self::effort::Effort;
pub use self::open::plan_alone;
use self::open::{Opened, open_all};
pub use self::outputs::{Decoded, Destination};
pub use self::presenting::{Converter, PicturePlan, Presenter};
use super::cutting::Cost;
use super::fences::{Fences, while_in_use};
use super::fleet::{Fleet, Place};
use super::job::{Group, Job, Seat};
use super::request::{OwnedRequest, Request};
use super::route::{Policy, Route, Work};
use crate::backend::{Capabilities, DecodeLane, Session};
use crate::error::{Error, Result, Warning};
use crate::image::{Image, ImagePool, Layout, Loss, Owner};
use crate::io::ReadMeter;
use crate::profile::{Activity, RanOn, Reads, Recorder};
use crate::runtime::lock;

#[derive(Clone, Copy)]
pub struct DecodeSettings {
    pub layout: Layout,
    pub allow_partial: bool,
    pub max_memory: u64,
    /// If set, each decoded image is converted to its picture.
    pub presenter: Option<&'static dyn Presenter>,
}

/// What all calls of one decoder share.
pub struct DecodeEngine {
    pub fleet: Arc<Fleet<dyn DecodeLane>>,
    pub settings: DecodeSettings,
    pub spare: Mutex<ImagePool>,
}

pub enum Inputs<'a> {
    Borrowed(Vec<Request<'a>>),
    Owned(Vec<OwnedRequest>),
}

pub struct DecodeJob<'a> {
    engine: Arc<DecodeEngine>,
    inputs: Inputs<'a>,
    destination: Destination<'a>,
    fences: Fences,
    /// How many similar calls are expected to follow and share the cost of starting a GPU.
    later_calls: u64,
    is_profiled: bool,
    reads: ReadMeter,
    /// Images that need no decoding, and have yet to go to a GPU.
    ready: Mutex<Vec<(usize, Image)>>,
    route: OnceLock<Route>,
    entries: Vec<Mutex<Entry>>,
}

pub enum Item {
    /// The index of a request whose headers have not been read yet.
    Unopened(usize),
    Coded(Opened),
    /// Images that the host has decoded for a GPU, each with its number.
    Staged(Vec<(usize, Image)>),
}

/// What has become of one image.
#[derive(Default)]
struct Entry {
    result: Option<Result<Decoded>>,
    loss: Option<Box<Loss>>,
    warnings: Vec<Warning>,
    /// The back end that last decoded it. The next two fields give the size of that work.
    ran_at: Option<Place>,
    block_count: u64,
    payload_bytes: u64,
    /// Known only if the call is profiled.
    effort: Effort,
    /// Whether decoding itself found damage. A lane names only an image's first faulty block, and
    /// leaves its pixels undefined.
    has_faulty_block: bool,
    /// Whether each block is decoded on trial first, and left out if it fails.
    screens_blocks: bool,
}

/// The results of a call, and what its report says beside the times.
pub struct DecodeOutcome<T> {
    pub results: Vec<Result<T>>,
    pub losses: Vec<Loss>,
    /// Each warning is paired with the index of its image.
    pub warnings: Vec<(usize, Warning)>,
    pub ran_on: RanOn,
    pub route_reason: &'static str,
    pub left_on_device: bool,
    pub block_count: u64,
    pub payload_bytes: u64,
    pub reads: Option<Reads>,
}

impl DecodeEngine {
    pub fn check_uploads(&self) -> Result<()> {
        match self.fleet.capabilities() {
            Capabilities { takes_pixels: true, .. } => Ok(()),
            Capabilities { name, .. } => {
                let what = format!("moving pixels that the host has made to a device of {name}");
                Err(Error::unsupported(what, "leave them on the host"))
            }
        }
    }
}

impl Inputs<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Borrowed(requests) => requests.len(),
            Self::Owned(requests) => requests.len(),
        }
    }

    fn request(&self, number: usize) -> Request<'_> {
        match self {
            Self::Borrowed(requests) => requests[number],
            Self::Owned(requests) => requests[number].borrowed(),
        }
    }
}

impl<'a> DecodeJob<'a> {
    pub fn new(
        engine: Arc<DecodeEngine>,
        inputs: Inputs<'a>,
        destination: Destination<'a>,
        later_calls: u64,
        session: &mut Session,
    ) -> Self {
        let buffers = (0..inputs.len()).map_while(|number| destination.device_buffer(number));
        let fences = Fences::new(buffers, &engine.fleet, session);
        let entries = (0..inputs.len()).map(|_| Mutex::default()).collect();
        let (is_profiled, route) = (session.recorder.enabled(), OnceLock::new());
        let (reads, ready) = (ReadMeter::for_this_thread(), Mutex::default());
        Self {
            engine,
            inputs,
            destination,
            fences,
            later_calls,
            is_profiled,
            reads,
            ready,
            route,
            entries,
        }
    }

    /// A job that only copies images to a GPU.
    pub fn uploading(engine: Arc<DecodeEngine>, images: Vec<Image>, session: &mut Session) -> Self {
        let inputs = Inputs::Borrowed(vec![Request::new(&[]); images.len()]);
        let job = Self::new(engine, inputs, Destination::NewOnDevice, 0, session);
        Self { ready: Mutex::new(images.into_iter().enumerate().collect()), ..job }
    }

    fn request(&self, number: usize) -> Request<'_> {
        self.inputs.request(number).metered(&self.reads)
    }

    /// Tells the recorder what has become of each image. Returns the number of Part 1 blocks.
    pub fn record_images(&mut self, recorder: &mut Recorder) -> u64 {
        let mut classic_block_count = 0;
        for (number, entry) in self.entries.iter_mut().enumerate() {
            let Entry { result, effort, .. } =
                entry.get_mut().unwrap_or_else(PoisonError::into_inner);
            let label = self.inputs.request(number).label;
            classic_block_count += effort.classic_block_count;
            match result {
                Some(Err(error)) => recorder.failed_image(label, error.kind()),
                _ => recorder.image(label, effort.pixel_count, effort.estimated_cost),
            }
        }
        classic_block_count
    }

    /// `convert` is given the kind of image that the destination asks for.
    pub fn finish<T>(self, convert: impl Fn(Decoded) -> T) -> DecodeOutcome<T> {
        let (mut losses, mut block_count, mut payload_bytes) = (Vec::new(), 0, 0);
        let (mut ran_on_host, mut ran_on_gpu) = (false, false);
        let mut warnings = Vec::new();
        let results = self.entries.into_iter().enumerate().map(|(number, entry)| {
            let entry = entry.into_inner().unwrap_or_else(PoisonError::into_inner);
            block_count += entry.block_count;
            payload_bytes += entry.payload_bytes;
            ran_on_host |= entry.ran_at == Some(Place::Host);
            ran_on_gpu |= matches!(entry.ran_at, Some(Place::Gpu(_)));
            let mut decoded = entry.result.expect("every image is settled")?;
            if let Some(loss) = entry.loss {
                losses.push(Loss::clone(&loss));
                decoded.set_loss(loss);
            }
            warnings.extend(entry.warnings.iter().map(|warning| (number, warning.clone())));
            decoded.set_warnings(entry.warnings);
            Ok(convert(decoded))
        });
        let results = results.collect();
        let route = self.route.get().copied().unwrap_or(Route::NO_GPU);
        let route = route.as_it_ran(ran_on_host, ran_on_gpu);
        let left_on_device = self.destination.is_on_device();
        let gpu = self.engine.fleet.capabilities().ran_on;
        DecodeOutcome {
            results,
            losses,
            warnings,
            ran_on: if route.on_gpu { gpu } else { RanOn::default() },
            route_reason: route.reason,
            left_on_device,
            block_count,
            payload_bytes,
            reads: self.reads.reads(),
        }
    }

    fn settle(&self, number: usize, result: Result<Decoded>) {
        lock(&self.entries[number]).result = Some(result);
    }

    /// Opens the images, and returns those that open and fit their buffers. The others get their error
    /// as their result.
    fn open(&self, numbers: &[usize], session: &mut Session) -> Vec<Opened> {
        let request = |number| self.request(number);
        let opened = open_all(numbers, request, &self.engine.settings, session);
        let admit = |(&number, image): (&usize, Result<Opened>)| {
            let image = image.and_then(|image| {
                self.gpu_for(number)?;
                if self.goes_by_the_host(&image) {
                    self.engine.check_uploads()?;
                }
                self.destination.check(number, image.format()).map(|()| image)
            });
            image.map_err(|error| self.settle(number, Err(error))).ok()
        };
        session
            .recorder
            .host(Activity::Plan, || numbers.iter().zip(opened).filter_map(admit).collect())
    }

    /// Whether the image is wanted on a GPU, but has to be converted on the host first.
    fn goes_by_the_host(&self, image: &Opened) -> bool {
        image.converter().is_some() && self.destination.is_on_device()
    }

    fn gpu_for(&self, number: usize) -> Result<Place> {
        self.destination
            .device_buffer(number)
            .map_or(Ok(Place::AnyGpu), |it| self.fences.place_of(it))
    }

    /// Cuts images into groups. Images that have to be converted on the host get separate groups, so
    /// that a group's outputs are either all on the host or all on the GPU.
    fn group(&self, mut images: Vec<Opened>, session: &mut Session) -> Vec<Group<Item>> {
        let by_the_host = Vec::from_iter(images.extract_if(.., |it| self.goes_by_the_host(it)));
        let mut groups = self.cut(images, session);
        if !by_the_host.is_empty() {
            groups.extend(self.cut(by_the_host, session));
        }
        groups
    }

    fn cut(&self, images: Vec<Opened>, session: &mut Session) -> Vec<Group<Item>> {
        let (fleet, route) = (&self.engine.fleet, self.route.get().expect("the route is chosen"));
        // These images may be only a part of the call, and get a proportional share of the lanes.
        let lanes = if route.on_gpu { fleet.lanes_at(Place::AnyGpu) } else { 1 };
        let most_groups = lanes * images.len() / self.inputs.len().max(1);
        let placed = images.into_iter().map(|image| {
            let more_bytes = image.cost.more_bytes.saturating_add(image.plan.format.byte_len());
            let cost = Cost { more_bytes, ..image.cost };
            let stays = fleet.runs_on_gpu(*route, cost);
            let gpu = self.gpu_for(image.number).ok().filter(|_| stays);
            (gpu.unwrap_or(Place::Host), Item::Coded(image))
        });
        session
            .recorder
            .host(Activity::Plan, || fleet.cut_by_place(placed, most_groups, Item::cost))
    }

    /// Groups the requests without opening them, for a route that does not depend on the images. Each
    /// group opens its own, so the first group reaches the GPU before the last request has been read.
    fn share_out_unopened(&self, session: &mut Session) -> Vec<Group<Item>> {
        let fleet = &self.engine.fleet;
        let placed = (0..self.inputs.len()).filter_map(|number| {
            let place = self.gpu_for(number).map_err(|error| self.settle(number, Err(error)));
            Some((place.ok()?, Item::Unopened(number)))
        });
        let capacity = fleet.station(Place::AnyGpu).capacity;
        let samples = capacity.least_samples / capacity.least_images;
        let cost = |_: &Item| Cost { samples, more_bytes: 0 };
        session.recorder.host(Activity::Plan, || fleet.cut_by_place(placed, usize::MAX, cost))
    }

    /// Whether an image has to be decoded again: either its pixels are on a GPU that has failed and can
    /// no longer be read, or it has faulty blocks that a partial image can leave out.
    fn needs_redoing(&self, entry: &Entry) -> bool {
        let fleet = &self.engine.fleet;
        match &entry.result {
            Some(Ok(Decoded::Device(image))) => fleet
                .place_of(Some(image.device()))
                .is_ok_and(|place| fleet.station(place).failure.get().is_some()),
            _ => {
                self.engine.settings.allow_partial
                    && entry.has_faulty_block
                    && !entry.screens_blocks
            }
        }
    }
}

impl Item {
    fn cost(&self) -> Cost {
        match self {
            Self::Coded(image) => image.cost,
            Self::Unopened(_) | Self::Staged(_) => unreachable!("only opened images are weighed"),
        }
    }

    fn numbers(&self) -> impl Iterator<Item = usize> {
        let (one, many) = match self {
            Self::Unopened(number) | Self::Coded(Opened { number, .. }) => (Some(*number), &[][..]),
            Self::Staged(images) => (None, &images[..]),
        };
        one.into_iter().chain(many.iter().map(|&(number, _)| number))
    }

    fn as_coded(&self) -> Option<&Opened> {
        match self {
            Self::Coded(image) => Some(image),
            Self::Unopened(_) | Self::Staged(_) => None,
        }
    }
}

impl Job for DecodeJob<'_> {
    type Lane = dyn DecodeLane;
    type Item = Item;

    fn begin(&self, session: &mut Session) -> Vec<Group<Item>> {
        let ready = std::mem::take(&mut *lock(&self.ready));
        if !ready.is_empty() {
            return self.uploads_of(ready);
        }
        let (fleet, on_device) = (&self.engine.fleet, self.destination.is_on_device());
        let is_bound_for_gpu =
            fleet.policy == Policy::Gpu || (fleet.policy == Policy::Auto && on_device);
        let images =
            (!is_bound_for_gpu).then(|| self.open(&Vec::from_iter(0..self.inputs.len()), session));
        let samples = Work::equivalent_samples(
            images.as_deref().unwrap_or_default().iter().map(Opened::work),
        );
        let wanted = fleet.choose(on_device, samples, self.later_calls);
        match fleet.prepare(wanted, on_device, &mut session.recorder) {
            Ok(route) => _ = self.route.set(route),
            Err(error) => {
                if images.is_none() {
                    // Open the files anyway, so that a faulty file reports its own error.
                    self.open(&Vec::from_iter(0..self.inputs.len()), session);
                }
                (0..self.inputs.len())
                    .for_each(|it| self.fail(&[Item::Unopened(it)], &error, false));
                return Vec::new();
            }
        }
        match images {
            Some(images) => self.group(images, session),
            None => self.share_out_unopened(session),
        }
    }

    async fn run(
        &self,
        items: &[Item],
        seat: &mut Seat<dyn DecodeLane>,
    ) -> Result<Vec<Group<Item>>> {
        let started = match items {
            [Item::Staged(images)] => return self.upload(images, seat).await.map(|()| Vec::new()),
            [Item::Unopened(_), ..] => {
                let numbers = Vec::from_iter(items.iter().flat_map(Item::numbers));
                let images = self.open(&numbers, &mut seat.session);
                let groups = self.group(images, &mut seat.session);
                match &groups[..] {
                    // The usual case: the images fit this lane. Start them here, while their headers
                    // are in this thread's cache.
                    [Group { place, most_lanes, items, .. }]
                        if *place != Place::Host && seat.neighbours < *most_lanes =>
                    {
                        self.start(items, seat)?
                    }
                    _ => return Ok(groups),
                }
            }
            _ => self.start(items, seat)?,
        };
        seat.lane_is_idle().await?;
        self.collect(started, seat)
    }

    fn fail(&self, items: &[Item], error: &Error, left_running: bool) {
        for number in items.iter().flat_map(Item::numbers) {
            let in_use = self.destination.device_buffer(number).filter(|_| left_running);
            let error = || Err(while_in_use(error, in_use.into_iter()));
            lock(&self.entries[number]).result.get_or_insert_with(error);
        }
    }

    fn input_owners(&self, items: &[Item]) -> Vec<Owner> {
        let Inputs::Owned(requests) = &self.inputs else { return Vec::new() };
        items.iter().flat_map(Item::numbers).map(|it| Arc::new(requests[it].clone()) as _).collect()
    }

    fn has_second_thoughts(&self) -> bool {
        let stations = self.engine.fleet.gpu_stations();
        let may_have = self.engine.settings.allow_partial
            || stations.iter().any(|station| station.failure.get().is_some());
        may_have && self.entries.iter().any(|entry| self.needs_redoing(&lock(entry)))
    }

    fn revisit(&self, session: &mut Session) -> Vec<Group<Item>> {
        let mut numbers = Vec::new();
        for (number, entry) in self.entries.iter().enumerate() {
            let mut entry = lock(entry);
            if self.needs_redoing(&entry) {
                let screens_blocks = entry.screens_blocks || entry.has_faulty_block;
                *entry = Entry { screens_blocks, ..Entry::default() };
                numbers.push(number);
            }
        }
        self.group(self.open(&numbers, session), session)
    }
}
