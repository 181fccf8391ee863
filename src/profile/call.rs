//! What a row says of a call beside its stages: who made it and when, and which images it had.

use std::ffi::OsStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::account::Shift;
use super::label::Label;
use super::system;
use super::timeline::HostThread;
use crate::error::ErrorKind;

pub(super) struct Call {
    started: SystemTime,
    process: u32,
    thread: u64,
    pub queued: Option<Duration>,
    /// The calling thread's shift, if that thread stays with the call until it ends.
    pub callers_shift: Option<Shift>,
    pub pixel_count: u64,
    pub label: Option<Label>,
    highest_cost: Option<u64>,
    pub failures: Vec<(Option<Label>, ErrorKind)>,
}

impl Call {
    pub fn begin() -> Self {
        Self {
            started: SystemTime::now(),
            process: std::process::id(),
            thread: system::thread_id().unwrap_or_else(HostThread::current_number),
            queued: None,
            callers_shift: None,
            pixel_count: 0,
            label: None,
            highest_cost: None,
            failures: Vec::new(),
        }
    }

    pub fn add_image(&mut self, label: Option<&OsStr>, pixel_count: u64, cost: u64) {
        self.pixel_count += pixel_count;
        if Some(cost) > self.highest_cost {
            (self.highest_cost, self.label) = (Some(cost), label.map(Label::new));
        }
    }

    pub fn started(&self) -> String {
        // A clock that has not been set can show a time before 1970, which the formatter rejects.
        humantime::format_rfc3339_micros(self.started.max(UNIX_EPOCH)).to_string()
    }

    pub fn thread(&self) -> String {
        format!("{}/{}", self.process, self.thread)
    }
}
