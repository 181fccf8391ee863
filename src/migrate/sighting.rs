//! Decides what to do with a file, from its type and its first bytes.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use super::outcome::{MigratedFile, MigrationOutcome, without_output};
use super::task::Task;
use super::trees::{Trees, disk_error};
use crate::container::{self, ContainerKind, Meta};
use crate::error::{Error, Result, Warning, WarningKind};
use crate::io::FileOptions;
use crate::profile::Label;

const DICOMDIR: &str =
    "a DICOMDIR would name the old transfer syntaxes; make a new one, as dcmgpdir does";

pub enum Sighting<'a> {
    Settled(MigratedFile),
    Open(Box<Task<'a>>),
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

pub fn look_at<'a>(trees: &'a Trees, name: &'a Path, is_progressive: bool) -> Result<Sighting<'a>> {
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
        // The walk also yields links that it has not followed, and folders that it could not list or
        // prepare.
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
    // A progressive run does not accept a `.201` output from an earlier run as done.
    let falls_short = |output: &Path| {
        let start = is_progressive.then(|| start_of(&trees.target.join(output))).transpose()?;
        let meta = start.and_then(|start| Meta::read(&start)?.ok());
        Result::Ok(meta.is_some_and(|it| it.is_plain_lossless_ht()))
    };
    if let Some((output, target_bytes)) = outputs.next()
        && !falls_short(&output)?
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

/// Recreates a link that is dangling or circular.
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
