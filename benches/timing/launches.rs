//! Each launch's time, the GPU's busy time and the kernel count, against CUPTI's records.

use std::collections::BTreeSet;

use htscope::{Backend, Bound};

use crate::calls::{DeviceReport, Direction, Setup, Workload};
use crate::cupti::{Cupti, Kind, Record};
use crate::{Outcome, claim, median};

const RUNS: usize = 15;
const STALL_US: u32 = 300;
const LEAD_BYTES: [u64; 2] = [1, 40_000];
const TOLERATED_SHARE: f64 = 0.03;
const TOLERATED_US_PER_LAUNCH: f64 = 4.0;

/// One call, as our report and CUPTI each saw it. Launches and records are in the same order.
struct Run {
    report: DeviceReport,
    records: Vec<Record>,
}

/// The medians, over the runs, of CUPTI's time and of how much longer ours is.
struct Agreement {
    cupti_us: f64,
    excess_us: f64,
    tolerated_us: f64,
}

impl Agreement {
    /// `pair` gives our time and CUPTI's, if the run has the launch.
    fn of(runs: &[Run], slack_us: f64, pair: impl Fn(&Run) -> Option<(f64, f64)>) -> Self {
        let cupti_us = median(runs.iter().filter_map(&pair).map(|(_, cupti)| cupti));
        let excess_us = median(runs.iter().filter_map(&pair).map(|(ours, cupti)| ours - cupti));
        Self { cupti_us, excess_us, tolerated_us: (TOLERATED_SHARE * cupti_us).max(slack_us) }
    }

    fn strain(&self) -> f64 {
        self.excess_us.abs() / self.tolerated_us
    }
}

impl std::fmt::Display for Agreement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.1}{:+.1} µs", self.cupti_us, self.excess_us)
    }
}

pub fn check(workloads: &[Workload], cupti: &Cupti) -> Outcome {
    for workload in workloads {
        for direction in [Direction::Decode, Direction::Encode] {
            for images in [1, workload.batch] {
                let backend = Backend::Cuda;
                let mut call = workload.call(Setup {
                    direction,
                    backend,
                    threads: 0,
                    images,
                    profile: true,
                })?;
                cupti.take();
                for stall_us in [0, STALL_US] {
                    cupti.stall(stall_us);
                    let run = |_| call.run().and_then(|()| call.report());
                    let reports = (0..RUNS).map(run).collect::<Outcome<_>>()?;
                    let label = format!("{} {direction:?} ×{images}", workload.name);
                    let label = if stall_us > 0 { label + " stalled" } else { label };
                    match pair_up(reports, cupti.take()) {
                        Ok(runs) => judge(&label, &runs, stall_us > 0),
                        Err(difference) => claim(false, format_args!("{label}: {difference}")),
                    }
                }
                cupti.stall(0);
            }
        }
    }
    Ok(())
}

/// With CUPTI as the NVTX tool, the calls and their stages must arrive as ranges.
pub fn check_ranges(workload: &Workload, cupti: &Cupti) -> Outcome {
    for direction in [Direction::Decode, Direction::Encode] {
        let backend = Backend::Cuda;
        workload.call(Setup { direction, backend, threads: 0, images: 1, profile: false })?;
    }
    let markers = cupti.take().into_iter().filter(|record| record.kind == Kind::RANGE);
    let ranges: BTreeSet<_> = markers.map(|record| record.name().to_owned()).collect();
    let stages = ["decode_batch", "parse", "plan", "ht_cleanup", "idwt", "ht_encode", "submit"];
    let seen = stages.iter().all(|stage| ranges.contains(&format!("htscope:{stage}")));
    claim(seen, format_args!("NVTX: CUPTI saw ranges of {} names", ranges.len()));
    Ok(())
}

/// Fails unless both instruments saw the same submissions, with the same kernels and copies.
fn pair_up(reports: Vec<DeviceReport>, records: Vec<Record>) -> Result<Vec<Run>, String> {
    // Leaves out the small dummy copies that our timer makes to move an event onto the copy engine.
    let records =
        Vec::from_iter(records.into_iter().filter(|record| !LEAD_BYTES.contains(&record.bytes)));
    let (mut records, mut runs) = (records.into_iter(), Vec::new());
    for mut report in reports {
        report.launches.sort_by_key(|it| (it.stream, it.submitted_ns, it.start_ns));
        report.launches = in_device_order(
            &report.launches,
            |it| (it.stream, it.submitted_ns),
            |it| (&it.name, it.grid.is_some(), it.start_ns),
        );
        let records = in_device_order(
            &Vec::from_iter(records.by_ref().take(report.launches.len())),
            |it| it.call,
            |it| (it.name(), it.is_dispatch(), it.start),
        );
        let ours: Vec<_> = report.launches.iter().map(|launch| &*launch.name).collect();
        let theirs: Vec<_> = records.iter().map(Record::name).collect();
        if ours != theirs || ours.is_empty() {
            return Err(format!("the report has {ours:?}, and CUPTI {theirs:?}"));
        }
        runs.push(Run { report, records });
    }
    match records.len() {
        0 => Ok(runs),
        extra => Err(format!("CUPTI has {extra} records that are in no report")),
    }
}

