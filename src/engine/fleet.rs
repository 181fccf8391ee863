//! The back ends of one codec: the host, and GPUs that start when a call first needs them.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::cutting::{Cost, cut};
use super::job::Group;
use super::route::{Policy, Route};
use super::station::Station;
use crate::backend::{Backend, Capabilities, Device, GpuApi, Lane};
use crate::error::{Error, Result, Setting};
use crate::profile::{Activity, JobSpan, JobStage, Recorder};

/// Where a group may run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Host,
    /// One GPU, by its position among the codec's GPUs.
    Gpu(usize),
    AnyGpu,
}

/// The GPUs that a codec may use.
pub struct Gpus<L: ?Sized> {
    pub api: Box<dyn GpuApi<L>>,
    pub devices: Vec<usize>,
}

pub struct Fleet<L: Lane + ?Sized> {
    pub policy: Policy,
    pub max_memory: u64,
    host: Station<L>,
    gpus: Option<Gpus<L>>,
    started: OnceLock<Vec<Station<L>>>,
    /// Locked while GPUs are started or retired. It is true once a start has failed, since `Auto` tries
    /// only once.
    start_has_failed: Mutex<bool>,
}

impl<L: Lane + ?Sized> Fleet<L> {
    /// Starts the GPUs at once if the policy allows nothing else.
    pub fn new(
        host: Box<dyn Backend<L>>,
        gpus: Option<Gpus<L>>,
        policy: Policy,
        max_memory: u64,
    ) -> Result<Self> {
        let (host, started) = (Station::new(host, 0), OnceLock::new());
        let fleet =
            Self { policy, max_memory, host, gpus, started, start_has_failed: false.into() };
        if policy == Policy::Gpu {
            fleet.start()?;
        }
        Ok(fleet)
    }

    pub fn capabilities(&self) -> Capabilities {
        self.offered().api.capabilities()
    }

    /// Where a call would best run. `later_calls` similar calls will share the cost of starting a GPU.
    pub fn choose(&self, pixels_on_device: bool, samples: u64, later_calls: u64) -> Route {
        let Gpus { api, devices } = self.offered();
        let in_all = samples.saturating_mul(later_calls.saturating_add(1));
        let start_is_paid = || {
            Route::repays_starting(in_all) || devices.iter().all(|&device| api.has_started(device))
        };
        Route::choose(self.policy, pixels_on_device, samples, start_is_paid)
    }

    /// Whether one item of a call that takes the [prepared](Self::prepare) `route` runs on a GPU. An
    /// item that is too large for the GPU may go to the CPU, which needs far less memory since it works
    /// strip by strip.
    pub fn runs_on_gpu(&self, route: Route, cost: Cost) -> bool {
        route.on_gpu && (self.policy == Policy::Gpu || self.fits_a_gpu(cost))
    }

    fn fits_a_gpu(&self, Cost { samples, more_bytes }: Cost) -> bool {
        let capacity = self.station(Place::AnyGpu).capacity;
        let bytes = samples.saturating_mul(capacity.bytes_per_sample).saturating_add(more_bytes);
        bytes <= self.max_memory.min(capacity.memory)
    }

    /// Starts the GPUs if `route` needs them, and falls back to the host if they cannot start. If they
    /// are `required`, they start on any route, and a failure is an error.
    pub fn prepare(&self, route: Route, required: bool, recorder: &mut Recorder) -> Result<Route> {
        let can_go = !(route.on_gpu || required) || self.start_gpus(required, recorder)?;
        Ok(if can_go { route } else { Route::NO_GPU })
    }

    /// Starts the GPUs, and returns whether they are running. A failure is an error only if they are
    /// `required`.
    pub fn start_gpus(&self, required: bool, recorder: &mut Recorder) -> Result<bool> {
        if self.started.get().is_some() {
            return Ok(true);
        }
        let mut has_failed = self.start_has_failed.lock().unwrap_or_else(PoisonError::into_inner);
        if self.started.get().is_none() && (required || !*has_failed) {
            match recorder.host(Activity::Alloc, || self.start()) {
                Ok(()) => {}
                Err(error) if required => return Err(error),
                Err(_) => *has_failed = true,
            }
        }
        Ok(self.started.get().is_some())
    }

