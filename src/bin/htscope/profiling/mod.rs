//! The `profile`, `compare` and `tune` commands.

mod arguments;
mod loading;
pub mod saving;
mod text;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use arguments::{CompareArguments, ENCODE_ONLY_GROUPS, ProfileArguments, TuneArguments};

use htscope::{Backend, ContainerKind, Encoder, EncoderOptions, Error, ErrorKind, Transcoder};

use super::arguments::Common;
use super::encode::{LayoutFlags, RateFlags, members};
use super::inputs::{self, InputKind};
use super::outputs::{Destination, OutputFormat, check_distinct};
use super::{Failure, console, flags};
use crate::analysis::command::Invocation;
use crate::analysis::compare::{Comparison, Verdict};
use crate::analysis::format::{Operation, Profile};
use crate::analysis::{self, Patience, Workload, stored};
use crate::document::{self, page};
use crate::files::FileFormat;
use loading::Faults;
use saving::{Saving, as_json};

const PROFILES: InputKind = InputKind { name: "JSON", extensions: &[], has_signature: |_| true };

pub fn profile(arguments: &ProfileArguments, common: &Common) -> Result<(), Failure> {
    let ProfileArguments { json, html, trace, inputs, output, replaced_by, .. } = arguments;
    let operation = arguments.operation();
    let mut workload = empty_workload(operation, &arguments.rate, &arguments.layout)?;
    workload.invocation = Invocation {
        arguments: inputs.clone(),
        listed: loading::list(inputs, operation, replaced_by.as_deref())?,
        output: output.clone(),
        replaced_by: replaced_by.clone(),
        ..workload.invocation
    };
    if let Some(output) = output {
        check_job(arguments, &workload, output)?;
    }
    let (saving, mut faults) = (saving_for(&[json, html, trace], &workload)?, Faults::default());
    loading::load(&mut workload, common.max_memory, &mut faults)?;

    let runs = arguments.runs.map(|runs| runs as usize);
    let patience = Patience { runs, time_limit: arguments.time_limit, hopeless_above: None };
    let (settings, try_remedies) = (arguments.settings(common), !arguments.no_findings);
    let on_fault = |path: &Path, error: &Error| faults.tell(path, error);
    let outcome = analysis::profile(workload, &settings, patience, try_remedies, on_fault)?;
    let (mut profile, mut events) = outcome.ok_or(Failure::Reported)?;
    profile.failed_files = faults.0;

    let document = profile.document();
    console::print(&document::text::render(&document))?;
    document.warnings.iter().for_each(console::general_warning);
    events["otherData"] = serde_json::json!({ "inputs": profile.inputs });
    saving.save(json, || as_json(&profile))?;
    saving.save(html, || page::render(&document))?;
    saving.save(trace, || as_json(&events))?;
    let has_job_failed = profile.job.is_some_and(|job| job.error.is_some());
    if profile.failed_files.is_empty() && !has_job_failed { Ok(()) } else { Err(Failure::Reported) }
}

/// Refuses a job that the real command would refuse, or that cannot be run several times.
fn check_job(
    arguments: &ProfileArguments,
    workload: &Workload,
    output: &Path,
) -> Result<(), Failure> {
    fn check<F: OutputFormat>(
        output: &Path,
        format: Option<&str>,
        several: bool,
    ) -> Result<(), Failure> {
        if let Some(name) = format.filter(|name| F::from_extension(name.as_ref()).is_none()) {
            let known = Vec::from_iter(F::EXTENSIONS.iter().map(|known| known.0)).join(", ");
            return Err(Failure::Usage(format!(
                "{name} is no format of this output; give one of {known}"
            )));
        }
        Destination::<F>::new(output, format, several, |_| false).map(drop)
    }
    let ProfileArguments { format, json, html, trace, .. } = arguments;
    let check = match workload.operation {
        Operation::Decode => check::<FileFormat>,
        Operation::Encode => check::<ContainerKind>,
        Operation::Transcode => check::<crate::transcode::Format>,
    };
    check(output, format.as_deref(), workload.invocation.names_several())?;
    let is_pipe = |path: &&PathBuf| path.metadata().is_ok_and(|it| !it.is_file());
    if let Some(pipe) = workload.invocation.listed.iter().find(is_pipe) {
        return Err(Failure::Usage(format!(
            "the job is repeated, and {} can be read only once; save it as a file, or run the \
             command under `htscope record`",
            pipe.display()
        )));
    }
    let saved = [json, html, trace].into_iter().flatten().cloned();
    check_distinct(&Vec::from_iter(saved.chain([output.to_owned()])))
}

