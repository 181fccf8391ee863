//! Tests of the scheduler alone, with a mock job and mock devices that finish after a few polls.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::cutting::Cost;
use super::fleet::Place;
use super::job::{Group, Seat};
use super::*;
use crate::backend::{Backend, Capabilities, Capacity, GpuApi, Lane, Session, Signal, no_answer};
use crate::error::{Error, ErrorKind, Result};
use crate::profile::Recorder;
use crate::runtime::{Workers, lock};

const LANES: usize = 3;
const BROKEN_DEVICE: usize = 9;
/// A lane has room for this many items.
const ROOM: usize = 4;
const PANICS: usize = usize::MAX;

#[derive(Clone)]
struct Device {
    index: usize,
    lanes_made: Arc<AtomicUsize>,
}

struct TestLane {
    device: usize,
    looks_left: Arc<Countdown>,
}

struct Countdown(AtomicUsize);

/// Doubles each number in two steps.
struct Doubling {
    fleet: Arc<Fleet<TestLane>>,
    numbers: Vec<usize>,
    results: Vec<Mutex<Option<Result<usize>>>>,
}

impl Signal for Countdown {
    fn has_come(&self) -> Result<bool> {
        Ok(self.0.fetch_sub(1, SeqCst) == 1)
    }
}

impl Lane for TestLane {
    fn pending(&self) -> Option<Arc<dyn Signal>> {
        (self.looks_left.0.load(SeqCst) > 0).then(|| self.looks_left.clone() as _)
    }
}

impl Backend<TestLane> for Device {
    fn capacity(&self) -> Capacity {
        Capacity {
            lanes: LANES,
            lanes_for_large_images: LANES,
            least_samples: 1,
            least_images: 1,
            most_samples: 10,
            bytes_per_sample: 0,
            least_prefetched_bytes: usize::MAX,
            memory: 0,
        }
    }

    fn new_lane(&self, _: u32) -> Result<Box<TestLane>> {
        self.lanes_made.fetch_add(1, SeqCst);
        Ok(Box::new(TestLane { device: self.index, looks_left: Arc::new(Countdown(0.into())) }))
    }
}

impl GpuApi<TestLane> for Device {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "a test",
            ran_on: Default::default(),
            decodes_classic_blocks: false,
            decodes_deep_samples: false,
            takes_pixels: false,
        }
    }

    fn has_started(&self, _: usize) -> bool {
        true
    }

    fn start(&self, index: usize) -> Result<Box<dyn Backend<TestLane>>> {
        Ok(Box::new(Self { index, ..self.clone() }))
    }
}

impl Doubling {
    fn new(fleet: &Arc<Fleet<TestLane>>, numbers: impl IntoIterator<Item = usize>) -> Self {
        let numbers = Vec::from_iter(numbers);
        let results = numbers.iter().map(|_| Mutex::default()).collect();
        Self { fleet: fleet.clone(), numbers, results }
    }

    fn results(self) -> Result<Vec<usize>> {
        self.results.iter().map(|result| lock(result).take().unwrap()).collect()
    }
}

impl Job for Doubling {
    type Lane = TestLane;
    type Item = usize;

    fn begin(&self, _: &mut Session) -> Vec<Group<usize>> {
        let indexes = Vec::from_iter(0..self.numbers.len());
        self.fleet.cut(Place::AnyGpu, indexes, usize::MAX, |_| Cost { samples: 1, more_bytes: 0 })
    }

    async fn run(&self, indexes: &[usize], seat: &mut Seat<TestLane>) -> Result<Vec<Group<usize>>> {
        if indexes.len() > ROOM {
            return Err(Error::new(ErrorKind::Limit, "no room", "give fewer"));
        }
        for step in 0..2 {
            seat.lane.looks_left.0.store(1 + (indexes[0] + step) % 5, SeqCst);
            seat.lane_is_idle().await?;
        }
        if seat.lane.device == BROKEN_DEVICE {
            return Err(no_answer(0));
        }
        for &index in indexes {
            assert_ne!(self.numbers[index], PANICS);
            assert!(lock(&self.results[index]).replace(Ok(2 * self.numbers[index])).is_none());
        }
        Ok(Vec::new())
    }

    fn fail(&self, indexes: &[usize], error: &Error, _: bool) {
        indexes.iter().for_each(|&index| *lock(&self.results[index]) = Some(Err(error.clone())));
    }
}

/// Also returns a counter of the lanes that the fleet makes.
fn fleet_of(devices: &[usize]) -> (Arc<Fleet<TestLane>>, Arc<AtomicUsize>) {
    let device = Device { index: 0, lanes_made: Arc::default() };
    let gpus = Gpus { api: Box::new(device.clone()), devices: devices.to_vec() };
    let fleet = Fleet::new(Box::new(device.clone()), Some(gpus), Policy::Gpu, u64::MAX).unwrap();
    (Arc::new(fleet), device.lanes_made)
}

fn double(fleet: &Arc<Fleet<TestLane>>, threads: usize, numbers: Vec<usize>) -> Result<Vec<usize>> {
    let session = Session { workers: Workers::new(threads), recorder: Recorder::start(true) };
    run_now(Doubling::new(fleet, numbers), fleet, session).0.results()
}

fn doubled(numbers: std::ops::Range<usize>) -> Result<Vec<usize>> {
    Ok(numbers.map(|number| 2 * number).collect())
}

#[test]
fn each_item_runs_once_and_within_the_lanes_of_its_back_end() {
    for threads in [1, 2, 4] {
        let (fleet, lanes_made) = fleet_of(&[0, 1]);
        for count in 0..150 {
            assert_eq!(double(&fleet, threads, Vec::from_iter(0..count)), doubled(0..count));
        }
        assert_eq!(lanes_made.load(SeqCst), 2 * LANES);
    }
}

#[test]
fn calls_are_received_in_the_order_of_their_submission() {
    for threads in [1, 4] {
        let (fleet, _) = fleet_of(&[0]);
        let mut conveyor = Conveyor::new(&fleet, &Workers::new(threads), None);
        let numbers = |call: usize| call..call + call * 7 % 23;
        for call in 0..300 {
            conveyor
                .submit(Recorder::start(call % 2 == 0), |_| Doubling::new(&fleet, numbers(call)));
            if let Some(oldest) = call.checked_sub(5) {
                assert_eq!(conveyor.receive().unwrap().0.results(), doubled(numbers(oldest)));
            }
        }
    }
}

#[test]
fn the_last_device_that_works_takes_over_and_is_never_retired() {
    let (fleet, _) = fleet_of(&[BROKEN_DEVICE, 1]);
    assert_eq!(double(&fleet, 3, Vec::from_iter(0..100)), doubled(0..100));
    assert_eq!(fleet.failed_devices(), [(BROKEN_DEVICE, no_answer(0))]);

    let (fleet, _) = fleet_of(&[BROKEN_DEVICE]);
    assert_eq!(double(&fleet, 3, Vec::from_iter(0..100)), Err(no_answer(0)));
    assert!(fleet.failed_devices().is_empty());
}

#[test]
fn a_panic_on_any_thread_reaches_the_caller_and_leaves_the_codec_usable() {
    let (fleet, _) = fleet_of(&[0]);
    for place in 0..12 {
        let numbers = (0..12).map(|index| if index == place { PANICS } else { index }).collect();
        assert!(catch_unwind(AssertUnwindSafe(|| double(&fleet, 4, numbers))).is_err());
        assert_eq!(double(&fleet, 4, Vec::from_iter(0..12)), doubled(0..12));
    }
}
