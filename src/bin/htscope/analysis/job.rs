//! Runs the command that is being profiled in child processes, and reads its `j2k_profile_job` line.

use std::io::{BufRead, BufReader, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use htscope::{Error, ErrorKind, Result};

use super::command::Commands;
use super::format::{Job, Operation, Settings, Timing};
use super::measure::Patience;
use super::statistics::quartiles;
use crate::files::{Deferral, io_error};
use crate::recording::program::record;

/// Environment variables that the children must not inherit, or they would overwrite the profile files
/// of this process.
const OWN_SWITCHES: [&str; 3] = ["J2K_PROFILE_STAGES", "J2K_CUDA_TRACE", "HTSCOPE_METRICS"];
const LEAST_RUNS: usize = 3;
const MOST_RUNS: usize = 15;

/// Times the command, which writes the output that the user named. `None` if no output was named.
pub fn measure(
    commands: &Commands,
    settings: &Settings,
    patience: Patience,
) -> Result<Option<Job>> {
    let Some(output) = &commands.invocation.output else { return Ok(None) };
    repeat(commands, settings, output, settings.format.as_deref(), patience).map(Some)
}

/// Times the command with trial settings. It writes into a hidden folder beside the output, so on the
/// same disk, and the folder is removed afterwards.
pub fn try_out(commands: &Commands, settings: &Settings, patience: Patience) -> Result<Job> {
    let (output, format) = commands.invocation.output_for(settings).expect("a job has an output");
    let _signals = Deferral::start();
    let place = if output.is_dir() { output.clone() } else { output.with_file_name(".") };
    let folder = tempfile::Builder::new().prefix(".htscope-").tempdir_in(place);
    let folder = folder.map_err(|error| io_error("cannot make a folder for the trial", error))?;
    let name = output.file_name().filter(|_| !output.is_dir()).unwrap_or_default();
    repeat(commands, settings, &folder.path().join(name), format.as_deref(), patience)
}

fn repeat(
    commands: &Commands,
    settings: &Settings,
    output: &Path,
    format: Option<&str>,
    patience: Patience,
) -> Result<Job> {
    let (start, arguments) = (Instant::now(), commands.job(settings, output, format));
    let is_enough = |count: usize| match patience.runs {
        Some(runs) => count >= runs.min(MOST_RUNS),
        None => count >= MOST_RUNS || count >= LEAST_RUNS && start.elapsed() >= patience.time_limit,
    };
    let mut runs = Vec::new();
    while !is_enough(runs.len()) {
        runs.push(run(&arguments)?);
    }
    let wall_ns = Vec::from_iter(runs.iter().map(|run| run.wall_ns[0]));
    runs.sort_by_key(|run| run.wall_ns[0]);
    let named = output.extension().filter(|_| !output.is_dir()).map(|it| it.to_string_lossy());
    let by_default = match commands.operation {
        Operation::Decode => "png",
        Operation::Encode => "jph",
        Operation::Transcode => "",
    };
    let format = format.or(named.as_deref()).unwrap_or(by_default).to_ascii_lowercase();
    Ok(Job { wall_ns, format, ..runs.swap_remove(runs.len() / 2) })
}

fn run(arguments: &[std::ffi::OsString]) -> Result<Job> {
    // An interrupt ends the child, and then this process once it has removed the recording.
    let _signals = Deferral::start();
    let failure = |error| io_error("cannot run the command itself", error);
    let mut messages = tempfile::tempfile().map_err(failure)?;
    let mut command = Command::new(std::env::current_exe().map_err(failure)?);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null());
    command.stderr(messages.try_clone().map_err(failure)?);
    for switch in OWN_SWITCHES {
        command.env_remove(switch);
    }
    let mut report = record(command, String::new(), None)?;
    messages.rewind().map_err(failure)?;
    let mut lines = BufReader::new(messages).lines().map_while(std::result::Result::ok);
    let error = lines.find_map(|line| Some(line.strip_prefix("error: ")?.to_owned()));
    let Some(job) = report.jobs.pop().filter(|job| job.sum("bytes_written") > 0) else {
        let cause = error.unwrap_or_else(|| "it was ended".into());
        let cause = format!("the command itself wrote nothing: {cause}");
        return Err(Error::new(ErrorKind::InvalidRequest, cause, "or profile without an output"));
    };
    Ok(Job {
        wall_ns: vec![(1000 * job.sum("wall_total_us")).max(1)],
        line: job.keys.into_iter().map(|(key, figures)| (key, figures.sum)).collect(),
        format: String::new(),
        timeline: report.timeline,
        error,
    })
}

impl Job {
    pub fn timing(&self, images: u64) -> Timing {
        Timing {
            images,
            file_bytes: self.key("bytes_written"),
            runs: self.wall_ns.len(),
            quartiles_ns: quartiles(&self.wall_ns),
            cold_ns: self.wall_ns[0],
        }
    }
}
