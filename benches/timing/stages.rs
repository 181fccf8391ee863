//! The CPU's stages against the wall clock, and decodes for a sampling profiler to watch.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use htscope::{Backend, DecodeReport, Decoder, DecoderOptions};

use crate::calls::Workload;
use crate::{Outcome, claim, median};

const RUNS: usize = 7;
const TOLERATED_SHARE: f64 = 0.05;
const SAMPLED_FOR: Duration = Duration::from_secs(3);

fn decoder(threads: usize) -> Outcome<Decoder> {
    Ok(Decoder::new(
        DecoderOptions::default().backend(Backend::Cpu).threads(threads).profile(true),
    )?)
}

/// The microseconds that the call took as its caller sees it, and its report.
fn decode(decoder: &mut Decoder, workload: &Workload) -> Outcome<(f64, DecodeReport)> {
    let start = Instant::now();
    let image = decoder.decode(&workload.files[0])?;
    let wall_us = start.elapsed().as_secs_f64() * 1e6;
    decoder.recycle(image);
    Ok((wall_us, decoder.report().ok_or("the call has no report")?.clone()))
}

pub fn add_up(workloads: &[Workload]) -> Outcome {
    for (workload, threads) in workloads.iter().flat_map(|each| [(each, 1), (each, 16)]) {
        let mut decoder = decoder(threads)?;
        decode(&mut decoder, workload)?;
        let runs: Vec<_> =
            (0..RUNS).map(|_| decode(&mut decoder, workload)).collect::<Outcome<_>>()?;
        let wall_us = median(runs.iter().map(|run| run.0));
        let share = median(runs.iter().map(|(wall_us, report)| report.total_us as f64 / wall_us));
        claim(
            (share - 1.0).abs() <= TOLERATED_SHARE,
            format_args!(
                "{} at {threads} threads: the stages are {:.2}% of {wall_us:.0} µs",
                workload.name,
                100.0 * share
            ),
        );
    }
    Ok(())
}

/// Decodes for a while, and prints the nanoseconds that the reports give each activity.
pub fn run_for_sampling(workloads: &[Workload], threads: usize) -> Outcome {
    let (mut decoder, start) = (decoder(threads)?, Instant::now());
    let mut totals = BTreeMap::<_, u64>::new();
    while start.elapsed() < SAMPLED_FOR {
        for workload in workloads {
            for activity in decode(&mut decoder, workload)?.1.activities {
                *totals.entry(activity.name).or_default() += activity.host_ns;
            }
        }
    }
    println!("{}", serde_json::to_string(&totals)?);
    Ok(())
}
