//! Takes the files of a tree to its mirror: reads them, has them re-coded, and writes or copies them.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::trees::{Trees, disk_error, unfinished_in};
use super::{Input, Migrator, Recoded};
use crate::codec::{BatchLimits, Source};
use crate::container::{self, ContainerKind, Meta};
use crate::engine::Request;
use crate::error::{Error, ErrorKind, Result, Setting, Warning, WarningKind};
use crate::io::{ByRange, FileOptions};
use crate::profile::{JobProfile, JobStage, Label};

/// A file is held, and so are its frames, and its output three times over.
const COPIES_OF_FILE: u64 = 5;
/// The files of a batch take at most this together.
const MOST_BYTES: u64 = 64 << 20;
const MOST_FILES: Option<NonZeroUsize> = NonZeroUsize::new(1024);
const DICOMDIR: &str =
    "a DICOMDIR would name the old transfer syntaxes; make a new one, as dcmgpdir does";

/// What became of one file of a tree.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MigratedFile {
    /// Its path within the source.
    pub source: PathBuf,
    /// Its output's path within the target, if it has one.
    pub target: Option<PathBuf>,
    /// What was done, or why it failed.
    pub outcome: Result<MigrationOutcome>,
    /// Why an image was copied or a file left out, and what an output lacks.
    pub warnings: Vec<Warning>,
    /// Its length.
    pub source_bytes: u64,
    /// Its output's.
    pub target_bytes: u64,
}

/// What a [`Migrator`] did with a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum MigrationOutcome {
    /// Its code-blocks were re-coded.
    Transcoded,
    /// Its pixels were encoded without loss.
    Encoded,
    /// It is no image, or cannot be coded exactly.
    Copied,
    /// An earlier run has made its output.
    Present,
    /// It is a DICOMDIR, or no regular file.
    LeftOut,
}

impl MigrationOutcome {
    /// In snake case, as reports have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Transcoded => "transcoded",
            Self::Encoded => "encoded",
            Self::Copied => "copied",
            Self::Present => "present",
            Self::LeftOut => "left_out",
        }
    }
}

/// A regular file that has no output yet, or one that is not known to be its own.
struct Task<'a> {
    trees: &'a Trees,
    name: &'a Path,
    label: Label,
    metadata: Metadata,
    /// `None` if it cannot be an image.
    kind: Option<ContainerKind>,
    /// Why an image is to be copied, if its start shows that.
    refusal: Option<Error>,
}

enum Sighting<'a> {
    Settled(MigratedFile),
    Open(Box<Task<'a>>),
}

/// An output that is whole, but has no name yet.
struct Written {
    file: NamedTempFile,
    outcome: MigrationOutcome,
    warnings: Vec<Warning>,
}

impl Migrator {
    /// Migrates these of the [`Trees::files`], and gives what became of each, in their order. Some
    /// hundred make a good call, which keeps within the memory budget however large they are.
    ///
    /// What is no image is copied. An output has its source's permissions and time, and gets its name
    /// only once it is whole and on the disk. No file is ever replaced: one with its source's time is
    /// taken to be from an earlier run, and any other has to have the very bytes that would be written.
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
        let output = open(file.path())?;
        self.compare_in_bands(
            Request::from(&source).label(&task.label),
            Request::from(&output).label(&task.label),
        )?;
        Ok(Written { file, outcome: MigrationOutcome::Transcoded, warnings })
    }
}

fn without_output(
    name: &Path,
    source_bytes: u64,
    outcome: Result<MigrationOutcome>,
) -> MigratedFile {
    MigratedFile {
        source: name.into(),
        target: None,
        outcome,
        warnings: Vec::new(),
        source_bytes,
        target_bytes: 0,
    }
}

fn left_out<'a>(name: &Path, source_bytes: u64, why: &'static str) -> Sighting<'a> {
    let warnings = vec![Warning::new(WarningKind::Dropped, ("left out: ", why))];
    Sighting::Settled(MigratedFile {
        warnings,
        ..without_output(name, source_bytes, Ok(MigrationOutcome::LeftOut))
    })
}

fn start_of(path: &Path) -> Result<Vec<u8>> {
    FileOptions::default()
        .only_if(|_| false)
        .read(path)
        .map_err(|error| disk_error("read", path, &error))
}

