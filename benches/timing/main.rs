//! Checks the profile's numbers against other instruments. `docs/accuracy.md` gives the method.
//!
//! Each check prints its figures, and a line that starts with `HOLDS` or `MISSES` for each claim.

mod calls;
mod cupti;
#[path = "../support/files.rs"]
mod files;
mod launches;
mod overhead;
mod refinement;
mod stages;
mod traced;

use std::path::Path;

use htscope::Backend;

use calls::Workload;
use cupti::Cupti;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "WORKLOADS cpu | cuda | cupti PROBE | nvtx PROBE | sampled THREADS | traced cpu|cuda OPERATIONS";

fn claim(holds: bool, figures: std::fmt::Arguments) {
    println!("{} {figures}", if holds { "HOLDS " } else { "MISSES" });
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let Some((folder, check)) = arguments.split_first() else {
        eprintln!("skipped: scripts/gpu-check and scripts/check-profile run this as {USAGE}");
        return Ok(());
    };
    let workloads = Workload::read_all(Path::new(folder))?;
    let uhd = &workloads[..2];
    match Vec::from_iter(check.iter().map(String::as_str))[..] {
        ["cpu"] => {
            stages::add_up(uhd)?;
            refinement::on_cpu(&uhd[0])?;
            overhead::check(&workloads, Backend::Cpu)
        }
        // In a process of its own, because CUPTI slows every submission.
        ["cuda"] => overhead::check(&workloads, Backend::Cuda),
        ["cupti", probe] => {
            let cupti = Cupti::start(probe)?;
            launches::check(&workloads, &cupti)?;
            refinement::on_gpu(&uhd[0], &cupti)
        }
        ["nvtx", probe] => launches::check_ranges(&workloads[3], &Cupti::start(probe)?),
        ["sampled", threads] => stages::run_for_sampling(uhd, threads.parse()?),
        ["traced", backend, operations] => {
            let backend = if backend == "cuda" { Backend::Cuda } else { Backend::Cpu };
            traced::run(&workloads[3].files[0], backend, operations.parse()?)
        }
        _ => Err(format!("give {USAGE}").into()),
    }
}
