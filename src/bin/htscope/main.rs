//! The `htscope` command. It is a crate of its own, so it sees only the library's public API.

#![deny(unsafe_code)]

mod allocator;
mod analysis;
mod arguments;
mod capture;
mod console;
mod decode;
mod describe;
mod document;
mod encode;
mod files;
mod flags;
mod inputs;
mod job;
mod memory;
mod migrate;
mod outlets;
mod outputs;
mod pipeline;
mod process_status;
mod profiling;
mod recording;
mod remote;
mod sequence;
mod threads;
mod transcode;
mod vulkan;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use htscope::{Error, JobStage};

use arguments::{Arguments, Command};
use job::JOB;

/// Why a command did not succeed.
enum Failure {
    /// Wrong usage, found before any work was done.
    Usage(String),
    Error(Error),
    /// The errors have been printed, file by file.
    Reported,
    /// Nothing failed, but a warning has said that an image is incomplete.
    Partial,
    /// `compare` has said what became slower.
    Regression,
    /// The program that `record` ran has ended with this status.
    OfProgram(u8),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "htscope", &mut script);
    Ok(console::print(&String::from_utf8_lossy(&script))?)
}

/// Parses the command line, sets the flags that messages may advise, and names the job. Wrong usage ends
/// the process.
fn parse_arguments() -> Arguments {
    let mut description = Arguments::command();
    let matches = description.get_matches_mut();
    flags::Flags::of(&description, &matches).make_running();
    // Two commands print no job line: `completions`, which a shell runs as it starts, and `record`,
    // which passes on another program's lines.
    if let Some(command) =
        matches.subcommand_name().filter(|it| !["completions", "record"].contains(it))
    {
        vulkan::leave_out_the_desktops_choice_of_gpu();
        job::name(command);
        files::flush_profile_on_signals();
    }
    Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn main() -> ExitCode {
    let setting_up = JOB.enter(JobStage::Start, None);
    if htscope::memory_under_caps().is_some() {
        allocator::share_one_arena();
    }
    allocator::keep_small_blocks();
    let Arguments { command, common } = parse_arguments();
    drop(setting_up);
    let _at_work = JOB.enter(JobStage::Other, None);
    let outcome = match command {
        Command::Info { file, json } => describe::info(&file, json, &common),
        Command::Completions { shell } => completions(shell),
        Command::Devices => describe::devices(),
        Command::Profile(arguments) => profiling::profile(&arguments, &common),
        Command::Record(arguments) => recording::record(&arguments),
        Command::Report(arguments) => recording::report(&arguments),
        Command::Compare(arguments) => profiling::compare(&arguments),
        Command::Tune(arguments) => profiling::tune(&arguments, &common),
        Command::Decode(arguments) => decode::run(&arguments, &common),
        Command::Transcode(arguments) => transcode::run(&arguments, &common),
        Command::Migrate(arguments) => migrate::run(&arguments, &common),
        Command::Encode(arguments) => encode::run(&arguments, &common),
    };
    memory::warn_if_over(common.max_memory);
    let status = match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure::Reported) => ExitCode::FAILURE,
        Err(Failure::Partial) => ExitCode::from(3),
        Err(Failure::Regression) => ExitCode::from(4),
        Err(Failure::OfProgram(status)) => ExitCode::from(status),
        Err(Failure::Error(error)) => {
            console::error(error.worded(flags::running()));
            ExitCode::FAILURE
        }
        Err(Failure::Usage(message)) => {
            console::error(message);
            ExitCode::from(2)
        }
    };
    job::finish();
    status
}
