//! The profile of the command as a whole, which ends in the `j2k_profile_job` line.

use std::sync::{LazyLock, OnceLock};
use std::time::Instant;

use htscope::{JobProfile, JobStage, Label, Result};

pub static JOB: LazyLock<JobProfile> = LazyLock::new(JobProfile::start_for_process);
static COMMAND: OnceLock<String> = OnceLock::new();

/// A command that is never named has no line.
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

/// A step of one image outside the codec. If it fails, the profile is told.
pub fn step<T>(stage: JobStage, label: &Label, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _span = JOB.enter(stage, Some(label));
    shared_step([label], work)
}

/// A step that these images have in common, in whichever stage the thread is.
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

/// Drops what the command has set up. Releasing a GPU or much memory takes a while.
pub fn close_down<T>(equipment: T) {
    JOB.during(JobStage::Start, || drop(equipment));
}
