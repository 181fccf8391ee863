//! What a migration says of each file.

use std::path::{Path, PathBuf};

use crate::error::{Result, Warning};

/// What became of one file of a tree.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MigratedFile {
    /// The file's path, relative to the source tree.
    pub source: PathBuf,
    /// The output's path relative to the target tree, if there is an output.
    pub target: Option<PathBuf>,
    /// What was done, or why it failed.
    pub outcome: Result<MigrationOutcome>,
    /// Why an image was copied or a file left out, and what an output lacks.
    pub warnings: Vec<Warning>,
    /// The length of the source file.
    pub source_bytes: u64,
    /// The length of the output.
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
    /// It was copied, because it is not an image or cannot be coded exactly.
    Copied,
    /// An earlier run has made its output.
    Present,
    /// It was skipped, because it is a DICOMDIR or not a regular file.
    LeftOut,
}

impl MigrationOutcome {
    /// The outcome's name in snake case, as it appears in reports.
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
