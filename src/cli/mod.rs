//! The command line.

mod analysis;
mod arguments;
mod capture;
mod console;
mod decode;
mod describe;
mod encode;
pub(crate) mod flags;
mod inputs;
mod outputs;
mod pipeline;
mod transcode;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::error::Error;
use arguments::{Arguments, Command};

/// Why a command did not succeed.
enum Failure {
    /// Found before any work was done.
    Usage(String),
    Error(Error),
    /// The errors have been printed, file by file.
    Reported,
    /// Nothing failed, but a warning has said that an image is incomplete.
    Partial,
    /// `compare` has said what became slower.
    Regression,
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

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Arguments { command, common } = Arguments::parse();
    let outcome = match command {
        Command::Info { file, json } => describe::info(&file, json, &common),
        Command::Completions { shell } => completions(shell),
        Command::Devices => describe::devices(),
        Command::Profile(arguments) => analysis::profile(&arguments, &common),
        Command::Compare(arguments) => analysis::compare(&arguments),
        Command::Tune(arguments) => analysis::tune(&arguments, &common),
        Command::Decode(arguments) => decode::run(&arguments, &common),
        Command::Transcode(arguments) => transcode::run(&arguments, &common),
        Command::Encode(arguments) => encode::run(&arguments, &common),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure::Reported) => ExitCode::FAILURE,
        Err(Failure::Partial) => ExitCode::from(3),
        Err(Failure::Regression) => ExitCode::from(4),
        Err(Failure::Error(error)) => {
            console::error(error.worded(&flags::Flags));
            ExitCode::FAILURE
        }
        Err(Failure::Usage(message)) => {
            console::error(message);
            ExitCode::from(2)
        }
    }
}