pub fn compare(arguments: &CompareArguments) -> Result<(), Failure> {
    let CompareArguments { old, new, fail_above, json } = arguments;
    let saving = Saving::new(&[json], &[old.clone(), new.clone()])?;
    let read = |path: &Path| {
        let profile = read_profile(path)
            .and_then(|bytes| stored::read(&bytes))
            .and_then(|profile| can_be_judged(profile, fail_above.is_some()));
        profile.inspect_err(|error| console::file_error(path, error)).map_err(|_| Failure::Reported)
    };
    let comparison = Comparison::new(&read(old)?, &read(new)?, *fail_above);
    console::print(&text::comparison(&comparison, *fail_above))?;
    comparison.warnings.iter().for_each(console::general_warning);
    saving.save(json, || as_json(&comparison))?;
    match comparison.verdict {
        Some(Verdict::Regression { .. }) => Err(Failure::Regression),
        _ => Ok(()),
    }
}

/// Reads a saved profile. Its size limit is fixed, so the usual advice to raise the memory budget is
/// replaced.
fn read_profile(path: &Path) -> Result<Vec<u8>, Error> {
    inputs::read(path, &PROFILES, stored::MAX_BYTES).map_err(|error| match error.kind() {
        ErrorKind::Limit => {
            stored::refusal(format!("no profile has over {} bytes", stored::MAX_BYTES))
        }
        _ => error,
    })
}

/// With `--fail-above`, refuses a profile of under three runs. It has no confidence interval, so the
/// check could never fail and would give false assurance.
fn can_be_judged(profile: Profile, is_gate: bool) -> Result<Profile, Error> {
    if is_gate && profile.wall_ns.len() < 3 {
        return Err(Error::invalid(
            "under three runs give no confidence interval",
            "make it again with `htscope profile --runs 3`, or more runs",
        ));
    }
    Ok(profile)
}

pub fn tune(arguments: &TuneArguments, common: &Common) -> Result<(), Failure> {
    let TuneArguments { input, json, rate, encode, .. } = arguments;
    let deadline = Instant::now() + arguments.total_time;
    let operation = if *encode { Operation::Encode } else { Operation::Decode };
    let mut workload = empty_workload(operation, rate, &arguments.layout)?;
    workload.invocation.arguments = vec![input.clone()];
    workload.invocation.listed = loading::list(std::slice::from_ref(input), operation, None)?;
    let (saving, mut faults) = (saving_for(&[json], &workload)?, Faults::default());
    loading::load(&mut workload, common.max_memory, &mut faults)?;

    // Each attempt gets at most a tenth of the total, so that a short total still allows several
    // attempts.
    let time_limit = arguments.time_limit.min(arguments.total_time / 10);
    let patience = Patience { runs: None, time_limit, hopeless_above: None };
    let settings = arguments.request.settings(common, rate, !encode);
    let on_fault = |path: &Path, error: &Error| faults.tell(path, error);
    let tuning = analysis::tune::tune(workload, &settings, patience, deadline, on_fault)?;
    let tuning = tuning.ok_or(Failure::Reported)?;
    console::print(&text::tuning(&tuning))?;
    saving.save(json, || as_json(&tuning))?;
    if faults.0.is_empty() { Ok(()) } else { Err(Failure::Reported) }
}

/// A workload with no files yet. Flags that are invalid for every input are reported as wrong usage.
fn empty_workload(
    operation: Operation,
    rate: &RateFlags,
    layout: &LayoutFlags,
) -> Result<Workload, Failure> {
    let encoder_options = layout.apply(EncoderOptions::default());
    let (transcode_options, layout_flags) = arguments::transcode_layout(layout);
    let checked = match operation {
        Operation::Decode => Ok(()),
        Operation::Encode => {
            Encoder::new(rate.apply(encoder_options.clone()).backend(Backend::Cpu)).map(drop)
        }
        Operation::Transcode => {
            Transcoder::new(transcode_options.clone().backend(Backend::Cpu)).map(drop)
        }
    };
    checked.map_err(|error| Failure::Usage(error.worded(flags::running())))?;
    Ok(Workload {
        operation,
        invocation: Invocation { layout_flags, ..Invocation::default() },
        files: Vec::new(),
        read_time: Duration::ZERO,
        unpack_time: Duration::ZERO,
        encoder_options,
        transcode_options,
    })
}

fn saving_for(outputs: &[&Option<PathBuf>], workload: &Workload) -> Result<Saving, Failure> {
    let files = workload.invocation.listed.iter().flat_map(|path| members(path));
    Saving::new(outputs, &Vec::from_iter(files))
}
