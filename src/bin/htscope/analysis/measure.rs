//! Repeats a run until its time is known precisely enough, and keeps every sample.

use std::time::{Duration, Instant};

use htscope::{Error, Result};

use super::call::Call;
use super::crowding::Watch;
use super::format::{Cold, Crowding, Kernel, Operation, Place, Settings, Stage, Timing, Work};
use super::runner::{Fault, Run, with_runner};
use super::statistics::{is_noisy, median, quartiles, uncertainty};
use super::workload::Workload;
use crate::document::figures::and_more;
use crate::document::sketch::{Sketch, Slice};

const STABLE_WITHIN: f64 = 0.01;
const LEAST_RUNS: usize = 3;
const LEAST_STABLE_RUNS: usize = 20;
/// A shared machine can be steadily slow for about a second.
const LEAST_STABLE_TIME: Duration = Duration::from_millis(1500);
const MOST_RUNS: usize = 5000;
/// Pools and graphs still grow in the second run, and clocks rise for longer.
const WARM_UP: Duration = Duration::from_millis(50);
/// The typical run is the one nearest to the median of this many recent runs.
const RECENT: usize = 31;

#[derive(Clone, Copy)]
pub struct Patience {
    /// Exactly this many warm runs, however long they take.
    pub runs: Option<usize>,
    pub time_limit: Duration,
    /// A time per image, in nanoseconds. The runs end early if even the fastest is slower than this.
    pub hopeless_above: Option<f64>,
}

impl Patience {
    pub(super) fn for_trials(self) -> Self {
        Self { time_limit: self.time_limit / 4, ..self }
    }

    fn is_spent(self, samples: &[u64], images: u64, elapsed: Duration) -> bool {
        let count = samples.len();
        if let Some(runs) = self.runs {
            return count >= runs;
        }
        let all_above = |most: f64| samples.iter().all(|&it| it as f64 > most * images as f64);
        if count >= LEAST_RUNS && self.hopeless_above.is_some_and(all_above) {
            return true;
        }
        let may_stop = elapsed >= LEAST_STABLE_TIME && count.is_multiple_of(LEAST_STABLE_RUNS);
        count >= MOST_RUNS
            || count >= LEAST_RUNS && elapsed >= self.time_limit
            || may_stop
                && !is_noisy(samples)
                && uncertainty(samples).is_some_and(|width| width <= STABLE_WITHIN)
    }
}

pub struct Measured {
    pub work: Work,
    pub cold: Cold,
    pub wall_ns: Vec<u64>,
    pub stages: Vec<Stage>,
    pub kernels: Vec<Kernel>,
    pub crowding: Option<Crowding>,
    /// A run near the median.
    pub typical: Run,
    file_bytes: u64,
}

/// The outcome of a first run in which some files failed. Such a run is not repeated.
pub struct Faulty {
    pub faults: Vec<Fault>,
    pub cold: Cold,
}

/// Like [`try_measure`], but returns an error if any file fails.
pub fn measure(workload: &Workload, settings: &Settings, patience: Patience) -> Result<Measured> {
    try_measure(workload, settings, patience)?.map_err(|faulty| blame(workload, faulty.faults))
}

fn blame(workload: &Workload, mut faults: Vec<Fault>) -> Error {
    let (file, error) = faults.swap_remove(0);
    workload.files[file].blame(error)
}

