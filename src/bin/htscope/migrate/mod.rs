//! The `migrate` command.

mod report;

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use clap::Args;
use htscope::{Cancellation, Error, ErrorKind, JobStage, MigrationOutcome, Migrator, Trees};

use self::report::Report;
use crate::arguments::Common;
use crate::console::{self, Progress};
use crate::files::{Deferral, final_target, has_signal};
use crate::job::{JOB, close_down};
use crate::transcode::Sizes;
use crate::{Failure, allocator, flags};

/// The library cuts each call into batches that fit the budget. The progress bar moves only between
/// calls.
const FILES_PER_CALL: usize = 256;

#[derive(Args)]
pub struct MigrateArguments {
    /// The folder to read. It is never changed
    #[arg(value_name = "SOURCE_TREE")]
    source: PathBuf,
    /// The folder that is to mirror the source. A repeated run continues where the last one stopped
    #[arg(value_name = "TARGET_TREE")]
    target: PathBuf,
    /// Give lossless DICOM the progressive transfer syntax, .202
    #[arg(long)]
    progressive: bool,
    /// List each file's outcome and reason in this file: as JSON if its name ends in .json, otherwise as
    /// CSV
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

pub fn run(arguments: &MigrateArguments, common: &Common) -> Result<(), Failure> {
    let setting_up = JOB.enter(JobStage::Start, None);
    let MigrateArguments { source, target, .. } = arguments;
    check_own_files(arguments)?;
    let mut migrator = if arguments.progressive { Migrator::progressive } else { Migrator::new }(
        common.encoder_options(),
    )?;
    let trees = Trees::new(source, target).map_err(|error| match error.kind() {
        ErrorKind::InvalidRequest => Failure::Usage(error.worded(flags::running())),
        _ => Failure::Error(error),
    })?;
    let _lock = lock(target)?;
    let mut report = arguments.report.as_deref().map(Report::begin).transpose()?;
    allocator::return_large_blocks();
    drop(setting_up);

    let total = JOB.during(JobStage::Read, || trees.count()) as usize;
    let (mut progress, mut left) = (Progress::new(total), total);
    let (mut counts, mut sizes) =
        (BTreeMap::<Option<MigrationOutcome>, u64>::new(), Sizes::default());
    let (mut files, per_call) = (trees.files(), common.batch.map_or(FILES_PER_CALL, usize::from));
    migrator.set_cancellation(Some(Cancellation::when(has_signal)));
    while let names @ [_, ..] =
        &JOB.during(JobStage::Read, || Vec::from_iter(files.by_ref().take(per_call)))[..]
    {
        left = left.saturating_sub(names.len());
        migrator.expect_later_calls(left / per_call);
        JOB.count_files(names.len() as u64, 0);
        // A signal cancels the call, and ends the process once the unfinished outputs are gone.
        let signals = Deferral::start();
        let migrated = migrator.migrate(&trees, names);
        drop(signals);
        for file in migrated {
            *counts.entry(file.outcome.as_ref().ok().copied()).or_default() += 1;
            if file.target.is_some() {
                sizes.add(file.source_bytes, file.target_bytes);
            }
            report.as_mut().map(|report| report.add(&file)).transpose()?;
            let notices =
                file.warnings.iter().map(|warning| warning.worded(flags::running()).into());
            progress.file_done(&source.join(&file.source), file.outcome.map(|_| notices.collect()));
        }
    }
    close_down(migrator);
    report.map(Report::finish).transpose()?;
    let failed = counts.remove(&None).unwrap_or(0);
    let counts = counts.into_iter().flat_map(|(outcome, count)| {
        Some(format!("{count} {}, ", outcome?.name().replace('_', " ")))
    });
    progress.suspend(|| {
        console::notice(format_args!("{}{failed} failed", String::from_iter(counts)));
        sizes.tell();
    });
    progress.finish_quietly()
}

/// Refuses a report, trace or metrics file that lies inside the source tree, or has the name of an
/// output.
fn check_own_files(
    MigrateArguments { source, target, report, .. }: &MigrateArguments,
) -> Result<(), Failure> {
    let (Ok(source), Ok(target)) = (final_target(source), final_target(target)) else {
        return Ok(());
    };
    for path in
        report.iter().cloned().chain(htscope::profile_files().into_iter().map(|(_, path)| path))
    {
        let Ok(real) = final_target(&path) else { continue };
        let is_mirrored = |name: &Path| {
            ["", "jp2", "jpx", "jpf"].iter().any(|&it| {
                source
                    .join(if it.is_empty() { name.into() } else { name.with_extension(it) })
                    .exists()
            })
        };
        if real.starts_with(&source) || real.strip_prefix(&target).is_ok_and(is_mirrored) {
            return Err(Failure::Usage(format!(
                "{} is within the source, or has the name of an output; give another",
                path.display()
            )));
        }
    }
    Ok(())
}

/// Locks the target folder, because a second run would remove this run's unfinished files. Where a
/// folder cannot be locked, the run goes ahead without a lock.
fn lock(target: &Path) -> Result<Option<File>, Error> {
    let folder = File::open(target).ok();
    if let Some(Err(TryLockError::WouldBlock)) = folder.as_ref().map(File::try_lock) {
        let cause = format!("another migration is writing to {}", target.display());
        return Err(Error::new(ErrorKind::Io, cause, "wait for it, or end it"));
    }
    Ok(folder)
}
