//! The back ends of one codec: the host, and GPUs that start when a call first needs them.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::job::Group;
use super::route::{Policy, Route};
use super::station::Station;
use crate::backend::{Backend, Capabilities, Capacity, Device, GpuApi, Lane};
use crate::error::{Error, Result, Setting};
use crate::profile::{Activity, Recorder};

/// Where a group may run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Host,
    /// By its position among the codec's GPUs.
    Gpu(usize),
    AnyGpu,
}

/// What an item takes in a lane.
#[derive(Clone, Copy)]
pub struct Cost {
    pub samples: u64,
    /// Beside what the back end needs for each sample.
    pub more_bytes: u64,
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
    /// Held while GPUs start or are given up. True once a start has failed, since `Auto` tries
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

    /// Where a call would best run. `samples` are those that a GPU could take, if there are any.
    /// `later_calls` like it will share the cost of starting.
    pub fn choose(&self, pixels_on_device: bool, samples: Option<u64>, later_calls: u64) -> Route {
        let Gpus { api, devices } = self.offered();
        let in_all = samples.unwrap_or(0).saturating_mul(later_calls.saturating_add(1));
        let start_is_paid = || {
            Route::repays_starting(in_all) || devices.iter().all(|&device| api.has_started(device))
        };
        Route::choose(self.policy, pixels_on_device, samples, start_is_paid)
    }

    /// Starts the GPUs if `route` needs them, or else falls back to the host. If they are
    /// `required`, they start on any route, and there is no falling back.
    pub fn prepare(&self, route: Route, required: bool, recorder: &mut Recorder) -> Result<Route> {
        let can_go = !(route.on_gpu || required) || self.start_gpus(required, recorder)?;
        Ok(if can_go { route } else { Route::NO_GPU })
    }

    /// Returns whether they run. It is an error only if they are `required`.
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
        let Gpus { api, devices } = self.offered();
        let start = |(position, &device)| Ok(Station::new(api.start(device)?, position));
        let stations = devices.iter().enumerate().map(start).collect::<Result<_>>()?;
        self.started.get_or_init(|| stations);
        Ok(())
    }

    /// Empty until they have started.
    pub fn gpu_stations(&self) -> &[Station<L>] {
        self.started.get().map_or(&[], Vec::as_slice)
    }

    /// For [`Place::AnyGpu`], the first.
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

    /// The place of memory that is on `device`, or on the codec's first GPU.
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

    /// Cuts items into groups of about equal size: one for each lane, as far as that keeps them
    /// within the back end's bounds. Only an item that is alone can take more than a lane's share
    /// of the memory.
    pub fn cut<T>(&self, place: Place, items: Vec<T>, cost: impl Fn(&T) -> Cost) -> Vec<Group<T>> {
        if items.len() <= 1 {
            return Vec::from_iter((!items.is_empty()).then_some(Group { place, items }));
        }
        let Capacity { lanes, least_samples, most_samples, bytes_per_sample, memory } =
            self.station(place).capacity;
        let stations = if place == Place::AnyGpu { self.gpu_stations().len() } else { 1 };
        let total = items.iter().map(|item| cost(item).samples).fold(0, u64::saturating_add);
        let count = (total / least_samples)
            .clamp(1, (crate::backend::gpu::tune("T_GROUPS", lanes) * stations) as u64);
        let enough = total.div_ceil(count.max(total.div_ceil(most_samples)));
        let share = self.max_memory.min(memory) / lanes as u64;
        let mut ramp = crate::backend::gpu::tune("T_RAMP", usize::MAX / 4) as u64;

        let (mut groups, mut samples, mut bytes) = (Vec::<Group<T>>::new(), 0u64, 0u64);
        for item in items {
            let own = cost(&item);
            let own_bytes =
                own.samples.saturating_mul(bytes_per_sample).saturating_add(own.more_bytes);
            if groups.is_empty()
                || samples >= enough.min(ramp)
                || bytes.saturating_add(own_bytes) > share
            {
                if !groups.is_empty() {
                    ramp = ramp.saturating_mul(2);
                }
                groups.push(Group { place, items: Vec::new() });
                (samples, bytes) = (0, 0);
            }
            (samples, bytes) =
                (samples.saturating_add(own.samples), bytes.saturating_add(own_bytes));
            groups.last_mut().expect("a group was begun").items.push(item);
        }
        groups
    }

    /// As [`cut`](Self::cut), for items that each have their own place.
    pub fn cut_by_place<T>(
        &self,
        items: impl IntoIterator<Item = (Place, T)>,
        cost: impl Fn(&T) -> Cost,
    ) -> Vec<Group<T>> {
        let mut lists = std::collections::BTreeMap::<Place, Vec<T>>::new();
        for (place, item) in items {
            lists.entry(place).or_default().push(item);
        }
        // The GPUs come first, so that they work while the host does.
        lists.into_iter().rev().flat_map(|(place, items)| self.cut(place, items, &cost)).collect()
    }

    fn offered(&self) -> &Gpus<L> {
        self.gpus.as_ref().expect("only a codec that has GPUs asks about them")
    }
}