pub fn try_measure(
    workload: &Workload,
    settings: &Settings,
    patience: Patience,
) -> Result<std::result::Result<Measured, Faulty>> {
    with_runner(workload, settings, |mut runner| {
        let mut first = runner.run();
        let activities = first.reports().flat_map(|call| call.activities);
        let cold = Cold {
            read_ns: nanos(workload.read_time),
            start_ns: nanos(runner.start_time),
            first_run_ns: nanos(first.wall),
            alloc_ns: activities.filter(|it| it.name == "alloc").map(|it| it.host_ns).sum(),
            unpack_ns: nanos(workload.unpack_time),
            page_faults: first.reports().map(|call| call.page_faults).sum(),
        };
        first.faults.append(&mut runner.faults);
        if !first.faults.is_empty() {
            return Ok(Err(Faulty { faults: first.faults, cold }));
        }
        let (work, first_wall) = (work_of(&first, runner.pixel_bytes()), first.wall);
        let file_bytes = match workload.operation {
            Operation::Decode => workload.files.iter().map(|file| file.bytes).sum(),
            _ => work.coded_bytes,
        };
        let (wall_ns, stages, kernels, crowding) = Default::default();
        let mut measured =
            Measured { work, cold, wall_ns, stages, kernels, crowding, typical: first, file_bytes };
        let mut run_again = || {
            let run = runner.run();
            if run.faults.is_empty() { Ok(run) } else { Err(blame(workload, run.faults)) }
        };
        let warming = Instant::now();
        while first_wall < patience.time_limit && warming.elapsed() < WARM_UP {
            run_again()?;
        }
        let mut watch = Watch::of_this_process();
        let (start, mut typical_ns) = (Instant::now(), f64::INFINITY);
        while !patience.is_spent(&measured.wall_ns, measured.work.images, start.elapsed()) {
            let run = run_again()?;
            measured.add(&run);
            let middle = median(&measured.wall_ns[measured.wall_ns.len().saturating_sub(RECENT)..]);
            let time = nanos(run.wall) as f64;
            if (time - middle).abs() < (typical_ns - middle).abs() {
                (measured.typical, typical_ns) = (run, time);
            }
        }
        watch.look(std::process::id());
        measured.crowding = watch.finish();
        measured.finish();
        Ok(Ok(measured))
    })
}

pub fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

impl Run {
    fn reports(&self) -> impl Iterator<Item = Call<'_>> {
        self.calls.iter().map(|(_, report)| report.call())
    }

    pub fn timeline(&self) -> Vec<Slice> {
        let (mut sketch, mut start_ns) = (Sketch::default(), 0);
        for (wall, report) in &self.calls {
            let Call { label, images, .. } = report.call();
            let label = label.as_ref().map(ToString::to_string).unwrap_or_default();
            sketch.add(
                "calls",
                report.verb(),
                &and_more(&label, images as usize),
                start_ns,
                nanos(*wall),
            );
            for it in report.timeline() {
                sketch.add(&it.lane, &it.name, "", start_ns + it.start_ns, it.duration_ns);
            }
            start_ns += nanos(*wall);
        }
        sketch.into_slices(0)
    }
}

fn work_of(run: &Run, pixel_bytes: u64) -> Work {
    let mut work = Work { pixel_bytes, ..Work::default() };
    for call in run.reports() {
        if work.calls == 0 || call.on_gpu && !work.on_gpu {
            (work.on_gpu, work.route_reason) = (call.on_gpu, call.route_reason.into());
            work.fused = call.fused.to_vec();
        }
        work.calls += 1;
        work.images += call.images;
        work.blocks += call.blocks;
        work.coded_bytes += call.coded_bytes;
    }
    work
}

/// The first item for which `is` holds. If there is none, `new` makes one and it is appended.
fn entry<T>(items: &mut Vec<T>, is: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
    let place = items.iter().position(is).unwrap_or_else(|| {
        items.push(new());
        items.len() - 1
    });
    &mut items[place]
}

fn add_sample(samples: &mut Vec<u64>, run: usize, time: u64) {
    samples.resize(run + 1, 0);
    samples[run] += time;
}

