//! Copies every profile line into the folder that `htscope record` reads. This changes neither the
//! program's own stderr nor the profile's other output to it.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::keys::{RowValue, Value};
use super::label::Label;
use super::per_process::PerProcess;
use super::switches::SWITCHES;
use super::timeline::HostThread;
use super::{row, system};

/// Shorter steps are not recorded, since writing the line would take longer than the step.
const SHORTEST_STEP: Duration = Duration::from_micros(20);

#[derive(Default)]
enum State {
    #[default]
    Unopened,
    Open(File),
    Failed,
}

/// Appends a line to the recording. `line` is called only if recording is on. The first write error is
/// printed, and ends the recording.
pub(super) fn add(line: impl FnOnce() -> String) {
    static STATE: PerProcess<State> = PerProcess::new();
    let Some(folder) = &SWITCHES.record else { return };
    let (line, mut state) = (line() + "\n", STATE.lock());
    let mut append = || {
        if let State::Unopened = *state {
            let path = folder.join(format!("{}.log", std::process::id()));
            *state = State::Open(File::options().append(true).create(true).open(path)?);
        }
        let State::Open(file) = &mut *state else { return Ok(()) };
        file.write_all(line.as_bytes())
    };
    if let Err(error) = append() {
        *state = State::Failed;
        let folder = folder.display();
        row::print(format!(
            "htscope: warning: this process is no longer recorded in {folder}: {error}"
        ));
    }
}

/// Records a stage of a job that this thread has just left.
pub(super) fn add_step(stage: &str, label: Option<&Label>, took: Duration) {
    if took < SHORTEST_STEP {
        return;
    }
    add(|| {
        let started = SystemTime::now().max(UNIX_EPOCH + took) - took;
        let thread = system::thread_id().unwrap_or_else(HostThread::current_number);
        let mut keys = vec![
            ("started", Value::Text(humantime::format_rfc3339_micros(started).to_string())),
            ("thread", Value::Text(format!("{}/{thread}", std::process::id()))),
            ("wall_total_us", Value::Integer(took.as_micros() as u64)),
        ];
        keys.extend(label.and_then(RowValue::row_value).map(|label| ("label", label)));
        row::line("j2k_profile_step", None, stage, &keys)
    });
}
