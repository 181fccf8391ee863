//! Encoding as a job: where each image runs, and what has become of it.

mod headers;
mod steps;
mod target_size;
mod warnings;

use std::sync::{Arc, Mutex, PoisonError};

use super::cutting::Cost;
use super::fences::{Fences, while_in_use};
use super::fleet::{Fleet, Place};
use super::job::{Group, Job, Seat};
use super::route::{Policy, Route};
use crate::backend::{EncodeLane, Session};
use crate::container::ContainerKind;
use crate::error::{Error, Remedy, Result, Setting};
use crate::image::{Buffer, DeviceMemory, Encoded, Owner, Pixels};
use crate::plan::rate::Steps;
use crate::plan::{Goal, Structure};
use crate::profile::{Activity, Recorder};
use crate::runtime::lock;

/// How the quantisation steps are chosen.
#[derive(Clone, Copy)]
pub enum Quantiser {
    Fixed(Steps),
    /// Searched for by trial encodes, to give at most this many bits a pixel.
    Target(f64),
}

impl Quantiser {
    pub fn goal(self) -> Goal {
        match self {
            Self::Fixed(_) => Goal::Code,
            Self::Target(_) => Goal::Measure,
        }
    }
}

pub struct EncodeSettings {
    pub structure: Structure,
    pub container: ContainerKind,
    pub quantiser: Quantiser,
    pub refine: bool,
    /// Whether a target size is met with the 9/7 wavelet even where lossless coding would fit.
    pub irreversible: bool,
}

/// What all calls of one encoder share.
pub struct EncodeEngine {
    pub fleet: Arc<Fleet<dyn EncodeLane>>,
    settings: EncodeSettings,
    /// The plan that was last made, which the next images of a series can use again.
    last_plan: Mutex<Option<steps::KeptPlan>>,
}

struct Written {
    file: Encoded,
    block_count: u64,
    input_bytes: u64,
}

pub struct EncodeJob<'a> {
    engine: Arc<EncodeEngine>,
    images: Vec<Pixels<'a>>,
    route: Result<Route>,
    fences: Fences,
    /// The result of each image, once it is known.
    results: Vec<Mutex<Option<Result<Written>>>>,
}

/// The results of a call, and what its report says beside the times.
pub struct EncodeOutcome {
    pub results: Vec<Result<Encoded>>,
    pub route: Route,
    pub block_count: u64,
    pub input_bytes: u64,
}

impl EncodeEngine {
    pub fn new(fleet: Fleet<dyn EncodeLane>, settings: EncodeSettings) -> Self {
        Self { fleet: Arc::new(fleet), settings, last_plan: Mutex::default() }
    }

    /// Chooses the back end, and starts the GPUs if they are chosen.
    fn route(&self, images: &[Pixels], later_calls: u64, session: &mut Session) -> Result<Route> {
        let mut memories = images.iter().flat_map(Pixels::device_memories);
        let on_device = memories.any(|memory| memory.handle.is_none());
        let samples = images.iter().map(|it| it.format.sample_count()).fold(0, u64::saturating_add);
        let route = match self.fleet.choose(on_device, samples, later_calls) {
            route if on_device && self.fleet.policy == Policy::Auto => {
                Route { reason: "device_input", ..route }
            }
            route => route,
        };
        self.fleet.prepare(route, on_device && route.on_gpu, &mut session.recorder)
    }
}

impl<'a> EncodeJob<'a> {
    /// `later_calls` is the number of similar calls that are expected to share the cost of starting a
    /// GPU.
    pub fn new(
        engine: Arc<EncodeEngine>,
        images: Vec<Pixels<'a>>,
        later_calls: u64,
        session: &mut Session,
    ) -> Self {
        let route = engine.route(&images, later_calls, session);
        let fences = match route {
            Ok(Route { on_gpu: true, .. }) => {
                Fences::new(images.iter().flat_map(Pixels::device_memories), &engine.fleet, session)
            }
            _ => Fences::default(),
        };
        let results = images.iter().map(|_| Mutex::default()).collect();
        Self { engine, images, route, fences, results }
    }

