//! Repeats a run until its time is known, and keeps every sample.

use std::time::{Duration, Instant};

use htscope::Result;

use super::format::{Cold, Kernel, Place, Settings, Slice, Stage, Timing, Work};
use super::runner::{Report, Run, with_runner};
use super::statistics::{is_noisy, median, quartiles, uncertainty};
use super::workload::Workload;

const STABLE_WITHIN: f64 = 0.01;
const LEAST_RUNS: usize = 3;
const LEAST_STABLE_RUNS: usize = 20;
/// A shared machine can be steadily slow for about a second.
const LEAST_STABLE_TIME: Duration = Duration::from_millis(1500);
const MOST_RUNS: usize = 5000;
/// Pools and graphs still grow in the second run, and clocks rise for longer.
const WARM_UP: Duration = Duration::from_millis(50);
/// The recent runs whose median says which run is typical.
const RECENT: usize = 31;

#[derive(Clone, Copy)]
pub struct Patience {
    /// Exactly this many warm runs, however long they take.
    pub runs: Option<usize>,
    pub time_limit: Duration,
}

impl Patience {
    pub(super) fn for_trials(self) -> Self {
        Self { time_limit: self.time_limit / 4, ..self }
    }

    fn is_spent(self, samples: &[u64], elapsed: Duration) -> bool {
        let count = samples.len();
        if let Some(runs) = self.runs {
            return count >= runs;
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
    /// The first call of a run near the median.
    pub typical: Report,
    file_bytes: u64,
}

pub fn measure(workload: &Workload, settings: &Settings, patience: Patience) -> Result<Measured> {
    with_runner(workload, settings, |runner| {
        let first = (runner.run)()?;
        let activities = first.reports.iter().flat_map(|report| report.call().activities);
        let cold = Cold {
            read_ns: nanos(workload.read_time),
            start_ns: nanos(runner.start_time),
            first_run_ns: nanos(first.wall),
            alloc_ns: activities.filter(|it| it.name == "alloc").map(|it| it.host_ns).sum(),
        };
        let work = work_of(&first, runner.pixel_bytes);
        let mut measured = Measured {
            file_bytes: runner.file_bytes.unwrap_or(work.coded_bytes),
            work,
            cold,
            wall_ns: Vec::new(),
            stages: Vec::new(),
            kernels: Vec::new(),
            typical: first.reports[0].clone(),
        };
        let warming = Instant::now();
        while first.wall < patience.time_limit && warming.elapsed() < WARM_UP {
            (runner.run)()?;
        }
        let (start, mut typical_ns) = (Instant::now(), f64::INFINITY);
        while !patience.is_spent(&measured.wall_ns, start.elapsed()) {
            let mut run = (runner.run)()?;
            measured.add(&run);
            let middle = median(&measured.wall_ns[measured.wall_ns.len().saturating_sub(RECENT)..]);
            let time = nanos(run.wall) as f64;
            if (time - middle).abs() < (typical_ns - middle).abs() {
                (measured.typical, typical_ns) = (run.reports.swap_remove(0), time);
            }
        }
        measured.finish();
        Ok(measured)
    })
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn work_of(run: &Run, pixel_bytes: u64) -> Work {
    let mut work = Work { pixel_bytes, ..Work::default() };
    for call in run.reports.iter().map(Report::call) {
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

/// The item that `is` picks, which is added if there is none.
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
    /// Counts are totals over all runs until `finish`.
    fn add(&mut self, run: &Run) {
        let number = self.wall_ns.len();
        let mut other_ns = nanos(run.wall).max(1);
        self.wall_ns.push(other_ns);
        for call in run.reports.iter().map(Report::call) {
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
        for stage in &mut self.stages {
            stage.bytes = match stage.name.as_str() {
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

    pub fn timeline(&self) -> Vec<Slice> {
        let host = self.typical.host_slices().into_iter().map(|slice| Slice {
            lane: match slice.thread {
                0 => "caller".into(),
                worker => format!("worker {worker}"),
            },
            name: slice.name,
            start_ns: slice.start_ns,
            duration_ns: slice.duration_ns,
        });
        let device = self.typical.call().launches.iter().map(|launch| Slice {
            lane: format!("GPU stream {}", launch.stream),
            name: launch.stage.to_string(),
            start_ns: launch.start_ns,
            duration_ns: launch.duration_ns,
        });
        host.chain(device).collect()
    }
}
