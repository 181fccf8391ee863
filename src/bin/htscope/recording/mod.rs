//! The `record` and `report` commands, which analyse what other programs have done with htscope.

mod coverage;
mod digest;
pub mod format;
mod labels;
mod line;
pub mod program;
pub mod relay;
mod source;
pub mod suspects;
mod tally;
mod trace;
pub mod view;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use clap::Args;
use htscope::Error;

use super::profiling::saving::{Saving, as_json};
use super::{Failure, console};
use crate::document::figures::and_more;
use crate::document::{Document, page, text};
use digest::Digest;
use source::Saved;

#[derive(Args)]
pub struct RecordArguments {
    #[command(flatten)]
    outputs: Outputs,
    /// The program and its arguments, after --
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Args)]
pub struct ReportArguments {
    /// Logs with the rows of J2K_PROFILE_STAGES, traces, or saved profiles; - is standard input
    #[arg(required = true, value_name = "LOG|TRACE|PROFILE")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Args)]
struct Outputs {
    /// Save a page that needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Save the figures
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl Outputs {
    fn check(&self, inputs: &[PathBuf]) -> Result<Saving, Failure> {
        Saving::new(&[&self.html, &self.json], inputs)
    }

    fn save(&self, saving: &Saving, document: &Document, json: String) -> Result<(), Failure> {
        document.warnings.iter().for_each(console::general_warning);
        saving.save(&self.json, || json)?;
        saving.save(&self.html, || page::render(document))
    }
}

pub fn record(arguments: &RecordArguments) -> Result<(), Failure> {
    let words = Vec::from_iter(arguments.command.iter().map(PathBuf::from));
    // Any word of the command may name a file that the program needs, so no output may replace one.
    let saving = arguments.outputs.check(&words)?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let title = format!("Recording of {}", title_of(&words));
    let mut report = program::record(command, title, Some(relay::Relay::start()?))?;
    if report.groups.is_empty() && report.jobs.is_empty() && report.failures.is_empty() {
        let warning = "the program made no call to htscope, or its htscope is older than this one";
        report.warnings.push(warning.into());
    }
    let document = report.document();
    // The report goes to stderr, since stdout belongs to the program. If that fails, there is nowhere to
    // say so.
    let _ = std::io::stderr().write_all(format!("\n{}", text::render(&document)).as_bytes());
    let saved = arguments.outputs.save(&saving, &document, as_json(&report));
    match (report.program.map_or(0, |program| program.status), saved) {
        (0, saved) => saved,
        (status, saved) => {
            if let Err(Failure::Error(error)) = saved {
                console::error(error.worded(crate::flags::running()));
            }
            Err(Failure::OfProgram(status))
        }
    }
}

/// The start of a command line.
fn title_of(words: &[PathBuf]) -> String {
    const MOST_CHARACTERS: usize = 80;
    let line = Vec::from_iter(words.iter().map(|word| word.to_string_lossy())).join(" ");
    match line.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

pub fn report(ReportArguments { inputs, outputs }: &ReportArguments) -> Result<(), Failure> {
    let (saving, several) = (outputs.check(inputs)?, inputs.len() > 1);
    let show = |document: Document, json| {
        console::print(&text::render(&document))?;
        outputs.save(&saving, &document, json)
    };
    let (mut digest, mut has_failed) = (Digest::default(), false);
    for path in inputs {
        let error = match source::read(path, &mut digest, several) {
            Ok(Some(Saved::Profile(it))) if !several => return show(it.document(), as_json(&it)),
            Ok(Some(Saved::Report(it))) if !several => return show(it.document(), as_json(&it)),
            Ok(Some(Saved::Profile(profile))) => {
                source::add_profile(&profile, &mut digest);
                continue;
            }
            Ok(Some(Saved::Report(_))) => {
                Error::invalid("a saved report cannot be merged with other files", "name it alone")
            }
            Ok(None) if several || digest.lines() > 0 => continue,
            Ok(None) => source::refusal(source::NO_LINES.into()),
            Err(error) => error,
        };
        console::file_error(path, &error);
        has_failed = true;
    }
    if digest.lines() > 0 {
        let title = format!("Report on {}", and_more(&inputs[0].to_string_lossy(), inputs.len()));
        let report = digest.finish(title, None);
        show(report.document(), as_json(&report))?;
    } else if !has_failed {
        return Err(source::refusal("no file has a line of the profiler".into()).into());
    }
    if has_failed { Err(Failure::Reported) } else { Ok(()) }
}
