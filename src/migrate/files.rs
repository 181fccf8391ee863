//! Migrates the files of a tree to its mirror, in batches.

use std::fs::File;
use std::io::BufWriter;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::outcome::{MigratedFile, MigrationOutcome, without_output};
use super::sighting::{Sighting, look_at};
use super::task::{COPIES_OF_FILE, Task, Written};
use super::trees::{Trees, disk_error};
use super::{Input, Migrator, check_nothing_unread};
use crate::codec::{BatchLimits, Source};
use crate::container::ContainerKind;
use crate::engine::Request;
use crate::error::Result;
use crate::io::ByRange;
use crate::profile::{JobProfile, JobStage};

/// The limit on the total size of a batch's files.
const MOST_BYTES: u64 = 64 << 20;
const MOST_FILES: Option<NonZeroUsize> = NonZeroUsize::new(1024);

impl Migrator {
    /// Migrates `files`, which are paths from [`Trees::files`], and returns the outcome of each in
    /// order. A few hundred files make a good call. The call keeps within the memory budget however
    /// large they are.
    ///
    /// Files that are not images are copied. An output has its source's permissions and modification
    /// time, and gets its final name only once it is complete and on the disk.
    ///
    /// No file is ever replaced. An existing output with its source's time is taken to be from an
    /// earlier run. Any other existing output has to hold exactly the bytes that would be written.
    pub fn migrate(&mut self, trees: &Trees, files: &[PathBuf]) -> Vec<MigratedFile> {
        let (is_progressive, max_memory) = (self.is_progressive, self.options.common.max_memory);
        let sightings = self.in_parallel(JobStage::Read, files, |name| {
            look_at(trees, name, is_progressive)
                .unwrap_or_else(|error| Sighting::Settled(without_output(name, 0, Err(error))))
        });
        let tasks = sightings.iter().filter_map(|sighting| match sighting {
            Sighting::Open(task) => {
                Some((&**task, if task.is_to_recode() { task.metadata.len() } else { 0 }))
            }
            Sighting::Settled(_) => None,
        });
        let limits = BatchLimits::new((max_memory / 2).min(4 * MOST_BYTES), MOST_FILES);
        let mut done = Vec::new();
        for batch in limits.group(tasks) {
            done.extend(self.run_tasks(&batch));
        }
        let mut done = done.into_iter();
        let outcome = |sighting| match sighting {
            Sighting::Settled(file) => file,
            Sighting::Open(_) => done.next().expect("each task has an outcome"),
        };
        sightings.into_iter().map(outcome).collect()
    }

    fn run_tasks(&mut self, tasks: &[&Task]) -> Vec<MigratedFile> {
        let (workers, job) = (self.decoder.workers(), JobProfile::current());
        let most_bytes = self.options.common.max_memory / COPIES_OF_FILE;
        if let [only] = tasks
            && only.is_to_recode()
            && only.kind != Some(ContainerKind::Dicom)
            && only.metadata.len() > most_bytes
        {
            let written = self
                .transcode_in_tiles(only)
                .or_else(|error| only.copy_instead(error, &|| workers.go_on()));
            return vec![only.conclude(written.and_then(|it| only.publish(it)), &job)];
        }
        let contents = self.in_parallel(JobStage::Read, tasks, |task| {
            task.is_to_recode().then(|| workers.go_on().and_then(|()| task.read(most_bytes)))
        });
        let inputs = tasks.iter().zip(&contents).filter_map(|(task, content)| {
            Some(Input { file: content.as_ref()?.as_ref().ok()?, label: &task.label })
        });
        let mut outputs = self.recode(&Vec::from_iter(inputs)).into_iter();
        let mut output = |content: Result<Vec<u8>>| {
            content.and_then(|_| outputs.next().expect("each input has a result"))
        };
        let outputs = Vec::from_iter(
            tasks.iter().zip(contents).map(|(task, content)| (task, content.map(&mut output))),
        );
        self.in_parallel(JobStage::Write, &outputs, |(task, output)| {
            let go_on = || workers.go_on();
            let written = go_on().and_then(|()| match (output, &task.refusal) {
                (Some(Ok(recoded)), _) => task.write(recoded),
                (Some(Err(error)), _) | (None, Some(error)) => {
                    task.copy_instead(error.clone(), &go_on)
                }
                (None, None) => task.copy(&go_on),
            });
            task.conclude(written.and_then(|it| task.publish(it)), &job)
        })
    }

    fn transcode_in_tiles(&mut self, task: &Task) -> Result<Written> {
        let open = |path: &Path| {
            Source::for_one_pass(ByRange::new(
                File::open(path).map_err(|it| disk_error("read", path, &it))?,
            )?)
        };
        let (source, file) = (open(&task.source())?, task.begin()?);
        let warnings =
            self.transcoder.transcode_in_tiles(&source, None, BufWriter::new(file.as_file()))?;
        check_nothing_unread(&warnings)?;
        let output = open(file.path())?;
        self.compare_in_bands(
            Request::from(&source).label(&task.label),
            Request::from(&output).label(&task.label),
        )?;
        Ok(Written { file, outcome: MigrationOutcome::Transcoded, warnings })
    }
}