impl Measured {
    /// Adds a warm run. The counts are totals over all runs, until `finish` turns them into means.
    fn add(&mut self, run: &Run) {
        let number = self.wall_ns.len();
        let mut other_ns = nanos(run.wall).max(1);
        self.wall_ns.push(other_ns);
        for call in run.reports() {
            self.work.timing_error = self.work.timing_error.take().or(call.timing_error.clone());
            for it in call.activities {
                other_ns = other_ns.saturating_sub(it.host_ns);
                if it.host_ns > 0 {
                    let stage = self.stage(&it.name, Place::Host);
                    add_sample(&mut stage.samples_ns, number, it.host_ns);
                    stage.thread_ns += it.thread_ns;
                    stage.dispatches += if it.device_ns == 0 { it.dispatch_count } else { 0 };
                }
                if it.device_ns > 0 {
                    let stage = self.stage(&it.name, Place::Device);
                    add_sample(&mut stage.samples_ns, number, it.device_ns);
                    stage.dispatches += it.dispatch_count;
                }
            }
            for launch in call.launches {
                let Some(grid) = launch.grid else {
                    self.stage(&launch.stage, Place::Device).bytes += launch.bytes.unwrap_or(0);
                    continue;
                };
                let new = || Kernel {
                    name: launch.name.to_string(),
                    launches: 0,
                    thread_blocks: 0,
                    samples_ns: Vec::new(),
                };
                let kernel = entry(&mut self.kernels, |kernel| kernel.name == launch.name, new);
                add_sample(&mut kernel.samples_ns, number, launch.duration_ns);
                kernel.launches += 1;
                kernel.thread_blocks += grid.map(u64::from).iter().product::<u64>();
            }
        }
        add_sample(&mut self.stage("other", Place::Host).samples_ns, number, other_ns);
    }

    fn stage(&mut self, name: &str, place: Place) -> &mut Stage {
        let (dispatches, bytes, thread_ns, samples_ns) = Default::default();
        let new = || Stage { name: name.into(), place, dispatches, bytes, samples_ns, thread_ns };
        entry(&mut self.stages, |stage| stage.name == name && stage.place == place, new)
    }

    fn finish(&mut self) {
        let runs = self.wall_ns.len();
        let Work { coded_bytes, pixel_bytes, .. } = self.work;
        for stage in &mut self.stages {
            stage.samples_ns.resize(runs, 0);
            for total in [&mut stage.dispatches, &mut stage.bytes, &mut stage.thread_ns] {
                *total /= runs as u64;
            }
        }
        let copies = self.stages.iter().filter(|stage| stage.place == Place::Device);
        let copied: u64 = copies.map(|stage| stage.bytes).sum();
        let has_run = |name| {
            self.stages.iter().any(|it| it.name == name && it.samples_ns.iter().any(|&ns| ns > 0))
        };
        let has_both_decoders = has_run("ht_cleanup") && has_run("classic");
        for stage in &mut self.stages {
            stage.bytes = match stage.name.as_str() {
                // Each block decoder had only a part of the bytes, and the reports do not say how much.
                "ht_cleanup" | "classic" if has_both_decoders => 0,
                "ht_cleanup" | "classic" | "ht_encode" => coded_bytes + pixel_bytes,
                "idwt" | "dwt" => 2 * pixel_bytes,
                "store" | "deinterleave" => pixel_bytes,
                "staging" => 2 * copied,
                _ => stage.bytes,
            };
        }
        self.stages.sort_by_key(|stage| stage.place == Place::Device);
        for kernel in &mut self.kernels {
            kernel.samples_ns.resize(runs, 0);
            kernel.launches /= runs as u64;
            kernel.thread_blocks /= runs as u64;
        }
    }

    pub fn used_gpu(&self, settings: &Settings) -> bool {
        self.work.on_gpu || settings.pixels == Place::Device
    }

    pub fn timing(&self) -> Timing {
        Timing {
            images: self.work.images,
            file_bytes: self.file_bytes,
            runs: self.wall_ns.len(),
            quartiles_ns: quartiles(&self.wall_ns),
            cold_ns: self.cold.start_ns + self.cold.first_run_ns,
        }
    }
}
