//! What profiling costs when it is on and when it is off, as criterion estimates it.

use std::time::{Duration, Instant};

use criterion::measurement::{Measurement, ValueFormatter, WallTime};
use criterion::{Bencher, Criterion, SamplingMode, Throughput};
use htscope::{Backend, internals};

use crate::calls::{Call, Direction, Setup, Workload};
use crate::{Outcome, claim, median};

const TOLERATED_SHARE: f64 = 0.02;
const TOLERATED_US: f64 = 25.0;
/// A smaller share cannot be measured, since two runs differ by more.
const MEASURABLE_SHARE: f64 = 0.003;
const MEASURED_FOR: Duration = Duration::from_millis(600);

/// The time of a profiled call divided by that of the unprofiled call just before it. A machine's speed
/// drifts by more than the overhead, so two separate benchmarks could not show the overhead.
struct Ratio;

pub fn check(workloads: &[Workload], backend: Backend) -> Outcome {
    let idle_call_ns = estimate(WallTime, "idle call", |b| b.iter(internals::pass_idle_call))?;
    let mut idle_hook_ns = Vec::new();
    for pass in internals::IDLE_HOOKS {
        idle_hook_ns.push(estimate(WallTime, "idle hooks", |b| b.iter(|| pass(100)))? / 100.0);
    }
    for workload in workloads {
        for direction in [Direction::Decode, Direction::Encode] {
            let label = format!("{} {direction:?} on {backend:?}", workload.name);
            let setup = Setup { direction, backend, threads: 0, images: 1, profile: true };
            let mut call = workload.call(setup)?;
            let mut plain_us = Vec::new();
            let ratio = estimate(Ratio, &label, |bencher| {
                bencher.iter_custom(|pairs| {
                    let pair = |_| {
                        let off = microseconds(&mut *call, false);
                        plain_us.push(off);
                        microseconds(&mut *call, true) / off
                    };
                    // A mean of ratios would count the machine's noise as overhead.
                    median((0..pairs).map(pair)) * pairs as f64
                });
            })?;
            let (plain_us, launches) = (median(plain_us), call.report()?.launches.len());
            let cost_us = (ratio - 1.0) * plain_us;
            let tolerated_us = (TOLERATED_SHARE * plain_us).max(TOLERATED_US);
            claim(
                cost_us <= tolerated_us,
                format_args!(
                    "{label}, profiling on: {plain_us:.0}{cost_us:+.1} µs ({:+.1}%), \
                     {launches} launches and copies",
                    100.0 * (ratio - 1.0)
                ),
            );

            // The cost with profiling off is estimated on one thread, so that every hook is counted and
            // each adds to the wall time.
            let mut alone = workload.call(Setup { threads: 1, ..setup })?;
            let before = internals::hooks_passed();
            alone.run()?;
            let passed = Vec::from_iter(
                internals::hooks_passed().iter().zip(before).map(|(now, then)| now - then),
            );
            let hook_ns: f64 =
                passed.iter().zip(&idle_hook_ns).map(|(&count, ns)| count as f64 * ns).sum();
            let hooks: u64 = passed.iter().sum();
            let share = (idle_call_ns + hook_ns) / (1e3 * microseconds(&mut *alone, false));
            claim(
                hooks > 0 && share <= MEASURABLE_SHARE,
                format_args!("{label}, profiling off: {hooks} hooks, {:.3}%", 100.0 * share),
            );
        }
    }
    Ok(())
}

/// Makes two calls and times the second. Each call drops the previous call's report, so the timed call
/// then pays for a report of its own kind.
fn microseconds(call: &mut dyn Call, profiled: bool) -> f64 {
    internals::suspend_profiling(!profiled);
    let [_, elapsed] = [(); 2].map(|()| {
        let start = Instant::now();
        call.run().expect("it succeeded while warming up");
        start.elapsed()
    });
    internals::suspend_profiling(false);
    elapsed.as_secs_f64() * 1e6
}

/// Criterion's median of one benchmark.
fn estimate<M: Measurement>(
    measurement: M,
    name: &str,
    routine: impl FnMut(&mut Bencher<M>),
) -> Outcome<f64> {
    let folder = tempfile::tempdir()?;
    let mut criterion = Criterion::default()
        .with_measurement(measurement)
        .output_directory(folder.path())
        .warm_up_time(MEASURED_FOR / 8)
        .measurement_time(MEASURED_FOR)
        .sample_size(20)
        .nresamples(2000);
    let mut group = criterion.benchmark_group("overhead");
    group.sampling_mode(SamplingMode::Flat).bench_function(name, routine);
    group.finish();
    let estimates =
        std::fs::read(folder.path().join(format!("overhead/{name}/new/estimates.json")))?;
    let estimates: serde_json::Value = serde_json::from_slice(&estimates)?;
    Ok(estimates["median"]["point_estimate"].as_f64().ok_or("criterion gave no median")?)
}

impl Measurement for Ratio {
    type Intermediate = ();
    type Value = f64;

    fn start(&self) {}

    fn end(&self, (): ()) -> f64 {
        unreachable!("ratios come from `iter_custom`")
    }

    fn add(&self, first: &f64, second: &f64) -> f64 {
        first + second
    }

    fn zero(&self) -> f64 {
        0.0
    }

    fn to_f64(&self, value: &f64) -> f64 {
        *value
    }

    fn formatter(&self) -> &dyn ValueFormatter {
        self
    }
}

impl ValueFormatter for Ratio {
    fn scale_values(&self, _: f64, _: &mut [f64]) -> &'static str {
        "×"
    }

    fn scale_throughputs(&self, _: f64, _: &Throughput, _: &mut [f64]) -> &'static str {
        "×"
    }

    fn scale_for_machines(&self, _: &mut [f64]) -> &'static str {
        "×"
    }
}
