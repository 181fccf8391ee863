//! Tries a remedy for each lead (a possible cause of slowness). A lead becomes a finding only if its
//! remedy clearly helped.

use htscope::{Error, Result};

use super::ceilings::has_hardware_adapter;
use super::command::Commands;
use super::format::{Cause, FailedFile, Finding, Operation, Profile, Timing, Trial};
use super::job;
use super::leads::{Lead, leads};
use super::measure::{Patience, measure};
use super::recoding::recode;
use super::statistics::{is_clearly_faster, quartiles};
use super::wording::wording_for;
use super::workload::Workload;
use crate::flags;

/// The share of the time that a remedy must save. The bar is lower for a remedy that re-codes only some
/// of the files, since that is little trouble.
const LEAST_SAVING: f64 = 0.2;
const LEAST_SAVING_OF_SOME_FILES: f64 = 0.05;

pub fn try_remedies(
    profile: &Profile,
    workload: &Workload,
    commands: &Commands,
    patience: Patience,
) -> Vec<Trial> {
    let possible = leads(profile).into_iter().filter(|lead| match lead.cause {
        Cause::CpuFallback => htscope::devices().is_ok(),
        Cause::IdleGpu => has_hardware_adapter(),
        _ => true,
    });
    let trials = possible.map(|Lead { cause, evidence, settings, of_job }| {
        let (timing, error, changes, spared) = Default::default();
        let mut trial = Trial { cause, evidence, settings, timing, error, of_job, changes, spared };
        let outcome = match of_job {
            true => time_job(profile, commands, &trial, patience).map(Some),
            false => time_runs(workload, &mut trial, patience),
        };
        trial.error = outcome.as_ref().err().map(|error| error.worded(flags::running()));
        Trial { timing: outcome.ok().flatten(), ..trial }
    });
    trials.collect()
}

fn time_job(
    profile: &Profile,
    commands: &Commands,
    trial: &Trial,
    patience: Patience,
) -> Result<Timing> {
    let job = job::try_out(commands, &trial.settings, patience)?;
    if Some(job.key("failed_count")) > profile.job.as_ref().map(|it| it.key("failed_count")) {
        return Err(Error::invalid(job.error.unwrap_or_default(), "or keep the format"));
    }
    Ok(job.timing(profile.work.images))
}

/// Times the trial, after narrowing it to the files that can be re-coded without loss. `None` if there
/// are no such files.
fn time_runs(workload: &Workload, trial: &mut Trial, patience: Patience) -> Result<Option<Timing>> {
    let recoded = recode(workload, &trial.settings)?;
    trial.changes.extend(recoded.changes);
    if !recoded.spared.is_empty() {
        let places = trial.settings.only.get_or_insert_with(|| (0..workload.files.len()).collect());
        places.retain(|place| recoded.spared.binary_search_by_key(place, |it| it.0).is_err());
        trial.spared.extend(recoded.spared.iter().map(|(place, why)| FailedFile {
            name: workload.files[*place].name(),
            error: why.worded(flags::running()),
        }));
        if places.is_empty() {
            return Ok(None);
        }
    }
    Ok(Some(measure(&recoded.workload, &trial.settings, patience)?.timing()))
}

/// The findings that the trials confirm, the largest saving first.
pub fn rank(profile: &Profile, commands: &Commands) -> Vec<Finding> {
    let trials = profile.trials.iter().flatten();
    let mut findings: Vec<_> = trials.filter_map(|it| confirm(profile, it, commands)).collect();
    // Slow parsing is only a symptom of these causes.
    let explains_parsing = |finding: &Finding| {
        use Cause::{Layers, NoIndex, TinyBlocks, TinyPrecincts, TinyTiles};
        matches!(finding.cause, TinyBlocks | TinyTiles | TinyPrecincts | Layers | NoIndex)
    };
    if findings.iter().any(explains_parsing) {
        findings.retain(|finding| finding.cause != Cause::Parsing);
    }
    findings.sort_by(|a, b| b.saving_ns().total_cmp(&a.saving_ns()));
    // If both CUDA and wgpu would help, only the faster of the two is reported.
    let mut has_named_a_gpu = false;
    findings.retain(|finding| match finding.cause {
        Cause::CpuFallback | Cause::IdleGpu => !std::mem::replace(&mut has_named_a_gpu, true),
        _ => true,
    });
    findings
}

fn confirm(profile: &Profile, trial: &Trial, commands: &Commands) -> Option<Finding> {
    let (timing, cold) = (trial.timing.as_ref()?, &profile.cold);
    let after = timing.quartiles_per_image().map(|time| time * profile.work.images as f64);
    let (before, after) = match (&profile.job, trial.cause) {
        (Some(job), _) if trial.of_job => (quartiles(&job.wall_ns), after),
        (_, Cause::StartUp) => {
            ([(cold.start_ns + cold.first_run_ns) as f64; 3], [timing.cold_ns as f64; 3])
        }
        (_, Cause::PageFaults) => ([cold.first_run_ns as f64; 3], after),
        _ => (quartiles(&profile.wall_ns), after),
    };
    let (title, remedy) = wording_for(trial.cause, profile.operation);
    let mut remedy = remedy.to_owned();
    if profile.operation == Operation::Decode && trial.settings.recodes() {
        remedy += " The samples and the metadata stay the same";
        remedy.extend(trial.changes.iter().map(|change| format!("; {change}")));
        remedy += ".";
    }
    let least =
        if trial.settings.only.is_some() { LEAST_SAVING_OF_SOME_FILES } else { LEAST_SAVING };
    is_clearly_faster(after, before, least).then(|| Finding {
        cause: trial.cause,
        title: title.into(),
        evidence: trial.evidence.clone(),
        remedy,
        command: commands.profile(&trial.settings),
        before_ns: before[1],
        after_ns: after[1],
        of_job: trial.of_job,
    })
}