/// Sorts submissions by the names of their launches, and those with equal names by the start of their
/// first kernel. Threads submit concurrently, so our report and CUPTI can disagree about the original
/// order. `describe` gives an item's name, whether it is a kernel, and its start.
fn in_device_order<T: Clone, Submission: PartialEq>(
    all: &[T],
    submission: impl Fn(&T) -> Submission,
    describe: impl Fn(&T) -> (&str, bool, u64),
) -> Vec<T> {
    let mut submissions = Vec::from_iter(all.chunk_by(|a, b| submission(a) == submission(b)));
    submissions.sort_by_cached_key(|&own| {
        let first = own.iter().find(|it| describe(it).1).unwrap_or(&own[0]);
        (Vec::from_iter(own.iter().map(|it| describe(it).0)), describe(first).2)
    });
    submissions.concat()
}

fn judge(label: &str, runs: &[Run], stalled: bool) {
    let launches = &runs[0].report.launches;
    let agreement = |index: usize| {
        // A large file's upload has more parts when the GPU is idle, so a launch's index differs between
        // runs. Launches are matched by name and occurrence instead.
        let name = &launches[index].name;
        let earlier = launches[..index].iter().filter(|it| it.name == *name).count();
        Agreement::of(runs, TOLERATED_US_PER_LAUNCH, |run| {
            let pairs = run.report.launches.iter().zip(&run.records);
            let (ours, cupti) = pairs.filter(|(it, _)| it.name == *name).nth(earlier)?;
            Some((ours.duration_ns as f64 / 1e3, cupti.microseconds()))
        })
    };
    let each: Vec<_> = (0..launches.len()).map(agreement).collect();
    let listed = launches.iter().zip(&each).map(|(launch, it)| format!("{} {it}", launch.name));
    println!("{label}: {}", Vec::from_iter(listed).join(", "));
    for (what, are_kernels) in [("kernels", true), ("copies", false)] {
        let chosen = launches.iter().zip(&each).filter(|it| it.0.grid.is_some() == are_kernels);
        let mut chosen: Vec<_> = chosen.collect();
        chosen.sort_by(|a, b| b.1.strain().total_cmp(&a.1.strain()));
        let (all, (launch, worst)) = (chosen.len(), chosen[0]);
        let agreeing = chosen.iter().filter(|it| it.1.strain() <= 1.0).count();
        let name = &launch.name;
        let figures = format!("{agreeing} of {all} {what} agree; worst {name} {worst}");
        claim(agreeing == all, format_args!("{label}: {figures}"));
    }

    let slack_us = TOLERATED_US_PER_LAUNCH * launches.len() as f64;
    let busy = Agreement::of(runs, slack_us, |run| {
        Some((run.report.gpu_busy_us.map_or(f64::NAN, |us| us as f64), union_us(&run.records)))
    });
    let kernels = |run: &Run| run.records.iter().filter(|it| it.is_dispatch()).count() as u64;
    let counted = runs.iter().all(|run| run.report.dispatch_count == kernels(run));
    let (ours, theirs) = (runs[0].report.dispatch_count, kernels(&runs[0]));
    claim(
        busy.strain() <= 1.0 && counted,
        format_args!("{label}: busy {busy}; {ours} dispatches for {theirs} kernels"),
    );

    // The verdict is checked only for calls on one stream. With several, other groups' work can hide the
    // stall and keep the GPU busy.
    if stalled && launches.iter().all(|launch| launch.stream == 0) {
        let mut verdicts: Vec<_> = runs.iter().filter_map(|run| run.report.verdict).collect();
        verdicts.sort_by_key(|verdict| verdict.gpu_idle_us);
        let verdict = verdicts[verdicts.len() / 2];
        claim(verdict.bound == Bound::Host, format_args!("{label}: {verdict:?}"));
    }
}

fn union_us(records: &[Record]) -> f64 {
    let mut intervals: Vec<_> = records.iter().map(|record| (record.start, record.end)).collect();
    intervals.sort_unstable();
    let (mut covered, mut reached) = (0, 0);
    for (start, end) in intervals {
        covered += end.saturating_sub(start.max(reached));
        reached = reached.max(end);
    }
    covered as f64 / 1e3
}