fn look_at<'a>(trees: &'a Trees, name: &'a Path, is_progressive: bool) -> Result<Sighting<'a>> {
    if !name.components().all(|part| matches!(part, std::path::Component::Normal(_))) {
        return Err(Error::invalid(
            "the path does not stay within the tree",
            "give the paths that the trees list",
        ));
    }
    let source = trees.source.join(name);
    let metadata = match source.metadata() {
        Ok(metadata) if metadata.is_file() => metadata,
        Ok(metadata) if !metadata.is_dir() => {
            return Ok(left_out(name, 0, "it is a pipe, a socket or a device"));
        }
        // The walk gives a link that it has not followed, and a folder that has failed.
        Ok(_) if source.is_symlink() && trees.touches_target(&source) => {
            return Ok(left_out(
                name,
                0,
                "it is a link to the target, or to a folder that holds it",
            ));
        }
        Err(error) if !source.is_symlink() => return Err(disk_error("read", &source, &error)),
        Ok(_) if !source.is_symlink() || fs::read_dir(&source).is_err() => {
            trees.prepare(name)?;
            let why = fs::read_dir(&source).err().unwrap_or(io::ErrorKind::Interrupted.into());
            return Err(disk_error("list the folder", &source, &why));
        }
        _ => return copy_link(trees, name).map(Sighting::Settled),
    };
    let mut outputs = [trees.name_as_jph(name), name.into()].into_iter().filter_map(|output| {
        let found = trees.target.join(&output).metadata().ok().filter(Metadata::is_file)?;
        (found.modified().ok()? == metadata.modified().ok()?).then_some((output, found.len()))
    });
    if let Some((output, target_bytes)) = outputs.next()
        // An earlier run without the progressive syntax has not done what this one is asked to.
        && !(is_progressive && Meta::read(&start_of(&trees.target.join(&output))?).is_some_and(|it| it.is_ok_and(|it| it.is_plain_lossless_ht())))
    {
        let present = without_output(name, metadata.len(), Ok(MigrationOutcome::Present));
        return Ok(Sighting::Settled(MigratedFile {
            target: Some(output),
            target_bytes,
            ..present
        }));
    }
    let start = start_of(&source)?;
    let signed_as = container::kind_by_signature(&start);
    let meta =
        Meta::read(&start).filter(|_| matches!(signed_as, None | Some(ContainerKind::Dicom)));
    let (kind, meta) =
        (signed_as.or(meta.as_ref().map(|_| ContainerKind::Dicom)), meta.and_then(Result::ok));
    if meta.as_ref().is_some_and(|it| it.is_directory) {
        return Ok(left_out(name, metadata.len(), DICOMDIR));
    }
    let is_named_as_image = || {
        name.extension().is_some_and(|it| {
            ["dcm", "jp2", "jph", "j2k", "j2c"].iter().any(|known| it.eq_ignore_ascii_case(known))
        })
    };
    let refusal = match meta {
        Some(meta) => meta.check_syntax().err(),
        None => (kind.is_none() && is_named_as_image()).then(|| container::not_an_image(&start)),
    };
    Ok(Sighting::Open(Box::new(Task {
        trees,
        name,
        label: Label::new(&source),
        metadata,
        kind,
        refusal,
    })))
}

/// For one that leads nowhere, or round in a circle.
fn copy_link(trees: &Trees, name: &Path) -> Result<MigratedFile> {
    let (source, target) = (trees.source.join(name), trees.target.join(name));
    trees.target_folder(name.parent().unwrap_or(name))?;
    let link = fs::read_link(&source).map_err(|error| disk_error("read", &source, &error))?;
    let outcome = if fs::read_link(&target).is_ok_and(|it| it == link) {
        MigrationOutcome::Present
    } else {
        #[cfg(unix)]
        let made = std::os::unix::fs::symlink(link, &target);
        #[cfg(not(unix))]
        let made = Err(io::Error::other("the link cannot be followed"));
        made.map(|()| MigrationOutcome::Copied)
            .map_err(|error| disk_error("write", &target, &error))?
    };
    let warnings = vec![Warning::new(
        WarningKind::Unchanged,
        "a link that cannot be followed is kept as a link",
    )];
    Ok(MigratedFile { target: Some(name.into()), warnings, ..without_output(name, 0, Ok(outcome)) })
}

