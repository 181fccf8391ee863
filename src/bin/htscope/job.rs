//! The profile of the command as a whole, which ends in the `j2k_profile_job` line.

use std::sync::{LazyLock, OnceLock};
use std::time::Instant;

use htscope::{JobProfile, JobStage, Label, Result};

pub static JOB: LazyLock<JobProfile> = LazyLock::new(JobProfile::start_for_process);
static COMMAND: OnceLock<String> = OnceLock::new();

/// Sets the command's name for the job line. If this is never called, no job line is printed.
pub fn name(command: &str) {
    COMMAND.get_or_init(|| command.into());
}

/// Prints the summaries, and then the job's line.
pub fn finish() {
    htscope::flush_profile();
    if let Some(command) = COMMAND.get() {
        JOB.finish(command);
    }
}

/// Runs a step of one image outside the codec, and times it as `stage`. A failure is recorded in the
/// profile.
pub fn step<T>(stage: JobStage, label: &Label, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _span = JOB.enter(stage, Some(label));
    shared_step([label], work)
}

/// Runs a step that these images share, within the thread's current stage. A failure is recorded for
/// each.
pub fn shared_step<'a, T>(
    labels: impl IntoIterator<Item = &'a Label>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    work().inspect_err(|error| {
        let (command, took) = (COMMAND.get().map_or("", String::as_str), start.elapsed());
        for label in labels {
            htscope::profile_failure(command, Some(label.clone()), error.kind(), took);
        }
    })
}

/// Drops what the command has set up, and times that as start-up. Releasing a GPU or much memory takes a
/// while.
pub fn close_down<T>(equipment: T) {
    JOB.during(JobStage::Start, || drop(equipment));
}
