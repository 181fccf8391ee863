//! The `profile`, `compare` and `tune` commands.

mod arguments;
mod text;

use std::path::{Path, PathBuf};
use std::time::Instant;

pub use arguments::{CompareArguments, ENCODE_ONLY_GROUPS, ProfileArguments, TuneArguments};

use htscope::{Backend, Encoder, EncoderOptions, Error, ErrorKind, Remedy, Setting};

use super::arguments::Common;
use super::encode::{PICTURES, Source, members};
use super::inputs::{self, InputKind};
use super::outputs::check_distinct;
use super::{Failure, console, flags};
use crate::analysis::compare::Comparison;
use crate::analysis::format::Profile;
use crate::analysis::{self, InputFile, Patience, Workload, page, stored};
use crate::files::{ProtectedFiles, write_bytes};

const PROFILES: InputKind = InputKind { name: "JSON", extensions: &[], has_signature: |_| true };
const MAX_PROFILE_BYTES: u64 = 256 << 20;

pub fn profile(arguments: &ProfileArguments, common: &Common) -> Result<(), Failure> {
    let ProfileArguments { json, html, trace, .. } = arguments;
    let outputs = checked_outputs(&[json, html, trace])?;
    let encoding = arguments.encode.then(|| arguments.layout.apply(EncoderOptions::default()));
    if let Some(options) = &encoding {
        let options = arguments.rate.apply(options.clone()).backend(Backend::Cpu);
        Encoder::new(options).map_err(|error| Failure::Usage(error.worded(flags::running())))?;
    }
    let (workload, protected) = load(&arguments.inputs, &outputs, encoding, common.max_memory)?;
    let runs = arguments.runs.map(|runs| runs as usize);
    let patience = Patience { runs, time_limit: arguments.time_limit };
    let (profile, mut events) = analysis::profile(
        &workload,
        &arguments.settings(common),
        patience,
        !arguments.no_findings,
    )?;

    console::print(&text::profile(&profile))?;
    profile.warnings().into_iter().for_each(console::general_warning);
    events["otherData"] = serde_json::json!({ "inputs": profile.inputs });
    save(json, &protected, || as_json(&profile))?;
    save(html, &protected, || page::render(&profile, |text| console::escaped(text)))?;
    save(trace, &protected, || as_json(&events))
}

pub fn compare(arguments: &CompareArguments) -> Result<(), Failure> {
    let read = |path: &Path| {
        let profile = read_profile(path)
            .and_then(|bytes| stored::read(&bytes))
            .and_then(|profile| can_be_judged(profile, arguments.fail_above.is_some()));
        profile.map_err(|error| report(path, &error))
    };
    let comparison = Comparison::new(&read(&arguments.old)?, &read(&arguments.new)?);
    console::print(&text::comparison(&comparison, arguments.fail_above))?;
    comparison.warnings.iter().for_each(console::general_warning);
    match arguments.fail_above.and_then(|percent| comparison.regression(percent)) {
        Some(_) => Err(Failure::Regression),
        None => Ok(()),
    }
}

/// Its size limit is not the memory budget, so the usual remedy would not help.
fn read_profile(path: &Path) -> Result<Vec<u8>, Error> {
    inputs::read(path, &PROFILES, MAX_PROFILE_BYTES).map_err(|error| match error.kind() {
        ErrorKind::Limit => {
            stored::refusal(format!("no profile has over {MAX_PROFILE_BYTES} bytes"))
        }
        _ => error,
    })
}

/// A gate that could never close would pass for a check.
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
    let outputs = checked_outputs(&[&arguments.json])?;
    let (workload, protected) =
        load(std::slice::from_ref(&arguments.input), &outputs, None, common.max_memory)?;
    let patience = Patience { runs: None, time_limit: arguments.time_limit };
    let settings = arguments.request.settings(common, false);
    let tuning = analysis::tune::tune(&workload, &settings, patience)?;
    console::print(&text::tuning(&tuning))?;
    save(&arguments.json, &protected, || as_json(&tuning))
}

/// Reads pictures if there are options to encode them with, and else JPEG 2000 files.
fn load(
    arguments: &[PathBuf],
    outputs: &[PathBuf],
    encoding: Option<EncoderOptions>,
    max_memory: u64,
) -> Result<(Workload, ProtectedFiles), Failure> {
    let kind = if encoding.is_some() { &PICTURES } else { &inputs::JPEG2000 };
    let paths = inputs::expand(arguments, kind)?;
    let files = Vec::from_iter(paths.iter().flat_map(|path| members(path)));
    let protected = ProtectedFiles::new(&files, outputs)?;
    outputs.iter().try_for_each(|output| protected.check_early(output))?;
    let (start, mut room) = (Instant::now(), max_memory);
    let mut read = |path: &Path| {
        let (file, bytes) = if let Some(options) = &encoding {
            let options = options.clone().max_memory(max_memory);
            let image = Source::load(path, &options, max_memory)?.unpack(max_memory)?.image;
            let bytes = image.format().byte_len();
            (InputFile::Picture(image), bytes)
        } else {
            let file = inputs::read(path, kind, max_memory)?;
            let bytes = file.len() as u64;
            (InputFile::Coded(file), bytes)
        };
        room = room.checked_sub(bytes).ok_or_else(|| {
            let cause = "the inputs so far pass the memory budget, and all must be held at once";
            let remedy = Remedy::new("name fewer files").or(("raise ", Setting::MaxMemory));
            Error::new(ErrorKind::Limit, cause, remedy)
        })?;
        Ok((path.display().to_string(), file))
    };
    let files = paths.iter().map(|path| read(path).map_err(|error| report(path, &error)));
    let workload = Workload {
        arguments: arguments.to_vec(),
        files: files.collect::<Result<_, _>>()?,
        read_time: start.elapsed(),
        encoder_options: encoding.unwrap_or_default(),
    };
    Ok((workload, protected))
}

fn report(path: &Path, error: &Error) -> Failure {
    console::file_error(path, error);
    Failure::Reported
}

/// Before the runs, which take a while.
fn checked_outputs(outputs: &[&Option<PathBuf>]) -> Result<Vec<PathBuf>, Failure> {
    let paths = Vec::from_iter(outputs.iter().copied().flatten().cloned());
    check_distinct(&paths)?;
    if let Some(path) = paths.iter().find(|path| !path.with_file_name(".").is_dir()) {
        let cause = format!("cannot write {}: there is no such folder", path.display());
        return Err(Error::new(ErrorKind::Io, cause, "check the path").into());
    }
    Ok(paths)
}

fn save(
    path: &Option<PathBuf>,
    protected: &ProtectedFiles,
    content: impl FnOnce() -> String,
) -> Result<(), Failure> {
    Ok(path.as_ref().map_or(Ok(()), |path| write_bytes(content().as_bytes(), path, protected))?)
}

fn as_json(value: &impl serde::Serialize) -> String {
    console::printable_json(&serde_json::to_string_pretty(value).expect("it is plain data"))
}