impl Task<'_> {
    fn is_to_recode(&self) -> bool {
        self.kind.is_some() && self.refusal.is_none()
    }

    fn source(&self) -> PathBuf {
        self.trees.source.join(self.name)
    }

    fn unwritable(&self, error: io::Error) -> Error {
        disk_error("write", &self.trees.target.join(self.name), &error)
    }

    fn read(&self, most_bytes: u64) -> Result<Vec<u8>> {
        if self.metadata.len() > most_bytes {
            let cause = format!(
                "the file needs a memory budget of {} bytes",
                self.metadata.len().saturating_mul(COPIES_OF_FILE)
            );
            return Err(Error::new(ErrorKind::Limit, cause, ("raise ", Setting::MaxMemory)));
        }
        FileOptions::default()
            .max_memory(most_bytes)
            .read(self.source())
            .map_err(|error| disk_error("read", &self.source(), &error))
    }

    fn begin(&self) -> Result<NamedTempFile> {
        let folder = self.trees.target_folder(self.name.parent().unwrap_or(self.name))?;
        unfinished_in(&folder).map_err(|error| self.unwritable(error))
    }

    fn write(&self, Recoded { file: output, outcome }: &Recoded) -> Result<Written> {
        let mut file = self.begin()?;
        file.write_all(&output.bytes).map_err(|error| self.unwritable(error))?;
        Ok(Written { file, outcome: *outcome, warnings: output.warnings.clone() })
    }

    fn copy(&self, go_on: &dyn Fn() -> Result<()>) -> Result<Written> {
        let (mut file, unreadable) =
            (self.begin()?, |error| disk_error("read", &self.source(), &error));
        let mut source =
            BufReader::with_capacity(1 << 20, File::open(self.source()).map_err(unreadable)?);
        while let piece @ [_, ..] = source.fill_buf().map_err(unreadable)? {
            go_on()?;
            file.write_all(piece).map_err(|error| self.unwritable(error))?;
            let length = piece.len();
            source.consume(length);
        }
        Ok(Written { file, outcome: MigrationOutcome::Copied, warnings: Vec::new() })
    }

    /// Copies a sound file that cannot be re-coded. Any other error stands.
    fn copy_instead(&self, error: Error, go_on: &dyn Fn() -> Result<()>) -> Result<Written> {
        if !matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::UnknownFormat) {
            return Err(error);
        }
        let warnings =
            vec![Warning::new(WarningKind::Unchanged, ("copied as it is: ", error.cause()))];
        Ok(Written { warnings, ..self.copy(go_on)? })
    }

    fn publish(&self, Written { file, mut outcome, warnings }: Written) -> Result<MigratedFile> {
        let becomes_jph =
            outcome == MigrationOutcome::Transcoded && self.kind == Some(ContainerKind::Jph);
        let name = if becomes_jph { self.trees.name_as_jph(self.name) } else { self.name.into() };
        let target = self.trees.target.join(&name);
        let target_bytes = file.as_file().metadata().map_err(|error| self.unwritable(error))?.len();
        if target.symlink_metadata().is_err() {
            // Not every file system keeps these. Without the time, a later run compares the bytes.
            let _ = self.metadata.modified().and_then(|time| file.as_file().set_modified(time));
            let _ = file.as_file().set_permissions(without_special_bits(&self.metadata));
            // Otherwise a power cut could leave the name on an empty file, which a later run would skip.
            file.as_file()
                .sync_all()
                .and_then(|()| Ok(file.persist(&target).map(drop)?))
                .map_err(|error| self.unwritable(error))?;
        } else if target.is_file()
            && have_same_bytes(file.path(), &target)
                .map_err(|error| disk_error("read", &target, &error))?
        {
            outcome = MigrationOutcome::Present;
        } else {
            let cause = format!("{} exists, and is not what this file becomes", target.display());
            return Err(Error::new(ErrorKind::Io, cause, "remove it, or choose another target"));
        }
        Ok(MigratedFile {
            target: Some(name),
            warnings,
            target_bytes,
            ..without_output(self.name, self.metadata.len(), Ok(outcome))
        })
    }

    fn conclude(&self, outcome: Result<MigratedFile>, job: &JobProfile) -> MigratedFile {
        let file = outcome
            .unwrap_or_else(|error| without_output(self.name, self.metadata.len(), Err(error)));
        job.count_bytes(file.source_bytes, file.target_bytes);
        file
    }
}

/// The copy has another owner, for whom it must not run as a set-user-ID program.
fn without_special_bits(metadata: &Metadata) -> fs::Permissions {
    #[cfg(unix)]
    return std::os::unix::fs::PermissionsExt::from_mode(
        std::os::unix::fs::MetadataExt::mode(metadata) & 0o777,
    );
    #[cfg(not(unix))]
    metadata.permissions()
}

fn have_same_bytes(first: &Path, second: &Path) -> io::Result<bool> {
    let [mut first, mut second] =
        [File::open(first)?, File::open(second)?].map(|it| BufReader::with_capacity(1 << 18, it));
    loop {
        let (own, other) = (first.fill_buf()?, second.fill_buf()?);
        let length = own.len().min(other.len());
        if length == 0 || own[..length] != other[..length] {
            return Ok(own.is_empty() && other.is_empty());
        }
        first.consume(length);
        second.consume(length);
    }
}
