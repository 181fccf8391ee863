//! What each file of a workload costs, from calls that have one image each.

use std::time::Instant;

use htscope::Result;

use super::format::{FileCost, Profile, Settings};
use super::measure::{Patience, nanos};
use super::runner::{Outcome, with_runner};
use super::statistics::median;
use super::workload::Workload;

const MOST_PASSES: usize = 3;
/// This many of the costliest images are timed again even when time is short, in case one was slow only
/// by chance.
const DOUBTED: usize = 10;
/// A file is an outlier if its time per pixel is at least this many times that of the median file.
const OUTLIER_TIMES: f64 = 4.0;
const LEAST_OUTLIER_SHARE: f64 = 0.02;

/// `on_gpu` says where the profiled batches ran, so that each image is timed on the same backend.
pub fn measure(
    workload: &Workload,
    settings: &Settings,
    on_gpu: bool,
    patience: Patience,
) -> Result<Vec<FileCost>> {
    let backend = settings.backend_used(on_gpu);
    let settings = Settings { backend, batch: Some(1), ..settings.clone() };
    with_runner(workload, &settings, |runner| {
        let mut images = vec![(u64::MAX, false); runner.items.len()];
        let mut time = |item: usize, images: &mut [(u64, bool)]| {
            let (nanos, has_refinement) = cost_of((runner.call)(&[item], 0));
            images[item] = (nanos.min(images[item].0), has_refinement);
        };
        let (start, mut order) = (Instant::now(), Vec::from_iter(0..images.len()));
        for pass in 0..MOST_PASSES {
            if pass > 0 && start.elapsed() > patience.time_limit / 2 {
                order.sort_by_key(|&item| std::cmp::Reverse(images[item].0));
                order.truncate(DOUBTED.min(images.len() / 4));
            }
            order.iter().for_each(|&item| time(item, &mut images));
        }
        let mut costs = vec![FileCost::default(); workload.files.len()];
        for (item, (nanos, has_refinement)) in runner.items.iter().zip(images) {
            let cost = &mut costs[item.file];
            cost.time_ns += nanos;
            cost.pixels += item.pixels;
            cost.has_refinement |= has_refinement;
        }
        Ok(costs)
    })
}

/// A call's cost in nanoseconds, and whether its image has refinement passes. On the CPU the cost is
/// processor time, for two reasons: other programs do not lengthen it, and wall time would favour large
/// images, which get more threads when alone but not in a batch.
fn cost_of(Outcome { wall, report, .. }: Outcome) -> (u64, bool) {
    let Some(call) = report.as_ref().map(|report| report.call()) else {
        return (nanos(wall), false);
    };
    let on_other_threads = call.activities.iter().map(|it| it.thread_ns.saturating_sub(it.host_ns));
    let cost_ns = match call.cpu_us {
        _ if call.on_gpu => nanos(wall),
        Some(micros @ 1..) => 1000 * micros,
        _ => nanos(wall) + on_other_threads.sum::<u64>(),
    };
    let refinement = call.activities.iter().find(|it| it.name == "ht_refine");
    (cost_ns, refinement.is_some_and(|it| it.thread_ns + it.device_ns > 0))
}

impl FileCost {
    pub fn nanos_per_pixel(&self) -> f64 {
        self.time_ns as f64 / self.pixels.max(1) as f64
    }
}

impl Profile {
    /// The share of all files' time that the files at these indices take. 1 if the files were not timed
    /// separately.
    pub fn share_of_files(&self, places: impl IntoIterator<Item = usize>) -> f64 {
        let nanos = |cost: &FileCost| cost.time_ns as f64;
        let whole: f64 = self.file_costs.iter().map(nanos).sum();
        let own: f64 = places.into_iter().filter_map(|it| self.file_costs.get(it)).map(nanos).sum();
        if whole > 0.0 { own / whole } else { 1.0 }
    }

    /// Each file's time per pixel, as a multiple of the median file's.
    pub fn times_median(&self) -> Vec<f64> {
        let each =
            Vec::from_iter(self.file_costs.iter().map(|it| (1e3 * it.nanos_per_pixel()) as u64));
        let usual = if each.is_empty() { 1.0 } else { median(&each).max(1.0) };
        each.into_iter().map(|picoseconds| picoseconds as f64 / usual).collect()
    }

    /// The files that are far slower than their size explains, the costliest first. Each entry has the
    /// file's index, its multiple of the median time per pixel, and its excess time as a share of the
    /// total.
    pub fn outliers(&self) -> Vec<(usize, f64, f64)> {
        let whole: f64 = self.file_costs.iter().map(|cost| cost.time_ns as f64).sum();
        let all = self.times_median().into_iter().enumerate().map(|(place, times)| {
            (place, times, self.file_costs[place].time_ns as f64 / whole * (1.0 - 1.0 / times))
        });
        let least_share = LEAST_OUTLIER_SHARE.max(1.0 / self.file_costs.len() as f64);
        let mut outliers = Vec::from_iter(
            all.filter(|&(_, times, share)| times >= OUTLIER_TIMES && share >= least_share),
        );
        outliers.sort_by(|a, b| b.2.total_cmp(&a.2));
        outliers
    }
}
