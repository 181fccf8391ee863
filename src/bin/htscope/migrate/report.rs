//! The list of what became of each file, as CSV or JSON.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use htscope::{MigratedFile, Result};
use serde::Serialize;

use crate::files::{ProtectedFiles, Staged, io_error, write_file};
use crate::{console, flags};

/// The rows are collected in an unnamed temporary file, since there can be millions.
pub struct Report {
    path: PathBuf,
    protected: ProtectedFiles,
    rows: Rows,
}

enum Rows {
    Csv(Box<csv::Writer<File>>),
    /// The flag says whether a row has been written yet.
    Json(BufWriter<File>, bool),
}

#[derive(Serialize)]
struct Row {
    source: String,
    target: Option<String>,
    outcome: &'static str,
    reason: String,
    source_bytes: u64,
    target_bytes: Option<u64>,
}

fn unkept(error: io::Error) -> htscope::Error {
    io_error("cannot keep the report in a temporary file", error)
}

impl Report {
    /// Fails now if the report could not be written in the end.
    pub fn begin(path: &Path) -> Result<Self> {
        let protected = ProtectedFiles::new(&[], &[path.into()])?;
        drop(Staged::begin(path, &protected)?);
        let file = tempfile::tempfile().map_err(unkept)?;
        let rows = if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
            Rows::Json(BufWriter::new(file), false)
        } else {
            let mut rows = csv::WriterBuilder::new()
                .has_headers(false)
                .quote_style(csv::QuoteStyle::NonNumeric)
                .from_writer(file);
            rows.write_record([
                "source",
                "target",
                "outcome",
                "reason",
                "source_bytes",
                "target_bytes",
            ])
            .map_err(|it| unkept(it.into()))?;
            Rows::Csv(Box::new(rows))
        };
        Ok(Self { path: path.into(), protected, rows })
    }

    pub fn add(&mut self, file: &MigratedFile) -> Result<()> {
        // CSV paths start with `./`, since a spreadsheet could take a bare name for a formula, a number
        // or a date.
        let start = if matches!(self.rows, Rows::Csv(_)) { "./" } else { "" };
        let name = |path: &PathBuf| format!("{start}{}", path.display());
        let warnings = file.warnings.iter().map(|warning| warning.worded(flags::running()));
        let reasons = file
            .outcome
            .as_ref()
            .err()
            .map(|error| error.worded(flags::running()))
            .into_iter()
            .chain(warnings);
        let row = Row {
            source: name(&file.source),
            target: file.target.as_ref().map(name),
            outcome: file.outcome.as_ref().map_or("failed", |outcome| outcome.name()),
            reason: Vec::from_iter(reasons).join(". "),
            source_bytes: file.source_bytes,
            target_bytes: file.target.as_ref().map(|_| file.target_bytes),
        };
        let written = match &mut self.rows {
            Rows::Csv(rows) => rows.serialize(row).map_err(io::Error::from),
            Rows::Json(out, has_row) => {
                let json = console::printable_json(
                    &serde_json::to_string(&row).expect("it is plain data"),
                );
                write!(
                    out,
                    "{}\n{}",
                    if std::mem::replace(has_row, true) { "," } else { "" },
                    json.trim_end()
                )
            }
        };
        written.map_err(unkept)
    }

    pub fn finish(self) -> Result<()> {
        let (rows, [start, end]) = match self.rows {
            Rows::Csv(rows) => (rows.into_inner().map_err(|it| it.into_error()), ["", ""]),
            Rows::Json(out, _) => (out.into_inner().map_err(|it| it.into_error()), ["[", "\n]\n"]),
        };
        let mut rows = rows.and_then(|mut file| file.rewind().map(|()| file)).map_err(unkept)?;
        write_file(&self.path, &self.protected, |out| {
            out.write_all(start.as_bytes())?;
            io::copy(&mut rows, out)?;
            out.write_all(end.as_bytes())
        })
    }
}
