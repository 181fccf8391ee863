//! What a migration says of each file.

use std::path::{Path, PathBuf};

use crate::error::{Result, Warning};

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

pub fn without_output(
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