    /// Tells the recorder what has become of each image.
    pub fn record_images(&mut self, recorder: &mut Recorder) {
        for (Pixels { format, label, .. }, result) in self.images.iter().zip(&mut self.results) {
            let label = label.as_ref().map(AsRef::as_ref);
            let result = result.get_mut().unwrap_or_else(PoisonError::into_inner);
            match result.as_ref().expect("every image is settled") {
                Ok(written) => {
                    let pixel_count = u64::from(format.width) * u64::from(format.height);
                    let estimated_cost = format.sample_count() + written.file.len() as u64;
                    recorder.image(label, pixel_count, estimated_cost);
                }
                Err(error) => recorder.failed_image(label, error.kind()),
            }
        }
    }

    pub fn finish(self) -> EncodeOutcome {
        let (mut block_count, mut input_bytes) = (0, 0);
        let results = self.results.into_iter().map(|result| {
            let result = result.into_inner().unwrap_or_else(PoisonError::into_inner);
            let written = result.expect("every image is settled")?;
            block_count += written.block_count;
            input_bytes += written.input_bytes;
            Ok(written.file)
        });
        let (results, route) = (results.collect(), self.route.unwrap_or(Route::NO_GPU));
        EncodeOutcome { results, route, block_count, input_bytes }
    }

    fn is_settled(&self, number: usize) -> bool {
        lock(&self.results[number]).is_some()
    }

    /// Stores an image's result, unless it has one already.
    fn settle(&self, number: usize, result: Result<Written>) {
        lock(&self.results[number]).get_or_insert(result);
    }

    fn place_of(&self, image: &Pixels) -> Result<Place> {
        image.device_memories().try_for_each(DeviceMemory::check_address)?;
        if self.route.as_ref().map_err(Error::clone)?.on_gpu {
            let mut places = image.device_memories().map(|memory| self.fences.place_of(memory));
            return places.try_fold(Place::AnyGpu, |_, place| place);
        }
        if image.device_memories().next().is_some() {
            let cause = "pixels in device memory cannot be encoded on the CPU";
            let remedy = Remedy::new("copy them to the host first")
                .or(("use ", Setting::Backend.choice("cuda")));
            return Err(Error::invalid(cause, remedy));
        }
        Ok(Place::Host)
    }
}

impl Job for EncodeJob<'_> {
    type Lane = dyn EncodeLane;
    /// The number of an image.
    type Item = usize;

    fn begin(&self, session: &mut Session) -> Vec<Group<usize>> {
        let placed = self.images.iter().enumerate().filter_map(|(number, image)| {
            let place = self.place_of(image).map_err(|error| self.settle(number, Err(error)));
            Some((place.ok()?, number))
        });
        let cost = |&number: &usize| {
            let samples = self.images[number].format.weighted_sample_count();
            let more_bytes = match self.engine.settings.quantiser {
                Quantiser::Fixed(_) => 0,
                Quantiser::Target(_) => samples.saturating_mul(target_size::TRIAL_BYTES_PER_SAMPLE),
            };
            Cost { samples, more_bytes }
        };
        session
            .recorder
            .host(Activity::Plan, || self.engine.fleet.cut_by_place(placed, usize::MAX, cost))
    }

    async fn run(
        &self,
        numbers: &[usize],
        seat: &mut Seat<dyn EncodeLane>,
    ) -> Result<Vec<Group<usize>>> {
        let open = Vec::from_iter(numbers.iter().copied().filter(|&it| !self.is_settled(it)));
        let memories = open.iter().flat_map(|&number| self.images[number].device_memories());
        self.fences.hold_back(&mut *seat.lane, memories);
        match self.engine.settings.quantiser {
            Quantiser::Fixed(steps) => self.encode(&open, steps, seat).await?,
            Quantiser::Target(bits) => self.fill_target(&open, bits, seat).await?,
        }
        Ok(Vec::new())
    }

    fn input_owners(&self, numbers: &[usize]) -> Vec<Owner> {
        let buffers = numbers.iter().flat_map(|&number| self.images[number].buffers());
        buffers.filter_map(Buffer::host_owner).collect()
    }

    fn fail(&self, numbers: &[usize], error: &Error, left_running: bool) {
        for &number in numbers {
            let in_use = self.images[number].device_memories().filter(|_| left_running);
            self.settle(number, Err(while_in_use(error, in_use)));
        }
    }
}
