//! All that the command line prints.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use htscope::{Error, Result};
use indicatif::{ProgressBar, ProgressStyle};

use super::{Failure, flags, remote};
use crate::files::{Notice, io_error};
use crate::job::JOB;

/// Whether a character could move the cursor or reorder the text of a terminal.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Makes text from a file or its name safe to print on one line.
pub fn escaped(text: impl Display) -> String {
    let mut line = String::new();
    for character in text.to_string().chars() {
        if is_unprintable(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// Makes JSON safe to print, and ends its last line.
pub fn printable_json(json: &str) -> String {
    // JSON itself escapes only the ASCII controls.
    let mut text = String::new();
    for character in json.chars().chain(['\n']) {
        if character != '\n' && is_unprintable(character) {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}

/// Prints to stdout. A reader that has left, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(io_error("cannot write to standard output", error))
        }
        _ => Ok(()),
    }
}

pub fn error(message: impl Display) {
    say("error", message);
}

pub fn file_error(path: &Path, cause: &Error) {
    error(format_args!("{}: {}", remote::shown(path).display(), cause.worded(flags::running())));
}

pub fn warning(path: &Path, message: impl Display) {
    say("warning", format_args!("{}: {message}", remote::shown(path).display()));
}

pub fn general_warning(message: impl Display) {
    say("warning", message);
}

pub fn notice(message: impl Display) {
    say("notice", message);
}

fn say(level: &str, message: impl Display) {
    // A single write, so that the line cannot mix with a profile row. If it fails, there is nowhere to
    // report that.
    let _ = io::stderr().write_all(format!("{level}: {}\n", escaped(message)).as_bytes());
}

/// Reports on each file of a run as it finishes.
pub struct Progress {
    bar: ProgressBar,
    total: usize,
    counted: &'static str,
    failed: usize,
    noticed: HashSet<Notice>,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        // The profiler writes to stderr too, and knows nothing of the bar.
        let profiling = ["J2K_PROFILE_STAGES", "J2K_CUDA_TRACE"]
            .iter()
            .any(|switch| std::env::var_os(switch).is_some_and(|value| !value.is_empty()));
        let bar = if total > 1 && !profiling {
            let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} files, {eta} left");
            // The bar is drawn only on a terminal.
            ProgressBar::new(total as u64).with_style(style.expect("the template is valid"))
        } else {
            ProgressBar::hidden()
        };
        bar.tick();
        Self { bar, total, counted: "files", failed: 0, noticed: HashSet::new() }
    }

    /// Adds one to the total, because the current file has turned out to have another frame.
    pub fn add_frame(&mut self) {
        (self.total, self.counted) = (self.total + 1, "images");
        self.bar.inc_length(1);
    }

    /// Reports a file's outcome. Each notice is printed only for the first file that has it.
    pub fn file_done(&mut self, path: &Path, outcome: Result<Vec<Notice>>) {
        match outcome {
            Ok(notices) => {
                for text in notices.into_iter().filter(|text| self.noticed.insert(text.clone())) {
                    self.bar.suspend(|| {
                        notice(format_args!("{}: {text}", remote::shown(path).display()))
                    });
                }
            }
            Err(cause) => {
                self.failed += 1;
                JOB.count_files(0, 1);
                self.bar.suspend(|| file_error(path, &cause));
            }
        }
        self.bar.inc(1);
    }

    /// Takes the bar away while something else prints.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    pub fn finish(self) -> std::result::Result<(), Failure> {
        if self.failed > 0 && self.total > 1 {
            self.suspend(|| {
                notice(format_args!("{} of {} {} failed", self.failed, self.total, self.counted))
            });
        }
        self.finish_quietly()
    }

    /// Like [`finish`](Self::finish), for a command that prints its own count of the failures.
    pub fn finish_quietly(self) -> std::result::Result<(), Failure> {
        self.bar.finish_and_clear();
        if self.failed == 0 { Ok(()) } else { Err(Failure::Reported) }
    }
}