    fn start(&self) -> Result<()> {
        let _stage = JobSpan::in_current_job(JobStage::Start);
        let Gpus { api, devices } = self.offered();
        let start = |(position, &device)| Ok(Station::new(api.start(device)?, position));
        let stations = devices.iter().enumerate().map(start).collect::<Result<_>>()?;
        self.started.get_or_init(|| stations);
        Ok(())
    }

    /// Empty until the GPUs have started.
    pub fn gpu_stations(&self) -> &[Station<L>] {
        self.started.get().map_or(&[], Vec::as_slice)
    }

    /// For [`Place::AnyGpu`], this is the first GPU's station.
    pub fn station(&self, place: Place) -> &Station<L> {
        match place {
            Place::Host => &self.host,
            Place::Gpu(position) => &self.gpu_stations()[position],
            Place::AnyGpu => &self.gpu_stations()[0],
        }
    }

    pub fn device(&self, place: Place) -> &dyn Device {
        self.station(place).backend().device().expect("a GPU's back end has a device")
    }

    /// The place of memory that is on `device`. `None` means the codec's first GPU.
    pub fn place_of(&self, device: Option<usize>) -> Result<Place> {
        let Some(device) = device else { return Ok(Place::Gpu(0)) };
        let position = self.offered().devices.iter().position(|&own| own == device);
        position.map(Place::Gpu).ok_or_else(|| {
            let cause = format!("the pixels are on device {device}");
            Error::invalid(cause, ("give the codec ", Setting::Device.number(device)))
        })
    }

    /// Gives a GPU no more work, unless it is the last one that works. Returns whether another
    /// can take over.
    pub fn retire(&self, position: usize, error: &Error) -> bool {
        let _one_at_a_time = self.start_has_failed.lock();
        let stations = self.gpu_stations();
        let works = |other: usize| other != position && stations[other].failure.get().is_none();
        let has_successor = (0..stations.len()).any(works);
        if has_successor {
            stations[position].failure.get_or_init(|| error.clone());
        }
        has_successor
    }

    /// The GPUs that were retired, each with its first error.
    pub fn failed_devices(&self) -> Vec<(usize, Error)> {
        let stations = self.gpu_stations().iter().zip(&self.offered().devices);
        stations.filter_map(|(it, &device)| Some((device, it.failure.get()?.clone()))).collect()
    }

    /// Cuts items into at most `most_groups` groups, or more if the back end's bounds demand it.
    pub fn cut<T>(
        &self,
        place: Place,
        items: Vec<T>,
        most_groups: usize,
        cost: impl Fn(&T) -> Cost,
    ) -> Vec<Group<T>> {
        let capacity = self.station(place).capacity;
        cut(items, place, capacity, most_groups.min(self.lanes_at(place)), self.max_memory, cost)
    }

    /// As [`cut`](Self::cut), for items that each have their own place.
    pub fn cut_by_place<T>(
        &self,
        items: impl IntoIterator<Item = (Place, T)>,
        most_groups: usize,
        cost: impl Fn(&T) -> Cost,
    ) -> Vec<Group<T>> {
        let (mut lists, items) = (BTreeMap::<Place, Vec<T>>::new(), items.into_iter());
        let most = items.size_hint().1.unwrap_or(0);
        for (place, item) in items {
            lists.entry(place).or_insert_with(|| Vec::with_capacity(most)).push(item);
        }
        lists
            .into_iter()
            .flat_map(|(place, items)| self.cut(place, items, most_groups, &cost))
            .collect()
    }

    pub fn lanes_at(&self, place: Place) -> usize {
        let stations = if place == Place::AnyGpu { self.gpu_stations().len() } else { 1 };
        stations * self.station(place).capacity.lanes
    }

    fn offered(&self) -> &Gpus<L> {
        self.gpus.as_ref().expect("only a codec that has GPUs asks about them")
    }
}
