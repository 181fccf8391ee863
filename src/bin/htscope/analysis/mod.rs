//! Repeated runs, findings, comparison, tuning and the HTML page.

mod ceilings;
mod command;
pub mod compare;
mod findings;
pub mod format;
mod measure;
pub mod page;
mod runner;
pub mod statistics;
pub mod stored;
mod structure;
mod suspects;
#[cfg(test)]
mod tests;
pub mod tune;
pub mod view;
mod workload;

pub use measure::Patience;
pub use workload::{InputFile, Workload};

use htscope::Result;

use format::{FORMAT, Machine, Profile, Settings, VERSION};
use measure::measure;

/// Measures the workload. `try_remedies` also measures a remedy for each suspected cause.
/// The Chrome trace of a typical call comes beside the profile.
pub fn profile(
    workload: &Workload,
    settings: &Settings,
    patience: Patience,
    try_remedies: bool,
) -> Result<(Profile, serde_json::Value)> {
    let measured = measure(workload, settings, patience)?;
    let machine = Machine::of_this_process(measured.used_gpu(settings).then_some(settings.device));
    let coded = workload.coded(settings)?;
    let mut profile = Profile {
        format: FORMAT.into(),
        version: VERSION,
        htscope: env!("CARGO_PKG_VERSION").into(),
        operation: workload.operation(),
        ceilings: ceilings::measure(settings, &machine)?,
        machine,
        settings: settings.clone(),
        inputs: structure::describe_all(workload, &coded)?,
        block_costs: structure::block_costs(&coded[0], settings)?,
        timeline: measured.timeline(),
        work: measured.work,
        cold: measured.cold,
        wall_ns: measured.wall_ns,
        stages: measured.stages,
        kernels: measured.kernels,
        trials: None,
        findings: Vec::new(),
    };
    if try_remedies {
        profile.trials = Some(findings::try_remedies(&profile, workload, patience.for_trials()));
        profile.findings = findings::rank(&profile, &workload.arguments);
    }
    Ok((profile, measured.typical.trace()))
}
