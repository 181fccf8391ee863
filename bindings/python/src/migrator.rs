//! Moves DICOM files and trees to HTJ2K.

use std::path::PathBuf;

use htscope::{MigratedFile, Trees};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::codec::Shared;
use crate::signals::Signals;
use crate::vocabulary::Call;
use crate::{errors, options, resources};

/// A file's name, its output's name, its outcome, its size, and its error or its warnings.
type Row = (PathBuf, Option<PathBuf>, &'static str, u64, Vec<String>);

#[pyclass(frozen, module = "htscope._native")]
pub struct Migrator(Shared<htscope::Migrator>);

#[pymethods]
impl Migrator {
    #[new]
    fn new(given: &Bound<'_, PyDict>) -> PyResult<Self> {
        resources::check_room(0)?;
        let (options, is_progressive) = options::migrator(given)?;
        let make =
            if is_progressive { htscope::Migrator::progressive } else { htscope::Migrator::new };
        let codec = given.py().detach(|| make(options)).map_err(errors::raise(Call::Migrate))?;
        Ok(Self(Shared::new(codec)))
    }

    fn is_with_this_thread(&self) -> bool {
        self.0.is_with_this_thread()
    }

    /// Gives the new file, and the warnings.
    fn recode<'py>(
        &self,
        py: Python<'py>,
        file: &[u8],
    ) -> PyResult<(Bound<'py, PyBytes>, Vec<String>)> {
        resources::check_room(0)?;
        let output = self.0.call(py, false, |codec, _| Ok(codec.recode_batch([file]).remove(0)))?;
        let output = output.map_err(errors::raise(Call::Migrate))?;
        let warnings = output.warnings.iter().map(|warning| warning.worded(&Call::Migrate));
        Ok((resources::copy_to_python(py, &output.bytes)?, warnings.collect()))
    }

    fn migrate(
        &self,
        py: Python<'_>,
        source: PathBuf,
        target: PathBuf,
        names: Vec<PathBuf>,
    ) -> PyResult<Vec<Row>> {
        resources::check_room(0)?;
        self.0.call(py, false, |codec, _| {
            Ok(codec.migrate(&trees(source, target)?, &names).into_iter().map(row).collect())
        })
    }
}

/// The names of a tree's files. It makes the mirror's folders, and removes unfinished outputs.
#[pyfunction]
pub fn prepare_mirror(py: Python<'_>, source: PathBuf, target: PathBuf) -> PyResult<Vec<PathBuf>> {
    Signals::watch(py, |signals| {
        trees(source, target)?.files().map(|name| signals.check().map(|()| name)).collect()
    })
}

fn trees(source: PathBuf, target: PathBuf) -> PyResult<Trees> {
    Trees::new(source, target).map_err(errors::raise(Call::Migrate))
}

fn row(file: MigratedFile) -> Row {
    let (outcome, reasons) = match file.outcome {
        Ok(outcome) => {
            (outcome.name(), file.warnings.iter().map(|it| it.worded(&Call::Migrate)).collect())
        }
        Err(error) => ("failed", vec![error.worded(&Call::Migrate)]),
    };
    (file.source, file.target, outcome, file.source_bytes, reasons)
}
