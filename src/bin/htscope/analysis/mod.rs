//! Repeated runs, findings, comparison and tuning.

mod by_range;
mod call;
mod ceilings;
pub mod command;
pub mod compare;
pub mod crowding;
mod file_costs;
mod findings;
pub mod format;
mod job;
mod leads;
mod measure;
mod recoding;
mod runner;
pub mod statistics;
pub mod stored;
mod structure;
#[cfg(test)]
mod tests;
pub mod tune;
mod unmeasured;
pub mod view;
mod wording;
mod workload;

pub use measure::Patience;
pub use workload::{Content, InputFile, Workload};

use std::collections::BTreeMap;
use std::path::Path;

use htscope::{Error, Result};

use command::Commands;
use format::{BlockTimes, FORMAT, Input, Machine, Profile, Settings, VERSION};
use measure::{Measured, try_measure};

/// Measures the workload, and returns its profile and the Chrome trace of a typical call. With
/// `try_remedies`, it also measures a remedy for each suspected cause. A file that fails is left out and
/// passed to `on_fault`. `None` if all files have failed.
pub fn profile(
    mut workload: Workload,
    settings: &Settings,
    patience: Patience,
    try_remedies: bool,
    on_fault: impl FnMut(&Path, &Error),
) -> Result<Option<(Profile, serde_json::Value)>> {
    let Some(measured) = measure_sound_files(&mut workload, settings, patience, on_fault)? else {
        return Ok(None);
    };
    let machine = Machine::of_this_process(measured.used_gpu(settings).then_some(settings));
    let inputs = workload.describe(settings)?;
    let commands = workload.commands(&inputs);
    let (_, first_call) = &measured.typical.calls[0];
    let mut profile = Profile {
        format: FORMAT.into(),
        version: VERSION,
        htscope: env!("CARGO_PKG_VERSION").into(),
        operation: workload.operation,
        job: job::measure(&commands, settings, patience)?,
        file_costs: match inputs.len() {
            1 => Vec::new(),
            _ => file_costs::measure(&workload, settings, measured.work.on_gpu, patience)?,
        },
        ceilings: ceilings::measure(settings, &machine)?,
        machine,
        settings: settings.clone(),
        inputs: inputs.clone(),
        block_costs: structure::block_costs(&workload.coded(0, settings)?, settings)?,
        timeline: first_call.timeline(),
        run_timeline: measured.typical.timeline(),
        work: measured.work,
        cold: measured.cold,
        wall_ns: measured.wall_ns,
        stages: measured.stages,
        kernels: measured.kernels,
        crowding: measured.crowding,
        trials: None,
        findings: Vec::new(),
        suspects: Vec::new(),
        failed_files: Vec::new(),
        block_times: None,
    };
    profile.block_times = map_costliest_file(&profile, &workload, patience)?;
    if try_remedies {
        let trials = findings::try_remedies(&profile, &workload, &commands, patience.for_trials());
        profile.trials = Some(trials);
        profile.findings = findings::rank(&profile, &commands);
    }
    profile.suspects = unmeasured::suspects(&profile, &commands);
    if try_remedies && let Some(suspect) = by_range::suspect(&profile, &workload, &commands) {
        // The input looked slow only because profiling downloaded the whole file.
        profile.suspects.retain(|other| other.cause != format::Cause::SlowInput);
        profile.suspects.insert(0, suspect);
    }
    Ok(Some((profile, first_call.trace())))
}

/// Measures the workload, after removing from it the files that fail.
fn measure_sound_files(
    workload: &mut Workload,
    settings: &Settings,
    patience: Patience,
    mut on_fault: impl FnMut(&Path, &Error),
) -> Result<Option<Measured>> {
    let mut first_cold = None;
    while !workload.files.is_empty() {
        let faulty = match try_measure(workload, settings, patience)? {
            Ok(mut measured) => {
                measured.cold = first_cold.unwrap_or(measured.cold);
                return Ok(Some(measured));
            }
            Err(faulty) => faulty,
        };
        // Only the very first run is cold, so its figures are kept.
        first_cold.get_or_insert(faulty.cold);
        let first_faults = BTreeMap::from_iter(faulty.faults.into_iter().rev());
        for (&file, error) in &first_faults {
            on_fault(&workload.files[file].path, error);
        }
        let mut places = 0..;
        workload.files.retain(|_| places.next().is_some_and(|it| !first_faults.contains_key(&it)));
    }
    Ok(None)
}

/// Times the code-blocks of the costliest file, for the heat map. `None` unless the operation is a
/// decode that one thread can finish soon enough.
fn map_costliest_file(
    profile: &Profile,
    workload: &Workload,
    patience: Patience,
) -> Result<Option<BlockTimes>> {
    /// Roughly the time that one thread takes per coded byte: first for Part 1 blocks, then for HT
    /// blocks.
    const NANOS_PER_BYTE: [u64; 2] = [200, 10];
    const LEAST_PATIENCE_NS: u64 = 1_000_000_000;
    let costs = profile.file_costs.iter().enumerate();
    let place = costs.max_by_key(|(_, cost)| cost.time_ns).map_or(0, |(place, _)| place);
    let Input { name, coded_bytes, frames, classic_blocks, .. } = &profile.inputs[place];
    let nanos = coded_bytes / u64::from(*frames) * NANOS_PER_BYTE[usize::from(!classic_blocks)];
    if profile.operation != format::Operation::Decode
        || nanos > measure::nanos(patience.time_limit).max(LEAST_PATIENCE_NS)
    {
        return Ok(None);
    }
    structure::block_times(name, &workload.coded(place, &profile.settings)?, &profile.settings)
}

impl Workload {
    fn commands<'a>(&'a self, inputs: &'a [Input]) -> Commands<'a> {
        let paths = self.files.iter().map(|file| file.path.clone()).collect();
        Commands { operation: self.operation, invocation: &self.invocation, inputs, paths }
    }
}
